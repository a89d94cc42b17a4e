"""Checks of what `--batch` and `--decoded` add to an ONNX file, made before it appears."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from mxrepro.core.pipeline import Pipeline
from mxrepro.errors import RunError
from mxrepro.exports.builder import Builder, Value
from mxrepro.exports.decoder import Values
from mxrepro.exports.onnx_form import open_session
from mxrepro.exports.to_onnx import make_model, port
from mxrepro.structures import Arrays, Boxes, Sample

# OpenCV's own builds round a resized pixel differently, by one grey level.
_MAX_GREY_LEVELS = 2
_MAX_PIXELS = 0.1
_MAX_SCORE_GAP = 1e-4
_COMPARED = 100
# Rounding can change which few detections survive suppression.
_MIN_AGREEMENT = 0.9


def evaluate(build: Callable[[Builder, Values], Values], inputs: Arrays) -> Arrays:
    """Return the outputs of the graph that `build` makes of values named as `inputs`."""
    g = Builder()
    results = build(g, {name: Value(g, name) for name in inputs})
    for name, value in results.items():
        g.rename(value, name)
    taken = [port(name, example) for name, example in inputs.items()]
    given = [helper.make_empty_tensor_value_info(name) for name in results]
    session = open_session(make_model(g, taken, given).SerializeToString())
    return dict(zip(results, session.run(None, inputs), strict=True))


def _share_found(wanted: Boxes, among: Boxes) -> float:
    """Return the share of the best `wanted` detections that are also `among` the others."""
    best = slice(_COMPARED)
    same_class = wanted.labels[best, None] == among.labels
    same_score = np.abs(wanted.scores[best, None] - among.scores) <= _MAX_SCORE_GAP
    same_box = np.abs(wanted.xyxy[best, None] - among.xyxy).max(axis=2) <= _MAX_PIXELS
    return float((same_class & same_score & same_box).any(axis=1).mean()) if len(wanted) else 1


def require_same_decoding(pipeline: Pipeline, sample: Sample, outputs: Arrays) -> None:
    """Compare the pipeline with its decoder, on a sample and the network's `outputs` for it."""
    pipeline = pipeline.for_scoring()  # Its thresholds leave more detections to compare.
    decoder = pipeline.decoder()

    def build(g: Builder, values: Values) -> Values:
        inputs = decoder.inputs(g, values["image"])
        found = decoder.detections(g, values, inputs, values["image"])
        return {"data": inputs["data"], **found._asdict()}

    given = {"image": sample.image, **outputs, **decoder.open_settings()}
    results = evaluate(build, given)
    inputs = pipeline.test_inputs(sample)
    advice = "so nothing was exported; leave out --decoded"

    grey_level = 1 / min(pipeline.preprocessing()["deviations"])
    same_shape = results["data"].shape == inputs["data"].shape
    if (
        not same_shape
        or np.abs(results["data"] - inputs["data"]).max() > _MAX_GREY_LEVELS * grey_level
    ):
        raise RunError(f"--decoded: prepares the image differently from the model, {advice}")

    expected: Any = pipeline.decode(outputs, inputs, sample)
    found = Boxes(results["boxes"], results["classes"] + 1, results["scores"], pipeline.classes)
    agreement = min(_share_found(expected, found), _share_found(found, expected))
    if agreement < _MIN_AGREEMENT:
        raise RunError(
            f"--decoded: agrees with the model on only {agreement:.0%} of a generated image's "
            f"detections, {advice}"
        )
