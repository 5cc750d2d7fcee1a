"""The page that defines every column of a study's tables."""

import re
from collections.abc import Mapping, Sequence

from mce_monai.app.report.pages import templates
from mce_monai.clinical.findings import Row

CARRIED = "Carried over from the study's table."
_TABLES = {
    "study": "One row for each subject, visit and stage.",
    "beats": "Each beat of the clips that function comes from.",
    "strain": "Each segment of those clips.",
    "segments": "Perfusion of each of the 17 AHA segments, merged over the views.",
    "arteries": "The geometric mean of each coronary artery's usual segments; 0 if any of them has no refill.",
}
_PREFIXES = {
    "biplane_": "From the A2C and the A4C together",
    **{f"{view.lower()}_": f"From the {view} alone" for view in ("A2C", "A3C", "A4C")},
    **{f"{artery.lower()}_": f"Over the usual segments of the {artery}" for artery in ("LAD", "RCA", "LCx")},
}
_MEANINGS = {
    "subject": "The subject, as the table names them.",
    "visit": "The visit, as the table names it.",
    "stage": "Such as rest or peak; unstated if neither the files nor a person have said.",
    "view": "A2C, A3C or A4C.",
    "clip": "The folder of the result that the numbers come from.",
    "status": "ok; review if a person should check it; or why there is no number.",
    "reasons": "Why the status is not ok.",
    "notes": "Which clips were left out, and which measures are missing and why.",
    "flags": "Doubts about the numbers.",
    "reading": "signed once a reader has signed every clip that is used; else open.",
    "edits": "What a person has changed in those clips.",
    "ef_percent": "Ejection fraction, in percent.",
    "edv_ml": "End-diastolic volume by 20 discs, in mL.",
    "esv_ml": "End-systolic volume by 20 discs, in mL.",
    "stroke_volume_ml": "EDV less ESV, in mL.",
    "mass_g": "The wall's mass at ED, in g. The model traces walls thick, so clinical limits do not apply.",
    "atrium_volume_ml": "The left atrium's volume at ES, in mL.",
    "ed_wall_thickness_mm": "The wall's mean thickness at ED, in mm, with the same caution as for mass.",
    "heart_rate_bpm": "Beats a minute, over all whole beats of the clips that are used.",
    "heart_rate_status": "review if any of those clips needs it; else ok.",
    "global_strain_percent": "The views' mean change in endocardial length, in percent; not speckle tracking.",
    "global_strain_views": "How many views that is.",
    "global_strain_status": "review if any of those views needs it; else ok.",
    "body_surface_m2": "The square root of height (cm) times weight (kg) over 3600, in m².",
    "ed_frame": "The beat's end-diastolic frame, from 0.",
    "es_frame": "Its end-systolic frame.",
    "used": "Whether it counts towards its clip's result.",
    "contour_strain_percent": "The endocardium's change in length from ED to ES, in percent.",
    "place": "Where the segment lies in the picture.",
    "strain_percent": "Its change in length, from the wall's texture, in percent. It has not been validated.",
    "tracking": "The texture's correlation from frame to frame.",
    "segment": "The AHA number. It needs a view that a person has given.",
    "name": "The segment's name.",
    "territory": "The artery that usually feeds it.",
    "views": "In how many views it was measured.",
    "segments": "How many segments refill and have numbers.",
    "no_refill": "How many stay dark after the flash.",
    "beta_per_s": "The rate of the refill, which stands for the blood's velocity, per second.",
    "relative_blood_volume": "The wall's plateau over the cavity's echo power.",
    "relative_flow_per_s": "That blood volume times beta, per second.",
    "flow_ml_per_min_per_g": "Myocardial blood flow, in mL/min/g.",
    "flow_reserve": "Flow at this stage over flow at rest, formed within each view; 0 with no refill at this stage.",
    "beta_reserve": "The same ratio of beta.",
    "no_refill_at_rest": "Whether it stays dark at rest in any view. It then has no reserve, unless that is 0.",
}


def meaning_of(column: str) -> str:
    """Say what a column of a study's tables holds.

    Example:
        >>> meaning_of("a4c_ef_low_percent")
        'From the A4C alone: the lower end of the 95% interval of a4c_ef_percent.'
    """
    if column in _MEANINGS:
        return _MEANINGS[column]
    prefix = next((prefix for prefix in _PREFIXES if column.startswith(prefix)), "")
    central, name = re.sub(r"_(low|high)(?=_|$)", "", column), column.removeprefix(prefix)
    if central != column and meaning_of(central) != CARRIED:
        text = f"the {'lower' if '_low' in column else 'upper'} end of the 95% interval of {central}."
    elif name.endswith("_per_m2") and name.removesuffix("_per_m2") in _MEANINGS:
        text = f"{column.removesuffix('_per_m2')} over body_surface_m2."
    elif name in _MEANINGS:
        text = _MEANINGS[name]
    else:
        return CARRIED
    return f"{_PREFIXES[prefix]}: {text}" if prefix else text[0].upper() + text[1:]


def columns_page(tables: Mapping[str, Sequence[Row]]) -> str:
    """Give the page for the rows of each table, by the table's name."""
    listed = [
        (
            f"{name}.csv",
            _TABLES[name],
            {column: meaning_of(column) for column in {key: None for row in rows for key in row}},
        )
        for name, rows in tables.items()
        if rows
    ]
    return templates().get_template("columns.html").render(title="The study's columns", tables=listed)
