"""The objectness maps that the report shows."""

import math
from collections.abc import Sequence

import numpy as np

from mxrepro.core.review import Explanation, Figure
from mxrepro.models.yolov3.layers import Head
from mxrepro.report.box_review import box_outlines
from mxrepro.report.maps import heat_map, photo
from mxrepro.structures import Arrays, Boxes


def explain_objectness(
    objectness: np.ndarray, heads: Sequence[Head], inputs: Arrays, image: np.ndarray, found: Boxes
) -> Explanation:
    """`objectness` is (slots,) probabilities, and `inputs` are those of `image_inputs`."""
    input_height, input_width = inputs["data"].shape[2:]
    maps = []
    for head in heads:
        shape = len(head.anchors), input_height // head.stride, input_width // head.stride
        own, objectness = np.split(objectness, [math.prod(shape)])
        cells = own.reshape(shape).max(axis=0)
        x, y, width, height = inputs["place"] / head.stride
        cells = cells[int(y) : math.ceil(y + height), int(x) : math.ceil(x + width)]
        caption = f"Stride {head.stride}: up to {cells.max():.2f}"
        maps.append(Figure(heat_map(cells, image), caption))
    return Explanation(
        "Objectness at each scale, the highest of a cell's anchors, from 0 (dark) to 1.",
        Figure(photo(image), "", box_outlines(found)),
        maps,
        min(len(maps), 3),
    )
