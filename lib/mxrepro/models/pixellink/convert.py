"""Converting the authors' TensorFlow checkpoints."""

import re
from typing import Any

from mxrepro.checkpoint.file import Checkpoint, adopted
from mxrepro.config import load_config
from mxrepro.errors import WeightsError
from mxrepro.structures import Arrays

_AVERAGE = "/ExponentialMovingAverage"
# An optional scope, the layer and the kind, such as pixel_cls/score_from_fc7/weights.
_VARIABLE = re.compile(r"(?:(\w+)/)?(?:score_from_)?(\w+)/(weights|biases)")


def _renamed(variables: Arrays) -> Arrays:
    """Return the kernels and biases under our keys. A moving average replaces its variable."""
    arrays = {}
    for name in sorted({name.removesuffix(_AVERAGE) for name in variables}):
        match = _VARIABLE.fullmatch(name)
        if not match:
            continue
        scope, layer, kind = match.groups("")
        if scope.startswith("conv"):
            layer = f"backbone.{layer}"
        elif scope and not layer.startswith("pixel_"):
            layer = f"{scope}_{layer}"
        value = variables.get(name + _AVERAGE, variables.get(name))
        assert value is not None
        if value.ndim == 4:
            value = value.transpose(3, 2, 0, 1)  # From (H, W, in, out) to (out, in, H, W).
        arrays[f"arg:{layer}.{'weight' if kind == 'weights' else 'bias'}"] = value
    return arrays


def adopt_authors(weights: Checkpoint) -> Checkpoint | None:
    """Return the authors' checkpoint as ours. Its variables' names tell the variant."""
    if weights.record or not any("pixel_link" in name for name in weights.arrays):
        return None
    arrays = _renamed(weights.arrays)
    if "arg:backbone.conv1_1.bias" not in arrays:
        raise WeightsError(f"{weights.path}: has no conv1/conv1_1; give the authors' VGG-16 model")
    settings: dict[str, Any] = {
        "name": weights.path.stem,
        "network.PIXELS": "original",
        "network.WIDTH": len(arrays["arg:backbone.conv1_1.bias"]),
        "network.STRIDE": 2 if any("_conv2_2." in key for key in arrays) else 4,
    }
    if "arg:feature_fuse_fc7.bias" in arrays:
        settings["network.FUSION"] = "features"
        settings["network.FUSION_CHANNELS"] = len(arrays["arg:feature_fuse_fc7.bias"])
    return adopted(weights.path, arrays, load_config("pixellink/vgg16_4s_ic15", settings))
