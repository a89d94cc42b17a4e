import re

import mxnet as mx
import numpy as np
import pytest
from PIL import Image

from mxrepro.config import load_config
from mxrepro.core.gluon_blocks import shapes_of
from mxrepro.core.model import Step
from mxrepro.models.saliency.inputs import edge_inputs, saliency_inputs
from mxrepro.models.saliency.loss import decoder_losses, encoder_losses
from mxrepro.models.saliency.model import MLMSNet
from mxrepro.models.saliency.network import MutualNetwork
from mxrepro.structures import Sample
from tests.helpers import ROOT, noise, write
from tests.tiny import Started, gluon_recipe

PAPER = load_config("saliency/vgg16_duts")
TRAINED = ROOT / "tests/cli/format1/saliency.params"
EARLY_VGG, EDGE_READERS = r"backbone\.conv[123]", r"edges\.\d\.(readers|head)"
FIRST_STUDENTS = r"students\.\d\.0\.(first|second|fed)"


@pytest.fixture
def start(generated, tmp_path):
    def started(**changes):
        """Positive biases keep every ReLU of so narrow a network alive."""
        run = Started(
            gluon_recipe(
                tmp_path,
                generated,
                "saliency",
                network__WIDTH=4,
                network__CHANNELS=[12] * 6,
                **changes,
            )
        )
        for key, value in run.weights.arrays.items():
            value += 0.5 * key.endswith("bias")
        return run

    return started


def matching(run, *patterns):
    return {key[4:] for key in run.weights.arrays if re.match("|".join(patterns), key[4:])}


@pytest.mark.parametrize(
    ("weights", "layers"),
    [
        ([1, 0, 0], ["backbone", "students", EDGE_READERS]),
        ([0, 1, 0], [EARLY_VGG, "edge"]),
        ([0, 0, 1], ["backbone", "students", EDGE_READERS]),
    ],
)
def test_each_encoder_loss_reaches_its_layers_and_no_others(start, weights, layers):
    run = start(TRAIN__LOSS_WEIGHTS=weights)
    gradients = run.learner().gradients([run.shard()])
    assert {name for name, value in gradients.items() if value.asnumpy().any()} == matching(
        run, *layers
    )


STAGES = [["backbone", "students", "edge"], ["decoder"], ["backbone", FIRST_STUDENTS, EDGE_READERS]]


def test_the_decoders_loss_reaches_its_layers_and_no_others(start):
    run = start()
    whole = mx.sym.Group(MutualNetwork(run.model.cfg).decoder_maps(mx.sym.var("data")))
    assert len(whole.list_inputs()) - 1 == len(matching(run, *STAGES[1], *STAGES[2]))
    for stage in (1, 2):
        gradients = run.learner().gradients([run.shard(epoch=stage)])
        reached = {name for name, value in gradients.items() if value.asnumpy().any()}
        assert reached == {name for name in matching(run, *STAGES[stage]) if "running" not in name}


def test_each_stage_changes_its_layers_and_no_others(start):
    """With weight decay, and after momentum has built up, in two cycles."""
    run = start(TRAIN__wd=0.005)
    learner = run.learner()
    for epoch in range(6):
        before = learner.weights()
        learner.step([run.shard(epoch=epoch)], 1e-3)
        changed = {
            key[4:] for key, value in learner.weights().items() if (value != before[key]).any()
        }
        assert changed == matching(run, *STAGES[epoch % 3])


def test_joint_training_changes_all_layers_on_the_stages_losses(start):
    staged, joint = (start(TRAIN__DROPOUT=0, TRAIN__JOINT=joint) for joint in (False, True))
    shard = joint.shard(epoch=1)
    assert (len(shard["data"]), len(shard["edge_data"])) == (2, 1)
    apart = staged.learner()
    for stage in (0, 1):
        apart.gradients([shard | {"phase": np.array(stage)}])
    learner = joint.learner()
    before = learner.weights()
    learner.step([shard], 1e-3)
    assert learner.metrics() == pytest.approx(apart.metrics(), rel=1e-5)
    assert all((value != before[key]).any() for key, value in learner.weights().items())


def test_a_resnet_gives_maps_of_half_the_size():
    network = MutualNetwork(MLMSNet(load_config("saliency/resnet34_duts_cpu")).cfg)
    maps = mx.sym.Group(network.all_maps(mx.sym.var("data")))
    sides = [shape[-1] for shape in maps.infer_shape(data=(1, 3, 256, 256))[1]]
    assert sides == [128, 64, 32, 16, 8, 4, 8, 16, 32, 64, 128]


def test_the_iou_loss_by_hand():
    """Every probability is 1/2. Of n pixels, the mask has n in one image and none in the other."""
    sides = [2, 4, 8, 16, 32]
    masks = np.stack([np.ones((1, 32, 32), "f"), np.zeros((1, 32, 32), "f")])
    losses = decoder_losses([mx.nd.zeros((2, 1, n, n)) for n in sides], {"mask": masks}, 3)

    def mean_loss(n):
        return 1 - ((n / 2 + 1) / (n + 1) + 1 / (n / 2 + 1)) / 2

    expected = 3 * (0.5 * mean_loss(4) + 0.5 * mean_loss(64) + mean_loss(1024))
    assert losses["IoULoss"].asscalar() == pytest.approx(expected, rel=1e-5)


def test_the_students_differ_and_mimicry_draws_them_together(start):
    run = start(TRAIN__LOSS_WEIGHTS=[0, 0, 1], TRAIN__DROPOUT=0)
    for block in range(6):
        kernels = {
            run.weights.arrays[f"arg:students.{block}.{n}.first.weight"].tobytes() for n in range(3)
        }
        assert len(kernels) == 3
    learner, shard, gaps = run.learner(), run.shard(), []
    for _ in range(12):
        learner.reset_metrics()
        learner.step([shard], 0.003)
        gaps.append(learner.metrics()["MimicryLoss"])
    assert 0 < gaps[-1] < gaps[0] / 2


@pytest.mark.parametrize(
    ("key", "value", "gone"),
    [
        ("network__STUDENTS", 1, {"MimicryLoss"}),
        ("network__EDGES", False, {"EdgeLoss", "edges", "edge_data"}),
        ("network__CONTOURS", False, {"contour"}),
    ],
)
def test_each_addition_switches_off_alone(start, key, value, gone):
    def parts(run):
        learner, shard = run.learner(), run.shard()
        learner.step([shard], 1e-3)
        return {*shard, *learner.metrics()}

    assert parts(start()) - parts(start(**{key: value})) == gone


def softplus(x):
    return np.log1p(np.exp(x))


def test_the_losses_by_hand():
    """Every logit is 1, or 0 and 2 for the other students: BCE is softplus(z) - z × the target."""
    dot = np.zeros((1, 1, 32, 32), "f")
    dot[..., 0, 0] = 1
    shard = {"mask": np.full_like(dot, 0.5), "contour": dot, "edges": dot}

    def maps(sides, logits=(1,)):
        return [mx.nd.array(np.ones((1, 1, n, n)) * np.reshape(logits, (-1, 1, 1))) for n in sides]

    (loss,) = decoder_losses(maps([2, 4, 8, 16, 32]), shard).values()
    assert loss.asscalar() == pytest.approx(3 * softplus(1) - 0.5 * (1 + 1 / 16 + 1 / 256) - 0.5)
    losses = encoder_losses(
        maps([32, 16, 8, 4, 2, 1], (0, 1, 2)), maps([32, 16, 8, 32]), shard, [0.7, 0.2, 0.1]
    )
    thin, p = 1 / 1024 + 1 / 256 + 1 / 64, 1 / (1 + np.exp([0, -1, -2]))
    assert {name: loss.asscalar() for name, loss in losses.items()} == pytest.approx(
        {
            "StudentLoss": 0.7
            * (1.5 * softplus(np.arange(3)).sum() - 3 * (0.2 * thin + 0.9 * 0.5)),
            "EdgeLoss": 0.2 * (6 * softplus(1) - thin - 3 / 1024),
            "MimicryLoss": 0.1 * 6 * ((p - np.roll(p, 1)) ** 2).sum(),
        },
        rel=1e-5,
    )


def test_the_papers_shapes():
    network, data = MutualNetwork(MLMSNet(PAPER).cfg), mx.sym.var("data")

    def sides(graph):
        return [
            shape[1:3] for shape in mx.sym.Group(graph(data)).infer_shape(data=(1, 3, 256, 256))[1]
        ]

    assert sides(network.student_maps) == [(3, 256 >> n) for n in range(6)]
    assert sides(network.edge_maps) == [(1, 256), (1, 128), (1, 64), (1, 256)]
    assert sides(network.decoder_maps) == [(1, 16 << n) for n in range(5)]
    expected = {
        "students.2.1.second": (248, 256, 5, 5),
        "students.2.1.fed": (8, 257, 1, 1),
        "students.5.0.first": (512, 512, 7, 7),
        "edges.2.head": (1, 63, 1, 1),
        "decoder.ups.1.1": (1024, 256, 4, 4),
        "decoder.ups.3.1": (512, 128, 4, 4),
        "decoder.heads.4": (1, 256, 1, 1),
    }
    assert {name: shapes_of(network)[f"arg:{name}.weight"] for name in expected} == expected
    assert [MLMSNet(PAPER).stage(epoch) for epoch in (0, 9, 10, 19, 20, 29, 30)] == [
        0,
        0,
        1,
        1,
        2,
        2,
        0,
    ]


def test_contours_outline_the_mask_and_thin_edges_survive():
    cfg, mask = load_config("saliency/demo", {"TRAIN.FLIP": False}), np.zeros((256, 256), np.uint8)
    mask[64:192, 64:128] = 255
    found = saliency_inputs(Sample("a", noise(256, 256), mask), cfg, np.random.RandomState(0))
    y, x = np.nonzero(found["contour"][0])
    assert found["mask"].sum() == 32 * 16 and 90 <= len(x) <= 100
    assert (np.isin(y, (15, 16, 47, 48)) | np.isin(x, (15, 16, 31, 32))).all()
    lines = edge_inputs(
        Sample("a", noise(256, 256), 255 * np.eye(256, dtype=np.uint8)),
        cfg,
        np.random.RandomState(0),
    )
    assert np.array_equal(lines["edges"][0], np.eye(64))


def test_the_smaller_edge_set_is_cycled(start):
    run = start(TRAIN__FLIP=False)
    shard = run.model.train_inputs(run.entries, Step(), np.random.RandomState(0))
    first, second, *rest = (picture.tobytes() for picture in shard["edge_data"])
    assert first != second and rest == [first, second] * 2


def test_inference_drops_the_spare_students_and_side_heads(start):
    run = start()
    used = run.model.runner(mx.cpu(), run.weights)._replica.params.keys()
    assert used == matching(run, *STAGES[2], r"decoder\.(ups|heads\.4)")


def test_predict_writes_maps_that_score_and_a_cutout(run, tmp_path):
    photo, out = write(tmp_path / "photos/a.png", noise()), tmp_path / "photos/out"
    for _ in range(2):  # Its own maps are no inputs the second time.
        assert (
            run(
                "predict", "--model", TRAINED, "--out", out, "--maps", "--cutout", photo.parent
            ).status
            == 0
        )
    pictures = {path.stem: np.array(Image.open(path)) for path in out.glob("*.png")}
    assert {name: one.shape[:2] for name, one in pictures.items()} == dict.fromkeys(
        ["a", "a_contour", "a_edges", "a_cutout"], (40, 60)
    )
    assert np.array_equal(pictures["a_cutout"], np.dstack([noise(), pictures["a"]]))
    masks = write(tmp_path / "masks/a.png", np.eye(40, 60, dtype=np.uint8) * 255).parent
    assert "max_f" in run("score", "saliency", "--truth", masks, "--results", out).out
    run("predict", "--model", TRAINED, "--out", masks, photo).fails_with("overwritten")
    run("predict", "--model", TRAINED, "--out", photo.parent, photo).fails_with("holds the inputs")
