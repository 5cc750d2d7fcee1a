"""What the shipped weights give today. A change that moves these figures must mean to."""

import numpy as np
import pytest
import torch
from phantoms import CINE, DATA, ROOT, config, needs_data, read_json

from mce_monai.app.workflow import run_config

BMODE = ROOT / "bundles" / "myocardium_2d" / "models" / "bmode.pt"


def test_the_real_cine_keeps_its_golden_contours_and_ef(tmp_path, cli):
    golden = read_json(ROOT / "tests" / "golden" / "cine.json")
    assert cli("segment", CINE, "-o", tmp_path, "--no-report") == 0
    found = read_json(tmp_path / CINE.stem / "contours.json")["landmarks_px"]
    for frame, points in golden["landmarks_px"].items():
        # Another processor rounds differently, and may lack bfloat16.
        assert np.linalg.norm(np.subtract(found[int(frame)], points), axis=1).mean() < 0.3
    ef_percent = read_json(tmp_path / CINE.stem / "result.json")["measures"]["ef_percent"]
    assert ef_percent == pytest.approx(golden["ef_percent"], abs=0.7)


def test_the_contours_follow_the_forest(tmp_path, cli):
    """A forest that calls every doubtful pixel cavity must enlarge the cavity, unless something bypasses it."""
    state = torch.load(BMODE, weights_only=True)
    state["forest.votes"][:] = torch.tensor([0, 255, 0])
    torch.save(state, tmp_path / "biased.pt")
    areas = []
    for model in (BMODE, tmp_path / "biased.pt"):
        cli("segment", CINE, "-o", tmp_path, "--no-report", "--model", model)
        areas.append(read_json(tmp_path / CINE.stem / "result.json")["measures"].get("mean_cavity_area_px"))
    assert areas[1] is None or areas[1] > 1.15 * areas[0]


@needs_data
def test_dice_on_real_patients_stays_above_its_floor(tmp_path):
    run_config(config("myocardium_2d", "evaluate"), dataset_dir=DATA / "camus", output_dir=tmp_path, track=False)
    metrics = read_json(tmp_path / "metrics.json")
    assert (metrics["n"], metrics["failed"]) == (200, 0)
    assert metrics["wall_dice"]["mean"] > 0.881
    assert metrics["cavity_dice"]["mean"] > 0.940
    assert metrics["biplane_ef_percent"]["mean_absolute_error"] < 4.8
