"""Converting Darknet's and GluonCV's weights to ours, and ours to Darknet's files."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mxrepro.checkpoint.file import Checkpoint, adopted
from mxrepro.config import config_from_settings
from mxrepro.config.schema import standard_classes
from mxrepro.dataset.darknet import read_names
from mxrepro.errors import WeightsError
from mxrepro.models.yolov3.cfg_file import Network, format_cfg, read_cfg
from mxrepro.models.yolov3.layers import (
    DARKNET53_LAYERS,
    Layer,
    anchors_of,
    darknet53,
    feature_maps,
    with_pyramid,
)
from mxrepro.structures import Arrays, Shapes
from mxrepro.utils.files import write_text
from mxrepro.utils.image import Scaling
from mxrepro.utils.names import class_key
from mxrepro.weights.darknet import FLOATS, is_from_fork, write_floats

logger = logging.getLogger(__name__)

# In the order of a `.weights` file.
_BN_KEYS = ("arg:bn{}.beta", "arg:bn{}.gamma", "aux:bn{}.running_mean", "aux:bn{}.running_var")
# GluonCV's detector has this array, and its backbone does not.
_GLUONCV_HEAD = "yolo_outputs.0.prediction.bias"
_GLUONCV_SETTINGS = {
    "network.STYLE": "gluoncv",
    "TEST.RESIZE": "stretch",
    "TEST.score_thresh": 0.01,
    "TEST.PRE_NMS_TOP_N": 400,
    "TEST.max_per_image": 100,
}
_COCO_SETTINGS = {
    "dataset.dataset": "coco",
    "dataset.dataset_path": "./data/coco",
    "dataset.image_set": "train2017",
    "dataset.test_image_set": "val2017",
}


class _Detector(NamedTuple):
    arrays: Arrays
    classes: int
    settings: dict[str, Any]


def _darknet_shapes(layers: Sequence[Layer]) -> Shapes:
    """Return the keys and shapes of the arrays in a `.weights` file, in its order."""
    maps = feature_maps(layers)
    shapes: dict[str, tuple[int, ...]] = {}
    for index, layer in enumerate(layers):
        if layer.kind != "convolutional":
            continue
        for key in _BN_KEYS if layer.batch_norm else ["arg:conv{}.bias"]:
            shapes[key.format(index)] = (layer.filters,)
        inputs = maps[index - 1].channels // layer.groups
        shapes[f"arg:conv{index}.weight"] = (layer.filters, inputs, layer.size, layer.size)
    return shapes


def float_count(layers: Sequence[Layer]) -> int:
    return sum(map(math.prod, _darknet_shapes(layers).values()))


def darknet_arrays(weights: Checkpoint, layers: Sequence[Layer], cfg_name: object) -> Arrays:
    """Cut up the values of a `.weights` file, which must be exactly those of `layers`."""
    floats = weights.arrays[FLOATS]
    shapes = _darknet_shapes(layers)
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    if len(floats) != ends[-1]:
        raise WeightsError(
            f"{weights.path}: holds {len(floats):,} values, and {cfg_name} needs {ends[-1]:,}; it "
            "is cut short or another network's: download it again, or give its cfg as network.CFG"
        )
    parts = zip(shapes.items(), np.split(floats, ends[:-1]), strict=True)
    return {key: part.reshape(shape) for (key, shape), part in parts}


def _file_beside(weights: Path, suffix: str) -> Path | None:
    """Return `x.cfg` or `x.names` for `x.weights`, or for Darknet's `x_final.weights`."""
    files = {path.name.lower(): path for path in weights.parent.iterdir()}
    stem = weights.stem.lower()
    run_name = re.sub(r"_(final|last|best|\d+)$", "", stem)
    return files.get(stem + suffix) or files.get(run_name + suffix)


def _class_names(weights: Path, count: int, given: Sequence[str] | None) -> Sequence[str]:
    """Return the `given` names, those beside the weights, or VOC's or COCO's by their count."""
    names_file = _file_beside(weights, ".names")
    names = read_names(names_file) if names_file else []
    if given:
        given_keys = [class_key(str(name)) for name in given]
        file_keys = [class_key(name) for name in names]
        if given_keys != file_keys and sorted(given_keys) == sorted(file_keys):
            raise WeightsError(
                f"{names_file}: has the names of dataset.classes in another order; list them in "
                "its order"
            )
        return given
    if names_file:
        if len(names) != count:
            raise WeightsError(
                f"{names_file}: has {len(names)} names, and the network {count} classes; give one "
                "a line"
            )
        return names
    other_files = map(read_names, weights.parent.glob("*.names"))
    candidates = {tuple(names) for names in other_files if len(names) == count}
    if not candidates and count > 1:
        candidates = {tuple(names) for names in standard_classes().values() if len(names) == count}
    if len(candidates) != 1:
        raise WeightsError(
            f"{weights}: has {count} classes; name them, one a line, in {weights.stem}.names"
        )
    return list(candidates.pop())


def _darknet_resize(network: Network, weights: Path) -> str:
    """Return how the Darknet that trained these weights fits an image to its input."""
    if network.resize == "letterbox":
        logger.info("%s: its cfg has letter_box=1, so TEST.RESIZE is letterbox", weights.name)
        return "letterbox"
    if network.resize or is_from_fork(weights):
        logger.info(
            "%s: its %s is of AlexeyAB's Darknet, without letter_box=1, so TEST.RESIZE is stretch",
            weights.name,
            "cfg" if network.resize else "header",
        )
        return "stretch"
    logger.info("%s: is of the original Darknet, so TEST.RESIZE is letterbox", weights.name)
    return "letterbox"


def _darknet_detector(weights: Checkpoint, given: Mapping[str, Any]) -> _Detector:
    cfg_file = given.get("network.CFG") or _file_beside(weights.path, ".cfg")
    if not cfg_file:
        raise WeightsError(
            f"{weights.path}: has no {weights.path.stem}.cfg beside it; put it there, or give "
            "it with --set network.CFG=FILE"
        )
    network = read_cfg(Path(cfg_file).expanduser())
    arrays = darknet_arrays(weights, network.layers, cfg_file)
    settings = {
        "network.LAYERS": format_cfg(network),
        "network.ANCHORS": anchors_of(network.layers),
        "network.STYLE": "darknet",
        "TEST.SIZE": network.size,
    }
    if given.get("TEST.RESIZE", "auto") == "auto":
        settings["TEST.RESIZE"] = _darknet_resize(network, weights.path)
    if network.diou_beta and given.get("TEST.DIOU_BETA", "auto") == "auto":
        logger.info(
            "%s: its cfg has an nms_kind, so TEST.DIOU_BETA is %g",
            weights.path.name,
            network.diou_beta,
        )
    return _Detector(arrays, network.classes, settings)


def _gluoncv_paths(layers: Sequence[Layer], detector: bool) -> dict[int, str]:
    """Return each convolution's path in GluonCV's `yolo3_darknet53`, or in its `darknet53`."""
    convolutions = [index for index, layer in enumerate(layers) if layer.kind == "convolutional"]
    paths = []
    block = 0  # A block is a plain convolution or a residual pair. Each ends with a 3×3 layer.
    for index in convolutions:
        if index >= DARKNET53_LAYERS:
            break
        path = f"features.{block}"
        if detector:
            stage = (block >= 15) + (block >= 24)
            path = f"stages.{stage}.{block - (0, 15, 24)[stage]}"
        ends_block = layers[index].size == 3
        if index > 0 and layers[index].stride == 1:
            path += ".body.1" if ends_block else ".body.0"
        paths.append(path)
        if ends_block:
            block += 1
    if detector:
        for scale in range(3):
            paths += [f"yolo_blocks.{scale}.body.{number}" for number in range(5)]
            paths += [f"yolo_blocks.{scale}.tip", f"yolo_outputs.{scale}.prediction"]
            paths.append(f"transitions.{scale}")
    return dict(zip(convolutions, paths, strict=False))


def gluoncv_names(whole: bool) -> dict[str, str]:
    """Return GluonCV's name for each of our keys, in the `whole` detector or in the backbone."""
    layers = with_pyramid(*darknet53(32), [512, 256, 128])
    names = {}
    for index, path in _gluoncv_paths(layers, whole).items():
        if layers[index].batch_norm:
            names[f"arg:conv{index}.weight"] = f"{path}.0.weight"
            for key in _BN_KEYS:
                names[key.format(index)] = f"{path}.1.{key.partition('.')[2]}"
        else:
            names[f"arg:conv{index}.weight"] = f"{path}.weight"
            names[f"arg:conv{index}.bias"] = f"{path}.bias"
    return names


def gluoncv_arrays(weights: Checkpoint) -> Arrays:
    """Return the arrays of GluonCV's YOLOv3, or of its ImageNet Darknet-53."""
    names = gluoncv_names(whole=_GLUONCV_HEAD in weights.arrays)
    for name in names.values():
        if name not in weights.arrays:
            raise WeightsError(
                f"{weights.path}: has no {name}; give GluonCV's darknet53 or yolo3_darknet53"
            )
    return {key: weights.arrays[name] for key, name in names.items()}


def _gluoncv_detector(weights: Checkpoint) -> _Detector:
    settings = dict(_GLUONCV_SETTINGS)
    names = [f"yolo_outputs.{scale}.anchors" for scale in (2, 1, 0)]
    if all(name in weights.arrays for name in names):
        settings["network.ANCHORS"] = np.hstack([weights.arrays[name].ravel() for name in names])
    classes = len(weights.arrays[_GLUONCV_HEAD]) // 3 - 5
    return _Detector(gluoncv_arrays(weights), classes, settings)


def adopt_detector(weights: Checkpoint, given: Mapping[str, Any]) -> Checkpoint | None:
    """Return a Darknet or GluonCV detector as our checkpoint. `given` are the user's settings."""
    if FLOATS in weights.arrays:
        arrays, classes, settings = _darknet_detector(weights, given)
    elif _GLUONCV_HEAD in weights.arrays:
        arrays, classes, settings = _gluoncv_detector(weights)
    else:
        return None
    settings["symbol"] = "yolov3"
    settings["name"] = weights.path.stem
    settings["dataset.classes"] = _class_names(weights.path, classes, given.get("dataset.classes"))
    if classes == len(standard_classes()["coco"]):
        settings |= _COCO_SETTINGS
    cfg = config_from_settings(settings, weights.path)
    if len(cfg.dataset.classes) != classes:
        raise WeightsError(
            f"{weights.path}: has {classes} classes, and dataset.classes names "
            f"{len(cfg.dataset.classes)}; list the classes that it was trained on"
        )
    return adopted(weights.path, arrays, cfg)


def write_darknet(
    stem: Path, network: Network, arrays: Arrays, names: Sequence[str], scaling: Scaling
) -> None:
    """Write `<stem>.cfg`, `.weights` and `.names`, for inputs of R, G, B over 255."""
    values = [arrays[key] for key in _darknet_shapes(network.layers)]
    means, stds = np.array(scaling, float)
    if means.any():
        # A 1×1 layer in front does the scaling. Folded into the first layer instead, the means
        # would be wrong at its padded border.
        layers = [Layer("convolutional", filters=3)]
        for layer in network.layers:
            layers.append(replace(layer, sources=tuple(index + 1 for index in layer.sources)))
        network = network._replace(layers=layers)
        values = [-means / stds, np.diag(255 / stds), *values]
    write_floats(Path(f"{stem}.weights"), values)
    write_text(Path(f"{stem}.cfg"), format_cfg(network))
    write_text(Path(f"{stem}.names"), "".join(f"{name}\n" for name in names))
