"""How a bundle's config was started: from which files, and with which keys set.

MONAI tells a config's items neither, yet they need both, to refuse a mistyped key and to know whether earlier work
still holds. So each config has the item `invocation`. Our own entry points hand it over, and under
`python -m monai.bundle run` it is read from the command line.
"""

import json
import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from fire.parser import DefaultParseValue
from monai.bundle import ConfigParser
from monai.utils import ensure_tuple

from mce_monai.errors import InputError, is_users_fault, one_line
from mce_monai.pipeline.options import FILE_OPTIONS
from mce_monai.ranks import join
from mce_monai.shipped import shipped_bundle

PATH_KEYS = frozenset({"input", "output_dir", "dataset_dir", "installed_at", "clips_dir", *FILE_OPTIONS})
_DATA_KEYS = {"cases", "inputs", "tracker", "parent_run"}
_INCIDENTAL_KEYS = {"redo", "summary", "track", "tracking", "experiment_name", "run_name", "process_group", "workers"}
_RUN_ARGUMENTS = {"config_file", "meta_file", "logging_file", "args_file", "run_id", "init_id", "final_id"}
_KEYS_OF_ANY_TYPE = {"cavity_label", "wall_label", "rotate_deg", "dataset_name"}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}

logger = logging.getLogger(__name__)


def as_path(key: str, value: Any) -> Any:
    """Give the value of a config's `key` as a `Path`, a list of them for several inputs, or None."""
    if key == "input" and isinstance(value, list | tuple) and (isinstance(value, list) or isinstance(value[0], Path)):
        return [as_path(key, item) for item in value]
    if isinstance(value, str):
        return Path(value if Path(value).exists() else value.replace("::", "#"))  # MONAI rewrites # in every string
    if not isinstance(value, int | float | tuple | list | dict):
        return value
    raise InputError(f"--{key} was read as {value!r}, which is not a path; quote it twice, as in --{key} '\"2024_01\"'")


class Invocation:
    """A config's files, and the keys that were set on top of them.

    Args:
        config_files: the bundle's config, and then any overlays. Without them the invocation is unknown, as under a
            plain `ConfigWorkflow`: nothing is checked, and no earlier work is taken over.
        keys: the values that replace the files'.
        on_command_line: end the program with one line, and no traceback, for a fault of the user's.
    """

    def __init__(
        self, config_files: Sequence[Path] = (), keys: Mapping[str, Any] | None = None, on_command_line: bool = False
    ) -> None:
        self.config_files, self.keys, self.on_command_line = list(config_files), dict(keys or {}), on_command_line

    @classmethod
    def from_command_line(cls) -> "Invocation":
        """Read `python -m monai.bundle run` for one of our configs. Any other program's invocation is unknown."""
        if Path(sys.argv[0]).parts[-3:] != ("monai", "bundle", "__main__.py"):
            return cls()
        options = dict(_options(sys.argv[2:]))
        if "args_file" in options:
            options = ConfigParser.load_config_file(options["args_file"]) | options
        files = [Path(file) for file in ensure_tuple(options.get("config_file", ()))]
        if not files or "invocation" not in ConfigParser.load_config_file(files[0]):
            return cls()
        return cls(files, {key: value for key, value in options.items() if key not in _RUN_ARGUMENTS}, True)

    @property
    def is_known(self) -> bool:
        """Whether the files and keys are known."""
        return bool(self.config_files)

    @property
    def overlays(self) -> list[str]:
        """The names of the files after the first."""
        return [file.stem for file in self.config_files[1:]]

    def bundle_folder(self, name: str, installed_at: str | None) -> Path | str:
        """Give the bundle that the first file lies in, or else where it was installed, or else the shipped one."""
        root = self.config_files[0].resolve().parents[1] if self.is_known else None
        return root if root is not None and (root / "models").is_dir() else installed_at or shipped_bundle(name)

    def is_tracked(self, track: bool) -> bool:
        """Say whether the run is logged: by our key `track`, or by MONAI's `--tracking`."""
        return track or "tracking" in self.keys

    def inference(self, bundle_root: Any, **items: Any) -> ConfigParser:
        """Give the parser of a bundle's `inference.json` with these `items`, so that other configs share its stages."""
        return Invocation([as_path("bundle_root", bundle_root) / "configs" / "inference.json"], items).parser()

    def parser(self) -> ConfigParser:
        """Give a new parser of the config, with this as its `invocation`."""
        parser = ConfigParser(self._content())
        parser["invocation"] = self
        return parser

    def _content(self) -> dict[str, Any]:
        parser = ConfigParser(ConfigParser.load_config_files([str(file) for file in self.config_files]))
        parser.update(self.keys)
        return dict(parser.get())

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The whole config without its paths and data, which may name patients: what MLflow may see."""
        content = {key: value for key, value in self._content().items() if key not in PATH_KEYS | _DATA_KEYS}
        return json.loads(json.dumps(content, default=lambda value: type(value).__name__))

    def deciding_settings(self) -> dict[str, Any]:
        """Give `settings` without those that change no result."""
        return {key: value for key, value in self.settings.items() if key not in _INCIDENTAL_KEYS}

    def changes(self) -> list[str]:
        """Give the overlays' names and the deciding keys that were set, as short texts for the name of a run."""
        shown = self.deciding_settings().keys() - {"dataset_name"}
        plain = {key: value for key, value in self.keys.items() if key in shown and not isinstance(value, Mapping)}
        return self.overlays + [f"{key}={value}" for key, value in plain.items()]

    def check(self) -> None:
        """Raise `InputError` for an unknown key, or for one whose value is of another type than its default.

        A key of the bundle's other configs, as an overlay may hold, gets only a warning.
        """
        config, content = self.config_files[0], self._content()
        defaults = ConfigParser.load_config_file(config)
        used = {"tracking", *defaults, *re.findall(r"[@%](\w+)", repr(content))}
        spare = [key for key, value in content.items() if key not in used and value is not None]
        others = [*map(ConfigParser.load_config_file, config.parent.glob("*.json"))] if spare else []
        if unknown := [key for key in spare if not any(key in other and "run" in other for other in others)]:
            close = get_close_matches(unknown[0], used, n=1)
            raise InputError(f"unknown key {unknown[0]!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        if spare:
            logger.warning("%s does not use: %s", config.name, ", ".join(spare))
        for key, default in defaults.items():
            if key not in _KEYS_OF_ANY_TYPE and not _suits(content[key], default):
                raise InputError(f"{key} must be {_KINDS[type(default)]}, not {content[key]!r}")

    def requirement(self, **values: object) -> Callable[[], None]:
        """Give a step that raises `InputError` for the first of some keys that has no value."""

        def require() -> None:
            if missing := [key for key, value in values.items() if not value]:
                raise InputError(f"this config needs --{missing[0]}")

        return require

    def prepare(self, process_group: str | None) -> None:
        """Check the keys and, under `torchrun`, join the `process_group`. Each config does this first."""
        checks = [self.check] if self.is_known else []
        if self.on_command_line:  # MONAI builds the steps outside our reach, so a trial finds their faults here
            checks.append(lambda: self.parser().get_parsed_content("steps"))
        self.run([*checks, lambda: join(process_group)])

    def run(self, steps: Iterable[Callable[[], object]]) -> None:
        """Call each step. MONAI has built all that they refer to by then, so a wrong setting stops the job at once."""
        try:
            for step in steps:
                step()
        except Exception as error:
            if self.on_command_line and is_users_fault(error):
                raise SystemExit(f"error: {one_line(error, with_path=True)}") from None
            raise


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """The `--key value`, `--key=value`, `--flag` and `--noflag` of a command line, as Fire reads them for MONAI."""
    for argument, following in zip(arguments, [*arguments[1:], "--"], strict=False):
        if argument.startswith("--"):
            key, has_value, text = argument[2:].partition("=")
            key = key.replace("-", "_")
            if has_value or not following.startswith("--"):
                yield key, DefaultParseValue(text if has_value else following)
            else:
                yield key.removeprefix("no"), not key.startswith("no")


def _suits(value: object, default: object) -> bool:
    is_computed = any(isinstance(own, str) and own.startswith(("$", "@", "%")) for own in (value, default))
    if type(default) not in _KINDS or value is None or is_computed:
        return True
    if isinstance(value, bool) or isinstance(default, bool):
        return isinstance(value, bool) and isinstance(default, bool)
    return isinstance(value, Real if isinstance(default, float) else Integral if isinstance(default, int) else str)
