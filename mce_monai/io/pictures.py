"""Ordinary pictures, folders of numbered ones, and videos. None of them says how large a pixel is, or when."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from mce_monai.errors import InputError
from mce_monai.imaging.tints import Tint, find_tint
from mce_monai.io.clip import Clip, check_clip_size, sample_step, stack_frames
from mce_monai.io.label_maps import colour_numbers

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".gif")
VIDEO_SUFFIXES = (".avi", ".mp4", ".m4v", ".mov", ".wmv", ".mpg", ".mpeg", ".m2v", ".mkv", ".webm")

_NUMBERED_NAME = re.compile(r"(.*?)(\d+)")
_FRAME_NAME = re.compile(r"frame[\W_]?\d+$", re.IGNORECASE)
_STRAY_NAME = re.compile(r"^\.|_gt$|^overlay$")
_SAMPLED_PAIRS, _LEAST_CORRELATION = 7, 0.93
# A video file may be a playlist in disguise, which FFmpeg would follow to other files or to the network.
_CONTAINERS = {"format_whitelist": "avi,mov,mp4,mpeg,mpegts,mpegvideo,h264,hevc,asf,matroska,webm"}
_TINT_SAMPLES = 8


def read_picture(path: Path, tint: str | None, *, indexed: bool = False) -> Clip:
    """Read a picture, or the pages of a TIFF or GIF, as a clip.

    With `indexed`, as a label map needs, a palette's indices are kept, and colours become `colour_numbers`.
    """
    with Image.open(path) as stored:
        count = getattr(stored, "n_frames", 1) if stored.format in ("TIFF", "GIF") else 1
        check_clip_size(count, stored.height, stored.width)
        stored.seek(count - 1)
        found = _tint_of(_pixels(stored, indexed), tint)
        pages = (_pixels(page, indexed) for page in islice(ImageSequence.Iterator(stored), count))
        return Clip(stack_frames(pages, count, lambda page: _grey(page, found)), tint=found.name)


def numbered_frames(files: Iterable[Path]) -> dict[int, Path]:
    """Give a folder's pictures by their number, in order. Unless only that number parts their names, give none."""
    pictures = [f for f in files if f.suffix.lower() in PICTURE_SUFFIXES and not _STRAY_NAME.search(f.stem)]
    matches = [_NUMBERED_NAME.fullmatch(file.stem) for file in pictures]
    frames = {int(match[2]): file for match, file in zip(matches, pictures, strict=True) if match}
    alike = len({match[1] for match in matches if match}) == 1
    return dict(sorted(frames.items())) if alike and len(frames) == len(pictures) > 1 else {}


def seem_one_clip(frames: Sequence[Path]) -> bool:
    """Say whether numbered pictures are called frames, or have bare numbers and look alike from one to the next.

    Bare numbers may as well count patients.
    """
    if not frames[0].stem.isdecimal():
        return bool(_FRAME_NAME.search(frames[0].stem))
    starts = np.unique(np.linspace(0, len(frames) - 2, _SAMPLED_PAIRS).astype(int))
    return bool(np.mean([_look_alike(*frames[start : start + 2]) for start in starts]) >= 0.5)


def _look_alike(*paths: Path) -> bool:
    try:
        first, second = (_grey(_open_picture(path), Tint("none")).astype(np.float32) for path in paths)
    except Exception:  # it gets its message when it is read as an input
        return False
    a, b = (np.asarray(Image.fromarray(picture).resize((32, 32), Image.Resampling.BOX)) for picture in (first, second))
    return (
        first.shape == second.shape
        and np.mean((a - a.mean()) * (b - b.mean())) >= _LEAST_CORRELATION * a.std() * b.std()
    )


def read_frames(frames: dict[int, Path], tint: str | None, *, indexed: bool = False) -> Clip:
    """Read the result of `numbered_frames` as one clip."""
    files = list(frames.values())
    last = _open_picture(files[-1], indexed)
    check_clip_size(len(files), *last.shape[:2])
    found = _tint_of(last, tint)

    def grey(file: Path) -> np.ndarray:
        try:
            picture = _open_picture(file, indexed)
        except OSError as error:
            raise InputError(f"the frame {file.name} cannot be decoded") from error
        if picture.shape[:2] != last.shape[:2]:
            raise InputError(
                f"{file.name} and {files[-1].name} differ in size; if they are not one clip, set frame_folders to never"
            )
        return _grey(picture, found)

    clip = Clip(stack_frames(files, len(files), grey), tint=found.name, frame_numbers=np.array(list(frames)))
    clip.notes.append(f"the pictures {files[0].name} to {files[-1].name} were read as one clip")
    return clip


def read_video(file: BinaryIO, tint: str | None, most_frames: int | None = None) -> Clip:
    """Read an open video file. Its frame rate is a playback speed and may not be the scanner's, so it is not used."""
    import av  # a large library that most runs do not need

    def decoded() -> Iterator[av.VideoFrame]:
        file.seek(0)
        with av.open(file, "r", container_options=_CONTAINERS) as container:
            yield from container.decode(video=0)

    with av.open(file, "r", container_options=_CONTAINERS) as container:
        if not container.streams.video:
            raise InputError("the file holds no video")
        stream = container.streams.video[0]
        claimed, shape, ratio = stream.frames, (stream.height, stream.width), stream.sample_aspect_ratio
        check_clip_size(max(claimed, 1), *shape)
        is_avi = container.format.name == "avi"
        packets = [(p.is_discard, p.is_corrupt, p.dts or 0, p.pts) for p in container.demux(stream) if p.size]
    # An AVI file counts a repeated frame without storing it, but its frames' time stamps are their numbers.
    if not packets or packets[-1][1] or (packets[-1][2] + 1 if is_avi else len(packets)) < claimed:
        raise InputError(f"the file is cut short after {len(packets)} frames")
    count = sum(not discarded for discarded, *_ in packets)
    check_clip_size(count, *shape)
    remaining = decoded()
    early = list(islice(remaining, _TINT_SAMPLES))
    found = find_tint(max((frame.to_ndarray(format="rgb24") for frame in early), key=np.sum), tint)
    step, turns = sample_step(count, most_frames), round(early[0].rotation / 90)  # a phone's player turns its videos

    def grey(frame: av.VideoFrame) -> np.ndarray:
        return np.rot90(found.grey(frame.to_ndarray(format="rgb24")), turns)

    frames = stack_frames(islice(chain(early, remaining), 0, None, step), -(-count // step), grey)
    stamps = np.sort(
        [order if is_avi or shown is None else shown for discarded, _, order, shown in packets if not discarded]
    )
    return Clip(
        frames,
        aspect=float(ratio or 1) ** (1 if turns % 2 else -1),
        tint=found.name,
        frame_numbers=_frame_numbers(stamps),
        count=count if step > 1 else None,
    )


def _frame_numbers(stamps: np.ndarray) -> np.ndarray | None:
    """Count the usual steps between a video's time stamps, in which a dropped frame leaves a gap."""
    steps = np.diff(stamps)
    if not len(steps) or steps.min() <= 0:
        return None
    return np.cumsum([0, *np.maximum(np.rint(steps / np.percentile(steps, 25, method="lower")), 1)])


def clip_from_array(array: np.ndarray, tint: str | None) -> Clip:
    """Copy an array as pydicom gives it into a clip: (rows, columns) or (frames, rows, columns), perhaps then RGB."""
    is_colour = array.ndim in (3, 4) and array.shape[-1] == 3
    if array.ndim - is_colour not in (2, 3) or array.dtype.kind not in "uif" or (is_colour and array.dtype != np.uint8):
        raise InputError(
            "expected numbers of shape (rows, columns) or (frames, rows, columns), or 8-bit RGB with a last axis of 3, "
            f"not {array.dtype} of shape {array.shape}"
        )
    pictures = array if array.ndim - is_colour == 3 else array[None]
    check_clip_size(*pictures.shape[:3])
    found = _tint_of(pictures[-1], tint)
    return Clip(stack_frames(pictures, len(pictures), lambda picture: _grey(picture, found)), tint=found.name)


def _open_picture(path: Path, indexed: bool = False) -> np.ndarray:
    with Image.open(path) as stored:
        check_clip_size(1, stored.height, stored.width)
        return _pixels(stored, indexed)


def _pixels(stored: Image.Image, indexed: bool) -> np.ndarray:
    picture = ImageOps.exif_transpose(stored)
    if picture.mode in ("L", "I", "I;16", "I;16B", "F") or (indexed and picture.mode == "P"):
        return np.array(picture)
    colours = np.array(picture.convert("RGB"))
    return colour_numbers(colours) if indexed else colours


def _tint_of(picture: np.ndarray, name: str | None) -> Tint:
    return find_tint(picture, name) if picture.ndim == 3 else Tint("none")


def _grey(picture: np.ndarray, tint: Tint) -> np.ndarray:
    return tint.grey(picture) if picture.ndim == 3 else picture
