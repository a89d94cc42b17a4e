"""Every model and every network, by name. The settings and the commands read this file.

It holds names and not classes, so that using one model does not import the others' libraries.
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
    export_formats: tuple[str, ...] = ()


_RFCN = "mxrepro.symbols.resnet_v1_101_rfcn"

# `init` takes the first model that reads the data, and `demo` the first of all.
MODELS = {
    "rfcn": Registration(
        "RFCN",
        {
            "resnet_v1_101_rfcn": _RFCN,
            "resnet_v1_50_rfcn": _RFCN,
            "resnet_v1_18_rfcn": _RFCN,
            "resnet_v1_101_rfcn_dcn": _RFCN,
            "resnet_v1_50_rfcn_dcn": _RFCN,
            "resnet_v1_18_rfcn_dcn": _RFCN,
        },
    ),
    "yolov3": Registration("YOLOv3", {"yolov3": None}, export_formats=("darknet",)),
    "pixellink": Registration("PixelLink", {"pixellink": None}),
    "pointgnn": Registration("PointGNN", {"pointgnn": None}),
    "saliency": Registration("MLMSNet", {"mlmsnet": None}),
}


def model_of(symbol: str) -> str | None:
    """Return the model that has this network."""
    models = (name for name, model in MODELS.items() if symbol.lower() in model.networks)
    return next(models, None)


def network_class(symbol: str) -> Any:
    module = MODELS[model_of(symbol) or ""].networks[symbol]
    assert module
    return getattr(import_module(module), symbol)


def missing_relative(symbol: str, settings: Mapping[str, str]) -> tuple[str, str] | None:
    """Recognise a YAML of Deformable-ConvNets that is for something which we do not have.

    `settings` has its values in lower case. Return what it is for, and our nearest recipe.
    """
    data = "coco_trainval" if settings.get("dataset.dataset") == "coco" else "voc0712"
    network = "rfcn_dcn" if "dcn" in symbol else "rfcn"
    recipe = f"rfcn/resnet_v1_101_{data}_{network}_end2end_ohem"
    has_stages = any(key.startswith("TRAIN.ALTERNATE") for key in settings)
    end_to_end = settings.get("TRAIN.END2END", "false" if has_stages else "true")
    if "rfcn" in symbol and end_to_end in ("false", "no", "off", "0"):
        return "alternating training (TRAIN.END2END is not true)", recipe
    if "deeplab" in symbol:
        return "DeepLab", "saliency/vgg16_duts"
    if "fpn" in symbol:
        return "FPN", recipe
    if "rcnn" in symbol:
        return "Faster R-CNN", recipe
    return None
