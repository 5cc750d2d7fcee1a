"""The commands `segment`, `perfusion` and `segment3d`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mce_monai.app.inputs import find_cases, units_of_entries
from mce_monai.app.jobs import Job
from mce_monai.app.tracking import tracked
from mce_monai.app.units import UnitAnalyser
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.stages import stages_for
from mce_monai.ranks import join
from mce_monai.records.store import Store


def run_command(
    command: str, input: Sequence[Path], output_dir: Path, redo: bool = False, track: bool = False, **given: Any
) -> None:
    """Run a command with the options `given` over the files and folders `input`, and save each result.

    Under `torchrun` the ranks share the inputs.

    Raises:
        InputError: for a wrong option, or at the end if any input has failed.
    """
    options = Options.of(command, **given)
    join("gloo")
    stages = stages_for(options)
    units = units_of_entries(find_cases(input, options, output_dir), stages.other_model)
    job = Job(UnitAnalyser(stages), Store(output_dir), units, redo)
    with tracked(job, is_enabled=track):
        job.run()
        job.announce()
    job.raise_if_failed()
