"""SGD with momentum: v = momentum·v - rate·(gradient + decay·w), then w = w + v."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import mxnet as mx
import numba
import numpy as np

from mxrepro.structures import Arrays
from mxrepro.utils.parallel import split_over_cores

NDArrays = Mapping[str, mx.nd.NDArray]


@dataclass(frozen=True)
class Rule:
    """`rates` holds the rate multiplier of each trained parameter."""

    momentum: float
    decay: float
    rates: Mapping[str, float]

    def decay_of(self, name: str) -> float:
        return self.decay if name.endswith(("_weight", "_gamma")) else 0.0


class DeviceSGD:
    """Updates the arrays in `live` where they are, with MXNet's operator."""

    def __init__(self, rule: Rule, live: NDArrays, velocities: Arrays) -> None:
        self.rule, self.live = rule, live
        self._velocities = {n: mx.nd.array(velocities[n], live[n].context) for n in rule.rates}

    def update(self, gradients: NDArrays, lr: float) -> None:
        for name, rate in self.rule.rates.items():
            mx.nd.sgd_mom_update(
                self.live[name],
                gradients[name],
                self._velocities[name],
                lr=lr * rate,
                wd=self.rule.decay_of(name),
                momentum=self.rule.momentum,
                out=self.live[name],
            )

    def weights(self) -> Arrays:
        return {name: self.live[name].asnumpy() for name in self.rule.rates}

    def velocities(self) -> Arrays:
        return {name: velocity.asnumpy() for name, velocity in self._velocities.items()}


@numba.njit(cache=True, nogil=True)
def _update(
    weight: np.ndarray,
    velocity: np.ndarray,
    gradient: np.ndarray,
    live: np.ndarray,
    scale: np.ndarray,
    rate: np.float32,
    momentum: np.float32,
    decay: np.float32,
    part: int,
    parts: int,
) -> None:
    for row in range(len(weight) * part // parts, len(weight) * (part + 1) // parts):
        w, v, g, out, s = weight[row], velocity[row], gradient[row], live[row], scale[row]
        for i in range(len(w)):
            v[i] = momentum * v[i] - rate * (s * g[i] + decay * w[i])
            w[i] += v[i]
            out[i] = s * w[i]


def _rows(array: mx.nd.NDArray) -> np.ndarray:
    """Return the memory of a float32 CPU array as (first axis, the rest), without a copy."""
    pointer = ctypes.POINTER(ctypes.c_float)()
    mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(pointer)))
    return np.ctypeslib.as_array(pointer, (array.shape[0], array.size // array.shape[0]))


class FoldedSGD:
    """The same update on the CPU, for a graph whose `live` weights are s·w.

    One pass over memory unfolds the gradient, updates w and folds it again.
    """

    def __init__(
        self, rule: Rule, live: NDArrays, velocities: Arrays, weights: Arrays, scales: Arrays
    ) -> None:
        self.rule, self.live = rule, live
        self._weights = {name: weights[name].copy() for name in rule.rates}
        self._velocities = {name: velocities[name].copy() for name in rule.rates}
        self._scales = {n: scales.get(n, np.ones(len(weights[n]), np.float32)) for n in rule.rates}

    def update(self, gradients: NDArrays, lr: float) -> None:
        mx.nd.waitall()  # The kernel works behind the back of MXNet's scheduler.
        jobs = [
            partial(
                _update,
                self._weights[name].reshape(len(scale), -1),
                self._velocities[name].reshape(len(scale), -1),
                _rows(gradients[name]),
                _rows(self.live[name]),
                scale,
                np.float32(lr * self.rule.rates[name]),
                np.float32(self.rule.momentum),
                np.float32(self.rule.decay_of(name)),
            )
            for name, scale in self._scales.items()
        ]

        def work(part: int, parts: int) -> None:
            for job in jobs:
                job(part, parts)

        split_over_cores(work)

    def weights(self) -> Arrays:
        return self._weights

    def velocities(self) -> Arrays:
        return self._velocities
