from configparser import ConfigParser

import pytest
from packaging.requirements import Requirement
from phantoms import ROOT, read_json

from mce_monai import __version__
from mce_monai.shipped import bundle_config

SETUP = ConfigParser()
SETUP.read(ROOT / "setup.cfg")


def test_every_package_is_listed_for_the_wheel():
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "mce_monai").rglob("__init__.py")}
    assert set(SETUP["options"]["packages"].split()) == found | {"mce_monai.bundles", "mce_monai.configs"}


def test_the_installed_package_finds_its_bundles():
    assert bundle_config("ventricle_3d", "inference.json").is_file()


def test_every_dependency_has_a_tested_pin_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().lower().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for requirement in map(Requirement, SETUP["options"]["install_requires"].split()):
        assert pins[requirement.name] in requirement.specifier


@pytest.mark.parametrize("bundle", ["myocardium_2d", "ventricle_3d"])
def test_the_metadata_has_what_monais_bundle_specification_demands(bundle):
    metadata = read_json(bundle_config(bundle, "metadata.json"))
    versions = {f"{name}_version" for name in ("monai", "pytorch", "numpy", "required_packages")}
    assert versions | {"version", "task", "description", "authors", "copyright"} <= set(metadata)
    assert metadata["version"] == metadata["required_packages_version"]["mce_monai"] == __version__
    for side in ("inputs", "outputs"):
        (tensor,) = metadata["network_data_format"][side].values()
        assert {"type", "format", "modality", "spatial_shape", "dtype", "value_range", "is_patch_data"} <= set(tensor)
        assert list(tensor["channel_def"]) == [str(channel) for channel in range(tensor["num_channels"])]
