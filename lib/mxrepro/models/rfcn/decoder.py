"""A two-stage detector's `test_inputs` and `decode` as ONNX nodes, for a decoded export."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from easydict import EasyDict

from mxrepro.errors import ConfigError
from mxrepro.exports import resizing, suppression
from mxrepro.exports.builder import Builder, Value
from mxrepro.exports.decoder import Decoder, Detections, Values, image_size
from mxrepro.models.rfcn.inputs import MIN_SIDE
from mxrepro.utils.image import Scaling


def _fit(g: Builder, image: Value, short_side: int, long_side: int) -> tuple[Value, Value]:
    """Return the resized image and its (1,) scale, as `utils.image.resize` does."""
    size = image_size(g, image).astype(np.float64)
    one, short_target, long_target = (
        g.constant([number]).astype(np.float64) for number in (1, short_side, long_side)
    )
    scale = short_target / g.ReduceMin(size)
    too_long = g.Greater(g.Round(scale * g.ReduceMax(size)), long_target)
    scale = g.Where(too_long, long_target / g.ReduceMax(size), scale)
    factors = g.Max(scale, one / size)
    new_size = g.Round(size * factors)
    # OpenCV copies an image whose size stays, even if the factor is not quite 1.
    is_changed = g.ReduceMax(g.Abs(new_size - size)).astype(bool)
    steps = g.Where(is_changed, one / factors, one)
    return resizing.linear(g, image, new_size.astype(np.int64), steps), scale.astype(np.float32)


def _is_first(g: Builder, rois: Value) -> Value:
    """Return (R,) values that are 1, or 0 where a RoI repeats an earlier one."""
    is_same = g.Equal(g.Unsqueeze(rois, [1]), rois).astype(np.float32)
    first_same = g.ArgMax(g.ReduceMin(is_same, [2], keepdims=0), axis=1, keepdims=0)
    return g.Equal(first_same, g.Range(0, g.Squeeze(rois.side(0)), 1)).astype(np.float32)


def _apply_deltas(g: Builder, rois: Value, deltas: Value) -> Value:
    """Return what `bbox_pred` does, for (N, 4) RoIs and deltas."""
    top_left = rois.part(1, 0, 2)
    bottom_right = rois.part(1, 2, 4)
    sizes = bottom_right - top_left + 1.0
    centres = (top_left + bottom_right) / 2.0 + deltas.part(1, 0, 2) * sizes
    reach = (sizes * g.Exp(deltas.part(1, 2, 4)) - 1.0) / 2.0
    return g.Concat(centres - reach, centres + reach, axis=1)


class RFCNDecoder(Decoder):
    def __init__(self, cfg: EasyDict, scales: Sequence[Sequence[int]]) -> None:
        self._cfg = cfg
        self._scales = [list(scale) for scale in scales]
        self._class_count = len(cfg.dataset.classes)

    def require_possible(self) -> None:
        if self._cfg.TEST.USE_SOFTNMS:
            raise ConfigError(
                "--decoded: has no Soft-NMS; give --set TEST.USE_SOFTNMS=false, or leave it out"
            )
        if len(self._scales) > 1:
            short_side, long_side = self._scales[0]
            raise ConfigError(
                f"--decoded: holds one scale, and TEST_SCALES has {len(self._scales)}; "
                f"give --set TEST_SCALES=[{short_side},{long_side}], or leave it out"
            )
        if self._cfg.TEST.maps:
            raise ConfigError(
                "--decoded: gives no sampling points; give --set TEST.maps=false, or leave it out"
            )

    def fixed_settings(self) -> dict[str, Any]:
        names = ("score_thresh", "NMS", "USE_SOFTNMS", "max_per_image")
        return {
            "TEST_SCALES": self._scales,
            "network.IMAGE_STRIDE": self._cfg.network.IMAGE_STRIDE,
            "network.PIXEL_MEANS": self._cfg.network.PIXEL_MEANS,
            **{f"TEST.{name}": self._cfg.TEST[name] for name in names},
        }

    def inputs(self, g: Builder, image: Value) -> Values:
        network = self._cfg.network
        pixels, scale = _fit(g, image, *self._scales[0])
        sides = g.Shape(pixels, end=2)
        stride = network.IMAGE_STRIDE or 1
        padded_sides = (sides + (stride - 1)) / stride * stride
        pixels = g.Pad(pixels, g.Concat([0, 0, 0], padded_sides - sides, [0], axis=0))
        data = resizing.to_tensor(g, pixels, Scaling(network.PIXEL_MEANS[::-1]))
        missing = g.Max(g.Sub(MIN_SIDE, padded_sides), 0)
        data = g.Pad(data, g.Concat([0] * 6, missing, axis=0))
        im_info = g.Concat(padded_sides.astype(np.float32), scale, axis=0).reshape(1, 3)
        return {"data": data, "im_info": im_info}

    def _candidates(self, g: Builder, outputs: Values) -> Detections:
        """Return the detections before suppression, in input pixels."""
        rois = outputs["rois"].part(1, 1)
        prob = g.Squeeze(outputs["cls_prob_reshape"], [0]).part(1, 1)
        scores = (prob.transpose(1, 0) * _is_first(g, rois)).reshape(-1)
        best = suppression.best_above(g, scores, self._cfg.TEST.score_thresh)
        classes = best / rois.side(0)
        rows = g.Mod(best, rois.side(0))
        # Each RoI has deltas for the background, and then one set for all classes or for each.
        if self._cfg.CLASS_AGNOSTIC:
            delta_rows = rows * 2 + 1
        else:
            delta_rows = rows * (self._class_count + 1) + classes + 1
        deltas = g.Gather(outputs["bbox_pred_reshape"].reshape(-1, 4), delta_rows)
        boxes = _apply_deltas(g, g.Gather(rois, rows), deltas)
        return Detections(boxes, g.Gather(scores, best), classes)

    def detections(self, g: Builder, outputs: Values, inputs: Values, image: Value) -> Detections:
        test = self._cfg.TEST
        found = self._candidates(g, outputs)
        im_info = inputs["im_info"].reshape(3)
        last_pixel = g.Gather(im_info, [1, 0, 1, 0]) - 1.0
        boxes = g.Min(g.Relu(found.boxes), last_pixel) / im_info.part(0, 2)

        # Both corners are inside these boxes.
        outlines = boxes + np.array([0.0, 0.0, 1.0, 1.0])
        kept = suppression.nms(g, outlines, found.classes, self._class_count, test.NMS)
        if test.max_per_image > 0:
            # Detections that tie with the last one stay too. The 1 is for an image with none.
            scores = g.Gather(found.scores, kept)
            least = g.ReduceMin(g.Concat(scores.part(0, 0, test.max_per_image), [1.0], axis=0))
            kept = g.Gather(kept, suppression.true_rows(g, g.GreaterOrEqual(scores, least)))
        return found._replace(boxes=boxes).take(g, kept)
