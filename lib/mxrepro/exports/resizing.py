"""OpenCV's and Darknet's ways of resizing an image, in ONNX's standard operators.

An `image` is (H, W, 3) uint8, and a `size` is the new (2,) int64 width and height.
The results are (height, width, 3) float32.
"""

import numpy as np

from mxrepro.exports.builder import Builder, Value
from mxrepro.exports.decoder import image_size
from mxrepro.utils.image import Scaling

_ONE = 2048.0  # OpenCV's weights have 11 bits.


def to_tensor(g: Builder, pixels: Value, scaling: Scaling) -> Value:
    """Map (H, W, 3) B, G, R pixels to (1, 3, H, W) scaled R, G, B."""
    planes = g.Unsqueeze(g.Gather(pixels.transpose(2, 0, 1), [2, 1, 0]), [0])
    means, deviations = np.array(scaling, float).reshape(2, 3, 1, 1)
    return (planes - means) / deviations


def _steps(g: Builder, image: Value, size: Value) -> Value:
    return image_size(g, image).astype(np.float64) / size.astype(np.float64)


def _neighbours(g: Builder, old: Value, new: Value, step: Value) -> list[tuple[Value, Value]]:
    """Return, along one axis, the (new,) indices and weights of each pixel's two neighbours."""
    half = g.constant(0.5).astype(np.float64)
    pixels = g.Range(0, g.Squeeze(new), 1).astype(np.float64)
    places = ((pixels + half) * step - half).astype(np.float32)
    before = g.Floor(places)
    fraction = places - before
    neighbours = []
    for index, weight in ((before, g.Sub(1.0, fraction)), (before + 1.0, fraction)):
        inside = g.Min(g.Relu(index).astype(np.int64), old - 1)
        neighbours.append((inside, g.Round(weight * _ONE)))
    return neighbours


def linear(g: Builder, image: Value, size: Value, steps: Value | None = None) -> Value:
    """Resize as `cv2.INTER_LINEAR` does. `steps` is the (2,) float64 inverse of `fx` and `fy`.

    This follows OpenCV's fixed-point arithmetic. `Resize` would round many pixels the other way.
    """
    steps = steps or _steps(g, image, size)
    columns = _neighbours(g, image.side(1), size.part(0, 0, 1), steps.part(0, 0, 1))
    rows = _neighbours(g, image.side(0), size.part(0, 1, 2), steps.part(0, 1, 2))
    terms = []
    for row, row_weight in rows:
        lines = g.Gather(image, row, axis=0)
        left, right = (
            g.Gather(lines, column, axis=1).astype(np.float32) * weight.reshape(-1, 1)
            for column, weight in columns
        )
        line = g.Floor((left + right) / 16.0)
        terms.append(g.Floor(line * row_weight.reshape(-1, 1, 1) / 65536.0))
    return g.Floor((g.Sum(*terms) + 2.0) / 4.0)


def _mean_rows(g: Builder, pixels: Value, count: Value) -> Value:
    """Shrink (H, W, 3) pixels to `count` rows, each the mean of the rows that it covers."""
    height = pixels.side(0)
    # Lengths are in units of 1 / count rows, so that every edge is a whole number.
    tops = g.Range(0, g.Squeeze(count), 1).reshape(-1, 1) * height
    rows = tops / count + g.Range(0, g.Squeeze(height / count + 2), 1)
    covered = g.Min((rows + 1) * count, tops + height) - g.Max(rows * count, tops)
    weights = g.Relu(covered.astype(np.float32)).divided_exactly(height.astype(np.float32))
    lines = g.Gather(pixels, g.Min(rows, height - 1)).astype(np.float32)
    return g.ReduceSum(lines * g.Unsqueeze(weights, [2, 3]), [1], keepdims=0)


def area(g: Builder, image: Value, size: Value) -> Value:
    """Shrink as `cv2.INTER_AREA` does.

    Many means lie halfway between two levels, so the sums are made in OpenCV's order.
    """
    narrower = _mean_rows(g, image.transpose(1, 0, 2), size.part(0, 0, 1))
    means = _mean_rows(g, narrower.transpose(1, 0, 2), size.part(0, 1, 2))
    # At exactly half the size, OpenCV rounds such means up, and otherwise to the even level.
    is_half = g.ReduceMin(g.Equal(image_size(g, image), size * 2).astype(np.float32))
    return g.Round(means + is_half * 0.125)


def _resize(g: Builder, image: Value, size: Value, **attributes: object) -> Value:
    # After an `Unsqueeze`, onnxruntime 1.20 would move the transpose to where cubic resizing fails.
    planes = image.transpose(2, 0, 1).reshape(1, 3, image.side(0), image.side(1))
    shape = g.Concat([1, 3], g.Gather(size, [1, 0]), axis=0)
    resized = g.Resize(planes.astype(np.float32), None, None, shape, **attributes)
    return g.Squeeze(resized, [0]).transpose(1, 2, 0)


def cubic(g: Builder, image: Value, size: Value) -> Value:
    """Resize as `cv2.INTER_CUBIC` does."""
    return g.Clip(g.Round(_resize(g, image, size, mode="cubic")), 0.0, 255.0)


def corners_aligned(g: Builder, image: Value, size: Value) -> Value:
    """Resize linearly, with the first and last pixels aligned and no rounding, as Darknet does."""
    return _resize(g, image, size, mode="linear", coordinate_transformation_mode="align_corners")
