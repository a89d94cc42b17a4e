import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxrepro.bbox.bbox_transform import bbox_overlaps, bbox_pred, bbox_transform
from mxrepro.errors import NotFiniteError, OperatorError
from mxrepro.nms.nms import nms
from mxrepro.operator_py.box_annotator_ohem import BoxAnnotatorOHEM
from mxrepro.operator_py.proposal import Proposal
from mxrepro.operator_py.proposal_target import ProposalTarget
from mxrepro.operator_py.psroi_pooling import psroi_backward, psroi_forward
from tests.parity.recorded import close, run_operator

SEEDS = st.integers(0, 2**31)
SIZES = {"spatial_scale": 1 / 16, "output_dim": 2, "pooled_size": 3, "group_size": 3}
MAPS = np.zeros((1, 18, 4, 4), np.float32)


def random_boxes(rng, count, low=0, high=200):
    return np.sort(rng.uniform(low, high, (count, 2, 2)), axis=1).reshape(count, 4)


@given(SEEDS, st.sampled_from([(7, 7), (3, 3), (6, 3), (1, 1)]), st.integers(1, 3))
def test_psroi_equals_the_builtin(seed, bins, outputs):
    rng = np.random.RandomState(seed)
    data = rng.randn(2, outputs * bins[1] ** 2, rng.randint(1, 14), rng.randint(1, 14))
    rois = np.column_stack(
        [rng.randint(0, 2, 12), np.round(2 * random_boxes(rng, 12, -40, 260)) / 2]
    )
    inputs, gradient = {"data": data, "rois": rois}, rng.randn(12, outputs, bins[0], bins[0])
    sizes = SIZES | {"output_dim": outputs, "pooled_size": bins[0], "group_size": bins[1]}
    out, _, data_grad = run_operator(
        mx.sym.Custom, inputs, gradient, op_type="psroi_pooling", **sizes
    )
    expected = run_operator(mx.sym.contrib.PSROIPooling, inputs, gradient, **sizes)
    close(out, expected[0])
    close(data_grad, expected[1])


@given(SEEDS)
def test_psroi_backward_is_the_transpose_of_forward(seed):
    rng = np.random.RandomState(seed)
    data, gradient = rng.randn(1, 18, 9, 11), rng.randn(5, 2, 3, 3)
    rois = np.pad(random_boxes(rng, 5), ((0, 0), (1, 0)))
    back = psroi_backward(gradient, rois, data.shape, 1 / 16, 3)
    close((psroi_forward(data, rois, **SIZES) * gradient).sum(), (back * data).sum())


def test_mapping_channel_is_the_channel_that_was_read():
    data = MAPS + np.arange(18)[:, None, None]
    inputs = {"data": data, "rois": np.array([[0, 0, 0, 63, 63]])}
    out, mapping = run_operator(mx.sym.Custom, inputs, op_type="psroi_pooling", **SIZES)
    assert out.ravel().tolist() == mapping.ravel().tolist() == list(range(18))


@pytest.mark.parametrize(
    ("data", "roi", "message"),
    [
        (MAPS, [-1, 0, 0, 9, 9], "image index from 0 to 0"),
        (MAPS, [1, 0, 0, 9, 9], "image index from 0 to 0"),
        (MAPS, [0.5, 0, 0, 9, 9], "image index"),
        (MAPS, [0, 0, np.nan, 9, 9], "finite corners"),
        (MAPS, [0, 0, 9, 9], r"shape \(R, 5\)"),
        (MAPS[:, :17], [0, 0, 0, 9, 9], r"\(N, 18, H, W\), got \(1, 17, 4, 4\)"),
    ],
)
def test_psroi_refuses_bad_input_and_the_reason_leaves_the_graph(data, roi, message):
    with pytest.raises(OperatorError, match=message):
        psroi_forward(data, np.array([roi]), **SIZES)
    with pytest.raises(OperatorError, match=message):
        run_operator(
            mx.sym.Custom, {"data": data, "rois": np.array([roi])}, op_type="psroi_pooling", **SIZES
        )


def test_proposals_of_a_picture_thinner_than_a_cell():
    info = np.array([[5, 64, 1]])
    (rois,) = Proposal(rpn_post_nms_top_n="7").forward(MAPS, np.zeros((1, 36, 4, 4)), info)
    assert rois.shape == (7, 5) and (rois >= 0).all() and (rois[:, 3:] <= [63, 4]).all()
    with pytest.raises(NotFiniteError):
        Proposal().forward(MAPS * np.nan, np.zeros((1, 36, 4, 4)), info)


def test_sampling_that_runs_short_pads_with_ignored_rows():
    truth = np.array([[0, 0, 9, 9, 3], [-1, -1, -1, -1, -1]], np.float32)
    rois = np.array([[0, 0, 0, 9, 9]] * 4 + [[0, 50, 50, 59, 59]], np.float32)
    _, labels, _, weights = ProposalTarget(num_classes="2", batch_rois="8").forward(rois, truth)
    assert labels.tolist() == [3, 3, 0, -1, -1, -1, -1, -1]
    assert weights.sum(axis=1).tolist() == [4, 4, 0, 0, 0, 0, 0, 0]


def test_without_truth_every_roi_is_background():
    labels = ProposalTarget(num_classes="2").forward(np.zeros((2, 5)), -np.ones((1, 5)))[1]
    assert labels.tolist() == [0, 0, -1]


def test_ohem_spends_no_place_on_ignored_rows():
    scores, zeros = np.array([[9.0, 0], [0, 1], [0, 2]]), np.zeros((3, 8))
    labels, _ = BoxAnnotatorOHEM(roi_per_img="1").forward(
        scores, zeros, np.array([-1.0, 0, 0]), zeros, zeros
    )
    assert labels.tolist() == [-1, -1, 0]


@given(SEEDS)
def test_decoding_undoes_encoding(seed):
    rng = np.random.RandomState(seed)
    boxes, targets = random_boxes(rng, 9), random_boxes(rng, 9)
    close(bbox_pred(boxes, bbox_transform(boxes, targets)), targets, 1e-9)


@given(SEEDS, st.floats(0, 0.99))
def test_a_box_survives_unless_a_better_survivor_overlaps_it(seed, thresh):
    rng = np.random.RandomState(seed)
    dets = np.column_stack([random_boxes(rng, 30), rng.rand(30)])
    keep, overlaps = nms(dets, thresh), bbox_overlaps(dets, dets)
    for row in range(30):
        beaten = any(overlaps[row, k] > thresh and dets[k, 4] > dets[row, 4] for k in keep)
        assert (row in keep) != beaten
