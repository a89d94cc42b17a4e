"""LiDAR scans and 3D boxes, in camera axes: x right, y down, z forward, in metres.

A box is x, y, z, l, h, w, heading. It stands on (x, y, z), so it spans y - h to y. Its
length lies along x at heading 0, and along -z at π/2.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Camera:
    """`to_camera` is (3, 4), from the scanner's axes. `size` is the photo's width and height."""

    to_camera: np.ndarray
    intrinsics: np.ndarray
    size: tuple[int, int]

    def project(self, xyz: np.ndarray) -> np.ndarray:
        """Return the (..., 2) pixels of (..., 3) points. Any behind the camera land far outside."""
        projected = np.maximum(xyz, (-np.inf, -np.inf, 0.1)) @ self.intrinsics.T
        return projected[..., :2] / projected[..., 2:]

    def bounds(self, corners: np.ndarray) -> np.ndarray:
        """Return the (N, 4) unclipped 2D boxes around (N, 8, 3) corners."""
        pixels = self.project(corners)
        return np.hstack([pixels.min(axis=1), pixels.max(axis=1)])


@dataclass(frozen=True, eq=False)
class Boxes3D:
    """The rows of a KITTI label or results file, or detections.

    `names` is (N,) text, `boxes` (N, 7) and `xyxy` (N, 4) pixels, or -1 without a camera.
    """

    names: np.ndarray
    boxes: np.ndarray
    xyxy: np.ndarray
    alpha: np.ndarray
    scores: np.ndarray
    truncation: np.ndarray
    occlusion: np.ndarray

    @classmethod
    def found(
        cls, names: Sequence[str], boxes: np.ndarray, xyxy: np.ndarray, scores: np.ndarray
    ) -> "Boxes3D":
        """Return detections. `alpha` is the heading as seen from the camera."""
        alpha = boxes[:, 6] - np.arctan2(boxes[:, 0], boxes[:, 2])
        alpha = (alpha + np.pi) % (2 * np.pi) - np.pi
        unknown = np.full(len(boxes), -1)
        return cls(np.array(names, object), boxes, xyxy, alpha, scores, unknown, unknown)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: np.ndarray) -> "Boxes3D":
        return replace(self, **{name: column[rows] for name, column in vars(self).items()})

    def above(self, threshold: float) -> "Boxes3D":
        return self[self.scores > threshold]

    def to_dict(self) -> dict[str, Any]:
        columns = self.scores.tolist(), self.boxes.tolist(), self.xyxy.tolist(), self.alpha.tolist()
        rows = [
            {"class": name, "score": score, "box3d": box, "box": xyxy, "alpha": alpha}
            for name, score, box, xyxy, alpha in zip(self.names, *columns, strict=True)
        ]
        return {"detections": [row | {"box": None} if row["box"][0] < 0 else row for row in rows]}


@dataclass(frozen=True, eq=False)
class Scan:
    """`points` is (N, 4) float32: x, y, z and reflectance, within the camera's view if any."""

    id: str
    points: np.ndarray
    camera: Camera | None = None
    photo: Path | None = None
    truth: Boxes3D | None = None
