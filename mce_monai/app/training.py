"""What surrounds a training: a look at the tracings before it, and the scoring of held-out patients after it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from monai.bundle import ConfigParser

from mce_monai.app.report.contact_sheet import Tracing, draw_contact_sheet
from mce_monai.cases import Case
from mce_monai.datasets.splits import patient_folds
from mce_monai.errors import InputError
from mce_monai.handlers import MLflowRun
from mce_monai.io.digests import file_digest
from mce_monai.io.files import replacing, write_json
from mce_monai.metrics.summaries import flattened, paired_change
from mce_monai.ranks import rank
from mce_monai.tensors import as_array, aspect_of, frames_of
from mce_monai.workflows.invocation import Invocation
from mce_monai.workflows.running import invocation_of, run_invocation

COMPARISON_VERSION = 1
_VERDICTS = {"helped": "helped", "worse": "made the model worse", "unclear": "made no clear difference"}

logger = logging.getLogger(__name__)


def write_contact_sheet(frames: Sequence[Case], path: Path) -> None:
    """Write a picture of the landmarks of the most unusual `TrainingFrames`."""
    if rank() == 0:
        tracings = [
            Tracing(f["name"], frames_of(f["image"])[0, 0], as_array(f["landmarks"])[0], aspect_of(f["image"]))
            for f in frames
        ]
        with replacing(path) as partial:
            draw_contact_sheet(tracings).save(partial, quality=88)
        logger.info("The landmarks of the most unusual tracings are in %s", path)


@dataclass
class Validation:
    """Scores a newly trained `model.pt` on the held-out cases, and says whether it beats the model it started from.

    Args:
        config: the bundle's `evaluate.json`.
        cases: the held-out cases. Without any, nothing is scored.
        output_dir: holds the model, and gets the evaluation's files.
        tracker: the training's run, which gets the scores.
        starting_model: the file that training started from, if any. Its scores go to `starting_model/`.
        deciding_score: the score by which the two models are compared.
        keys: further keys of the evaluation.

    Attributes:
        evaluation: after `run`, the parser of the new model's evaluation.
    """

    config: Path
    cases: Sequence[Case]
    output_dir: Path
    tracker: MLflowRun
    starting_model: Path | None = None
    deciding_score: str = "wall_dice"
    keys: Mapping[str, Any] = field(default_factory=dict)
    evaluation: ConfigParser | None = field(default=None, init=False)

    def run(self) -> None:
        """Score the model or models, and write `fine_tuning.json` if there are two."""
        model, comparison = self.output_dir / "model.pt", self.output_dir / "fine_tuning.json"
        self.tracker.set_tags({"model": model.name, "model_sha256": file_digest(model)[:12]})
        if rank() == 0:  # an earlier training's scores must not pass for this model's
            for stale in (comparison, self.output_dir / "metrics.json"):
                stale.unlink(missing_ok=True)
        if not self.cases:
            if self.starting_model is not None and rank() == 0:
                logger.warning("No patient was scored, so nothing shows whether fine-tuning helped; see held_out.")
            return
        self.evaluation = self._evaluate(model, self.output_dir, "evaluation")
        if self.starting_model is not None:
            before = self._evaluate(self.starting_model, self.output_dir / "starting_model", "starting_model")
            if rank() == 0:
                old, new = (parser.get_parsed_content("metrics").rows for parser in (before, self.evaluation))
                self._judge(paired_change(old, new, self.deciding_score), comparison)

    def _evaluate(self, model: Path, folder: Path, stage: str) -> ConfigParser:
        keys = {"cases": self.cases, "model": model, "output_dir": folder, "tracker": self.tracker, "stage_name": stage}
        return run_invocation(invocation_of(self.config, {**self.keys, **keys, "finalize": []}))

    def _judge(self, change: dict[str, float], path: Path) -> None:
        verdict = "helped" if change["low"] > 0 else "worse" if change["high"] < 0 else "unclear"
        write_json(
            path, {"format_version": COMPARISON_VERSION, "verdict": verdict, "score": self.deciding_score, **change}
        )
        self.tracker.set_tags({"fine_tuning": verdict})
        self.tracker.log_metrics({f"fine_tuning/{name}": value for name, value in change.items()})
        interval = (
            f"95% interval {change['low']:+.3f} to {change['high']:+.3f}"
            if change["patients"] > 1
            else "too few for an interval"
        )
        logger.log(
            logging.INFO if verdict == "helped" else logging.WARNING,
            "Fine-tuning %s: %s went from %.3f to %.3f on %d held-out patients (%+.3f; %s).%s",
            _VERDICTS[verdict],
            self.deciding_score.replace("_dice", " Dice"),
            *(change[name] for name in ("before", "after", "patients", "change")),
            interval,
            " Keep the starting model." if verdict == "worse" else "",
        )


def cross_validate(
    invocation: Invocation, cases: Sequence[Case], count: int, seed: int, output_dir: Path, tracker: MLflowRun
) -> None:
    """Repeat a training `count` times, into `fold-1/` and so on, so that every patient is held out once.

    Each fold is a child of `tracker`'s run. That run and `output_dir` get the scores of all held-out cases together,
    and under `folds` the mean and the standard deviation of the folds' mean scores.
    """
    if not invocation.is_known:
        raise InputError("cross-validation runs under `python -m monai.bundle run` and `run_config`")
    if not (isinstance(count, int) and 2 <= count <= len({case["patient"] for case in cases})):
        raise InputError("cross_validation must be a number of folds, from 2 to the number of patients")
    rows, summaries = [], []
    for number, split in enumerate(patient_folds(cases, count, seed), start=1):
        name = f"fold-{number}"
        keys = {"cases": split, "output_dir": output_dir / name, "cross_validation": None, "parent_run": tracker}
        keys = invocation.keys | invocation_of([], keys).keys | {"run_name": f"fold {number} of {count}"}
        validation = run_invocation(Invocation(invocation.config_files, keys)).get_parsed_content("validation")
        if validation is None or validation.evaluation is None:
            raise InputError("this training scores no held-out patients, so it cannot be cross-validated")
        files = validation.evaluation.get_parsed_content("job").files
        rows += [{"fold": number} | row for row in files.metrics.rows]
        summaries.append(files.metrics.summary)
    if rank() == 0:
        scores = [name for name, value in summaries[0].items() if isinstance(value, dict) and "mean" in value]
        means = {name: [summary[name]["mean"] for summary in summaries if name in summary] for name in scores}
        spread = {name: {"mean": np.mean(own), "sd": np.std(own, ddof=len(own) > 1)} for name, own in means.items()}
        files.write(output_dir, rows, summary := files.metrics.summarise(rows) | {"folds": spread})
        tracker.log_metrics(dict(flattened(summary, "evaluation/")))
