"""Point-GNN, from a scan to its boxes."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from easydict import EasyDict
from PIL.Image import Image
from scipy.special import softmax

from mxrepro.bbox.box3d import box_corners, turned, turned_boxes
from mxrepro.core.pipeline import DRAWING, Pipeline, require_finite
from mxrepro.core.review import Explanation, Review
from mxrepro.dataset.imdb import IMDB
from mxrepro.dataset.kitti_files import USUAL_SIZE, format_rows, read_scan, to_scan
from mxrepro.dataset.synthetic.streets import street_scan
from mxrepro.errors import ConfigError
from mxrepro.models.pointgnn import graph, suggest
from mxrepro.models.pointgnn.merging import Candidates, filled_shares, merge
from mxrepro.models.pointgnn.tables import centred, edge_tables
from mxrepro.models.pointgnn.targets import BoxCoder
from mxrepro.report.lidar import draw_from_above, draw_on_photo
from mxrepro.report.lidar_review import LidarReview, graph_figure
from mxrepro.structures import Arrays
from mxrepro.structures.lidar import Boxes3D, Scan
from mxrepro.utils.image_file import read_image

logger = logging.getLogger(__name__)

_ROWS = "{}.txt"
_ABOVE = "{}_bev.png"
_LEAST_VISIBLE = 0.6


class PointGNNPipeline(Pipeline):
    input_kind = "scans"
    input_suffixes = frozenset({".bin"})
    video_suffixes = frozenset()
    convolutional = False
    default_threshold = 0
    scores_are_fractions = False

    def __init__(self, cfg: EasyDict, train: Sequence[IMDB] = ()) -> None:
        super().__init__(cfg)
        network = self.cfg.network
        types = cfg.dataset.classes
        if network.BOX_SIZES == "auto":
            network.BOX_SIZES = [side for name in types for side in suggest.typical(name, train)]
        if len(network.BOX_SIZES) != 3 * len(types):
            raise ConfigError(
                f"{cfg.name}: network.BOX_SIZES has {len(network.BOX_SIZES)} numbers; give a "
                f"length, height and width for each of {', '.join(types)}"
            )
        if len(network.POINT_MLP) < 2:
            raise ConfigError(f"{cfg.name}: network.POINT_MLP has one width; give two or more")
        self.coder = BoxCoder(types, network.BOX_SIZES)

    def read(self, source: Path | np.ndarray) -> Scan:
        if isinstance(source, np.ndarray):
            return to_scan("array", source)
        scan = read_scan(source)
        if not scan.camera:
            logger.info("%s has no calibration: searching all around the scanner", source)
        return scan

    def test_inputs(self, sample: Scan) -> Arrays:
        """A scan with no camera is cut into four overlapping quarters, each turned to the front.

        The network has only seen objects from a scanner that faces them.
        """
        graphs = []
        for angle in [0.0] if sample.camera else np.arange(4) * np.pi / 2:
            points = np.column_stack([turned(sample.points[:, :3], -angle), sample.points[:, 3]])
            own = np.full(len(points), True)
            if not sample.camera:
                bearing = np.arctan2(sample.points[:, 0], sample.points[:, 2], dtype=float)
                own = np.round(bearing / (np.pi / 2)) % 4 == round(angle / (np.pi / 2))
                near = points[:, 2] - np.abs(points[:, 0]) > -np.sqrt(2) * self.cfg.network.RADIUS
                points = points[near]
                own = own[near]
            if own.any():
                chosen = graph.central_vertices(points[:, :3], self.cfg.TEST.VOXEL)
                one = graph.build_graph(points, chosen, self.cfg, sample.id)
                graphs.append(one | {"angles": np.full(len(chosen), angle), "own": own[chosen]})
        return graph.joined(graphs)

    def candidates(self, outputs: Arrays, inputs: Arrays) -> tuple[Candidates, np.ndarray]:
        """Return the box of every vertex and class that beats chance, and those vertices."""
        probability = softmax(outputs["logits"].astype(float), axis=1)
        likely = (probability[:, 1:-1] > 1 / probability.shape[1]) & inputs["own"][:, None]
        rows, views = np.nonzero(likely)
        vertices = inputs["vertices"][rows]
        angles = inputs["angles"][rows]
        boxes = turned_boxes(
            self.coder.decode(vertices, views + 1, outputs["codes"][rows, views + 1]), angles
        )
        # Two quarters may tell one heading half a turn apart, which would spoil its median.
        boxes[:, 6] -= np.pi * ((np.round(angles / (np.pi / 2)) + views % 2) // 2)
        return Candidates(boxes, views // 2, probability[rows, views + 1]), turned(vertices, angles)

    def decode(self, outputs: Arrays, inputs: Arrays, sample: Scan) -> Boxes3D:
        if not outputs:
            return Boxes3D.found([], np.empty((0, 7)), np.empty((0, 4)), np.empty(0))
        require_finite(outputs, sample)
        candidates, vertices = self.candidates(outputs, inputs)
        boxes, kinds, scores = merge(candidates, self.cfg.TEST)
        if self.cfg.TEST.RESCORE:
            scores = scores * (1 + filled_shares(boxes, vertices))
        names = [self.classes[kind + 1] for kind in kinds]
        if not sample.camera:
            return Boxes3D.found(names, boxes, np.full((len(boxes), 4), -1.0), scores)
        whole = sample.camera.bounds(box_corners(boxes))
        # Parity (Point-GNN run.py): KITTI's photos differ a little, and count as one size.
        is_kitti = np.allclose(sample.camera.size, USUAL_SIZE, 0.015)
        xyxy = whole.clip(0, (USUAL_SIZE if is_kitti else sample.camera.size) * 2)
        shown, area = ((corners[:, 2:] - corners[:, :2]).prod(axis=1) for corners in (xyxy, whole))
        return Boxes3D.found(names, boxes, xyxy, scores)[shown >= _LEAST_VISIBLE * area]

    def draw(self, sample: Scan, prediction: Boxes3D) -> Image:
        return draw_from_above(sample, prediction)

    def file_patterns(self) -> list[str]:
        return [DRAWING, _ROWS, _ABOVE]

    def files(self, sample: Scan, prediction: Boxes3D) -> dict[str, Image | str]:
        files: dict[str, Image | str] = {
            _ROWS: format_rows(prediction),
            _ABOVE: self.draw(sample, prediction),
        }
        if sample.photo and sample.camera:
            files[DRAWING] = draw_on_photo(read_image(sample.photo), sample.camera, prediction)
        return files

    def review(self) -> Review:
        return LidarReview(self.classes)

    def explain(self, outputs: Arrays, inputs: Arrays, sample: Scan) -> Explanation | None:
        if not outputs:
            return None
        vertices = turned(inputs["vertices"], inputs["angles"])
        chances = softmax(outputs["logits"], axis=1)[:, 1:-1].sum(axis=1)
        degrees = inputs.get("vertex_degrees", np.zeros(len(vertices), int))
        targets = np.repeat(np.arange(len(vertices)), degrees)
        edges = np.column_stack([inputs.get("vertex_sources", targets), targets])
        return Explanation(
            f"The graph from above: {len(vertices):,} vertices, from dark for background to bright "
            f"for an object, and a sample of its {len(edges):,} edges. All the edges into the "
            "likeliest vertex are white.",
            graph_figure(sample, vertices, edges, chances, self.decode(outputs, inputs, sample)),
        )

    def preprocessing(self) -> dict[str, Any]:
        network = self.cfg.network
        radii = {"point_radius": network.POINT_RADIUS, "vertex_radius": network.RADIUS}
        return {"voxel": self.cfg.TEST.VOXEL, **radii, "box_sizes": self.coder.sizes.tolist()}

    def plain_inputs(self, inputs: Arrays) -> Arrays:
        plain = centred(inputs) if inputs else {}
        for kind in ("point", "vertex"):
            if f"{kind}_sources" in inputs:
                tables = edge_tables(graph.Edges.of(inputs, kind))
                plain |= {f"{kind}_{name}": table for name, table in tables.items()}
        return plain

    def examples(self) -> list[Scan]:
        return [street_scan(np.random.RandomState(seed))[0] for seed in range(2)]
