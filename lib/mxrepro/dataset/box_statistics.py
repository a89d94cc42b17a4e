"""The sizes of a training set's boxes, and how rare their classes are."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mxrepro.dataset.imdb import IMDB

# The `TRAIN.REPEAT_THRESH` for a user's data: a class in 1% of the images is shown five times.
REPEAT_THRESH = 0.25
# Fewer objects than this say little of their class's size.
_MIN_OBJECTS = 5


class BoxSizes(NamedTuple):
    """`sides` is the (N, 2) widths and heights of the objects that are not difficult."""

    sides: np.ndarray
    labels: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        """The square roots of the areas."""
        return np.sqrt(self.sides.prod(axis=1))

    def by_class(self) -> dict[int, np.ndarray]:
        """Return the rows of each class that has enough objects, or of all if none has."""
        rows = {
            int(label): np.flatnonzero(self.labels == label) for label in np.unique(self.labels)
        }
        return {label: own for label, own in rows.items() if len(own) >= _MIN_OBJECTS} or rows

    def smallest_class(self) -> tuple[int, float]:
        """Return the class with the smallest objects, and the length that three quarters reach."""
        lengths = self.lengths
        small = {label: np.quantile(lengths[own], 0.25) for label, own in self.by_class().items()}
        label = min(small, key=small.__getitem__)
        return label, float(small[label])


def box_sizes(train: Sequence[IMDB], scale_of: Callable[[int, int], object]) -> BoxSizes:
    """`scale_of` gives the factor, or those of x and y, for an image's width and height."""
    sides = [np.empty((0, 2))]
    labels = [np.empty(0, int)]
    for imdb in train:
        for index in range(len(imdb)):
            truth = imdb.truth(index)
            boxes = truth.xyxy[~truth.difficult]
            sides.append((boxes[:, 2:] - boxes[:, :2] + 1) * scale_of(*imdb.size(index)))
            labels.append(truth.labels[~truth.difficult])
    return BoxSizes(np.vstack(sides), np.concatenate(labels))


def repeat_counts(classes_of_images: Sequence[set[int]], threshold: float) -> list[int]:
    """Return how often each image is in an epoch, by repeat factor sampling (Gupta et al., 2019).

    A class in a share f of the images, below `threshold`, has its images repeated √(threshold / f)
    times. The fractions are carried from one image to the next, so the counts are not random.
    """
    images_with = Counter(label for labels in classes_of_images for label in labels)
    factors = {
        label: math.sqrt(threshold * len(classes_of_images) / count)
        for label, count in images_with.items()
    }
    repeats = [max([1, *(factors[label] for label in labels)]) for labels in classes_of_images]
    return np.diff(np.cumsum([0, *repeats]).round()).astype(int).tolist()
