import logging

import numba
import pytest

from mce_monai.app.cli import main


@pytest.fixture(autouse=True)
def _no_outside_tracking(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


@pytest.fixture(autouse=True)
def _restore_logging():
    """A bundle's logging.conf binds the root logger to the stream of the test that ran it."""
    handlers = logging.root.handlers[:]
    yield
    logging.root.handlers[:] = handlers


@pytest.fixture
def threads(monkeypatch):
    return lambda count: monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", count)


@pytest.fixture(scope="session")
def cli():
    return lambda *arguments: main([str(argument) for argument in arguments])


@pytest.fixture(scope="session")
def flash_clip(tmp_path_factory, cli):
    """A small, tinted, simulated clip, with its true mask and perfusion beside it."""
    folder = tmp_path_factory.mktemp("clip")
    assert (
        cli(
            "simulate",
            "contrast",
            "-o",
            folder,
            "--seed",
            3,
            "--size",
            320,
            270,
            "--frame-rate",
            18,
            "--tint",
            "afmhot",
            "--effects",
        )
        == 0
    )
    return folder / "simulated0003_A4C_rest.dcm"


@pytest.fixture(scope="session")
def speckle_clip(tmp_path_factory, cli):
    """One simulated B-mode beat, with its true motion beside it."""
    folder = tmp_path_factory.mktemp("speckle")
    assert (
        cli("simulate", "motion", "-o", folder, "--seed", 1, "--beats", 1, "--frame-rate", 36, "--lesion", "still") == 0
    )
    return next(folder.glob("*.dcm"))


@pytest.fixture(scope="session")
def heart(tmp_path_factory, cli):
    """The folder of a simulated heart, with its ED and ES volumes, its beat and their true masks."""
    folder = tmp_path_factory.mktemp("heart")
    assert cli("simulate", "volume", "-o", folder, "--seed", 2000, "--size", 128, "--frames", 10) == 0
    return folder / "simulated2000"
