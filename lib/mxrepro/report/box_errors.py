"""Sorting detections into right ones and kinds of error, for boxes of any shape."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mxrepro.bbox.bbox_transform import bbox_overlaps
from mxrepro.core.review import Table, Verdict
from mxrepro.structures import Boxes, Objects

KINDS = ("Right", "Wrong class", "Poor box", "Duplicate", "Background", "Missed")
RIGHT, WRONG_CLASS, POOR_BOX, DUPLICATE, BACKGROUND, MISSED = range(len(KINDS))
EXCUSED = -1
GOOD_IOU = 0.5
POOR_IOU = 0.1
MAX_CLASSES = 100


class Pairing(NamedTuple):
    """One sample's N detections, best first, against its K ground-truth objects.

    `iou` is (N, K), and the labels are (N,) and (K,). An `ignored` object need not be found, and
    a detection that finds it is neither right nor wrong.
    """

    iou: np.ndarray
    found_labels: np.ndarray
    truth_labels: np.ndarray
    ignored: np.ndarray

    def kinds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each detection's kind, and the index of the object that it matches, or -1."""
        # One more object, which overlaps nothing, serves a sample that has none.
        iou = np.pad(self.iou, ((0, 0), (0, 1)))
        ignored = np.append(self.ignored, False)
        same_class = self.found_labels[:, None] == np.append(self.truth_labels, -1)
        iou_in_class = iou * same_class
        iou_across_classes = iou * ~same_class

        match = iou_in_class.argmax(axis=1)
        good = iou_in_class.max(axis=1) > GOOD_IOU
        _, first_of_each_object = np.unique(match[good], return_index=True)
        first = np.zeros(len(iou), bool)
        first[np.flatnonzero(good)[first_of_each_object]] = True
        cases = {
            EXCUSED: good & ignored[match],
            RIGHT: first,
            DUPLICATE: good,
            WRONG_CLASS: iou_across_classes.max(axis=1) > GOOD_IOU,
            POOR_BOX: iou_in_class.max(axis=1) >= POOR_IOU,
        }
        kinds = np.select(list(cases.values()), list(cases), BACKGROUND)
        match = np.where(kinds == WRONG_CLASS, iou_across_classes.argmax(axis=1), match)
        return kinds, np.where(kinds == BACKGROUND, -1, match)


class Tally:
    """Counts by class. `classes[0]` is the background."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes
        self.counts = np.zeros((len(classes), len(KINDS)), int)
        self.objects = np.zeros(len(classes), int)
        self.confusion: Counter[tuple[int, int]] = Counter()  # By true and predicted label.

    def add(self, pairing: Pairing) -> Verdict | None:
        _, found_labels, truth_labels, ignored = pairing
        kinds, match = pairing.kinds()
        counted = kinds != EXCUSED
        wanted = np.flatnonzero(~ignored)
        missed = np.setdiff1d(wanted, match)
        np.add.at(self.counts, (found_labels[counted], kinds[counted]), 1)
        np.add.at(self.counts, (truth_labels[missed], MISSED), 1)
        np.add.at(self.objects, truth_labels[wanted], 1)

        # Each object goes to its right detection, or else to the best one of another class.
        unmatched = set(wanted)
        for row in sorted(np.flatnonzero(counted), key=lambda row: kinds[row] != RIGHT):
            true_label = 0
            if kinds[row] in (RIGHT, WRONG_CLASS) and match[row] in unmatched:
                unmatched.remove(match[row])
                true_label = truth_labels[match[row]]
            self.confusion[true_label, found_labels[row]] += 1
        self.confusion.update((truth_labels[index], 0) for index in unmatched)

        totals = np.bincount(kinds[counted], minlength=len(KINDS))
        totals[MISSED] = len(missed)
        if not totals.any():
            return None
        f1 = 2 * totals[RIGHT] / (counted.sum() + len(wanted))
        text = ", ".join(f"{n} {kind.lower()}" for kind, n in zip(KINDS, totals, strict=True) if n)
        return Verdict((f1, 2 * totals[RIGHT] - totals.sum()), text)

    def shown(self) -> list[int]:
        """Return the labels that occur, or the `MAX_CLASSES` of them with the most objects."""
        occurring = np.flatnonzero(self.objects + self.counts.sum(axis=1))
        return sorted(sorted(occurring, key=lambda label: -self.objects[label])[:MAX_CLASSES])

    def tables(self, scope: str) -> list[Table]:
        """`scope` says which detections were counted, and by which IoU."""
        labels = self.shown()
        names = [self.classes[label] for label in labels]
        by_class = zip(names, self.counts[labels].tolist(), strict=True)
        errors = Table(
            "Errors",
            f"{scope} A detection is right if its IoU with an object of its class is above "
            f"{GOOD_IOU}, or a duplicate if a better detection has that object. Otherwise it has "
            f"the wrong class (above {GOOD_IOU} with another object), has a poor box (at least "
            f"{POOR_IOU} with an object of its class), or is on the background. A ground-truth "
            "object that no detection matches counts as missed.",
            KINDS,
            [("All", self.counts.sum(axis=0).tolist()), *by_class],
        )
        rows = ([self.confusion[row, column] for column in [*labels, 0]] for row in [*labels, 0])
        confusion = Table(
            "Confusion matrix",
            "Rows are the ground truth and columns the same detections. Each object counts once.",
            [*names, "(not found)"],
            list(zip([*names, "(no object)"], rows, strict=True)),
        )
        return [errors, confusion]


def ranked_curve(scores: np.ndarray, right: np.ndarray, objects: int) -> np.ndarray:
    """Return (2, N) recall and precision after each detection, best first."""
    hits = right[np.argsort(-scores, kind="stable")].cumsum()
    return np.array([hits / objects, hits / np.arange(1, len(hits) + 1)])


def pair_boxes(found: Boxes, truth: Objects) -> Pairing:
    iou = bbox_overlaps(found.xyxy, truth.xyxy)
    return Pairing(iou, found.labels, truth.labels.astype(int), truth.difficult)
