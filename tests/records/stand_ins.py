"""Tiny DICOM files whose pixels say what they show, and stand-ins for the models that read them.

All else is the product: the headers, the records, the results' folders, the tables and the app's desk.
"""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pydicom
from clinical.check_inputs import a2c, a4c, flash
from phantoms import read_csv, save_dicom

from mce_monai.app import commands, study
from mce_monai.app.exam import sorting
from mce_monai.app.review import desk, open_case
from mce_monai.app.review.actions import Scene
from mce_monai.clinical.checks import judge
from mce_monai.clinical.findings import Findings, Reason
from mce_monai.io.digests import digest
from mce_monai.io.files import write_csv
from mce_monai.pipeline.outcome import Outcome

VIEWS, STAGES = ("A2C", "A4C"), ("rest", "peak")
FIRST_DAY = date(2019, 7, 13)


class Heart(NamedTuple):
    """What one clip truly shows."""

    patient: int
    visit: int = 0
    stage: int = 0
    view: int = 1
    take: int = 0
    has_flash: int = 0
    is_poor: int = 0

    @classmethod
    def in_file(cls, path):
        return cls(*np.frombuffer(pydicom.dcmread(path).PixelData, "<u2")[: len(cls._fields)].tolist())

    @property
    def day(self):
        return FIRST_DAY + timedelta(days=90 * self.visit + self.patient)

    @property
    def heart_rate_bpm(self):
        """The stages differ by less than the limit at which a pair is flagged."""
        return (60 + self.take) * (1.26 if self.stage else 1)

    @property
    def ef_percent(self):
        return 50.0 + self.patient % 7 + self.visit + 2 * self.take

    def write(self, path, *, is_timed=True, is_staged=False, **tags):
        path.parent.mkdir(parents=True, exist_ok=True)
        taken = datetime.combine(self.day, datetime.min.time()) + timedelta(minutes=600 + 12 * self.stage + self.take)
        tags = {"StudyInstanceUID": f"1.2.9870.{self.patient}.{self.visit}", "StudyDate": f"{self.day:%Y%m%d}"} | tags
        tags |= {"AcquisitionDateTime": f"{taken:%Y%m%d%H%M%S}"} if is_timed else {}
        tags |= {"StageName": STAGES[self.stage].upper()} if is_staged else {}
        pixels = np.array([*self, 0], np.uint16).reshape(2, 4)
        return save_dicom(path, pixels, SOPInstanceUID="1.2.3", **tags)


def named(patient):
    """Marked identifiers, which must reach no file."""
    name = "ZQXMARK" + "".join(chr(ord("A") + int(digit)) for digit in str(patient))
    return {"PatientID": f"QX7719{patient}", "PatientName": f"{name}^VWY", "PatientBirthDate": "19610423"}


def write_visit(folder, patient, visit=0, stages=(0,), takes=(0,), **how):
    """Write both views of some stages as IM0, IM1, ..., and give their hearts by those names."""
    hearts = [Heart(patient, visit, stage, view, take) for stage in stages for take in takes for view in (0, 1)]
    return {heart.write(folder / f"IM{number}", **how).name: heart for number, heart in enumerate(hearts)}


def rows_in(out):
    """The rows of clips.csv by the last two parts of their paths."""
    return {"/".join(row["file"].split("/")[-2:]): row for row in read_csv(out / "clips.csv")}


def type_in(out, *files, **cells):
    rows = read_csv(out / "clips.csv")
    assert all(any(row["file"].endswith(file) for row in rows) for file in files)
    write_csv(out / "clips.csv", [row | (cells if row["file"].endswith(files) else {}) for row in rows])


@cache
def _findings(view, has_perfusion):
    found = a2c() if view == "A2C" else a4c()
    return found + judge(flash()) if has_perfusion else found


class _Stages:
    other_model = None
    weights = SimpleNamespace(sha256="stand-in", describe=lambda: {"file": "stand-in", "sha256": "stand-in"})

    def __init__(self, options, models=None):
        self.options = options

    def segment(self, source, edits, partner):
        return Heart.in_file(source)

    def measure(self, heart, edits, segmentation):
        ef_percent = heart.ef_percent - 5 * bool(edits.mirrored)
        measures = {"ef_percent": ef_percent, "heart_rate_bpm": heart.heart_rate_bpm, "quality": 0.9 - heart.take / 100}
        measures["edv_ml"] = 100.0 * (self.options.spacing_mm or [1])[0] ** 3
        own = Findings(measures | {"modality": "contrast"}, details={"heart": heart._asdict()})
        own.details["beat_lengths_s"] = [60 / heart.heart_rate_bpm]
        own.tables = {"frames": {"frame": [0], "interpolated": [False]}} if heart.has_flash else {}
        own.reasons = [Reason("the contour is doubtful", "doubtful_contour")] if heart.is_poor else []
        found = _findings(VIEWS[heart.view], self.options.command == "perfusion")
        tables = {name: table for name, table in found.tables.items() if name != "frames"}
        return Outcome(Findings(found.measures, tables, found.details) + own, edits=edits)


def _look(sorter, source, look, thumbnail):
    heart = Heart.in_file(source)
    look.view, look.frames, look.seconds, look.is_calibrated = VIEWS[heart.view], 40, 2.0, True
    look.is_contrast, look.has_flash = True, bool(heart.has_flash)
    look.clarity, look.pixels = 0.9 - heart.take / 100, digest(list(heart))


@contextmanager
def stand_in_models():
    """Results have no contours under these, so run every command with `--no-report`."""
    models = SimpleNamespace(load=lambda options: _Models())
    replaced = [
        (sorting, "ClipModels", models),
        (sorting.Sorter, "_look", _look),
        (study, "stages_for", _Stages),
        (commands, "stages_for", _Stages),
        (desk, "ClipModels", models),
        (open_case, "ClipStages", _Stages),
        (open_case, "case_page", lambda *_: None),
        (open_case.OpenCase, "_scene", lambda case, edits, result: Scene(edits, result, 1, None, case.live)),
    ]
    with ExitStack() as stack:
        for target in replaced:
            stack.enter_context(patch.object(*target))
        yield


@dataclass
class _Models:
    weights: object = field(default_factory=lambda: _Stages.weights)
    other: object = None


def in_app(out, name, verdict=None, comment="", **confirmed):
    """Confirm a result with some cells, or give it a verdict, as the review app does."""
    own = desk.Desk(out, "first")
    try:
        if verdict is None:
            own.confirm(name, confirmed)
        else:
            case = own.case(name)
            own.judge(name, verdict, case.reading().revision, open_case.stamp_of(case.shown(case.reading())), comment)
    finally:
        own.close()


def study_rows(out, *columns):
    """Some cells of each row of study.csv."""
    return [tuple(row.get(column, "") for column in columns) for row in read_csv(out / "study.csv")]
