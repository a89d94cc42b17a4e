import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxrepro.api import Predictor
from mxrepro.bbox.box3d import box_corners, inside, paired_iou
from mxrepro.config import load_config
from mxrepro.dataset.kitti import Kitti
from mxrepro.errors import DataError
from mxrepro.models.pointgnn import gpu_pooling, graph, pooling
from mxrepro.models.pointgnn.augment import augmented
from mxrepro.models.pointgnn.merging import Candidates, filled_shares, merge
from mxrepro.models.pointgnn.model import PointGNN
from mxrepro.models.pointgnn.targets import BoxCoder
from tests.helpers import ROOT, write
from tests.tiny import Started, gluon_recipe

CFG = load_config("pointgnn/car_auto_T1")
TRAINED = ROOT / "tests/cli/format1/pointgnn.params"
seeds = st.integers(0, 999)
both_paths = pytest.mark.parametrize("pool", [pooling.pool, pooling.pool_with_operators])


def plain_pooling(edges, sent, received, *layers):
    pooled = []
    for vertex, own in enumerate(np.split(edges.sources, edges.starts[1:-1])):
        x = np.maximum(sent[own] - received[vertex], 0)
        for kernel, bias in zip(layers[:-1:2], layers[1::2], strict=True):
            x = np.maximum(x @ kernel.T + bias, 0)
        pooled.append((x @ layers[-1].T).max(axis=0))
    return np.array(pooled)


@both_paths
@pytest.mark.parametrize("shapes", [[(7, 5)], [(6, 5), (6,), (19, 6), (19,), (7, 19)]])
def test_pooling_and_its_gradient_with_ties(pool, shapes, monkeypatch):
    """Senders are drawn with repeats, so that many maxima are shared by several edges."""
    for name in ("_CPU_EDGES", "_BACKWARD_VERTICES"):
        monkeypatch.setattr(pooling, name, 7)
    monkeypatch.setattr(gpu_pooling, "GROUP_EDGES", 7)
    rng = np.random.RandomState(0)
    starts = np.r_[0, rng.randint(1, 14, 150).cumsum()]
    edges = graph.Edges(starts, rng.randint(0, 6, starts[-1]).astype(np.int32))
    arrays = [rng.randn(*shape).astype("f").astype(float) for shape in [(6, 5), (150, 5), *shapes]]
    inputs, weights = [mx.nd.array(array) for array in arrays], rng.randn(150, 7)
    expected = plain_pooling(edges, *arrays)
    np.testing.assert_allclose(pool(edges, *inputs).asnumpy(), expected, 1e-5, 1e-4)
    for array in inputs:
        array.attach_grad()
    with mx.autograd.record():
        pooled = pool(edges, *inputs)
    pooled.backward(mx.nd.array(weights))
    np.testing.assert_allclose(pooled.asnumpy(), expected, 1e-5, 1e-4)
    for number, array in enumerate(inputs):
        for _ in range(3):
            way = 1e-8 * rng.randn(*array.shape)
            moved = plain_pooling(
                edges, *arrays[:number], arrays[number] + way, *arrays[number + 1 :]
            )
            change = ((moved - expected) * weights).sum()
            assert (array.grad.asnumpy() * way).sum() == pytest.approx(change, rel=1e-3)


def plain_loss(w, shard, train):
    """The whole network and its loss in float64, edge by edge, as the paper has them."""

    def mlp(name, x, linear_end=False):
        count = sum(key.startswith(f"{name}.") for key in w) // 2
        for n in range(count):
            x = x @ w[f"{name}.{n}.weight"].T + w[f"{name}.{n}.bias"]
            x = x if linear_end and n == count - 1 else np.maximum(x, 0)
        return x

    def largest(name, kind, features, senders, centres):
        starts, j = graph.Edges.of(shard, kind)
        i = np.repeat(np.arange(len(centres)), np.diff(starts))
        return np.maximum.reduceat(
            mlp(name, np.c_[features[j], senders[j] - centres[i]]), starts[:-1]
        )

    points, xyz, labels = (
        shard["points"].astype(float),
        shard["vertices"].astype(float),
        shard["labels"],
    )
    state = mlp("state", largest("point", "point", points[:, 3:], points[:, :3], xyz))
    for name in ("rounds.0", "rounds.1"):
        centres = xyz + mlp(f"{name}.offset", state, True)
        state = state + mlp(
            f"{name}.update", largest(f"{name}.edge", "vertex", state, xyz, centres), True
        )
    logits = mlp("classes", state, True)
    entropy = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(labels)), labels]
    errors = np.abs(
        np.vstack([(mlp(f"boxes.{k}", state, True) - shard["codes"])[labels == k] for k in (1, 2)])
    )
    huber = np.where(errors < 1, errors**2 / 2, errors - 0.5).mean()
    kernels = sum(np.abs(value).sum() for key, value in w.items() if key.endswith("weight"))
    return train.CLS_WEIGHT * entropy.mean() + train.LOC_WEIGHT * huber + train.L1 * kernels


@both_paths
def test_every_gradient_matches_finite_differences(pool, generated, tmp_path, monkeypatch):
    """Every point is there twice, and so are some vertices: all maxima are ties."""
    monkeypatch.setattr(pooling, "pool", pool)
    started, rng = (
        Started(gluon_recipe(tmp_path, generated, "pointgnn", TRAIN__L1=1e-3)),
        np.random.RandomState(0),
    )
    for value in started.weights.arrays.values():
        value += 0.1 * rng.randn(*value.shape)
    model, scan = started.model, started.entries[0].imdb[0]
    points, chosen = np.tile(scan.points[::4], (2, 1)), np.r_[0:400:3, 0:400:9]
    shard = graph.build_graph(points, chosen, model.cfg, "twice")
    shard |= model.coder.targets(shard["vertices"], scan.truth.names, scan.truth.boxes)
    learner, w = (
        started.learner(),
        {k[4:]: v.astype(float) for k, v in started.weights.arrays.items()},
    )
    gradients, loss = learner.gradients([shard]), plain_loss(w, shard, model.cfg.TRAIN)
    assert (
        sum(learner.metrics().values()) == pytest.approx(loss, rel=1e-5)
        and gradients.keys() == w.keys()
    )
    for name, gradient in gradients.items():
        way = rng.randn(*gradient.shape)
        slope = (plain_loss(w | {name: w[name] + 1e-8 * way}, shard, model.cfg.TRAIN) - loss) / 1e-8
        assert (gradient.asnumpy() * way).sum() == pytest.approx(slope, rel=1e-3, abs=1e-5), name


@given(seeds, st.integers(1, 60), st.floats(0.1, 3))
def test_the_radius_graph_against_all_distances(seed, count, radius):
    xyz = np.random.RandomState(seed).uniform(0, 4, (count, 3))
    edges = graph.radius_edges(xyz, xyz[::2], radius, "cloud")
    near = np.linalg.norm(xyz[::2, None] - xyz, axis=2) <= radius
    own = [set(row) for row in np.split(edges.sources, edges.starts[1:-1])]
    assert own == [set(np.flatnonzero(row)) for row in near]
    starts, sources = graph.thinned(edges, 3, np.random.RandomState(seed))
    for whole, kept in zip(own, np.split(sources, starts[1:-1]), strict=True):
        assert set(kept) <= whole and len(set(kept)) == len(kept) == min(len(whole), 3)


def test_a_voxel_of_two_points_takes_the_earlier():
    xyz = np.array([[9, 0, 0], [0.1, 0, 0], [0, 0, 0], [5, 0, 0], [5.1, 0, 0], [5.3, 0, 0]], "f")
    assert sorted(graph.central_vertices(xyz, 1)) == [0, 1, 4]


@given(seeds, st.floats(-7, 7))
def test_codes_give_back_their_box(seed, heading):
    coder, rng = BoxCoder(["Car", "Tram"], [4, 1.5, 1.6, 15, 3, 2]), np.random.RandomState(seed)
    box = np.r_[rng.uniform(-9, 9, 3), rng.uniform(1, 5, 3), heading]
    vertices = np.array([box[:3] - (0.1, 0.2, 0.1), box[:3] + np.array([0, 0.1, 0])])
    targets = coder.targets(vertices, ["TRAM"], box[None])
    assert targets["labels"][0] in (3, 4) and targets["labels"][1] == 0
    assert abs(targets["codes"][0, 6]) <= 1
    (found,) = coder.decode(vertices[:1], targets["labels"][:1], targets["codes"][:1])
    np.testing.assert_allclose([*found[:6], np.sin(found[6] - heading)], [*box[:6], 0], 0, 1e-5)
    assert coder.targets(vertices, ["Tram", "Van"], np.array([box, box]))["labels"][0] == 5


@pytest.mark.parametrize("seed", range(6))
def test_augmentation_keeps_each_objects_points_in_its_box(generated, seed):
    scan = Kitti(generated / "pointgnn", "train")[seed]
    points, boxes = augmented(scan.points, scan.truth.boxes, CFG.TRAIN, np.random.RandomState(seed))
    for before, now in zip(scan.truth.boxes, boxes, strict=True):
        own = inside(scan.points[:, :3], before, 1.09)
        assert own.any() and inside(points[own, :3], now, 1.1).all()
        assert abs(np.hypot(*before[0:3:2]) - np.hypot(*now[0:3:2])) > 1e-3
    assert (paired_iou(box_corners(boxes), box_corners(np.roll(boxes, 1, axis=0)))[1] < 0.01).all()


def test_merging_by_hand():
    boxes = np.array([[x, 0, 0, 4, 1, 1, 0] for x in (0, 1, 2, 9, 0)], float)
    merged = merge(
        Candidates(boxes, np.array([0, 0, 0, 0, 1]), np.array([0.9, 0.5, 0.4, 0.6, 0.3])), CFG.TEST
    )
    assert merged.boxes[:, 0].tolist() == [1, 9, 0] and merged.kinds.tolist() == [0, 0, 1]
    assert merged.scores == pytest.approx([0.9 + 0.5 * 1 + 0.4 * 3 / 5, 0.6, 0.3])
    vertices = np.array([[0, -0.25, -0.25], [2, -0.75, 0.25], [3.5, -0.5, 0]])
    assert filled_shares(merged.boxes[:2], vertices) == pytest.approx([1 / 8, 0])


def test_other_classes_take_their_sizes_from_the_data(shared):
    cfg = load_config("pointgnn/car_quick", {"dataset.classes": ["truck", "Car"]})
    model = PointGNN(cfg, [Kitti(shared / "kitti", "subval")])
    assert model.cfg.network.BOX_SIZES == [12.34, 2.85, 2.63, 3.88, 1.5, 1.63]


def test_empty_and_bad_scans_in_one_folder(run, tmp_path):
    nan = np.array([[1, 2, 3, 0], [np.nan, 0, 0, 0]], "f").tobytes()
    contents = {
        "a": b"",
        "b": bytes(17),
        "c": nan,
        "d": np.full(4, 200, "f").tobytes(),
        "e": bytes(16),
    }
    for name, content in contents.items():
        write(tmp_path / f"in/{name}.bin", content)
    result = run("predict", "--model", TRAINED, "--out", tmp_path / "out", tmp_path / "in")
    result.fails_with("b.bin", "17 bytes", "2 more")
    lines = (tmp_path / "out/predictions.jsonl").read_text().splitlines()
    assert '"detections": []' in lines[0] and (tmp_path / "out/a.txt").read_text() == ""
    assert "NaN" in lines[2] and "reflectance" in lines[3] and "detections" in lines[4]


@pytest.mark.parametrize("limit", ["MAX_EDGES", "MAX_VERTICES"])
def test_a_graph_past_a_limit_is_refused(generated, tmp_path, monkeypatch, limit):
    started = Started(gluon_recipe(tmp_path, generated, "pointgnn"))
    monkeypatch.setattr(graph, limit, 50)
    with pytest.raises(DataError, match=r"000000.bin: its graph .*limit.* 50\b"):
        Predictor(started.model.cfg, started.weights).predict(started.entries[0].imdb.source(0))


def test_predict_never_overwrites_labels(run, tmp_path):
    scan, labels = (
        write(tmp_path / "velodyne/7.bin", b""),
        write(tmp_path / "label_2/7.txt", "mine"),
    )
    other = write(tmp_path / "velodyne/8.bin", b"")
    assert run("predict", "--model", TRAINED, "--out", labels.parent, other).status == 0
    run("predict", "--model", TRAINED, "--out", labels.parent, scan).fails_with(
        labels, "overwritten"
    )
    assert labels.read_text() == "mine"
    for _ in range(2):
        assert run("predict", "--model", TRAINED, "--out", tmp_path / "out", scan).status == 0
