"""The `proposal` operator, spelt in MXNet's own operators, for an export.

MXNet's `Proposal` rounds anchors otherwise, and pads a short list with boxes that it had rejected.
"""

import mxnet as mx
from easydict import EasyDict
from mxnet.symbol import Symbol

from mxrepro.rpn.generate_anchor import generate_anchors
from mxrepro.speed.graph import Graph


def _part(x: Symbol, begin: int, end: int | None) -> Symbol:
    return x.slice_axis(axis=-1, begin=begin, end=end)


def with_plain_proposals(symbol: Symbol, cfg: EasyDict) -> Symbol:
    """Return a two-stage detector's test graph, with `plain_proposals` as its node `rois`."""
    graph = Graph(symbol)
    prob, deltas, im_info = (mx.sym.var(number) for number in "012")
    graph.replace({"rois": plain_proposals(prob, deltas, im_info, cfg.network, cfg.TEST)})
    return graph.symbol()


def plain_proposals(
    prob: Symbol, deltas: Symbol, im_info: Symbol, network: EasyDict, section: EasyDict
) -> Symbol:
    """Map scores (1, 2A, H, W), deltas (1, 4A, H, W) and `im_info` to (R, 5) RoIs.

    Within, values are (H, W, A, n), or broadcast to that.
    """
    sym = mx.sym
    count = network.NUM_ANCHORS
    stride = network.RPN_FEAT_STRIDE
    anchors = generate_anchors(stride, network.ANCHOR_RATIOS, network.ANCHOR_SCALES)
    sides = (anchors[:, 2:] - anchors[:, :2] + 1).flat
    sides = sym.concat(*(sym.full((1,), float(side)) for side in sides), dim=0)
    sides = sides.reshape((1, 1, count, 2))
    info = im_info.reshape((1, 1, 1, 3))
    size = sym.concat(_part(info, 1, 2), _part(info, 0, 1), dim=3)
    scores = _part(prob.transpose((2, 3, 0, 1)), count, None).reshape((0, 0, count, 1))
    deltas = deltas.transpose((2, 3, 0, 1)).reshape((0, 0, count, 4))
    x = sym.contrib.arange_like(scores, axis=1).reshape((1, -1, 1, 1))
    y = sym.contrib.arange_like(scores, axis=0).reshape((-1, 1, 1, 1))
    cells = sym.concat(sym.broadcast_add(x, y * 0), sym.broadcast_add(x * 0, y), dim=3)

    shifts = sym.broadcast_mul(_part(deltas, 0, 2), sides)
    centres = sym.broadcast_add(shifts, cells * stride + (stride - 1) / 2)
    reach = (sym.broadcast_mul(_part(deltas, 2, 4).exp(), sides) - 1) / 2
    top_left = sym.broadcast_minimum((centres - reach).relu(), size - 1)
    bottom_right = sym.broadcast_minimum((centres + reach).relu(), size - 1)

    whole = sym.maximum((size / stride).floor(), 1)
    used = sym.broadcast_greater(whole, cells).min(axis=3, keepdims=True)
    min_size = _part(info, 2, 3) * section.RPN_MIN_SIZE
    large = sym.broadcast_greater_equal(bottom_right - top_left + 1, min_size)
    large = sym.broadcast_mul(large.min(axis=3, keepdims=True), used)
    # If none is large enough, all that lie in whole cells count.
    valid = sym.broadcast_maximum(large, sym.broadcast_mul(used, 1 - large.max(keepdims=True)))

    # `box_nms` has no +1 in its areas, and fills the rest of its output with -1.
    rows = sym.concat(scores + 2 * (valid - 1), top_left, bottom_right + 1, dim=3).reshape((-1, 5))
    kept = sym.contrib.box_nms(
        rows,
        overlap_thresh=section.RPN_NMS_THRESH,
        valid_thresh=-0.5,
        topk=section.RPN_PRE_NMS_TOP_N or -1,
        coord_start=1,
        score_index=0,
        attr={"__rows_read__": str(section.RPN_POST_NMS_TOP_N)},  # ONNX can stop there.
    )
    found = (_part(kept, 0, 1) + 1).sign().sum(axis=0)
    kept = kept.take(sym.broadcast_mod(sym.arange(0, section.RPN_POST_NMS_TOP_N), found))
    return sym.concat(_part(kept, 0, 1) * 0, _part(kept, 1, 3), _part(kept, 3, 5) - 1, dim=1)
