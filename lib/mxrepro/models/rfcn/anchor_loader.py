"""The two-stage detectors' training data as an MXNet iterator, for a stock `Module.fit`."""

from collections.abc import Iterator

import mxnet as mx
import numpy as np
from easydict import EasyDict

from mxrepro.core.loader import TrainLoader
from mxrepro.core.optimizers import unfrozen
from mxrepro.dataset import open_training_sets
from mxrepro.dataset.checking import require_labelled, require_sound
from mxrepro.errors import ConfigError
from mxrepro.models.rfcn.inputs import training_inputs
from mxrepro.models.rfcn.model import RFCN
from mxrepro.registry import model_of
from mxrepro.structures import Arrays, Sample

# A Module follows a change of the data's shapes but not of a label's alone, so `gt_boxes` is data.
DATA_NAMES = ("data", "im_info", "gt_boxes")
LABEL_NAMES = ("label", "bbox_target", "bbox_weight")


class _DenseTargets(RFCN):
    """It gives targets for all anchors, as the graph of `get_symbol` reads them."""

    def shard(self, sample: Sample, mirrored: bool, rng: np.random.RandomState) -> Arrays:
        inputs = training_inputs(sample, self.cfg, rng, mirrored)
        return inputs | self.anchor_targets(inputs, rng) | {"gt_boxes": inputs["gt_boxes"][None]}


class AnchorLoader(mx.io.DataIter):
    """Yields one augmented image a batch, with its ground truth and its anchors' targets.

    It also holds what else a Module needs of the recipe: the training `symbol`, the first weights
    as `arg_params` and `aux_params`, and `fixed_param_names`.
    """

    data_names = DATA_NAMES
    label_names = LABEL_NAMES

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__(batch_size=1)
        if model_of(cfg.symbol) != "rfcn":
            raise ConfigError(f"{cfg.name}: {cfg.symbol} has no RPN; give a two-stage detector")
        sets = [require_labelled(imdb) for imdb in open_training_sets(cfg)]
        require_sound(sets)
        model, weights = _DenseTargets.start(cfg, sets)
        assert isinstance(model, RFCN)
        model.cfg.gpus = ""
        model.cfg.TRAIN.BATCH_IMAGES = 1
        self.cfg = model.cfg
        self.symbol = model.builder.get_symbol(self.cfg, is_train=True)
        self.arg_params = _of_kind(weights, "arg:")
        self.aux_params = _of_kind(weights, "aux:")
        self.fixed_param_names = sorted({*self.arg_params} - {*unfrozen(cfg, self.arg_params)})

        self._loader = TrainLoader(model, model.train_entries(sets))
        self._epoch = 0
        self._batches = self._epoch_batches()
        first = next(self._epoch_batches())
        self.provide_data = first.provide_data
        self.provide_label = first.provide_label

    def __len__(self) -> int:
        return self._loader.updates

    def _epoch_batches(self) -> Iterator[mx.io.DataBatch]:
        for (shard,) in self._loader.epoch(self._epoch):
            yield mx.io.DataBatch(
                data=[mx.nd.array(shard[name]) for name in DATA_NAMES],
                label=[mx.nd.array(shard[name]) for name in LABEL_NAMES],
                pad=0,
                provide_data=[mx.io.DataDesc(name, shard[name].shape) for name in DATA_NAMES],
                provide_label=[mx.io.DataDesc(name, shard[name].shape) for name in LABEL_NAMES],
            )

    def next(self) -> mx.io.DataBatch:
        return next(self._batches)

    def reset(self) -> None:
        """Begin the next epoch, in a new order."""
        self._epoch += 1
        self._batches = self._epoch_batches()


def _of_kind(weights: Arrays, prefix: str) -> dict[str, mx.nd.NDArray]:
    keys = [key for key in weights if key.startswith(prefix)]
    return {key.removeprefix(prefix): mx.nd.array(weights[key]) for key in keys}
