"""How well the view and the display are recognised, on annotated frames and on clips from other scanners."""

import argparse
from pathlib import Path

import numpy as np
from monai.transforms import Compose

from mce_monai.clinical.checks import reasons_for
from mce_monai.clinical.quality.recognition import Recognition, assess_view
from mce_monai.clinical.views import standard_view
from mce_monai.datasets.layouts import find_annotations
from mce_monai.datasets.splits import split_by_patient
from mce_monai.networks import ViewModel
from mce_monai.shipped import shipped_bundle
from mce_monai.tensors import grey_frames_of, spacing_mm_of
from mce_monai.transforms import IsolateSector, LoadUltrasound, RecognizeView

EDITS = {"as stored": np.s_[:], "mirrored": np.s_[..., ::-1], "upside down": np.s_[:, ::-1]}


def is_suspected_of_mirroring(found: Recognition) -> bool:
    return any(reason.code == "may_be_mirrored" for reason in reasons_for(assess_view(found, is_vouched=True).signs))


def on_frames(recognize: RecognizeView, cases: list) -> None:
    found: dict[tuple[str, str], list[Recognition]] = {}
    for case in cases:
        image = LoadUltrasound()(case["image"])
        load = Compose([LoadUltrasound(spacing_mm_of(image)), IsolateSector()])
        for name, edit in EDITS.items():
            found.setdefault((standard_view(case["view"]), name), []).append(
                recognize(load(grey_frames_of(image)[edit]))[1]
            )
    print(
        "| frames | n | view right | `unsure` | `other` | mirrored back | suspected | turned up |\n"
        + "| --- " * 8
        + "|"
    )
    for (view, name), own in sorted(found.items()):
        shares = [np.mean([one.view == kind for one in own]) for kind in (view, "unsure", "other")]
        shares.append(np.mean([one.flips[0] < 0 for one in own]))
        shares.append(np.mean([is_suspected_of_mirroring(one) for one in own]))
        shares.append(np.mean([one.flips[1] < 0 for one in own]))
        print(f"| {view}, {name} | {len(own)} |", " | ".join(f"{share:.0%}" for share in shares), "|")


def on_clips(recognize: RecognizeView, files: list[Path]) -> None:
    for file in files:
        found = recognize(IsolateSector()(LoadUltrasound()(file)))[1]
        print(f"| {file.stem} | {found.view} | apical {found.apical:.2f} | flips {found.flips} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset-dir", type=Path, help="CAMUS, with train/ and valid/")
    parser.add_argument("--held-out", action="store_true", help="use the training patients that training held out")
    parser.add_argument("--clips", type=Path, nargs="*", default=[])
    parser.add_argument("--model", type=Path, default=shipped_bundle("myocardium_2d") / "models" / "views.pt")
    options = parser.parse_args()
    transform = RecognizeView(ViewModel.load(options.model))
    if options.dataset_dir is not None:
        cases = find_annotations(options.dataset_dir, "train" if options.held_out else "valid")
        on_frames(transform, split_by_patient(cases, 0.1)["validation"] if options.held_out else cases)
    on_clips(transform, options.clips)
