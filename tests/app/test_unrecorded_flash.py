"""A flash clip whose bright frames the scanner did not store."""

import numpy as np
import pydicom
from phantoms import read_csv, read_json, save_dicom

from mce_monai import Result


def test_exam_offers_it_and_perfusion_finds_its_refill_but_a_change_of_gain_is_none(tmp_path, cli):
    options = ["--seed", 3, "--size", 192, 162, "--frame-rate", 10, "--effects", "unrecorded_flash", "swirl"]
    assert cli("simulate", "contrast", "-o", tmp_path / "simulated", *options) == 0
    (source,), (truth,) = (tmp_path.glob(f"simulated/*{suffix}") for suffix in ("rest.dcm", ".json"))
    clip, export = pydicom.dcmread(source), tmp_path / "export"
    export.mkdir()
    dimmed = clip.pixel_array[-45:].copy()
    dimmed[15:] = np.clip(dimmed[15:].astype(int) - 25, 0, None)
    for name, frames in (("flash", clip.pixel_array[:90]), ("dimmed", dimmed)):
        save_dicom(export / name, frames, regions=clip.SequenceOfUltrasoundRegions, FrameTime=100)
    assert cli("exam", export, "-o", tmp_path / "exam", "--sort-only") == 0
    offered = {row["file"].rpartition("/")[2]: row["flash"] for row in read_csv(tmp_path / "exam" / "clips.csv")}
    assert offered == {"flash": "yes", "dimmed": "no"}
    assert cli("perfusion", export / "flash", "-o", tmp_path / "out", "--view", "A4C", "--dynamic-range-db", 50) == 0
    measures = Result.load(tmp_path / "out" / "flash").measures
    assert measures["flash_end_frame"] == read_json(truth)["flash_end_frame"] and measures["segments_analysed"] > 0
