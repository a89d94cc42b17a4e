"""Point-GNN as the engine sees it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from easydict import EasyDict

from mxrepro.checkpoint.file import Checkpoint, with_test_arrays
from mxrepro.core.first_weights import keep_what_fits, pretrained, random_arrays
from mxrepro.core.gluon_backend import GluonLearner, GluonModel, Losses, Phase
from mxrepro.core.gluon_blocks import load_weights, parameters, shapes_of, tested_weights
from mxrepro.core.model import Entry, Graph, Model, Step
from mxrepro.core.pipeline import Runner
from mxrepro.dataset.imdb import IMDB
from mxrepro.dataset.synthetic.streets import write_streets
from mxrepro.errors import DataError
from mxrepro.evaluation.kitti import DONT_CARE
from mxrepro.models.pointgnn import graph
from mxrepro.models.pointgnn.augment import augmented
from mxrepro.models.pointgnn.convert import adopt_authors
from mxrepro.models.pointgnn.loss import vertex_losses
from mxrepro.models.pointgnn.network import PointGNNNetwork
from mxrepro.models.pointgnn.pipeline import PointGNNPipeline
from mxrepro.structures import Arrays
from mxrepro.utils.names import class_key

logger = logging.getLogger(__name__)

_OUTPUTS = ("logits", "codes")


class GraphRunner(Runner):
    def __init__(self, network: PointGNNNetwork, weights: Checkpoint, device: mx.Context) -> None:
        self.network = network
        self.device = device
        network.collect_params().setattr("grad_req", "null")
        load_weights(network, with_test_arrays(weights.arrays), [device], weights.path)

    def start(self, inputs: Arrays) -> Callable[[], Arrays]:
        """An empty cloud has no inputs, and no outputs."""
        outputs = self.network(inputs, self.device) if inputs else ()
        return lambda: {name: x.asnumpy() for name, x in zip(_OUTPUTS, outputs, strict=False)}


class PointGNN(PointGNNPipeline, GluonModel):
    @classmethod
    def start(cls, cfg: EasyDict, train: Sequence[IMDB] = ()) -> tuple[Model, Arrays]:
        model = cls(cfg, train)
        source = pretrained(cfg)
        arrays = random_arrays(shapes_of(PointGNNNetwork(cfg)), cfg.seed, xavier=True)
        return model, keep_what_fits(arrays, adopt_authors(source) or source) if source else arrays

    @classmethod
    def adopt(cls, weights: Checkpoint, given: Mapping[str, Any]) -> Checkpoint | None:
        return adopt_authors(weights)

    @classmethod
    def demo_data(cls, out_dir: Path) -> dict[str, Any]:
        write_streets(out_dir / "streets", {"train": 200, "val": 40})
        return {"dataset.dataset_path": str(out_dir / "streets")}

    def train_entries(self, imdbs: Sequence[IMDB]) -> list[Entry]:
        every = super().train_entries(imdbs)
        names = ({*map(class_key, entry.imdb.truth(entry.sample).names)} for entry in every)
        holding = [
            e for e, keys in zip(every, names, strict=True) if keys & self.coder.types.keys()
        ]
        if not holding:
            raise DataError(
                f"{self.cfg.dataset.image_set}: has no {' or '.join(self.classes[1:])} to train "
                "on; label some, or correct dataset.classes"
            )
        logger.info("%d of %d frames hold the classes", len(holding), len(every))
        return every if self.cfg.TRAIN.KEEP_EMPTY else holding

    def train_inputs(
        self, entries: Sequence[Entry], step: Step, rng: np.random.RandomState
    ) -> Arrays:
        graphs = []
        for scan in (entry.imdb[entry.sample] for entry in entries):
            objects = scan.truth[
                np.array([class_key(n) != DONT_CARE for n in scan.truth.names], bool)
            ]
            # An empty cloud trains as one lone point, so that every shard has a loss.
            cloud = scan.points if len(scan.points) else np.zeros((1, 4), np.float32)
            points, boxes = augmented(cloud, objects.boxes, self.cfg.TRAIN, rng)
            chosen = graph.random_vertices(points[:, :3], self.cfg.TRAIN.VOXEL, rng)
            one = graph.build_graph(points, chosen, self.cfg, scan.id, rng)
            graphs.append(one | self.coder.targets(one["vertices"], objects.names, boxes))
        return graph.joined(graphs)

    def learner(
        self, devices: Sequence[mx.Context], weights: Checkpoint, state: Arrays
    ) -> GluonLearner:
        network = PointGNNNetwork(self.cfg)
        kernels = [p for key, p in parameters(network).items() if key.endswith("weight")]

        def loss(shard: Arrays, device: mx.Context) -> Losses:
            logits, codes = network(shard, device)
            return vertex_losses(
                logits, codes, [k.data(device) for k in kernels], shard, self.cfg.TRAIN
            )

        return GluonLearner(self.cfg, network, [Phase(loss)], devices, weights, state)

    def graph(self, weights: Checkpoint) -> Graph:
        network = PointGNNNetwork(self.cfg)
        arrays = tested_weights(network, weights)
        return Graph(dict(zip(_OUTPUTS, network.symbols(), strict=True)), arrays)

    def runner(self, device: mx.Context, weights: Checkpoint, inner: bool = False) -> GraphRunner:
        return GraphRunner(PointGNNNetwork(self.cfg), weights, device)
