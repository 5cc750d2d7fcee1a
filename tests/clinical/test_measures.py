"""The table of measures describes all that is reported, and nothing else."""

import numpy as np
import pytest
from phantoms import CINE, load_nifti, read_csv
from PIL import Image

import mce_monai
from mce_monai.clinical.conclusions.merging import merge_views
from mce_monai.clinical.findings import rows_of
from mce_monai.clinical.function.sizes import measure_volumes
from mce_monai.clinical.function.whole_heart import global_strain, heart_rate
from mce_monai.clinical.measures import FURTHER_COLUMNS, MEASURES, MEASURES_BY_TOPIC, Use, column_named, measures_for
from mce_monai.io.reader import read_clip


@pytest.fixture(scope="module")
def results(flash_clip, speckle_clip, heart):
    """The measures and tables of each kind of result, by what it is."""
    frames, scale = read_clip(CINE).frames, {"spacing_mm": 1.02, "frame_rate": 30}
    pair = mce_monai.segment([frames, frames[:, :, 1:]], biplane=True, **scale)
    picture = mce_monai.segment(frames[0], **scale)
    other_mask = np.roll(picture.mask, 3, axis=1)
    volumes = mce_monai.segment3d([heart / f"{heart.name}_{phase}.nii.gz" for phase in ("ED", "ES")], pair=True)
    true_masks = np.moveaxis(load_nifti(heart / f"{heart.name}_4d_gt.nii.gz"), 3, 0)
    return {
        "picture": picture,
        "traced picture": mce_monai.segment(frames[0], segmentation=other_mask, **scale),
        "another model's picture": mce_monai.segment(frames[0], masks=other_mask, **scale),
        "clip": pair.partner,
        "tracked clip": mce_monai.segment(speckle_clip),
        "biplane pair": pair,
        "flash clip": mce_monai.perfusion(flash_clip, view="A4C", dynamic_range_db=50),
        "volume": volumes.partner,
        "pair of volumes": volumes,
        "beat of volumes": measure_volumes(list(true_masks), {"cavity": 1}, 0.001, np.arange(len(true_masks)) / 12),
    }


@pytest.fixture(scope="module")
def study_columns(results, tmp_path_factory, cli):
    """Those of a study of one picture, and those that further views and stages would add."""
    folder = tmp_path_factory.mktemp("study")
    Image.fromarray(read_clip(CINE).frames[0]).save(folder / "one.png")
    (folder / "table.csv").write_text("file,subject,view,height_cm,weight_kg\none.png,one,A4C,180,80", encoding="utf-8")
    assert cli("study", folder / "table.csv", "-o", folder / "out", "--no-report") == 0
    clip = results["flash clip"]
    segments = [row | {"view": "A4C"} for row in rows_of(clip.tables["perfusion"])]
    over_clips = (
        global_strain([results["tracked clip"].measures] * 2)
        | heart_rate([clip.details])
        | merge_views(segments, segments)[0]
    )
    return {*read_csv(folder / "out" / "study.csv")[0], *over_clips}


def names_in(results):
    return {name for result in results.values() for held in (result.measures, *result.tables.values()) for name in held}


def test_every_measure_of_a_result_is_in_the_table(results):
    assert [kind for kind, result in results.items() if not result.measures] == []
    assert {name for result in results.values() for name in result.measures if column_named(name) is None} == set()


def test_the_further_columns_are_those_of_the_results_tables_that_hold_no_measure(results):
    held = {(table, name) for result in results.values() for table, own in result.tables.items() for name in own}
    described = {(table, column.name) for table, columns in FURTHER_COLUMNS.items() for column in columns}
    assert {(table, name) for table, name in held if column_named(name) is None} == described


def test_every_measure_in_the_table_is_reported_and_has_an_interval_only_if_the_table_says_so(results, study_columns):
    columns = [column for name in names_in(results) | study_columns if (column := column_named(name))]
    assert {column.measure.name for column in columns} == set(MEASURES)
    with_interval = {name for name, measure in MEASURES.items() if measure.interval is not None}
    for end in ("low", "high"):
        assert {column.measure.name for column in columns if column.end == end} == with_interval


def test_a_measure_of_segments_is_a_column_of_their_table(results):
    assert set(measures_for(Use.OF_SEGMENTS)) <= set(results["flash clip"].tables["perfusion"])


def test_no_name_has_two_rows_in_one_topic_or_among_the_measures():
    for rows in MEASURES_BY_TOPIC.values():
        assert len({row.name for row in rows}) == len(rows)
        assert all(MEASURES.get(row.name, row) is row for row in rows)
