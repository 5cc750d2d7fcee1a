"""Running a bundle's config from Python, with values that are never parsed as text, and reading its options."""

import os
from collections.abc import Mapping, Sequence
from logging.config import fileConfig
from pathlib import Path
from typing import Any

import numpy as np
from monai.bundle import ConfigParser

from mce_monai.errors import InputError, is_users_fault, root_cause
from mce_monai.pipeline.options import FILE_OPTIONS, Options
from mce_monai.shipped import bundle_for, shipped_bundle
from mce_monai.workflows.invocation import PATH_KEYS, Invocation, as_path

ConfigFiles = Path | str | Sequence[Path | str]


def run_config(config_files: ConfigFiles, **keys: Any) -> ConfigParser:
    """Run a bundle's config as `python -m monai.bundle run` does, with the same checks and the same logging.

    Args:
        config_files: the config, and then any overlays.
        keys: values for its keys. Text stays text: `2024_01` is no number, and nothing is evaluated.

    Returns:
        The parser, whose `get_parsed_content` gives the items that ran.

    Raises:
        InputError: for a wrong key, value or file.
    """
    invocation = invocation_of(config_files, keys)
    if (logging_file := invocation.config_files[0].with_name("logging.conf")).is_file():
        fileConfig(logging_file, disable_existing_loggers=False)
    return run_invocation(invocation)


def invocation_of(config_files: ConfigFiles, keys: Mapping[str, Any]) -> Invocation:
    """Give the invocation of a config with `keys`, in a form that MONAI's parser leaves alone."""
    files = [config_files] if isinstance(config_files, Path | str) else config_files
    return Invocation([Path(file) for file in files], {key: _inert(key, value) for key, value in keys.items()})


def run_invocation(invocation: Invocation) -> ConfigParser:
    """Run the `initialize`, `run` and `finalize` of a config, and give its parser."""
    parser = invocation.parser()
    try:
        for section in ("initialize", "run", "finalize"):
            for index in range(len(parser[section])):
                parser.get_parsed_content(f"{section}::{index}")
    except RuntimeError as error:  # MONAI wraps it round whatever an item raises
        if is_users_fault(error):
            raise root_cause(error) from None
        raise
    return parser


def options_of(command: str, **groups: Mapping[str, Any]) -> Options:
    """Give the checked options of a `command` from `groups` of a config's keys, whose paths MONAI has read as text."""
    keys = {key: value for group in groups.values() for key, value in group.items()}
    given = {key: as_path(key, value) if key in FILE_OPTIONS else value for key, value in keys.items()}
    if given["bundle_root"].resolve() == shipped_bundle(bundle_for(command)).resolve():
        del given["bundle_root"]  # so that the result is the command's own
    return Options.of(command, **given)


def _inert(key: str, value: Any) -> Any:
    """The parser evaluates text and searches lists for more, but passes over paths and tuples."""
    if isinstance(value, np.ndarray | np.generic) and key not in PATH_KEYS:
        value = value.tolist()
    if key in PATH_KEYS and isinstance(value, str | os.PathLike):
        return Path(value)
    if isinstance(value, list | tuple):
        return tuple(_inert(key, item) for item in value) if key != "cases" else tuple(value)
    if isinstance(value, dict):
        return {name: _inert(key, item) for name, item in value.items()}
    if isinstance(value, str) and value.startswith(("$", "@", "%")):
        raise InputError(f"{key} must not begin with {value[0]}")
    return value
