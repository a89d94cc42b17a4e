"""PixelLink's resizing and augmentation."""

from collections.abc import Sequence

import cv2
import numpy as np
from easydict import EasyDict

from mxrepro.models.pixellink.decoding import rectangle_sides
from mxrepro.structures import Sample
from mxrepro.structures.text import Words
from mxrepro.utils.augment import distort_colors
from mxrepro.utils.image import IMAGENET, Scaling, sample_linear

SCALINGS = {"original": Scaling((123, 117, 104)), "imagenet": IMAGENET}
_CROP_ATTEMPTS = 200
# A crop must cover this share of some word. A word with less than the second share is ignored.
_MIN_COVERED = 0.1
_MIN_VISIBLE = 0.2
# With `TRAIN.CROP_ON_WORD`, a crop must cover this share of a word that is not ignored.
_MOSTLY_COVERED = 0.6


def stretch(image: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Resize to a width and height as TensorFlow 1 does, with no half-pixel shift."""
    width, height = size
    rows = np.arange(height) * image.shape[0] / height
    columns = np.arange(width) * image.shape[1] / width
    return sample_linear(np.ascontiguousarray(image), rows, columns)


def _covered_shares(quads: np.ndarray, crops: np.ndarray) -> np.ndarray:
    """Return the (K, N) share of N words' upright boxes that lies in K crops x1, y1, x2, y2."""
    top_left = quads.min(axis=1)
    bottom_right = quads.max(axis=1)
    inside = np.minimum(bottom_right, crops[:, None, 2:]) - np.maximum(top_left, crops[:, None, :2])
    areas = (bottom_right - top_left).prod(axis=1)
    return inside.clip(min=0).prod(axis=2) / np.maximum(areas, 1e-6)


def _random_crop(
    size: np.ndarray, words: Words, train: EasyDict, rng: np.random.RandomState
) -> np.ndarray:
    """Return x1, y1, x2, y2 of a crop that covers some word, in an image of that width and height.

    A banner or a receipt may be too narrow for any crop. The crop then reaches past its edges.
    """
    area = rng.uniform(train.CROP_AREA[0], train.CROP_AREA[1], (_CROP_ATTEMPTS, 1)) * size.prod()
    aspect = rng.uniform(train.CROP_ASPECT[0], train.CROP_ASPECT[1], (_CROP_ATTEMPTS, 1))
    sides = np.sqrt(area * aspect ** [1, -1]).round().clip(min=1)
    top_left = (rng.uniform(size=(_CROP_ATTEMPTS, 2)) * (size - sides + 1)).astype(int)
    crops = np.hstack([top_left, top_left + sides]).astype(int)
    fits = (sides <= size).all(axis=1)
    if fits.any():
        crops = crops[fits]
    if train.CROP_ON_WORD and rng.rand() < train.CROP_ON_WORD:
        shares = _covered_shares(words.quads[~words.ignored], crops)
        on_word = (shares >= _MOSTLY_COVERED).any(axis=1)
        if on_word.any():
            return crops[on_word.argmax()]
    for crop in crops:
        if (_covered_shares(words.quads, crop[None]) >= _MIN_COVERED).any():
            return crop
    return crops[0]


def _resized_crop(image: np.ndarray, crop: np.ndarray, side: int) -> np.ndarray:
    """Return a crop as (side, side, 3) pixels. Outside the image it has the mean color."""
    corners = crop.reshape(2, 2)
    inside = corners.clip(0, image.shape[1::-1])
    (x1, y1), (x2, y2) = inside
    placed = (inside - corners[0]) * side / (corners[1] - corners[0])
    left, top = np.floor(placed[0]).astype(int)
    right, bottom = np.ceil(placed[1]).astype(int)
    part = cv2.resize(image[y1:y2, x1:x2], (right - left, bottom - top))
    return cv2.copyMakeBorder(
        part, top, side - bottom, left, side - right, cv2.BORDER_CONSTANT, value=cv2.mean(part)
    )


def _tilted_crop(image: np.ndarray, tilt: np.ndarray, crop: np.ndarray, side: int) -> np.ndarray:
    """Return `_resized_crop` of the image after the (2, 3) affine map `tilt`.

    The pixels are interpolated only once, so that they are as sharp as a test image's.
    """
    into_crop = tilt - [[0, 0, crop[0]], [0, 0, crop[1]]]
    scales = side / (crop[2:] - crop[:2])
    into_square = into_crop * scales[:, None]
    return cv2.warpAffine(image, into_square, (side, side), borderValue=cv2.mean(image[::8, ::8]))


def augmented(
    sample: Sample, train: EasyDict, rng: np.random.RandomState
) -> tuple[np.ndarray, Words]:
    """Return a random square crop of `TRAIN.SIZE`, and its words with corners from 0 to 1."""
    image = sample.image
    quads = sample.truth.quads.astype(float)
    quarter_turns = rng.randint(4) if rng.rand() < train.ROTATE else 0
    for _ in range(quarter_turns):
        quads = np.stack([quads[..., 1], image.shape[1] - quads[..., 0]], axis=2)
        image = np.rot90(image)
    size = np.array(image.shape[1::-1])
    if train.TILT:
        tilt = cv2.getRotationMatrix2D((size - 1) / 2, rng.uniform(-train.TILT, train.TILT), 1)
        quads = quads @ tilt[:, :2].T + tilt[:, 2]

    crop = _random_crop(size, Words(quads, sample.truth.ignored), train, rng)
    shares = _covered_shares(quads, crop[None])[0]
    visible = shares > 0
    quads = (quads[visible] - crop[:2]) / (crop[2:] - crop[:2])
    is_narrow = rectangle_sides(quads * train.SIZE)[:, 0] < train.MIN_SIDE
    ignored = sample.truth.ignored[visible] | (shares[visible] < _MIN_VISIBLE) | is_narrow
    if train.TILT:
        square = _tilted_crop(image, tilt, crop, train.SIZE)
    else:
        square = _resized_crop(image, crop, train.SIZE)
    return distort_colors(square, 0.2, rng), Words(quads, ignored)
