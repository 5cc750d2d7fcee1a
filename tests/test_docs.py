import re
import runpy

import pytest
import torch
from phantoms import ROOT, camus_like

from mce_monai.cases import Case

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("bundles/*/docs/*.md")]


@pytest.mark.parametrize(("name", "count"), [("reuse.md", 10), ("python.md", 3)])
def test_the_examples_run(tmp_path, monkeypatch, name, count):
    monkeypatch.chdir(tmp_path)
    camus_like(tmp_path / "camus" / "train", patients=1)
    torch.manual_seed(0)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(encoding="utf-8"), re.DOTALL)
    assert len(examples) == count and all("assert" in example for example in examples)
    exec("\n".join(examples), {})


def test_every_entry_of_a_case_is_documented():
    page = (ROOT / "docs" / "cases.md").read_text(encoding="utf-8")
    assert [key for key in Case.__annotations__ if f"`{key}`" not in page] == []


def test_the_generated_pages_are_current():
    for name, make in runpy.run_path(str(ROOT / "docs" / "make_api.py"))["PAGES"].items():
        assert make() == (ROOT / "docs" / name).read_text(encoding="utf-8"), "run `make api`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
