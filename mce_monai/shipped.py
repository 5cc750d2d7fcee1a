"""Where the shipped bundles and overlays are, and copying them out. This module imports nothing large."""

import json
import shutil
from importlib.resources import files
from pathlib import Path

from mce_monai.errors import InputError

BUNDLES = ("myocardium_2d", "ventricle_3d")


def bundle_for(command: str) -> str:
    """Name the bundle that holds a command's models."""
    return "ventricle_3d" if command == "segment3d" else "myocardium_2d"


def shipped_bundle(bundle: str) -> Path:
    """Give the folder of a shipped bundle."""
    return Path(str(files("mce_monai.bundles") / bundle))


def bundle_config(bundle: str, config: str) -> Path:
    """Give a config file of a shipped bundle, such as `inference.json`."""
    return shipped_bundle(bundle) / "configs" / config


def shipped_overlays() -> Path:
    """Give the folder of the shipped overlays."""
    return Path(str(files("mce_monai.configs")))


def copy_bundle(bundle: str, folder: Path) -> None:
    """Copy a shipped bundle into a new or empty `folder`, with the overlays in `overlays/`.

    The copy's configs get `folder` as `installed_at`, so that they use its weights wherever they are loaded from.
    """
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty")
    staging = folder.resolve().with_name(f".partial-{folder.resolve().name}")
    place = json.dumps(str(folder.resolve()))
    try:
        for target, source in {staging: shipped_bundle(bundle), staging / "overlays": shipped_overlays()}.items():
            for file in source.rglob("*"):
                if file.is_file() and file.suffix not in (".py", ".pyc"):
                    (copy := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)  # without its permissions, which may be read-only
        for config in staging.glob("configs/*.json"):
            text = config.read_text(encoding="utf-8")
            config.write_text(text.replace('"installed_at": null', f'"installed_at": {place}'), encoding="utf-8")
        folder.mkdir(exist_ok=True)
        for part in staging.iterdir():
            part.rename(folder / part.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
