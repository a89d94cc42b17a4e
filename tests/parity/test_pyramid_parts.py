"""FPN's anchors, proposals, pooling, Soft-NMS and metrics, against the original's outputs."""

import zlib

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxrepro.config import load_config
from mxrepro.config.loading import flatten
from mxrepro.config.schema import schemas
from mxrepro.core import metric
from mxrepro.exports.plain_proposal import plain_proposals
from mxrepro.models.rfcn.model import RFCN
from mxrepro.nms.nms import soft_nms
from mxrepro.operator_py import proposal  # noqa: F401  Importing registers the operators.
from mxrepro.rpn.generate_anchor import generate_anchors
from mxrepro.rpn.rpn import assign_pyramid_anchor
from mxrepro.symbols.fpn import rois_by_level
from mxrepro.symbols.heads import PyramidHead, deformable_pooling
from mxrepro.symbols.resnet import FeatureMap
from tests.parity.recorded import case, close, recorded, run_operator, with_cpu_operators

FPN = "fpn/resnet_v1_101_coco_trainval_fpn_end2end_ohem"
STRIDES = (4, 8, 16, 32, 64)


def test_anchors_are_rounded_before_scaling():
    anchors = [generate_anchors(stride, scales=[8]) for stride in STRIDES]
    close(anchors, recorded("rcnn_fpn/assign_pyramid_anchor")["anchors"], 0)


@pytest.mark.parametrize(
    "name", ["landscape", "portrait", "clobber", "no_clobber", "tiny_corner", "no_gt"]
)
def test_anchor_labels(name):
    c = case("rcnn_fpn/assign_pyramid_anchor", name)
    cfg = load_config(FPN, {"TRAIN.RPN_CLOBBER_POSITIVES": bool(c.clobber)})
    cfg.TRAIN.RPN_BATCH_SIZE = 1_000_000
    found = assign_pyramid_anchor(c.feat_shapes, c.gt_boxes, cfg)
    close(found["label"], c.label, 0)
    close(found["bbox_target"], c.bbox_target)
    close(found["bbox_weight"], c.bbox_weight, 0)


@pytest.mark.parametrize("name", ["plain", "odd_p6", "min_size", "few"])
def test_proposals(name):
    c = case("rcnn_fpn/pyramid_proposal", name)
    keys = [f"{kind}_stride{stride}" for stride in STRIDES for kind in ("cls_prob", "bbox_pred")]
    inputs = {key: vars(c)[key] for key in [*keys, "im_info"]}
    limits = {"PRE_NMS_TOP_N": c.pre_nms_top_n, "POST_NMS_TOP_N": c.post_nms_top_n}
    limits["MIN_SIZE"] = c.min_size
    cfg = load_config(FPN, {f"TEST.RPN_{key}": value for key, value in limits.items()})

    def operator(**inputs):
        options = {f"rpn_{key.lower()}": value for key, value in limits.items()}
        options |= {"feat_stride": STRIDES, "scales": (8,), "threshold": 0.7, "output_score": True}
        return mx.sym.Custom(*inputs.values(), op_type="pyramid_proposal", **options)

    def plain(**inputs):
        return plain_proposals(list(inputs.values()), STRIDES, cfg.network, cfg.TEST)

    rois, scores = run_operator(operator, inputs)
    assert rois.shape == c.rois.shape
    close(scores[: c.num_distinct], c.scores[: c.num_distinct])
    for found in (rois, *run_operator(plain, inputs)):
        close(found[: c.num_distinct], c.rois[: c.num_distinct], 1e-3)
        assert len(np.unique(found, axis=0)) == c.num_distinct


def statistics(array):
    array = array.astype(float)
    return [array.sum(), np.abs(array).sum(), np.linalg.norm(array)]


def pool(c, deformable, builtin):
    """Return the pooled RoIs and the gradients by name."""

    def z(name, shape):
        seed = (c.seed + zlib.crc32(name.encode())) % 2**32
        return np.random.RandomState(seed).standard_normal(shape)

    inputs = {f"p{k}": z(f"p{k}", (1, c.channels, *(c.image_hw >> k))) for k in range(2, 6)}
    close(inputs["p2"].ravel()[:8], c.p2_head)
    for k in range(2, 6) if deformable else ():
        inputs[f"offset_p{k}_weight"] = z(f"offset_p{k}_weight", (98, 12544)) / 56
        inputs[f"offset_p{k}_bias"] = z(f"offset_p{k}_bias", (98,)) * 0.05

    def operator(rois, **maps):
        levels = [FeatureMap(maps[f"p{k}"], 2**k) for k in range(2, 6)]
        scores, _ = PyramidHead(load_config(FPN), deformable)(levels, rois)
        pooled = scores.get_internals()["pooled_output"]
        return pooled if builtin else with_cpu_operators(pooled)

    gradient = z("out_grad", (len(c.rois), c.channels, 7, 7))
    out, *gradients = run_operator(operator, inputs | {"rois": c.rois}, gradient, inputs)
    return out, dict(zip(inputs, gradients, strict=True))


@pytest.mark.parametrize("builtin", [False, True])
@pytest.mark.parametrize("name", ["max", "max_empty_levels", "max_float_edges"])
def test_max_pooling_from_each_rois_level(name, builtin):
    c = case("rcnn_fpn/fpn_roi_pooling", name)
    out, gradients = pool(c, False, builtin)
    close(out, c.out)
    for key, gradient in gradients.items():
        close(gradient, vars(c)[f"{key}_grad"])

    def levels(rois):
        return mx.sym.Group(rois_by_level(rois, [FeatureMap(None, 2**k) for k in range(2, 6)]))

    is_on_level = [
        (moved == c.rois).all(axis=1) for moved in run_operator(levels, {"rois": c.rois})
    ]
    assert np.array_equal(is_on_level, np.arange(2, 6)[:, None] == c.level)


@pytest.mark.parametrize("name", ["deformable", "deformable_empty_levels"])
def test_deformable_pooling_from_each_rois_level(name):
    c = vars(case("rcnn_fpn/fpn_roi_pooling", name))
    out, gradients = pool(case("rcnn_fpn/fpn_roi_pooling", name), True, builtin=False)
    close(out[:, ::64], c["out.slice"])
    close(statistics(out), c["out.stats"], 1e-4 * c["out.stats"][1])
    for key, gradient in gradients.items():
        if key.endswith("bias"):
            close(gradient, c[f"{key}_grad"], 1e-3 * np.abs(c[f"{key}_grad"]).max())
            continue
        close(statistics(gradient), c[f"{key}_grad.stats"], 1e-4 * c[f"{key}_grad.stats"][1])
        if f"{key}_grad.slice" in c:
            close(gradient[:, ::128], c[f"{key}_grad.slice"], 1e-3 * np.abs(gradient).max())


@given(st.integers(0, 1000), st.integers(1, 30), st.integers(1, 30))
def test_our_max_pooling_is_mxnets(seed, height, width):
    rng = np.random.RandomState(seed)
    rois = np.pad(rng.randint(-40, 300, (9, 4)) / 2, ((0, 0), (1, 0)))  # Some are inverted.
    inputs = {"data": rng.randint(-3, 4, (1, 3, height, width)), "rois": rois}  # With ties.
    gradient = rng.randint(-3, 4, (9, 3, 7, 7))

    def builtin(data, rois):
        return mx.sym.add_n(mx.sym.ROIPooling(data, rois, (7, 7), 0.25))

    ours = run_operator(lambda **x: with_cpu_operators(builtin(**x)), inputs, gradient)
    for found, expected in zip(ours, run_operator(builtin, inputs, gradient), strict=True):
        close(found, expected, 0)


@given(st.integers(0, 1000), st.integers(1, 30), st.integers(1, 30))
def test_our_deformable_pooling_of_shared_channels_is_mxnets(seed, height, width):
    rng = np.random.RandomState(seed)
    rois = np.pad(rng.randint(-40, 200, (9, 4)), ((0, 0), (1, 0)))
    inputs = {"data": rng.randn(1, 5, height, width), "rois": rois, "trans": rng.randn(9, 2, 7, 7)}
    gradient = rng.randn(9, 5, 7, 7)

    def builtin(data, rois, trans):
        return deformable_pooling(FeatureMap(data, 4), rois, trans, "pool", 5, groups=1)

    ours = run_operator(lambda **x: with_cpu_operators(builtin(**x)), inputs, gradient)
    for found, expected in zip(ours, run_operator(builtin, inputs, gradient), strict=True):
        close(found, expected, 1e-4 * max(np.abs(expected).max(), 1))


@pytest.mark.parametrize("name", ["all", "capped", "sigma03", "duplicates", "empty"])
def test_soft_nms(name):
    c = case("rcnn_fpn/soft_nms", name)
    close(soft_nms(c.dets, c.sigma, c.max_dets), c.out.reshape(-1, 5))


def test_soft_nms_has_no_cap_at_zero_or_below():
    c = case("rcnn_fpn/soft_nms", "all")
    for cap in (0, -5):
        close(soft_nms(c.dets, c.sigma, cap), c.out)


@pytest.mark.parametrize("name", ["RPNFGFraction", "RCNNFGAccuracy"])
def test_metrics(name):
    z = recorded("rcnn_fpn/metrics")
    measure = getattr(metric, name)(load_config(FPN))
    for number, expected in enumerate(z[name]):
        prob, label = (mx.nd.array(z[f"batch{number}.rcnn_{k}"]) for k in ("cls_prob", "label"))
        measure.update([], [None, None, prob, None, label])
        close([measure.get()[1], measure.sum_metric, measure.num_inst], expected)


def test_folding_the_box_normalisation():
    z = recorded("rcnn_fpn/checkpoint")
    model = RFCN(load_config(FPN, {"TRAIN.BBOX_MEANS": z["means"], "TRAIN.BBOX_STDS": z["stds"]}))
    keys = ["arg:bbox_pred_weight", "arg:bbox_pred_bias"]
    arrays = model.checkpoint_arrays({key: z[key.replace(":", ".")] for key in keys})
    for key in keys:
        close(arrays[f"{key}_test"], z[key.replace(":", ".") + "_test"])


@pytest.mark.parametrize("dcn", ["", "_dcn"])
@pytest.mark.parametrize(
    "recipe",
    [
        "faster_rcnn/resnet_v1_101_voc0712_rcnn{}_end2end",
        "faster_rcnn/resnet_v1_101_coco_trainval_rcnn{}_end2end",
        "fpn/resnet_v1_101_coco_trainval_fpn{}_end2end_ohem",
    ],
)
def test_our_recipes_are_the_originals(shared, recipe, dcn):
    recipe = recipe.format(dcn)
    ours = flatten(load_config(recipe))
    theirs = flatten(load_config(shared / f"legacy_cfgs/{recipe.partition('/')[2]}.yaml"))
    differing = {key for key in ours if ours[key] != theirs[key] and schemas()["rfcn"][key].doc}
    assert differing == {"TEST.test_epoch"}
