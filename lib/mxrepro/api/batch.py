"""Predictions for files and folders, written as they come."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mxrepro.api.predicting import Predictor
from mxrepro.errors import DataError
from mxrepro.report.overlay import save_overlay
from mxrepro.structures import Sample
from mxrepro.utils.console import progress
from mxrepro.utils.files import atomic_write, file_name, files_under, locked
from mxrepro.utils.parallel import prefetch
from mxrepro.utils.picture_file import PICTURE_SUFFIXES

logger = logging.getLogger(__name__)

_DRAWN = "_pred.jpg"
_MAX_STEM = 48  # Characters; at four bytes each, a name still fits any file system.


def _expand(inputs: Sequence[str], out_dir: Path) -> Iterator[str]:
    """Yield each file as it was given, and the pictures in each folder but for our own drawings."""
    for given in inputs:
        if not os.path.exists(given):
            raise DataError(f"{given}: no such file or folder; check the path")
        if not os.path.isdir(given):
            yield given
            continue
        pictures = [
            str(path)
            for path in files_under(Path(given))
            if path.suffix.lower() in PICTURE_SUFFIXES
            and not (path.name.endswith(_DRAWN) and path.parent.resolve() == out_dir.resolve())
        ]
        if not pictures:
            raise DataError(f"{given}: holds no pictures ({', '.join(sorted(PICTURE_SUFFIXES))})")
        yield from pictures


def _drawing_names(files: Sequence[str]) -> Iterator[str]:
    """Yield `<stem>_pred.jpg` for each file, numbered where that name is taken or is an input's."""
    taken = {os.path.basename(file).casefold() for file in files}
    for position, file in enumerate(files, 1):
        stem = file_name(Path(file).stem[:_MAX_STEM])
        while (stem + _DRAWN).casefold() in taken:
            stem += f"-{position}"
        taken.add((stem + _DRAWN).casefold())
        yield stem + _DRAWN


def predict_files(
    load: Callable[[], Predictor], inputs: Sequence[str], out_dir: Path, threshold: float
) -> None:
    """Write `predictions.jsonl`, one line an input, and a drawing of each.

    A file that cannot be read gets a line with its `error`, and the rest go on.
    """
    files = list(_expand(inputs, out_dir))
    predictor = load()

    def read(file: str) -> Sample | DataError:
        try:
            return predictor.model.read(Path(file))
        except DataError as error:
            return error

    faults = []
    samples = progress(prefetch(read, files), "predicting", len(files))
    with locked(out_dir, "predicting"), atomic_write(out_dir / "predictions.jsonl") as lines:
        for file, name, sample in zip(files, _drawing_names(files), samples, strict=True):
            if isinstance(sample, DataError):
                faults.append(str(sample))
                fields = {"error": str(sample)}
            else:
                prediction = predictor.predict(sample, threshold)
                save_overlay(out_dir / name, sample, prediction)
                fields = prediction.to_dict()
            lines.write(json.dumps({"input": file, **fields}).encode() + b"\n")
    logger.info("Wrote %s and %d pictures", out_dir / "predictions.jsonl", len(files) - len(faults))
    if faults:
        more = f" (and {len(faults) - 1} more, listed in predictions.jsonl)" * (len(faults) > 1)
        raise DataError(faults[0] + more)
