"""The files of an evaluation: its tables, its summary, and the pictures that show where it went wrong."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ignite.engine import Engine, Events
from PIL import Image

from mce_monai.app.report.agreement import bland_altman_figure, comparison_tile, sheet_of
from mce_monai.cases import Case
from mce_monai.clinical.findings import Row
from mce_monai.handlers import CaseMetrics
from mce_monai.io.files import replacing, write_csv, write_json
from mce_monai.metrics.patients import Indices, patient_rows
from mce_monai.ranks import gathered, rank

METRICS_VERSION = 1
_WORST_COUNT = 8

logger = logging.getLogger(__name__)


class EvaluationFiles:
    """Writes `cases.csv`, `patients.csv`, `metrics.json`, `bland_altman.png` and `worst_cases.png`.

    Args:
        output_dir: where they go.
        metrics: the handler that scores the cases. It must be attached before this one.
        indices: gives a patient's clinical measures.
        figures: whether the two pictures are drawn.
    """

    def __init__(self, output_dir: Path, metrics: CaseMetrics, indices: Indices, figures: bool = True) -> None:
        self.output_dir, self.metrics, self.indices, self.figures = output_dir, metrics, indices, figures
        self._worst: list[tuple[float, str, Image.Image]] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        if self.figures:
            engine.add_event_handler(Events.ITERATION_COMPLETED, self._keep_worst)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._finish)

    def write(self, folder: Path, rows: Sequence[Row], summary: dict[str, Any]) -> None:
        """Write all but the worst cases' picture for any rows, such as those of several folds, and log their Dice."""
        patients = patient_rows(rows, self.indices)
        write_csv(folder / "cases.csv", ({key: row[key] for key in row if key != "outlines"} for row in rows))
        write_csv(folder / "patients.csv", patients)
        write_json(folder / "metrics.json", {"format_version": METRICS_VERSION, **summary})
        _write_picture(folder / "bland_altman.png", bland_altman_figure(patients) if self.figures else None)
        scores = [name for name in summary if name.endswith("_dice")]
        dice = ", ".join(f"{name.removesuffix('_dice')} {summary[name]['mean']:.3f}" for name in scores)
        logger.info(
            "Dice: %s (%d scored, %d failed); see %s", dice, summary["n"], summary["failed"], folder / "metrics.json"
        )

    def _start(self) -> None:
        self.output_dir.mkdir(parents=True, exist_ok=True)
        self._worst = []

    def _keep_worst(self, engine: Any) -> None:
        """Draws a case only if it is among the worst so far, so that no case has to stay in memory."""
        for case in engine.state.output:
            if "pred" in case and "frame" in case["scores"][0]:
                dice, frame = _worst_frame(case)
                if len(self._worst) < _WORST_COUNT or dice < self._worst[-1][0]:
                    tile = comparison_tile(case, frame, self.metrics.scorer.spatial_dims, dice)
                    self._worst = _worst_of([*self._worst, (dice, case["name"], tile)])

    def _finish(self) -> None:
        tiles = [tile for _, _, tile in _worst_of(gathered(self._worst))]
        if rank() == 0:
            _write_picture(self.output_dir / "worst_cases.png", sheet_of(tiles) if tiles else None)
            self.write(self.output_dir, self.metrics.rows, self.metrics.summary)


def _worst_frame(case: Case) -> tuple[float, int]:
    """The lowest mean Dice over the classes, and the frame that has it."""
    means = [np.mean([value for name, value in row.items() if name.endswith("_dice")]) for row in case["scores"]]
    return float(np.min(means)), int(np.argmin(means))


def _worst_of(entries: Sequence[tuple[float, str, Image.Image]]) -> list[tuple[float, str, Image.Image]]:
    return sorted(entries, key=lambda entry: entry[:2])[:_WORST_COUNT]


def _write_picture(path: Path, picture: Image.Image | None) -> None:
    """Without a picture, an earlier evaluation's must not pass for this one's."""
    if picture is None:
        path.unlink(missing_ok=True)
        return
    with replacing(path) as partial:
        picture.save(partial)
