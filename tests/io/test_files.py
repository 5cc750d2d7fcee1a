import numpy as np
import openpyxl
import pytest
from phantoms import camus_like, read_csv, save_dicom

from mce_monai.app.inputs import find_inputs
from mce_monai.datasets.layouts import find_annotations, info_number
from mce_monai.datasets.splits import split_by_patient
from mce_monai.errors import InputError
from mce_monai.io.files import replacing, write_csv
from mce_monai.io.tables import read_grey_table, read_table


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "a.csv").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(path) as partial:
        partial.write_text("half")
        raise OSError("disk full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.csv", "old")]


def test_text_stays_text_in_csv_and_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "a.csv", [{"name": "=cmd()", "value": -1.5}, {"name": 'é, "x"', "value": np.nan}])
    assert read_csv(tmp_path / "a.csv") == [{"name": "'=cmd()", "value": "-1.5"}, {"name": 'é, "x"', "value": ""}]


def test_a_folder_gives_its_pictures_in_natural_order_without_strays(tmp_path):
    for name in ("a10.png", "a2.png", "._2.png", "Thumbs.db", "x_gt.nii.gz", "notes.txt"):
        (tmp_path / name).write_bytes(b"x")
    for name in ("1.2.840.5", "B.DCM", "DICOMDIR"):
        save_dicom(tmp_path / name, np.ones((20, 20), np.uint8))
    assert [case["name"] for case in find_inputs(tmp_path, tmp_path / "out")] == ["1.2.840.5", "B", "a2", "a10"]


def test_annotations_are_found_in_their_split_and_parted_by_patient(tmp_path):
    camus_like(tmp_path / "train", 5)
    camus_like(tmp_path / "valid", 1)
    cases = find_annotations(tmp_path)
    assert (len(cases), cases[1]["view"], cases[1]["phase"]) == (10, "4CH", "ES")
    train, validation = ({case["patient"] for case in part} for part in split_by_patient(cases, 0.4).values())
    assert (len(train), len(validation), train & validation) == (3, 2, set())


@pytest.mark.parametrize("text", ["FrameRate: 48.4\n", "\ufeffframerate = 48.4 \r\n", "ED: 1\rFrameRate:48.4"])
def test_info_files_as_editors_save_them(tmp_path, text):
    (tmp_path / "Info.cfg").write_bytes(text.encode())
    assert info_number(tmp_path / "Info.cfg", "FrameRate") == 48.4


@pytest.mark.parametrize(
    "text",
    [
        "file,frame_rate\na b,2.5\n",
        "\ufeffMy study\r\n\r\nFile;Frame rate;\r\n a b ;2,5;\r\n;;\r\n",
        'FILE\tframe-rate\n"a b"\t2.5',
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert [row for _, row in read_table(tmp_path / "a.csv", ["file"])] == [{"file": "a b", "frame_rate": "2.5"}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"grey,db\n0,-50\n255,0,5", "line 3"),
        (b"grey,db\n0,-50\n200,0", "0 to 255"),
        (b"a,b\n1,2", "no header"),
        (b"grey,db\n0,0\n255,0", "spans only 0"),
        (b"gray,dB\n0,0\n128,0.5\n255,1", "no linear power"),
    ],
)
def test_an_unusable_table_names_its_cause(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_grey_table(tmp_path / "a.csv")


@pytest.mark.parametrize("kind", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "xlsx"])
def test_tables_as_excel_encodes_them(tmp_path, kind):
    rows, path = [["Studie für 2024"], ["File", "Height (cm)"], ["Müller é€.dcm", 171]], tmp_path / f"a.{kind}"
    if kind == "xlsx":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(path)
    else:
        path.write_bytes("\r\n".join("\t".join(map(str, row)) for row in rows).encode(kind))
    assert read_table(path, ["file"]) == [(3, {"file": "Müller é€.dcm", "height_cm": "171"})]


def test_a_grey_table_is_interpolated_in_decibels(tmp_path):
    (tmp_path / "a.csv").write_text("grey,db\n255,60\n0,10\n")
    np.testing.assert_allclose(read_grey_table(tmp_path / "a.csv")[[0, 51, 255]], [1e-5, 1e-4, 1])
