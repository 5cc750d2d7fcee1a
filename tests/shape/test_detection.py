import numpy as np
import pytest

from mce_monai.shape.detection import Geometry, detect_boxes


class DiscFinder:
    """Stands in for the network: the bright pixels of a view are its cavity."""

    def __init__(self):
        self.views = 0

    def __call__(self, views):
        self.views += len(views)
        cavity = views[:, 0].reshape(-1, 32, 2, 32, 2).mean(axis=(2, 4)) / 255
        boxes = []
        for view in views[:, 0]:
            y, x = np.nonzero(view > 127)
            boxes.append([x.mean(), y.mean(), np.ptp(x), np.ptp(y), 0])
        return np.array(boxes), np.stack([1 - cavity, cavity, 0 * cavity], axis=1)


def beating_disc():
    y, x = np.indices((128, 128))
    return np.stack([np.uint8(255) * (np.hypot(x - 50, y - 60) < 25 + 4 * np.cos(n / 6)) for n in range(40)])


def detected(frames, times_s):
    finder = DiscFinder()
    found = detect_boxes(frames, Geometry(), finder, (64, 64), second_pass=True, times_s=times_s, batch_size=100)
    return found, finder.views - len(frames)


@pytest.mark.parametrize(("rate_hz", "first_views"), [(50, 14), (30, 21), (12, 40)])
def test_the_first_pass_sees_about_15_frames_a_second_and_finds_the_same(rate_hz, first_views):
    (some, count), (every, all_count) = (detected(beating_disc(), own) for own in (np.arange(40) / rate_hz, None))
    assert (count, all_count) == (first_views, 40)
    assert some.boxes == pytest.approx(every.boxes, abs=2) and some.agreement.min() > 0.97


def test_frames_beside_a_jump_or_a_gap_in_time_get_their_own_first_pass():
    frames, times_s = beating_disc(), np.arange(40) / 50
    assert detected(frames, times_s + (times_s > 0.2))[1] == 14 + 2
    frames[20:] = np.roll(frames[20:], 40, axis=2)
    assert detected(frames, times_s)[1] == 14 + 2
