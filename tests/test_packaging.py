from configparser import ConfigParser

from packaging.requirements import Requirement
from phantoms import ROOT

from mce_monai.cli import bundle_config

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
