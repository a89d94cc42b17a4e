"""The PASCAL VOC detection protocol."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mxrepro.bbox.bbox_transform import bbox_overlaps
from mxrepro.evaluation.coco import FOUND, IGNORED_AREA, TRUTH, box_table, score_boxes
from mxrepro.structures import Objects, Scores

THRESHOLDS = (0.5, 0.7)


class Detections(NamedTuple):
    """One class's detections: (N,) image numbers, (N,) scores and (N, 4) 0-based boxes."""

    images: np.ndarray
    scores: np.ndarray
    xyxy: np.ndarray


class Matches(NamedTuple):
    """For each detection, best first: the object it overlaps most (or -1), and by what IoU."""

    objects: np.ndarray
    overlaps: np.ndarray
    difficult: np.ndarray
    num_objects: int

    def curve(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Return recall and precision after each detection."""
        near = self.overlaps > threshold
        counted = np.flatnonzero(near & ~self.difficult)
        right = np.zeros(len(near), bool)
        right[counted[np.unique(self.objects[counted], return_index=True)[1]]] = True
        hits = np.cumsum(right)
        misses = np.cumsum(~right & ~(near & self.difficult))
        recall = hits / self.num_objects if self.num_objects else np.full(len(hits), np.nan)
        return recall, hits / np.maximum(hits + misses, 1)


def match(found: Detections, truth: Sequence[Objects], label: int) -> Matches:
    """Pair one class's detections with the objects of `label` in each image."""
    count = len(found.scores)
    objects = np.full(count, -1)
    overlaps = np.zeros(count)
    difficult = np.zeros(count, bool)
    by_image = np.argsort(found.images, kind="stable")
    bounds = np.searchsorted(found.images[by_image], np.arange(len(truth) + 1))
    seen = easy = 0
    for image, labelled in enumerate(truth):
        mine = np.flatnonzero(labelled.labels == label)
        if not len(mine):
            continue
        rows = by_image[bounds[image] : bounds[image + 1]]
        iou = bbox_overlaps(found.xyxy[rows], labelled.xyxy[mine])
        best = iou.argmax(axis=1)
        objects[rows] = seen + best
        overlaps[rows] = iou.max(axis=1)
        difficult[rows] = labelled.difficult[mine[best]]
        seen += len(mine)
        easy += int((~labelled.difficult[mine]).sum())
    # Parity (DCN pascal_voc_eval.py): equal scores are common, and a stable sort orders them
    # otherwise, which moves the mean in its fourth decimal.
    order = np.argsort(-found.scores, kind="quicksort")
    return Matches(objects[order], overlaps[order], difficult[order], easy)


def voc_ap(rec: np.ndarray, prec: np.ndarray, use_07_metric: bool = False) -> float:
    """Return the 11-point mean of, or the area under, the precision envelope."""
    rec = np.asarray(rec, float)
    prec = np.asarray(prec, float)
    if use_07_metric:
        # Parity (DCN pascal_voc_eval.py): 3 × 0.1 > 0.3, so a recall of exactly 0.3 misses it.
        return float(np.mean([prec[rec >= level * 0.1].max(initial=0) for level in range(11)]))
    envelope = np.maximum.accumulate(prec[::-1])[::-1]
    return float((np.diff(rec, prepend=0) * envelope).sum())


def score_classes(matches: Mapping[str, Matches], use_07_metric: bool) -> Scores:
    """Return `mAP@<IoU>` and `AP@<IoU>/<class>`. A class with no objects stays out of the mean."""
    means: Scores = {}
    by_class: Scores = {}
    for iou in THRESHOLDS:
        aps = {n: voc_ap(*m.curve(iou), use_07_metric) for n, m in matches.items() if m.num_objects}
        means[f"mAP@{iou}"] = float(np.mean(list(aps.values()))) if aps else None
        by_class |= {f"AP@{iou}/{name}": aps.get(name) for name in matches}
    return means | by_class


def coco_means(found: Mapping[int, Detections], truth: Sequence[Objects]) -> Scores:
    """Return COCO's `AP`, `AP50` and `AP75` of the detections of each label."""
    objects = box_table(
        TRUTH,
        np.concatenate([labelled.xyxy for labelled in truth]),
        image=np.repeat(np.arange(len(truth)), [len(labelled.labels) for labelled in truth]),
        label=np.concatenate([labelled.labels for labelled in truth]),
    )
    # As crowds, difficult objects would excuse every detection that lies within them.
    objects["area"][np.concatenate([labelled.difficult for labelled in truth])] = IGNORED_AREA
    detections = [
        box_table(FOUND, rows.xyxy, image=rows.images, label=label, score=rows.scores)
        for label, rows in found.items()
    ]
    return score_boxes(objects, np.concatenate(detections), dict.fromkeys(found, ""), full=False)


def format_report(scores: Scores, use_07_metric: bool) -> str:
    """Return the original's report of the result of `score_classes`."""

    def shown(value: float | None) -> str:
        return "n/a (no test objects)" if value is None else f"{value:.4f}"

    blocks = []
    for iou in THRESHOLDS:
        prefix = f"AP@{iou}/"
        keys = (key for key in scores if key.startswith(prefix))
        lines = [f"AP for {key.removeprefix(prefix)} = {shown(scores[key])}" for key in keys]
        blocks.append("\n".join([*lines, f"Mean AP@{iou} = {shown(scores[f'mAP@{iou}'])}"]))
    return f"VOC07 metric? {'Y' if use_07_metric else 'No'}\n" + "\n\n".join(blocks)
