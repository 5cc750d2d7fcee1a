"""Entering an export's files into the records. A clip is known by its content, wherever it lies."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import delete, select, update

from mce_monai.app.exam.naming import ExamFile
from mce_monai.app.exam.placing import place_new
from mce_monai.app.study_rows import overridden
from mce_monai.io.dicom_header import Origin
from mce_monai.io.private_names import LEFT_OUT, names_patient, stand_in_name
from mce_monai.pipeline.options import GREY_CURVE_OPTIONS
from mce_monai.records import clips, registry, schema
from mce_monai.records.clips import UNREAD, Clip, File, Header
from mce_monai.records.entries import Entry
from mce_monai.records.places import ids_of
from mce_monai.records.transaction import Transaction

_CLIPS, _FILES = schema.clips.c, schema.files.c


def register(records: Transaction, files: Sequence[ExamFile], options: Mapping[str, Any]) -> list[Clip]:
    """Record some files as an exam with these `options` has seen them, and give their clips."""
    private = _private_names(files)
    by_content = defaultdict(list)
    for file in files:
        by_content[file.look.content].append(replace(file, private_names=private))
    _adopt_unread(records, by_content)
    _forget_replaced(records, files)

    def seen_columns(file: ExamFile, earlier_options: Mapping[str, Any]) -> dict[str, Any]:
        # A grey curve is a fact of the clip. To forget it in a rerun must not throw the clip's perfusion away.
        curve = {name: value for name, value in earlier_options.items() if name in GREY_CURVE_OPTIONS}
        header = Header.of(file.origin, records.key)
        return clips.seen_columns(records, file.look, header, file.path, overridden(curve, options))

    known = {clip.content: clip for clip in clips.clips_where(records, _CLIPS.content, by_content)}
    for content, clip in known.items():
        clips.update_clip(records, clip, **seen_columns(by_content[content][0], clip.options))
        _note_places(records, clip, by_content[content])
    new = [copies[0] for content, copies in by_content.items() if content not in known]
    places = place_new(records, new)
    for file in new:
        place, content = places[file], file.look.content
        own = {"content": content, "copy_of": _copy_of(records, file, place.subject), **vars(place)}
        clip_id = clips.add_clip(records, **own, **seen_columns(file, {}))
        for copy in by_content[content]:
            clips.add_file(records, clip_id, copy.path, _shown(copy))
    seen = clips.clips_where(records, _CLIPS.content, by_content)
    records.mark("analysis", [clip.subject for clip in seen])
    return seen


def _private_names(files: Sequence[ExamFile]) -> set[str]:
    """A file that names nobody, such as a video, may still be named after the patient of another in its folder."""
    in_folder: dict[Path, set[Origin]] = defaultdict(set)
    for file in files:
        in_folder[file.path.parent].add(file.origin)
    private = set()
    for file in files:
        origins = [file.origin] if file.origin.identity.names_someone else in_folder[file.path.parent]
        names = file.top.name, *file.path.relative_to(file.top).parts
        private |= {name for name in names if names_patient(name, origins)}
    return private


def _shown(file: ExamFile) -> str:
    *folders, name = file.path.relative_to(file.top).parts
    folders = [LEFT_OUT if folder in file.private_names else folder for folder in folders]
    return "/".join([*folders, stand_in_name(file.look.content) if name in file.private_names else name])


def _forget_replaced(records: Transaction, files: Sequence[ExamFile]) -> None:
    """Take from each earlier clip the places at which other content lies now."""
    content_at = {id_: file.look.content for file in files for id_ in ids_of(file.path, records.folder)}
    query = select(schema.files, _CLIPS.content, _CLIPS.subject).select_from(schema.files.join(schema.clips))
    for column in (_FILES.source_id, _FILES.place_id):
        for row in records.rows_among(query, column, content_at):
            if content_at[row[column.name]] == row["content"]:
                continue
            file = File(row["id"], records.key.unsealed_json(row["paths"], []), row["shown"], row["is_gone"])
            # Only one of its two paths is taken if the results were moved next to another export.
            if (place := clips.place_of(file, row["content"], records.folder)) is not None:
                records.connection.execute(
                    update(schema.files).filter_by(id=file.id), clips.file_columns(records, place)
                )
            else:
                records.connection.execute(delete(schema.files).filter_by(id=file.id))
            records.mark("subject", [row["subject"]])


def _note_places(records: Transaction, clip: Clip, copies: Sequence[ExamFile]) -> None:
    """Renew the places of a known clip. Those that it has left are dropped, and a copy that is still there stays."""
    stored = {row["id"]: row for row in records.rows(select(schema.files).filter_by(clip_id=clip.id).order_by("id"))}
    for copy in copies:
        columns = clips.file_columns(records, copy.path)
        same = [n for n, row in stored.items() if any(row[id_] == columns[id_] for id_ in ("source_id", "place_id"))]
        if same:
            records.connection.execute(update(schema.files).filter_by(id=same[0]), columns)
            del stored[same[0]]
        else:
            clips.add_file(records, clip.id, copy.path, _shown(copy))
    for file in (own for own in clip.files if own.id in stored):
        if clips.place_of(file, clip.content, records.folder) is None:
            records.connection.execute(delete(schema.files).filter_by(id=file.id))
    if clip.result is not None:
        registry.locate(records, Entry(copies[0].path, clip.result, listed_path=_shown(copies[0])))


def _copy_of(records: Transaction, file: ExamFile, subject: str) -> str | None:
    """Name an earlier clip with the same frames, as after a second export with another header."""
    alike = clips.clips_where(records, _CLIPS.pixels, [file.look.pixels])
    first = next((clip for clip in alike if clip.subject == subject or clip.files), None)
    if first is None or (first.result is None and not first.files and not first.history):
        return None
    return first.name if first.subject == subject else f"{first.name} of {first.subject}"


def _adopt_unread(records: Transaction, by_content: Mapping[str, Sequence[ExamFile]]) -> None:
    """Give clips that only an earlier table knew their content, once their folder has turned up again."""
    unread = records.values(select(_CLIPS.id).where(_CLIPS.content > UNREAD, _CLIPS.content < chr(ord(UNREAD) + 1)))
    if not unread:
        return
    known = {clip.content: clip for clip in clips.clips_where(records, _CLIPS.content, by_content)}
    now_at = {clip.folder: by_content[content][0].path.parent for content, clip in known.items()}
    new = {copy.path: copy for content, copies in by_content.items() if content not in known for copy in copies}
    for clip in clips.clips_where(records, _CLIPS.id, unread):
        if clip.files and clip.files[0].paths:
            earlier = Path(clip.files[0].paths[-1])
            file = new.pop(now_at.get(clip.folder, earlier.parent) / earlier.name, None)
            if file is not None and file.look.frames == clip.look.frames and file.look.content not in known:
                clips.update_clip(records, clip, content=file.look.content)
                known[file.look.content] = clip
