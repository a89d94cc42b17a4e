"""Choosing and suppressing detections in ONNX's standard operators, by the rules of `nms`.

Boxes are (N, 4) x1, y1, x2, y2, sorted best first. Their areas have no +1.
"""

import numpy as np
from onnx import TensorProto, helper

from mxrepro.exports.builder import Builder, Value


def true_rows(g: Builder, mask: Value) -> Value:
    """Return the indices at which an (N,) mask is true."""
    return g.NonZero(mask).reshape(-1)


def best_above(g: Builder, scores: Value, thresh: float, limit: int | None = None) -> Value:
    """Return the indices of (N,) scores above `thresh`, best first. Ties keep their order."""
    rows = true_rows(g, g.Greater(scores, float(thresh)))
    count = rows.side(0) if limit is None else g.Min(rows.side(0), [limit])
    _, order = g.node("TopK", g.Gather(scores, rows), count, outputs=2)
    return g.Gather(rows, order)


def _all_rows(g: Builder, boxes: Value) -> Value:
    return g.Range(0, g.Squeeze(boxes.side(0)), 1)


def nms(g: Builder, boxes: Value, classes: Value, class_count: int, thresh: float) -> Value:
    """Return the rows that survive suppression within their (N,) classes, in rising order."""
    # Ranks stand for the scores, so that every runtime breaks ties in the same way.
    ranks = (boxes.side(0) - _all_rows(g, boxes)).astype(np.float32)
    is_own = g.Equal(classes, np.arange(class_count)[:, None]).astype(np.float32)
    ranks_by_class = g.Unsqueeze(is_own * ranks, [0])
    selected = g.NonMaxSuppression(
        g.Unsqueeze(boxes, [0]), ranks_by_class, boxes.side(0), [float(thresh)], [0.5]
    )
    kept = g.Gather(selected, 2, axis=1)
    rising, _ = g.node("TopK", kept, kept.side(0), outputs=2, largest=0)
    return rising


def _distance_iou(g: Builder, first: Value, second: Value, beta: float) -> Value:
    """Return the (N,) IoU of pairs of boxes, less DIoU's (d² / c²) to the power `beta`."""
    starts = [boxes.part(1, 0, 2) for boxes in (first, second)]
    ends = [boxes.part(1, 2, 4) for boxes in (first, second)]

    def area(sides: Value) -> Value:
        return g.ReduceProd(sides, [1], keepdims=0)

    def squared_length(sides: Value) -> Value:
        return g.ReduceSum(sides * sides, [1], keepdims=0)

    shared = area(g.Relu(g.Min(*ends) - g.Max(*starts)))
    union = area(ends[0] - starts[0]) + area(ends[1] - starts[1]) - shared
    distance = squared_length((starts[0] + ends[0] - starts[1] - ends[1]) / 2.0)
    diagonal = squared_length(g.Max(*ends) - g.Min(*starts))
    return shared / union - g.Pow(distance / diagonal, float(beta))


def diou_nms(
    g: Builder, boxes: Value, classes: Value, class_count: int, thresh: float, beta: float
) -> Value:
    """Return what `nms` does, for DIoU-NMS, which ONNX has no operator for.

    Each turn of a loop keeps the best undecided box of every class, and drops those it suppresses.
    """
    rows = _all_rows(g, boxes)
    last_row = boxes.side(0) - 1
    body = Builder(g)
    turn, condition, undecided, kept = (body.fresh() for _ in range(4))

    best_of_class = body.ScatterElements(
        body.Expand(last_row, [class_count]),
        classes,
        body.Where(undecided, rows, last_row),
        reduction="min",
    )
    best = body.Gather(best_of_class, classes)
    is_best = body.And(undecided, body.Equal(best, rows))
    overlap = _distance_iou(body, body.Identity(boxes), body.Gather(boxes, best), beta)
    is_decided = body.Or(is_best, body.Greater(overlap, float(thresh)))
    remaining = body.And(undecided, body.Not(is_decided))
    any_remains = body.Greater(body.ReduceSum(remaining.astype(np.float32), keepdims=0), 0.0)
    results = [any_remains, remaining, body.Or(kept, is_best)]

    port = helper.make_tensor_value_info
    taken = [
        port(turn.name, TensorProto.INT64, []),
        port(condition.name, TensorProto.BOOL, []),
        port(undecided.name, TensorProto.BOOL, [None]),
        port(kept.name, TensorProto.BOOL, [None]),
    ]
    count = g.Squeeze(boxes.side(0))
    everything = g.GreaterOrEqual(rows, 0)
    _, survives = g.node(
        "Loop",
        count,
        g.Greater(count, 0),
        everything,
        g.Not(everything),
        outputs=2,
        body=body.subgraph(results, taken),
    )
    return true_rows(g, survives)
