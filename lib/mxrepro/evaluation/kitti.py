"""KITTI's object protocol: AP in the image, from above and in space, and heading similarity."""

from collections.abc import Collection, Sequence
from itertools import product

import numpy as np

from mxrepro.bbox.box3d import box_corners, paired_iou
from mxrepro.structures import Scores
from mxrepro.structures.lidar import Boxes3D
from mxrepro.utils import jit
from mxrepro.utils.names import class_key

DONT_CARE = "dontcare"
CLASSES = ("Car", "Pedestrian", "Cyclist")
METRICS = ("2d", "bev", "3d", "aos")
# An object counts if it is taller than this in pixels, and no more occluded or truncated.
LEVELS = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
NEIGHBOURS = {"car": "van", "pedestrian": "person_sitting"}
_ABSENT = -1
_COUNTS = 0
_IGNORED = 1
_NO_ALPHA = -10
_SLOTS = 41


def heights(rows: Boxes3D) -> np.ndarray:
    """Return heights in pixels. A 2D box of -1s or of zeros is absent, so is never too small."""
    absent = (rows.xyxy == -1).all(axis=1) | (rows.xyxy == 0).all(axis=1)
    return np.where(absent, np.inf, np.abs(rows.xyxy[:, 3] - rows.xyxy[:, 1]))


def within(rows: Boxes3D, level: str) -> np.ndarray:
    """Tell which labelled objects are plain enough to count at a `level`."""
    height, occlusion, truncation = LEVELS[level]
    visible = (rows.occlusion <= occlusion) & (rows.truncation <= truncation)
    return visible & (heights(rows) > height)


class _Rows:
    """All frames' rows, one after another. Frame n's begin at `starts[n]`."""

    def __init__(self, frames: Sequence[Boxes3D]) -> None:
        columns = zip(*(vars(frame).values() for frame in frames), strict=True)
        self.all = Boxes3D(*(np.concatenate(column) for column in columns))
        self.starts = np.cumsum([0, *map(len, frames)])
        self.keys = np.array([class_key(name) for name in self.all.names], object)
        self.corners = box_corners(self.all.boxes)
        self.areas = (self.all.xyxy[:, 2:] - self.all.xyxy[:, :2]).prod(axis=1)


class _Pairs:
    """The truths and detections that touch, ordered by ground truth, with their IoU by metric."""

    def __init__(self, truth: _Rows, found: _Rows) -> None:
        frames = np.repeat(np.arange(len(truth.starts) - 1), np.diff(truth.starts))
        parts = [self._touching(truth, found, frames, np.arange(0))]
        for first in range(0, len(frames), 256):
            rows = np.arange(first, min(first + 256, len(frames)))
            parts.append(self._touching(truth, found, frames, rows))
        self.truths, self.found, covered, *overlaps = map(np.concatenate, zip(*parts, strict=True))
        self.iou = dict(zip(METRICS, overlaps, strict=False))
        self.starts = np.searchsorted(self.truths, np.arange(len(frames) + 1))
        # The most of each detection that one DontCare region covers.
        self.unwanted = np.zeros(len(found.keys))
        regions = truth.keys[self.truths] == DONT_CARE
        np.maximum.at(self.unwanted, self.found[regions], covered[regions])

    @staticmethod
    def _touching(
        truth: _Rows, found: _Rows, frames: np.ndarray, rows: np.ndarray
    ) -> list[np.ndarray]:
        counts = np.diff(found.starts)[frames[rows]]
        t = np.repeat(rows, counts)
        place_in_frame = np.arange(len(t)) - np.repeat(counts.cumsum() - counts, counts)
        d = found.starts[frames[t]] + place_in_frame
        a = truth.all.xyxy[t]
        b = found.all.xyxy[d]
        sides = np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])
        shared = sides.clip(min=0).prod(axis=1)
        flat = shared / np.maximum(truth.areas[t] + found.areas[d] - shared, 1e-12)
        above, solid = paired_iou(truth.corners[t], found.corners[d])
        columns = t, d, shared / np.maximum(found.areas[d], 1e-12), flat, above, solid
        return [column[(flat > 0) | (above > 0)] for column in columns]


@jit.kernel()
def _match(
    starts: np.ndarray,
    found: np.ndarray,
    merit: np.ndarray,
    truth_roles: np.ndarray,
    free: np.ndarray,
) -> np.ndarray:
    """Give each object in turn its free pair of most `merit`, or -1. It clears `free`."""
    taken = np.full(len(truth_roles), -1)
    for truth in np.flatnonzero(truth_roles != _ABSENT):
        best = -np.inf
        for pair in range(starts[truth], starts[truth + 1]):
            if free[found[pair]] and merit[pair] > best:
                best = merit[pair]
                taken[truth] = found[pair]
        if taken[truth] >= 0:
            free[taken[truth]] = False
    return taken


def _thresholds(scores: np.ndarray, count: int) -> list[float]:
    """Return the scores whose recalls come nearest to each fortieth."""
    chosen = []
    recall = 0.0
    for rank, score in enumerate(np.sort(scores)[::-1].tolist(), 1):
        if rank == len(scores) or (rank + 1) / count - recall >= recall - rank / count:
            chosen.append(score)
            recall += 1 / (_SLOTS - 1)
    return chosen


def _curves(
    truth: _Rows, found: _Rows, pairs: _Pairs, key: str, level: str, metric: str
) -> np.ndarray | None:
    """Return (2, 41) precision and heading similarity, or None if no ground truth counts."""
    min_iou = 0.7 if key == "car" else 0.5
    counts = (truth.keys == key) & within(truth.all, level)
    if not counts.any():
        return None
    related = (truth.keys == key) | (truth.keys == NEIGHBOURS.get(key))
    roles = np.where(counts, _COUNTS, np.where(related, _IGNORED, _ABSENT))
    scores = found.all.scores
    iou = pairs.iou[metric]
    small = heights(found.all) < LEVELS[level][0]
    present = small | (found.keys == key)
    excused = small | (metric == "2d") & (pairs.unwanted > min_iou)

    def hits(merit: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        merit = np.where(iou > min_iou, merit, -np.inf)
        taken = _match(pairs.starts, pairs.found, merit, roles, free)
        truths = np.flatnonzero(counts & (taken >= 0))
        truths = truths[~small[taken[truths]]]
        return truths, taken[truths]

    curves = np.zeros((2, _SLOTS))
    by_overlap = np.where(small[pairs.found], 0, iou)  # An ignored one is taken for want of better.
    first = hits(scores[pairs.found], present.copy())[1]
    for slot, threshold in enumerate(_thresholds(scores[first], counts.sum())):
        free = present & (scores >= threshold)
        truths, right = hits(by_overlap, free)
        alike = (1 + np.cos(truth.all.alpha[truths] - found.all.alpha[right])) / 2
        detections = max(len(right) + (free & ~excused).sum(), 1)
        curves[:, slot] = len(right) / detections, alike.sum() / detections
    return np.maximum.accumulate(curves[:, ::-1], axis=1)[:, ::-1]


def score_frames(
    truths: Sequence[Boxes3D], results: Sequence[Boxes3D], classes: Sequence[str] = CLASSES
) -> Scores:
    """Return `<class>/<metric>/<level>/R11` and `R40`. The first class's 3D moderate R40 leads."""
    truth = _Rows(truths)
    found = _Rows(results)
    pairs = _Pairs(truth, found)
    has_headings = not (found.all.alpha == _NO_ALPHA).any()
    scores: Scores = {f"{classes[0]}/3d/moderate/R40": None}
    for name, metric, level in product(classes, METRICS[:3], LEVELS):
        curves = _curves(truth, found, pairs, class_key(name), level, metric)
        by_kind = {metric: None if curves is None else curves[0]}
        if metric == "2d":
            by_kind["aos"] = curves[1] if curves is not None and has_headings else None
        for kind, curve in by_kind.items():
            for points, slots in {"R11": slice(0, None, 4), "R40": slice(1, None)}.items():
                value = None if curve is None else float(curve[slots].mean())
                scores[f"{name}/{kind}/{level}/{points}"] = value
    return scores


def precision_curves(
    truths: Sequence[Boxes3D], results: Sequence[Boxes3D], classes: Sequence[str], level: str
) -> dict[str, np.ndarray]:
    """Return (2, 41) recall and precision by `<class>/<metric>`, from above and in space."""
    truth = _Rows(truths)
    found = _Rows(results)
    pairs = _Pairs(truth, found)
    by_name = {}
    for name, metric in product(classes, ("bev", "3d")):
        curves = _curves(truth, found, pairs, class_key(name), level, metric)
        if curves is not None:
            by_name[f"{name}/{metric}"] = np.array([np.linspace(0, 1, _SLOTS), curves[0]])
    return by_name


def detected_classes(results: Sequence[Boxes3D]) -> set[str]:
    return {class_key(name) for rows in results for name in rows.names}


def format_report(scores: Scores, detected: Collection[str] | None = None) -> str:
    """Return a table in percent, as KITTI gives it. `detected` is from `detected_classes`."""
    lines = [f"{'AP, %':20}R11:  easy  moderate      hard    R40:  easy  moderate      hard"]
    for name in dict.fromkeys(key.rsplit("/", 3)[0] for key in scores):
        if detected is not None and class_key(name) not in detected:
            lines.append(f"{name:19} no results")
            continue
        for metric in METRICS:
            columns = product(("R11", "R40"), LEVELS)
            values = [scores[f"{name}/{metric}/{level}/{points}"] for points, level in columns]
            cells = ["n/a".rjust(10) if v is None else f"{100 * v:10.2f}" for v in values]
            lines.append(f"{name:16}{metric:4}{''.join(cells[:3])}    {''.join(cells[3:])}")
    return "\n".join(lines)
