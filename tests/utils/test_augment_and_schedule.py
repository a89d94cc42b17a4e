import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxrepro.config import load_config
from mxrepro.utils.augment import jitter_colors, zoom
from mxrepro.utils.lr_scheduler import make_schedule
from tests.helpers import noise


@given(st.integers(0, 2**31), st.sampled_from([1, 2, 3]))
def test_zoomed_boxes_stay_on_their_pixels(seed, larger):
    image = np.zeros((90, 120, 3), np.uint8)
    image[20:50, 70:110] = 255
    image = image.repeat(larger, axis=0).repeat(larger, axis=1)
    boxes = np.array([[70.0, 20, 109, 49, 7]])
    image, boxes = zoom(image, 1 / larger, boxes, (0.5, 2), (0, 0, 0), np.random.RandomState(seed))
    rows, columns = np.nonzero(image[..., 0] > 127)
    assert image.shape == (90, 120, 3)
    assert boxes[0] == pytest.approx(
        [columns.min(), rows.min(), columns.max(), rows.max(), 7], abs=0.6
    )


@given(st.integers(0, 2**31))
def test_zooming_in_on_a_shrunken_image_shows_the_original_pixels(seed):
    image = noise(60, 40)
    zoomed, _ = zoom(image, 0.5, np.empty((0, 5)), (2, 2), (0, 0, 0), np.random.RandomState(seed))
    crops = np.lib.stride_tricks.sliding_window_view(image, (20, 30, 3))
    assert (crops == zoomed).all(axis=(3, 4, 5)).any()


def test_colour_jitter_keeps_grey_grey_and_is_off_at_zero():
    rng = np.random.RandomState(0)
    assert np.array_equal(jitter_colors(noise(), 0, rng), noise())
    grey = jitter_colors(np.full((4, 4, 3), 100, np.uint8), 0.5, rng)
    assert np.ptp(grey) <= 1 < abs(grey.mean() - 100)  # Each channel is rounded by itself.


def test_a_cosine_schedule_drops_too():
    train = load_config("rfcn/demo", ["TRAIN={lr: 1, lr_step: 1, end_epoch: 4}"]).TRAIN
    assert make_schedule(train, entries=100, per_update=1)(201) == pytest.approx(0.05)


def test_cosine_schedule():
    settings = ["TRAIN={lr: 1, warmup_lr: 0, warmup_step: 10, end_epoch: 4}"]
    schedule = make_schedule(load_config("rfcn/demo", settings).TRAIN, entries=51, per_update=2)
    assert [schedule(update) for update in (1, 51, 101)] == pytest.approx([0.1, 0.5, 0])
