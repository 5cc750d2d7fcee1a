"""The page that defines every column of a study's tables."""

from collections.abc import Mapping, Sequence

from mce_monai.app.report.pages import templates
from mce_monai.clinical.measures import PER_SURFACE, SCOPES, column_named

CARRIED = "Carried over from the study's table."
_TABLES = {
    "study": "One row for each subject, visit and stage.",
    "beats": "Each beat of the clips that function comes from.",
    "strain": "Each segment of those clips.",
    "segments": "Perfusion of each of the 17 AHA segments, merged over the views.",
    "arteries": "The geometric mean of each coronary artery's usual segments; 0 if any of them has no refill.",
}
# The columns that hold no measure; `clinical.measures` defines all others.
_MEANINGS = {
    "subject": "The subject, as the table names them.",
    "visit": "The visit, as the table names it.",
    "stage": "Such as rest or peak; unstated if neither the files nor a person have said, numbered if takes differ.",
    "days_from_first_visit": "By the studies' dates, if every visit of the subject has one.",
    "visit_version": "It starts at 1, and rises with the first change of a number after each signature.",
    "visit_state": "signed if these very numbers have been signed; else unsigned. signed.csv has every signed version.",
    "visit_signed_by": "Who has signed them.",
    "sex": "From the table, or else from the headers.",
    "height_cm": "From the table, or else from the headers.",
    "weight_kg": "From the table, or else from the headers.",
    "view": "A2C, A3C or A4C.",
    "clip": "The folder of the result that the numbers come from.",
    "status": "ok; review if a person should check it; or why there is no number.",
    "reasons": "Why the status is not ok.",
    "reason_codes": "The code of each of those reasons.",
    "notes": "Which clips were left out, and which measures are missing and why.",
    "flags": "Doubts about the numbers.",
    "reading": "signed once a reader has signed every clip that is used; else open.",
    "edits": "What a person has changed in those clips.",
    "heart_rate_status": "review if any of those clips needs it; else ok.",
    "global_strain_status": "review if any of those views needs it; else ok.",
    "global_contour_strain_status": "review if any of those views needs it; else ok.",
    "global_wall_motion_status": "review if any of those views needs it; else ok.",
    "method": "speckle or borders; or strips, the unvalidated strain of a result from before 0.3.0.",
    "tracking": "In such an old result, the correlation of a segment's texture from frame to frame.",
    "used": "Whether it counts towards its clip's result.",
    "place": "Where the segment lies in the picture.",
    "segment": "The AHA number. It needs a view that a person has given.",
    "name": "The segment's name.",
    "territory": "The artery that usually feeds it.",
    "views": "In how many views it was measured.",
    "segments": "How many segments refill and have numbers.",
    "no_refill": "How many stay dark after the flash.",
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
    if (parts := column_named(column)) is None:
        scope, _, rest = column.partition("_")
        over = next((words for name, words in SCOPES.items() if name.lower() == scope), None)
        return f"{over}: {_MEANINGS[rest]}" if over and rest in _MEANINGS else CARRIED
    if parts.end is not None:
        central = column.replace(f"_{parts.end}", "", 1)
        text = f"the {'lower' if parts.end == 'low' else 'upper'} end of the 95% interval of {central}."
    elif parts.is_per_surface:
        text = f"{column.removesuffix(PER_SURFACE)} over body_surface_m2."
    else:
        text = parts.measure.meaning + (f" Unit: {parts.measure.unit}." if parts.measure.unit else "")
    return f"{SCOPES[parts.scope]}: {text}" if parts.scope else text[0].upper() + text[1:]


def columns_page(tables: Mapping[str, Sequence[str]]) -> str:
    """Give the page for the columns of each table, by the table's name."""
    listed = [
        (f"{name}.csv", _TABLES[name], {column: meaning_of(column) for column in columns})
        for name, columns in tables.items()
        if columns
    ]
    return templates().get_template("columns.html").render(title="The study's columns", tables=listed)
