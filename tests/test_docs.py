import re

import numpy as np
import pytest
import torch
from phantoms import ROOT, SPACING, dice, ventricle

from mce_monai.shape.landmarks import label_from_landmarks

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("bundles/*/docs/*.md")]


def test_the_example_of_reuse_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "method.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(code, names := {})
    label = label_from_landmarks(ventricle() * SPACING, (150, 170)).T
    mask = names["fitted_mask"](torch.from_numpy(9 * np.eye(3, dtype=np.float32)[label]).movedim(-1, 0))
    assert dice(mask.numpy()[0] == 2, label == 2) > 0.9


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
