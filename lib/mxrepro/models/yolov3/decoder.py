"""YOLOv3's `image_inputs` and `decode` as ONNX nodes, for a decoded export."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from easydict import EasyDict

from mxrepro.exports import resizing, suppression
from mxrepro.exports.builder import END, Builder, Value
from mxrepro.exports.decoder import Decoder, Detections, Values, image_size
from mxrepro.models.yolov3.grid import Grid
from mxrepro.models.yolov3.inputs import SCALINGS
from mxrepro.structures import Arrays

_GREY = 127.5
_OBJECTNESS = "TEST.OBJECTNESS"


def _stretch(g: Builder, image: Value, size: Sequence[int]) -> Value:
    """Resize with the interpolation that GluonCV chooses."""
    old_size = image_size(g, image)
    shrinks = g.Greater(g.ReduceMin(old_size - size), 0)
    grows = g.Less(g.ReduceMax(old_size - size), 0)

    def area(g: Builder) -> Value:
        return resizing.area(g, g.Identity(image), g.constant(size))

    def cubic(g: Builder) -> Value:
        return resizing.cubic(g, g.Identity(image), g.constant(size))

    def linear(g: Builder) -> Value:
        return resizing.linear(g, g.Identity(image), g.constant(size))

    return g.branch(shrinks, area, lambda g: g.branch(grows, cubic, linear))


def _letterbox(g: Builder, image: Value, size: Sequence[int]) -> tuple[Value, Value]:
    """Return the image on grey, and its x, y, width and height there."""
    old_size = image_size(g, image)
    fitted = old_size * size[::-1] / g.Gather(old_size, [1, 0])
    new_size = g.Max(g.Min(fitted, size), 1)
    before = g.Sub(size, new_size) / 2
    after = g.Sub(size, new_size) - before
    resized = resizing.corners_aligned(g, image, new_size)
    pads = g.Concat(g.Gather(before, [1, 0]), [0], g.Gather(after, [1, 0]), [0], axis=0)
    return g.Pad(resized, pads, _GREY), g.Concat(before, new_size, axis=0)


class YOLOv3Decoder(Decoder):
    def __init__(self, cfg: EasyDict, grid: Grid) -> None:
        self._cfg = cfg
        self._grid = grid
        self._size = [grid.width, grid.height]
        self._class_count = len(cfg.dataset.classes)

    def fixed_settings(self) -> dict[str, Any]:
        names = ("RESIZE", "score_thresh", "PRE_NMS_TOP_N", "NMS", "DIOU_BETA", "max_per_image")
        return {"TEST.SIZE": self._size} | {f"TEST.{name}": self._cfg.TEST[name] for name in names}

    def open_settings(self) -> Arrays:
        return {_OBJECTNESS: np.array(self._cfg.TEST.OBJECTNESS, np.float32)}

    def inputs(self, g: Builder, image: Value) -> Values:
        width, height = self._size
        if self._cfg.TEST.RESIZE == "stretch":
            pixels = _stretch(g, image, self._size)
            place = g.constant([0, 0, width, height])
        else:
            pixels, place = _letterbox(g, image, self._size)
        # The reshape changes nothing, but tells a runtime that the network has a fixed size.
        pixels = pixels.reshape(height, width, 3)
        data = resizing.to_tensor(g, pixels, SCALINGS[self._cfg.network.STYLE])
        return {"data": data, "place": place.astype(np.float32)}

    def _corners(self, g: Builder, slots: Value, values: Value) -> Value:
        """Return the (N, 4) corners, in input pixels, that tx, ty, tw, th give in these slots."""
        every_slot = np.arange(len(self._grid))
        # A centre moves from one of these boxes to the other, as σ(t) goes from 0 to 1.
        first = self._grid.decode(every_slot, np.array([[-np.inf, -np.inf, 0, 0]]))
        last = self._grid.decode(every_slot, np.array([[np.inf, np.inf, 0, 0]]))
        origins = g.Gather(first[:, :2], slots)
        spans = g.Gather(last[:, :2] - first[:, :2], slots)
        anchors = g.Gather(first[:, 2:], slots)
        centres = origins + spans * g.Sigmoid(values.part(1, 0, 2))
        halves = anchors * g.Exp(g.Min(values.part(1, 2, 4), 30.0)) / 2.0
        return g.Concat(centres - halves, centres + halves, axis=1)

    def _candidates(self, g: Builder, values: Value) -> Detections:
        """Return the detections before suppression, of (slots, 5 + classes) values."""
        test = self._cfg.TEST
        objectness = g.Sigmoid(g.Gather(values, 4, axis=1))
        least = g.Max(Value(g, _OBJECTNESS), float(test.score_thresh))
        slots = suppression.true_rows(g, g.Greater(objectness, least))
        probabilities = g.Sigmoid(g.Gather(values, slots).part(1, 4))
        scores = (probabilities.part(1, 0, 1) * probabilities.part(1, 1)).reshape(-1)
        best = suppression.best_above(g, scores, test.score_thresh, test.PRE_NMS_TOP_N)
        slots = g.Gather(slots, best / self._class_count)
        boxes = self._corners(g, slots, g.Gather(values.part(1, 0, 4), slots))
        return Detections(boxes, g.Gather(scores, best), g.Mod(best, self._class_count))

    def detections(self, g: Builder, outputs: Values, inputs: Values, image: Value) -> Detections:
        test = self._cfg.TEST
        found = self._candidates(g, g.Squeeze(outputs["slots"], [0]))
        arguments = (g, found.boxes, found.classes, self._class_count, test.NMS)
        if test.DIOU_BETA:
            kept = suppression.diou_nms(*arguments, test.DIOU_BETA)
        else:
            kept = suppression.nms(*arguments)
        found = found.take(g, kept.part(0, 0, test.max_per_image or END))

        # From input pixels to the image's own.
        size = g.Tile(image_size(g, image), [2]).astype(np.float32)
        offset = g.Gather(inputs["place"], [0, 1, 0, 1])
        resized_size = g.Gather(inputs["place"], [2, 3, 2, 3])
        boxes = (found.boxes - offset) * size / resized_size
        return found._replace(boxes=g.Min(g.Relu(boxes), size - 1.0))
