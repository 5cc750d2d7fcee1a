"""What the review app's page is sent of one result."""

from mce_monai.app.report.pages import case_values, label_of, templates
from mce_monai.app.review.open_case import OpenCase, stamp_of
from mce_monai.clinical.findings import Row
from mce_monai.clinical.measures import Use, measures_for
from mce_monai.records.readings import Change

_LATEST_CHANGES = 50
_VERDICTS = ("signed", "rejected", "reopened")  # these are shown however long ago they were


def screen_of(case: OpenCase) -> Row:
    """Give the viewer's data, the finished HTML of the `heading`, `timeline` and `numbers`, and the reading's state."""
    reading = case.reading()
    result = case.shown(reading)
    pictures, is_plane = case.pictures(result), result.command != "segment3d"
    values = case_values(result, pictures, every_frame=True) | {"is_editable": is_plane and reading.state == "open"}
    earlier = [change for change in reading.history[:-_LATEST_CHANGES] if change.action in _VERDICTS]
    values["history"] = [_in_words(change) for change in [*earlier, *reading.history[-_LATEST_CHANGES:]][::-1]]
    parts = {"heading": "heading.html", "timeline": "timeline.html", "numbers": "review_numbers.html"}
    return {part: templates().get_template(name).render(values) for part, name in parts.items()} | {
        "viewer": values["viewer"],
        "display": values["display"],
        "has_pictures": pictures is not None,
        "is_plane": is_plane,
        "is_perfusion": result.command == "perfusion",
        "revision": reading.revision,
        "stamp": stamp_of(result),
        "can_undo": bool(reading.undoable),
        "can_redo": bool(reading.redoable),
        "row": {
            "name": result.name,
            "status": result.status,
            "reading": reading.state,
            "edits": "; ".join(result.edits),
            "ef_percent": result.measures.get("ef_percent"),
        },
    }


def _in_words(change: Change) -> Row:
    frames = list(change.after.get("tracings", ()))
    moved = [
        (label_of(name), change.measures_before.get(name), change.measures_after.get(name))
        for name in measures_for(Use.HEADLINE)
        if name in change.measures_before | change.measures_after
    ]
    what = change.action + (f", frame {frames[0]}" if len(frames) == 1 else "")
    if change.action in _VERDICTS and moved:
        shown = templates().filters["shown"]
        signed = ", ".join(f"{label} {shown(after if before is None else before)}" for label, before, after in moved)
        what, moved = (
            f"signed with {signed}" if change.action == "signed" else f"reopened; it was signed with {signed}",
            [],
        )
    return {
        "time": change.time[:16].replace("T", " "),
        "reader": change.reader,
        "what": what,
        "moved": moved,
        "comment": change.comment,
    }
