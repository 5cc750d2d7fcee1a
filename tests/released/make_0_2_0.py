"""Writes `0.2.0.zip`: inputs, and the folders of results that the commands and the review app make of them.

It was run once, with version 0.2.0 installed and that version's `tests` folder on the path. Later versions must open
whatever is in the archive. Every input is simulated or a phantom, and every name in it is invented.

The files are as the commands and the review app left them, but for the pictures in each result's `overlay.png` and
`report.html`. Those would be most of the archive, so they are shrunk, and their hashes in `result.json` follow.
"""

import base64
import hashlib
import io
import json
import os
import re
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom
from phantoms import SHAPE, SPACING, bmode, read_csv, read_json, region, save_dicom, ventricle
from PIL import Image
from pydicom import encaps, uid
from review_client import reviewing

import mce_monai
from mce_monai.app.cli import main
from mce_monai.io.files import write_csv

ARCHIVE = Path(__file__).resolve().with_name("0.2.0")
RATE_HZ = 12
RESULTS, EXAM = Path("results"), Path("exam")
FIRST_PATIENT = {"PatientName": "MARKED^NAME", "PatientID": "MARKEDID1", "PatientBirthDate": "19010203"}
SECOND_PATIENT = {"PatientName": "MARKED^OTHER", "PatientID": "MARKEDID2", "PatientBirthDate": "19040506"}
STUDY_TABLE = """subject,visit,stage,view,file,dynamic_range_db,height_cm,weight_kg,arm
S01,baseline,rest,A2C,inputs/a2c.dcm,,172,70,treated
S01,baseline,rest,A4C,inputs/a4c.dcm,,,,
S01,baseline,rest,A4C,inputs/triggered_rest.dcm,50,,,
S01,baseline,stress,A4C,inputs/triggered_stress.dcm,50,,,
"""


def run(command: str, exit_code: int = 0) -> None:
    assert main(command.split()) == exit_code, command


def save_as_jpeg(dataset: pydicom.Dataset, frames: np.ndarray, path: str, **tags: str) -> None:
    """Store grey frames as scanners do, in lossy JPEG, which keeps the archive small."""
    encoded = []
    for frame in frames:
        Image.fromarray(frame).save(buffer := io.BytesIO(), "JPEG", quality=50, optimize=True)
        encoded.append(buffer.getvalue())
    dataset.update({"NumberOfFrames": len(frames), "SOPInstanceUID": uid.generate_uid(entropy_srcs=[path]), **tags})
    dataset.file_meta.TransferSyntaxUID, dataset.PixelData = uid.JPEGBaseline8Bit, encaps.encapsulate(encoded)
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def write_phantom(path: str, seed: int, **tags: str) -> None:
    """A beat and a half of a ventricle that looks like B-mode."""
    contraction = np.interp((np.arange(18) / RATE_HZ - 0.15) % 1, [0, 0.4, 0.8, 1], [0, 1, 0.1, 0])
    frames = np.stack([bmode(ventricle(seed, 0.55 * share), seed)[0] for share in contraction])
    whole = region(0, 0, SHAPE[1] - 1, SHAPE[0] - 1, cm=np.divide(SPACING, 10).tolist())
    with TemporaryDirectory() as scratch:
        plain = save_dicom(Path(scratch) / "plain.dcm", frames, regions=[whole], FrameTime=round(1000 / RATE_HZ, 3))
        save_as_jpeg(pydicom.dcmread(plain), frames, path, **tags)


def write_simulated(path: str, options: str, last_frames: int = 0, **tags: str) -> None:
    """A simulated flash clip, or its `last_frames`, which show a plain contrast beat."""
    with TemporaryDirectory() as scratch:
        run(f"simulate contrast -o {scratch} --size 192 162 --frame-rate {RATE_HZ} {options} --effects")
        dataset = pydicom.dcmread(next(Path(scratch).glob("*.dcm")))
    save_as_jpeg(dataset, dataset.pixel_array[-last_frames:], path, **tags)


def write_inputs() -> None:
    for seed, name in enumerate(("bmode", "signed", "rejected", "blind", "given_frames"), start=1):
        write_phantom(f"inputs/{name}.dcm", seed)
    for name, options in (("a2c", "--view A2C"), ("a4c", "--view A4C")):
        write_simulated(f"inputs/{name}.dcm", f"--seed 3 --refill-s 8 {options}", last_frames=20)
    write_simulated("inputs/dicom_seg.dcm", "--seed 7", last_frames=1)
    write_simulated("inputs/flash.dcm", "--seed 3 --refill-s 7")
    write_simulated("inputs/triggered_rest.dcm", "--seed 3 --triggered")
    write_simulated("inputs/triggered_stress.dcm", "--seed 3 --triggered --stress")
    Path("inputs/grey.csv").write_text("grey,db\n0,-50\n128,-24.9\n255,0\n")
    Path("inputs/broken.png").write_text("broken")
    with TemporaryDirectory() as scratch:
        run(f"simulate volume -o {scratch} --seed 2000 --size 64 --frames 2")
        shutil.copy(Path(scratch) / "simulated2000" / "simulated2000_ED.nii.gz", "inputs/volume.nii.gz")


def first_beat(folder: Path) -> tuple[int, int]:
    beats = mce_monai.Result.load(folder).tables["beats"]
    return beats["ed_frame"][0], beats["es_frame"][0]


def make_results() -> None:
    run("segment inputs/bmode.dcm inputs/signed.dcm inputs/rejected.dcm inputs/blind.dcm -o results")
    run("segment inputs/given_frames.dcm --ed-frames 1 --es-frames 6 -o results")
    run("segment inputs/a2c.dcm inputs/a4c.dcm --biplane -o results")
    run("perfusion inputs/flash.dcm --view A4C --grey-table inputs/grey.csv -o results")
    run("segment3d inputs/volume.nii.gz --no-surface -o results")
    run("segment inputs/broken.png -o results", exit_code=1)
    run("segment inputs/dicom_seg.dcm --no-report --dicom-seg -o results")
    with reviewing(RESULTS, "first") as client:
        ed, es = first_beat(RESULTS / "signed")
        client.trace_narrower("signed", ed)
        client.edit("signed", "mark", phase="es", frame=es + 1)
        client.judge("signed", "signed", "traced at ED")
        client.judge("rejected", "rejected", "foreshortened")
    with reviewing(RESULTS, "second", "--blind") as client:
        client.trace_narrower("blind", first_beat(RESULTS / "blind")[1])
        client.judge("blind", "signed")


def make_exam() -> None:
    for folder, seed, patient in (("p1", 3, FIRST_PATIENT), ("p2", 5, SECOND_PATIENT)):
        tags = patient | {"StudyInstanceUID": f"1.2.3.9876543{seed}", "StudyDate": f"1990010{seed}"}
        for number, view in enumerate(("A2C", "A4C")):
            options = f"--seed {seed} --refill-s 8 --view {view}"
            write_simulated(f"export/{folder}/IM{number}", options, last_frames=20, **tags)
        write_simulated(f"export/{folder}/IM2", f"--seed {seed} --triggered", **tags)
    run("exam export -o exam --dynamic-range-db 50 --sort-only")
    rows = {row["file"].removeprefix("../export/"): row for row in read_csv(EXAM / "clips.csv")}
    for file, row in rows.items():
        row |= {"stage": "rest"} if file.startswith("p1") else {"subject": "renamed"}
    rows["p1/IM0"] |= {"height_cm": "180", "weight_kg": "80", "arm": "treated"}
    rows["p1/IM2"] |= {"view": "A4C", "use": "yes", "confirmed": "yes"}
    rows["p2/IM2"]["use"] = "no"
    write_csv(EXAM / "clips.csv", rows.values())
    run("exam export -o exam --dynamic-range-db 50")
    name = next(row["name"] for row in read_csv(EXAM / "summary.csv") if row["input"].endswith("p1/IM1"))
    with reviewing(EXAM, "first") as client:
        client.trace_narrower(name, first_beat(EXAM / name)[1])
        client.judge(name, "signed")


def shrunk(picture: bytes) -> bytes:
    with Image.open(io.BytesIO(picture)) as image:
        kind = image.format
        image.thumbnail((16, 16))
        image.save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def shrink_pictures(folder: Path) -> None:
    def shrunk_in_page(match: re.Match[bytes]) -> bytes:
        return match[1] + base64.b64encode(shrunk(base64.b64decode(match[2])))

    record = read_json(folder / "result.json")
    for name in sorted({"overlay.png", "report.html"} & set(record["files"])):
        content = (folder / name).read_bytes()
        if name == "overlay.png":
            content = shrunk(content)
        else:
            content = re.sub(rb"(data:image/(?:png|jpeg|webp);base64,)([A-Za-z0-9+/=]+)", shrunk_in_page, content)
        (folder / name).write_bytes(content)
        record["sha256"][name] = hashlib.sha256(content).hexdigest()
    (folder / "result.json").write_text(json.dumps(record, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    assert mce_monai.__version__ == "0.2.0"
    os.environ["LOGNAME"] = "operator"  # who the record says gave --ed-frames
    with TemporaryDirectory() as kept, chdir(kept):
        write_inputs()
        make_results()
        make_exam()
        Path("table.csv").write_text(STUDY_TABLE)
        run("study table.csv -o study")
        for record_file in Path().glob("*/*/result.json"):
            shrink_pictures(record_file.parent)
        shutil.make_archive(str(ARCHIVE), "zip")
