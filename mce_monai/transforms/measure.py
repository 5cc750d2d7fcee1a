"""From landmarks to `Findings`."""

import numpy as np
from monai.config import NdarrayOrTensor
from monai.transforms import Transform

from mce_monai.clinical.areas import cavity_area, wall_area
from mce_monai.clinical.findings import Findings
from mce_monai.data.tensors import as_array, aspect_of, known, meta_of
from mce_monai.errors import InputError
from mce_monai.imaging.tints import MIXED
from mce_monai.shape.landmarks import ENDO_APEX, base_of
from mce_monai.shape.wall import wall_rungs
from mce_monai.transforms.base import DictionaryForm

_PLAUSIBLE_LENGTH_MM = (20, 140)  # from a newborn's ventricle to a grossly dilated one


def _has_collapsed_wall(landmarks: np.ndarray) -> bool:
    """Where a map shows no wall, the fit agrees with it best by making the wall very thin."""
    inner, outer = wall_rungs(landmarks, 24)
    thickness = np.linalg.norm(outer - inner, axis=1)[1:-1]
    return bool(thickness.min() < 0.3 * np.median(thickness))


class AssessFit(Transform):
    """Judge the landmarks of `FitShape` by how well they agree with the probabilities that they were fitted to.

    Args:
        review_below: a frame that agrees less is doubtful, and a tenth of the frames being so asks for review.
        fail_below: if the median frame agrees less there is no ventricle, and `InputError` is raised.
    """

    def __init__(self, review_below: float = 0.9, fail_below: float = 0.5) -> None:
        self.review_below, self.fail_below = review_below, fail_below

    def __call__(self, landmarks: NdarrayOrTensor) -> Findings:
        agreement = known(landmarks, "fit_agreement")
        if agreement is None:
            raise ValueError("these landmarks do not come from FitShape")
        if np.median(agreement) < self.fail_below and agreement.max() < 1:  # 1 marks a frame that the user traced
            raise InputError("no left ventricle was found; the picture must be an apical view with the apex up")
        collapsed = np.array([_has_collapsed_wall(frame) for frame in as_array(landmarks) * [1, aspect_of(landmarks)]])
        doubtful = (agreement < self.review_below) | collapsed
        columns = {"frame": np.arange(len(agreement)), "fit_agreement": agreement, "doubtful": doubtful}
        findings = Findings({"fit_agreement": np.median(agreement)}, {"frames": columns})
        if doubtful.mean() >= 0.1:
            findings.reasons.append(f"the contour is doubtful in {doubtful.sum()} of {len(doubtful)} frames")
        if meta_of(landmarks).get("tint") == MIXED:
            findings.reasons.append("the picture has colours that belong to no grey map, as colour Doppler has")
        if (spacing := known(landmarks, "spacing_mm")) is not None:
            points = as_array(landmarks) * spacing
            length = np.median(np.linalg.norm(points[:, ENDO_APEX] - base_of(points), axis=1))
            if not _PLAUSIBLE_LENGTH_MM[0] <= length <= _PLAUSIBLE_LENGTH_MM[1]:
                findings.reasons.append(f"the ventricle would be {length:.0f} mm long; check the calibration")
        return findings


class AssessFitd(DictionaryForm):
    """Dictionary form of `AssessFit`."""

    array_form = AssessFit


class MeasureAreas(Transform):
    """Each frame's cavity and wall area: in pixels, and in square millimetres if the pixel size is known."""

    def __call__(self, landmarks: NdarrayOrTensor) -> Findings:
        points = as_array(landmarks)
        columns = {"frame": np.arange(len(points))}
        if (times := known(landmarks, "frame_times_s")) is not None:
            columns["time_s"] = times
        areas = {"cavity_area": cavity_area(points), "wall_area": wall_area(points)}
        sizes = {f"{name}_px": area for name, area in areas.items()}
        if (spacing := known(landmarks, "spacing_mm")) is not None:
            sizes |= {f"{name}_mm2": area * spacing.prod() for name, area in areas.items()}
        return Findings({f"mean_{name}": area.mean() for name, area in sizes.items()}, {"frames": columns | sizes})


class MeasureAreasd(DictionaryForm):
    """Dictionary form of `MeasureAreas`."""

    array_form = MeasureAreas
