"""The reference boxes that the region proposal network refines."""

from collections.abc import Sequence

import numpy as np


def generate_anchors(
    base_size: int = 16,
    ratios: Sequence[float] = (0.5, 1, 2),
    scales: Sequence[float] = (8, 16, 32),
) -> np.ndarray:
    """Return the (A, 4) anchors of the first cell, by ratio (height over width), then scale."""
    ratio = np.asarray(ratios, np.float64)
    # Parity (DCN lib/rpn/generate_anchor.py): sides are rounded, halves to even, before scaling.
    widths = np.round(np.sqrt(base_size**2 / ratio))
    sizes = np.stack([widths, np.round(widths * ratio)], axis=1)
    reach = ((sizes[:, None] * np.asarray(scales)[:, None]).reshape(-1, 2) - 1) / 2
    centre = (base_size - 1) / 2
    return np.hstack([centre - reach, centre + reach])


def anchor_grid(anchors: np.ndarray, height: int, width: int, stride: int) -> np.ndarray:
    """Repeat (A, 4) anchors over a map, giving (H·W·A, 4) by row, column and anchor."""
    x, y = np.meshgrid(np.arange(width) * stride, np.arange(height) * stride)
    return (np.stack([x, y, x, y], axis=2)[:, :, None] + anchors).reshape(-1, 4)
