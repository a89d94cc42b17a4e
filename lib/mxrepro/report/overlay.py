"""Detections drawn on their image."""

import colorsys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mxrepro.structures import Boxes


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib  # It ships DejaVu Sans, which has far more scripts than Pillow's font.

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


def colour(number: int) -> tuple[int, ...]:
    # Steps of the golden ratio keep any run of labels far apart in hue.
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.6, 1))


def label(
    drawing: Image.Image,
    corner: Sequence[float] | np.ndarray,
    text: str,
    ink: tuple[int, ...],
    size: int,
) -> None:
    """Write `text` on a tab above `corner`, within the drawing."""
    pen = ImageDraw.Draw(drawing)
    font = _font(size)
    width = font.getlength(text) + 4
    height = sum(font.getmetrics())
    left = max(min(corner[0], drawing.width - width), 0)
    top = max(corner[1] - height, 0)
    pen.rectangle((left, top, left + width, top + height), fill=ink)
    pen.text((left + 2, top), text, fill="black", font=font)


def draw_boxes(image: np.ndarray, boxes: Boxes) -> Image.Image:
    """Return B, G, R pixels with each box, its class and its score drawn on them."""
    drawing = Image.fromarray(image[..., ::-1])
    pen = ImageDraw.Draw(drawing)
    unit = max(drawing.size) / 500
    line_width = max(round(2 * unit), 1)
    for index in reversed(range(len(boxes))):  # The best ends up on top.
        x1, y1, x2, y2 = boxes.xyxy[index]
        ink = colour(boxes.labels[index])
        pen.rectangle((x1, y1, max(x1, x2), max(y1, y2)), outline=ink, width=line_width)
        text = f"{boxes.classes[boxes.labels[index]]} {boxes.scores[index]:.2f}"
        label(drawing, (x1, y1), text, ink, max(round(12 * unit), 10))
    return drawing


def draw_quads(image: np.ndarray, quads: np.ndarray) -> Image.Image:
    """Return B, G, R pixels with the outline of each of (N, 4, 2) corners drawn on them."""
    drawing = Image.fromarray(image[..., ::-1])
    pen = ImageDraw.Draw(drawing)
    width = max(round(max(drawing.size) / 500), 1)
    for number, quad in enumerate(quads):
        pen.line([*quad.flat, *quad[0]], fill=colour(number), width=width)
    return drawing


def draw_points(image: np.ndarray, boxes: Boxes) -> Image.Image:
    """Return B, G, R pixels, dimmed, with each box and its `points` in a colour of their own."""
    assert boxes.points is not None
    drawing = Image.fromarray(image[..., ::-1] // 2)
    pen = ImageDraw.Draw(drawing)
    radius = max(drawing.size) / 400
    for number, (box, points) in enumerate(zip(boxes.xyxy, boxes.points, strict=True)):
        pen.rectangle([*box[:2], *np.maximum(box[:2], box[2:])], outline=colour(number))
        for x, y in points:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour(number))
    return drawing
