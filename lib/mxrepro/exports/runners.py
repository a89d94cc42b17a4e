"""Running an export's files."""

from collections.abc import Callable
from typing import Any

from mxrepro.core.pipeline import Pipeline, Runner
from mxrepro.exports.folder import Export
from mxrepro.structures import Arrays


class PlainRunner(Runner):
    """Takes a pipeline's `test_inputs`, for a `runner` that reads its `plain_inputs`."""

    def __init__(self, pipeline: Pipeline, runner: Runner) -> None:
        self._pipeline = pipeline
        self._runner = runner

    def start(self, inputs: Arrays) -> Callable[[], Arrays]:
        plain = self._pipeline.plain_inputs(inputs)
        return self._runner.start(plain) if plain else dict


def export_runner(export: Export, pipeline: Pipeline, device: Any) -> Runner:
    """`device` is an MXNet context. An ONNX export needs none, and runs on the CPU."""
    if export.kind == "onnx":
        from mxrepro.exports.onnx_form import OnnxRunner

        return pipeline.sample_runner(PlainRunner(pipeline, OnnxRunner(export)))
    from mxrepro.exports.mxnet_form import open_runner

    typical = {}
    precision = "float32"
    if pipeline.convolutional:
        precision = pipeline.cfg.precision
        example = pipeline.plain_inputs(pipeline.test_inputs(pipeline.examples()[0]))
        typical = {name: value.shape for name, value in example.items()}
    runner = open_runner(export, device, typical, precision)
    return pipeline.sample_runner(PlainRunner(pipeline, runner))
