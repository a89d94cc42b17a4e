"""The ICDAR 2015 text localisation protocol."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import shapely

from mxrepro.structures import Scores
from mxrepro.structures.text import Words

MIN_IOU = 0.5
DONT_CARE_SHARE = 0.5


class Counts(NamedTuple):
    matches: int
    cared_truths: int
    cared_detections: int
    dont_care_detections: int


def _regions(quads: np.ndarray) -> np.ndarray:
    """Return what each quadrilateral encloses: nothing if flat, two triangles if it crosses."""
    regions = shapely.polygons(quads.astype(float))
    broken = ~shapely.is_valid(regions)
    regions[broken] = shapely.buffer(shapely.make_valid(regions[broken]), 0)
    return regions


def judge(truth: Words, quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tell which of one image's (N, 4, 2) detections count, and which match a word."""
    words = _regions(truth.quads)
    found = _regions(quads)
    tree = shapely.STRtree(found)
    areas = shapely.area(found)
    free = np.ones(len(found), bool)

    def overlaps(word: shapely.Geometry) -> tuple[np.ndarray, np.ndarray]:
        near = np.sort(tree.query(word))
        near = near[free[near]]
        return near, shapely.area(shapely.intersection(word, found[near]))

    for word in words[truth.ignored]:
        near, shared = overlaps(word)
        free[near[shared > DONT_CARE_SHARE * areas[near]]] = False
    cared = free.copy()
    for word in words[~truth.ignored]:
        near, shared = overlaps(word)
        # Parity (the competition's script.py): the first that overlaps enough, not the best.
        free[near[shared > MIN_IOU * (word.area + areas[near] - shared)][:1]] = False
    return cared, cared & ~free


def match(truth: Words, quads: np.ndarray) -> Counts:
    cared, right = judge(truth, quads)
    return Counts(*(int(marks.sum()) for marks in (right, ~truth.ignored, cared, ~cared)))


def pool(images: Iterable[Counts]) -> Scores:
    total = Counts(*map(sum, zip(Counts(0, 0, 0, 0), *images, strict=True)))
    precision = total.matches / max(total.cared_detections, 1)
    recall = total.matches / max(total.cared_truths, 1)
    hmean = 2 * precision * recall / (precision + recall) if total.matches else 0.0
    return {"hmean": hmean, "precision": precision, "recall": recall}


def format_report(scores: Scores) -> str:
    return "\n".join(f"{key} = {scores[key]:.6f}" for key in ("precision", "recall", "hmean"))
