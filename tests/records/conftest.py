import pytest
from records.stand_ins import stand_in_models


@pytest.fixture
def stand_ins():
    with stand_in_models():
        yield


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def exam(stand_ins, cli, tmp_path, out):
    """Run `exam` on a folder below `tmp_path`, and check its exit status."""

    def run(folder="in", *options, status=0, into=out):
        assert cli("exam", tmp_path / folder, "-o", into, "--no-report", *options) == status

    return run
