"""Showing a detector the images of a rare class more often."""

import logging
from collections.abc import Sequence

from mxrepro.core.model import Entry
from mxrepro.dataset.box_statistics import repeat_counts

logger = logging.getLogger(__name__)


def with_repeats(entries: Sequence[Entry], threshold: float) -> list[Entry]:
    """Return an epoch's entries, with those repeated that `TRAIN.REPEAT_THRESH` asks for."""
    if not threshold:
        return list(entries)
    truths = (entry.imdb.truth(entry.sample) for entry in entries)
    classes = [set(truth.labels[~truth.difficult].tolist()) for truth in truths]
    counts = repeat_counts(classes, threshold)
    if sum(counts) > len(entries):
        logger.info("Repeating the images of rare classes: %d -> %d", len(entries), sum(counts))
    return [entry for entry, count in zip(entries, counts, strict=True) for _ in range(count)]
