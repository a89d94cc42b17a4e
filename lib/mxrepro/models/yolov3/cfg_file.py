"""Reading and writing the `.cfg` files of Redmon's Darknet and of AlexeyAB's fork."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from mxrepro.errors import ConfigError, DataError
from mxrepro.models.yolov3.layers import FeatureMap, Layer, feature_maps
from mxrepro.utils.files import MEGABYTE, read_lines

MAX_BYTES = MEGABYTE
MAX_LAYERS = 1000
MAX_WEIGHTS = 500_000_000
ACTIVATIONS = ("leaky", "linear", "relu", "logistic", "mish", "swish")
DEFAULT_BETA_NMS = 0.6
_KINDS = ("convolutional", "shortcut", "route", "upsample", "maxpool", "dropout", "yolo")
_ALIASES = {"conv": "convolutional", "max": "maxpool", "network": "net"}

# Options that steer only Darknet's own training. Any other option might change the output.
_TRAINING_OPTIONS = {
    *("stopbackward", "onlyforward", "learning_rate", "num", "max", "random", "jitter"),
    *("ignore_thresh", "truth_thresh"),
}
_FORK_TRAINING_OPTIONS = {
    *("dont_update", "burnin_update", "train_only_bn", "resize", "max_delta", "show_details"),
    *("iou_loss", "iou_thresh", "iou_thresh_kind", "focal_loss", "label_smooth_eps"),
    *("iou_normalizer", "cls_normalizer", "obj_normalizer", "delta_normalizer"),
    *("counters_per_class", "objectness_smooth"),
    *("dropblock", "dropblock_size_abs", "dropblock_size_rel"),
}
# Options that only the fork reads: those above, those of its layers, and those of its [net].
_FORK_OPTIONS = _FORK_TRAINING_OPTIONS | {
    *("nms_kind", "beta_nms", "group_id"),
    *("letter_box", "mosaic", "mosaic_bound", "mixup", "cutmix", "blur", "gaussian_noise", "flip"),
    *("sgdr_cycle", "sgdr_mult", "learning_rate_min", "ema_alpha", "loss_scale", "resize_step"),
    *("adversarial_lr", "attention", "dynamic_minibatch", "optimized_memory", "use_cuda_graph"),
    *("weights_reject_freq", "equidistant_point", "num_sigmas_reject_badlabels", "try_fix_nan"),
    *("badlabels_rejection_percentage", "max_chart_loss", "show_receptive_field"),
}


class Network(NamedTuple):
    """What a cfg file says. `size` is the input's width and height.

    `resize` is letterbox or stretch. It is empty if nothing in the file is of AlexeyAB's fork.
    `diou_beta` is the exponent of DIoU-NMS, or 0 for suppression by plain IoU.
    """

    layers: list[Layer]
    classes: int
    size: list[int]
    resize: str = ""
    diou_beta: float = 0


class _Section:
    """A `[kind]` with its options. Reading an option removes it, so that unknown ones remain."""

    def __init__(self, kind: str, where: str) -> None:
        self.kind = _ALIASES.get(kind, kind)
        self.where = where
        self.options: dict[str, str] = {}

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.where}: [{self.kind:.40}] {problem}")

    def numbers(self, key: str, default: str = "") -> list[float]:
        text = self.options.pop(key, default)
        try:
            values = [float(field) for field in re.split(r"[\s,]+", text.strip(", "))]
        except ValueError:
            values = [math.nan]
        if not all(abs(value) < 1e6 for value in values):
            raise self.error(f"has {key}={text:.60}; give numbers")
        return values

    def positive(self, key: str, default: float) -> float:
        value, *more = self.numbers(key, str(default))
        if more or value <= 0:
            raise self.error(f"has {key}={value:g}; give one number above 0, such as {default}")
        return value

    def integer(self, key: str, default: int, least: int = 1, most: int = 65536) -> int:
        value, *more = self.numbers(key, str(default))
        if more or value % 1 or not least <= value <= most:
            raise self.error(f"has {key}={value:g}; give one whole number from {least} to {most}")
        return int(value)

    def layer_indices(self, key: str, own_index: int) -> tuple[int, ...]:
        """Return the earlier layers that an option names. Negative numbers count back."""
        indices = tuple(int(n + own_index if n < 0 else n) for n in self.numbers(key))
        if not all(0 <= index < own_index for index in indices):
            raise self.error(
                f"has {key} outside layers 0 to {own_index - 1}; name an earlier layer"
            )
        return indices

    def activation(self, default: str) -> str:
        name = self.options.pop("activation", default)
        if name not in ACTIVATIONS:
            known = ", ".join(ACTIVATIONS)
            raise self.error(f"has the unknown activation {name:.40}; give {known}")
        return name


def _read_sections(lines: Iterable[tuple[int, str]], source: object) -> list[_Section]:
    sections: list[_Section] = []
    for number, line in lines:
        where = f"{source}, line {number}"
        text = re.split("[#;]", line.lower())[0].strip()
        key, equals, value = text.partition("=")
        if text.startswith("["):
            sections.append(_Section(text.strip("[] \t"), where))
        elif sections and equals:
            # As in Darknet, the first of two lines with the same key counts.
            sections[-1].options.setdefault(key.strip(), value.strip(" \t\"'"))
        elif sections and text:
            raise ConfigError(f"{where}: cannot read {line!r:.60}; write [section] or key=value")
    return sections


def _parse_convolution(section: _Section) -> Layer:
    size = section.integer("size", 1, most=31)
    pad = section.integer("pad", 0, least=0)
    padding = section.integer("padding", 0, least=0)
    if size % 2 == 0 or not (pad or padding == size // 2):
        raise section.error(
            f"of size {size} would change the map's size; give an odd one and pad=1"
        )
    return Layer(
        "convolutional",
        filters=section.integer("filters", 1),
        size=size,
        stride=section.integer("stride", 1, most=32),
        groups=section.integer("groups", 1),
        batch_norm=bool(section.integer("batch_normalize", 0, least=0)),
        activation=section.activation("logistic"),
    )


def _parse_yolo(section: _Section) -> Layer:
    sides = section.numbers("anchors")
    all_anchors = range(len(sides) // 2)
    mask = section.numbers("mask") if "mask" in section.options else all_anchors
    if len(sides) % 2 or min(sides) <= 0 or not all(number in all_anchors for number in mask):
        raise section.error(
            "needs anchors as pairs of positive sides, and a mask that indexes them"
        )
    anchors = tuple(sides[2 * int(number) + side] for number in mask for side in (0, 1))
    return Layer("yolo", anchors=anchors, scale_xy=section.positive("scale_x_y", 1))


def _parse_layer(section: _Section, index: int) -> Layer:
    kind = section.kind
    if kind == "convolutional":
        return _parse_convolution(section)
    if kind == "yolo":
        return _parse_yolo(section)
    if kind == "shortcut":
        sources = section.layer_indices("from", index)
        return Layer(kind, sources=sources, activation=section.activation("linear"))
    if kind == "route":
        sources = section.layer_indices("layers", index)
        groups = section.integer("groups", 1)
        group_id = section.integer("group_id", 0, least=0, most=groups - 1)
        return Layer(kind, sources=sources, groups=groups, group_id=group_id)
    if kind == "upsample":
        return Layer(kind, stride=section.integer("stride", 2, most=32))
    if kind == "maxpool":
        stride = section.integer("stride", 1, most=32)
        return Layer(kind, size=section.integer("size", stride, most=63), stride=stride)
    if kind == "dropout":
        probability = section.numbers("probability", ".5")[0]
        return Layer(kind, probability=min(max(probability, 0), 0.99))
    raise section.error(f"is an unknown layer; only {', '.join(_KINDS)} can be built")


def _parse_diou_beta(section: _Section) -> float:
    """Parity (AlexeyAB src/box.c): `greedynms` is DIoU-NMS too, and ignores `beta_nms`."""
    beta = section.positive("beta_nms", DEFAULT_BETA_NMS)
    betas = {"default": 0, "greedynms": DEFAULT_BETA_NMS, "diounms": beta}
    kind = section.options.pop("nms_kind", "default")
    if kind not in betas:
        raise section.error(f"has the unknown nms_kind {kind:.40}; give {', '.join(betas)}")
    return betas[kind]


def _shape_problem(
    layers: Sequence[Layer], maps: Sequence[FeatureMap], index: int, classes: int
) -> str:
    """Return why a layer cannot take its inputs, or an empty text."""
    layer = layers[index]
    output = maps[index]
    inputs = [maps[source] for source in layer.sources] or [maps[index - 1]]
    if not 1 <= output.stride <= 256 or output.stride % 1 or output.channels > 65536:
        return "passes the limits of strides 1 to 256 and 65,536 channels"
    if layer.kind == "shortcut" and set(inputs) != {maps[index - 1]}:
        return "adds maps of different shapes"
    if len({stride for _, stride in inputs}) > 1:
        return "joins maps of different sizes"
    for channels, _ in inputs:
        if channels % layer.groups:
            return f"cannot split {channels} inputs into {layer.groups} groups"
    if layer.filters % layer.groups:
        return f"cannot split {layer.filters} filters into {layer.groups} groups"
    needed = len(layer.anchors) // 2 * (5 + classes)
    if layer.kind == "yolo" and (index == 0 or layers[index - 1].filters != needed):
        return f"has {classes} classes, so it must follow a convolution with filters={needed}"
    return ""


def _require_buildable(
    sections: Sequence[_Section], layers: Sequence[Layer], classes: int, source: object
) -> None:
    maps = feature_maps(layers)
    weights = 0
    for index, (section, layer) in enumerate(zip(sections, layers, strict=True)):
        unknown = section.options.keys() - _TRAINING_OPTIONS - _FORK_TRAINING_OPTIONS
        if unknown:
            raise section.error(f"has the unknown option {min(unknown):.40}; it cannot be built")
        problem = _shape_problem(layers, maps, index, classes)
        if problem:
            raise section.error(f"{problem}; correct the file")
        weights += layer.filters * maps[index - 1].channels // layer.groups * layer.size**2
    if weights > MAX_WEIGHTS:
        raise ConfigError(f"{source}: has {weights:,} weights; the limit is {MAX_WEIGHTS:,}")


def _needs_fork(layer: Layer) -> bool:
    """`scale_x_y=1` is no sign of the fork: it changes nothing, and our own exports have it."""
    is_split = layer.kind == "route" and layer.groups > 1
    return is_split or layer.scale_xy != 1 or layer.activation in ("mish", "swish")


def parse_cfg(lines: Iterable[tuple[int, str]], source: object) -> Network:
    """Parse numbered lines. `source` is their name in messages."""
    sections = _read_sections(lines, source)
    if not sections or sections[0].kind != "net" or len(sections) > 1 + MAX_LAYERS:
        raise ConfigError(
            f"{source}: is not [net] and then up to {MAX_LAYERS} layers; check the file"
        )
    has_fork_option = any(section.options.keys() & _FORK_OPTIONS for section in sections)
    net = sections.pop(0)
    net.integer("channels", 3, least=3, most=3)
    size = [net.integer(side, 416, least=32, most=8192) for side in ("width", "height")]

    layers = [_parse_layer(section, index) for index, section in enumerate(sections)]
    yolo_sections = [section for section in sections if section.kind == "yolo"]
    class_counts = {section.integer("classes", 20) for section in yolo_sections}
    if len(class_counts) != 1:
        raise ConfigError(f"{source}: needs [yolo] layers, all with one number of classes")
    classes = class_counts.pop()
    # Darknet suppresses the detections of all heads together, as the last head says.
    diou_beta = [_parse_diou_beta(section) for section in yolo_sections][-1]
    _require_buildable(sections, layers, classes, source)

    resize = ""
    if has_fork_option or any(map(_needs_fork, layers)):
        resize = "letterbox" if net.integer("letter_box", 0, least=0) else "stretch"
    return Network(layers, classes, size, resize, diou_beta)


def read_cfg(path: Path) -> Network:
    try:
        return parse_cfg(read_lines(path, MAX_BYTES), path)
    except DataError as cause:
        raise ConfigError(str(cause)) from cause


def _layer_options(network: Network, index: int) -> dict[str, object]:
    layer = network.layers[index]
    sources = ",".join(str(source - index) for source in layer.sources)
    if layer.kind == "convolutional":
        return {
            "batch_normalize": int(layer.batch_norm),
            "filters": layer.filters,
            "size": layer.size,
            "stride": layer.stride,
            "groups": layer.groups,
            "pad": 1,
            "activation": layer.activation,
        }
    if layer.kind == "shortcut":
        return {"from": sources, "activation": layer.activation}
    if layer.kind == "route" and layer.groups > 1:
        return {"layers": sources, "groups": layer.groups, "group_id": layer.group_id}
    if layer.kind == "route":
        return {"layers": sources}
    if layer.kind == "upsample":
        return {"stride": layer.stride}
    if layer.kind == "maxpool":
        return {"size": layer.size, "stride": layer.stride}
    if layer.kind == "dropout":
        return {"probability": layer.probability}

    # Each [yolo] lists the anchors of all heads, and its mask picks its own.
    sides = [side for other in network.layers for side in other.anchors]
    first = sum(len(other.anchors) for other in network.layers[:index]) // 2
    options: dict[str, object] = {
        "mask": ",".join(str(first + number) for number in range(len(layer.anchors) // 2)),
        "anchors": ",".join(f"{side:.8g}" for side in sides),
        "classes": network.classes,
        "num": len(sides) // 2,
        "scale_x_y": layer.scale_xy,
    }
    if network.diou_beta:
        options |= {"nms_kind": "diounms", "beta_nms": network.diou_beta}
    return options


def format_cfg(network: Network) -> str:
    """Return the text of a cfg file, which Darknet, OpenCV and `parse_cfg` read."""
    lines = ["[net]", f"width={network.size[0]}", f"height={network.size[1]}", "channels=3"]
    if network.resize:
        lines.append(f"letter_box={int(network.resize == 'letterbox')}")
    for index, layer in enumerate(network.layers):
        lines += ["", f"[{layer.kind}]"]
        lines += [f"{key}={value}" for key, value in _layer_options(network, index).items()]
    return "\n".join(lines) + "\n"
