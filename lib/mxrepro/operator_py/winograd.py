"""A 3×3 convolution by Winograd's method, on (N, H, W, C) feature maps, for the CPU.

Unlike our other operators, this one is also safe in a Gluon model's compiled graph, if
`speed/winograd.py` puts it there. Its feature maps and their gradients then come from
transpositions, so they are never in oneDNN's layout.
"""

from collections.abc import Callable
from typing import Any

import mxnet as mx
import numpy as np

from mxrepro.operator_py.base import NumpyOperator, Shape, as_numpy, forget_backward_reads
from mxrepro.utils import winograd


@mx.operator.register("winograd")
class Winograd(NumpyOperator):
    outputs = ("output",)
    backward_reads = (0, 1)

    def configure(self, dilation: int, has_bias: bool) -> None:
        self.dilation = dilation
        self.inputs = ("data", "weight", "bias") if has_bias else ("data", "weight")

    def shapes(self, data: Shape, weight: Shape, *bias: Shape) -> list[Shape]:
        if tuple(weight[1:]) != (data[3], 3, 3) or any(one[0] != weight[0] for one in bias):
            raise ValueError(f"a weight of {weight} does not fit the input {data} or its bias")
        return [(*data[:3], weight[0])]

    def create_operator(self, ctx: object, shapes: object, types: object) -> mx.operator.CustomOp:
        super().create_operator(ctx, shapes, types)
        return _InPlace(self.dilation)


class _InPlace(mx.operator.CustomOp):
    """Works on MXNet's own memory, which saves a copy of each weight and feature map."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        forget_backward_reads()
        x, weight, *given_bias = map(as_numpy, in_data)
        bias = given_bias[0] if given_bias else np.zeros(len(weight), np.float32)
        _write(out_data[0], req[0], lambda y: winograd.convolve(x, weight, bias, self.dilation, y))

    def backward(
        self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any
    ) -> None:
        dy, x, weight = map(as_numpy, [out_grad[0], *in_data[:2]])
        gradients = (
            lambda dx: winograd.input_gradient(dy, weight, self.dilation, dx),
            lambda dw: winograd.weight_gradient(dy, x, self.dilation, dw),
            lambda db: dy.sum(axis=(0, 1, 2), out=db),
        )
        for target, mode, fill in zip(in_grad, req, gradients, strict=False):
            _write(target, mode, fill)


def _write(target: mx.nd.NDArray, mode: str, fill: Callable[[np.ndarray], object]) -> None:
    """Have `fill` set all of `target`, or add to it, as MXNet's request `mode` says."""
    if mode == "add":
        term = np.empty(target.shape, np.float32)
        fill(term)
        as_numpy(target)[...] += term
    elif mode != "null":
        fill(as_numpy(target))
