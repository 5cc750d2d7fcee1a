"""A result is judged once, after its edits, and in the same way wherever it is made."""

import shutil

import numpy as np
import pytest
from phantoms import CINE, ROOT, read_csv, region, save_dicom
from released.review_client import reviewing

import mce_monai
from mce_monai import InputError, Result
from mce_monai.clinical.checks import judge
from mce_monai.clinical.function.pairs import measure_biplane
from mce_monai.clinical.quality.recognition import Recognition, assess_view
from mce_monai.clinical.views import PICTURE_KINDS
from mce_monai.datasets.simulated_clips import write_simulated_clips
from mce_monai.io.reader import read_clip

BEAT = read_clip(CINE).frames[np.arange(14, 44) % 30]  # from late diastole; its ED is frame 6, and its ES frame 20
IRREGULAR_LENGTHS = (10, 20, 22, 11, 9, 17, 24, 13)
SEEDS = range(3)


def beats(*lengths, weak=None):
    """The cine's one beat, once for each length in frames. The beat `weak` turns back early in its contraction."""
    played = [np.linspace(0, 30, length, endpoint=False).astype(int) for length in lengths]
    if weak is not None:
        played[weak] = np.where((played[weak] > 11) & (played[weak] < 25), 11, played[weak])
    return BEAT[np.concatenate([*played, [0]])]


def save_clip(path, frames):
    return save_dicom(path, frames, regions=[region(0, 0, 319, 239, (0.102, 0.102))], FrameTime=66.7)


@pytest.fixture(scope="module")
def top(tmp_path_factory, cli):
    """A folder with inputs under `in` and their results under `out`. Each test that edits has a clip of its own."""
    folder = tmp_path_factory.mktemp("judging")
    (folder / "in").mkdir()
    clips = {"irregular": beats(*IRREGULAR_LENGTHS), "outlier": beats(15, 15, 15, 15, weak=2)}
    clips |= dict.fromkeys(["two", "beside", "turned", *(f"random{seed}" for seed in SEEDS)], beats(15, 15))
    for name, frames in clips.items():
        save_clip(folder / "in" / f"{name}.dcm", frames)
    assert cli("segment", folder / "in", "-o", folder / "out", "--no-report") == 0
    return folder


@pytest.fixture(scope="module")
def app(top):
    with reviewing(top / "out", "reader") as client:
        yield client


@pytest.fixture
def result_of(app, top):
    def signed_and_reopened(name):
        """Signing writes a result's files at once."""
        app.judge(name, "signed")
        result = Result.load(top / "out" / name)
        app.judge(name, "open")
        return result

    return signed_and_reopened


def test_dropping_seven_of_eight_irregular_beats_leaves_too_few(app, result_of):
    before = result_of("irregular")
    assert (before.status, before.measures["rhythm"]) == ("ok", "irregular")
    assert "the mean of all 8 beats" in " ".join(before.notes)
    for frame in before.tables["beats"]["es_frame"][1:]:
        app.edit("irregular", "drop beat", frame=frame)
    after = result_of("irregular")
    assert (after.reason_codes, after.measures["beats"]) == (["few_irregular_beats"], 1)
    assert after.measures["ef_percent"] == before.tables["beats"]["ef_percent"][0]
    assert "that of one beat" in " ".join(after.notes) and "8 beats" not in " ".join(after.notes)


def test_dropping_both_of_two_beats_leaves_a_reason_in_place_of_the_ef(app, result_of):
    before = result_of("two")
    for frame in before.tables["beats"]["es_frame"]:
        app.edit("two", "drop beat", frame=frame)
    after = result_of("two")
    assert (before.status, before.measures["beats"]) == ("ok", 2)
    assert after.reason_codes == ["every_beat_dropped"] and "ef_percent" not in after.measures


def test_dropping_an_outlier_ends_the_warning_of_the_spread(app, result_of):
    before = result_of("outlier")
    assert before.reason_codes == ["ef_spread"]
    outlier = before.tables["beats"]["es_frame"][np.argmin(before.tables["beats"]["ef_percent"])]
    app.edit("outlier", "drop beat", frame=outlier)
    after = result_of("outlier")
    assert (after.status, after.measures["beats"]) == ("ok", before.measures["beats"] - 1)


def test_an_es_on_its_ed_is_refused_and_one_beside_it_asks_for_review(app, result_of):
    ed = result_of("beside").tables["beats"]["ed_frame"][0]
    app.edit("beside", "mark", expect=422, phase="es", frame=ed)
    app.edit("beside", "mark", phase="es", frame=ed + 1)
    assert "partial_beat" in result_of("beside").reason_codes


def test_an_ed_after_its_es_asks_for_review_even_where_the_cavity_has_filled_again(app, result_of):
    last_es = result_of("turned").tables["beats"]["es_frame"][-1]
    app.edit("turned", "mark", phase="ed", frame=last_es + 5)
    assert result_of("turned").reason_codes == ["ed_after_es"]


def random_action(random, app, name):
    """One thing that a reader might do to a clip of 31 frames, sensible or not."""
    frame = int(random.integers(31))
    kinds = ["mark", "drop beat", "trace", "view", "scale", "undo", "redo"]
    kind = str(random.choice(kinds, p=[0.3, 0.15, 0.25, 0.05, 0.05, 0.15, 0.05]))
    if kind == "trace":
        points = np.array(app.screen(name)["viewer"]["contours"][str(frame)]["points"])
        centre = points.mean(axis=0)
        return kind, {"frame": frame, "points": (centre + random.uniform(0.8, 1.15) * (points - centre)).tolist()}
    fields = {
        "mark": {"phase": str(random.choice(["ed", "es"])), "frame": frame},
        "drop beat": {"frame": frame},
        "view": {"view": str(random.choice(["A2C", "A3C", "A4C"]))},
        "scale": {"points": [[0, 0], [100, 0]], "length_mm": random.uniform(80, 120)},
    }
    return kind, fields.get(kind, {})


@pytest.mark.parametrize("seed", SEEDS)
def test_any_sequence_of_edits_ends_as_a_fresh_run_with_the_final_edits(app, result_of, top, cli, tmp_path, seed):
    name, random = f"random{seed}", np.random.default_rng(seed)
    for _ in range(12):
        kind, fields = random_action(random, app, name)
        try:
            app.edit(name, kind, **fields)
        except AssertionError as refusal:  # a refused action must leave no trace either
            assert any(cause in str(refusal) for cause in ("both ED and ES", "nothing to", "no beat to drop"))
    edited = result_of(name)
    assert len(edited.edits) >= 2
    copy = shutil.copytree(top / "out", tmp_path / "out", ignore=shutil.ignore_patterns("*.csv", "*.png", "*.gz"))
    assert cli("segment", top / "in" / f"{name}.dcm", "-o", copy, "--no-report", "--redo") == 0
    fresh = Result.load(copy / name)
    assert (fresh.edits, fresh.status, fresh.reasons) == (edited.edits, edited.status, edited.reasons)
    assert (fresh.measures, fresh.tables, fresh.notes) == (edited.measures, edited.tables, edited.notes)


@pytest.mark.parametrize("given", [{"ed_frames": [3, 18], "es_frames": [10, 25]}, {"es_frames": 10}])
def test_given_frames_keep_the_heart_rate_and_the_rhythm(given):
    measures = mce_monai.segment(beats(15, 15, 15, 15), frame_rate=15, **given).measures
    assert (measures["heart_rate_bpm"], measures["rhythm"]) == (pytest.approx(60, abs=2), "regular")
    assert measures["beats"] == np.size(given["es_frames"])


def test_given_frames_are_never_passed_over_and_never_count_twice():
    from_es = beats(15, 15)[10:]
    with pytest.raises(InputError, match="both ED and ES"):
        mce_monai.segment(from_es, ed_frames=8, es_frames=8)
    result = mce_monai.segment(from_es, frame_rate=15, es_frames=0)
    assert (result.tables["beats"]["es_frame"], result.status) == ([0], "ok") and result.measures["ef_percent"] > 55
    assert "partial_beat" in mce_monai.segment(beats(15, 15)[3:], frame_rate=15, es_frames=0).reason_codes
    assert mce_monai.segment(from_es, frame_rate=15, ed_frames=[8, 8], es_frames=[15, 15]).measures["beats"] == 1


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("views"), {"size": (320, 270), "frame_rate": 12, "refill_s": 2}
    return {
        view: write_simulated_clips(folder, seed=3, view=view, effects=[], **options)[0]
        for view in ("A2C", "A3C", "A4C")
    }


@pytest.mark.parametrize(("view", "codes"), [("A2C", []), ("A3C", ["outflow_tract"])])
def test_an_a3c_is_caught_wherever_it_is_used_as_an_a2c(simulated, tmp_path, cli, view, codes):
    clip = simulated[view]
    assert mce_monai.segment(clip, view="A2C").reason_codes == codes
    pair = mce_monai.segment([clip, simulated["A4C"]], biplane=True)
    assert (pair.partner.status, pair.reason_codes) == ("ok", codes)
    (tmp_path / "table.csv").write_text(f"subject,view,file\n1,A2C,{clip}\n1,A4C,{simulated['A4C']}\n")
    assert cli("study", tmp_path / "table.csv", "-o", tmp_path / "out", "--no-report") == 0
    (row,) = read_csv(tmp_path / "out" / "study.csv")
    assert (row["reason_codes"], row["biplane_status"]) == ("".join(codes), pair.status)


def seen_as(a2c_probability, view=None):
    probabilities = dict.fromkeys(PICTURE_KINDS, 0.0) | {"A2C": a2c_probability, "A4C": 1 - a2c_probability}
    is_a4c = a2c_probability <= 0.4
    return assess_view(Recognition(probabilities), view, outflow=None if is_a4c else 0.0)


@pytest.mark.parametrize(
    ("first", "second", "is_doubted"),
    [
        (seen_as(0.95), seen_as(0.05), False),
        (seen_as(0.5), seen_as(0.05), True),
        (seen_as(0.5), seen_as(0.95), False),
        (seen_as(0.7), seen_as(0.95), True),
        (seen_as(0.95, "A3C"), seen_as(0.05), True),
        (seen_as(0.95, "A3C"), seen_as(0.95), True),
    ],
    ids=["clear", "unsure as A2C", "unsure as A4C", "doubted beside an A2C", "A3C as A2C", "A3C as A4C"],
)
def test_a_pair_doubts_whichever_clip_serves_as_its_a2c_without_being_given_as_one(first, second, is_doubted):
    for pair in ((first, second), (second, first)):
        codes = [reason.code for reason in judge(measure_biplane(*pair)).reasons]
        assert ("unclear_a2c" in codes) == is_doubted


def test_a_clip_of_an_unsure_view_is_no_clear_a2c_for_a_pair(simulated, monkeypatch):
    monkeypatch.setattr(Recognition, "of_view", lambda self, view: 0.5)
    assert mce_monai.segment([simulated["A2C"], simulated["A4C"]], biplane=True).reason_codes == ["unclear_a2c"]


def test_an_exam_sorts_with_the_model_that_it_is_given(tmp_path, cli, capsys):
    (tmp_path / "in").mkdir()
    save_clip(tmp_path / "in" / "clip.dcm", beats(15, 15))
    (tmp_path / "damaged.pt").write_bytes(b"no model")

    def sort(*options):
        return cli("exam", tmp_path / "in", "-o", tmp_path / "out", "--sort-only", *options)

    assert sort("--model", tmp_path / "damaged.pt") == 1 and "damaged.pt" in capsys.readouterr().err
    assert sort() == 0 and read_csv(tmp_path / "out" / "clips.csv")[0]["contrast"] == "no"
    # The contrast weights take whatever is bright for blood, so their use shows, also in a folder that was sorted.
    assert sort("--model", ROOT / "bundles" / "myocardium_2d" / "models" / "contrast.pt") == 0
    assert read_csv(tmp_path / "out" / "clips.csv")[0]["contrast"] == "yes"
