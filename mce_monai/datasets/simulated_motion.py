"""Writing simulated B-mode echo as DICOM, with its true masks, material points and strains."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mce_monai.compiled import thread_map
from mce_monai.datasets.simulated_clips import as_jpeg, hearts_by_seed, write_cine, write_truth
from mce_monai.errors import InputError
from mce_monai.io.files import replacing
from mce_monai.simulate.speckle_clip import HARDSHIPS, SpeckleClip

_MOST_BEATS, _FRAME_RATES = 20, (5, 200)


def write_simulated_motion(
    output_dir: Path,
    *,
    count: int = 1,
    seed: int = 0,
    size: Sequence[int] = (512, 432),
    anatomy: Path | None = None,
    view: str = "A4C",
    beats: int = 2,
    frame_rate: float | None = None,
    lesion: str = "any",
    hardships: Collection[str] = HARDSHIPS,
) -> list[Path]:
    """Write a clip with known motion for each of `count` seeds from `seed` on, and list the clips.

    Beside each `NAME.dcm` lie `NAME_gt.nii.gz`, `NAME_truth.json` and `NAME_points.npy`, which holds the (T, 3, 37, 2)
    material points in pixels. `hearts_by_seed` and `SpeckleClip` describe the other arguments.
    """
    slowest, fastest = _FRAME_RATES
    if not (1 <= beats <= _MOST_BEATS and (frame_rate is None or slowest <= frame_rate <= fastest)):
        raise InputError(f"expected 1 to {_MOST_BEATS} beats, and {slowest} to {fastest} frames a second")
    written = []
    for number, heart in hearts_by_seed(count, seed, size, anatomy, view):
        clip = SpeckleClip(heart, number, beats=beats, frame_rate=frame_rate, lesion=lesion, hardships=hardships)
        written.append(output_dir / f"motion{number:04d}_{view.upper()}.dcm")
        _write_clip(written[-1], clip)
    return written


def _write_clip(path: Path, clip: SpeckleClip) -> None:
    def compressed(index: int) -> bytes:
        return as_jpeg(Image.fromarray(clip.frame(index)), clip.jpeg_quality)

    anatomy, frames = clip.anatomy, thread_map(compressed, range(len(clip.times_s)))
    write_cine(path, frames, anatomy.shape, anatomy.spacing_mm, clip.times_s, colour=False)
    write_truth(path, anatomy, clip.landmarks_mm, clip.truth())
    with replacing(path.with_name(f"{path.stem}_points.npy")) as partial, partial.open("wb") as file:
        np.save(file, (clip.points_mm / anatomy.spacing_mm).astype(np.float32))
