"""The `proposal` operator, spelt in MXNet's own operators, for an export.

MXNet's `Proposal` rounds anchors otherwise, and pads a short list with boxes that it had rejected.
"""

from collections.abc import Sequence

import mxnet as mx
from easydict import EasyDict
from mxnet.symbol import Symbol

from mxrepro.rpn.generate_anchor import generate_anchors
from mxrepro.speed.graph import Graph


def _part(x: Symbol, begin: int, end: int | None) -> Symbol:
    return x.slice_axis(axis=-1, begin=begin, end=end)


def with_plain_proposals(symbol: Symbol, cfg: EasyDict, strides: Sequence[int]) -> Symbol:
    """Return a two-stage detector's test graph, with `plain_proposals` as its node `rois`."""
    graph = Graph(symbol)
    inputs = [mx.sym.var(str(number)) for number in range(2 * len(strides) + 1)]
    graph.replace({"rois": plain_proposals(inputs, strides, cfg.network, cfg.TEST)})
    return graph.symbol()


def _level_rows(
    prob: Symbol, deltas: Symbol, size: Symbol, stride: int, network: EasyDict
) -> Symbol:
    """Return a row for each anchor: its score, its box, and 1 if its cell is wholly in the image.

    Within, values are (H, W, A, n), or broadcast to that. `size` is the image's width and height.
    """
    sym = mx.sym
    count = network.NUM_ANCHORS
    anchors = generate_anchors(stride, network.ANCHOR_RATIOS, network.ANCHOR_SCALES)
    sides = (anchors[:, 2:] - anchors[:, :2] + 1).flat
    sides = sym.concat(*(sym.full((1,), float(side)) for side in sides), dim=0)
    sides = sides.reshape((1, 1, count, 2))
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

    whole_cells = sym.maximum((size / stride).floor(), 1)
    used = sym.broadcast_greater(whole_cells, cells).min(axis=3, keepdims=True)
    used = sym.broadcast_add(used, scores * 0)
    return sym.concat(scores, top_left, bottom_right, used, dim=3).reshape((-1, 6))


def plain_proposals(
    inputs: Sequence[Symbol], strides: Sequence[int], network: EasyDict, section: EasyDict
) -> Symbol:
    """Map each level's scores (1, 2A, H, W) and deltas (1, 4A, H, W), and `im_info`, to RoIs."""
    sym = mx.sym
    *maps, im_info = inputs
    size = sym.concat(_part(im_info, 1, 2), _part(im_info, 0, 1)).reshape((1, 1, 1, 2))
    levels = zip(maps[::2], maps[1::2], strides, strict=True)
    tables = [_level_rows(prob, deltas, size, stride, network) for prob, deltas, stride in levels]
    table = sym.concat(*tables, dim=0)
    scores = _part(table, 0, 1)
    top_left = _part(table, 1, 3)
    bottom_right = _part(table, 3, 5)
    used = _part(table, 5, 6)

    min_size = _part(im_info, 2, 3) * section.RPN_MIN_SIZE
    large = sym.broadcast_greater_equal(bottom_right - top_left + 1, min_size)
    large = large.min(axis=1, keepdims=True) * used
    # If none is large enough, all that lie in whole cells count.
    valid = sym.broadcast_maximum(large, sym.broadcast_mul(used, 1 - large.max(keepdims=True)))

    # `box_nms` has no +1 in its areas, and fills the rest of its output with -1.
    rows = sym.concat(scores + 2 * (valid - 1), top_left, bottom_right + 1, dim=1)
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
