"""Training a Gluon block."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import NamedTuple

import mxnet as mx
import numpy as np
from easydict import EasyDict
from mxnet.gluon import Block, nn

from mxrepro.checkpoint.file import Checkpoint, without_test_arrays
from mxrepro.core.gluon_blocks import Part, load_weights, parameters
from mxrepro.core.gradients import Gradients
from mxrepro.core.loss_scale import LossScale
from mxrepro.core.model import Model
from mxrepro.core.optimizers import Average, FusedOptimizer, Optimizer, ParamGroup, unfrozen
from mxrepro.core.pipeline import Runner
from mxrepro.core.readings import Readings
from mxrepro.core.symbol_backend import SymbolRunner
from mxrepro.core.team import ALONE, Team
from mxrepro.errors import ConfigError, NotFiniteError
from mxrepro.speed.tuning import choose_precision
from mxrepro.structures import Arrays
from mxrepro.utils import runtime
from mxrepro.utils.memory import Trimmer

Losses = dict[str, mx.nd.NDArray]


class Phase(NamedTuple):
    """`loss` gives a shard's terms, already weighted. Their sum is minimised.

    `rate` gives a parameter's learning rate multiplier from its name; 0 freezes it.
    `parts` are the compiled graphs that `loss` runs, if any. They follow `precision`.
    """

    loss: Callable[[Arrays, mx.Context], Losses]
    rate: Callable[[str], float] = lambda name: 1.0
    parts: Sequence[Part] = ()


class GluonModel(Model):
    """A model with the settings of `config/gluon.yaml`."""

    @property
    def update_shape(self) -> tuple[int, int]:
        return self.cfg.TRAIN.BATCH_PARTS, self.cfg.TRAIN.BATCH_IMAGES

    def runner(self, device: mx.Context, weights: Checkpoint, inner: bool = False) -> Runner:
        runner = SymbolRunner.of(self.graph(weights), device, inner, self.cfg.precision)
        return self.sample_runner(runner)


class GluonLearner:
    """Averages the gradients of an update's micro-batches, which the devices share.

    A micro-batch may hold `phase`, an index into `phases`, and `seed`, for dropout. Only kernels
    decay. A batch norm whose scale is frozen keeps and uses its stored statistics.
    With a `TRAIN.AVERAGE`, the averaged weights are saved as `<name>_test`.
    """

    def __init__(
        self,
        cfg: EasyDict,
        block: Block,
        phases: Sequence[Phase],
        devices: Sequence[mx.Context],
        weights: Checkpoint,
        state: Arrays,
    ) -> None:
        self.block = block
        self.phases = phases
        self.devices = list(devices)
        self._by_key = parameters(block)
        self._by_name = {parameter.name: parameter for parameter in self._by_key.values()}
        trainable = [key[4:] for key in self._by_key if key.startswith("arg:")]
        self._groups = [
            _param_group(cfg, {name: phase.rate(name) for name in trainable}) for phase in phases
        ]
        for name in trainable:
            self._by_name[name].grad_req = "null"
        load_weights(block, without_test_arrays(weights.arrays), self.devices, weights.path)

        # What training reads on each device: the parameters, or the parts' bfloat16 copies.
        self._live = {
            device: {name: parameter.data(device) for name, parameter in self._by_name.items()}
            for device in devices
        }
        home = devices[0]
        trained = {name: self._live[home][name] for group in self._groups for name in group.rates}
        method = cfg.TRAIN.optimizer
        self._optimizer: Optimizer
        if runtime.is_gpu(home):
            self._optimizer = Optimizer(method, trained, state)
        else:
            self._optimizer = FusedOptimizer(method, trained, state, self._live[home], {})
        self._average = None
        if cfg.TRAIN.AVERAGE:
            arrays = {key: parameter.data(home) for key, parameter in self._by_key.items()}
            self._average = Average(cfg.TRAIN.AVERAGE, arrays, weights.arrays, state)
        has_parts = any(phase.parts for phase in phases)
        self._precision = choose_precision(cfg.precision, home) if has_parts else "float32"
        self._loss_scale = LossScale(self._precision, state)
        self._phase = -1
        self._readings = Readings()
        self._losses: dict[str, list[float]] = defaultdict(list)
        self._trimmer = Trimmer()

    def _enter(self, phase: int, team: Team) -> None:
        for part in self.phases[self._phase].parts:
            part.release()
        self._phase = phase
        trained = self._groups[phase].rates

        def set_statistics(child: Block) -> None:
            if isinstance(child, nn.BatchNorm):
                child._kwargs["use_global_stats"] = child.gamma.name not in trained

        self.block.apply(set_statistics)
        # Statistics that this phase freezes must be the same everywhere: the first worker's.
        statistics = [one for key, one in self._by_key.items() if key.startswith("aux:")]
        shared = {one.name: one.data(self.devices[0]) * (team.rank == 0) for one in statistics}
        team.add_arrays(shared)
        for parameter in statistics:
            parameter.set_data(shared[parameter.name])
        for part in self.phases[phase].parts:
            part.compile(self._live, trained, self._precision)
        self._attach_gradients(trained)

    def _attach_gradients(self, trained: Collection[str]) -> None:
        """Have autograd write the gradients of the `trained` parameters, and of no others."""
        self._gradients = Gradients(
            {device: {name: live[name] for name in trained} for device, live in self._live.items()}
        )
        for device, live in self._live.items():
            gradients = self._gradients.arrays[device]
            for name, array in live.items():
                if name in trained:
                    mx.autograd.mark_variables([array], [gradients[name]], "write")
                else:
                    mx.autograd.mark_variables([array], [mx.nd.empty(1, device)], "null")

    def gradients(self, shards: Sequence[Arrays], team: Team = ALONE) -> dict[str, mx.nd.NDArray]:
        """Return the mean gradient of each trained parameter, on the first device."""
        phase = int(shards[0].get("phase", 0))
        if phase != self._phase:
            self._enter(phase, team)
        count = team.add(len(shards))
        for shard, device in zip(shards, cycle(self.devices)):
            losses = self._backward(shard, device, count)
            if count > 1:
                self._gradients.accumulate(device)
            values = mx.nd.concat(*losses.values(), dim=0)
            self._readings.add(values, partial(self._measure, list(losses)))
        return self._gradients.total(team, self._loss_scale.value)

    def _backward(self, shard: Arrays, device: mx.Context, shards: int) -> Losses:
        if "seed" in shard:
            mx.random.seed(int(shard["seed"]), device)
        with mx.autograd.record():
            losses = self.phases[self._phase].loss(shard, device)
            total = mx.nd.add_n(*losses.values()) / (shards / self._loss_scale.value)
        total.backward()
        return losses

    def _measure(self, names: Sequence[str], values: np.ndarray) -> None:
        for name, value in zip(names, values.tolist(), strict=True):
            if not np.isfinite(value):
                raise NotFiniteError(f"{name} is NaN or infinite")
            self._losses[name].append(value)

    def step(self, shards: Sequence[Arrays], lr: float, team: Team = ALONE) -> None:
        gradients = self.gradients(shards, team)
        if not self._loss_scale.accepts(self._gradients):
            return
        self._optimizer.update(self._groups[self._phase], gradients, lr)
        if self._average:
            self._average.update()
        first, *others = self._live.values()
        for arrays in others:
            for name in gradients:
                first[name].copyto(arrays[name])
        self._trimmer.trim()

    def metrics(self) -> dict[str, float]:
        self._readings.flush()
        return {name: float(np.mean(values)) for name, values in self._losses.items()}

    def add_metric(self, metric: mx.metric.EvalMetric) -> None:
        raise ConfigError(
            f"metrics: this model's training has no outputs for {metric.name} to read; "
            "leave it out, and read the losses in a callback"
        )

    def reset_metrics(self) -> None:
        self._readings.flush()
        self._losses.clear()

    def weights(self) -> Arrays:
        self._readings.flush()
        arrays = {key: one.data(self.devices[0]).asnumpy() for key, one in self._by_key.items()}
        return arrays | (self._average.weights() if self._average else {})

    def state(self) -> Arrays:
        state = self._optimizer.state() | self._loss_scale.state()
        return state | (self._average.state() if self._average else {})

    def graph(self) -> None:
        return None


def _param_group(cfg: EasyDict, rates: Mapping[str, float]) -> ParamGroup:
    """Return the group of `rates`, less the parameters that `network.FIXED_PARAMS` freezes."""
    rates = {name: rates[name] for name in unfrozen(cfg, rates) if rates[name]}
    if not rates:
        raise ConfigError(
            f"{cfg.name}: network.FIXED_PARAMS freezes everything in a phase; shorten it"
        )
    return ParamGroup(cfg.TRAIN.momentum, cfg.TRAIN.wd, rates)
