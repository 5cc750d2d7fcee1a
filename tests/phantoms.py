"""Pictures and files that tests make for themselves."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import av
import nibabel as nib
import numpy as np
import pydicom
import pydicom.examples
import pytest
from pydicom import uid
from scipy import ndimage

from mce_monai.io.mlflow_store import connect, store_uri
from mce_monai.shape.landmarks import label_from_landmarks
from mce_monai.shape.model import ShapeModel, in_box_coordinates
from mce_monai.simulate.heart2d import contracted, random_ventricle

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
CINE = Path(pydicom.examples.get_path("ybr_color"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs the CAMUS, ACDC and DICOM data")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")

SHAPE, SPACING = (120, 170), (1.0, 1.25)  # neither the picture nor its pixels are square


def ventricle(seed=0, ejection_fraction=0.0):
    """Landmarks in the pixels of a SHAPE picture."""
    return (contracted(random_ventricle(np.random.RandomState(seed)), ejection_fraction) + np.array([85, 3])) / SPACING


def bmode(landmarks, seed=0):
    """A picture with a dark cavity and a bright wall in a sector, and its label map."""
    label = label_from_landmarks(landmarks, SHAPE)
    y, x = np.indices(SHAPE) * np.array(SPACING[::-1])[:, None, None]
    sector = (np.abs(x - 85) < y + 8) & (np.hypot(x - 85, y) < 145)
    noise = np.random.default_rng(seed).normal(0, 12, SHAPE)
    picture = np.clip(ndimage.gaussian_filter(np.array([90.0, 25, 180])[label], 1) + noise, 3, 250) * sector
    return picture.astype(np.uint8), label


def shape_model():
    shapes = np.stack([ventricle(seed, 0.1 * (seed % 7)) for seed in range(30)])
    return ShapeModel.from_shapes(in_box_coordinates(shapes, aspect=1.25), max_modes=12, variance=0.999)


def dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def save_nifti(path, array, affine=None, unit="mm"):
    image = nib.Nifti1Image(array, np.diag([*SPACING, 1, 1]) if affine is None else affine)
    image.header.set_xyzt_units(unit)
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)
    return path


def load_nifti(path):
    return np.asarray(nib.load(path).dataobj)


def camus_like(folder, patients=6):
    for seed in range(patients):
        for phase, fraction in (("ED", 0), ("ES", 0.55)):
            for suffix, array in zip(("", "_gt"), bmode(ventricle(seed, fraction), seed), strict=True):
                save_nifti(folder / f"patient{seed}" / f"patient{seed}_4CH_{phase}{suffix}.nii.gz", array.T)
    return folder


def region(x0, y0, x1, y1, cm=(0.04, 0.05), data_type=1):
    item = pydicom.Dataset()
    item.RegionSpatialFormat, item.RegionDataType = 1, data_type
    item.RegionLocationMinX0, item.RegionLocationMinY0, item.RegionLocationMaxX1, item.RegionLocationMaxY1 = (
        x0,
        y0,
        x1,
        y1,
    )
    item.PhysicalUnitsXDirection = item.PhysicalUnitsYDirection = 3
    item.PhysicalDeltaX, item.PhysicalDeltaY = cm
    return item


def save_dicom(path, frames, photometric="MONOCHROME2", regions=(), compress=None, **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.UltrasoundMultiFrameImageStorage
    dataset.set_pixel_data(frames, photometric, 8 * frames.itemsize)
    dataset.SequenceOfUltrasoundRegions = list(regions)
    dataset.update(tags)
    if compress:
        dataset.compress(compress)
    dataset.save_as(path, enforce_file_format=True)
    return path


def config(bundle, name):
    return ROOT / "bundles" / bundle / "configs" / f"{name}.json"


def monai_run(config_file, *arguments, cwd=None):
    command = [sys.executable, "-W", "ignore", "-m", "monai.bundle", "run", "--config_file", config_file, *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd, check=False)


def runs_in(folder):
    """The MLflow runs of an output folder, oldest first."""
    client = connect(store_uri(folder))
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(experiments, order_by=["attributes.start_time ASC"])


def contents(folder):
    """Every file's bytes, but for the records, which have a key of their own in each folder."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.stem != "records")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def save_video(path, frames, codec, container_options=None, **options):
    """Of (T, H, W, 3) frames, at a quality that scanners export."""
    with av.open(str(path), "w", format=path.suffix[1:].lower(), options=container_options) as container:
        stream = container.add_stream(
            codec, 25, options={"qmin": "2", "qmax": "2"} if codec == "mjpeg" else {"crf": "12"}
        )
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt = {"mjpeg": "yuvj420p", "rawvideo": "bgr24"}.get(codec, "yuv420p")
        for name, value in options.items():
            setattr(stream.codec_context, name, value)
        for frame in [*(av.VideoFrame.from_ndarray(np.ascontiguousarray(f), "rgb24") for f in frames), None]:
            container.mux(stream.encode(frame))
    return path
