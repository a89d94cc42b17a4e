"""Running and training a Symbol graph on inputs whose shapes keep changing.

Each device has an executor of its own, since a Module insists on one shape for all.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import mxnet as mx
import numpy as np
from easydict import EasyDict

from mxrepro.core.device_arrays import NDArrays, packed_like, upload
from mxrepro.core.executors import Executors
from mxrepro.core.gradients import Gradients
from mxrepro.core.loss_scale import LossScale
from mxrepro.core.metric import StageMetric
from mxrepro.core.metric_sums import metric_sums
from mxrepro.core.model import Graph
from mxrepro.core.optimizers import FusedOptimizer, Optimizer, ParamGroup
from mxrepro.core.pipeline import Runner
from mxrepro.core.readings import Readings
from mxrepro.core.team import ALONE, Team
from mxrepro.errors import NotFiniteError
from mxrepro.operator_py.base import OperatorErrors
from mxrepro.speed import winograd
from mxrepro.speed.precision import LOSS_SCALE
from mxrepro.speed.tracing import Traced
from mxrepro.speed.tuning import Tuned, choose_precision, tune
from mxrepro.structures import Arrays, Shapes
from mxrepro.utils import runtime


def by_name(weights: Arrays) -> Arrays:
    """Drop the `arg:` and `aux:` of a checkpoint's keys."""
    return {key.rpartition(":")[2]: value for key, value in weights.items()}


def folded(graph: Graph) -> tuple[mx.sym.Symbol, Arrays]:
    """Return a test graph with its batch norms folded, and its weights by name."""
    symbol = mx.sym.Group([*graph.outputs.values()])
    tuned = tune(symbol, by_name(graph.weights), "float32")
    return tuned.graph.symbol(), tuned.arrays


def _params_on(device: mx.Context, tuned: Tuned) -> NDArrays:
    names = [node.name for node in tuned.graph.nodes() if node.is_variable]
    return {name: tuned.array_on(device, name) for name in names if name in tuned.arrays}


def _blocks_of(params: NDArrays, names: Collection[str], device: mx.Context) -> list[mx.nd.NDArray]:
    """Return the memory of the named `params`. On a GPU they are first moved into one block."""
    if not runtime.is_gpu(device):
        return [params[name] for name in names]
    block, views = packed_like({name: params[name] for name in names}, device)
    for name, view in views.items():
        params[name] = params[name].copyto(view)
    return [block]


class _Replica:
    """A graph with its `params` on one device. With any `gradients`, it is in training."""

    def __init__(
        self, tuned: Tuned, device: mx.Context, params: NDArrays, gradients: NDArrays
    ) -> None:
        self.symbol = tuned.graph.symbol()
        self.device = device
        self.params = params
        self.inputs: Mapping[str, mx.nd.NDArray] = {}
        self._input_names = [name for name in self.symbol.list_inputs() if name not in params]
        self._is_training = bool(gradients)
        self._output_count = len(self.symbol)
        if tuned.precision == "bfloat16" and tuned.lowered and not gradients:
            gradients = self._prevent_fusion()
        self._executors = Executors(self.symbol, device, params, gradients)

    def _prevent_fusion(self) -> NDArrays:
        """MXNet fuses a graph that has no gradient, so this gives it one that is never computed.

        A fused convolution copies its weights at each new shape. In bfloat16, that costs far more
        than fusing saves.
        """
        self.params["unfused"] = mx.nd.zeros(1, self.device)
        self.symbol = mx.sym.Group([*self.symbol, mx.sym.MakeLoss(mx.sym.var("unfused"))])
        return {"unfused": mx.nd.zeros(1, self.device)}

    def run(self, inputs: Arrays) -> list[mx.nd.NDArray]:
        """Start a forward pass, and a backward one if anything is trained."""
        shapes = {name: inputs[name].shape for name in self._input_names}
        executor, self.inputs = self._executors.of(shapes)
        for name, array in self.inputs.items():
            if runtime.is_gpu(self.device):
                # Writing to the array itself would wait until the last pass has read it.
                upload(inputs[name], self.device).copyto(array)
            else:
                array[:] = inputs[name]
        outputs = executor.forward(is_train=self._is_training)
        if self._is_training:
            executor.backward()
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
        on_cpu = not runtime.is_gpu(device)
        self.queues_passes = not on_cpu
        tuned = tune(symbol, by_name(weights), precision, cpu_operators=on_cpu)
        if typical and tuned.suits_winograd(device):
            winograd.rewrite(
                tuned.graph, winograd.worth_testing(tuned.graph, tuned.arrays, typical)
            )
        self._replica = _Replica(tuned, device, _params_on(device, tuned), {})

    @classmethod
    def of(cls, graph: Graph, device: mx.Context, inner: bool, precision: str) -> "SymbolRunner":
        outputs = {**graph.outputs, **(graph.inner if inner else {})}
        symbol = mx.sym.Group([*outputs.values()])
        return cls(symbol, graph.weights, device, [*outputs], graph.typical, precision)

    def start(self, inputs: Arrays) -> Callable[[], Arrays]:
        errors = OperatorErrors()
        with errors:
            outputs = self._replica.run(inputs)
        if runtime.is_gpu(self._replica.device):
            # With these copies queued, another pass may start before this one is read.
            outputs = [output.copyto(mx.cpu()) for output in outputs]

        def finish() -> Arrays:
            with errors:
                arrays = [output.asnumpy() for output in outputs]
            errors.finish()
            return dict(zip(self._names, arrays, strict=True))

        return finish


class SymbolLearner:
    """A training graph with its optimiser. The gradients of an update's images are summed.

    With `average`, the sum is divided by the number of images. The devices share the images, so
    their number changes the time but not the result. Only the `trained` parameters move.
    Each of `metrics` gets the inputs named in `labels`, and the graph's outputs.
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
        metrics: Sequence[StageMetric],
        labels: Sequence[str],
        average: bool = False,
    ) -> None:
        self._symbol = symbol
        self._own_metrics = metrics
        self._added_metrics: list[mx.metric.EvalMetric] = []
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
        on_cpu = not runtime.is_gpu(devices[0])
        # Only the CPU's optimiser can update a weight that a batch norm is folded into.
        norms = [name for name in rates if name.endswith(("_gamma", "_beta"))]
        precision = choose_precision(cfg.precision, devices[0])
        unfolded = norms if on_cpu else arrays
        tuned = tune(symbol, arrays, precision, rates, unfolded, cpu_operators=on_cpu)
        if tuned.suits_winograd(devices[0]):
            winograd.rewrite(tuned.graph, winograd.worth_training(tuned.graph, tuned.arrays))
        params = {device: _params_on(device, tuned) for device in devices}
        # Each update copies these from the first device to the others.
        self._blocks = [_blocks_of(params[device], rates, device) for device in devices]
        moving = {device: {name: params[device][name] for name in rates} for device in devices}
        self._gradients = Gradients(moving)
        self._replicas = [
            _Replica(tuned, device, params[device], self._gradients.arrays[device])
            for device in devices
        ]
        self._loss_scale = LossScale(precision, state)
        self._errors = OperatorErrors()
        self._readings = Readings()
        self._metric_sums = None
        if not on_cpu:
            self._metric_sums = Traced(partial(metric_sums, metrics), len(labels) + len(symbol))
        live = moving[devices[0]]
        self._optimizer: Optimizer
        if on_cpu:
            exact = {name: mx.nd.array(arrays[name], devices[0]) for name in rates}
            self._optimizer = FusedOptimizer(cfg.TRAIN.optimizer, exact, state, live, tuned.scales)
        else:
            self._optimizer = Optimizer(cfg.TRAIN.optimizer, live, state)

    def step(self, shards: Sequence[Arrays], lr: float, team: Team = ALONE) -> None:
        # Sums are float32, even where a single gradient is bfloat16.
        summing = len(shards) > 1 or team.size > 1
        scale = {LOSS_SCALE: np.array([self._loss_scale.value], np.float32)}
        for start in range(0, len(shards), len(self._replicas)):
            turn = list(zip(self._replicas, shards[start:], strict=False))
            with self._errors:
                outputs = [replica.run(shard | scale) for replica, shard in turn]
            if not runtime.is_gpu(self._replicas[0].device):
                self._settle()
            for position, (replica, shard) in enumerate(turn):
                if summing:
                    self._gradients.accumulate(replica.device)
                self._measure(replica, shard, outputs[position])
        count = team.add(len(shards)) if self._average else 1
        gradients = self._gradients.total(team, count * self._loss_scale.value)
        if not self._loss_scale.accepts(self._gradients):
            return
        self._optimizer.update(self.group, gradients, lr)
        updated, *others = self._blocks
        for blocks in others:
            for source, target in zip(updated, blocks, strict=True):
                source.copyto(target)

    def _measure(self, replica: _Replica, shard: Arrays, outputs: list[mx.nd.NDArray]) -> None:
        """A GPU adds up our own metrics itself. Any other metric waits for the outputs."""
        on_host = self._added_metrics
        if self._metric_sums:
            labels = [replica.inputs[name] for name in self._labels]
            (sums,) = self._metric_sums(*labels, *outputs)
            self._readings.add(sums, self._add_sums)
        else:
            _require_finite([output.asnumpy() for output in outputs])
            on_host = [*self._own_metrics, *on_host]
        if on_host:
            labels = [mx.nd.array(shard[name]) for name in self._labels]
            for metric in on_host:
                metric.update(labels, outputs)

    def _add_sums(self, sums: np.ndarray) -> None:
        _require_finite([sums])
        for metric, (total, count) in zip(self._own_metrics, sums.reshape(-1, 2), strict=True):
            metric.add(float(total), int(count))

    def _settle(self) -> None:
        """Wait for the passes that were started, and raise any error of theirs."""
        with self._errors:
            mx.nd.waitall()
        self._errors.finish()
        self._readings.flush()

    def metrics(self) -> dict[str, float]:
        self._settle()
        metrics = [*self._own_metrics, *self._added_metrics]
        return dict(mx.metric.CompositeEvalMetric(metrics).get_name_value())

    def add_metric(self, metric: mx.metric.EvalMetric) -> None:
        self._added_metrics.append(mx.metric.create(metric))

    def reset_metrics(self) -> None:
        self._settle()
        for metric in [*self._own_metrics, *self._added_metrics]:
            metric.reset()

    def weights(self) -> Arrays:
        self._settle()
        arrays = self._fixed | self._optimizer.weights()
        return {key: arrays[key.partition(":")[2]] for key in self._keys}

    def state(self) -> Arrays:
        return self._optimizer.state() | self._loss_scale.state()

    def graph(self) -> str:
        return self._symbol.tojson()


def _require_finite(arrays: Sequence[np.ndarray]) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise NotFiniteError("the loss is NaN or infinite")
