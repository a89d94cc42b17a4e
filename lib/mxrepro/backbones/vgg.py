"""VGG-16's thirteen convolutions."""

import mxnet as mx
from mxnet.gluon import HybridBlock, nn

from mxrepro.checkpoint.file import Checkpoint
from mxrepro.errors import WeightsError
from mxrepro.structures import Arrays

DEPTHS = (2, 2, 3, 3, 3)


class VGG16(HybridBlock):
    """Layers `conv1_1` to `conv5_3`, `width` wide at first. Its pooling rounds up."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.channels = [width * factor for factor in (1, 2, 4, 8, 8)]
        before = 3
        for block, (depth, channels) in enumerate(zip(DEPTHS, self.channels, strict=True), 1):
            for layer in range(1, depth + 1):
                conv = nn.Conv2D(channels, 3, padding=1, in_channels=before, activation="relu")
                setattr(self, f"conv{block}_{layer}", conv)
                before = channels

    def blocks(self, x: mx.sym.Symbol) -> list[list[mx.sym.Symbol]]:
        """Return the output of each convolution in each of the five blocks."""
        maps = []
        for block, depth in enumerate(DEPTHS, 1):
            if block > 1:
                x = halve(x)
            outputs = []
            for number in range(1, depth + 1):
                x = getattr(self, f"conv{block}_{number}")(x)
                outputs.append(x)
            maps.append(outputs)
        return maps

    def imagenet_arrays(self, weights: Checkpoint) -> Arrays:
        """Return our arrays, by path, from the `features.<n>` of timm's or GluonCV's file."""
        found = {}
        number = 0
        for block, depth in enumerate(DEPTHS, 1):
            for layer in range(1, depth + 1):
                for kind in ("weight", "bias"):
                    path = f"conv{block}_{layer}.{kind}"
                    name = f"features.{number}.{kind}"
                    shape = getattr(getattr(self, f"conv{block}_{layer}"), kind).shape
                    if name not in weights.arrays or weights.arrays[name].shape != shape:
                        raise WeightsError(
                            f"{weights.path}: has no {name} of shape {shape}; give a VGG-16 "
                            "without batch norm, such as timm/vgg16.tv_in1k, with network.WIDTH 64"
                        )
                    found[path] = weights.arrays[name]
                number += 2
            number += 1
        return found


def halve(x: mx.sym.Symbol) -> mx.sym.Symbol:
    return mx.sym.Pooling(
        x, kernel=(2, 2), stride=(2, 2), pool_type="max", pooling_convention="full"
    )
