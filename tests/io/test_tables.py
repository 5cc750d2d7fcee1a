"""A table is read as its sheet shows it, or a message says why it cannot be."""

import csv
import logging
import random

import openpyxl
import pytest

from mce_monai.app.options import RowParser
from mce_monai.errors import InputError
from mce_monai.io.files import read_csv, write_csv
from mce_monai.io.tables import read_table


def workbook_of(*rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


@pytest.fixture
def read(tmp_path):
    def rows_of(table):
        if isinstance(table, str):
            (path := tmp_path / "a.csv").write_text(table, encoding="utf-8")
        else:
            table.save(path := tmp_path / "a.xlsx")
        return [row for _, row in read_table(path, ["file"])]

    return rows_of


def test_a_merged_cell_counts_in_every_row_that_it_spans(read):
    workbook = workbook_of(["Trial"], ["file", "stage"], [], ["a", "rest"], ["b"], ["c", "peak"], [], ["d"], ["e"])
    for cells in ("A1:XFD1", "A2:A3", "B2:B3", "B4:B5", "B6:B8"):
        workbook.active.merged_cells.add(cells)
    assert [(row["file"], row.get("stage")) for row in read(workbook)] == [
        ("a", "rest"),
        ("b", "rest"),
        ("c", "peak"),
        ("d", "peak"),
        ("e", None),
    ]


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (7, "000", "007"),
        (1234, "000", "1234"),
        (7, '"S-"000', "S-007"),
        (7, r"\P00", "P07"),
        (172, '0" cm"', "172"),
        (0.308, "0", "0.308"),
        (1250, "#,##0", "1250"),
    ],
)
def test_a_code_keeps_its_zeros_and_a_measure_keeps_its_value(read, value, number_format, text):
    workbook = workbook_of(["file", "cell"], ["a", value])
    workbook.active["B2"].number_format = number_format
    assert read(workbook) == [{"file": "a", "cell": text}]


def test_a_second_sheet_is_never_passed_over_in_silence(read, caplog):
    workbook = workbook_of(["file"], ["a"])
    second = workbook.create_sheet("Site 2")
    second.append(["file"])
    with caplog.at_level(logging.WARNING):
        assert read(workbook) == [{"file": "a"}]
    assert "Site 2" in caplog.text
    second.append(["b"])
    with pytest.raises(InputError, match="'Sheet' and 'Site 2'"):
        read(workbook)
    workbook["Sheet"].sheet_state, workbook.active = "hidden", 1
    assert read(workbook) == [{"file": "b"}]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_stray_quotes_never_make_a_row_vanish(read, delimiter):
    chance, refused = random.Random(0), 0
    for _ in range(200):
        lines = [["subject", "file", "note"], *([f"s{n}", f"f{n}", "x"] for n in range(5))]
        for _ in range(chance.randint(1, 3)):
            line, place = chance.choice(lines[1:]), chance.randrange(3)
            line[place] = chance.choice([f'"{line[place]}', f'{line[place]}"', '"'])
        try:
            assert len(read("\n".join(map(delimiter.join, lines)) + chance.choice(["", "\n"]))) == 5
        except InputError as error:
            assert "quote" in str(error)
            refused += 1
    assert 0 < refused < 200


@pytest.mark.parametrize(
    ("text", "line"),
    [('file,note\na,x\nb,"poor\nc,y\n', 3), ('"Trial\nfile\na\n', 1), ('file\n"a\n' + 70000 * "b\n", 2)],
)
def test_an_unclosed_quote_is_named_by_the_line_on_which_it_opens(read, text, line):
    with pytest.raises(InputError, match=f"line {line}: .*quote"):
        read(text)


def test_a_note_may_have_several_lines(read):
    assert read('file,stage,note\na,rest,"dark,\nbut fine"\n"b" ,,')[0]["note"] == "dark,\nbut fine"


def test_a_comma_before_three_digits_is_decimal_only_if_the_table_shows_it(read):
    with pytest.raises(InputError, match=r"line 2: .*1,250.*1250.*1\.250"):
        read("file;dose\na;1,250\n")
    assert [row["dose"] for row in read("file;dose\na;1,250\nb;0,308\n")] == ["1.250", "0.308"]


def test_a_header_that_looks_like_a_formula_is_guarded_and_read_back(tmp_path):
    rows = [{"file": "a", "=cmd()": "=1", "@x": 2}]
    write_csv(path := tmp_path / "a.csv", rows)
    assert next(csv.reader(path.read_text().splitlines())) == ["file", "'=cmd()", "'@x"]
    assert read_csv(path) == rows and read_table(path, ["file"])[0][1]["@x"] == "2"


@pytest.mark.parametrize(
    ("option", "columns"),
    [
        ("dynamic_range_db", ["DR (dB)", "DR", "dr [dB]", "dynamic range", "DynRange", "Dynamic rnage", "compression"]),
        ("frame_rate", ["fps", "FR (Hz)", "Frame rate (fps)", "frames per second", "FrameRate_Hz"]),
        ("spacing_mm", ["pixel size", "Pixel spacing (mm)", "spacing", "mm/pixel", "pixel size x"]),
        ("flash_end", ["flash frame", "Flash end frame"]),
        ("ed_frames", ["ED frame", "end-diastolic frame"]),
        ("grey_table", ["gray curve"]),
    ],
)
def test_a_near_miss_of_an_option_is_refused(read, option, columns):
    for column in columns:
        (row,) = read(f"file,{column}\na,50\n")
        with pytest.raises(InputError, match=f"did you mean '{option}'"):
            RowParser()(row)


def test_ordinary_columns_are_carried(read):
    names = "age,site,drug,sex,dose (mg),HR (bpm),heart rate,EDV,ESV,doctor,arm,BSA,depth (cm),gain (dB),MI,LVEDD (mm)"
    (row,) = read(f"file,{names},frequency (Hz),pacing,size,scanner model\na{20 * ',1'}\n")
    assert len(row) == 21 and RowParser()(row) == ({}, row)
