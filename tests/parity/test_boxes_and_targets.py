import mxnet as mx
import numpy as np
import pytest

from mxrepro.bbox.bbox_transform import bbox_overlaps, bbox_pred, bbox_transform, clip_boxes
from mxrepro.config import load_config
from mxrepro.nms.nms import py_nms_wrapper
from mxrepro.rpn.generate_anchor import generate_anchors
from mxrepro.rpn.rpn import assign_anchor
from mxrepro.symbols import resnet_v1_101_rfcn  # noqa: F401  Registers the operators.
from tests.helpers import VOC_RECIPE
from tests.parity.recorded import case, close, recorded, run_operator


@pytest.mark.parametrize("name", ["voc", "coco", "odd", "half_even"])
def test_anchors(name):
    c = case("generate_anchors", name)
    close(generate_anchors(c.base_size, c.ratios, c.scales), c.anchors, 0)


def assign(c, gt_boxes):
    cfg = load_config(VOC_RECIPE, {"TRAIN.RPN_CLOBBER_POSITIVES": c.clobber})
    cfg.TRAIN.RPN_BATCH_SIZE = 1_000_000
    return assign_anchor(c.feat_shape, gt_boxes, c.im_info, cfg, allowed_border=c.allowed_border)


@pytest.mark.parametrize("name", ["landscape", "portrait", "clobber", "border", "no_gt"])
def test_anchor_targets(name):
    c = case("assign_anchor", name)
    targets = assign(c, c.gt_boxes)
    close(targets["label"], c.label, 0)
    close(targets["bbox_target"], c.bbox_target)
    close(targets["bbox_weight"], c.bbox_weight, 0)


def test_an_object_that_no_anchor_touches_changes_no_label():
    c = case("assign_anchor", "quirk_untouched_gt")
    assert not (c.label == 0).any()
    areas = (c.gt_boxes[:, 2:4] - c.gt_boxes[:, :2]).prod(axis=1)
    labels = assign(c, c.gt_boxes)["label"]
    close(labels, assign(c, np.delete(c.gt_boxes, areas.argmin(), axis=0))["label"], 0)
    assert (labels == 0).sum() > 10 * (labels == 1).sum()


def test_box_geometry():
    z = recorded("bbox")
    close(bbox_transform(z["boxes"], z["gt"]), z["transform"])
    close(bbox_pred(z["boxes"], z["deltas"]), z["pred"], 1e-3)
    close(bbox_overlaps(z["overlap_boxes"], z["overlap_query"]), z["overlaps"])
    boxes = z["pred"].copy()
    assert clip_boxes(boxes, z["im_shape"]) is boxes
    close(boxes, z["clipped"], 1e-3)


@pytest.mark.parametrize("name", ["t03", "t07", "iou_equals_thresh", "empty"])
def test_nms(name):
    c = case("nms", name)
    assert py_nms_wrapper(c.thresh)(c.dets) == c.keep.tolist()


@pytest.mark.parametrize("name", ["voc", "min_size", "few"])
def test_proposals(name):
    c = case("proposal", name)
    inputs = {"cls_prob": c.cls_prob, "bbox_pred": c.bbox_pred, "im_info": c.im_info}
    attributes = {
        "scales": (8, 16, 32),
        "output_score": True,
        "threshold": 0.7,
        "rpn_pre_nms_top_n": c.pre_nms_top_n,
        "rpn_post_nms_top_n": c.post_nms_top_n,
        "rpn_min_size": c.min_size,
    }
    rois, scores = run_operator(mx.sym.Custom, inputs, op_type="proposal", **attributes)
    count = c.py_num_distinct
    assert rois.shape == c.py_rois.shape
    close(rois[:count], c.py_rois[:count], 1e-3)
    close(scores[:count], c.py_scores[:count])
    assert set(map(tuple, rois[count:])) <= set(map(tuple, rois[:count]))

    rois, scores = run_operator(mx.sym.contrib.Proposal, inputs, **attributes)
    close(rois, c.cxx_rois, 1e-3)
    close(scores, c.cxx_scores)


@pytest.mark.parametrize("name", ["voc", "nonzero_means", "class_aware"])
def test_proposal_targets(name):
    c = case("sample_rois", name)
    rois, labels, targets, weights = run_operator(
        mx.sym.Custom,
        {"rois": c.rois, "gt_boxes": c.gt_boxes},
        op_type="proposal_target",
        num_classes=c.bbox_target.shape[1] // 4,
        means=c.means.tolist(),
        stds=c.stds.tolist(),
    )
    close(rois, c.out_rois, 1e-3)
    close(labels, c.label, 0)
    close(targets, c.bbox_target)
    close(weights, c.bbox_weight, 0)


@pytest.mark.parametrize("name", ["voc", "fewer_than_keep"])
def test_ohem(name):
    c = case("ohem", name)
    names = ("cls_score", "bbox_pred", "labels", "bbox_targets", "bbox_weights")
    inputs = {name: getattr(c, name) for name in names}
    labels, weights = run_operator(
        mx.sym.Custom, inputs, op_type="BoxAnnotatorOHEM", roi_per_img=c.roi_per_img
    )
    close(labels, c.labels_ohem, 0)
    close(weights, c.bbox_weights_ohem, 0)


@pytest.mark.parametrize("name", ["k7", "k3_batch2", "pooled6_group3", "float_edges"])
def test_psroi_pooling(name):
    c = case("psroi_pooling", name)
    out, _, gradient = run_operator(
        mx.sym.Custom,
        {"data": c.data, "rois": c.rois},
        c.out_grad,
        op_type="psroi_pooling",
        spatial_scale=1 / 16,
        output_dim=c.output_dim,
        pooled_size=c.pooled_size,
        group_size=c.group_size,
    )
    close(out, c.out)
    close(gradient, c.data_grad)
