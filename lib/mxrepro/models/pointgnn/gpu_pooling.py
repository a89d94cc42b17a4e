"""`pooling.pool` in MXNet's own operators, for a GPU.

Vertices of similar degree form a group, in which each repeats an edge up to the largest degree.
Every group has about as many edges as the next, so that all reuse the same buffers.
"""

from collections.abc import Iterator
from functools import lru_cache, partial

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol

from mxrepro.core.device_arrays import upload
from mxrepro.models.pointgnn.graph import Edges
from mxrepro.speed.tracing import Traced

GROUP_EDGES = 1 << 16


def take_rows(table: NDArray, rows: np.ndarray) -> NDArray:
    """Return `table[rows]`. A GPU would add up the gradient of `take` one row after another."""
    return mx.nd.Embedding(upload(rows, table.context, np.int32), table, *table.shape)


def _pool_group(
    sent_shape: tuple[int, int],
    received_shape: tuple[int, int],
    sources: Symbol,
    targets: Symbol,
    sent: Symbol,
    received: Symbol,
    *layers: Symbol,
) -> Symbol:
    """Return the (G, out) largest messages from (G, D) `sources` to (G, 1) `targets`."""
    senders = mx.sym.Embedding(sources, sent, *sent_shape)
    receivers = mx.sym.Embedding(targets, received, *received_shape)
    x = mx.sym.broadcast_sub(senders, receivers).relu()
    for kernel, bias in zip(layers[:-1:2], layers[1::2], strict=True):
        x = mx.sym.broadcast_add(mx.sym.dot(x, kernel, transpose_b=True), bias).relu()
    x = mx.sym.dot(x, layers[-1], transpose_b=True)
    return x.pick(mx.sym.BlockGrad(x.argmax(axis=1)), axis=1)


@lru_cache(maxsize=64)
def _group_graph(sent_shape: tuple, received_shape: tuple, layer_count: int) -> Traced:
    """As one graph, a group frees its messages before the next is started."""
    return Traced(partial(_pool_group, sent_shape, received_shape), 4 + layer_count)


def _padded(table: NDArray) -> NDArray:
    """Add rows up to a power of two, since a graph's `Embedding` is made for one count of rows."""
    rows, width = table.shape
    missing = (1 << rows.bit_length()) - rows
    return mx.nd.concat(table, mx.nd.zeros((missing, width), table.context), dim=0)


def _groups(edges: Edges, order: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (G, D) sources and (G, 1) targets. The last group repeats its last vertex."""
    degrees = np.diff(edges.starts)
    done = 0
    while done < len(order):
        most = degrees[order[done]]
        count = max(GROUP_EDGES // most, 1)
        targets = order.take(np.arange(done, done + count), mode="clip")[:, None]
        own_edges = edges.starts[targets] + np.minimum(np.arange(most), degrees[targets] - 1)
        yield edges.sources[own_edges], targets
        done += count


def pool_with_operators(
    edges: Edges, sent: NDArray, received: NDArray, *layers: NDArray
) -> NDArray:
    """`layers` alternates (out, in) kernels and biases, and ends in a kernel."""
    sent = _padded(sent)
    received = _padded(received)
    pool_group = _group_graph(sent.shape, received.shape, len(layers))
    order = np.argsort(-np.diff(edges.starts), kind="stable")
    pooled = []
    for group in _groups(edges, order):
        sources, targets = (upload(indices, sent.context, np.int32) for indices in group)
        pooled += pool_group(sources, targets, sent, received, *layers)
    return take_rows(mx.nd.concat(*pooled, dim=0), np.argsort(order))
