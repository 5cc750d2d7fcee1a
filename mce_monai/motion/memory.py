"""The tracks of one clip's beats, kept so that a correction tracks only the beats that it changes."""

from collections.abc import Sequence

import numpy as np

from mce_monai.compiled import thread_map, without_blas_threads
from mce_monai.motion.spans import Span
from mce_monai.motion.tracker import Tracks, track_beat

_MOST_KEPT = 24


class TrackMemory:
    """Tracks beats of one clip. A beat with the same frames and contours as a recent one is not tracked again."""

    def __init__(self) -> None:
        self._known: dict[tuple[bytes, ...], Tracks] = {}

    def tracks_of(
        self, frames: np.ndarray, landmarks: np.ndarray, spans: Sequence[Span], aspect: float
    ) -> list[Tracks]:
        """Give `track_beat` of each span, from the whole clip's (T, H, W) frames and (T, 76, 2) landmarks."""
        by_key = {_key_of(span, landmarks): span for span in spans}
        missing = [key for key in by_key if key not in self._known]

        def tracked(key: tuple[bytes, ...]) -> Tracks:
            span = by_key[key]
            return track_beat(frames[span.frames], landmarks[span.frames], span.phases, span.ed, span.es, aspect)

        with without_blas_threads():
            self._known |= dict(zip(missing, thread_map(tracked, missing), strict=True))
        found = [self._known[_key_of(span, landmarks)] for span in spans]
        self._known = dict(list(self._known.items())[-_MOST_KEPT:])
        return found


def _key_of(span: Span, landmarks: np.ndarray) -> tuple[bytes, ...]:
    return tuple(np.asarray(values).tobytes() for values in (*span, landmarks[span.frames]))
