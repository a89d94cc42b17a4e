"""The gradients of an update, summed over its micro-batches, its devices and its workers."""

from collections.abc import Mapping

import mxnet as mx
import numpy as np

from mxrepro.core.device_arrays import NDArrays, packed_like
from mxrepro.core.team import Team
from mxrepro.utils import runtime


class Gradients:
    """`arrays` has, for each device, the arrays that its backward pass writes, by name.

    On a GPU they are views of one block of memory, so that one operator adds or copies them all.
    On a CPU, where oneDNN chooses their layout, each is a block of its own.
    """

    def __init__(self, trained: Mapping[mx.Context, NDArrays]) -> None:
        self._home = next(iter(trained))
        self._is_packed = runtime.is_gpu(self._home)
        self.arrays: dict[mx.Context, NDArrays] = {}
        self._blocks: dict[mx.Context, NDArrays] = {}
        for device, weights in trained.items():
            if self._is_packed:
                block, self.arrays[device] = packed_like(weights, device)
                # The parameter server keeps the shape that it first sees under a name.
                self._blocks[device] = {f"{block.size} gradients": block}
            else:
                self.arrays[device] = {name: _buffer_like(one) for name, one in weights.items()}
                self._blocks[device] = self.arrays[device]
        self._sums: dict[mx.Context, NDArrays] = {}

    def accumulate(self, device: mx.Context) -> None:
        """Add the last backward pass of `device` to its sum. An update of one pass needs none."""
        _add(self._sums.setdefault(device, {}), self._blocks[device], device)

    def total(self, team: Team, divisor: float = 1) -> NDArrays:
        """Return the update's sum, over `divisor`, on the first device. The next starts at 0."""
        own = self._blocks[self._home]
        total = self._sums.pop(self._home, own)
        for sums in self._sums.values():
            if self._is_packed:  # They arrive in turn in one buffer, which is free by now.
                sums = {name: block.copyto(own[name]) for name, block in sums.items()}
            _add(total, sums, self._home)
        self._sums.clear()
        team.add_arrays(total)
        if divisor != 1:
            for block in total.values():
                block /= divisor
        if not self._is_packed:
            return total
        if total is not own:
            for name, block in total.items():
                block.copyto(own[name])
        return self.arrays[self._home]

    def total_is_finite(self) -> bool:
        """Wait for the `total` on a GPU, and tell whether it is free of NaN and infinity."""
        (block,) = self._blocks[self._home].values()
        return bool(np.isfinite(block.sum().asscalar()))


def _buffer_like(weight: mx.nd.NDArray) -> mx.nd.NDArray:
    # MXNet cannot make zeros in bfloat16. A weight is in that type only if its graph reads it.
    return weight.zeros_like() if weight.dtype == np.float32 else weight.copy()


def _add(sums: NDArrays, gradients: NDArrays, device: mx.Context) -> None:
    """Add `gradients` to their float32 `sums` on `device`, which start empty."""
    for name, gradient in gradients.items():
        if gradient.dtype != np.float32:
            gradient = mx.nd.amp_cast(gradient, "float32")
        if name in sums:
            sums[name] += gradient.as_in_context(device)
        else:
            sums[name] = gradient.copyto(device)
