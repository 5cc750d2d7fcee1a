"""What a study says of the sickest patients, from made-up rows of `perfusion.csv`."""

import re
from html import unescape

import numpy as np
import pytest

from mce_monai.app.report.columns import CARRIED, meaning_of
from mce_monai.app.report.pages import visit_piece
from mce_monai.clinical.conclusions.merging import artery_summary, merge_views
from mce_monai.clinical.perfusion.segment_flow import with_interval
from mce_monai.clinical.segments import TERRITORIES, segments_in

FIGURES = ("beta_per_s", "relative_flow_per_s", "flow_ml_per_min_per_g", "flow_reserve", "beta_reserve")


def clip(usual, own=None, view="A4C", saturated=()):
    """Rows with the flow `usual`, or a segment's `own`. A flow of 0 is no refill, and None a shadow."""
    rows = []
    for number in segments_in(view):
        flow = (own or {}).get(number, usual)
        row = {"segment": number, "view": view, "status": {0: "no_refill", None: "shadowed"}.get(flow, "ok")}
        if flow:
            known = np.nan if number in saturated else flow
            row |= with_interval("beta", "_per_s", flow / 2, 0.1)
            row |= with_interval("relative_flow", "_per_s", known / 57, 0.2)
            row |= with_interval("flow", "_ml_per_min_per_g", known, 0.2)
        rows.append(row)
    return rows


def page_of(rest, **stress):
    merged = {"rest": merge_views(rest)} | {name: merge_views(rows, rest) for name, rows in stress.items()}
    stages = [
        {"stage": name, "segments": rows, "arteries": artery_summary(rows), "reasons": [], "measures": {}}
        for name, rows in merged.items()
    ]
    unsigned = {"signature": None, "last_signature": None}
    return visit_piece({"title": "1", "stages": stages, "clips": [], "notes": []} | unsigned)


def findings(rest, **stress):
    paragraphs = re.findall(r'<p class="finding"><b>(.*?)</b>(.*?)</p>', page_of(rest, **stress))
    return [unescape(caption + text) for caption, text in paragraphs]


def arteries(rows, at_rest=()):
    return {row["territory"]: row for row in artery_summary(merge_views(rows, at_rest))}


@pytest.mark.parametrize("saturated", [(), range(18)])
@pytest.mark.parametrize("at_rest", [1, 0, None])
def test_no_refill_under_stress_is_a_reserve_of_0_whatever_rest_shows(at_rest, saturated):
    rest, peak = clip(1, {14: at_rest}, saturated=saturated), clip(3, {14: 0}, saturated=saturated)
    said = findings(rest, peak=peak)
    assert said[0].startswith("Peak over rest. No refill under stress, and so a reserve of 0, in segment 14 (")
    assert "nowhere" not in "".join(said)
    for row in (merge_views(peak, rest)[13], arteries(peak, rest)["LAD"]):
        assert [row[name] for name in FIGURES] == [0] * 5 and row["status"] == "no_refill"
        assert np.isnan(row["flow_reserve_high"]) and CARRIED not in map(meaning_of, row)
    assert arteries(peak, rest)["LCx"]["beta_reserve"] == pytest.approx(3)
    reserve_eye = page_of(rest, peak=peak).split('class="bullseye"')[3]
    assert re.search(r">14</text><text[^>]*>0</text>", reserve_eye)


@pytest.mark.parametrize("at_rest", [1, 0])
def test_a_heart_with_no_refill_anywhere_is_not_called_unmeasured(at_rest):
    said = findings(clip(at_rest), peak=clip(0))
    assert "a reserve of 0, in segments 3 (" in said[0] and "was measured" not in said[0]
    assert [row["flow_reserve"] for row in arteries(clip(0), clip(at_rest)).values()] == [0, 0, 0]


@pytest.mark.parametrize("rest", [clip(1), clip(1, view="A2C"), clip(1) + clip(1, view="A2C")])
def test_no_refill_in_one_view_outweighs_a_number_in_another(rest):
    peak = clip(3) + clip(3, {17: 0}, "A2C")
    assert "a reserve of 0, in segment 17" in findings(rest, peak=peak)[0]
    assert arteries(peak, rest)["LAD"]["flow_reserve"] == 0


@pytest.mark.parametrize("under_stress", [3, None])
def test_an_artery_with_no_refill_at_rest_gets_no_reserve_from_its_other_segments(under_stress):
    rest, peak = clip(1) + clip(1, {17: 0}, "A2C"), clip(3, {17: under_stress})
    assert findings(rest, peak=peak)[0].startswith("Rest. No refill in segment 17")
    assert arteries(rest)["LAD"]["flow_ml_per_min_per_g"] == 0
    artery = arteries(peak, rest)["LAD"]
    assert artery["status"] == "review" and np.isnan([artery["flow_reserve"], artery["beta_reserve"]]).all()
    assert artery["flow_ml_per_min_per_g"] == pytest.approx(under_stress or np.nan, nan_ok=True)


def test_the_worst_of_several_stages_comes_first():
    said = findings(clip(1), low=clip(1.2), mid=clip(3, {14: 0}), peak=clip(3, {14: 0, 17: 0}), recovery=clip(3))
    captions = [text.partition(".")[0] for text in said]
    assert captions[:5] == ["Peak over rest", "Peak", "Mid over rest", "Mid", "Low over rest"]


def test_a_low_flow_reserve_is_told_and_drawn_although_more_segments_have_betas():
    rest, peak = clip(1, saturated=[3]), clip(3, saturated=[3])
    peak[2] |= with_interval("relative_flow", "_per_s", 1 / 57, 0.2)
    assert findings(rest, peak=peak)[0].startswith("Peak over rest. Flow reserve is clearly below 1.94 in segment 14")
    assert page_of(rest, peak=peak).count('class="bullseye"') == 4


def test_a_worse_second_view_does_not_clear_a_low_reserve():
    rest, peak = clip(1) + clip(1, view="A2C"), clip(3, {17: 1.4}) + clip(3, {17: 0.3}, "A2C")
    assert "is clearly below 1.94 in segment 17" in findings(rest, peak=peak)[0]


def gravity(paragraph):
    """Of its first sentence: 2 for no refill, 1 for a clearly low reserve, and else 0."""
    sentence = paragraph.split(". ")[1]
    return 2 if sentence.startswith("No refill") else int("reserve is clearly below" in sentence)


def segments_named_low(paragraphs):
    sentences = [sentence for text in paragraphs for sentence in text.split(". ")]
    grave = [own for own in sentences if own.startswith("No refill") or "reserve is clearly below" in own]
    return set(re.findall(r"(\d+) \(", " ".join(grave)))


@pytest.mark.parametrize("seed", range(20))
def test_making_a_segment_worse_never_makes_the_words_or_its_artery_milder(seed):
    random = np.random.default_rng(seed)
    views = ["A4C", "A2C", "A3C"][: 1 + seed % 3]
    saturated = random.choice(18, random.choice([0, 4, 18]), replace=False)
    rest = [row for view in views for row in clip(1, {random.integers(1, 18): None}, view, saturated)]
    flows = {
        stage: {view: {number: random.uniform(1.5, 4) for number in segments_in(view)} for view in views}
        for stage in ("low", "peak")
    }

    def stages():
        return {
            stage: [row for view in views for row in clip(None, own[view], view, saturated)]
            for stage, own in flows.items()
        }

    said = findings(rest, **stages())
    for _ in range(8):
        stage, view = random.choice(list(flows)), random.choice(views)
        number = random.choice([17, *segments_in(view)])
        before = arteries(stages()[stage], rest)[TERRITORIES[number]]
        flows[stage][view][number] *= random.choice([0, 0.2, 0.5, 0.8])
        after = arteries(stages()[stage], rest)[TERRITORIES[number]]
        for name in FIGURES:
            assert np.isnan(before[name]) or after[name] <= before[name] + 1e-9
        earlier, said = said, findings(rest, **stages())
        assert gravity(said[0]) >= gravity(earlier[0]) and gravity(said[0]) == max(map(gravity, said))
        assert segments_named_low(said) >= segments_named_low(earlier)
