"""ResNets saved by timm or torchvision, under the layer names of the Caffe release."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from mxrepro.errors import WeightsError
from mxrepro.structures import Arrays
from mxrepro.utils.files import read_bytes
from mxrepro.utils.params_file import MAX_BYTES

# ImageNet's statistics in pixel values: the means as a recipe has them, in B, G, R order.
PIXEL_MEANS = (103.53, 116.28, 123.675)
_RGB_STDS = np.array([58.395, 57.12, 57.375])
_NORM = {
    "weight": "arg:{}_gamma",
    "bias": "arg:{}_beta",
    "running_mean": "aux:{}_moving_mean",
    "running_var": "aux:{}_moving_var",
}
# Hugging Face's DETR holds a timm ResNet that was fine-tuned on COCO.
_DETR_BACKBONE = "model.backbone.conv_encoder.model."
_LAYER = re.compile(r"layer([1-4])\.(\d+)\.(?:(conv|bn)([123])|downsample\.([01]))")


def read_safetensors(path: Path) -> Arrays:
    """Return a file's tensors by name. Of a DETR, return only its backbone, under timm's names."""
    try:
        tensors = safetensors.numpy.load(read_bytes(path, MAX_BYTES, WeightsError))
    except (safetensors.SafetensorError, KeyError, TypeError) as cause:
        raise WeightsError(
            f"{path}: cut short, or not a safetensors file of float32 or float16 ({cause}); "
            "download it again"
        ) from cause
    backbone = {
        name.removeprefix(_DETR_BACKBONE): tensor
        for name, tensor in tensors.items()
        if name.startswith(_DETR_BACKBONE)
    }
    return backbone or tensors


def convert_resnet(
    tensors: Arrays, units: Callable[[int], Sequence[str]], source: object
) -> Arrays:
    """Return the backbone of a timm ResNet, for pixel values 0 to 255 less `PIXEL_MEANS`.

    `units(stage)` names the units of stages 2 to 5. The classifier is left out.
    """
    arrays = {}
    for name, tensor in tensors.items():
        layer, _, kind = name.rpartition(".")
        if layer == "fc" or kind == "num_batches_tracked":
            continue
        target = _caffe_name(layer, units)
        if target is None or kind not in _NORM:
            raise WeightsError(
                f"{source}: the network has no place for {name}; give a plain timm ResNet of the "
                "depth that symbol names"
            )
        key = _NORM[kind].format(target) if target.startswith("bn") else f"arg:{target}_{kind}"
        arrays[key] = tensor.astype(np.float32)
    stem = arrays.get("arg:conv1_weight")
    if stem is not None and stem.shape[1:2] == (3,):
        arrays["arg:conv1_weight"] = (stem / _RGB_STDS[:, None, None]).astype(np.float32)
    return arrays


def _caffe_name(layer: str, units: Callable[[int], Sequence[str]]) -> str | None:
    found = _LAYER.fullmatch(layer)
    if not found:
        return {"conv1": "conv1", "bn1": "bn_conv1"}.get(layer)
    stage, index, kind, position, shortcut = found.groups()
    names = units(int(stage) + 1)
    if int(index) >= len(names):
        return None
    prefix = "res" if kind == "conv" or shortcut == "0" else "bn"
    branch = "1" if shortcut else "2" + "abc"[int(position) - 1]
    return f"{prefix}{names[int(index)]}_branch{branch}"
