"""A two-stage detector, from an image to its boxes: decode, merge the scales, and suppress."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from easydict import EasyDict
from PIL.Image import Image

from mxrepro.bbox.bbox_transform import bbox_pred, clip_boxes
from mxrepro.core.pipeline import DRAWING, Pipeline, Runner, require_finite
from mxrepro.core.review import Explanation, Review
from mxrepro.dataset.imdb import IMDB
from mxrepro.models.rfcn.inputs import network_inputs
from mxrepro.models.rfcn.visualize import explain_score_maps, sampling_points
from mxrepro.nms.nms import nms, soft_nms
from mxrepro.report.box_review import BoxReview
from mxrepro.report.overlay import draw_boxes, draw_points
from mxrepro.structures import Arrays, Boxes, Sample
from mxrepro.utils.image import Scaling, resize

OUTPUTS = ("rois", "cls_prob_reshape", "bbox_pred_reshape")
OFFSETS = "_branch2b_offset"  # With `TEST.maps`, the further outputs' names end in this.
_SAMPLING = "{}_sampling.jpg"


def _of_scale(arrays: Arrays, number: int) -> Arrays:
    """The arrays of the first test scale have their own names, and the others `<number>/<name>`."""
    prefix = f"{number}/" if number else ""
    own = (name for name in arrays if name.rpartition("/")[0] == prefix.rstrip("/"))
    return {name.removeprefix(prefix): arrays[name] for name in own}


class _MultiScaleRunner(Runner):
    """Runs the network once for each scale in the inputs."""

    def __init__(self, network: Runner) -> None:
        self._network = network

    def start(self, inputs: Arrays) -> Callable[[], Arrays]:
        network = self._network
        scales = sum(name.endswith("im_info") for name in inputs)
        at_once = scales if network.queues_passes else 1
        started = [network.start(_of_scale(inputs, number)) for number in range(at_once)]

        def finish() -> Arrays:
            outputs = started[0]()
            for number in range(1, scales):
                wait = (
                    started[number]
                    if number < at_once
                    else network.start(_of_scale(inputs, number))
                )
                more = wait()
                outputs |= {f"{number}/{name}": more[name] for name in OUTPUTS}
            return outputs

        return finish


class RFCNPipeline(Pipeline):
    drift_advice = "an export has our own proposals, so try --set TEST.CXX_PROPOSAL=false"

    def __init__(self, cfg: EasyDict, train: Sequence[IMDB] = ()) -> None:
        super().__init__(cfg)
        if cfg.network.TRUNK == "auto":  # Weights that say nothing are the original's.
            self.cfg.network.TRUNK = "caffe"
        self.test_scales = cfg.SCALES[:1] if cfg.TEST_SCALES == "auto" else cfg.TEST_SCALES
        self.has_pyramid = not isinstance(cfg.network.RPN_FEAT_STRIDE, int)

    def test_inputs(self, sample: Sample) -> Arrays:
        inputs = {}
        for number, (short, long) in enumerate(self.test_scales):
            image, scale = resize(sample.image, short, long, self.cfg.network.IMAGE_STRIDE)
            for name, array in network_inputs(image, scale, self.cfg).items():
                inputs[f"{number}/{name}" if number else name] = array
        return inputs

    def sample_runner(self, network: Runner) -> Runner:
        return _MultiScaleRunner(network)

    def decode(self, outputs: Arrays, inputs: Arrays, sample: Sample) -> Boxes:
        require_finite(outputs, sample)
        by_scale = [
            self._decode_scale(_of_scale(outputs, number), _of_scale(inputs, number)["im_info"][0])
            for number in range(len(self.test_scales))
        ]
        boxes, prob = map(np.vstack, zip(*by_scale, strict=True))
        rows = self._suppress(boxes, prob)
        points = None
        if self.cfg.TEST.maps:
            scale = inputs["im_info"][0, 2]
            centres = (rows[:, :2] + rows[:, 2:4]) / 2 * scale
            points = self._sampling_points(outputs, centres) / scale
        return Boxes(rows[:, :4], rows[:, 5].astype(int), rows[:, 4], self.classes, points)

    def _decode_scale(self, outputs: Arrays, im_info: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (R, 4K) boxes in the image's own pixels, and their (R, C) probabilities."""
        rois = outputs["rois"][:, 1:]
        # A short list of proposals repeats, and Soft-NMS would keep the repeats as detections.
        distinct = np.sort(np.unique(rois, axis=0, return_index=True)[1])
        boxes = bbox_pred(rois[distinct], outputs["bbox_pred_reshape"][0, distinct])
        return clip_boxes(boxes, im_info) / im_info[2], outputs["cls_prob_reshape"][0, distinct]

    def _suppress(self, boxes: np.ndarray, prob: np.ndarray) -> np.ndarray:
        """Map (R, 4K) boxes and (R, C) probabilities to sorted rows of box, score and class."""
        test = self.cfg.TEST
        by_class = []
        for label in range(1, len(self.classes)):
            first = 4 * (1 if self.cfg.CLASS_AGNOSTIC else label)
            likely = prob[:, label] > test.score_thresh
            rows = np.column_stack([boxes[likely, first : first + 4], prob[likely, label]])
            if test.USE_SOFTNMS:
                rows = soft_nms(rows, test.SOFTNMS_THRESH, test.max_per_image)
            else:
                rows = rows[nms(rows, test.NMS)]
            by_class.append(np.column_stack([rows, np.full(len(rows), label)]))
        rows = np.vstack(by_class)
        rows = rows[np.argsort(-rows[:, 4], kind="stable")]
        if 0 < test.max_per_image < len(rows):
            return rows[rows[:, 4] >= rows[test.max_per_image - 1, 4]]
        return rows

    def _sampling_points(self, outputs: Arrays, centres: np.ndarray) -> np.ndarray:
        """Follow `centres` back through the deformable convolutions of stage 5."""
        offsets = [value[0] for name, value in outputs.items() if name.endswith(OFFSETS)]
        # Of torchvision's three bottlenecks, the first has the stride of ImageNet's network.
        first_differs = self.cfg.network.TRUNK == "torchvision" and len(offsets) == 3
        if self.has_pyramid:  # There it keeps that stride, so the points stop at its output.
            layers = [(one, 1) for one in (offsets[1:] if first_differs else offsets)]
            return sampling_points(centres, layers, stride=32)
        dilations = [1, 2, 2] if first_differs else [2] * len(offsets)
        return sampling_points(centres, list(zip(offsets, dilations, strict=True)), stride=16)

    def draw(self, sample: Sample, prediction: Boxes) -> Image:
        return draw_boxes(sample.image, prediction)

    def file_patterns(self) -> list[str]:
        return [DRAWING, _SAMPLING] if self.cfg.TEST.maps else [DRAWING]

    def files(self, sample: Sample, prediction: Boxes) -> dict[str, Image | str]:
        files = super().files(sample, prediction)
        if self.cfg.TEST.maps:
            files[_SAMPLING] = draw_points(sample.image, prediction)
        return files

    def review(self) -> Review:
        return BoxReview(self.classes, self.default_threshold)

    def explain(self, outputs: Arrays, inputs: Arrays, sample: Sample) -> Explanation | None:
        if "class_maps" not in outputs:
            return None
        scale = inputs["im_info"][0, 2]
        stride = self.cfg.network.RPN_FEAT_STRIDE
        return explain_score_maps(outputs, sample.image, scale, stride, self.classes)

    def preprocessing(self) -> dict[str, Any]:
        short, long = self.test_scales[0]
        network = self.cfg.network
        sizes = {"short_side": short, "long_side": long, "pad_to": network.IMAGE_STRIDE or 1}
        return {"resize": "fit", **sizes, **Scaling(network.PIXEL_MEANS[::-1]).to_dict()}

    def decoder(self) -> Any:
        from mxrepro.models.rfcn.decoder import RFCNDecoder  # It imports ONNX.

        return RFCNDecoder(self.cfg, self.test_scales)

    def plain_inputs(self, inputs: Arrays) -> Arrays:
        return _of_scale(inputs, 0)

    def example_inputs(self, sample: Sample) -> Arrays:
        """All scales go through one graph, so the first is enough to check it."""
        return _of_scale(self.test_inputs(sample), 0)

    def drift(self, native: Arrays, exported: Arrays) -> float:
        """Rounding may reorder the RoIs and change a few, so nine tenths are compared in pairs."""

        def rows(outputs: Arrays) -> np.ndarray:
            tables = ((outputs[n], max(np.abs(native[n]).max(), 1)) for n in OUTPUTS)
            return np.hstack([x.reshape(len(outputs["rois"]), -1) / size for x, size in tables])

        exported_rows = rows(exported)
        gaps = [np.abs(exported_rows - row).max(axis=1).min() for row in rows(native)[:1000]]
        return float(np.quantile(gaps, 0.9))
