"""3D boxes drawn on a scan from above, and on its camera image."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from mxrepro.bbox.box3d import EDGES, box_corners
from mxrepro.report.overlay import colour, label
from mxrepro.structures.lidar import Boxes3D, Camera, Scan

_SIDE = 1000  # Pixels.
_MAX_REACH = 120  # Metres.


def _captions(found: Boxes3D) -> list[tuple[str, tuple[int, ...]]]:
    """Return each box's text and colour."""
    classes = sorted(set(found.names))
    rows = zip(found.names, found.scores, strict=True)
    return [(f"{name} {score:.1f}", colour(1 + classes.index(name))) for name, score in rows]


class View:
    """A bird's-eye view of a scan and (N, 7) boxes. Forward is up, and higher is brighter."""

    def __init__(self, scan: Scan, boxes: np.ndarray) -> None:
        points = scan.points[:, :3]
        shown = np.vstack([points, box_corners(boxes).reshape(-1, 3), [(-10, 0, 10), (10, 0, 0)]])
        ground = (shown[:, ::2] * (1, -1)).clip(-_MAX_REACH, _MAX_REACH)
        metres = np.ptp(ground, axis=0) + 4
        self._origin = ground.min(axis=0) - 2
        self._scale = _SIDE / metres.max()

        width, height = np.ceil(metres * self._scale).astype(int)
        grey = np.zeros((height, width), np.uint8)
        points = points[(np.abs(points[:, ::2]) <= _MAX_REACH).all(axis=1)]
        x, y = self.pixels(points).astype(int).T
        np.maximum.at(grey, (y, x), np.interp(points[:, 1], (0, 1.8), (255, 90)).astype(np.uint8))
        self.image = Image.fromarray(grey).filter(ImageFilter.MaxFilter(3)).convert("RGB")
        ImageDraw.Draw(self.image).line((10, 10, 10 + 10 * self._scale, 10), "white", 2)  # 10 m

    def pixels(self, xyz: np.ndarray) -> np.ndarray:
        """Return the (..., 2) pixels of (..., 3) points in camera axes."""
        return ((xyz[..., ::2] * (1, -1) - self._origin) * self._scale).clip(-_SIDE, 2 * _SIDE)

    def footprints(self, boxes: np.ndarray) -> np.ndarray:
        """Return the (N, 4, 2) pixels of the corners of (N, 7) boxes."""
        return self.pixels(box_corners(boxes)[:, :4])


def draw_from_above(scan: Scan, found: Boxes3D) -> Image.Image:
    view = View(scan, found.boxes)
    pen = ImageDraw.Draw(view.image)
    outlines = view.footprints(found.boxes)
    for outline, (text, ink) in zip(outlines[::-1], _captions(found)[::-1], strict=True):
        pen.line([*outline.flat, *outline[0]], ink, 2)
        label(view.image, outline.min(axis=0), text, ink, 11)
    return view.image


def draw_on_photo(image: np.ndarray, camera: Camera, found: Boxes3D) -> Image.Image:
    drawing = Image.fromarray(image[..., ::-1])
    pen = ImageDraw.Draw(drawing)
    corners = camera.project(box_corners(found.boxes))
    for pixels, (text, ink) in zip(corners[::-1], _captions(found)[::-1], strict=True):
        for edge in EDGES:
            pen.line(list(pixels[list(edge)].flat), ink, 2)
        label(drawing, pixels.min(axis=0), text, ink, 12)
    return drawing
