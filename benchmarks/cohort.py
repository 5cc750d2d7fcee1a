"""Large jobs from the command line: a cohort with broken files, killed and shared out, and an absurd header."""

import argparse
import hashlib
import os
import resource
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import pydicom
from PIL import Image
from timing import COMMAND, command, real_cine, save_cine

from mce_monai.io.files import read_csv
from mce_monai.shipped import bundle_config

_MEMORY_CAP = 4_000_000_000


def write_cohort(folder: Path, count: int) -> Path:
    """Frames of a real cine as PNG, JPEG and DICOM, in ten folders. Every twentieth file is cut short."""
    frames = real_cine((400, 340))
    for number in range(count):
        path = folder / f"site{number * 10 // count}" / f"scan{number}.{('png', 'jpg', 'dcm')[number % 3]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".dcm":
            save_cine(path, frames[[number % 30]])
        else:
            Image.fromarray(frames[number % 30]).save(path)
        if number % 20 == 19:
            path.write_bytes(path.read_bytes()[: 3 * number])
    return folder


def digests(folder: Path) -> dict[Path, bytes]:
    files = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder): hashlib.sha256(path.read_bytes()).digest() for path in files}


def cohort(folder: Path, count: int) -> None:
    inputs = write_cohort(folder / "in", count)
    for name, source in (("tenth", inputs / "site0"), ("whole", inputs)):
        elapsed, gigabytes = command("segment", source, "-o", folder / name, expect=1)
        rows = read_csv(folder / name / "summary.csv")
        outcomes = Counter(
            "failed, with a reason" if r["status"] == "failed" and r["reasons"] else r["status"] for r in rows
        )
        print(f"{len(rows)} files: {elapsed:.0f} s, {gigabytes:.2f} GB, {dict(outcomes)}", flush=True)
    print(f"Again, with nothing to do: {command('segment', inputs, '-o', folder / 'whole', expect=1)[0]:.0f} s")

    for quarter in (1, 2, 3):
        with subprocess.Popen([*COMMAND, "segment", inputs, "-o", folder / "killed"], stderr=subprocess.DEVNULL) as run:
            while run.poll() is None and len(list(folder.glob("killed/scan*"))) < count * quarter / 4:
                time.sleep(0.23)
            run.kill()
    command("segment", inputs, "-o", folder / "killed", expect=1)
    configs = [str(config := bundle_config("myocardium_2d", "inference.json"))]
    configs.append(str(config.parents[3] / "configs" / "multi_process.json"))
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "-m",
        "monai.bundle",
        "run",
    ]
    keys = ["--config_file", str(configs), "--input", inputs, "--output_dir", folder / "ranks"]
    start, loopback = time.perf_counter(), os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, *launch, *keys], capture_output=True, check=False, env=loopback)
    print(f"On two ranks: {time.perf_counter() - start:.0f} s")
    for name in ("killed", "ranks"):
        print(f"{name}: the same files, byte for byte: {digests(folder / name) == digests(folder / 'whole')}")


def absurd_header(folder: Path, count: int) -> None:
    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_CAP, _MEMORY_CAP))

    absurd = pydicom.dcmread(save_cine(folder / "absurd.dcm", real_cine()[:2]))
    absurd.Rows, absurd.Columns, absurd.NumberOfFrames = 65535, 65535, 2_000_000_000
    absurd.save_as(folder / "absurd.dcm")
    for name in ("absurd.dcm", "missing.dcm"):
        elapsed, _ = command("segment", folder / name, "-o", folder / "out", expect=1, preexec_fn=cap)
        print(f"{name} under a 4 GB cap: {elapsed:.1f} s; {read_csv(folder / 'out' / 'summary.csv')[-1]['reasons']}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cohort, absurd_header)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--count", type=int, default=1000, help="files in the cohort")
    options = parser.parse_args()
    for part in options.only:
        with TemporaryDirectory() as scratch:
            parts[part](Path(scratch), options.count)
