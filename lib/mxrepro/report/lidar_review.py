"""The report's error analysis of 3D boxes, and a drawing of the graph that found them."""

from collections.abc import Sequence

import numpy as np
from PIL import ImageDraw

from mxrepro.bbox.box3d import box_corners, paired_iou
from mxrepro.core.review import Figure, Outline, Review, Table, Verdict
from mxrepro.evaluation import kitti as kitti_eval
from mxrepro.report.box_errors import Pairing, Tally
from mxrepro.report.lidar import View
from mxrepro.report.maps import heat
from mxrepro.structures.lidar import Boxes3D, Scan
from mxrepro.utils.names import class_key

_LEVEL = "moderate"
_EDGES_DRAWN = 6000


def _outlines(view: View, found: Boxes3D) -> list[Outline]:
    rows = zip(view.footprints(found.boxes), found.names, found.scores, strict=True)
    return [Outline(points, "found", f"{name} {score:.1f}") for points, name, score in rows]


class LidarReview(Review):
    protocol = (
        f"By KITTI's protocol for {_LEVEL} objects, from above (bev) and in space (3d). It needs "
        "more than 40 of a class: with fewer, the curve ends early and even a perfect AP is low."
    )

    def __init__(self, classes: Sequence[str]) -> None:
        self.tally = Tally(classes)
        self._labels = {class_key(name): label for label, name in enumerate(classes) if label}
        # A van is no car, but finding it is no error.
        self._related = dict(self._labels)
        for name, neighbour in kitti_eval.NEIGHBOURS.items():
            if name in self._labels:
                self._related.setdefault(neighbour, self._labels[name])
        self._truths: list[Boxes3D] = []
        self._found: list[Boxes3D] = []

    def _objects(self, truth: Boxes3D) -> tuple[Boxes3D, np.ndarray]:
        """Return the objects of the classes and their neighbours, and which need not be found."""
        truth = truth[np.array([class_key(name) in self._related for name in truth.names], bool)]
        exact = np.array([class_key(name) in self._labels for name in truth.names], bool)
        return truth, ~(exact & kitti_eval.within(truth, _LEVEL))

    def add(self, sample: Scan, prediction: Boxes3D) -> Verdict | None:
        assert sample.truth is not None
        self._truths.append(sample.truth)
        self._found.append(prediction)
        found = prediction[np.argsort(-prediction.scores, kind="stable")]
        found = found[kitti_eval.heights(found) >= kitti_eval.LEVELS[_LEVEL][0]]
        truth, ignored = self._objects(sample.truth)
        rows, columns = np.indices((len(found), len(truth)))
        found_corners = box_corners(found.boxes)[rows.flat]
        truth_corners = box_corners(truth.boxes)[columns.flat]
        iou = paired_iou(found_corners, truth_corners)[0].reshape(rows.shape)
        return self.tally.add(Pairing(iou, self._labels_of(found), self._labels_of(truth), ignored))

    def _labels_of(self, boxes: Boxes3D) -> np.ndarray:
        return np.array([self._related[class_key(name)] for name in boxes.names], int)

    def draw(self, sample: Scan, prediction: Boxes3D) -> Figure:
        assert sample.truth is not None
        truth, ignored = self._objects(sample.truth)
        view = View(sample, np.vstack([truth.boxes, prediction.boxes]))
        rows = zip(view.footprints(truth.boxes), ignored, strict=True)
        outlines = [Outline(points, "ignored" if hard else "truth") for points, hard in rows]
        return Figure(view.image, "", outlines + _outlines(view, prediction))

    def curves(self) -> dict[str, np.ndarray]:
        return kitti_eval.precision_curves(
            self._truths, self._found, self.tally.classes[1:], _LEVEL
        )

    def tables(self) -> list[Table]:
        return self.tally.tables(f"All detections, and {_LEVEL} objects, by their IoU from above.")


def graph_figure(
    scan: Scan, vertices: np.ndarray, edges: np.ndarray, scores: np.ndarray, found: Boxes3D
) -> Figure:
    """Draw (V, 3) vertices, coloured by their (V,) object scores, and some of the (E, 2) edges."""
    view = View(scan, found.boxes)
    pen = ImageDraw.Draw(view.image)
    pixels = view.pixels(vertices)
    some_edges = edges[np.random.RandomState(0).choice(len(edges), min(len(edges), _EDGES_DRAWN))]
    edges_to_best = edges[edges[:, 1] == scores.argmax()]
    for chosen, ink in ((some_edges, "#24455e"), (edges_to_best, "white")):
        for ends in pixels[chosen]:
            pen.line(list(ends.flat), ink)
    order = np.argsort(scores)
    for (x, y), bgr in zip(pixels[order], heat(0.3 + 0.7 * scores[order]), strict=True):
        pen.ellipse((x - 1.5, y - 1.5, x + 1.5, y + 1.5), tuple(bgr[::-1]))
    return Figure(view.image, "", _outlines(view, found))
