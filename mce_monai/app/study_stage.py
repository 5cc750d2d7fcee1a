"""One subject's clips at one visit and stage: which of them count, and what they say together."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mce_monai.app.study_rows import is_unstated
from mce_monai.clinical.checks import judge, reasons_for
from mce_monai.clinical.conclusions.merging import artery_summary, merge_views
from mce_monai.clinical.findings import Findings, Reason, Row, code_of, reasons_of, rows_of
from mce_monai.clinical.function.pairs import measure_biplane
from mce_monai.clinical.function.whole_heart import global_strain, heart_rate
from mce_monai.pipeline.analysis import REJECTED
from mce_monai.records.result import ResultContent

EDITS_NOT_APPLIED = Reason("the latest edits are not applied yet; run `review` or the command", "edits_not_applied")
NOT_ANALYSED = Reason("it has no result yet; run the command again", "not_analysed")
NO_PERFUSION_YET = Reason("its perfusion is not analysed yet; give its file to the command again", "not_analysed")
OTHER_OPTIONS = Reason(
    "its result has other options than its row; run the command again, after reopening it if it is signed",
    "other_options",
)
_REST = re.compile(r"rest(ing)?|base(line)?|basal|pre(?![ -]?peak)([ -]?\w+)?")


class Clip(NamedTuple):
    """A row of a study with its result."""

    row: Row
    result: ResultContent

    @property
    def view(self) -> str:
        """The view that a reader has set, or else the row's."""
        return self.result.details.get("display", {}).get("view") or self.row["view"]

    @property
    def counts(self) -> bool:
        """Whether its numbers may be used."""
        return self.result.status != "failed" and not self.is_rejected

    @property
    def is_rejected(self) -> bool:
        """Whether its reader has rejected it."""
        return self.result.reading["state"] == "rejected"

    @property
    def is_waiting(self) -> bool:
        """Whether numbers that it would give have yet to be made."""
        return code_of(self.row.get("doubt") or "") in (EDITS_NOT_APPLIED.code, NOT_ANALYSED.code)

    @property
    def has_flash(self) -> bool:
        """Whether it shows a flash, or was analysed for one."""
        return "perfusion" in self.result.tables or "interpolated" in self.result.tables.get("frames", {})


class Stage(NamedTuple):
    """What a stage's clips say together."""

    name: str
    clips: Sequence[Clip]
    function: dict[str, Clip]
    """The clip that each view's function comes from."""
    perfusion: dict[str, Clip]
    findings: Findings
    pair_reasons: list[str]
    """Why the biplane measures need review, beside their clips' own reasons."""
    segments: list[Row]
    arteries: list[Row]

    @property
    def used(self) -> list[Clip]:
        """The clips that its numbers come from."""
        return [*self.function.values(), *self.perfusion.values()]


def stages_of(clips: Sequence[Clip]) -> list[Stage]:
    """Merge the clips of one subject and visit. Reserves are over the first stage whose name means rest."""
    names = list(dict.fromkeys(clip.row["stage"] for clip in clips))
    groups = {name: [clip for clip in clips if clip.row["stage"] == name] for name in names}
    rest = "rest" if "rest" in names else next(filter(_REST.fullmatch, names), None)
    at_rest = _perfusion_rows(_chosen(groups.get(rest, []), _perfusion_rank))
    stages = [_stage(name, own, [] if name == rest or is_unstated(name) else at_rest) for name, own in groups.items()]
    lost_at_rest = _rejected_perfusion(groups.get(rest, []))
    patients = {clip.row["patient"] for clip in clips} - {0}
    lacks_rest = rest is None and sum(bool(stage.segments) for stage in stages) > 1
    for stage in stages:
        stage.pair_reasons.extend(reasons_for({"names_several_patients": len(patients) > 1}))
        stage.findings.reasons += reasons_for({"lacks_rest_stage": lacks_rest and bool(stage.segments)})
        days = {clip.row.get("day") for clip in stage.used} - {None}
        stage.pair_reasons.extend(reasons_for({"study_days": len(days)}))
        if stage.name != rest and not is_unstated(stage.name):
            lost = (clip for clip in lost_at_rest if clip.view in stage.perfusion)
            stage.findings.reasons += [
                own for clip in lost for own in reasons_of(f"no reserve: {clip.result.name}", [REJECTED])
            ]
    return stages


def _rejected_perfusion(clips: Sequence[Clip]) -> list[Clip]:
    """The rejected clips that had perfusion, and whose view has none from any other."""
    left = _chosen(clips, _perfusion_rank)
    return [clip for clip in clips if clip.is_rejected and "perfusion" in clip.result.tables and clip.view not in left]


def _function_rank(clip: Clip) -> tuple[float, ...] | None:
    """A signature has no part in either rank, so that signing changes no choice."""
    measures = clip.result.measures
    return "ef_percent" in measures, clip.result.status == "ok", not clip.has_flash, measures["quality"]


def _perfusion_rank(clip: Clip) -> tuple[float, ...] | None:
    if (count := clip.result.measures.get("segments_analysed")) is None:
        return None
    return count > 0, clip.result.status == "ok", count, clip.result.measures["quality"]


def _chosen(clips: Sequence[Clip], rank: Callable[[Clip], tuple[float, ...] | None]) -> dict[str, Clip]:
    """The best clip of each view. The order of the rows decides only between equals."""
    ranked = sorted(
        (clip for clip in clips if clip.counts and rank(clip)), key=lambda clip: rank(clip) or (), reverse=True
    )
    return {view: next(clip for clip in ranked if clip.view == view) for view in sorted({c.view for c in ranked})}


def _perfusion_rows(chosen: dict[str, Clip]) -> list[Row]:
    return [
        row | {"view": view, "reasons": clip.result.reasons}
        for view, clip in chosen.items()
        for row in rows_of(clip.result.tables["perfusion"])
    ]


def _stage(name: str, clips: Sequence[Clip], at_rest: list[Row]) -> Stage:
    function, perfusion, findings = _chosen(clips, _function_rank), _chosen(clips, _perfusion_rank), Findings()
    results = {view: clip.result for view, clip in function.items()}
    pair = (
        _pair(function, clips)
        if all("discs" in results[v].details if v in results else False for v in ("A2C", "A4C"))
        else None
    )
    if pair is None and any("ef_percent" in result.measures for result in results.values()):
        findings.notes.append("no biplane EF: that needs an A2C and an A4C with a beat each")
    findings.measures = (pair.measures if pair else {}) | heart_rate([result.details for result in results.values()])
    findings.measures |= global_strain([result.measures for result in results.values()])
    if "global_contour_strain_percent" in findings.measures and "global_strain_percent" not in findings.measures:
        findings.notes.append("no global strain: that needs two views whose speckle was tracked")
    findings += _remarks(clips, function, perfusion)
    segments = merge_views(rows, at_rest) if (rows := _perfusion_rows(perfusion)) else []
    arteries = artery_summary(segments) if segments else []
    return Stage(name, clips, function, perfusion, findings, pair.reasons if pair else [], segments, arteries)


def _remarks(clips: Sequence[Clip], function: dict[str, Clip], perfusion: dict[str, Clip]) -> Findings:
    """The reasons of the clips that count or are missed, and notes on those that others have replaced."""
    findings, used = Findings(), {clip.result.name for clip in (*function.values(), *perfusion.values())}
    lost = {clip.result.name for clip in _rejected_perfusion(clips)}
    for clip in clips:
        own, doubts = clip.result, [doubt] if (doubt := clip.row.get("doubt")) else []
        if clip.is_rejected and (own.name in lost or clip.view not in function):
            findings.reasons += reasons_of(own.name, [REJECTED])
        elif clip.is_rejected:
            findings.notes.append(f"{own.name} was {REJECTED}, so {function[clip.view].result.name} counts")
        elif own.name in used or clip.is_waiting or clip.view not in function:
            findings.reasons += reasons_of(own.name, [*own.reasons, *doubts])
        else:
            findings.notes.append(f"{own.name} is left out for a better {clip.view}")
        if clip.has_flash and clip.counts and "perfusion" not in own.tables and not clip.is_waiting:
            findings.notes.append(f"no perfusion from {own.name}, which {_why_no_perfusion(clip)}")
    return findings


def _why_no_perfusion(clip: Clip) -> str:
    if not clip.row["is_confirmed"]:
        return "waits for its view and stage to be confirmed"
    is_wanted = clip.row.get("wanted", {}).get("command") == "perfusion"
    return "was signed before, and must be reopened and run again" if is_wanted else "has no grey curve"


def _pair(function: dict[str, Clip], clips: Sequence[Clip]) -> Findings:
    both = function["A2C"], function["A4C"]
    findings = measure_biplane(*(clip.result.findings for clip in both))
    if not all(clip.row["is_confirmed"] for clip in both):
        flashes = [sum(other.has_flash and other.view == own.view for other in clips) for own in both if own.has_flash]
        findings.signs |= {
            "is_one_unnamed": sum(clip.row["patient"] == 0 for clip in both) == 1,
            "do_modalities_differ": len({clip.result.measures.get("modality") for clip in both}) > 1,
            "has_rival_flash": is_unstated(both[0].row["stage"]) and max(flashes, default=0) > 1,
        }
    return judge(findings)
