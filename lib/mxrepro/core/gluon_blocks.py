"""Gluon blocks as the engine's weights: NumPy arrays, keyed `arg:` or `aux:` and a dotted path."""

import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping, Sequence

import mxnet as mx
import numpy as np
from mxnet.gluon import Block, HybridBlock, Parameter
from mxnet.symbol import Symbol

from mxrepro.checkpoint.file import Checkpoint, fit_arrays, with_test_arrays
from mxrepro.core.device_arrays import NDArrays, upload
from mxrepro.core.model import Graph
from mxrepro.speed import winograd
from mxrepro.speed.frozen import split_frozen
from mxrepro.speed.tuning import tune
from mxrepro.structures import Arrays, Shapes
from mxrepro.utils import runtime


def parameters(block: Block) -> dict[str, Parameter]:
    """Return the parameters by checkpoint key, having named each by its path in `block`.

    Gluon's own names hold counters, which differ from one process to the next.
    """
    found = block._collect_params_with_prefix()
    for path, parameter in found.items():
        if parameter.name != path:
            parameter.name = path
            parameter._var = None

    def rekey(child: Block) -> None:
        child.params._params = OrderedDict((p.name, p) for p in child.params.values())

    block.apply(rekey)
    return {("aux:" if ".running_" in path else "arg:") + path: p for path, p in found.items()}


def shapes_of(block: Block) -> Shapes:
    return {key: parameter.shape for key, parameter in parameters(block).items()}


def settle_shapes(block: HybridBlock) -> None:
    """Fix the input widths that a block for images has left to its first call."""
    symbol = mx.sym.Group([*block(mx.sym.var("data"))])
    arguments, _, statistics = symbol.infer_shape(data=(1, 3, 64, 64))
    names = symbol.list_arguments() + symbol.list_auxiliary_states()
    shapes = dict(zip(names, arguments + statistics, strict=True))
    for parameter in block.collect_params().values():
        parameter.shape = shapes[parameter.name]


def load_weights(block: Block, arrays: Arrays, devices: list[mx.Context], source: object) -> None:
    arrays = fit_arrays(arrays, shapes_of(block), source)
    for key, parameter in parameters(block).items():
        parameter._load_init(mx.nd.array(arrays[key]), devices)


class Part:
    """A training graph through some layers of `block`, whose parameters have the `names`.

    The learner compiles it at the start of each phase that lists it, and releases it at the end.
    """

    def __init__(self, block: Block, graph: Callable[[Symbol], Sequence[Symbol]]) -> None:
        self._named = {parameter.name: parameter for parameter in parameters(block).values()}
        self._trace = lambda: mx.sym.Group([*graph(mx.sym.var("data"))])
        self.names = self._named.keys() & self._trace().list_inputs()
        self._arrays: dict[mx.Context, NDArrays] = {}
        self._frozen: _Compiled | None = None
        self._rest: _Compiled | None = None

    def compile(
        self, live: Mapping[mx.Context, NDArrays], trained: Collection[str], precision: str
    ) -> None:
        """Prepare for updates of the `trained` parameters. The others keep their present values.

        `live` holds the arrays that training reads on each device, by name. A trained one that
        is needed in bfloat16 is replaced there by such a copy, which then gets the gradient.
        """
        home = next(iter(live))
        # A batch norm whose scale is trained also updates its statistics.
        norms = [name.removesuffix("gamma") for name in trained if name.endswith("gamma")]
        statistics = [f"{norm}running_{kind}" for norm in norms for kind in ("mean", "var")]
        changing = self.names & {*trained, *statistics}
        values = {name: self._named[name].data(home).asnumpy() for name in self.names}
        tuned = tune(self._trace(), values, precision, trained, unfolded=changing)
        if tuned.suits_winograd(home):
            winograd.rewrite(tuned.graph, winograd.worth_training(tuned.graph, tuned.arrays))
        frozen, self._links, rest = split_frozen(tuned.graph, changing)
        if frozen is not None and not runtime.is_gpu(home):
            frozen = frozen.get_backend_symbol("MKLDNN")
        self._frozen = None if frozen is None else _Compiled(frozen, list(live))
        self._rest = _Compiled(rest, list(live))
        for device, arrays in live.items():
            for name in changing & tuned.lowered:
                if arrays[name].dtype == np.float32:
                    arrays[name] = tuned.array_on(device, name)
            constants = {name: tuned.array_on(device, name) for name in self.names - changing}
            self._arrays[device] = arrays | constants

    def release(self) -> None:
        """Free the compiled graphs, which keep the memory of all their feature maps."""
        self._arrays.clear()
        self._frozen = None
        self._rest = None

    def __call__(self, data: np.ndarray, device: mx.Context) -> list[mx.nd.NDArray]:
        assert self._rest
        arrays = self._arrays[device] | {"data": upload(data, device)}
        if self._frozen:
            with mx.autograd.pause():
                arrays.update(zip(self._links, self._frozen(arrays), strict=True))
        return self._rest(arrays)


class _Compiled:
    """A Symbol that autograd can record, which keeps its buffers from one pass to the next.

    On a CPU it is compiled again when the shape of `data` changes. On GPUs, where that would keep
    them waiting, it is compiled again only for a larger one.
    """

    def __init__(self, symbol: Symbol, devices: Sequence[mx.Context]) -> None:
        self._symbol = symbol
        self._devices = devices
        self._inputs = symbol.list_inputs()
        self._shape: tuple[int, ...] = (0,)

    def _fits(self, data: mx.nd.NDArray) -> bool:
        if runtime.is_gpu(data.context):
            return data.size <= math.prod(self._shape)
        return data.shape == self._shape

    def __call__(self, arrays: Mapping[str, mx.nd.NDArray]) -> list[mx.nd.NDArray]:
        if not self._fits(arrays["data"]):
            self._shape = arrays["data"].shape
            self._operator = mx.nd.CachedOp(self._symbol, [("static_alloc", True)])
            for device in self._devices:
                runtime.release_memory(device)
        outputs = self._operator(*(arrays[name] for name in self._inputs))
        return outputs if isinstance(outputs, list) else [outputs]


def tested_weights(block: Block, weights: Checkpoint) -> Arrays:
    return fit_arrays(with_test_arrays(weights.arrays), shapes_of(block), weights.path)


def image_graph(
    block: Block,
    trace: Callable[[Symbol], Mapping[str, Symbol]],
    size: Sequence[int],
    weights: Checkpoint,
) -> Graph:
    """Return the graph that `trace` makes of `data`, which is typically of one width and height.

    As one Symbol it gets folded batch norms and oneDNN's fusions, which Gluon goes without.
    Outputs whose names start with `inner` are the graph's inner ones.
    """
    arrays = tested_weights(block, weights)
    outputs = trace(mx.sym.var("data"))
    inner = {name: output for name, output in outputs.items() if name.startswith("inner")}
    outer = {name: output for name, output in outputs.items() if name not in inner}
    return Graph(outer, arrays, {"data": (1, 3, size[1], size[0])}, inner)
