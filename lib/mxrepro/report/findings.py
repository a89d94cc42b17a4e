"""Gathering all that the page shows of one run, while it is tested."""

import base64
import io
import platform
from bisect import insort
from collections import defaultdict
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from mxrepro.checkpoint.file import StoredModel
from mxrepro.checkpoint.settings import TRAINING_KEYS, true_settings
from mxrepro.core.held_out import Coverage, HeldOutSet
from mxrepro.core.history import read_history
from mxrepro.core.pipeline import Pipeline, Runner
from mxrepro.core.review import Figure, Verdict
from mxrepro.report.findings_file import Curves, Findings
from mxrepro.report.published import published
from mxrepro.structures import Prediction, Scores
from mxrepro.utils.private_paths import without_folders

EXAMPLES = 4
_MAX_POINTS = 400
_MAX_OUTLINES = 300
_MAX_SIDE = 720
_LIBRARIES = ("mxrepro", "mxnet", "mxnet-cu112", "gluoncv", "onnxruntime", "numpy", "opencv-python")


def _encode(figure: Figure) -> dict[str, Any]:
    is_map = max(figure.image.size) <= 160  # As a PNG, its cells stay sharp.
    kind = "png" if is_map else "jpeg"
    small = figure.image.copy()
    small.thumbnail((_MAX_SIDE, _MAX_SIDE))
    file = io.BytesIO()
    small.save(file, kind, quality=82)
    return {
        "type": kind,
        "data": base64.b64encode(file.getvalue()).decode(),
        "size": figure.image.size,
        "caption": figure.caption,
        "outlines": [
            outline._asdict() | {"points": np.round(outline.points, 2).tolist()}
            for outline in figure.outlines[:_MAX_OUTLINES]
        ],
    }


def _subsample(points: np.ndarray) -> list[list[float]]:
    """Return at most `_MAX_POINTS` of (2, N) points, with both ends."""
    count = points.shape[1]
    return points[:, np.linspace(0, count - 1, min(count, _MAX_POINTS)).astype(int)].tolist()


def _corners(curve: np.ndarray) -> np.ndarray:
    """Keep the points beside a change of recall. The rest lie on vertical lines."""
    recall = curve[0]
    return curve[:, (np.diff(recall, prepend=-1) != 0) | (np.diff(recall, append=2) != 0)]


def _training_curves(folder: Path) -> Curves:
    series: dict[str, dict[int, float]] = defaultdict(dict)
    for row in read_history(folder):
        values = row["values"]
        if row["phase"] == "val":
            headline = next(iter(values))
            values = {f"{headline} on {without_folders(row['set'])}": values[headline]}
        for name, value in values.items():
            if value is not None:
                series["Learning rate" if name == "lr" else name][row["update"]] = value
    return {name: _subsample(np.transpose(sorted(one.items()))) for name, one in series.items()}


def library_versions() -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for name in _LIBRARIES:
        versions |= {found.name: found.version for found in metadata.distributions(name=name)}
    return versions


def untested(model: Pipeline, source: StoredModel, reason: str = "") -> Findings:
    """Return what is known without a test. `reason` says why there is none."""
    record = source.record
    settings, trained_with = true_settings(model.cfg, source)
    if record is None or not record.updates_per_epoch:  # Another program trained the weights.
        settings = {key: settings[key] for key in settings if not key.startswith(TRAINING_KEYS)}
    training_images = None
    if record and record.training_data:
        data = record.training_data
        training_images = {
            "current": len(data.current),
            "earlier": len(data.earlier),
            "changed": data.changed,
        }
    return {
        "name": model.cfg.name,
        "checkpoint": source.path.resolve().name,
        "fingerprint": source.fingerprint(),
        "test_fingerprint": "",
        "settings": settings,
        "trained_with": trained_with,
        "training_images": training_images,
        "versions": library_versions(),
        "training": _training_curves(source.path.parent),
        "reason": reason,
        "note": "",
        "set": "",
        "samples": 0,
        "coverage": None,
        "scores": {},
        "published": None,
        "protocol": "",
        "curves": {},
        "tables": [],
        "best": [],
        "worst": [],
        "method": None,
    }


class Observer:
    """Watches a test, and keeps the predictions of only the best and the worst samples."""

    def __init__(self, model: Pipeline, test_set: HeldOutSet, coverage: Coverage) -> None:
        self._model = model
        self._test_set = test_set
        self._imdb = test_set.imdb
        self._coverage = coverage
        self._review = model.review()
        self._examples: list[tuple[Verdict, int, Prediction]] = []  # The worst come first.

    def add(self, index: int, sample: Any, prediction: Prediction) -> None:
        verdict = self._review.add(sample, prediction) if self._imdb.labelled else None
        if verdict:
            insort(self._examples, (verdict, index, prediction))
            del self._examples[EXAMPLES:-EXAMPLES]

    def findings(self, source: StoredModel, scores: Scores, inner: Runner) -> Findings:
        """`inner` is a runner that also gives the inner outputs."""
        model = self._model
        imdb = self._imdb
        found = untested(model, source)
        found["set"] = without_folders(imdb.image_set)
        found["samples"] = len(imdb)
        found["test_fingerprint"] = self._test_set.fingerprint(model.cfg)
        found["method"] = self._method(inner)
        if not imdb.labelled:
            found["reason"] = f"{found['set']} has no ground truth"
            return found

        coverage = self._coverage
        found["scores"] = scores
        found["coverage"] = coverage._asdict()
        if coverage.is_fair:
            found["published"] = published(model.cfg, source.record, imdb.ids)
        found["protocol"] = self._review.protocol
        for name, curve in self._review.curves().items():
            found["curves"][name] = _subsample(_corners(curve))
        found["tables"] = [table._asdict() for table in self._review.tables()]

        drawings = []
        for verdict, index, prediction in self._examples:
            drawing = self._review.draw(imdb[index], prediction)
            drawings.append(_encode(drawing._replace(caption=f"{imdb.ids[index]}: {verdict.text}")))
        half = len(drawings) // 2
        found["worst"] = drawings[:half]
        found["best"] = drawings[half:][::-1]
        return found

    def _method(self, inner: Runner) -> dict[str, Any] | None:
        """Return the method's own drawings of the best example."""
        sample = self._imdb[self._examples[-1][1] if self._examples else 0]
        inputs = self._model.test_inputs(sample)
        explanation = self._model.explain(inner.forward(inputs), inputs, sample)
        if explanation is None:
            return None
        return explanation._asdict() | {
            "overview": _encode(explanation.overview._replace(caption=sample.id)),
            "maps": [_encode(one) for one in explanation.maps],
        }
