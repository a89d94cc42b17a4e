"""R-FCN's first weights: an ImageNet backbone, a trained detector, or random numbers."""

import logging
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from easydict import EasyDict

from mxrepro.checkpoint.file import fit_arrays, read_checkpoint, without_test_arrays
from mxrepro.core.first_weights import require_same_model
from mxrepro.errors import ConfigError, WeightsError
from mxrepro.structures import BACKGROUND, Arrays, Shapes
from mxrepro.symbols.heads import Head
from mxrepro.symbols.resnet import unit_names
from mxrepro.symbols.two_stage import TwoStageDetector, is_new
from mxrepro.utils.names import class_key
from mxrepro.weights import timm
from mxrepro.weights.sources import locate_weights

logger = logging.getLogger(__name__)


def first_weights(cfg: EasyDict, detector: TwoStageDetector) -> tuple[Arrays, str]:
    """Return the weights that a new run starts from, and the `network.TRUNK` that they need."""
    network = cfg.network
    if not network.pretrained:
        raise ConfigError(
            f"{cfg.name}: network.pretrained is empty; name ImageNet weights, such as "
            f"timm/resnet{detector.depth}.tv_in1k, or ask for 'random'"
        )
    rng = np.random.RandomState(cfg.seed)
    shapes = detector.parameter_shapes(cfg)
    new = detector.new_weights(cfg, shapes, rng)
    backbone_shapes = {key: shape for key, shape in shapes.items() if key not in new}
    if network.pretrained.lower() == "random":
        return _random_backbone(backbone_shapes, rng) | new, network.TRUNK

    path = locate_weights(network.pretrained, network.pretrained_epoch)
    means = network.PIXEL_MEANS
    style = network.TRUNK
    classes = None
    if path.suffix.lower() == ".safetensors":
        units = partial(unit_names, detector.depth)
        arrays = timm.convert_resnet(timm.read_safetensors(path), units, path)
        means = timm.PIXEL_MEANS
        style = "torchvision"
    else:
        checkpoint = read_checkpoint(path)
        require_same_model(checkpoint, cfg)
        arrays = without_test_arrays(checkpoint.arrays)
        if checkpoint.record:
            means = checkpoint.record.settings["network"]["PIXEL_MEANS"]
            style = checkpoint.record.settings["network"]["TRUNK"]
            classes = checkpoint.record.classes
    if network.TRUNK not in ("auto", style):
        raise WeightsError(
            f"{path}: holds a {style} backbone, not {network.TRUNK}; set network.TRUNK to auto"
        )

    backbone = {key: value for key, value in arrays.items() if not is_new(key[4:])}
    backbone = fit_arrays(backbone, backbone_shapes, path)
    _shift_means(backbone, means, network.PIXEL_MEANS)
    logger.info('Starting from "%s"', path)
    if any(key in arrays for key in new):
        _keep_what_fits(new, arrays, classes, cfg, detector.head)
    return backbone | new, style


def _shift_means(backbone: Arrays, trained: Sequence[float], used: Sequence[float]) -> None:
    """Let a backbone take pixels less other B, G, R means. Only the padded border is not exact."""
    shift = np.subtract(trained, used)[::-1]
    moved = backbone["arg:conv1_weight"].sum(axis=(2, 3)) @ shift
    key = "aux:bn_conv1_moving_mean"
    backbone[key] = (backbone[key] + moved).astype(np.float32)


def _keep_what_fits(
    new: Arrays, source: Arrays, classes: list[str] | None, cfg: EasyDict, head: type[Head]
) -> None:
    """Overwrite the `new` layers with a trained detector's. Per-class outputs go by class name."""
    per_class = head.per_class_layers + (() if cfg.CLASS_AGNOSTIC else head.per_box_layers)
    layers = [key[4:].removesuffix("_bias") for key in new if key.endswith("_bias")]
    for layer in layers:
        keys = f"arg:{layer}_weight", f"arg:{layer}_bias"
        if not all(key in source for key in keys):
            logger.warning("%s starts fresh: the weights do not have it", layer)
        elif layer in per_class and classes and classes != cfg.dataset.classes:
            for key in keys:
                kept = _copy_classes(new[key], source[key], cfg.dataset.classes, classes)
            shared = ", ".join(kept[1:]) or "no class"
            logger.warning("%s starts fresh for other classes; it keeps %s", layer, shared)
        elif all(source[key].shape == new[key].shape for key in keys):
            new.update({key: source[key].astype(np.float32) for key in keys})
            logger.info("%s is kept", layer)
        else:
            shapes = source[keys[0]].shape, new[keys[0]].shape
            logger.warning("%s starts fresh: its shape was %s and is now %s", layer, *shapes)


def _copy_classes(fresh: np.ndarray, old: np.ndarray, now: list[str], then: list[str]) -> list[str]:
    """Copy the channels of the classes that both lists have, and return their names."""
    rows = len(fresh) // (len(now) + 1)
    if old.shape != (rows * (len(then) + 1), *fresh.shape[1:]):
        return []
    places = {class_key(name): index for index, name in enumerate([BACKGROUND, *then])}
    kept = []
    for index, name in enumerate([BACKGROUND, *now]):
        place = places.get(class_key(name))
        if place is not None:
            fresh[index * rows : (index + 1) * rows] = old[place * rows : (place + 1) * rows]
            kept.append(name)
    return kept


def _random_backbone(shapes: Shapes, rng: np.random.RandomState) -> Arrays:
    """Return He-normal kernels and batch norms that pass their input on.

    Frozen batch norm does not normalise, so the stem scales the pixels down and each
    residual branch starts small.
    """
    last = "2c" if "arg:res2a_branch2c_weight" in shapes else "2b"
    arrays = {}
    for key, shape in shapes.items():
        if key.endswith("_weight"):
            gain = 0.25 if key.endswith(f"{last}_weight") else 1
            value = rng.normal(0, gain * math.sqrt(2 / math.prod(shape[1:])), shape)
        else:
            value = np.full(shape, key.endswith(("_gamma", "_var")))
        arrays[key] = value.astype(np.float32)
    arrays["aux:bn_conv1_moving_var"] *= 64**2
    return arrays
