"""Every model and every network, by name. The settings and the commands read this file.

For our own it holds names and not classes, so that using one model does not import the others'
libraries. `mxrepro.register` adds the classes of users.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple


class Registration(NamedTuple):
    """`class_name` is in `models/<name>/model.py`, and `<class_name>Pipeline` in `pipeline.py`.

    `networks` are the values of a recipe's `symbol`, the default first. Each has the module of
    the class of that name, or None if the model builds the network itself.
    """

    class_name: str
    networks: Mapping[str, str | None]
    network_base: str = ""  # A user's subclass of this class is one more network of the model.
    export_formats: tuple[str, ...] = ()
    other_recipe_folders: tuple[str, ...] = ()  # In `experiments/`, beside that of its own name.
    authors_weights: str = ""  # Where they are published, for a model that we ship none of.


class UserClass(NamedTuple):
    """A registered network or model. It has the settings of `model`, which may be its own name."""

    cls: Any
    model: str
    is_network: bool


# By their names in lower case.
USER_SYMBOLS: dict[str, UserClass] = {}
USER_READERS: dict[str, Any] = {}


def _two_stage(module: str, *kinds: str) -> dict[str, str | None]:
    names = (f"resnet_v1_{depth}_{kind}" for kind in kinds for depth in (101, 50, 18))
    return dict.fromkeys(names, f"mxrepro.symbols.{module}")


# `init` takes the first model that reads the data, and `demo` the first of all.
MODELS = {
    "rfcn": Registration(
        "RFCN",
        _two_stage("resnet_v1_101_rfcn", "rfcn", "rfcn_dcn")
        | _two_stage("resnet_v1_101_rcnn", "rcnn", "rcnn_dcn")
        | _two_stage("resnet_v1_101_fpn_rcnn", "fpn_rcnn", "fpn_dcn_rcnn"),
        network_base="mxrepro.symbols.two_stage.TwoStageDetector",
        other_recipe_folders=("faster_rcnn", "fpn"),
    ),
    "yolov3": Registration(
        "YOLOv3",
        {"yolov3": None},
        export_formats=("darknet",),
        authors_weights="https://pjreddie.com/darknet/yolo",
    ),
    "pixellink": Registration("PixelLink", {"pixellink": None}),
    "pointgnn": Registration(
        "PointGNN", {"pointgnn": None}, authors_weights="https://github.com/WeijingShi/Point-GNN"
    ),
    "saliency": Registration("MLMSNet", {"mlmsnet": None}),
}
EXPORT_FORMATS = ["onnx", "mxnet", *(k for model in MODELS.values() for k in model.export_formats)]


def model_of(symbol: str) -> str | None:
    """Return the model that has this network."""
    if symbol.lower() in USER_SYMBOLS:
        return USER_SYMBOLS[symbol.lower()].model
    models = (name for name, model in MODELS.items() if symbol.lower() in model.networks)
    return next(models, None)


def recipe_folders() -> dict[str, str]:
    """Return the model of each folder in `experiments/`."""
    return {
        folder: name
        for name, model in MODELS.items()
        for folder in (name, *model.other_recipe_folders)
    }


def network_class(symbol: str) -> Any:
    if symbol.lower() in USER_SYMBOLS:
        user = USER_SYMBOLS[symbol.lower()]
        return user.cls if user.is_network else user.cls.network
    module = MODELS[model_of(symbol) or ""].networks[symbol]
    assert module
    return getattr(import_module(module), symbol)


def missing_relative(symbol: str, settings: Mapping[str, str]) -> tuple[str, str] | None:
    """Recognise a YAML of Deformable-ConvNets that is for something which we do not have.

    `settings` has its values in lower case. Return what it is for, and what to use instead.
    """
    if symbol.startswith("deform_") and symbol.endswith("_demo"):
        return "a demo of the offsets", "`mxrepro predict --maps` draws a deformable detector's"
    if "deeplab" in symbol:
        return "DeepLab", "the nearest recipe is saliency/vgg16_duts"
    has_stages = any(key.startswith("TRAIN.ALTERNATE") for key in settings)
    end_to_end = settings.get("TRAIN.END2END", "false" if has_stages else "true")
    if model_of(symbol) != "rfcn" or end_to_end not in ("false", "no", "off", "0"):
        return None
    data = "coco_trainval" if settings.get("dataset.dataset") == "coco" else "voc0712"
    deformable = "_dcn" if "dcn" in symbol else ""
    recipe = f"rfcn/resnet_v1_101_{data}_rfcn{deformable}_end2end_ohem"
    if "rcnn" in symbol:
        recipe = f"faster_rcnn/resnet_v1_101_{data}_rcnn{deformable}_end2end"
    kind = "alternating training or stored proposals (TRAIN.END2END is not true)"
    return kind, f"the nearest recipe is {recipe}"
