"""SGD, Adam and AdamW for every model, with state that is saved as NumPy arrays."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import mxnet as mx
import numpy as np
from easydict import EasyDict

from mxrepro.core.device_arrays import NDArrays
from mxrepro.errors import ConfigError
from mxrepro.speed import fused_update
from mxrepro.structures import Arrays

ADAM_BETA2 = 0.999
ADAM_EPSILON = 1e-8


def unfrozen(cfg: EasyDict, names: Collection[str]) -> list[str]:
    """Return the parameters that `network.FIXED_PARAMS` leaves to be trained."""
    frozen = cfg.network.FIXED_PARAMS
    for part in frozen:
        if not any(part in name for name in names):
            raise ConfigError(
                f"{cfg.name}: no parameter matches {part!r} of network.FIXED_PARAMS; correct it"
            )
    trained = [name for name in names if not any(part in name for part in frozen)]
    if not trained:
        raise ConfigError(f"{cfg.name}: network.FIXED_PARAMS freezes everything; shorten it")
    return trained


@dataclass(frozen=True)
class ParamGroup:
    """`rates` holds the learning rate multiplier of each parameter to update."""

    momentum: float
    decay: float
    rates: Mapping[str, float]

    def decay_of(self, name: str) -> float:
        # Parity (MXNet's Module): a Symbol graph's `_gamma` decays. A Gluon `.gamma` does not.
        return self.decay if name.endswith(("weight", "_gamma")) else 0.0


def _saved_count(state: Arrays, name: str) -> int:
    key = f"updates:{name}"
    return int(state[key].item()) if key in state else 0


class Optimizer:
    """Updates `weights` on their device, with MXNet's operators.

    `method` is one of these:

    - `sgd`: v = momentum·v - lr·(gradient + decay·w), then w = w + v.
    - `adam`: Adam, with decay·w added to the gradient. Each parameter counts its own updates.
    - `adamw`: Adam on the gradient alone, after w has shrunk by lr·decay·w.
    """

    def __init__(self, method: str, weights: NDArrays, state: Arrays) -> None:
        self.method = method
        self._weights = weights
        self._kinds = ("momentum",) if method == "sgd" else ("mean", "square")
        self._counts = {name: _saved_count(state, name) for name in weights}
        self._moments = {
            name: [self._restored(state.get(f"{kind}:{name}"), weight) for kind in self._kinds]
            for name, weight in weights.items()
        }

    @staticmethod
    def _restored(saved: np.ndarray | None, weight: mx.nd.NDArray) -> mx.nd.NDArray:
        if saved is None:
            return mx.nd.zeros(weight.shape, weight.context)
        return mx.nd.array(saved, weight.context)

    def update(self, group: ParamGroup, gradients: NDArrays, lr: float) -> None:
        steps = {name: self._next_step(group, name, lr) for name in group.rates}
        self._apply(steps, gradients)

    def _next_step(self, group: ParamGroup, name: str, lr: float) -> fused_update.Step:
        lr = lr * group.rates[name]
        decay = group.decay_of(name)
        if self.method == "sgd":
            return fused_update.Step(lr, group.momentum, decay)
        self._counts[name] += 1
        count = self._counts[name]
        corrected_lr = lr * math.sqrt(1 - ADAM_BETA2**count) / (1 - group.momentum**count)
        step = fused_update.Step(corrected_lr, group.momentum, decay, 1, ADAM_BETA2, ADAM_EPSILON)
        if self.method == "adamw":
            return step._replace(decay=0, shrink=1 - lr * decay)
        return step

    def _apply(self, steps: Mapping[str, fused_update.Step], gradients: NDArrays) -> None:
        for name, step in steps.items():
            weight = self._weights[name]
            arrays = weight, gradients[name], *self._moments[name]
            common = {"lr": step.lr, "wd": step.decay, "out": weight}
            if step.shrink != 1:
                weight *= step.shrink
            if self.method == "sgd":
                mx.nd.sgd_mom_update(*arrays, momentum=step.beta1, **common)
            else:
                mx.nd.adam_update(
                    *arrays, beta1=step.beta1, beta2=step.beta2, epsilon=step.epsilon, **common
                )

    def weights(self) -> Arrays:
        return {name: array.asnumpy() for name, array in self._weights.items()}

    def state(self) -> Arrays:
        state = {}
        for name, moments in self._moments.items():
            for kind, moment in zip(self._kinds, moments, strict=True):
                state[f"{kind}:{name}"] = moment.asnumpy()
            if self.method != "sgd":
                state[f"updates:{name}"] = np.array([self._counts[name]], np.int64)
        return state


class FusedOptimizer(Optimizer):
    """The same updates on a CPU, in one pass over memory.

    The graph may read `copies` in the place of some weights. Each is kept equal to its weight
    times any (out,) factors in `scales`, and may be bfloat16.
    """

    def __init__(
        self, method: str, weights: NDArrays, state: Arrays, copies: NDArrays, scales: Arrays
    ) -> None:
        super().__init__(method, weights, state)
        self._copies = copies
        self._scales = scales

    def _apply(self, steps: Mapping[str, fused_update.Step], gradients: NDArrays) -> None:
        parameters = []
        for name, step in steps.items():
            weight = self._weights[name]
            copy = self._copies.get(name, weight)
            arrays = weight, gradients[name], self._moments[name], None if copy is weight else copy
            parameters.append(fused_update.Parameter(step, *arrays, self._scales.get(name)))
        fused_update.update_all(parameters)


class Average:
    """A moving average of `live`, which goes on from the `<key>_test` arrays of `saved`.

    Its decay ramps up, or a short run's average would mostly be its starting weights.
    """

    def __init__(self, decay: float, live: NDArrays, saved: Arrays, state: Arrays) -> None:
        self.decay = decay
        self.live = live
        self._count = _saved_count(state, "average")
        self._means = {
            key: mx.nd.array(saved.get(f"{key}_test", saved[key]), array.context)
            for key, array in live.items()
        }

    def update(self) -> None:
        self._count += 1
        share = 1 - min(self.decay, (1 + self._count) / (10 + self._count))
        for key, mean in self._means.items():
            # mean -= share·(mean - w), in one pass: a gradient of -w, and a decay of 1.
            mx.nd.sgd_update(mean, self.live[key], lr=share, wd=1, rescale_grad=-1, out=mean)

    def weights(self) -> Arrays:
        return {f"{key}_test": mean.asnumpy() for key, mean in self._means.items()}

    def state(self) -> Arrays:
        return {"updates:average": np.array([self._count], np.int64)}
