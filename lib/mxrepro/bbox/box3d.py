"""Geometry of (N, 7) boxes: x, y, z, l, h, w and heading, as `structures.lidar` has them."""

import numpy as np
import shapely

# Along the length, up and along the width. The first four go round the bottom.
_UNIT = np.array([(a, up, b) for up in (0, -1) for a, b in ((1, 1), (1, -1), (-1, -1), (-1, 1))])
EDGES = [(n + top, (n + 1) % 4 + top) for n in range(4) for top in (0, 4)]
EDGES += [(n, n + 4) for n in range(4)]


def turned(xyz: np.ndarray, angle: np.ndarray | float) -> np.ndarray:
    """Turn (..., 3) points about the y axis, the way that adds `angle` to a heading."""
    x, y, z = np.moveaxis(xyz, -1, 0)
    cos = np.cos(angle)
    sin = np.sin(angle)
    return np.stack([x * cos + z * sin, y, z * cos - x * sin], axis=-1)


def turned_boxes(boxes: np.ndarray, angle: np.ndarray | float) -> np.ndarray:
    return np.column_stack([turned(boxes[:, :3], angle), boxes[:, 3:6], boxes[:, 6] + angle])


def box_corners(boxes: np.ndarray) -> np.ndarray:
    """Return (N, 8, 3) corners, the bottom four first."""
    local = _UNIT * (0.5, 1, 0.5) * boxes[:, None, 3:6]
    return turned(local, boxes[:, 6:]) + boxes[:, None, :3]


def in_box_axes(xyz: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return points as shares of one box's sides, from its middle: within ±0.5 is inside."""
    return turned(xyz - box[:3], -box[6]) / box[3:6] + (0, 0.5, 0)


def inside(xyz: np.ndarray, box: np.ndarray, growth: float = 1) -> np.ndarray:
    """Tell which points lie strictly inside a box whose sides are `growth` times as long."""
    return (np.abs(in_box_axes(xyz, box)) < growth / 2).all(axis=1)


def paired_iou(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the IoU from above, and in space, of each pair of boxes, given as corners."""
    first, second = np.broadcast_arrays(first, second)
    low, high = (np.stack([pick(first, axis=1), pick(second, axis=1)]) for pick in (np.min, np.max))
    shared_sides = high.min(axis=0) - low.max(axis=0)
    near = np.flatnonzero((shared_sides[:, ::2] > 0).all(axis=1))
    footprints = shapely.polygons(np.stack([first[near, :4, ::2], second[near, :4, ::2]]))
    footprints = np.where(shapely.is_valid(footprints), footprints, shapely.Polygon())
    areas = shapely.area(footprints)
    shared = shapely.area(shapely.intersection(*footprints))
    volumes = areas * (high - low)[:, near, 1]
    volume = shared * shared_sides[near, 1].clip(min=0)
    overlaps = np.zeros((2, len(first)))
    overlaps[0, near] = shared / np.maximum(areas.sum(axis=0) - shared, 1e-12)
    overlaps[1, near] = volume / np.maximum(volumes.sum(axis=0) - volume, 1e-12)
    return overlaps[0], overlaps[1]
