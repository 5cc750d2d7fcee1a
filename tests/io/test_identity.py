"""Which files are one patient's and one visit's, and what a header says about that."""

import hmac
import itertools
import random
import subprocess
import sys
from collections import defaultdict
from datetime import date, datetime

import numpy as np
import pydicom
import pytest
from phantoms import save_dicom
from pydicom.sr.codedict import codes

from mce_monai.io.dicom_header import Origin, origin_of, stage_names
from mce_monai.io.identity import (
    Identity,
    Whereabouts,
    in_conflict,
    numbered_apart,
    patients_of,
    show_one_patient,
    visits_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value")
ANN, EVE = Identity(b"7", b"ann", b"1961", b"F"), Identity(b"7", b"eve", b"1970", b"F")


@pytest.fixture
def origin(tmp_path):
    return lambda **tags: origin_of(save_dicom(tmp_path / "a", np.ones((16, 16), np.uint8), **tags))


def coded(value, scheme, meaning):
    code = pydicom.Dataset()
    code.CodeValue, code.CodingSchemeDesignator, code.CodeMeaning = value, scheme, meaning
    return [code]


def parts(numbers, names=None):
    groups = defaultdict(set)
    for name, number in zip(names or range(len(numbers)), numbers, strict=True):
        groups[number].add(name)
    return sorted(map(sorted, groups.values()))


def test_a_header_is_read_in_our_units(origin):
    assert origin(
        PatientID=" Qx-1",
        IssuerOfPatientID="North",
        PatientName="ROE^ANN^^",
        PatientBirthDate="1961.04.23",
        PatientSex="F",
        StudyInstanceUID="1.2.3",
        StudyDate="20190731",
        StudyTime="1015",
        AcquisitionDateTime="20190731102030.5+0200",
        PatientSize="1.72",
        PatientWeight="70.5",
        HeartRate=64,
    ) == Origin(
        Identity(b"qx-1\\north", b"roe ann", b"19610423", b"F"),
        b"1.2.3",
        date(2019, 7, 31),
        datetime(2019, 7, 31, 10, 15),
        datetime(2019, 7, 31, 10, 20, 30),
        height_cm=172,
        weight_kg=70.5,
        heart_rate_bpm=64,
    )
    for kind in ("Acquisition", "Content"):
        assert origin(**{f"{kind}Date": "20200102", f"{kind}Time": "09:30:01"}).acquired == datetime(
            2020, 1, 2, 9, 30, 1
        )


@pytest.mark.parametrize(
    "text", ["NOID", "NAME^NONE", "ANONYMOUS", "000", "Anonymized^^", "N/A", "No Name", "XXXX", "-"]
)
def test_a_placeholder_names_nobody(origin, text):
    assert origin(PatientID=text, PatientName=text, IssuerOfPatientID="North") == Origin()


@pytest.mark.parametrize("text", ["ANON001", "Anonymous 12", "ANON_B", "Patient1", "10", "NOLAN", "NASH^PAT"])
def test_a_pseudonym_names_someone(origin, text):
    assert all(origin(PatientID=text, PatientName=text).identity[:2])


@pytest.mark.parametrize("day", ["19000101", "00000000", "00010101", "18581117", "99991231", ""])
def test_placeholder_dates_and_implausible_numbers_are_unknown(origin, day):
    tags = {"PatientSex": "O", "PatientSize": "172", "PatientWeight": "0", "HeartRate": 0, "StudyTime": "101010"}
    assert origin(PatientBirthDate=day, StudyDate=day, **tags) == Origin()


def test_a_name_is_the_same_in_latin_1_and_utf_8_and_other_scripts_stay_apart(origin):
    def name(text, character_set):
        return origin(PatientName=text, SpecificCharacterSet=character_set).identity.name

    assert name("MÜLLER^JÖRG", "ISO_IR 100") == name("Müller^Jörg", "ISO_IR 192") != name("Möller^Jörg", "ISO_IR 192")
    assert b"" != name("王^小东", "GB18030") != name("李^小东", "GB18030")


def test_malformed_values_cost_no_other_and_reach_no_message(tmp_path, recwarn, caplog):
    tags = {"PatientSize": "1.7531", "HeartRate": "197531", "StageNumber": "197531", "StudyTime": "197531"}
    path = save_dicom(tmp_path / "a", np.ones((16, 16), np.uint8), PatientID="P1", StudyDate="20200101", **tags)
    path.write_bytes(path.read_bytes().replace(b"7531", b"ZQXM"))
    found = origin_of(path)
    assert (found.identity.identifier, found.height_cm, found.heart_rate_bpm, found.stage_number) == (
        b"p1",
        *3 * [None],
    )
    assert "ZQXM" not in caplog.text + str([warning.message for warning in recwarn])


def test_an_unknown_character_set_is_not_quoted(tmp_path):
    path = save_dicom(tmp_path / "a", np.ones((16, 16), np.uint8), SpecificCharacterSet="ISO_IR 100", PatientID="P1")
    path.write_bytes(path.read_bytes().replace(b"ISO_IR 100", b"ZQXMARKZQX"))
    # In a process of its own, since pytest replaces the filters of warnings.
    code = (
        "import logging, pathlib; from mce_monai.io.dicom_header import origin_of; logging.basicConfig();"
        "assert origin_of(pathlib.Path('a')).identity.identifier == b'p1'"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "ZQX" not in run.stderr


@pytest.mark.parametrize(
    ("name", "stage"),
    [
        ("PRE-EXERCISE", "rest"),
        ("BASELINE", "rest"),
        ("PRE", "rest"),
        ("PRE-PEAK", "intermediate"),
        ("PrePeak", "intermediate"),
        ("SUBMAX", "intermediate"),
        ("PEAK DOSE", "peak"),
        ("POST PEAK", "post"),
        ("LOW_DOSE", "low"),
        ("PRELOAD", ""),
        ("FOLLOW UP", ""),
    ],
)
def test_a_stage_is_put_into_our_own_words(origin, name, stage):
    assert origin(StageName=name).stage == stage


def test_stage_numbers_part_stages_of_one_word(origin):
    stress = coded("432655005", "SCT", "Cardiac Stress State")
    origins = [origin(StageCodeSequence=stress, StageName=f"{10 * n}MCG", StageNumber=n) for n in (2, 3, 3)]
    origins += [origin(StageName="REST", StageNumber=1), origin(StageName="ZQXMARK", StageNumber=4), origin()]
    assert stage_names(origins) == ["stress 2", "stress 3", "stress 3", "rest", "stage 4", ""]


def test_of_the_standards_views_only_three_are_of_the_left_ventricle(origin):
    views = {code.meaning: origin(ViewCodeSequence=coded(*code[:3])) for code in codes.cid12226.concepts.values()}
    assert {meaning: found.view for meaning, found in views.items() if found.view} == {
        "Apical four chamber": "A4C",
        "Apical two chamber": "A2C",
        "Apical long axis": "A3C",
    }
    assert "right ventricle" in views["Apical four chamber RV Focused"].other_view
    assert "right ventricle" in origin(ViewCodeSequence=coded("130682", "DCM", "Vierkammerblick")).other_view


@pytest.mark.parametrize(
    ("name", "view", "is_other"),
    [
        ("AP4", "A4C", False),
        ("2CH", "A2C", False),
        ("A4C LV ZOOM", "A4C", False),
        ("PLAX", "", False),
        ("A4C_RV", "", True),
        ("A5C", "", True),
        ("A4C ZOOMED LA", "", True),
        ("SUBCOSTAL 4CH", "", True),
    ],
)
def test_a_view_name_is_put_into_our_own_words(origin, name, view, is_other):
    found = origin(ViewName=name)
    assert (found.view, bool(found.other_view)) == (view, is_other)


def test_conflict_is_not_transitive_and_a_name_alone_shows_nobody():
    bare = Identity(b"7")
    assert in_conflict(ANN, EVE) and in_conflict(ANN, bare, EVE) and not in_conflict(ANN, bare, Identity())
    assert show_one_patient(ANN, bare) and show_one_patient(bare, EVE) and not show_one_patient(ANN, EVE)
    assert show_one_patient(ANN, ANN._replace(identifier=b""))
    assert not show_one_patient(ANN, Identity(name=b"ann")) and not show_one_patient(Identity(), Identity())
    assert numbered_apart([Identity(), bare, ANN, EVE, ANN]) == [0, 1, 1, 2, 1]


def test_a_file_that_fits_two_patients_joins_neither_and_a_shared_identifier_joins_nobody():
    identities = [ANN, ANN, EVE, Identity(b"7"), Identity(b"7")]
    files = [Whereabouts(identity, f"folder{n}", b"%d" % n) for n, identity in enumerate(identities)]
    assert parts(patients_of(files)) == [[0, 1], [2], [3], [4]]


def test_videos_join_their_folders_patient_unless_it_has_several():
    video, ann, eve = (Whereabouts(identity, "a", identity.name) for identity in (Identity(), ANN, EVE))
    assert parts(patients_of([video, video, video._replace(folder="b")])) == [[0, 1], [2]]
    assert parts(patients_of([video, video, ann])) == [[0, 1, 2]]
    assert parts(patients_of([video, video, ann, eve])) == [[0], [1], [2], [3]]


@pytest.mark.parametrize(
    ("files", "visits"),
    [
        ([("a", b"1", "mon", "mon 10"), ("a", b"2", "mon", "mon 10")], 1),
        ([("a", b"1", "mon", "mon 10"), ("b", b"2", "mon", "mon 10")], 1),
        ([("a", b"1", "mon", "mon 10"), ("a", b"2", "mon", "mon 14")], 2),
        ([("a", b"1", "mon"), ("a", b"2", "mon")], 2),
        ([("a", b"1", "mon"), ("b", b"1", "tue")], 2),
        (2 * [("a", b"1", "mon", "mon 10"), ("b", b"2", "mon", "mon 10")], 2),
        ([("a", b"1"), ("b", b"1"), ("a",)], 1),
        ([("a", b"1"), ("a", b"2"), ("a",)], 3),
    ],
)
def test_a_visit_is_a_study_or_a_moment(files, visits):
    assert len(set(visits_of([Whereabouts(ANN, *file) for file in files]))) == visits


def random_export(chance, *, is_tidy):
    """Give files that each show some of their patient's traits, and whose they really are.

    In a tidy export, every patient has an identifier, a name and folders of their own. In others all may be shared.
    """
    files, owners = [], []
    for patient in range(chance.randint(2, 5)):
        traits = [b"%d" % (patient if is_tidy else chance.randrange(3)) for _ in range(2)]
        traits += [b"%d" % chance.randrange(2) for _ in range(2)]
        for visit in range(chance.randint(1, 3)):
            folder = (patient, visit) if is_tidy else chance.randrange(3)
            study = chance.choice([b"", b"constant", b"%d.%d" % (patient, visit)])
            for _ in range(chance.randint(1, 3)):
                shown = Identity(*(trait if chance.random() < 0.55 else b"" for trait in traits))
                files.append(Whereabouts(shown, folder, study))
                owners.append(patient)
    return files, owners


def test_no_patient_has_files_in_conflict_whatever_their_order_and_under_a_keyed_hash():
    def hashed(value):
        return value and hmac.digest(b"key", value, "sha256")

    chance = random.Random(0)
    for _ in range(400):
        files, _ = random_export(chance, is_tidy=False)
        found = parts(patients_of(files))
        for first, second in itertools.chain.from_iterable(itertools.combinations(part, 2) for part in found):
            assert all(a == b for a, b in zip(files[first].identity, files[second].identity, strict=True) if a and b)
        order = chance.sample(range(len(files)), len(files))
        shuffled = [files[place] for place in order]
        assert parts(patients_of(shuffled), order) == found
        assert parts(visits_of(shuffled), order) == parts(visits_of(files))
        opaque = [Whereabouts(Identity(*map(hashed, f.identity)), f.folder, hashed(f.study)) for f in files]
        assert parts(patients_of(opaque)) == found


def test_in_a_tidy_export_patients_never_mix_and_all_that_show_one_patient_are_joined():
    chance = random.Random(1)
    for _ in range(300):
        files, owners = random_export(chance, is_tidy=True)
        patients = patients_of(files)
        for first, second in itertools.combinations(range(len(files)), 2):
            if owners[first] != owners[second]:
                assert patients[first] != patients[second]
            elif show_one_patient(files[first].identity, files[second].identity):
                assert patients[first] == patients[second]
