"""How often `segment` says `ok` to pictures that show no apical view, and whether any outline is invalid."""

import argparse
import json
import logging
import shutil
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from scipy import ndimage

from mce_monai.app.workflow import run_config
from mce_monai.datasets.layouts import find_annotations
from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.polygons import crosses_itself
from mce_monai.io.files import read_csv
from mce_monai.io.reader import read_clip
from mce_monai.shipped import bundle_config


def write_inputs(camus: Path, others: Path, folder: Path) -> None:
    random = np.random.default_rng(0)
    for kind in ("blank", "noise", "turned by 90 degrees", "not a heart"):
        (folder / kind).mkdir()
    for number, case in enumerate(find_annotations(camus, "valid")):
        picture = read_clip(case["image"]).frames[0]
        pictures = {"turned by 90 degrees": np.rot90(picture)}
        if number % 5 == 0:
            shown = (picture > 0) | (number % 2 == 0)
            noise = ndimage.gaussian_filter(random.standard_normal(picture.shape), random.uniform(0, 6))
            pictures["noise"] = to_bytes(100 + 50 * noise / noise.std()) * shown
            pictures["blank"] = np.uint8(random.integers(256)) * shown
        for kind, pixels in pictures.items():
            Image.fromarray(pixels).save(folder / kind / f"case{number}.png")
    for path in others.glob("*.dcm"):
        shutil.copy(path, folder / "not a heart")


def measure(kind: str, inputs: Path, output: Path) -> None:
    config = bundle_config("myocardium_2d", "inference.json")
    pane = 1 if kind == "not a heart" else None
    run_config(config, input=inputs, output_dir=output, pane=pane, report=False, finalize=[])
    counts = Counter(row["status"] for row in read_csv(output / "summary.csv"))
    outlines = (np.array(json.loads(path.read_text())["landmarks_px"][0]) for path in output.glob("*/contours.json"))
    cells = [kind, *(counts[status] for status in ("ok", "review", "failed")), sum(map(crosses_itself, outlines))]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("camus", type=Path, help="with valid/")
    parser.add_argument("others", type=Path, help="a folder of ultrasound DICOM files that show no heart")
    options = parser.parse_args()
    logging.disable(logging.ERROR)
    print("| inputs | ok | review | failed | crossing outlines |\n" + "| --- " * 5 + "|")
    with TemporaryDirectory() as inputs, TemporaryDirectory() as outputs:
        write_inputs(options.camus, options.others, Path(inputs))
        for folder in (options.camus / "valid", *sorted(Path(inputs).iterdir())):
            measure(folder.name, folder, Path(outputs, folder.name))
