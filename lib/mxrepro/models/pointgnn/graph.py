"""From a cloud to its vertices and edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from easydict import EasyDict
from scipy.spatial import cKDTree

from mxrepro.errors import DataError
from mxrepro.structures import Arrays
from mxrepro.utils.parallel import prefetch

MAX_VERTICES = 200_000
MAX_EDGES = 50_000_000
_PAIRS_AT_ONCE = 2_000_000


class Edges(NamedTuple):
    """Vertex i receives from `sources[starts[i] : starts[i + 1]]`, which is never empty."""

    starts: np.ndarray
    sources: np.ndarray

    @classmethod
    def of(cls, graph: Arrays, kind: str) -> "Edges":
        """Return a graph's `point` or `vertex` edges."""
        return cls(np.r_[0, graph[f"{kind}_degrees"].cumsum()], graph[f"{kind}_sources"])


def _voxels(xyz: np.ndarray, origin: np.ndarray, side: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each voxel's first point, and each point's voxel."""
    cells = ((xyz - origin) // side).astype(np.int64)
    keys = np.ravel_multi_index(tuple(cells.T), cells.max(axis=0) + 1)
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def central_vertices(xyz: np.ndarray, side: float) -> np.ndarray:
    """Return the point nearest each voxel's centroid; of two equally near, the earlier."""
    xyz = xyz.astype(float)
    voxel = _voxels(xyz, xyz.min(axis=0) - side / 2, side)[1]
    centroids = np.column_stack([np.bincount(voxel, axis) / np.bincount(voxel) for axis in xyz.T])
    distances, points = cKDTree(xyz, balanced_tree=False).query(centroids, k=2)
    return np.where(distances[:, 1] - distances[:, 0] < 1e-9, points.min(axis=1), points[:, 0])


def random_vertices(xyz: np.ndarray, side: float, rng: np.random.RandomState) -> np.ndarray:
    order = rng.permutation(len(xyz))
    return order[_voxels(xyz[order], xyz.min(axis=0) - rng.uniform(0, side, 3), side)[0]]


def radius_edges(senders: np.ndarray, vertices: np.ndarray, radius: float, name: str) -> Edges:
    """Join each vertex to all `senders` within `radius`."""
    tree = cKDTree(senders, balanced_tree=False)
    degrees = [np.zeros(1, int)]
    sources = []
    done = 0
    count = max(_PAIRS_AT_ONCE // len(senders), 1)
    total = 0
    # In pieces that grow with what they find, so that too dense a cloud is refused early.
    while done < len(vertices):
        piece = cKDTree(vertices[done : done + count], balanced_tree=False)
        pairs = piece.sparse_distance_matrix(tree, radius, output_type="ndarray")
        total += len(pairs)
        if total > MAX_EDGES:
            raise DataError(
                f"{name}: its graph passes the limit of {MAX_EDGES:,} edges within {radius:g} m; "
                "thin or crop the cloud, or raise TEST.VOXEL and TRAIN.VOXEL"
            )
        receivers = pairs["i"].astype(np.uint16)  # NumPy sorts 16 bits in linear time.
        degrees.append(np.bincount(receivers, minlength=piece.n))
        sources.append(pairs["j"].astype(np.int32)[np.argsort(receivers, kind="stable")])
        done += count
        count = int(np.clip(_PAIRS_AT_ONCE // degrees[-1].max(), 1, min(4 * count, 4096)))
    return Edges(np.concatenate(degrees).cumsum(), np.concatenate(sources))


def thinned(edges: Edges, most: int, rng: np.random.RandomState) -> Edges:
    """Keep a random `most` of each vertex's edges."""
    degrees = np.diff(edges.starts)
    keep = np.ones(len(edges.sources), bool)
    for vertex in np.flatnonzero(degrees > most):
        keep[edges.starts[vertex] + rng.permutation(degrees[vertex])[most:]] = False
    return Edges(np.r_[0, degrees.clip(max=most).cumsum()], edges.sources[keep])


def build_graph(
    points: np.ndarray,
    chosen: np.ndarray,
    cfg: EasyDict,
    name: str,
    rng: np.random.RandomState | None = None,
) -> Arrays:
    """Return the graph on the `chosen` of (N, 4) points. An `rng` thins it for training."""
    if len(chosen) > MAX_VERTICES:
        raise DataError(
            f"{name}: its graph has {len(chosen):,} vertices, and the limit is {MAX_VERTICES:,}; "
            "crop the cloud, or raise TEST.VOXEL and TRAIN.VOXEL"
        )
    points = points.astype(np.float32)
    network = cfg.network
    vertices = points[chosen, :3]
    jobs = {"point": (points[:, :3], vertices, network.POINT_RADIUS, name)}
    if network.ROUNDS:
        jobs["vertex"] = vertices, vertices, network.RADIUS, name
    edges = dict(zip(jobs, prefetch(lambda job: radius_edges(*job), jobs.values()), strict=True))
    if network.ROUNDS and rng and cfg.TRAIN.NEIGHBOURS:
        edges["vertex"] = thinned(edges["vertex"], cfg.TRAIN.NEIGHBOURS, rng)
    graph = {"points": points, "vertices": vertices}
    for kind, (starts, sources) in edges.items():
        graph |= {f"{kind}_degrees": np.diff(starts), f"{kind}_sources": sources}
    return graph


def joined(graphs: Sequence[Arrays]) -> Arrays:
    """Return several graphs as one with no edge between them. Other arrays are joined too."""
    whole = {}
    for name in graphs[0] if graphs else ():
        parts = [graph[name] for graph in graphs]
        if senders := {"point_sources": "points", "vertex_sources": "vertices"}.get(name):
            offsets = np.cumsum([0, *(len(graph[senders]) for graph in graphs)]).tolist()
            parts = [part + offset for part, offset in zip(parts, offsets, strict=False)]
        whole[name] = np.concatenate(parts)
    return whole
