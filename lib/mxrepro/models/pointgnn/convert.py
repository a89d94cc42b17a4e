"""The authors' TensorFlow checkpoints and their JSON `config`, under our names."""

import json
import re
from pathlib import Path
from typing import Any

from mxrepro.checkpoint.file import Checkpoint, adopted
from mxrepro.config import config_from_settings
from mxrepro.errors import WeightsError
from mxrepro.utils.files import MEGABYTE, read_bytes

_MARK = "output/predictor/cls/fully_connected/weights"
_VARIABLE = re.compile(r"(.+)/fully_connected(?:_(\d+))?/(weights|biases)")
_CLASSES = {"Car": ["Car"], "Pedestrian_and_Cyclist": ["Pedestrian", "Cyclist"]}
_FIRST = {"extract_vertex_features": "point", "combined_features": "state"}
_LATER = {"extract_vertex_features": "edge", "combined_features": "update", "": "offset"}


def _path(scope: str) -> str:
    if layer := re.fullmatch(r"layer(\d+)/?(.*)", scope):
        number = int(layer[1])
        part = layer[2]
        return _FIRST.get(part, scope) if number == 1 else f"rounds.{number - 2}.{_LATER.get(part)}"
    return scope.replace("output/predictor/loc/cls_", "boxes.").replace(
        "output/predictor/cls", "classes"
    )


def authors_settings(path: Path) -> dict[str, Any]:
    """Return our settings, by dotted key, for a `config` file."""
    if not path.exists():
        raise WeightsError(
            f"{path}: no such file; keep the authors' config beside their checkpoint"
        )
    try:
        config = json.loads(read_bytes(path, MEGABYTE, WeightsError))
        first, *rounds, _ = (layer["kwargs"] for layer in config["model_kwargs"]["layer_configs"])
        graphs = {"TRAIN": config["graph_gen_kwargs"], "TEST": config["runtime_graph_gen_kwargs"]}
        settings = {
            f"{use}.VOXEL": float(graph["base_voxel_size"])
            * graph["level_configs"][0]["graph_scale"]
            for use, graph in graphs.items()
        }
        near, far = (level["graph_gen_kwargs"] for level in graphs["TEST"]["level_configs"])
        most = graphs["TRAIN"]["level_configs"][1]["graph_gen_kwargs"]["num_neighbors"]
        return settings | {
            "symbol": "pointgnn",
            "dataset.classes": _CLASSES[config["label_method"]],
            "network.POINT_MLP": first["point_MLP_depth_list"],
            "network.STATE": first["output_MLP_depth_list"][-1],
            "network.ROUNDS": len(rounds),
            "network.AUTO_REGISTRATION": all(one["auto_offset"] for one in rounds),
            "network.POINT_RADIUS": near["radius"],
            "network.RADIUS": far["radius"],
            "TRAIN.NEIGHBOURS": max(most, 0),
            "TRAIN.L1": config["model_kwargs"]["regularizer_kwargs"]["scale"],
            "TEST.NMS": config["nms_overlapped_thres"],
        }
    except (ValueError, LookupError, TypeError, RecursionError) as cause:
        raise WeightsError(
            f"{path}: cannot use it ({type(cause).__name__}: {cause!s:.80}); give the config of "
            "one of the authors' car or pedestrian models"
        ) from cause


def adopt_authors(weights: Checkpoint) -> Checkpoint | None:
    if _MARK not in weights.arrays:
        return None
    arrays = {}
    for name in filter(None, map(_VARIABLE.fullmatch, weights.arrays)):
        kind = "weight" if name[3] == "weights" else "bias"
        arrays[f"arg:{_path(name[1])}.{name[2] or 0}.{kind}"] = weights.arrays[name[0]].T
    config = weights.path.with_name("config")
    settings = authors_settings(config) | {"name": config.resolve().parent.name or "pointgnn"}
    return adopted(weights.path, arrays, config_from_settings(settings, config))
