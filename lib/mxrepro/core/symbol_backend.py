"""Running and training a Symbol graph on inputs whose shapes keep changing.

Each device has an executor of its own, since a Module insists on one shape for all.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from typing import Any

import mxnet as mx
import numpy as np
from easydict import EasyDict

from mxrepro.core.model import Graph
from mxrepro.core.optimizers import FusedOptimizer, Optimizer, ParamGroup, add_gradients
from mxrepro.core.pipeline import Runner
from mxrepro.core.team import ALONE, Team
from mxrepro.errors import NotFiniteError
from mxrepro.operator_py.base import operator_errors
from mxrepro.speed import winograd
from mxrepro.speed.tuning import Tuned, choose_precision, tune
from mxrepro.structures import Arrays, Shapes
from mxrepro.utils.memory import Trimmer


def by_name(weights: Arrays) -> Arrays:
    """Drop the `arg:` and `aux:` of a checkpoint's keys."""
    return {key.rpartition(":")[2]: value for key, value in weights.items()}


def folded(graph: Graph) -> tuple[mx.sym.Symbol, Arrays]:
    """Return a test graph with its batch norms folded, and its weights by name."""
    symbol = mx.sym.Group([*graph.outputs.values()])
    tuned = tune(symbol, by_name(graph.weights), "float32")
    return tuned.graph.symbol(), tuned.arrays


class _Replica:
    """A graph with its parameters on one device. It binds again when an input's shape changes."""

    def __init__(self, tuned: Tuned, device: mx.Context, trained: Collection[str]) -> None:
        self.symbol = tuned.graph.symbol()
        self.device = device
        names = self.symbol.list_inputs()
        self.input_names = [name for name in names if name not in tuned.arrays]
        self.params = {name: tuned.array_on(device, name) for name in names if name in tuned.arrays}
        self.gradients = {name: self.params[name].copy() for name in trained}
        self._is_training = bool(trained)
        self._output_count = len(self.symbol)
        if tuned.lowered and not trained:
            self._prevent_fusion()
        self._inputs: dict[str, mx.nd.NDArray] = {}
        self._executor: Any = None
        self._trimmer = Trimmer()

    def _prevent_fusion(self) -> None:
        """MXNet fuses a graph that has no gradient, so this gives it one that is never computed.

        A fused convolution copies its weights at each new shape. In bfloat16, that costs far more
        than fusing saves.
        """
        self.params["unfused"] = mx.nd.zeros(1, self.device)
        self.gradients["unfused"] = mx.nd.zeros(1, self.device)
        self.symbol = mx.sym.Group([*self.symbol, mx.sym.MakeLoss(mx.sym.var("unfused"))])

    def run(self, inputs: Arrays) -> list[mx.nd.NDArray]:
        """Start a forward pass, and a backward one if anything is trained."""
        inputs = {name: inputs[name] for name in self.input_names}
        if {n: x.shape for n, x in inputs.items()} != {n: x.shape for n, x in self._inputs.items()}:
            self._inputs = {name: mx.nd.empty(x.shape, self.device) for name, x in inputs.items()}
            self._executor = self.symbol.bind(
                self.device,
                self.params | self._inputs,
                args_grad=self.gradients or None,
                grad_req=dict.fromkeys(self.gradients, "write"),
                aux_states=self.params,
                shared_exec=self._executor,
            )
            self._trimmer.trim()
        for name, value in inputs.items():
            self._inputs[name][:] = value
        outputs = self._executor.forward(is_train=self._is_training)
        if self._is_training:
            self._executor.backward()
        return outputs[: self._output_count]


class SymbolRunner(Runner):
    """A test graph. Its outputs have `names`, or else the graph's own less `_output`.

    Given the `typical` shapes of its inputs, it uses Winograd's method where that is faster.
    """

    def __init__(
        self,
        symbol: mx.sym.Symbol,
        weights: Arrays,
        device: mx.Context,
        names: Sequence[str] = (),
        typical: Shapes | None = None,
        precision: str = "float32",
    ) -> None:
        self._names = names or [name.removesuffix("_output") for name in symbol.list_outputs()]
        precision = choose_precision(precision, device)
        on_cpu = device.device_type == "cpu"
        tuned = tune(symbol, by_name(weights), precision, cpu_operators=on_cpu)
        if typical and on_cpu and precision == "float32":
            winograd.rewrite(tuned.graph, tuned.arrays, typical)
        self._replica = _Replica(tuned, device, ())

    @classmethod
    def of(cls, graph: Graph, device: mx.Context, inner: bool, precision: str) -> "SymbolRunner":
        outputs = {**graph.outputs, **(graph.inner if inner else {})}
        symbol = mx.sym.Group([*outputs.values()])
        return cls(symbol, graph.weights, device, [*outputs], graph.typical, precision)

    def start(self, inputs: Arrays) -> Callable[[], Arrays]:
        with ExitStack() as stack:
            stack.enter_context(operator_errors())
            outputs = self._replica.run(inputs)
            running = stack.pop_all()

        def finish() -> Arrays:
            with running:
                return {name: x.asnumpy() for name, x in zip(self._names, outputs, strict=True)}

        return finish


class SymbolLearner:
    """A training graph with its optimiser. The gradients of an update's images are summed.

    With `average`, the sum is divided by the number of images. The devices share the images, so
    their number changes the time but not the result. Only the `trained` parameters move.
    `metric` gets the inputs named in `labels`, and the graph's outputs.
    """

    def __init__(
        self,
        cfg: EasyDict,
        symbol: mx.sym.Symbol,
        weights: Arrays,
        state: Arrays,
        devices: Sequence[mx.Context],
        *,
        trained: Collection[str],
        metric: mx.metric.EvalMetric,
        labels: Sequence[str],
        average: bool = False,
    ) -> None:
        self._symbol = symbol
        self._metric = metric
        self._labels = labels
        self._average = average
        arrays = by_name(weights)
        attrs = symbol.attr_dict()
        rates = {
            name: float(attrs.get(name, {}).get("__lr_mult__", 1))
            for name in symbol.list_arguments()
            if name in trained
        }
        self.group = ParamGroup(cfg.TRAIN.momentum, cfg.TRAIN.wd, rates)
        self._keys = list(weights)
        self._fixed = {name: value for name, value in arrays.items() if name not in rates}
        on_cpu = devices[0].device_type == "cpu"
        # Only the CPU's optimiser can update a weight that a batch norm is folded into.
        norms = [name for name in rates if name.endswith(("_gamma", "_beta"))]
        precision = choose_precision(cfg.precision, devices[0])
        unfolded = norms if on_cpu else arrays
        tuned = tune(symbol, arrays, precision, rates, unfolded, cpu_operators=on_cpu)
        self._replicas = [_Replica(tuned, device, rates) for device in devices]
        live = {name: self._replicas[0].params[name] for name in rates}
        self._optimizer: Optimizer
        if on_cpu:
            exact = {name: mx.nd.array(arrays[name], devices[0]) for name in rates}
            self._optimizer = FusedOptimizer(cfg.TRAIN.optimizer, exact, state, live, tuned.scales)
        else:
            self._optimizer = Optimizer(cfg.TRAIN.optimizer, live, state)

    def step(self, shards: Sequence[Arrays], lr: float, team: Team = ALONE) -> None:
        first, *others = self._replicas
        # Sums are float32, even where a single gradient is bfloat16.
        summing = len(shards) > 1 or team.size > 1
        sums: dict[str, mx.nd.NDArray] = {}
        for start in range(0, len(shards), len(self._replicas)):
            turn = list(zip(self._replicas, shards[start:], strict=False))
            with operator_errors():
                outputs = [replica.run(shard) for replica, shard in turn]
            for position, (replica, shard) in enumerate(turn):
                self._measure(shard, outputs[position])
                if summing:
                    add_gradients(sums, replica.gradients, first.device)
        gradients = sums if summing else first.gradients
        team.add_arrays(gradients)
        if self._average and summing:
            count = team.add(len(shards))
            for gradient in gradients.values():
                gradient /= count
        self._optimizer.update(self.group, gradients, lr)
        for replica in others:
            for name in self.group.rates:
                first.params[name].copyto(replica.params[name])

    def _measure(self, shard: Arrays, outputs: list[mx.nd.NDArray]) -> None:
        if not all(np.isfinite(output.asnumpy()).all() for output in outputs):
            raise NotFiniteError("the loss is NaN or infinite")
        self._metric.update([mx.nd.array(shard[name]) for name in self._labels], outputs)

    def metrics(self) -> dict[str, float]:
        return dict(self._metric.get_name_value())

    def add_metric(self, metric: mx.metric.EvalMetric) -> None:
        self._metric = mx.metric.CompositeEvalMetric([self._metric, metric])

    def reset_metrics(self) -> None:
        self._metric.reset()

    def weights(self) -> Arrays:
        arrays = self._fixed | self._optimizer.weights()
        return {key: arrays[key.partition(":")[2]] for key in self._keys}

    def state(self) -> Arrays:
        return self._optimizer.state()

    def graph(self) -> str:
        return self._symbol.tojson()
