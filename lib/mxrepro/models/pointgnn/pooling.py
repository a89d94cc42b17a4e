"""The largest message into each vertex, channel by channel.

The message from j to i is MLP(relu(sent[j] - received[i])). Taking the first layer's two
halves per vertex like this spares each edge a layer. The MLP's last layer has no bias and no
ReLU here: both can follow the maximum. MXNet has no maximum over uneven groups, and its `max`
gives the whole gradient to every tie, so one winning edge is picked instead.
"""

from collections.abc import Iterator, Sequence

import mxnet as mx
import numpy as np

from mxrepro.models.pointgnn.gpu_pooling import pool_with_operators
from mxrepro.models.pointgnn.graph import Edges
from mxrepro.utils import jit, runtime
from mxrepro.utils.matmul import multiply, one_blas_thread
from mxrepro.utils.parallel import split_over_cores
from mxrepro.utils.vectors import add_scaled

_CPU_EDGES = 384  # Their messages stay in the cache.
_RUNS = 64
_BACKWARD_VERTICES = 64


@jit.kernel()
def _first_layer(
    sent: np.ndarray, received: np.ndarray, sources: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    hidden = np.empty((len(sources), sent.shape[1]), np.float32)
    for edge in range(len(sources)):
        a = sent[sources[edge]]
        b = received[targets[edge]]
        out = hidden[edge]
        for c in range(len(out)):
            difference = a[c] - b[c]
            out[c] = np.float32(0) if difference < 0 else difference
    return hidden


@jit.kernel()
def _add_bias_and_relu(hidden: np.ndarray, bias: np.ndarray) -> np.ndarray:
    for edge in range(len(hidden)):
        row = hidden[edge]
        for c in range(len(bias)):
            value = row[c] + bias[c]
            row[c] = np.float32(0) if value < 0 else value
    return hidden


@jit.kernel()
def _keep_largest(messages: np.ndarray, targets: np.ndarray, pooled: np.ndarray) -> None:
    row = 0
    while row < len(messages):
        best = pooled[targets[row]]
        # Four rows at a time where they share a vertex, which spares most of the stores.
        step = 4 if row + 3 < len(messages) and targets[row + 3] == targets[row] else 1
        a = messages[row]
        b = messages[row + step // 4]
        c = messages[row + step // 2]
        d = messages[row + step - 1]
        for k in range(len(best)):
            first = a[k] if a[k] > b[k] else b[k]
            second = c[k] if c[k] > d[k] else d[k]
            largest = first if first > second else second
            before = best[k]
            best[k] = largest if largest > before else before
        row += step


@jit.kernel()
def _keep_winners(
    messages: np.ndarray, targets: np.ndarray, pooled: np.ndarray, first: int, winners: np.ndarray
) -> None:
    for row in range(len(messages)):
        message = messages[row]
        best = pooled[targets[row]]
        winner = winners[targets[row]]
        for c in range(len(best)):
            value = message[c]
            before = best[c]
            earlier = winner[c]
            winner[c] = np.int32(first + row) if value > before else earlier
            best[c] = value if value > before else before


@jit.kernel()
def _back_through_winners(
    gradient: np.ndarray,
    rows: np.ndarray,
    hidden: np.ndarray,
    kernel: np.ndarray,
    to_kernel: np.ndarray,
) -> np.ndarray:
    """Add to the last kernel's gradient, and return that of `hidden`, whose `rows` won."""
    to_hidden = np.zeros_like(hidden)
    for vertex in range(len(gradient)):
        for c in range(len(kernel)):
            g = gradient[vertex, c]
            row = rows[vertex, c]
            if g != 0:
                add_scaled(to_kernel[c], g, hidden[row])
                add_scaled(to_hidden[row], g, kernel[c])
    return to_hidden


@jit.kernel()
def _add_rows(total: np.ndarray, places: np.ndarray, rows: np.ndarray, sign: np.float32) -> None:
    for row in range(len(rows)):
        add_scaled(total[places[row]], sign, rows[row])


class PoolOnCpu(mx.autograd.Function):
    """`pool_with_operators` in cache-sized pieces, on all cores."""

    def __init__(self, edges: Edges) -> None:
        super().__init__()
        self.edges = edges
        self.learning = mx.autograd.is_recording()
        self.targets = np.repeat(
            np.arange(len(edges.starts) - 1, dtype=np.int32), np.diff(edges.starts)
        )

    def _share(self, part: int, parts: int) -> np.ndarray:
        """Return the first and the past-the-last vertex of a part with a fair share of edges."""
        return np.searchsorted(
            self.edges.starts, np.array([part, part + 1]) * len(self.targets) // parts
        )

    def _hidden(self, edges: np.ndarray | slice) -> Iterator[np.ndarray]:
        sent, received, *layers = self.arrays
        x = _first_layer(sent, received, self.edges.sources[edges], self.targets[edges])
        yield x
        for kernel, bias in zip(self.transposed, layers[1::2], strict=False):
            x = _add_bias_and_relu(multiply(x, kernel), bias)
            yield x

    def forward(self, *inputs: mx.nd.NDArray) -> mx.nd.NDArray:
        self.arrays = [array.asnumpy() for array in inputs]
        self.transposed = [np.ascontiguousarray(kernel.T) for kernel in self.arrays[2::2]]
        kernel = self.arrays[-1]
        pooled = np.full((len(self.arrays[1]), len(kernel)), -np.inf, np.float32)
        self.winners = np.zeros((len(pooled) * self.learning, len(kernel)), np.int32)

        def work(part: int, parts: int) -> None:
            # Many small runs, taken as cores come free, in case one of them is slowed.
            for begin, end in runs:
                for first in range(begin, end, _CPU_EDGES):
                    piece = slice(first, min(first + _CPU_EDGES, end))
                    *_, hidden = self._hidden(piece)
                    found = (
                        multiply(hidden, self.transposed[-1]),
                        self.targets[piece],
                        pooled,
                    )
                    if self.learning:
                        _keep_winners(*found, first, self.winners)
                    else:
                        _keep_largest(*found)

        runs = iter([self.edges.starts[self._share(run, _RUNS)].tolist() for run in range(_RUNS)])
        with one_blas_thread():
            split_over_cores(work)
        pooled[np.isneginf(pooled)] = np.nan  # No message won, since all were NaN.
        return mx.nd.array(pooled, inputs[0].context)

    def _backward(self, gradient: np.ndarray, vertices: slice, sums: Sequence[np.ndarray]) -> None:
        gradient = gradient[vertices]
        winners = self.winners[vertices]
        layers = self.arrays[2:]
        edges = np.unique(winners[gradient != 0])
        hidden = list(self._hidden(edges))
        rows = np.searchsorted(edges, winners)
        back = _back_through_winners(gradient, rows, hidden[-1], layers[-1], sums[-1])
        for n in reversed(range(len(hidden) - 1)):
            back *= hidden[n + 1] > 0
            sums[2 + 2 * n][:] += multiply(back.T, hidden[n])
            sums[3 + 2 * n][:] += back.sum(axis=0)
            back = multiply(back, layers[2 * n])
        back *= hidden[0] > 0
        _add_rows(sums[0], self.edges.sources[edges], back, np.float32(1))
        _add_rows(sums[1], self.targets[edges], back, np.float32(-1))

    def backward(self, to_pooled: mx.nd.NDArray) -> tuple[mx.nd.NDArray, ...]:
        gradient = to_pooled.asnumpy()
        sums = {}

        def work(part: int, parts: int) -> None:
            sums[part] = list(map(np.zeros_like, self.arrays))
            begin, end = self._share(part, parts)
            for first in range(begin, end, _BACKWARD_VERTICES):
                self._backward(
                    gradient, slice(first, min(first + _BACKWARD_VERTICES, end)), sums[part]
                )

        with one_blas_thread():
            split_over_cores(work)
        by_input = zip(*(sums[part] for part in sorted(sums)), strict=True)
        return tuple(mx.nd.array(sum(parts), to_pooled.context) for parts in by_input)


def pool(edges: Edges, *arrays: mx.nd.NDArray) -> mx.nd.NDArray:
    if runtime.is_gpu(arrays[0].context):
        return pool_with_operators(edges, *arrays)
    return PoolOnCpu(edges)(*arrays)
