"""Reading every file of a set before any work depends on it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mxrepro.dataset.imdb import IMDB, Suspicion
from mxrepro.errors import DataError
from mxrepro.utils.console import progress
from mxrepro.utils.parallel import prefetch
from mxrepro.utils.runtime import thread_count

# Real sets hold a few samples that only look wrong, such as an object that fills the frame.
MAX_SUSPECT_SHARE = 0.01


@dataclass
class Findings:
    """`errors` stop a run and `warnings` do not. `valid` lists the samples without an error.

    `left_out` has a message for each image or ground-truth file of the set that is not scored.
    `suspect` has one for each sample whose ground truth is probably wrong, if there are enough
    of them to change the score. `warnings` tells of both kinds too.
    """

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    valid: list[int] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    suspect: list[str] = field(default_factory=list)


def inspect_set(imdb: IMDB) -> Findings:
    def inspect(index: int) -> list[str] | DataError:
        try:
            return imdb.inspect(index)
        except DataError as error:
            return error

    findings = Findings(warnings=imdb.remarks(), left_out=imdb.left_out())
    if findings.left_out:
        findings.warnings.append(
            f"{imdb.image_set}: left out {len(findings.left_out)} files, such as "
            f"{findings.left_out[0]}"
        )
    if not imdb.labelled:
        findings.warnings.append(f"{imdb.image_set}: has no annotations, so it cannot be scored")
    results = prefetch(inspect, range(len(imdb)), min(thread_count(), 8))
    for index, result in enumerate(progress(results, "checking", len(imdb))):
        if isinstance(result, DataError):
            findings.errors.append(str(result))
        else:
            findings.warnings += result
            findings.valid.append(index)
            suspicions = [str(warning) for warning in result if isinstance(warning, Suspicion)]
            findings.suspect += suspicions[:1]
    findings.errors += imdb.set_errors()
    if len(findings.suspect) <= MAX_SUSPECT_SHARE * len(imdb):
        findings.suspect.clear()
    return findings


def require_labelled(imdb: IMDB) -> IMDB:
    if not imdb.labelled:
        raise DataError(f"{imdb.image_set}: has no annotations; add them, or use another set")
    return imdb


def require_sound(imdbs: Sequence[IMDB]) -> list[str]:
    """Raise the first error in any of the sets; return their warnings."""
    findings = [inspect_set(imdb) for imdb in imdbs]
    errors = [error for found in findings for error in found.errors]
    if errors:
        more = f" (`mxrepro check` lists {len(errors) - 1} more)" if len(errors) > 1 else ""
        raise DataError(errors[0] + more)
    return [warning for found in findings for warning in found.warnings]


def shared_images(training: Sequence[IMDB], held_out: Sequence[IMDB]) -> Iterator[str]:
    """Tell of each held-out set that shares an input, or a copy of one, with a set before it."""
    by_size: dict[int, list[tuple[int, Path]]] = defaultdict(list)
    imdbs = [*training, *held_out]
    for number, imdb in enumerate(imdbs):
        for path in map(imdb.source, range(len(imdb))):
            by_size[path.stat().st_size].append((number, path))
    shared: dict[tuple[int, int], list[Path]] = defaultdict(list)
    # Only files of equal size need reading.
    for files in (files for files in by_size.values() if files[0][0] != files[-1][0]):
        first_seen: dict[bytes, int] = {}
        for number, path in files:
            first = first_seen.setdefault(hashlib.sha256(path.read_bytes()).digest(), number)
            if first != number and number >= len(training):
                shared[first, number].append(path)
    for (first, number), paths in shared.items():
        yield (
            f"{imdbs[number].image_set}: {len(paths)} of its images, such as {paths[0]}, are in "
            f"{imdbs[first].image_set} too, so its score will be too high"
        )
