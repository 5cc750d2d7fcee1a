"""Writing simulated data in the layouts that the readers and datalists take."""

from functools import partial
from pathlib import Path
from typing import cast

import nibabel as nib
import numpy as np

from mce_monai.compiled import thread_map
from mce_monai.datasets.real_hearts import real_hearts
from mce_monai.errors import InputError
from mce_monai.io.files import replacing, write_text
from mce_monai.simulate.heart3d import Heart
from mce_monai.simulate.parts import END_SYSTOLE
from mce_monai.simulate.real_hearts import TurnedHeart, plain_frame
from mce_monai.simulate.volume import EXTENT_MM, VolumeScan

_MAX_SIZE, _MAX_FRAMES = 320, 100


def write_simulated_volumes(
    output_dir: Path,
    *,
    count: int = 1,
    seed: int = 0,
    frames: int = 12,
    size: int = 160,
    anatomy: Path | None = None,
    plain: bool = False,
    any_phase: bool = False,
) -> list[Path]:
    """Write a folder for each of `count` seeds from `seed` on, and list the folders.

    Each has an ED and an ES volume of `size` voxels a side, with their masks, and with over two `frames` the whole
    beat.

    Args:
        anatomy: annotations to build the hearts from, as `real_hearts` takes them. The seeds take its patients in turn.
        plain: only turn and blend their frames, with no bend, tilt or simulated scan.
        any_phase: for training, write `frames` single volumes at random phases instead, half of them ED or ES.
    """
    if plain and anatomy is None:
        raise InputError("plain volumes need an anatomy to turn")
    kind, hearts = ("simulated", [Heart]) if anatomy is None else real_hearts(anatomy, is_plain=plain)
    if not (count >= 1 and seed >= 0 and 2 <= frames <= _MAX_FRAMES and 32 <= size <= _MAX_SIZE):
        raise InputError(
            f"expected a count from 1, a seed from 0, 2 to {_MAX_FRAMES} frames and a size from 32 to {_MAX_SIZE}"
        )

    def write_heart(number: int) -> Path:
        name, make_heart, random = (
            f"{kind}{number:04d}",
            hearts[number % len(hearts)],
            np.random.default_rng([number, 2]),
        )
        systole = max(1, round(frames * END_SYSTOLE))
        phases = np.interp(np.arange(frames), [0, systole, frames], [0, END_SYSTOLE, 1])
        if any_phase:
            phases = np.where(random.random(frames) < 0.5, np.resize([0, END_SYSTOLE], frames), random.random(frames))
        if plain:
            scan = partial(plain_frame, cast(TurnedHeart, make_heart(random)), size=size, extent_mm=EXTENT_MM)
        else:
            scan = partial(VolumeScan(number, size, make_heart).frame)
        beat = np.stack(thread_map(scan, phases.tolist()), axis=-1)
        if any_phase:
            parts = {f"phase{frame}": beat[..., frame] for frame in range(frames)}
        else:
            parts = {"ED": beat[..., 0], "ES": beat[..., systole]} | ({"4d": beat} if frames > 2 else {})
            write_text(output_dir / name / "Info.cfg", f"ED: 1\nES: {systole + 1}\n")
        for part, pair in parts.items():
            for suffix, array in zip(("", "_gt"), pair, strict=True):
                _save(output_dir / name / f"{name}_{part}{suffix}.nii.gz", array, EXTENT_MM / size)
        return output_dir / name

    return thread_map(write_heart, range(seed, seed + count))


def _save(path: Path, array: np.ndarray, spacing_mm: float) -> None:
    image = nib.Nifti1Image(array, np.diag([spacing_mm] * 3 + [1.0]))
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = b"simulated by mce_monai"
    with replacing(path) as hidden:
        nib.save(image, hidden)
