"""From images to the network's input, as Darknet or GluonCV does it.

Both take a box's 0-based corners as points, so its width is x2 - x1.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from easydict import EasyDict

from mxrepro.bbox.bbox_transform import bbox_overlaps
from mxrepro.core.model import Step
from mxrepro.structures import Arrays, Sample
from mxrepro.utils import runtime
from mxrepro.utils.augment import distort_colors, scale_hsv
from mxrepro.utils.image import IMAGENET, Scaling, sample_linear, to_tensor

SCALINGS = {"darknet": Scaling((0, 0, 0), (255, 255, 255)), "gluoncv": IMAGENET}
_INTERPOLATIONS = (
    cv2.INTER_NEAREST,
    cv2.INTER_LINEAR,
    cv2.INTER_CUBIC,
    cv2.INTER_AREA,
    cv2.INTER_LANCZOS4,
)
_ASPECT_JITTER = 0.3
_CROP_ATTEMPTS = 50


def _stretch(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize with the interpolation that GluonCV chooses."""
    old_height, old_width = image.shape[:2]
    interpolation = cv2.INTER_LINEAR
    if width < old_width and height < old_height:
        interpolation = cv2.INTER_AREA
    elif width > old_width and height > old_height:
        interpolation = cv2.INTER_CUBIC
    return cv2.resize(image, (width, height), interpolation=interpolation)


def image_inputs(image: np.ndarray, size: Sequence[int], resize: str, style: str) -> Arrays:
    """Return (1, 3, H, W) `data`, and `place`: the image's x, y, width and height within it."""
    scaling = SCALINGS[style]
    input_width, input_height = size
    if resize == "stretch":
        data = to_tensor(_stretch(image, input_width, input_height), scaling)
        return {"data": data[None], "place": np.array([0, 0, input_width, input_height])}

    old_height, old_width = image.shape[:2]
    width = max(min(input_width, old_width * input_height // old_height), 1)
    height = max(min(input_height, old_height * input_width // old_width), 1)
    # Parity (Darknet src/image.c): the first and last pixels are aligned.
    rows = np.linspace(0, old_height - 1, height)
    columns = np.linspace(0, old_width - 1, width)
    resized = to_tensor(sample_linear(image, rows, columns), scaling)

    grey = to_tensor(np.full((1, 1, 3), 127.5, np.float32), scaling)
    data = np.tile(grey, (1, input_height, input_width))
    x = (input_width - width) // 2
    y = (input_height - height) // 2
    data[:, y : y + height, x : x + width] = resized
    return {"data": data[None], "place": np.array([x, y, width, height])}


def training_side(sizes: Sequence[int], step: Step, seed: int) -> int:
    """Return the input's side. It changes every ten updates, and the run ends on the largest."""
    if step.total - step.update <= min(200, step.total // 10):
        return max(sizes)
    return int(np.random.RandomState([seed, step.update // 10]).choice(sizes))


def _darknet_window(size: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Return x, y, width and height of a window that holds the whole image of `size`."""
    jittered = size * (1 + rng.uniform(-_ASPECT_JITTER, _ASPECT_JITTER, 2))
    sides = size * jittered.max() / jittered
    top_left = (size - sides) * rng.uniform(size=2)
    return np.hstack([top_left, sides])


def _gluoncv_window(
    size: np.ndarray, boxes: np.ndarray, expand: float, rng: np.random.RandomState
) -> np.ndarray:
    """Expand the canvas for half of the images, crop as SSD does, and return x, y, w, h."""
    canvas = size * (rng.uniform(1, expand) if rng.rand() < 0.5 else 1)
    origin = (size - canvas) * rng.uniform(size=2)
    windows = [np.hstack([origin, canvas])]
    for min_iou in (0.1, 0.3, 0.5, 0.7, 0.9, 0):
        scale = rng.uniform(0.3, 1, (_CROP_ATTEMPTS, 1))
        aspect = rng.uniform(np.maximum(0.5, scale**2), np.minimum(2, scale**-2))
        sides = canvas * scale * aspect ** [0.5, -0.5]
        top_left = origin + (canvas - sides) * rng.uniform(size=(_CROP_ATTEMPTS, 2))
        iou = bbox_overlaps(np.hstack([top_left, top_left + sides]), boxes)
        valid = np.hstack([top_left, sides])[(iou >= min_iou).all(axis=1)]
        windows.extend(valid[:1])

    centres = (boxes[:, :2] + boxes[:, 2:4]) / 2

    def holds_an_object(window: np.ndarray) -> bool:
        inside = (window[:2] <= centres) & (centres < window[:2] + window[2:])
        return inside.all(axis=1).any()

    windows = list(filter(holds_an_object, windows)) or windows
    return windows[rng.randint(len(windows))]


def _window_pixels(
    image: np.ndarray,
    top_left: np.ndarray,
    sides: np.ndarray,
    input_side: int,
    style: str,
    rng: np.random.RandomState,
) -> np.ndarray:
    """Return a window, resized to a square and with random colors. It may reach past the image."""
    fill = (128, 128, 128) if style == "darknet" else IMAGENET.means[::-1]
    square: np.ndarray = np.full((input_side, input_side, 3), np.round(fill), np.uint8)
    visible = np.array([top_left, top_left + sides]).clip(0, image.shape[1::-1])
    (x1, y1), (x2, y2) = visible
    (left, top), (right, bottom) = ((visible - top_left) * input_side / sides).round().astype(int)
    if right <= left or bottom <= top:
        return square
    size = (right - left, bottom - top)
    if style == "darknet":
        part = cv2.resize(image[y1:y2, x1:x2], size)
        square[top:bottom, left:right] = scale_hsv(part, 0.1, 1.5, rng)
    else:
        interpolation = _INTERPOLATIONS[rng.randint(len(_INTERPOLATIONS))]
        part = cv2.resize(image[y1:y2, x1:x2], size, interpolation=interpolation)
        square[top:bottom, left:right] = distort_colors(part, 0.05, rng)
    return square


def _augmented(
    sample: Sample, side: int, train: EasyDict, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return (side, side, 3) pixels, and their (N, 5) x1, y1, x2, y2 and 0-based class."""
    truth = sample.truth
    boxes = np.column_stack([truth.xyxy, truth.labels - 1])[~truth.difficult].astype(float)
    size = np.array(sample.image.shape[1::-1])
    if train.AUGMENT == "darknet":
        window = _darknet_window(size, rng)
    else:
        window = _gluoncv_window(size, boxes, train.EXPAND, rng)
    top_left = window[:2].round().astype(int)
    sides = window[2:].round().astype(int).clip(min=1)
    image = _window_pixels(sample.image, top_left, sides, side, train.AUGMENT, rng)

    transforms = runtime.gluoncv().data.transforms.bbox
    boxes = transforms.translate(boxes, *-top_left)
    boxes = transforms.crop(boxes, (0, 0, *sides), allow_outside_center=train.AUGMENT == "darknet")
    boxes = transforms.resize(boxes, sides, (side, side))
    if train.FLIP and rng.rand() < 0.5:
        image = cv2.flip(image, 1)
        boxes = transforms.flip(boxes, (side, side), flip_x=True)
    shorter_sides = (boxes[:, 2:4] - boxes[:, :2]).min(axis=1)
    return image, boxes[shorter_sides >= 0.001 * side]


def _object_rows(image: int, boxes: np.ndarray, weight: float) -> list[tuple[float, ...]]:
    return [
        (image, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, label, weight)
        for x1, y1, x2, y2, label in boxes
    ]


def training_inputs(
    samples: Sequence[Sample], step: Step, cfg: EasyDict, rng: np.random.RandomState
) -> Arrays:
    """Return (B, 3, S, S) `data`, its `objects`, and a `seed` for dropout.

    `objects` is (N, 7): image number, centre x, centre y, width, height, 0-based class and weight.
    """
    side = training_side(cfg.TRAIN.SIZES, step, cfg.seed)
    augmented = [_augmented(sample, side, cfg.TRAIN, rng) for sample in samples]
    images, boxes = zip(*augmented, strict=True)
    data = np.stack([to_tensor(image, SCALINGS[cfg.network.STYLE]) for image in images])
    rows = []
    if step.epoch < cfg.TRAIN.MIXUP_EPOCHS:  # Each image is blended with the one before it.
        shares = rng.beta(1.5, 1.5, (len(data), 1, 1, 1)).astype(np.float32)
        data = shares * data + (1 - shares) * np.roll(data, 1, axis=0)
        for image, share in enumerate(shares.ravel().tolist()):
            rows += _object_rows(image, boxes[image], share)
            rows += _object_rows(image, boxes[image - 1], 1 - share)
    else:
        for image in range(len(data)):
            rows += _object_rows(image, boxes[image], 1)
    seed = np.array(rng.randint(1 << 31))
    return {"data": data, "objects": np.reshape(rows, (-1, 7)), "seed": seed}
