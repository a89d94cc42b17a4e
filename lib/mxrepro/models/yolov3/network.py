"""A list of Darknet layers as a Gluon block."""

from collections.abc import Sequence
from typing import Any

from mxnet.gluon import HybridBlock, nn
from mxnet.symbol import Symbol

from mxrepro.models.yolov3.layers import Layer, feature_maps


def _activate(F: Any, x: Symbol, name: str) -> Symbol:
    if name == "leaky":
        return F.LeakyReLU(x, act_type="leaky", slope=0.1)
    if name == "relu":
        return F.Activation(x, "relu")
    if name == "logistic":
        return F.Activation(x, "sigmoid")
    if name == "swish":
        return x * F.Activation(x, "sigmoid")
    if name == "mish":
        return x * F.Activation(F.Activation(x, "softrelu"), "tanh")
    return x


def _max_pool(F: Any, x: Symbol, size: int, stride: int) -> Symbol:
    """Darknet pads by size - 1 in all, the smaller half before. Sides are multiples of `stride`."""
    pad = (size - 1) // 2
    extra = size - stride - 2 * pad
    if extra > 0:
        x = F.pad(x, mode="edge", pad_width=(0, 0, 0, 0, 0, extra, 0, extra))
    return F.Pooling(
        x, kernel=(size, size), stride=(stride, stride), pad=(pad, pad), pool_type="max"
    )


class YoloNetwork(HybridBlock):
    """Maps (B, 3, H, W) to (B, slots, 5 + classes): tx, ty, tw, th, objectness, classes.

    A slot is an anchor position. Slots run over the heads, then their anchors, rows and
    columns. Layer n has the parameters `conv<n>` and `bn<n>`, numbered as in a cfg file.
    """

    def __init__(self, layers: Sequence[Layer], classes: int, backbone: HybridBlock | None) -> None:
        super().__init__()
        self.layers = tuple(layers)
        self.fields = 5 + classes
        self.backbone = backbone
        self._maps = feature_maps(layers)
        for index, layer in enumerate(layers):
            if layer.kind != "convolutional":
                continue
            conv = nn.Conv2D(
                layer.filters,
                kernel_size=layer.size,
                strides=layer.stride,
                padding=layer.size // 2,
                groups=layer.groups,
                use_bias=not layer.batch_norm,
                in_channels=self._maps[index - 1].channels,
            )
            setattr(self, f"conv{index}", conv)
            if layer.batch_norm:
                setattr(self, f"bn{index}", nn.BatchNorm(in_channels=layer.filters))

    def _route(self, F: Any, layer: Layer, outputs: Sequence[Symbol]) -> Symbol:
        parts = []
        for source in layer.sources:
            part = outputs[source]
            if layer.groups > 1:
                channels = self._maps[source].channels // layer.groups
                begin = layer.group_id * channels
                part = part.slice_axis(axis=1, begin=begin, end=begin + channels)
            parts.append(part)
        return F.concat(*parts, dim=1) if len(parts) > 1 else parts[0]

    def hybrid_forward(self, F: Any, x: Symbol) -> Symbol:
        outputs = []
        if self.backbone:
            outputs = list(self.backbone(x))
            x = outputs[-1]
        heads = []
        for index in range(len(outputs), len(self.layers)):
            layer = self.layers[index]
            if layer.kind == "convolutional":
                x = getattr(self, f"conv{index}")(x)
                if layer.batch_norm:
                    x = getattr(self, f"bn{index}")(x)
            elif layer.kind == "shortcut":
                for source in layer.sources:
                    x = x + outputs[source]
            elif layer.kind == "route":
                x = self._route(F, layer, outputs)
            elif layer.kind == "upsample":
                x = F.UpSampling(x, scale=layer.stride, sample_type="nearest")
            elif layer.kind == "maxpool":
                x = _max_pool(F, x, layer.size, layer.stride)
            elif layer.kind == "dropout":
                x = F.Dropout(x, layer.probability)
            elif layer.kind == "yolo":
                by_anchor = x.reshape((0, len(layer.anchors) // 2, self.fields, -1))
                heads.append(by_anchor.transpose((0, 1, 3, 2)).reshape((0, -1, self.fields)))
            x = _activate(F, x, layer.activation)
            outputs.append(x)
        return F.concat(*heads, dim=1)
