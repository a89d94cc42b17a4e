"""COCO's detection protocol, which pycocotools carries out, on tables of boxes."""

import io
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mxrepro.structures import Scores

# Equal scores rank by `image`. A box is x, y, width, height, and its `area` picks its size band.
_BOX: list[Any] = [("image", int), ("label", int), ("xywh", float, 4), ("area", float)]
TRUTH = np.dtype([*_BOX, ("crowd", bool)])
FOUND = np.dtype([*_BOX, ("score", float)])
# pycocotools overwrites an object's `ignore` flag, but it does ignore one that is in no size band.
IGNORED_AREA = -1.0
BANDS = ("small", "medium", "large")
CAPS = (1, 10, 100)
_ALL = "0.50:0.95"
# The key, IoU, size band and cap of each line of pycocotools' summary.
_LINES = [
    *[(key, iou, "all", 100) for key, iou in [("AP", _ALL), ("AP50", "0.50"), ("AP75", "0.75")]],
    *[(f"AP_{band}", _ALL, band, 100) for band in BANDS],
    *[(f"AR{cap}", _ALL, "all", cap) for cap in CAPS],
    *[(f"AR_{band}", _ALL, band, 100) for band in BANDS],
]


def box_table(kind: np.dtype, xyxy: np.ndarray, **columns: Any) -> np.ndarray:
    """Return TRUTH or FOUND rows for (N, 4) boxes with both corners inside."""
    table = np.zeros(len(xyxy), kind)
    table["xywh"] = np.hstack([xyxy[:, :2], (xyxy[:, 2:] - xyxy[:, :2] + 1).clip(min=0)])
    table["area"] = table["xywh"][:, 2:].prod(axis=1)
    for name, values in columns.items():
        table[name] = values
    return table


def _indexed(table: np.ndarray, last_key: str, images: list[int]) -> COCO:
    keys = ("image_id", "category_id", "bbox", "area", last_key)
    rows = zip(*(table[name].tolist() for name in table.dtype.names or ()), strict=True)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in images],
        "categories": [{"id": label} for label in set(table["label"].tolist())],
        # From 1, since pycocotools takes a match with object 0 for no match.
        "annotations": [dict(zip(keys, row, strict=True), id=n) for n, row in enumerate(rows, 1)],
    }
    coco.createIndex()
    return coco


def _curves(truth: np.ndarray, found: np.ndarray, full: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return one class's mean precision and its recall, by IoU, size band and cap; or -1."""
    images = np.union1d(truth["image"], found["image"]).tolist()
    with redirect_stdout(io.StringIO()):
        objects = _indexed(truth, "iscrowd", images)
        judge = COCOeval(objects, _indexed(found, "score", images), "bbox")
        if not full:
            judge.params.areaRng = judge.params.areaRng[:1]
            judge.params.maxDets = [CAPS[-1]]
        judge.evaluate()
        judge.accumulate()
    return judge.eval["precision"][:, :, 0].mean(axis=1), judge.eval["recall"][:, 0]


def _mean(arrays: Iterable[np.ndarray], *index: Any) -> float | None:
    values = np.array([array[index] for array in arrays])
    return float(values[values > -1].mean()) if (values > -1).any() else None


def score_boxes(
    truth: np.ndarray, found: np.ndarray, names: Mapping[int, str], full: bool = True
) -> Scores:
    """Return `AP`, `AP50` and `AP75` over the labels in `names`; if `full`, the rest too."""
    # pycocotools visits every pair of an image and a class, so each class gets only its own.
    precision = {}
    recall = {}
    for label in names:
        objects = truth[truth["label"] == label]
        if len(objects):
            precision[label], recall[label] = _curves(objects, found[found["label"] == label], full)
    every = slice(None)
    ious = {"AP": every, "AP50": 0, "AP75": 5}
    scores = {key: _mean(precision.values(), iou, 0, -1) for key, iou in ious.items()}
    if not full:
        return scores
    scores |= {f"AP_{b}": _mean(precision.values(), every, n, -1) for n, b in enumerate(BANDS, 1)}
    scores |= {f"AR{cap}": _mean(recall.values(), every, 0, n) for n, cap in enumerate(CAPS)}
    scores |= {f"AR_{b}": _mean(recall.values(), every, n, -1) for n, b in enumerate(BANDS, 1)}
    for label, name in names.items():
        scores[f"AP/{name}"] = _mean([precision[label]] if label in precision else [], every, 0, -1)
    return scores


def format_report(scores: Scores) -> str:
    """Return each class's AP, and then the summary in pycocotools' words."""

    def shown(key: str) -> str:
        return "n/a" if scores[key] is None else f"{scores[key]:.3f}"

    lines = [f"AP for {key[3:]} = {shown(key)}" for key in scores if key.startswith("AP/")]
    for key, iou, band, cap in _LINES:
        title = "Precision" if key.startswith("AP") else "Recall"
        lines.append(
            f" Average {title:<10} ({key[:2]}) @[ IoU={iou:<9} | area={band:>6} | "
            f"maxDets={cap:>3} ] = {shown(key)}"
        )
    return "\n".join(lines)
