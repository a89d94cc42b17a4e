"""R-FCN, from an image to its boxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from easydict import EasyDict
from PIL.Image import Image

from mxrepro.bbox.bbox_transform import bbox_pred, clip_boxes
from mxrepro.core.pipeline import DRAWING, Pipeline, require_finite
from mxrepro.core.review import Explanation, Review
from mxrepro.dataset.imdb import IMDB
from mxrepro.models.rfcn.inputs import network_inputs
from mxrepro.models.rfcn.visualize import explain_score_maps, sampling_points
from mxrepro.nms.nms import nms
from mxrepro.report.box_review import BoxReview
from mxrepro.report.overlay import draw_boxes, draw_points
from mxrepro.structures import Arrays, Boxes, Sample
from mxrepro.utils.image import Scaling, resize

OUTPUTS = ("rois", "cls_prob_reshape", "bbox_pred_reshape")
OFFSETS = "_branch2b_offset"  # With `TEST.maps`, the further outputs' names end in this.
_SAMPLING = "{}_sampling.jpg"


class RFCNPipeline(Pipeline):
    drift_advice = "an export has our own proposals, so try --set TEST.CXX_PROPOSAL=false"

    def __init__(self, cfg: EasyDict, train: Sequence[IMDB] = ()) -> None:
        super().__init__(cfg)
        if cfg.network.TRUNK == "auto":  # Weights that say nothing are the original's.
            self.cfg.network.TRUNK = "caffe"

    def test_inputs(self, sample: Sample) -> Arrays:
        short, long = self.cfg.SCALES[0]
        image, scale = resize(sample.image, short, long, self.cfg.network.IMAGE_STRIDE)
        return network_inputs(image, scale, self.cfg)

    def decode(self, outputs: Arrays, inputs: Arrays, sample: Sample) -> Boxes:
        require_finite(outputs, sample)
        im_info = inputs["im_info"][0]
        scale = im_info[2]
        boxes = bbox_pred(outputs["rois"][:, 1:], outputs["bbox_pred_reshape"][0])
        boxes = clip_boxes(boxes, im_info) / scale
        rows = self._suppress(boxes, outputs["cls_prob_reshape"][0])
        points = None
        if self.cfg.TEST.maps:
            centres = (rows[:, :2] + rows[:, 2:4]) / 2 * scale
            stride = self.cfg.network.RPN_FEAT_STRIDE
            points = sampling_points(centres, self._offset_layers(outputs), stride) / scale
        return Boxes(rows[:, :4], rows[:, 5].astype(int), rows[:, 4], self.classes, points)

    def _suppress(self, boxes: np.ndarray, prob: np.ndarray) -> np.ndarray:
        """Map (R, 4K) boxes and (R, C) probabilities to sorted rows of box, score and class."""
        test = self.cfg.TEST
        by_class = []
        for label in range(1, len(self.classes)):
            first = 4 * (1 if self.cfg.CLASS_AGNOSTIC else label)
            labels = np.full(len(prob), label)
            rows = np.column_stack([boxes[:, first : first + 4], prob[:, label], labels])
            rows = rows[rows[:, 4] > test.score_thresh]
            by_class.append(rows[nms(rows, test.NMS)])
        rows = np.vstack(by_class)
        rows = rows[np.argsort(-rows[:, 4], kind="stable")]
        if 0 < test.max_per_image < len(rows):
            return rows[rows[:, 4] >= rows[test.max_per_image - 1, 4]]
        return rows

    def _offset_layers(self, outputs: Arrays) -> list[tuple[np.ndarray, int]]:
        """Return the offsets and the dilation of each deformable convolution of stage 5."""
        offsets = [value[0] for name, value in outputs.items() if name.endswith(OFFSETS)]
        dilations = [2] * len(offsets)
        # Of torchvision's three bottlenecks, the first is not dilated: it had the stride.
        if self.cfg.network.TRUNK == "torchvision" and len(offsets) == 3:
            dilations[0] = 1
        return list(zip(offsets, dilations, strict=True))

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
        short, long = self.cfg.SCALES[0]
        network = self.cfg.network
        sizes = {"short_side": short, "long_side": long, "pad_to": network.IMAGE_STRIDE or 1}
        return {"resize": "fit", **sizes, **Scaling(network.PIXEL_MEANS[::-1]).to_dict()}

    def plain_inputs(self, inputs: Arrays) -> Arrays:
        return inputs

    def drift(self, native: Arrays, exported: Arrays) -> float:
        """Rounding may reorder the RoIs and change a few, so nine tenths are compared in pairs."""

        def rows(outputs: Arrays) -> np.ndarray:
            tables = ((outputs[n], max(np.abs(native[n]).max(), 1)) for n in OUTPUTS)
            return np.hstack([x.reshape(len(outputs["rois"]), -1) / size for x, size in tables])

        exported_rows = rows(exported)
        gaps = [np.abs(exported_rows - row).max(axis=1).min() for row in rows(native)[:1000]]
        return float(np.quantile(gaps, 0.9))
