"""Faster R-CNN and FPN on the whole ResNet-101, with weights generated as in the recordings."""

from functools import cached_property
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import mxrepro
from mxrepro.api.exporting import export
from mxrepro.checkpoint.file import Checkpoint
from mxrepro.config import load_config
from mxrepro.core.symbol_backend import SymbolRunner
from mxrepro.models.rfcn.inputs import training_inputs
from mxrepro.models.rfcn.model import RFCN
from mxrepro.operator_py.base import operator_errors
from mxrepro.structures import Objects, Sample
from tests.parity.recorded import close, generated_weights, recorded

GAINS = {"conv1": 0.0002, "branch2a": 1.4, "branch2b": 1.4, "rpn_cls_score": 0.7}
GAINS |= {"branch2b_offset": 0.7, "rpn_bbox_pred": 0.2, "cls_score": 6, "bbox_pred": 0.3}
GAINS |= {"fpn_p2": 0.2, "fpn_p3": 0.25, "fpn_p4": 0.35, "fpn_p5": 1.5, "fpn_p6": 1.5}
COMMON = {"TRAIN.RPN_POST_NMS_TOP_N": 48, "TEST.RPN_POST_NMS_TOP_N": 48, "TEST.max_per_image": 100}
RCNN = {"SCALES": [171, 300], "network.ANCHOR_SCALES": [4, 6, 8]}
RCNN |= {"TRAIN.BATCH_ROIS": 52, "TRAIN.FG_FRACTION": 1}
FPN = {"TEST_SCALES": [[171, 300], [470, 640]], "SCALES": [256, 352], "TRAIN.BATCH_ROIS_OHEM": 44}


class Network:
    def __init__(self, name):
        self.is_fpn = name.startswith("fpn")
        self.recipe = f"faster_rcnn/resnet_v1_101_voc0712_{name}_end2end"
        if self.is_fpn:
            self.recipe = f"fpn/resnet_v1_101_coco_trainval_{name}_end2end_ohem"
        self.model = self.model_with()
        self.symbols = recorded("rcnn_fpn/symbols.json")[self.model.cfg.symbol]
        self.test = recorded(f"rcnn_fpn/network_{name}_test")
        self.train = recorded(f"rcnn_fpn/network_{name}_train")
        truth = Objects(self.train["image_boxes"], self.train["image_classes"], np.zeros(4, bool))
        self.sample = Sample("a", self.test["image_bgr"], truth)
        self.anchors = {
            k: self.train[k].astype("f") for k in ("label", "bbox_target", "bbox_weight")
        }

    def model_with(self, **changes):
        settings = COMMON | (FPN if self.is_fpn else RCNN) | {"gpus": ""} | changes
        return RFCN(load_config(self.recipe, settings))

    @cached_property
    def weights(self):
        arrays = generated_weights(self.symbols["test"], self.test, GAINS)
        return Checkpoint(Path("generated"), arrays, None)

    def check_detections(self, boxes, key="detections"):
        rows = np.column_stack([boxes.labels, boxes.xyxy, boxes.scores])
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        close(rows[:, :5], self.test[key][:, :5], 1e-3)
        close(rows[:, 5], self.test[key][:, 5])

    def check_gradients(self, gradients):
        assert sorted(gradients) == sorted(row[0] for row in self.symbols["train"]["trainable"])
        for name, gradient in gradients.items():
            norm = np.linalg.norm(gradient.astype(float))
            assert norm == pytest.approx(self.train[f"grad_norm.{name}"], rel=1e-3), name
            if name.endswith("_bias"):
                expected = self.train[f"grad.{name}"]
                close(gradient, expected, 1e-2 * np.abs(expected).max())


# The quick tests take two networks, which have all the parts between them.
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("rcnn_dcn", "fpn")]


@pytest.fixture(scope="module", params=["rcnn", "fpn_dcn", *SLOW])
def net(request):
    return Network(request.param)


@pytest.mark.parametrize("mode", ["train", "test"])
def test_names_and_shapes(net, mode):
    spec = net.symbols[mode]
    model = RFCN(load_config(net.recipe))
    symbol = model.builder.get_symbol(model.cfg, is_train=mode == "train")
    shapes = symbol.infer_shape(**{name: tuple(shape) for name, shape in spec["inputs"].items()})
    names = symbol.list_arguments(), symbol.list_outputs(), symbol.list_auxiliary_states()
    arguments, outputs, statistics = (
        [[name, list(shape)] for name, shape in zip(*pair, strict=True)]
        for pair in zip(names, shapes, strict=True)
    )
    assert sorted(arguments) == sorted(spec["arguments"])
    assert (outputs, statistics) == (spec["outputs"], spec["aux"])


def test_new_layers_start_as_in_the_original(net):
    new = {}
    net.model.builder.init_weight(net.model.cfg, new, {})
    expected = dict(net.symbols["train"]["initialised"])
    assert {name: array.asnumpy().std() for name, array in new.items()} == pytest.approx(
        expected, rel=0.05
    )


def test_features(net):
    layers = net.model.builder.get_symbol(net.model.cfg, is_train=False).get_internals()
    names = [key.removesuffix(".stats") for key in net.test if key.endswith(".stats")]
    names = [name for name in names if "data" not in name and not name.startswith("rpn")]
    whole = {name: name for name in ("cls_score", "offset", "rpn_bbox_pred") if name in net.test}
    whole |= {} if net.is_fpn else {"rpn_cls_prob": "rpn_cls_prob_reshape"}
    for k in range(2, 7) if net.is_fpn else ():
        whole[f"rpn_object_prob_p{k}"] = f"rpn_cls_prob_reshape_stride{2**k}"
        whole |= {f"rpn_bbox_pred_p{k}": f"rpn_bbox_pred_stride{2**k}"} if k > 2 else {}
    symbol = mx.sym.Group([layers[f"{name}_output"] for name in [*names, *whole.values()]])
    runner = SymbolRunner(symbol, net.weights.arrays, mx.cpu(), [*names, *whole])
    found = runner.forward(net.model.test_inputs(net.sample))
    for name in names:
        value, expected = found[name].astype(float), net.test[f"{name}.stats"]
        close(
            [value.sum(), np.abs(value).sum(), np.linalg.norm(value)], expected, 1e-4 * expected[1]
        )
        if f"{name}.slice" in net.test:
            part = net.test[f"{name}.slice"]
            close(value[:, :: value.shape[1] // part.shape[1]], part)
    for name in whole:
        close(found[name][:, 3:] if "object" in name else found[name], net.test[name])


def test_outputs_and_detections(net):
    model = net.model
    inputs = model.test_inputs(net.sample)
    outputs = model.runner(mx.cpu(), net.weights).forward(inputs)
    for ours, theirs, pixels in [("", "", 1e-3), ("1/", "scale1.", 3e-3)][: 1 + net.is_fpn]:
        close(inputs[f"{ours}im_info"], net.test[f"{theirs}im_info"])
        close(outputs[f"{ours}rois"], net.test[f"{theirs}rois"], pixels)
        close(outputs[f"{ours}cls_prob_reshape"], net.test[f"{theirs}cls_prob"])
        close(outputs[f"{ours}bbox_pred_reshape"], net.test[f"{theirs}bbox_pred"])
    net.check_detections(model.decode(outputs, inputs, net.sample))
    if net.is_fpn:
        hard = net.model_with(**{"TEST.USE_SOFTNMS": False})
        net.check_detections(hard.decode(outputs, inputs, net.sample), "detections_hard_nms")
        single = net.model_with(TEST_SCALES=[171, 300])
        net.check_detections(single.decode(outputs, inputs, net.sample), "detections_one_scale")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["onnx", "mxnet"])
def test_exports_give_the_recorded_detections(net, kind, tmp_path):
    export(net.model.cfg, net.weights, kind, tmp_path)
    net.check_detections(mxrepro.load(tmp_path).predict(net.sample.image))


@pytest.mark.slow
def test_plain_training_graph(net):
    inputs = training_inputs(net.sample, net.model.cfg, np.random.RandomState(0))
    close(inputs["gt_boxes"][None], net.train["gt_boxes"], 0)
    inputs |= net.anchors | {"gt_boxes": net.train["gt_boxes"]}
    arrays = {key[4:]: value for key, value in net.weights.arrays.items()} | inputs
    arrays = {name: mx.nd.array(value) for name, value in arrays.items()}
    gradients = {row[0]: arrays[row[0]] * 0 for row in net.symbols["train"]["trainable"]}
    symbol = net.model.builder.get_symbol(net.model.cfg, is_train=True)
    executor = symbol.bind(mx.cpu(), arrays, gradients, dict.fromkeys(gradients, "write"), arrays)
    with operator_errors():
        executor.forward(is_train=True)
        executor.backward()
    rpn_prob, rpn_box, prob, box, labels = (output.asnumpy() for output in executor.outputs)
    close(rpn_box, net.train["rpn_bbox_loss"])
    if net.is_fpn:
        labelled = np.flatnonzero(net.train["label"][0] >= 0)
        classes = net.train["label"][0, labelled].astype(int)
        close(rpn_prob[0, classes, labelled], net.train["rpn_true_prob"])
        close(labels, net.train["label_ohem"], 0)
        order = recorded_order = slice(None)
    else:
        close(rpn_prob, net.train["rpn_cls_prob"])
        # Both programs shuffle the sampled RoIs, so the rows are paired one to one.
        # Two RoIs that round to the same cells have equal scores, and differ only in the box loss.
        recorded_rows = np.hstack([net.train["cls_prob"][0], net.train["bbox_loss"][0]])
        distances = cdist(np.hstack([prob[0], box[0]]), recorded_rows)
        order, recorded_order = linear_sum_assignment(distances)
        close(labels[0, order], net.train["rcnn_label"][recorded_order], 0)
    close(prob[0, order], net.train["cls_prob"][0, recorded_order])
    close(box[0, order], net.train["bbox_loss"][0, recorded_order])
    net.check_gradients({name: gradient.asnumpy() for name, gradient in gradients.items()})


def test_one_update_of_the_engine(net):
    """The path that training takes: folded, with our operators and the sparse RPN."""
    model, lr = net.model, net.model.cfg.TRAIN.lr
    learner = model.learner([mx.cpu()], net.weights, {})
    group = learner.group
    rows = [[name, rate, group.decay_of(name) / group.decay] for name, rate in group.rates.items()]
    assert sorted(rows) == sorted(net.symbols["train"]["trainable"])
    inputs = training_inputs(net.sample, model.cfg, np.random.RandomState(0))
    learner.step([model.sparse_shard(inputs, net.anchors)], lr)

    metrics = learner.metrics()
    extra = ["Proposal FG Fraction", "R-CNN FG Accuracy"] if net.is_fpn else []
    names = ["RPNAcc", "RPNLogLoss", "RPNL1Loss", *extra, "RCNNAcc", "RCNNLogLoss", "RCNNL1Loss"]
    assert list(metrics) == names
    close(list(metrics.values()), [net.train[f"metric.{name}"] for name in names])

    # After one update the velocity is -lr × (gradient + decay × weight).
    state, before, after = learner.state(), net.weights.arrays, learner.weights()
    gradients = {}
    for name, rate in group.rates.items():
        gradient = -state[f"momentum:{name}"] / (lr * rate)
        gradients[name] = gradient - group.decay_of(name) * before[f"arg:{name}"]
        if net.train[f"grad_norm.{name}"] == 0:  # Only the rounding of the decay is left.
            assert np.abs(gradients[name]).max() < 1e-10
            gradients[name] *= 0
    net.check_gradients(gradients)
    for key in (key for key in net.train if key.startswith("step_norm.")):
        name = key.replace("step_norm.", "arg:")
        moved = np.linalg.norm(after[name].astype(float) - before[name])
        assert moved == pytest.approx(net.train[key], rel=1e-3), name
