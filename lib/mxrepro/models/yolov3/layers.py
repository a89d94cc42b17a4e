"""A YOLO network as Darknet sees it: a list of layers, each fed by earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

# Width and height in input pixels, from stride 8 to stride 32.
PAPER_ANCHORS = (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)
DARKNET53_LAYERS = 75
# The strides of the backbone's feature maps that the pyramid reads.
TAP_STRIDES = (8, 16, 32)


@dataclass(frozen=True)
class Layer:
    """`kind` is the name of a cfg section, or `feature` for a map of a backbone outside the list.

    `sources` are the indices of a shortcut's or a route's inputs. A route splits the channels
    of each input into `groups` equal parts, and passes on the part `group_id`.
    """

    kind: str
    filters: int = 0
    size: int = 1
    stride: int = 1
    groups: int = 1
    batch_norm: bool = False
    activation: str = "linear"
    sources: tuple[int, ...] = ()
    group_id: int = 0
    anchors: tuple[float, ...] = ()
    scale_xy: float = 1
    probability: float = 0


class FeatureMap(NamedTuple):
    """A layer's output. `stride` is the number of input pixels along the side of one cell."""

    channels: int
    stride: float


class Head(NamedTuple):
    """`layer` is the index of the convolution that predicts for the (A, 2) `anchors`."""

    layer: int
    stride: int
    anchors: np.ndarray
    scale_xy: float


def feature_maps(layers: Sequence[Layer]) -> list[FeatureMap]:
    """Return each layer's output and then the image, so that index -1 is the input of layer 0."""
    maps = [FeatureMap(3, 1)] * (len(layers) + 1)
    for index, layer in enumerate(layers):
        previous = maps[index - 1]
        if layer.kind == "feature":
            maps[index] = FeatureMap(layer.filters, layer.stride)
        elif layer.kind == "route":
            channels = sum(maps[source].channels for source in layer.sources) // layer.groups
            maps[index] = FeatureMap(channels, maps[layer.sources[0]].stride)
        elif layer.kind == "upsample":
            maps[index] = FeatureMap(previous.channels, previous.stride / layer.stride)
        else:
            channels = layer.filters or previous.channels
            maps[index] = FeatureMap(channels, previous.stride * layer.stride)
    return maps


def heads_of(layers: Sequence[Layer]) -> list[Head]:
    maps = feature_maps(layers)
    heads = []
    for index, layer in enumerate(layers):
        if layer.kind == "yolo":
            anchors = np.reshape(layer.anchors, (-1, 2))
            heads.append(Head(index - 1, int(maps[index].stride), anchors, layer.scale_xy))
    return heads


def backbone_length(layers: Sequence[Layer]) -> int:
    """A cfg marks no backbone: it ends at the last shortcut, or where the map gets smallest."""
    strides = [feature_map.stride for feature_map in feature_maps(layers)]
    shortcuts = [index for index, layer in enumerate(layers) if layer.kind == "shortcut"]
    return max([strides.index(max(strides)), *shortcuts]) + 1


def anchors_of(layers: Sequence[Layer]) -> list[float]:
    """Return all anchors' widths and heights, finest scale first."""
    heads = sorted(heads_of(layers), key=lambda head: head.stride)
    return [float(side) for head in heads for side in head.anchors.flat]


def with_heads_for(layers: Sequence[Layer], classes: int, anchors: Sequence[float]) -> list[Layer]:
    """Return the network for another number of classes, and `anchors` as in `anchors_of`."""
    changed = list(layers)
    start = 0
    for head in sorted(heads_of(layers), key=lambda head: head.stride):
        end = start + head.anchors.size
        changed[head.layer] = replace(layers[head.layer], filters=len(head.anchors) * (5 + classes))
        changed[head.layer + 1] = replace(layers[head.layer + 1], anchors=tuple(anchors[start:end]))
        start = end
    return changed


def _conv_bn_leaky(size: int, filters: int, stride: int = 1) -> Layer:
    return Layer("convolutional", filters, size, stride, batch_norm=True, activation="leaky")


def darknet53(width: int) -> tuple[list[Layer], list[int]]:
    """Return the backbone, and the indices of its feature maps at strides 8, 16 and 32."""
    layers = [_conv_bn_leaky(3, width)]
    stage_ends = []
    for residual_blocks in (1, 2, 8, 8, 4):
        layers.append(_conv_bn_leaky(3, 2 * width, stride=2))
        for _ in range(residual_blocks):
            shortcut = Layer("shortcut", sources=(len(layers) - 1,))
            layers += [_conv_bn_leaky(1, width), _conv_bn_leaky(3, 2 * width), shortcut]
        stage_ends.append(len(layers) - 1)
        width *= 2
    return layers, stage_ends[-3:]


def external_backbone(channels: Sequence[int]) -> tuple[list[Layer], list[int]]:
    """Return the same as `darknet53`, for another backbone whose feature maps have `channels`."""
    shapes = zip(channels, TAP_STRIDES, strict=True)
    return [Layer("feature", filters, stride=stride) for filters, stride in shapes], [0, 1, 2]


def with_pyramid(
    backbone: Sequence[Layer], features: Sequence[int], widths: Sequence[int], depth: int = 3
) -> list[Layer]:
    """Add the feature pyramid and heads for COCO. `widths` start at the coarsest scale."""
    layers = list(backbone)
    for scale, width in zip((2, 1, 0), widths, strict=True):
        if scale < 2:
            # Go back to before the coarser head, enlarge that map and join the backbone's to it.
            layers.append(Layer("route", sources=(len(layers) - 4,)))
            layers += [_conv_bn_leaky(1, width), Layer("upsample", stride=2)]
            layers.append(Layer("route", sources=(len(layers) - 1, features[scale])))
        layers += [_conv_bn_leaky(1, width), _conv_bn_leaky(3, 2 * width)] * depth
        anchors = PAPER_ANCHORS[6 * scale : 6 * scale + 6]
        layers += [Layer("convolutional", 3 * (5 + 80)), Layer("yolo", anchors=anchors)]
    return layers
