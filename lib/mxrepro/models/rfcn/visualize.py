"""Figures of R-FCN's method: its score maps, and where the deformable network looks."""

from collections.abc import Sequence

import numpy as np

from mxrepro.core.review import Explanation, Figure, Outline
from mxrepro.report.box_review import rectangle
from mxrepro.report.maps import heat_map, photo
from mxrepro.structures import Arrays

_KERNEL = np.stack(np.meshgrid([-1, 0, 1], [-1, 0, 1], indexing="ij"), axis=2).reshape(9, 2)


def sampling_points(
    centres: np.ndarray, layers: Sequence[tuple[np.ndarray, int]], stride: int
) -> np.ndarray:
    """Follow (N, 2) x, y pixels of the input back through the deformable layers, to (N, 9ⁿ, 2).

    Each layer is its (72, H, W) offsets and its dilation, in the network's order. The points
    are those of the first offset group.
    """
    cells = centres[:, None, ::-1] / stride
    for offset_maps, dilation in reversed(layers):
        last_cell = np.subtract(offset_maps.shape[1:], 1)
        cells = cells.round().clip(0, last_cell).astype(int)
        offsets = offset_maps[:18].transpose(1, 2, 0)[cells[..., 0], cells[..., 1]]
        cells = cells[:, :, None] + dilation * _KERNEL + offsets.reshape(*cells.shape[:2], 9, 2)
        cells = cells.reshape(len(cells), 9 * cells.shape[1], 2)
    return cells[..., ::-1] * stride


def explain_score_maps(
    outputs: Arrays, image: np.ndarray, scale: float, stride: int, classes: Sequence[str]
) -> Explanation:
    """Show the score maps that the best RoI is pooled from. `image` was resized by `scale`."""
    prob = outputs["cls_prob_reshape"][0]
    row, column = np.unravel_index(prob[:, 1:].argmax(), prob[:, 1:].shape)
    label = int(column) + 1
    maps = outputs["class_maps"][0]
    maps = maps.reshape(len(classes), -1, *maps.shape[1:])
    bins = round(maps.shape[1] ** 0.5)
    margins = maps[label] - maps[0]
    levels = np.interp(margins, np.quantile(margins, [0.5, 1]), [0, 1])

    roi = outputs["rois"][row, 1:]
    bin_size = (roi[2:] + 1 - roi[:2]) / bins
    figures = []
    for level, (down, across) in zip(levels, np.ndindex(bins, bins), strict=True):
        top_left = roi[:2] + bin_size * (across, down)
        outline = rectangle(np.r_[top_left, top_left + bin_size]) / stride
        figures.append(Figure(heat_map(level), "", [Outline(outline, "found")]))
    name = f"{classes[label]} {prob[row, label]:.2f}"
    return Explanation(
        f"The {bins}×{bins} position-sensitive maps of the best detection's class, less the "
        "background's. Each votes only with the part of the proposal that is outlined on it.",
        Figure(photo(image), "", [Outline(rectangle(roi) / scale, "found", name)]),
        figures,
        bins,
    )
