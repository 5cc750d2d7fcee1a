"""`result.json` and the tables of each case, and `summary.csv` of them all."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events

from mce_monai import __version__
from mce_monai.clinical.findings import Findings, rows_of
from mce_monai.data.files import write_csv, write_json
from mce_monai.data.inputs import RESULT_FILE, earlier_result
from mce_monai.data.tensors import known, meta_of
from mce_monai.errors import one_line
from mce_monai.handlers.base import Case, CaseWriter
from mce_monai.networks.stored import StoredModel

RESULT_VERSION = 1

logger = logging.getLogger(__name__)


def status_of(case: Case) -> tuple[str, list[str]]:
    """`ok`, `review` or `failed`, and the reasons."""
    if "error" in case:
        return "failed", [case["error"]]
    reasons = Findings.merge(case.values()).reasons
    return "review" if reasons else "ok", reasons


def result_of(case: Case, model: StoredModel | None) -> dict[str, Any]:
    """The content of `result.json`."""
    findings, image = Findings.merge(case.values()), case["image"]
    status, reasons = status_of(case)
    frames = meta_of(image).get("frame_times_s")
    return {
        "format_version": RESULT_VERSION,
        "software": f"mce_monai {__version__}; for research, not a medical device",
        "input": Path(case["source"]).name,
        "source_id": case.get("source_id"),
        "status": status,
        "reasons": reasons,
        "notes": [*meta_of(image).get("notes", "").splitlines(), *findings.notes],
        "spacing_mm": known(image, "spacing_mm"),
        "frames": None if frames is None else len(frames),
        "model": None if model is None else model.describe(),
        "measures": findings.measures,
        "details": findings.details,
        "files": case.get("files", []),
    }


class ResultWriter(CaseWriter):
    """Writes each case's `Findings` as CSV tables and `result.json`, and a row of `summary.csv`, failed cases included.

    List it after the other writers: `result.json` is written last and names the files that belong to it.
    """

    def __init__(
        self,
        output_dir: Path,
        model: StoredModel | None = None,
        settings: Mapping[str, Any] | None = None,
        summary: bool = True,
    ) -> None:
        self.settings = {name: value for name, value in (settings or {}).items() if value is not None}
        self.output_dir, self.model, self.summary = Path(output_dir), model, summary
        self.rows: list[dict[str, Any]] = []

    def attach(self, engine: Engine) -> None:
        super().attach(engine)
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._add_rows)
        if self.summary:
            engine.add_event_handler(Events.COMPLETED, lambda: write_summary(self.output_dir, self.rows))

    def write(self, case: Case, folder: Path) -> list[Path]:
        tables = {folder / f"{name}.csv": columns for name, columns in Findings.merge(case.values()).tables.items()}
        for path, columns in tables.items():
            write_csv(path, rows_of(columns))
        files = [*case.get("files", []), *(path.name for path in tables)]
        if "error" not in case:
            # An earlier run's report or table would contradict this result. A mask may be someone's work, and stays.
            for name in set(earlier_result(folder).get("files", [])) - set(files):
                if not name.endswith(".nii.gz"):
                    (folder / Path(name).name).unlink(missing_ok=True)
        write_json(folder / RESULT_FILE, result_of({**case, "files": files}, self.model) | {"settings": self.settings})
        return list(tables)

    def _start(self) -> None:
        self.output_dir.mkdir(parents=True, exist_ok=True)
        self.rows = []

    def _add_rows(self, engine: Any) -> None:
        for case in engine.state.output:
            result = result_of(case, self.model)
            if result["status"] == "failed":
                try:
                    self.write(case, Path(case["folder"]))
                except OSError as error:
                    logger.debug("no result.json for a failed case: %s", one_line(error))
            row = {"name": case["name"], "input": str(case["source"]), "status": result["status"]}
            self.rows.append(
                row | {"reasons": "; ".join(result["reasons"]), "frames": result["frames"]} | result["measures"]
            )


def write_summary(output_dir: Path, rows: list[dict[str, Any]]) -> None:
    write_csv(output_dir / "summary.csv", rows)
    counts = ", ".join(f"{sum(row['status'] == s for row in rows)} {s}" for s in ("ok", "review", "failed"))
    logger.info("%s; results are in %s", counts, output_dir)
    if (
        len(rows) == 1
        and rows[0]["status"] != "failed"
        and (report := output_dir / rows[0]["name"] / "report.html").is_file()
    ):
        logger.info("report: %s", report)
