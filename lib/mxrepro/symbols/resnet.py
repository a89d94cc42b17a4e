"""ResNet-18, -50 and -101, with the layer names of the Caffe release and frozen batch norm.

Each detector chooses its stages' strides and dilations, in its own `backbone` method.
"""

from collections.abc import Collection
from dataclasses import dataclass
from string import ascii_lowercase
from typing import NamedTuple

import mxnet as mx
from mxnet.symbol import Symbol

UNITS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
OFFSET_GROUPS = 4


class FeatureMap(NamedTuple):
    """`data` is (1, C, H, W). Each of its cells covers `stride` pixels of the input."""

    data: Symbol
    stride: int


def unit_names(depth: int, stage: int) -> list[str]:
    """Return the names of the units of stage 2 to 5, such as 3a, 3b1, 3b2, 3b3."""
    count = UNITS[depth][stage - 2]
    if depth == 101 and stage in (3, 4):
        return [f"{stage}a", *(f"{stage}b{index}" for index in range(1, count))]
    return [f"{stage}{letter}" for letter in ascii_lowercase[:count]]


def relu(data: Symbol, name: str) -> Symbol:
    return mx.sym.Activation(data, name=f"{name}_relu", act_type="relu")


def conv_bn(
    data: Symbol,
    name: str,
    width: int,
    kernel: int,
    stride: int = 1,
    dilation: int = 1,
    deformable: bool = False,
) -> Symbol:
    """A convolution to `width` channels, padded to keep the map's size, and its batch norm."""
    window = {
        "kernel": (kernel, kernel),
        "stride": (stride, stride),
        "dilate": (dilation, dilation),
        "pad": (dilation * (kernel // 2),) * 2,
    }
    layer = {"name": name, "num_filter": width, "no_bias": True, **window}
    if deformable:
        channels = OFFSET_GROUPS * 2 * kernel**2
        offset = mx.sym.Convolution(
            data, name=f"{name}_offset", num_filter=channels, cudnn_off=dilation > 1, **window
        )
        conv = mx.sym.contrib.DeformableConvolution(
            data, offset, num_deformable_group=OFFSET_GROUPS, **layer
        )
    else:
        conv = mx.sym.Convolution(data, cudnn_off=dilation > 1, **layer)
    norm = "bn_conv1" if name == "conv1" else name.replace("res", "bn")
    return mx.sym.BatchNorm(conv, name=norm, use_global_stats=True, fix_gamma=False, eps=1e-5)


@dataclass(frozen=True)
class ResNet:
    """`width` is the channels of the stem, and every stage scales with it.

    The `caffe` ResNet has a bottleneck's stride in its first 1×1 convolution, and pools without
    padding. That of torchvision and timm has the stride in the 3×3 convolution, and pads.
    """

    depth: int
    width: int = 64
    caffe: bool = True

    def stem(self, data: Symbol) -> FeatureMap:
        """Map (1, 3, H, W) pixels to stride 4."""
        conv1 = relu(conv_bn(data, "conv1", self.width, 7, stride=2), "conv1")
        pool1 = mx.sym.Pooling(
            conv1,
            name="pool1",
            pool_type="max",
            kernel=(3, 3),
            stride=(2, 2),
            pad=(0, 0) if self.caffe else (1, 1),
            pooling_convention="full" if self.caffe else "valid",
        )
        return FeatureMap(pool1, 4)

    def stage(
        self,
        features: FeatureMap,
        number: int,
        *,
        stride: int,
        dilation: int = 1,
        deformable: Collection[str] = (),
    ) -> FeatureMap:
        """Run stage 2, 3, 4 or 5. In the `deformable` units, `branch2b` learns its offsets."""
        data = features.data
        for unit in unit_names(self.depth, number):
            is_first = unit.endswith("a")
            data = self._unit(data, unit, stride if is_first else 1, dilation, unit in deformable)
        return FeatureMap(data, features.stride * stride)

    def _unit(
        self, data: Symbol, unit: str, stride: int, dilation: int, deformable: bool
    ) -> Symbol:
        """A residual unit: ResNet-18's two 3×3 convolutions, or else a bottleneck."""
        width = self.width * 2 ** (int(unit[0]) - 2)
        is_first = unit.endswith("a")
        name = f"res{unit}_branch2"
        # Dilation makes up for a stride that was removed, so it starts after the convolution which
        # had that stride. That convolution is in the stage's first unit.
        first_dilation = 1 if is_first else dilation
        if self.depth == 18:
            out_width = width
            branch = conv_bn(data, f"{name}a", width, 3, stride, first_dilation)
            branch = relu(branch, f"{name}a")
            branch = conv_bn(branch, f"{name}b", width, 3, 1, dilation, deformable)
        else:
            out_width = 4 * width
            stride_1x1 = stride if self.caffe else 1
            stride_3x3 = 1 if self.caffe else stride
            dilation_3x3 = dilation if self.caffe else first_dilation
            branch = conv_bn(data, f"{name}a", width, 1, stride_1x1)
            branch = relu(branch, f"{name}a")
            branch = conv_bn(branch, f"{name}b", width, 3, stride_3x3, dilation_3x3, deformable)
            branch = relu(branch, f"{name}b")
            branch = conv_bn(branch, f"{name}c", out_width, 1)
        shortcut = data
        if is_first and out_width != self.width:
            shortcut = conv_bn(data, f"res{unit}_branch1", out_width, 1, stride)
        return relu(mx.sym.elemwise_add(shortcut, branch, name=f"res{unit}"), f"res{unit}")

    def map_side(self, side: int, stride: int) -> int:
        """Return the cells that `side` input pixels become in a feature map of `stride`."""
        after_conv1 = (side + 1) // 2
        after_pool1 = after_conv1 // 2 if self.caffe else (after_conv1 + 1) // 2
        return -(-after_pool1 // (stride // 4))
