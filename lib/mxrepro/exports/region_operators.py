"""Suppression, position-sensitive pooling and the deformable layers, in ONNX's standard operators.

Each is for one image, and follows its namesake in `operator_py`, where the rules are explained.
"""

import numpy as np

from mxrepro.exports.builder import Builder, Value
from mxrepro.exports.operators import Attributes, Converter


def _box_nms(g: Builder, a: Attributes, rows: Value) -> Value:
    """Rows are a score and four corners. It gives the survivors that are read, and no filling."""
    scores = rows.part(1, 0, 1).reshape(-1)
    count = g.Min(scores.side(0), [a["topk"]]) if a["topk"] > 0 else scores.side(0)
    scores, order = g.node("TopK", scores, count, outputs=2)
    rows = g.Gather(rows, order)
    limits = ([float(a[n])] for n in ("overlap_thresh", "valid_thresh"))
    kept = g.NonMaxSuppression(
        rows.part(1, 1).reshape(1, -1, 4), scores.reshape(1, 1, -1), [a["__rows_read__"]], *limits
    )
    return g.Gather(rows, g.Gather(kept, 2, axis=1))


def _cells(g: Builder, rois: Value, scale: float) -> tuple[Value, Value]:
    """Return the (R, 2) near corners and sides of RoIs, in cells."""
    corners = (g.Floor(rois.part(1, 1) + 0.5) + np.array([0.0, 0, 1, 1])) * scale
    near = corners.part(1, 0, 2)
    return near, g.Max(corners.part(1, 2) - near, 0.1)


def _width_and_height(g: Builder, maps: Value) -> Value:
    return g.Concat(maps.side(3), maps.side(2), axis=0).astype(np.float32)


def _psroi_pooling(g: Builder, a: Attributes, maps: Value, rois: Value) -> Value:
    """A bin is four look-ups in a summed-area table.

    A small bin is a small difference of large sums, so the table is finished in float64.
    """
    outputs = a["output_dim"]
    bins = a["pooled_size"]
    height = maps.side(2)
    width = maps.side(3)
    table = maps.reshape(outputs, -1).transpose(1, 0).reshape(-1, height, width, outputs)
    table = g.CumSum(g.Pad(table, [0, 1, 1, 0, 0, 0, 0, 0]), 2)
    table = g.CumSum(table.astype(np.float64), 1).reshape(-1, outputs)

    near, sides = _cells(g, rois, a["spatial_scale"])
    # An edge on a cell's border goes either way by its last bit, so every runtime must round as
    # MXNet does. `Relu` changes no value, and keeps the product from being fused with the sum.
    steps = sides.divided_exactly(float(bins))
    edges = g.Relu(steps.reshape(-1, 1, 2) * np.arange(bins + 1.0)[:, None])
    edges = edges + near.reshape(-1, 1, 2)
    size = _width_and_height(g, maps)
    ends = [
        g.Min(g.Relu(end), size).astype(np.int64)
        for end in (g.Floor(edges.part(1, 0, bins)), g.Ceil(edges.part(1, 1)))
    ]
    left, right = (end.part(2, 0, 1).reshape(-1, 1, bins) for end in ends)
    top, bottom = (end.part(2, 1) for end in ends)

    def at(y: Value, x: Value) -> Value:
        own = np.arange(bins * bins).reshape(bins, bins)
        return g.Gather(table, ((height + 1) * own + y) * (width + 1) + x)

    sums = (at(bottom, right) - at(top, right)) - (at(bottom, left) - at(top, left))
    areas = g.Unsqueeze(g.Max((bottom - top) * (right - left), 1), [3])
    return (sums.astype(np.float32) / areas.astype(np.float32)).transpose(0, 3, 1, 2)


def _sampled(g: Builder, maps: Value, places: Value, size: Value) -> Value:
    """Map (N, C, H, W) and (N, A, B, 2) x, y in cells to (N, C, A, B), clamped at the borders."""
    return g.GridSample(maps, (places * 2.0 + 1.0) / size - 1.0, padding_mode="border")


def _both(g: Builder, first: Value, second: Value) -> Value:
    """Return (N, 1, A, B), which is 1 where two (N, A, B, 2) conditions hold for x and y."""
    return g.Unsqueeze(g.ReduceMin(g.And(first, second).astype(np.float32), [3], keepdims=0), [1])


def _deformable_convolution(
    g: Builder, a: Attributes, maps: Value, offsets: Value, kernel: Value
) -> Value:
    groups = a["num_deformable_group"]
    size = _width_and_height(g, maps)
    out_height = offsets.side(2)
    out_width = offsets.side(3)
    cells = g.Range(0, g.Squeeze(out_height * out_width), 1).reshape(-1, 1)
    grid = g.Concat(g.Mod(cells, out_width), cells / out_width, axis=1).astype(np.float32)
    window = (np.array([(x, y) for y, x in np.ndindex(3, 3)]) - 1.0) * a["dilate"][0]
    shifts = g.Gather(offsets.reshape(groups, 9, 2, -1), [1, 0], axis=2).transpose(0, 1, 3, 2)
    places = grid * float(a.get("stride", [1])[0]) + window[:, None] + shifts
    columns = _sampled(g, maps.reshape(groups, -1, maps.side(2), maps.side(3)), places, size)
    columns *= _both(g, g.GreaterOrEqual(places, 0.0), g.Less(places, size))
    return g.Conv(columns.reshape(1, -1, out_height, out_width), kernel.reshape(0, -1, 1, 1))


def _pool_shared_channels(
    g: Builder, a: Attributes, maps: Value, places: Value, seen: Value
) -> Value:
    """Average the samples at (P·P, R, S·S, 2) `places`, of which (P·P, 1, R, S·S) are `seen`.

    Most RoIs of a pyramid lie off a level's map, so only those on the map are sampled.
    """
    bins = a["pooled_size"]
    outputs = a["output_dim"]
    samples = a["sample_per_part"] ** 2
    count = places.side(1)
    on_map = g.Greater(g.ReduceMax(seen, [0, 1, 3], keepdims=0), 0.0)
    # The first RoI is always among them, so that no array is empty.
    is_first = g.Equal(g.Range(0, g.Squeeze(count), 1), 0)
    rows = g.NonZero(g.Or(on_map, is_first)).reshape(-1)
    places = g.Gather(places, rows, axis=1).transpose(1, 0, 2, 3).reshape(1, -1, samples, 2)
    seen = g.Gather(seen, rows, axis=2).transpose(2, 0, 1, 3).reshape(1, 1, -1, samples)
    values = _sampled(g, maps, places, _width_and_height(g, maps))
    means = g.ReduceSum(values * seen, [3]) / g.Max(g.ReduceSum(seen, [3]), 1.0)
    means = means.reshape(outputs, -1, bins, bins).transpose(1, 0, 2, 3)
    zeros = g.ConstantOfShape(g.Concat(count, [outputs, bins, bins], axis=0))
    return g.ScatterND(zeros, rows.reshape(-1, 1), means)


def _deformable_psroi_pooling(
    g: Builder, a: Attributes, maps: Value, rois: Value, trans: Value | None = None
) -> Value:
    """Each bin of each pair of offsets is an image of its own, with that pair's outputs."""
    outputs = a["output_dim"]
    bins = a["pooled_size"]
    samples = a["sample_per_part"]
    near, sides = _cells(g, rois, a["spatial_scale"])
    step = sides / float(bins)
    count = rois.side(0)
    size = _width_and_height(g, maps)
    bin_xy, sample_xy = (
        np.array([(x, y) for y, x in np.ndindex(n, n)], float) for n in (bins, samples)
    )
    starts = step * bin_xy[:, None] + (near - 0.5)
    pairs = trans.side(1) / 2 if trans else 1
    if trans:
        moves = trans.reshape(0, -1, 2, bins * bins).transpose(1, 3, 0, 2)
        starts += moves * a["trans_std"] * sides
    places = starts.reshape(-1, count, 1, 2) + (step / float(samples)).reshape(-1, 1, 2) * sample_xy
    seen = _both(g, g.GreaterOrEqual(places, -0.5), g.LessOrEqual(places, size - 0.5))

    if a["group_size"] == 1:  # All bins read the same channels, and have one pair of offsets.
        return _pool_shared_channels(g, a, maps, places, seen)

    plane = g.Shape(maps, start=2)
    share = g.Div([outputs], pairs)
    maps = maps.reshape(-1, share, bins * bins, plane).transpose(0, 2, 1, 3, 4)
    values = _sampled(g, maps.reshape(-1, share, plane), places, size) * seen
    means = g.ReduceSum(values, [3]) / g.Max(g.ReduceSum(seen, [3]), 1.0)
    means = means.reshape(-1, bins * bins, share, count).transpose(3, 0, 2, 1)
    return means.reshape(-1, outputs, bins, bins)


CONVERTERS: dict[str, Converter] = {
    "_contrib_box_nms": _box_nms,
    "ROIPooling": lambda g, a, maps, rois: g.MaxRoiPool(
        maps, rois, pooled_shape=a["pooled_size"], spatial_scale=float(a["spatial_scale"])
    ),
    "_contrib_PSROIPooling": _psroi_pooling,
    "_contrib_DeformableConvolution": _deformable_convolution,
    "_contrib_DeformablePSROIPooling": _deformable_psroi_pooling,
}
