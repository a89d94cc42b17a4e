"""MXNet's everyday operators as ONNX's.

Each function takes the graph, the node's attributes and its inputs.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mxrepro.exports.builder import END, Builder, Value

Attributes = Mapping[str, Any]
Converter = Callable[..., Value | list[Value]]


def _window(a: Attributes) -> dict[str, Any]:
    pads = 2 * a.get("pad", (0, 0))
    return {"kernel_shape": a["kernel"], "strides": a.get("stride", (1, 1)), "pads": pads}


def _convolution(kind: str) -> Converter:
    return lambda g, a, *inputs: g.node(
        kind, *inputs, dilations=a.get("dilate", (1, 1)), group=a.get("num_group", 1), **_window(a)
    )


def _pooling(g: Builder, a: Attributes, x: Value) -> Value:
    largest = a.get("pool_type", "max") == "max"
    if a.get("global_pool"):
        return g.GlobalMaxPool(x) if largest else g.GlobalAveragePool(x)
    window: dict[str, Any] = _window(a) | {"ceil_mode": int(a.get("pooling_convention") == "full")}
    if largest or a["kernel"] == (1, 1):  # The maximum of one cell needs no rounding in int8.
        return g.MaxPool(x, **window)
    counts_padding = a.get("count_include_pad", True)
    if counts_padding and any(window["pads"]) and not window["ceil_mode"]:
        # OpenCV ignores `count_include_pad`, so the padding becomes a step of its own.
        x = g.Pad(x, 2 * (0, 0, *a["pad"]))
        window["pads"] = (0, 0, 0, 0)
    return g.AveragePool(x, count_include_pad=int(counts_padding), **window)


def _reshape(g: Builder, a: Attributes, x: Value) -> Value:
    """Of MXNet's codes, 0 keeps an axis, -3 joins two, and -4 splits one into the next two."""
    codes = list(a["shape"])
    axis = 0
    if min(codes) >= -1:
        return x.reshape(*codes)
    sides: list[int | Value] = []
    while codes:
        code = codes.pop(0)
        if code == -4:
            sides += codes.pop(0), codes.pop(0)
        elif code == -3:
            sides.append(x.side(axis) * x.side(axis + 1))
            axis += 1
        elif code == 0 and len(sides) != axis:  # ONNX's 0 keeps only the axis in the same place.
            sides.append(x.side(axis))
        else:
            sides.append(code)
        axis += 1
    return x.reshape(*sides)


def _reduction(kind: str) -> Converter:
    def convert(g: Builder, a: Attributes, x: Value) -> list[Value]:
        axes = [np.atleast_1d(a["axis"])] if "axis" in a else []
        return g.node(kind, x, *axes, keepdims=int(a.get("keepdims", False)))

    return convert


def _swap_axes(g: Builder, a: Attributes, x: Value) -> Value:
    axes = list(range(4))  # Only feature maps are swapped.
    axes[a["dim1"]], axes[a["dim2"]] = a["dim2"], a["dim1"]
    return x.transpose(*axes)


def _split(g: Builder, a: Attributes, x: Value) -> list[Value]:
    parts = g.node(
        "Split", x, outputs=a["num_outputs"], num_outputs=a["num_outputs"], axis=a["axis"]
    )
    return [g.Squeeze(part, [a["axis"]]) for part in parts] if a.get("squeeze_axis") else parts


def _resize_like(g: Builder, a: Attributes, x: Value, like: Value) -> Value:
    """Resize linearly to the height and width of `like`, with no half-pixel shift."""
    shape = g.Concat(g.Shape(x).part(0, 0, 2), g.Shape(like).part(0, 2, 4), axis=0)
    return g.Resize(
        x, None, None, shape, mode="linear", coordinate_transformation_mode="asymmetric"
    )


def _same(kind: str) -> Converter:
    return lambda g, a, *inputs: g.node(kind, *inputs)


def _with_scalar(kind: str) -> Converter:
    return lambda g, a, x: g.node(kind, x, float(a["scalar"]))


def _comparison(kind: str) -> Converter:
    return lambda g, a, x, y: g.node(kind, x, y)[0].astype(np.float32)


_ARITHMETIC = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div"}
_SCALARS = {"plus": "Add", "minus": "Sub", "mul": "Mul", "div": "Div", "maximum": "Max"}
_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "softrelu": "Softplus"}

CONVERTERS: dict[str, Converter] = {
    **{name: _same(name.title()) for name in ("relu", "sigmoid", "exp", "abs", "floor", "sign")},
    **{f"elemwise_{name}": _same(kind) for name, kind in _ARITHMETIC.items()},
    **{f"broadcast_{name}": _same(kind) for name, kind in _ARITHMETIC.items()},
    **{f"_{name}_scalar": _with_scalar(kind) for name, kind in _SCALARS.items()},
    **{name: _reduction(f"Reduce{name.title()}") for name in ("max", "min", "sum", "mean")},
    **dict.fromkeys(("Dropout", "BlockGrad", "_copy"), lambda g, a, x: x),
    "_rminus_scalar": lambda g, a, x: g.Sub(float(a["scalar"]), x),
    "_greater_equal_scalar": lambda g, a, x: g.GreaterOrEqual(x, float(a["scalar"])).astype(
        np.float32
    ),
    "add_n": _same("Sum"),
    "broadcast_maximum": _same("Max"),
    "broadcast_minimum": _same("Min"),
    "broadcast_greater": _comparison("Greater"),
    "broadcast_greater_equal": _comparison("GreaterOrEqual"),
    "broadcast_mod": lambda g, a, x, y: g.Mod(x, y, fmod=1),
    "clip": lambda g, a, x: g.Clip(x, float(a["a_min"]), float(a["a_max"])),
    "softmax": lambda g, a, x: g.Softmax(x, axis=a.get("axis", -1)),
    "Activation": lambda g, a, x: g.node(_ACTIVATIONS[a["act_type"]], x),
    "LeakyReLU": lambda g, a, x: g.LeakyRelu(x, alpha=float(a["slope"])),
    "BatchNorm": lambda g, a, x, gamma, *rest: g.BatchNormalization(
        x, gamma * 0.0 + 1.0 if a.get("fix_gamma", True) else gamma, *rest, epsilon=float(a["eps"])
    ),
    "Convolution": _convolution("Conv"),
    "Deconvolution": _convolution("ConvTranspose"),
    "FullyConnected": lambda g, a, x, *weights: g.Gemm(g.Flatten(x), *weights, transB=1),
    "dot": lambda g, a, x, y: g.MatMul(x, y.transpose(1, 0) if a.get("transpose_b") else y),
    "Pooling": _pooling,
    "_contrib_AdaptiveAvgPooling2D": lambda g, a, x: g.GlobalAveragePool(x),
    "UpSampling": lambda g, a, x: g.Resize(
        x,
        None,
        [1.0, 1.0, a["scale"], a["scale"]],
        mode="nearest",  # It is the default, which OpenCV does not know.
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    ),
    "resize_like": _resize_like,  # It is not MXNet's; see `to_onnx._merge_groups`.
    "Pad": lambda g, a, x: g.Pad(x, a["pad_width"][::2] + a["pad_width"][1::2], mode=a["mode"]),
    "Reshape": _reshape,
    "Flatten": _same("Flatten"),
    "transpose": lambda g, a, x: x.transpose(*a["axes"]),
    "SwapAxis": _swap_axes,
    "expand_dims": lambda g, a, x: g.Unsqueeze(x, [a["axis"]]),
    "slice_axis": lambda g, a, x: x.part(a["axis"], a["begin"], a.get("end", END)),
    "SliceChannel": _split,
    "take": lambda g, a, x, rows: g.Gather(x, rows.astype(np.int64)),
    "Concat": lambda g, a, *parts: g.Concat(*parts, axis=a.get("dim", 1)),
    "stack": lambda g, a, *parts: g.Concat(
        *(g.Unsqueeze(part, [a["axis"]]) for part in parts), axis=a["axis"]
    ),
    "_full": lambda g, a: g.Identity(np.full(a["shape"], float(a["value"]))),
    "_arange": lambda g, a: g.Range(float(a["start"]), float(a["stop"]), 1.0),
    "_contrib_arange_like": lambda g, a, x: g.Range(
        0.0, g.Squeeze(x.side(a["axis"])).astype(np.float32), 1.0
    ),
}
