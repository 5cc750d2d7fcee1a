"""All that is shown of one result, in its report and in the review app: the viewer's data, and the templates'."""

import numpy as np

from mce_monai.app.report.charts import refill_charts, timeline
from mce_monai.app.report.maps import Scale, bullseye, map_shapes, wall_shapes
from mce_monai.app.report.pictures import Pictures
from mce_monai.app.report.wall_motion import wall_motion_view
from mce_monai.clinical.conclusions.wording import flow_finding
from mce_monai.clinical.findings import Row, rows_of
from mce_monai.clinical.measures import Use, column_named, measures_for
from mce_monai.clinical.segments import SEGMENT_NAMES, segments_in, transmural_lines_by_part
from mce_monai.records.result import ResultContent
from mce_monai.shape.landmarks import ENDOCARDIUM, EPICARDIUM

_HEADLINES = [f"{scope}{name}" for scope in ("", "biplane_") for name in measures_for(Use.HEADLINE)]


def view_of(result: ResultContent, pictures: Pictures | None, *, every_frame: bool = False) -> Row:
    """Give the templates' values for a result, with the viewer's under `viewer`.

    The viewer gets the contours of the frames that have `pictures` or, with `every_frame`, of all.
    """
    chart = timeline(result.tables, result.measures, result.details.get("perfusion_es_frames", ()))
    beats = rows_of(result.tables.get("beats", {}))
    first = next((beat for beat in beats if beat["used"]), result.measures)
    ends = {phase: first[f"{phase}_frame"] for phase in ("ed", "es") if f"{phase}_frame" in first}
    display = result.details.get("display") or {
        key: result.settings.get(key) for key in ("view", "mirrored", "apex_down")
    }
    stills = {phase.upper(): frame for phase, frame in ends.items()} or {"": 0}
    return {
        "result": result,
        "display": display,
        "headlines": [name for name in _HEADLINES if result.measures.get(name) is not None],
        "frame_of": {name: _frame_of(name, result, ends) for name in result.measures},
        "es_frame": ends.get("es", 0),
        "timeline": chart,
        "beats": beats,
        "wall_motion": wall_motion_view(result.tables),
        "perfusion": _perfusion(result, pictures),
        "stills": [_still(result, pictures, frame) | {"title": title} for title, frame in stills.items() if pictures],
        "viewer": _viewer_data(result, pictures, display, every_frame) | {"xs": chart["xs"] if chart else []},
    }


def _frame_of(name: str, result: ResultContent, ends: dict[str, int]) -> int:
    """The frame in which a measure can be checked."""
    if name.endswith("_frame"):
        return int(result.measures[name])
    if name == "quality" and name in result.tables.get("frames", {}):
        return int(np.argmin(result.tables["frames"]["quality"]))
    is_at_es = (column := column_named(name)) is not None and column.measure.is_at_es
    return ends.get("es" if is_at_es else "ed", 0)


def _still(result: ResultContent, pictures: Pictures, frame: int) -> Row:
    """The picture nearest to a frame, with its landmarks and its lines in that picture's pixels."""
    frame = min(map(int, pictures["frames"]), key=lambda own: abs(own - frame))
    still: Row = {"frame": frame, "size": pictures["size"], "picture": pictures["frames"][str(frame)]}
    lines = [("endocardium", np.array(line) + 0.5) for line in pictures.get("lines", {}).get(str(frame), ())]
    if result.landmarks is not None:
        still["landmarks"] = points = (result.landmarks[frame] - pictures["shift"]) / pictures["scale"] + 0.5
        lines = [("epicardium", points[EPICARDIUM]), ("endocardium", points[ENDOCARDIUM])]
    return still | {"lines": [(kind, " ".join(map(str, line.round(1).ravel()))) for kind, line in lines]}


def _perfusion(result: ResultContent, pictures: Pictures | None) -> Row | None:
    if not (segments := rows_of(result.tables.get("perfusion", {}))):
        return None
    points = rows_of(result.tables.get("perfusion_points", {}))
    shown = {"rows": segments, "finding": flow_finding(segments), "charts": refill_charts(segments, points), "frame": 0}
    if points:
        scale = Scale(segments)
        shown |= {"scale": scale, "bullseye": bullseye(segments, scale), "frame": points[-1]["frame"]}
    if points and pictures:
        still, cells = _still(result, pictures, points[-1]["frame"]), rows_of(result.tables.get("perfusion_map", {}))
        low, high = still["landmarks"].min(axis=0) - 12, still["landmarks"].max(axis=0) + 12
        shown |= {"still": still, "bounds": [*low.round(), *(high - low).round()]}
        shown |= {
            "wall": wall_shapes(segments, still["landmarks"], scale),
            "map": map_shapes(cells, still["landmarks"], scale),
        }
    return shown


def _viewer_data(result: ResultContent, pictures: Pictures | None, display: Row, every_frame: bool) -> Row:
    columns = result.tables.get("frames", {})
    data: Row = {"count": result.frames or 1, "times": columns.get("time_s"), "contours": {}, "segments": []}
    data |= {name: columns.get(name) for name in ("quality", "traced")}
    if result.landmarks is None or pictures is None:
        return data
    uncertainty = np.zeros(result.landmarks.shape[:2]) if result.uncertainty_px is None else result.uncertainty_px
    frames = list(range(len(result.landmarks)) if every_frame else map(int, pictures["frames"]))
    points, radii = result.landmarks[frames].round(2).tolist(), uncertainty[frames].round(1).tolist()
    data["contours"] = {frame: {"points": p, "radii": r} for frame, p, r in zip(frames, points, radii, strict=True)}
    data["atria"] = {frame: outline.round(1).tolist() for frame, outline in result.atrium.items()}
    data["tracks"] = _tracked_points(result.tracks, frames)
    is_mirrored = bool(display["mirrored"]) != bool(display["apex_down"])
    numbers = segments_in(display["view"], mirrored=is_mirrored) if display["view"] else ()
    data["sides"] = [SEGMENT_NAMES[number].split()[1] for number in numbers[::6]]
    data["segments"] = _segment_places(np.median(result.landmarks, axis=0) / pictures["scale"], numbers)
    return data


def _tracked_points(tracks: list[Row], frames: list[int]) -> dict[int, list[list[float]]]:
    """Every second tracked point in those of the `frames` that have any, as x, y and confidence."""
    shown, wanted = {}, set(frames)
    for beat in tracks:
        confidence = np.array(beat["confidence"])[:, ::2].reshape(-1, 1)
        for frame, points in zip(beat["frames"], np.array(beat["points"]), strict=True):
            if frame in wanted:
                shown[frame] = np.hstack([points[:, ::2].reshape(-1, 2), confidence]).tolist()
    return shown


def _segment_places(landmarks: np.ndarray, numbers: tuple[int, ...]) -> list[Row]:
    """For each part of the wall, the two landmarks between which it starts, and the two round its middle."""
    inner, outer, parts = transmural_lines_by_part(landmarks)

    def across(line: int) -> list[int]:
        ends = ((ENDOCARDIUM, inner[line]), (EPICARDIUM, outer[line]))
        return [int(own[np.linalg.norm(landmarks[own] - end, axis=1).argmin()]) for own, end in ends]

    lines = {part: np.flatnonzero(parts == part) for part in np.unique(parts).tolist()}
    return [
        {"number": numbers[part] if numbers else None, "start": across(own[0]), "middle": across(own[len(own) // 2])}
        for part, own in lines.items()
    ]
