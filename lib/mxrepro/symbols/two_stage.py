"""What the two-stage detectors share: their parameters, and how the new ones start."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np
from easydict import EasyDict
from mxnet.symbol import Symbol

from mxrepro.structures import Arrays, Shapes
from mxrepro.symbols.heads import Head
from mxrepro.symbols.resnet import FeatureMap, ResNet

_BACKGROUND_ODDS = 9


def is_new(name: str) -> bool:
    """Tell whether a parameter is one that ImageNet weights lack."""
    return not name.startswith(("conv1", "res", "bn")) or "_offset" in name


class Features(NamedTuple):
    """The feature maps that the two stages read, finest first."""

    for_rpn: list[FeatureMap]
    for_head: list[FeatureMap]


class TwoStageDetector(ABC):
    """A network for one image at a time. A recipe's `symbol` is the name of a subclass."""

    depth: int
    deformable = False
    head: type[Head]
    rpn_layer: str
    rpn_strides: tuple[int, ...]
    sym: Symbol

    @abstractmethod
    def get_symbol(self, cfg: EasyDict, is_train: bool = True, sparse_rpn: bool = False) -> Symbol:
        """Return the graph, with the inputs and outputs that it has in Deformable-ConvNets."""

    def resnet(self, cfg: EasyDict) -> ResNet:
        return ResNet(self.depth, cfg.network.WIDTH, caffe=cfg.network.TRUNK != "torchvision")

    def parameter_shapes(self, cfg: EasyDict) -> Shapes:
        """Return the shape of every array of a checkpoint, under its `arg:` or `aux:` key."""
        symbol = type(self)().get_symbol(cfg, is_train=False)
        inputs = {"data": (1, 3, 224, 224), "im_info": (1, 3)}
        arguments, _, statistics = symbol.infer_shape(**inputs)
        keys = [f"arg:{name}" for name in symbol.list_arguments()]
        keys += [f"aux:{name}" for name in symbol.list_auxiliary_states()]
        shapes = zip(keys, arguments + statistics, strict=True)
        return {key: shape for key, shape in shapes if key[4:] not in inputs}

    def new_weights(self, cfg: EasyDict, shapes: Shapes, rng: np.random.RandomState) -> Arrays:
        """Return starting values for those of `shapes` that ImageNet weights lack.

        From the original's start, the quickest way to learn that most RoIs are background is
        to make the backbone's features constant, and a short run never recovers. `HEAD_INIT: fast`
        starts with that prior, and with hidden layers that keep the scale of their input.
        """
        fast = cfg.network.HEAD_INIT == "fast"
        arrays = {}
        for key, shape in shapes.items():
            layer, _, kind = key[4:].rpartition("_")
            if not is_new(key[4:]):
                continue
            if kind == "bias" or "offset" in layer:
                arrays[key] = np.zeros(shape, np.float32)
                continue
            std = 0.01
            if fast and layer in (self.rpn_layer, *self.head.hidden_layers):
                std = math.sqrt(2 / math.prod(shape[1:]))
            elif fast and layer.startswith("fpn_"):  # No ReLU follows these.
                std = math.sqrt(1 / math.prod(shape[1:]))
            arrays[key] = rng.normal(0, std, shape).astype(np.float32)
        if fast:
            prior = math.log(_BACKGROUND_ODDS * (cfg.dataset.NUM_CLASSES - 1))
            arrays[f"arg:{self.head.class_layer}_bias"][: self.head.outputs_each] = prior
        return arrays

    def init_weight(
        self, cfg: EasyDict, arg_params: dict[str, Any], aux_params: dict[str, Any]
    ) -> None:
        """Put fresh RPN, head and offset layers into `arg_params`, drawn from `cfg.seed`."""
        rng = np.random.RandomState(cfg.seed)
        for key, value in self.new_weights(cfg, self.parameter_shapes(cfg), rng).items():
            arg_params[key[4:]] = mx.nd.array(value)
