"""R-FCN with ResNet-101 at 600×1000, on random weights and a generated image."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.timing import RATE, Figures, Options, make_model, make_sample, peak_gigabytes, race
from mxrepro.api.exporting import export
from mxrepro.api.predicting import Predictor, load, open_model
from mxrepro.checkpoint.file import Checkpoint
from mxrepro.config import load_config
from mxrepro.exports.folder import write_manifest
from mxrepro.exports.onnx_form import quantise
from mxrepro.models.rfcn.pipeline import OUTPUTS
from mxrepro.utils.memory import resident_bytes

RECIPE = "rfcn/resnet_v1_101_voc0712_rfcn_end2end_ohem"
_DEFORMABLE = "symbol=resnet_v1_101_rfcn_dcn"
# The reference job's time on the machine where the other programs' times were recorded.
RECORDED_REFERENCE_JOB = 1.58


def stock_module(
    symbol: Any, weights: Checkpoint, inputs: dict[str, Any], frozen: list[str] | None
) -> Any:
    """Return a bound Module and its batch. `frozen` None means inference."""
    import mxnet as mx

    module = mx.mod.Module(symbol, list(inputs), None, fixed_param_names=frozen)
    module.bind([(name, x.shape) for name, x in inputs.items()], for_training=frozen is not None)
    arrays = {key[4:]: mx.nd.array(value) for key, value in weights.arrays.items()}
    module.set_params(arrays, arrays, allow_extra=True)
    return module, mx.io.DataBatch([mx.nd.array(x) for x in inputs.values()])


def reference_job(overrides: list[str]) -> Callable[[], None]:
    """Return a pass through the convolutions alone, on a stock inference Module."""
    import mxnet as mx

    model, weights = make_model(RECIPE, overrides)
    layers = model.builder.get_symbol(model.cfg, is_train=False).get_internals()
    ends = ("rpn_cls_score", "rpn_bbox_pred", "rfcn_cls", "rfcn_bbox")
    convolutions = mx.sym.Group([layers[f"{name}_output"] for name in ends])
    data = model.test_inputs(make_sample(300, 500))["data"]
    module, batch = stock_module(convolutions, weights, {"data": data}, None)
    return lambda: module.forward(batch, is_train=False)


def bench_test(options: Options) -> Figures:
    """From a JPEG file to detections, against the reference job."""
    model, weights = make_model(RECIPE, options.overrides)
    predictor = Predictor(model.cfg, weights)
    bare = reference_job(options.overrides)
    with tempfile.NamedTemporaryFile(suffix=".jpg") as file:
        Image.fromarray(make_sample(300, 500).image).save(file.name)
        return race(2 * options.rounds, ours=lambda: predictor.predict(file.name), reference=bare)


def bench_exports(options: Options) -> Figures:
    """Each kind of export, from a JPEG file to detections, against the reference job."""
    model, weights = make_model(RECIPE, options.overrides)
    figures: Figures = {}
    sample = make_sample(300, 500)
    bare = reference_job(options.overrides)
    with tempfile.TemporaryDirectory() as place:
        photo = f"{place}/photo.jpg"
        Image.fromarray(sample.image).save(photo)
        for name in ("mxnet", "onnx", "int8"):
            if name == "int8":  # Of the one before. Random weights have no score to weigh.
                folder = Path(place, "onnx")
                record = open_model(folder)[1].record
                assert record
                quantise(folder, iter([model.test_inputs(sample)]))
                write_manifest(folder, "onnx", record, {"outputs": OUTPUTS})
            else:
                folder = Path(place, name)
                export(model.cfg, weights, name, folder)
            ours = partial(load(folder).predict, photo)
            times = race(2 * options.rounds, ours=ours, reference=bare)
            figures |= {f"{name}, s": times["ours, s"], f"{name} ratio": times["time ratio"]}
    return figures | {"reference, s": times["reference, s"]}


def bench_train(options: Options) -> Figures:
    """One update on one image, against the plain graph and built-in operators on a Module."""
    import mxnet as mx

    from mxrepro.models.rfcn.inputs import training_inputs

    model, weights = make_model(RECIPE, options.overrides)
    _shift_offsets(weights)
    sample = make_sample(300, 500)
    rng = np.random.RandomState(0)
    learner = model.learner([mx.cpu()], weights, {})
    shard = model.shard(sample, False, rng)

    cfg = make_model(RECIPE, [*options.overrides, "TRAIN.CXX_PROPOSAL=true"])[0].cfg
    symbol = model.builder.get_symbol(cfg, is_train=True)
    inputs = training_inputs(sample, cfg, rng)
    inputs |= model.anchor_targets(inputs, rng)
    inputs["gt_boxes"] = inputs["gt_boxes"][None]
    frozen = [
        n for n in symbol.list_arguments() if n not in inputs and n not in learner.group.rates
    ]
    module, batch = stock_module(symbol, weights, inputs, frozen)
    sgd = {"learning_rate": RATE, "momentum": cfg.TRAIN.momentum, "wd": cfg.TRAIN.wd}
    module.init_optimizer(optimizer_params=sgd)

    def baseline() -> None:
        module.forward_backward(batch)
        module.update()

    return race(options.rounds, ours=lambda: learner.step([shard], RATE), baseline=baseline)


def bench_deformable_test(options: Options) -> Figures:
    """From a JPEG file to detections, against the graph alone with built-in operators."""
    overrides = [_DEFORMABLE, *options.overrides]
    model, weights = make_model(RECIPE, overrides)
    _shift_offsets(weights)
    predictor = Predictor(model.cfg, weights)
    sample = make_sample(300, 500)
    cfg = load_config(RECIPE, [*overrides, "TEST.CXX_PROPOSAL=true"])
    symbol = model.builder.get_symbol(cfg, is_train=False)
    module, batch = stock_module(symbol, weights, model.test_inputs(sample), None)
    with tempfile.NamedTemporaryFile(suffix=".jpg") as file:
        Image.fromarray(sample.image).save(file.name)
        return race(
            options.rounds,
            ours=lambda: predictor.predict(file.name),
            baseline=lambda: module.forward(batch, is_train=False),
        )


def bench_deformable_train(options: Options) -> Figures:
    return bench_train(options._replace(overrides=[_DEFORMABLE, *options.overrides]))


def _shift_offsets(weights: Checkpoint) -> None:
    """Put the samples between the cells, as training does."""
    for key, value in weights.arrays.items():
        if "_offset" in key and key.endswith("_bias"):
            value[:] = np.random.RandomState(0).normal(size=value.shape)


def bench_psroi(options: Options) -> Figures:
    """Both poolings of 300 RoIs, forward and backward inside a graph, against the built-in."""
    import mxnet as mx

    from mxrepro.operator_py import psroi_pooling  # noqa: F401  Importing registers it.

    rng = np.random.RandomState(0)
    corners = np.sort(rng.uniform(size=(300, 2, 2)) * [999, 599], axis=1).reshape(300, 4)
    rois = mx.nd.array(np.pad(corners, ((0, 0), (1, 0))))

    def passes(operator: Callable[..., Any], **extra: str) -> Callable[[], None]:
        bound = []
        for outputs in (21, 8):
            sizes = {
                "spatial_scale": 1 / 16,
                "output_dim": outputs,
                "pooled_size": 7,
                "group_size": 7,
            }
            symbol = operator(data=mx.sym.var("data"), rois=mx.sym.var("rois"), **sizes, **extra)[0]
            data = mx.nd.random.normal(shape=(1, 49 * outputs, 38, 63))
            executor = symbol.bind(
                mx.cpu(), {"data": data, "rois": rois}, [data.copy(), rois.copy()]
            )
            bound.append((executor, mx.nd.random.normal(shape=(300, outputs, 7, 7))))

        def run() -> None:
            for executor, gradient in bound:
                executor.forward(is_train=True)
                executor.backward(gradient)

        return run

    ours = passes(mx.sym.Custom, op_type="psroi_pooling")
    return race(10 * options.rounds, ours=ours, builtin=passes(mx.sym.contrib.PSROIPooling))


def bench_memory(options: Options) -> Figures:
    """Memory while training on 100 different shapes, the first of them 600×1000."""
    import mxnet as mx

    model, weights = make_model(RECIPE, options.overrides)
    learner = model.learner([mx.cpu()], weights, {})
    del weights
    rng = np.random.RandomState(0)
    figures = {}
    for count, side in enumerate([1000, *rng.permutation(np.arange(604, 1000, 4))], 1):
        sample = make_sample(*((600, side) if count % 4 else (side, 600)))
        learner.step([model.shard(sample, False, rng)], RATE)
        if count in (1, 25, 50, 75, 100):
            figures[f"GB after {count}"] = resident_bytes() / 1e9
    return figures | {"peak GB": peak_gigabytes()}
