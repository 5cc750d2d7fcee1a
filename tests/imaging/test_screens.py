"""The sector of a simulated picture, among the bars and text that scanners paint round it."""

import io
import itertools

import numpy as np
import pytest
from phantoms import bmode, ventricle
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from mce_monai.errors import InputError
from mce_monai.imaging.polygons import polygon_mask
from mce_monai.imaging.sector import find_sector
from mce_monai.imaging.windows import greatest_within, least_within

BAR = 40
FILLS = {
    "white": lambda length: 255,
    "grey": lambda length: 120,
    "dark": lambda length: 14,
    "shaded": lambda length: np.linspace(40, 110, length),
    "fading": lambda length: np.linspace(140, 0, BAR)[:, None],
}


def speckled_fan(seed=0):
    picture = np.kron(bmode(ventricle())[0], np.ones((2, 2)))
    speckle = ndimage.gaussian_filter(np.random.default_rng(seed).normal(0, 50, picture.shape), 1)
    return np.clip(picture + speckle, 3, 250) * (picture > 0)


def screens(fill, turns, gap=0, background=0, span=slice(None), frames=1, apex_down=False):
    """Frames with a bar on the side that `turns` brings to the top, and the masks of their fan and their letters."""
    fans = np.stack([np.pad(speckled_fan(seed), BAR + gap) for seed in range(frames)])
    paint, letters = np.full(fans.shape[1:], float(background)), Image.new("L", fans.shape[:0:-1])
    for line in range(4):
        corner = BAR + gap + 2, BAR + gap + 4 + 11 * line
        ImageDraw.Draw(letters).text(corner, "SMITH^ANN", 255, font=ImageFont.load_default(11))
    ink = np.array(letters) / 255
    bar = np.rot90(paint, turns)[:BAR, span]
    bar[:] = FILLS[fill](bar.shape[1])
    letters = Image.new("L", bar.shape[::-1])
    ImageDraw.Draw(letters).text((20, 10), "MARKED NAME 19310417", 255, font=ImageFont.load_default(15))
    np.rot90(ink, turns)[:BAR, span] = np.array(letters) / 255
    paint += ink * (np.where(paint > 150, 0, 255) - paint)
    upright = np.s_[..., :: -1 if apex_down else 1, :]
    return np.where(fans > 0, fans, paint)[upright], (fans[0] > 0)[upright], (ink > 0.3)[upright]


def noisy(frames, noise=4):
    return frames + np.random.default_rng(0).normal(0, noise, frames.shape)


def compressed(frames):
    files = [io.BytesIO() for _ in frames]
    for frame, file in zip(frames, files, strict=True):
        Image.fromarray(frame.astype(np.uint8)).save(file, "JPEG", quality=60)
    return np.stack([Image.open(file) for file in files])


def kept(frames):
    return polygon_mask(find_sector(np.clip(frames, 0, 255).astype(np.uint8)), frames.shape[1:])


@pytest.mark.parametrize("spoil", [np.asarray, noisy, compressed])
@pytest.mark.parametrize("fill", FILLS)
def test_a_bar_on_any_side_is_left_out_whether_or_not_it_touches_the_fan(fill, spoil):
    for case, (turns, gap) in enumerate(itertools.product(range(4), (0, 10))):
        frames, fan, letters = screens(fill, turns, gap, frames=1 + 2 * (case % 3 == 0), apex_down=case % 4 == 1)
        mask = kept(spoil(frames))
        assert not mask[letters].any() and mask[fan].mean() > 0.97, (turns, gap)


@pytest.mark.parametrize("fill", ["white", "shaded"])
@pytest.mark.parametrize("span", [slice(0, 195), slice(110, 310)])
def test_a_name_plate_is_left_out(fill, span):
    frames, fan, letters = screens(fill, 0, span=span)
    mask = kept(noisy(frames))
    assert not mask[letters].any() and mask[fan].mean() > 0.97


@pytest.mark.parametrize("spoil", [np.asarray, lambda frames: noisy(frames, 2), compressed])
@pytest.mark.parametrize("background", [20, 45, 140, 255])
def test_a_grey_or_white_screen_is_left_out(background, spoil):
    frames, fan, letters = screens("shaded", 0, 10, background)
    mask = kept(spoil(frames))
    assert not mask[letters].any() and mask[fan].mean() > 0.97


def test_a_shaded_screen_is_left_out():
    frames, fan, letters = screens("white", 0, 10)
    mask = kept(noisy(np.where(frames > 0, frames, np.linspace(30, 110, len(fan))[:, None]), 2))
    assert not mask[letters].any() and mask[fan].mean() > 0.95


@pytest.mark.parametrize("gain", [0.15, 1, 1.5])
@pytest.mark.parametrize("black", [0, 16])
@pytest.mark.parametrize("part", [np.s_[:, :], np.s_[100:220, 100:240]])
def test_dim_saturated_and_zoomed_echoes_are_not_taken_for_a_screen(gain, black, part):
    echoes = speckled_fan()[part]
    assert kept(black + gain * echoes[None])[echoes > 0].mean() > 0.97


@pytest.mark.parametrize("shape", [(1, 1), (2, 50), (50, 3), (4, 4), (900, 2)])
def test_a_sliver_of_one_shade_is_refused(shape):
    with pytest.raises(InputError, match="no ultrasound sector"):
        find_sector(np.full((1, *shape), 120, np.uint8))


@pytest.mark.parametrize("window", [(1, 1), (3, 3), (1, 8), (7, 2), (30, 25)])
def test_extremes_within_a_window_match_scipy(window):
    levels = np.random.default_rng(0).integers(-99, 256, (20, 33), dtype=np.int16)
    for picture in (levels, levels > 200):
        np.testing.assert_array_equal(greatest_within(picture, *window), ndimage.maximum_filter(picture, window))
        np.testing.assert_array_equal(least_within(picture, *window), ndimage.minimum_filter(picture, window))
