"""The passes in their order: from a finished graph to the form that suits a device."""

import logging
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

import mxnet as mx
from mxnet.symbol import Symbol

from mxrepro.speed.channel_padding import pad_channels
from mxrepro.speed.cpu_operators import use_cpu_operators
from mxrepro.speed.early_stride import move_strides_earlier
from mxrepro.speed.fold import fold_batch_norm
from mxrepro.speed.fusion_attributes import state_fusion_attributes
from mxrepro.speed.graph import Graph
from mxrepro.speed.precision import lower_precision, scale_loss_gradients, small_output_layers
from mxrepro.structures import Arrays
from mxrepro.utils import runtime
from mxrepro.utils.processor import has_native_bfloat16, runs_bfloat16

logger = logging.getLogger(__name__)


class Tuned(NamedTuple):
    """A graph with its float32 `arrays`, of which it reads those in `lowered` in `precision`.

    `scales` has the (out,) factors of each weight that a batch norm was folded into.
    """

    graph: Graph
    arrays: Arrays
    scales: Arrays
    lowered: set[str]
    precision: str

    def array_on(self, device: mx.Context, name: str) -> mx.nd.NDArray:
        array = mx.nd.array(self.arrays[name], device)
        return mx.nd.amp_cast(array, self.precision) if name in self.lowered else array

    def suits_winograd(self, device: mx.Context) -> bool:
        """Our Winograd operator runs only on a CPU, and only in float32."""
        return not runtime.is_gpu(device) and self.precision == "float32"


def choose_precision(setting: str, device: mx.Context) -> str:
    """Return `float32`, `bfloat16` or `float16` for a `precision` setting."""
    return _choose_once(setting, not runtime.is_gpu(device))


@cache
def _choose_once(setting: str, on_cpu: bool) -> str:
    if setting == "float32":
        return setting
    if setting == "float16":
        if on_cpu:
            logger.warning("precision is float16, which is for GPUs: convolutions run in float32")
            return "float32"
        logger.info("precision is float16: convolutions run in float16")
        return setting
    if on_cpu and has_native_bfloat16():
        logger.info("precision is %s: convolutions run in bfloat16", setting)
        return "bfloat16"
    reason = "this processor has no bfloat16 instructions" if on_cpu else "bfloat16 is for CPUs"
    if setting == "bfloat16" and on_cpu and runs_bfloat16():
        logger.warning("%s, so bfloat16 is slower than float32; set precision to auto", reason)
        return "bfloat16"
    level = logging.INFO if setting == "auto" else logging.WARNING
    logger.log(level, "precision is %s: convolutions run in float32, since %s", setting, reason)
    return "float32"


def tune(
    symbol: Symbol,
    arrays: Arrays,
    precision: str,
    trained: Collection[str] = (),
    unfolded: Collection[str] = (),
    cpu_operators: bool = False,
) -> Tuned:
    """Return `symbol` in a faster form, which gives the same results but for rounding.

    `arrays` holds the weights by name. Those in `unfolded` keep their values. `cpu_operators`
    allows our Python operators, which neither Gluon nor an export can run.
    """
    graph = Graph(symbol)
    arrays = dict(arrays)
    state_fusion_attributes(graph)
    move_strides_earlier(graph)
    if cpu_operators:
        use_cpu_operators(graph, arrays)
    scales = fold_batch_norm(graph, arrays, unfolded)
    lowered: set[str] = set()
    stored_low = set(arrays)
    if precision == "bfloat16":
        pad_channels(graph, arrays, trained)
    if precision == "float16":
        # A cast costs a GPU little, so trained weights and their gradients stay float32.
        stored_low -= set(trained)
        scale_loss_gradients(graph)
    if precision != "float32":
        exact = set() if trained else small_output_layers(graph)
        lowered = lower_precision(graph, precision, stored_low, exact)
    return Tuned(graph, arrays, scales, lowered, precision)
