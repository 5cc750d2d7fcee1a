"""Writes `0.1.0-given.zip`: results that version 0.1.0 made with a tracing, with given frames and with a grey table.

It was run once, with that version installed. The inputs are the simulated ones of `0.2.0.zip`. The reports, and all
overlays but one, are left out, since they would be most of the archive.
"""

import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
from mce_monai.cli import main

HERE = Path(__file__).resolve().parent


def run(command: str) -> None:
    assert main([*command.split(), "--no-report"]) == 0, command


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, chdir(scratch):
        shutil.unpack_archive(HERE / "0.2.0.zip")
        run("segment inputs/bmode.dcm -o first")
        mask = nib.load("first/bmode/bmode_seg.nii.gz")
        traced = np.zeros(mask.shape, np.uint8)
        traced[..., 1] = np.roll(np.asarray(mask.dataobj)[..., 1], 3, axis=0)
        nib.save(nib.Nifti1Image(traced, mask.affine, mask.header), "traced.nii.gz")
        run("segment inputs/signed.dcm -o first --segmentation traced.nii.gz")
        run("segment inputs/given_frames.dcm -o first --ed-frames 3 --es-frames 5")
        run("perfusion inputs/flash.dcm -o first --view A4C --grey-table inputs/grey.csv --window 0.1")
        for name in ("bmode", "given_frames", "flash"):
            Path("first", name, "overlay.png").unlink()
        shutil.make_archive(str(HERE / "0.1.0-given"), "zip", base_dir="first")
