"""A Symbol's executors on one device: one for each set of input shapes."""

import math
from collections import Counter
from typing import Any

import mxnet as mx
from mxnet.symbol import Symbol

from mxrepro.core.device_arrays import NDArrays
from mxrepro.structures import Shapes
from mxrepro.utils import runtime
from mxrepro.utils.memory import Trimmer

# Of the 425 shapes of VOC2007's training images, the 64 most common cover six images in seven.
GPU_EXECUTORS = 64


class Executors:
    """On a GPU, those of the most common shapes are kept. All use the memory of the largest.

    On a CPU, binding takes little of a pass, so only the last one is kept.
    """

    def __init__(
        self, symbol: Symbol, device: mx.Context, params: NDArrays, gradients: NDArrays
    ) -> None:
        self._symbol = symbol
        self._device = device
        self._params = params
        self._gradients = gradients
        self._kept: dict[tuple, tuple[Any, NDArrays]] = {}
        self._uses: Counter[tuple] = Counter()
        self._lender: Any = None  # The executor whose memory the next one shares.
        self._lender_inputs: NDArrays = {}
        self._trimmer = Trimmer()

    def of(self, shapes: Shapes) -> tuple[Any, NDArrays]:
        """Return the executor for inputs of `shapes`, and the arrays that it reads them from."""
        key = tuple(shapes.values())
        if key not in self._kept:
            if runtime.is_gpu(self._device):
                self._kept[key] = self._bind_beside(shapes)
            else:
                self._kept[key] = self._bind_instead(shapes)
                self._trimmer.trim()
        self._uses[key] += 1
        return self._kept[key]

    def _bind_instead(self, shapes: Shapes) -> tuple[Any, NDArrays]:
        self._kept.clear()
        inputs = {name: mx.nd.empty(shape, self._device) for name, shape in shapes.items()}
        self._lender = self._bind(inputs)
        self._lender_inputs = inputs
        return self._lender, inputs

    def _bind_beside(self, shapes: Shapes) -> tuple[Any, NDArrays]:
        room = max((array.size for array in self._lender_inputs.values()), default=0)
        if max(map(math.prod, shapes.values())) > room:
            # The others would hold on to buffers that are too small to share.
            self._kept.clear()
            self._lender = None
            runtime.release_memory(self._device)
            return self._bind_instead(shapes)
        if len(self._kept) == GPU_EXECUTORS:
            del self._kept[min(self._kept, key=self._uses.__getitem__)]
        inputs = {name: self._shared_input(name, shape) for name, shape in shapes.items()}
        return self._bind(inputs), inputs

    def _shared_input(self, name: str, shape: tuple[int, ...]) -> mx.nd.NDArray:
        memory = self._lender_inputs[name].reshape(-1)
        size = math.prod(shape)
        if size > memory.size:
            return mx.nd.empty(shape, self._device)
        return memory[:size].reshape(shape)

    def _bind(self, inputs: NDArrays) -> Any:
        return self._symbol.bind(
            self._device,
            {**self._params, **inputs},
            args_grad=dict(self._gradients) or None,
            grad_req=dict.fromkeys(self._gradients, "write"),
            aux_states=dict(self._params),
            shared_exec=self._lender,
        )
