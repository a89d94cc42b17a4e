"""MLMSNet as the engine sees it."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from easydict import EasyDict

from mxrepro.checkpoint.file import Checkpoint
from mxrepro.core.first_weights import below, keep_what_fits, pretrained, random_arrays
from mxrepro.core.gluon_backend import GluonLearner, GluonModel
from mxrepro.core.gluon_blocks import image_graph, shapes_of
from mxrepro.core.model import Entry, Graph, Model, Step
from mxrepro.dataset.bsds500 import Bsds500
from mxrepro.dataset.checking import require_labelled
from mxrepro.dataset.imdb import IMDB
from mxrepro.dataset.synthetic.blobs import write_blobs
from mxrepro.errors import ConfigError
from mxrepro.models.saliency.inputs import edge_inputs, saliency_inputs
from mxrepro.models.saliency.network import EDGE_BLOCKS, MutualNetwork
from mxrepro.models.saliency.phases import joint_phase, staged_phases
from mxrepro.models.saliency.pipeline import STAGES, MLMSNetPipeline
from mxrepro.structures import Arrays

logger = logging.getLogger(__name__)


class MLMSNet(MLMSNetPipeline, GluonModel):
    @classmethod
    def start(cls, cfg: EasyDict, train: Sequence[IMDB] = ()) -> tuple[Model, Arrays]:
        model = cls(cfg)
        source = pretrained(cfg)
        if not cfg.TRAIN.JOINT and model.stage(cfg.TRAIN.end_epoch - 1) == 0:
            logger.warning(
                "TRAIN.end_epoch %d ends in stage 1, where the decoder does not fit the encoder: "
                "the maps will be poor; end after a later stage of TRAIN.STAGE_EPOCHS",
                cfg.TRAIN.end_epoch,
            )
        network = MutualNetwork(model.cfg)
        arrays = random_arrays(shapes_of(network), cfg.seed)
        for key, value in arrays.items():
            if key.endswith(("enlarge.weight", "fusion.weight")):  # They start as a plain mean.
                value[:] = 1 if "enlarge" in key else 1 / EDGE_BLOCKS
            elif ".head" in key:
                value *= 0.1
        if source and source.record:
            arrays = keep_what_fits(arrays, source)
        elif source:
            arrays |= below("backbone", network.backbone.imagenet_arrays(source))
        return model, arrays

    @classmethod
    def demo_data(cls, out_dir: Path) -> dict[str, Any]:
        folder = out_dir / "blobs"
        write_blobs(folder, {"train": 200, "test": 60})
        return {"dataset.dataset_path": str(folder), "dataset.edge_path": str(folder / "edges")}

    @classmethod
    def side_sets(cls, cfg: EasyDict) -> list[IMDB]:
        if not cls(cfg).cfg.network.EDGES:
            return []
        if not cfg.dataset.edge_path:
            raise ConfigError(
                f"{cfg.name}: dataset.edge_path is empty, and the edge modules train on it; give "
                "BSDS500's folder, or set network.EDGES to false"
            )
        names = IMDB.split_sets(cfg.dataset.edge_set)
        return [require_labelled(Bsds500.from_config(cfg, name)) for name in names]

    @cached_property
    def _edge_entries(self) -> list[Entry]:
        return self.train_entries(self.side_sets(self.cfg))

    def stage(self, epoch: int) -> int:
        """Return 0, 1 or 2: the encoder alone, the decoder, or the encoder under the decoder.

        Joint training has the one stage 0.
        """
        if self.cfg.TRAIN.JOINT:
            return 0
        ends = np.cumsum(self.cfg.TRAIN.STAGE_EPOCHS)
        return int(np.searchsorted(ends, epoch % ends[-1], "right"))

    def train_inputs(
        self, entries: Sequence[Entry], step: Step, rng: np.random.RandomState
    ) -> Arrays:
        stage = self.stage(step.epoch)
        columns: dict[str, list[np.ndarray]] = defaultdict(list)
        for imdb, index, *_ in entries:
            inputs = saliency_inputs(imdb[index], self.cfg, rng)
            has_its_edges = self.cfg.TRAIN.JOINT and columns
            if stage == 0 and self._edge_entries and not has_its_edges:
                place = (step.epoch * len(imdb) + index) % len(self._edge_entries)
                partner = self._edge_entries[place]
                inputs |= edge_inputs(partner.imdb[partner.sample], self.cfg, rng)
            for name, array in inputs.items():
                columns[name].append(array)
        shard = {name: np.stack(arrays) for name, arrays in columns.items()}
        return shard | {"phase": np.array(stage), "seed": np.array(rng.randint(1 << 31))}

    def learner(
        self, devices: Sequence[mx.Context], weights: Checkpoint, state: Arrays
    ) -> GluonLearner:
        network = MutualNetwork(self.cfg)
        train = self.cfg.TRAIN
        phases = [joint_phase(network, train)] if train.JOINT else staged_phases(network, train)
        return GluonLearner(self.cfg, network, phases, devices, weights, state)

    def graph(self, weights: Checkpoint) -> Graph:
        network = MutualNetwork(self.cfg)

        def trace(data: mx.sym.Symbol) -> dict[str, mx.sym.Symbol]:
            *stages, saliency = network.decoder_maps(data)
            logits = {"saliency": saliency, **dict(zip(STAGES, stages, strict=True))}
            if self.cfg.TEST.maps and self.cfg.network.CONTOURS:
                logits["contour"] = stages[-1]
            if self.cfg.TEST.maps and self.cfg.network.EDGES:
                logits["edges"] = network.edge_maps(data)[-1]
            return {name: one.sigmoid() for name, one in logits.items()}

        return image_graph(network, trace, [self.cfg.SIZE] * 2, weights)
