"""Small inputs for the checks. Each function makes one, and gives what the code that takes its signs finds in it."""

from types import SimpleNamespace

import numpy as np
from clinical.flash_phantom import LABEL, measure_flash

from mce_monai.autocontext.assessment import assess_region
from mce_monai.clinical.checks import judge
from mce_monai.clinical.edits import Edits
from mce_monai.clinical.function.beats import Beat
from mce_monai.clinical.function.pairs import measure_biplane, measure_ejection
from mce_monai.clinical.function.ventricle import measure_function
from mce_monai.clinical.quality.contours import assess_contours
from mce_monai.clinical.quality.coverage import assess_coverage, assess_visibility
from mce_monai.clinical.quality.recognition import Recognition, assess_view
from mce_monai.clinical.quality.second_opinion import SecondOpinion, assess_second_opinion
from mce_monai.clinical.views import PICTURE_KINDS
from mce_monai.pipeline.analysis import Analysis, Partner
from mce_monai.pipeline.outcome import Outcome
from mce_monai.pipeline.volumes import VolumeMaps, region_findings, size_findings
from mce_monai.scans import VolumeScan
from mce_monai.shape.contours import FitQuality
from mce_monai.shape.landmarks import ENDOCARDIUM, EPICARDIUM
from mce_monai.simulate.parts import contraction
from mce_monai.volume.grid import Volume


def half_ellipse(radius=25, length=80, wall=10):
    """The landmarks of a ventricle whose base is at y = 0, with its apex above. `wall` may differ along it."""
    angles, landmarks = np.linspace(np.pi, 0, 39), np.empty((76, 2))
    for indices, extra in ((EPICARDIUM, wall), (ENDOCARDIUM, 0)):
        landmarks[indices] = np.c_[(radius + extra) * np.cos(angles), -(length + extra) * np.sin(angles)]
    return landmarks


def picture(a2c=0.0, a4c=0.0, *, mirrored=0.0, flips=(1.0, 1.0), has_colour_flow=False, **how):
    """A picture with these probabilities of the two views, of which `mirrored` in all is that of a mirrored one."""
    share = mirrored / (a2c + a4c) if mirrored else 0.0
    probabilities = dict.fromkeys(PICTURE_KINDS, 0.0) | {"other": 1 - a2c - a4c}
    for view, probability in (("A2C", a2c), ("A4C", a4c)):
        probabilities |= {view: probability * (1 - share), f"mirrored {view}": probability * share}
    return assess_view(Recognition(probabilities, flips, has_colour_flow), **how)


def contours(agreement=1.0, *, poor_frames=0, poor_quality=0.5, thinnest=1.0, length_mm=80, is_traced=False):
    """200 contours in pixels of 0.5 mm. The wall has `thinnest` of its usual thickness in one stretch."""
    wall = 20 * np.where(np.abs(np.arange(39) - 6) <= 2, thinnest, 1)
    landmarks = np.tile(half_ellipse(0.6 * length_mm, 2 * length_mm, wall), (200, 1, 1))
    jump = np.where(np.arange(200) < poor_frames, (1.11 - poor_quality) / 2, 0)  # by the weights of `quality_score`
    traced = (np.arange(200) == 0) & is_traced
    fit = FitQuality(np.full(200, agreement), np.zeros(200), jump, np.zeros((200, 76)), traced)
    return assess_contours(landmarks, fit, pixel_width_mm=0.5)


def in_fan(left=-100, right=100, top=-200, notch_from=None):
    """A `half_ellipse` in a fan with these edges. Right of `notch_from`, the fan ends just below the base."""
    lower_right = [(right, 100)] if notch_from is None else [(right, 4), (notch_from, 4), (notch_from, 100)]
    corners = [(left, top), (right, top), *lower_right, (left, 100)]
    return assess_coverage(half_ellipse()[None], np.array(corners, float))


def wall_in_frames(*, white_frames=0, white=255, dark_frames=0, dark=0.2, usual=100, has_flash=False):
    """200 even frames. The first are `white`, and in the last the left half has the share `dark` of its level."""
    frames = np.full((200, 120, 100), usual, np.uint8)
    frames[:white_frames] = white
    frames[200 - dark_frames :, :, :50] = round(dark * usual)
    landmarks = np.tile(half_ellipse() + np.array([50, 105]), (200, 1, 1))
    return assess_visibility(frames, landmarks, (np.arange(200) == 50) & has_flash)


def beside_ours(dice=1.0, correlation=1.0):
    """Another model's 40 contours of one beat. Our network's cavity has this `dice` with the worst eighth of them."""
    angles = np.arange(40) / 40 * 2 * np.pi
    landmarks = np.sqrt(1 + 0.2 * np.cos(angles))[:, None, None] * half_ellipse()
    our_area = 1 + 0.2 * np.cos(angles + np.arccos(correlation))
    opinion = SecondOpinion(np.where(np.arange(40) < 5, dice, 1), our_area, np.zeros((40, 76)))
    return assess_second_opinion(opinion, landmarks, np.ones(40, bool), angles / 8)


def beating(efs=(50, 50, 50), *, beats_s=0.8, frames=slice(None), radius=25, length=80, edits=None, **options):
    """A clip that starts shortly before an ED, with a beat for each of the `efs`, in percent.

    With the usual `beats_s`, the EDs are at frames 10, 50, 90 and so on.
    """
    lengths_s = np.broadcast_to(beats_s, len(efs))
    starts_s = np.cumsum([0, *lengths_s])
    times_s = np.arange(-10, round(starts_s[-1] / 0.02))[frames] * 0.02
    phases = np.interp(times_s, [-lengths_s[0], *starts_s], np.arange(-1, len(efs) + 1))
    shrinking = 1 - (1 - np.take(efs, phases.astype(int), mode="clip") / 100) ** (1 / 3)
    sizes = 1 - shrinking * [contraction(phase) for phase in phases]
    landmarks = sizes[:, None, None] * half_ellipse(radius, length)
    return measure_function(landmarks, in_mm=True, times_s=times_s, edits=Edits(**edits or {}), **options)


def ef_of_swing(area_swing):
    return 100 * (1 - (1 - area_swing) ** 1.5)


def with_flashes(*flash_frames, area_swing=0.4):
    """Three beats of which some hold a flash."""
    return beating([ef_of_swing(area_swing)] * 3, unusable=np.isin(np.arange(130), flash_frames))


def two_frames(ef_percent):
    """An ED and an ES that a person has given."""
    landmarks = np.stack([half_ellipse(), half_ellipse() * (1 - ef_percent / 100) ** (1 / 3)])
    return measure_function(landmarks, in_mm=True, given=[Beat(0, 1)])


def irregular(kept):
    """Seven beats of uneven lengths, of which a reader keeps the first few."""
    clip = {"efs": [50] * 7, "beats_s": [0.55, 0.6, 0.9, 1.3, 1.2, 0.7, 0.6]}
    return beating(**clip, edits={"dropped_beats": beating(**clip).tables["beats"]["es_frame"][kept:]})


def contracted_to(share):
    """A beat whose area shrinks evenly over 100 frames, with its ES marked where it has done `share` of that."""
    done = np.interp(np.arange(400), [0, 20, 120, 220, 320, 400], [0.3, 0, 1, 0, 1, 0.2])
    landmarks = np.sqrt(1 - 0.4 * done)[:, None, None] * half_ellipse()
    return measure_function(landmarks, in_mm=True, edits=Edits(es_marks=[20 + round(100 * share)]))


def flash(drift_per_s=0.0, **options):
    """A flash clip whose blood gains bubbles at this rate."""
    return measure_flash(lambda power, time_s: power * np.where(LABEL > 0, np.exp(drift_per_s * time_s), 1), **options)


def region(contrast=1.0, confidence=0.99, agreement=None, *, is_expected=False):
    """A cube in three frames, with this `contrast` over that of the training set. Each may be given for each frame."""
    cube = np.pad(np.ones((4, 4, 4), bool), 4)
    affine, least_contrast = np.diag([3, 3, 3, 1.0]), 0.4
    probabilities, images = [], []
    for own_contrast, own_confidence in np.broadcast(np.ones(3) * contrast, confidence):
        probabilities.append(Volume(np.stack([1 - own_confidence * cube, own_confidence * cube]), affine))
        levels = 125 * (1 + np.where(cube, 1, -1) * own_contrast * least_contrast)
        images.append(Volume(np.rint(levels).astype(np.uint8)[None], affine))
    of_frames = None if agreement is None else np.ones(3) * agreement
    return assess_region(probabilities, images, least_contrast, is_expected=is_expected, agreement=of_frames)


def cavity(length_mm=80, *, voxel_mm=2.0, depth_mm=180, is_scanned=None):
    """An ellipsoid along z, whose middle is at the origin. `is_scanned` takes x, y and z in millimetres."""

    def places(size_mm, step_mm):
        shape = np.rint(np.divide(size_mm, step_mm)).astype(int)
        affine = np.diag([step_mm] * 3 + [1.0])
        affine[:3, 3] = -step_mm * (shape - 1) / 2
        return np.indices(shape) * step_mm + affine[:3, 3, None, None, None], affine

    (x, y, z), affine = places((40, 40, length_mm + 4), 1.0)
    inside = ((x / 15) ** 2 + (y / 15) ** 2 + (2 * z / (length_mm + 1)) ** 2 < 1).astype(np.float32)
    probabilities = Volume(np.stack([1 - inside, inside]), affine)
    (x, y, z), affine = places((64, 64, depth_mm), voxel_mm)
    levels = np.full(x.shape, 100) if is_scanned is None else 100 * is_scanned(x, y, z)
    image = Volume(levels.astype(np.uint8)[None], affine)
    scan, maps = VolumeScan([image], image.grid, is_in_mm=True), VolumeMaps([probabilities], image.grid)
    return region_findings(scan, maps, 0.0, is_echo=True, is_expected=False)


def cut_cavity(base_from_mm=100, apex_to_mm=-100):
    """A `cavity` with no echoes beyond one side of its base, or before a depth. Both edges are oblique."""
    return cavity(is_scanned=lambda x, y, z: ((z < 44) | (x + 0.3 * y < base_from_mm)) & (z + 0.3 * x > apex_to_mm))


def mask_of(volume_ml=100, *, is_in_mm=True):
    """A 3D mask whose voxels hold 1 mL each."""
    masks = (np.arange(1000) < volume_ml).astype(np.uint8).reshape(1, 1, 10, 10, 10)
    return size_findings(masks, np.diag([10, 10, 10, 1.0]), {"cavity": 1}, None, is_in_mm)


def volume_pair(esv_ml):
    return measure_ejection(judge(mask_of(100)), judge(mask_of(esv_ml)))


def a4c(**clip):
    return judge(picture(a4c=1) + beating(**clip))


def a2c(probability=1.0, outflow=0.0, **clip):
    """A clip that looks like an A2C, and whose view nobody gave."""
    return judge(picture(a2c=probability, outflow=outflow) + beating(**{"radius": 23} | clip))


def with_a4c(**clip):
    return measure_biplane(a2c(**clip), a4c())


def analysed_pair(is_other_patient):
    """The second of a pair, through stages that only pass on what was found."""
    stages = SimpleNamespace(segment=lambda *_: None, measure=lambda *_: Outcome(a4c()))
    return Analysis(stages, np.zeros(0), Partner("first", Outcome(a2c()), is_other_patient)).under().findings
