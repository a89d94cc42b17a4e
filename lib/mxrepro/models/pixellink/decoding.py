"""From pixel and link probabilities to rotated rectangles."""

import cv2
import numpy as np

from mxrepro.structures.text import Quads
from mxrepro.utils import jit

# The x and y of each link's other end. Link 7 - k leads back along link k.
NEIGHBOURS = ((-1, -1), (0, -1), (1, -1), (-1, 0), (1, 0), (-1, 1), (0, 1), (1, 1))
LINK_NAMES = ("up_left", "up", "up_right", "left", "right", "down_left", "down", "down_right")


@jit.kernel(inline="always")
def _find_root(parents: np.ndarray, cell: int) -> int:
    while parents[cell] != cell:
        parents[cell] = parents[parents[cell]]
        cell = parents[cell]
    return cell


@jit.kernel()
def group_pixels(scores: np.ndarray, pixel_thresh: float, link_thresh: float) -> np.ndarray:
    """Return (H, W) component labels for (9, H, W) float32 scores: the pixel's, then its links'.

    Two touching text pixels join if either of their links is positive. The background is 0,
    and components are numbered from 1 in row-major order.
    """
    height, width = scores.shape[1:]
    is_text = scores[0] >= np.float32(pixel_thresh)
    min_link = np.float32(link_thresh)
    cells = np.flatnonzero(is_text)
    parents = np.empty(height * width, np.int32)  # A union-find forest.
    for cell in cells:
        parents[cell] = cell
        y, x = divmod(cell, width)
        for k in range(4):  # The neighbours that came earlier.
            other_x = x + NEIGHBOURS[k][0]
            other_y = y + NEIGHBOURS[k][1]
            if other_y < 0 or not 0 <= other_x < width or not is_text[other_y, other_x]:
                continue
            if scores[1 + k, y, x] >= min_link or scores[8 - k, other_y, other_x] >= min_link:
                root = _find_root(parents, cell)
                other_root = _find_root(parents, other_y * width + other_x)
                parents[max(root, other_root)] = min(root, other_root)

    labels = np.zeros(height * width, np.int32)
    count = 0
    for cell in cells:
        root = _find_root(parents, cell)
        if root == cell:
            count += 1
            labels[cell] = count
        else:
            labels[cell] = labels[root]
    return labels.reshape(height, width)


@jit.kernel()
def _row_runs(labels: np.ndarray, text: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Return (N, 7) runs of one component along a row: label, cells, sum of `text`, x1, y1, x2, y2.

    Cell x covers the image's pixels from `xs[x]` up to `xs[x + 1]`, which may be none.
    """
    runs = np.empty((np.count_nonzero(labels), 7))
    count = 0
    for y in range(labels.shape[0]):
        if ys[y] == ys[y + 1]:
            continue
        last_label = 0
        for x in range(labels.shape[1]):
            label = labels[y, x]
            if not label or xs[x] == xs[x + 1]:
                continue
            if label != last_label:
                runs[count] = np.int64(label), 0, 0, xs[x], ys[y], 0, ys[y + 1] - 1
                count += 1
            runs[count - 1, 1] += 1
            runs[count - 1, 2] += text[y, x]
            runs[count - 1, 5] = xs[x + 1] - 1
            last_label = label
    return runs[:count]


def _cell_edges(cells: int, pixels: int) -> np.ndarray:
    """Return the first pixel of each cell along one side, and then the end of the last cell."""
    return (np.arange(cells + 1) * pixels + cells - 1) // cells


def fit_rectangles(
    labels: np.ndarray, text: np.ndarray, size: tuple[int, int], min_side: float, min_area: float
) -> Quads:
    """Return the smallest rotated rectangle of each component, scored by its mean of `text`.

    `labels` and `text` are (H, W) maps of an image whose width and height are `size`. The
    rectangles fit the labels as if they were enlarged to that size by nearest neighbour.
    """
    xs = _cell_edges(labels.shape[1], size[0])
    ys = _cell_edges(labels.shape[0], size[1])
    runs = _row_runs(labels, text, xs, ys)
    runs = runs[np.argsort(runs[:, 0], kind="stable")]
    starts = np.flatnonzero(np.diff(runs[:, 0], prepend=0))  # Each component's first run.
    cell_counts, score_sums = np.add.reduceat(runs[:, 1:3], starts).T
    top_left = np.minimum.reduceat(runs[:, 3:5], starts)
    bottom_right = np.maximum.reduceat(runs[:, 5:7], starts)
    run_corners = runs[:, [3, 4, 5, 4, 5, 6, 3, 6]].astype(np.int32, order="C")
    points = np.split(run_corners, starts[1:])

    quads = []
    kept = []
    # No rotated rectangle is larger than the upright one, which rules out most specks.
    for number in np.flatnonzero((bottom_right - top_left).prod(axis=1) >= min_area):
        rectangle = cv2.minAreaRect(points[number].reshape(-1, 2))
        width, height = rectangle[1]
        if min(width, height) >= min_side and width * height >= min_area:
            quads.append(cv2.boxPoints(rectangle))
            kept.append(number)
    corners = np.reshape(quads, (-1, 4, 2)).astype(int).clip(0, np.subtract(size, 1))
    return Quads(corners, score_sums[kept] / cell_counts[kept])


def rectangle_sides(quads: np.ndarray) -> np.ndarray:
    """Return the (N, 2) shorter and longer sides of the rectangles around (N, 4, 2) corners."""
    sides = [sorted(cv2.minAreaRect(quad)[1]) for quad in np.ascontiguousarray(quads, np.float32)]
    return np.reshape(sides, (-1, 2))
