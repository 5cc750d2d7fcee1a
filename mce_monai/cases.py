"""The case: the dictionary that carries one input through a pipeline. docs/cases.md says which stage adds what."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from mce_monai.clinical.edits import Edits
from mce_monai.clinical.findings import Findings, Row, Status
from mce_monai.clinical.quality.recognition import Recognition
from mce_monai.shape.contours import FitQuality

if TYPE_CHECKING:
    from monai.data import MetaTensor


class Case(TypedDict, total=False):
    """Every entry that the bundles' pipelines read or write. A case holds those that it has needed so far."""

    name: str
    """What the case is called in results."""
    source: Path
    """The file or folder of frames that it came from."""
    shown_source: str
    """That path below the folder that was given as the input."""
    image: Any
    """That path, or an array, until it is loaded; then the picture, clip or volume as a tensor."""
    frame_rate: float | None
    """A clip's frames per second, where its data set states them beside the file."""
    pair: str
    """A name that two neighbouring cases share if they are one heart's two views, or its ED and ES volumes."""

    label: Any
    """The path of the reference annotation until it is loaded; then its label map."""
    patient: str
    """Who it shows. Splits never part a patient's cases."""
    view: str
    """The apical view, as its file's name gives it."""
    phase: str | None
    """`ED` or `ES`, if its file's name or its data set says so."""
    frame: int
    """Which volume of a 4D file to load."""
    labelled_image: Any
    """The volume that `label` was drawn on, if that is another one of the same beat."""

    edits: Edits
    """What a person has changed."""
    segmentation: Path | np.ndarray
    """A label map whose tracings are to be added to the edits."""
    earlier_landmarks: np.ndarray
    """Those of its stored result, from whose mask that label map may have been made."""
    beat_curve: np.ndarray
    """(T,) the cavity's areas before the tracings were applied, in which its beats are found."""

    partner_name: str
    """In the second case of a pair, the first one's name."""
    partner_findings: Findings
    """In the second case of a pair, the first one's findings."""
    bound: "MetaTensor"
    """In an ES volume's case, the probability maps of its ED volume."""

    flash: "MetaTensor"
    """(T,) whether each frame belongs to a flash."""
    recognition: Recognition
    """What the picture shows, and how its display was righted."""
    magnification: "MetaTensor"
    """(T,) how much each frame is magnified against the first, by a change of depth or zoom."""
    search: Any
    """Where the box network has found the ventricle, as a `pipeline.maps.Search`."""
    modality: str | None
    """Which of the shipped weights ran."""
    other_maps: Any
    """Another model's output, as `pipeline.maps.OtherMaps`, if `maps` come from one."""
    given_box: "MetaTensor"
    """(T, 5) boxes that replace the box network's."""
    box: "MetaTensor"
    """(T, 5) boxes round the wall."""
    pass_agreement: "MetaTensor"
    """(T,) soft Dice between the box network's two passes."""
    maps: "MetaTensor"
    """Class probabilities round the ventricle, on a grid of their own."""
    landmarks: "MetaTensor"
    """(T, 76, 2) contour points in the image's pixels."""
    atrium: "MetaTensor"
    """(T, 40, 2) outlines of the left atrium in the image's pixels; NaN in frames where it was not looked for."""
    companion: "MetaTensor"
    """In a training frame, the same heart at the other end of its beat."""
    companion_landmarks: "MetaTensor"
    """That frame's landmarks."""
    fit: FitQuality
    """How well the landmarks fit the maps."""
    model: dict[str, Any]
    """The description of the weights that segmented this case, where there was a choice."""
    pred: Any
    """The inferer's output, until postprocessing replaces it with the label map on the input's grid."""
    findings: Findings
    """All that has been measured so far."""
    scores: list[Row]
    """In an evaluation, each frame's scores against `label`."""
    finished: bool
    """Whether `CaseEvaluator` is to pass the case over."""
    error: str
    """Why the case failed."""


def status_of(case: Case) -> tuple[Status, list[str]]:
    """Give a case's status, and the reasons for any other than `ok`."""
    if "error" in case:
        return "failed", [case["error"]]
    reasons = case.get("findings", Findings()).reasons
    return "review" if reasons else "ok", reasons


def units_of(cases: Sequence[Case]) -> list[list[Case]]:
    """Group cases, in order, into units of work: neighbours with the same `pair` together, and any other alone."""
    return [list(group) for _, group in groupby(cases, lambda case: case.get("pair", id(case)))]
