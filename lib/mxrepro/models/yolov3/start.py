"""The weights that a new YOLOv3 run starts from."""

import math
import re

from easydict import EasyDict

from mxrepro.checkpoint.file import Checkpoint
from mxrepro.core.first_weights import below, keep_what_fits, random_arrays
from mxrepro.core.gluon_blocks import shapes_of
from mxrepro.models.yolov3.convert import darknet_arrays, float_count, gluoncv_arrays
from mxrepro.models.yolov3.layers import anchors_of, heads_of, with_heads_for
from mxrepro.models.yolov3.network import YoloNetwork
from mxrepro.structures import Arrays
from mxrepro.weights.darknet import FLOATS

# The objectness and class probabilities of a new head.
_PRIOR = 0.01


def style_of(weights: Checkpoint | None) -> str:
    """Return the `network.STYLE` that the starting weights need."""
    if weights and weights.record:
        return weights.record.settings["network"]["STYLE"]
    if weights and FLOATS not in weights.arrays:
        return "gluoncv"
    return "darknet"


def _darknet_start(cfg: EasyDict, network: YoloNetwork, source: Checkpoint) -> Arrays:
    """Return the arrays of a backbone such as `darknet53.conv.74`, or of a whole detector."""
    layers = network.layers
    match = re.search(r"\.conv\.(\d+)$", source.path.name)
    if match and int(match[1]) < len(layers):
        backbone = layers[: max(int(match[1]), 1)]
        return darknet_arrays(source, backbone, f"the start of {cfg.name}'s network")
    # The detector may have other classes. Their number shows in the file's length.
    anchors = anchors_of(layers)
    without_classes = float_count(with_heads_for(layers, 0, anchors))
    per_class = float_count(with_heads_for(layers, 1, anchors)) - without_classes
    classes = max((len(source.arrays[FLOATS]) - without_classes) // per_class, 1)
    return darknet_arrays(source, with_heads_for(layers, classes, anchors), f"{cfg.name}'s network")


def first_weights(cfg: EasyDict, network: YoloNetwork, source: Checkpoint | None) -> Arrays:
    """Return random weights, overwritten by those of `source`: a backbone or a detector."""
    arrays = random_arrays(shapes_of(network), cfg.seed)
    head_names = tuple(f"conv{head.layer}." for head in heads_of(network.layers))
    for name in head_names:
        # Nearly every anchor is background: starting there spares the first updates a huge loss.
        arrays[f"arg:{name}weight"] *= 0.1
        if f"arg:{name}bias" in arrays:
            arrays[f"arg:{name}bias"].reshape(-1, network.fields)[:, 4:] = math.log(_PRIOR)

    if source is None:
        # Residual branches start small, so that a deep network first learns as a shallow one.
        for index, layer in enumerate(network.layers):
            last_scale = f"arg:bn{index - 1}.gamma"
            if layer.kind == "shortcut" and last_scale in arrays:
                arrays[last_scale] *= 0.1
        return arrays
    if source.record:
        same_classes = source.record.classes == cfg.dataset.classes
        return keep_what_fits(arrays, source, () if same_classes else head_names)
    if network.backbone:
        return arrays | below("backbone", network.backbone.imagenet_arrays(source))

    is_darknet = FLOATS in source.arrays
    loaded = _darknet_start(cfg, network, source) if is_darknet else gluoncv_arrays(source)
    replaced = {key: value for key, value in arrays.items() if key in loaded} or arrays
    return arrays | keep_what_fits(replaced, Checkpoint(source.path, loaded, None))
