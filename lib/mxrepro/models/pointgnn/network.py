"""Point-GNN's layers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from types import ModuleType
from typing import TypeAlias

import mxnet as mx
from easydict import EasyDict
from mxnet.gluon import Block, nn
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol

from mxrepro.models.pointgnn import pooling
from mxrepro.models.pointgnn.graph import Edges
from mxrepro.models.pointgnn.table_pooling import pool_by_tables
from mxrepro.models.pointgnn.tables import centred
from mxrepro.structures import Arrays

HEAD_WIDTH = 64
Tensor: TypeAlias = NDArray | Symbol
Pool = Callable[..., Tensor]


def _module(x: Tensor) -> ModuleType:
    return mx.sym if isinstance(x, Symbol) else mx.nd


def _mlp(widths: Sequence[int], linear_end: bool) -> nn.Sequential:
    """`widths` begins with the input's."""
    mlp = nn.Sequential()
    for number, (inputs, outputs) in enumerate(pairwise(widths), 2):
        linear = linear_end and number == len(widths)
        mlp.add(nn.Dense(outputs, None if linear else "relu", in_units=inputs))
    return mlp


def _largest_message(mlp: nn.Sequential, pool: Pool, senders: Tensor, centres: Tensor) -> Tensor:
    """Return the maximum of `mlp([features, sender - centre])`; `senders` ends in x, y, z."""
    F = _module(senders)
    own = (p for layer in mlp for p in (layer.weight, layer.bias))
    kernel, bias, *layers, last = (p.var() if F is mx.sym else p.data(senders.context) for p in own)
    sent = F.FullyConnected(senders, kernel, bias, num_hidden=mlp[0].weight.shape[0])
    received = F.dot(centres, kernel.slice_axis(axis=1, begin=-3, end=None), transpose_b=True)
    return F.broadcast_add(pool(sent, received, *layers), last).relu()


class Round(Block):
    """One round of message passing, with its own weights."""

    def __init__(self, width: int, registers: bool) -> None:
        super().__init__()
        self.offset = _mlp([width, HEAD_WIDTH, 3], True) if registers else None
        self.edge = _mlp([width + 3, width, width], False)
        self.update = _mlp([width, width, width], True)

    def forward(self, state: Tensor, xyz: Tensor, pool: Pool) -> Tensor:
        # Parity (Point-GNN gnn.py): edges lose the offset, where the paper adds it.
        centres = xyz + self.offset(state) if self.offset else xyz
        return state + self.update(
            _largest_message(self.edge, pool, _module(xyz).concat(state, xyz), centres)
        )


class PointGNNNetwork(Block):
    """Maps a graph to (V, M) logits and (V, M, 7) box codes.

    The M classes are background, each type from the side and from the front, and other objects.
    """

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__()
        network = cfg.network
        width = cfg.network.STATE
        count = 2 * len(cfg.dataset.classes) + 2
        self.point = _mlp([4, *network.POINT_MLP], False)
        self.state = _mlp([network.POINT_MLP[-1], width, width], False)
        self.rounds = nn.Sequential()
        self.boxes = nn.Sequential()
        self.rounds.add(*(Round(width, network.AUTO_REGISTRATION) for _ in range(network.ROUNDS)))
        self.classes = _mlp([width, HEAD_WIDTH, count], True)
        self.boxes.add(*(_mlp([width, HEAD_WIDTH, HEAD_WIDTH, 7], True) for _ in range(count)))

    def forward(self, graph: Arrays, device: mx.Context) -> tuple[NDArray, NDArray]:
        points, xyz = (mx.nd.array(x, device) for x in centred(graph).values())
        return self._outputs(points, xyz, lambda kind: partial(pooling.pool, Edges.of(graph, kind)))

    def symbols(self) -> tuple[Symbol, Symbol]:
        """Return the same outputs, of the inputs that `tables` makes."""
        tables = {
            kind: [mx.sym.var(f"{kind}_{name}") for name in ("sources", "targets", "rows")]
            for kind in ("point", "vertex")
        }
        points = mx.sym.var("points")
        xyz = mx.sym.var("vertices")
        return self._outputs(points, xyz, lambda kind: partial(pool_by_tables, *tables[kind]))

    def _outputs(
        self, points: Tensor, xyz: Tensor, pools: Callable[[str], Pool]
    ) -> tuple[Tensor, Tensor]:
        state = self.state(_largest_message(self.point, pools("point"), points, xyz))
        for one in self.rounds:
            state = one(state, xyz, pools("vertex"))
        codes = _module(xyz).stack(*(head(state) for head in self.boxes), axis=1)
        return self.classes(state), codes
