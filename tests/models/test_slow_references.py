"""PixelLink and MLMSNet on generated cases, against their methods written as plain loops."""

from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mxrepro.checkpoint.file import Checkpoint
from mxrepro.config import load_config
from mxrepro.core.gluon_blocks import shapes_of
from mxrepro.core.symbol_backend import SymbolRunner
from mxrepro.models import model_class
from mxrepro.models.pixellink.loss import pixel_link_losses
from mxrepro.models.pixellink.network import PixelLinkNetwork, margins
from mxrepro.models.pixellink.targets import map_targets
from mxrepro.models.saliency.network import MutualNetwork
from mxrepro.structures.text import Words
from tests.slow_layers import conv, pool, random_weights, relu, vgg16

SIDE = 16
STEPS = [(-1, -1), (0, -1), (1, -1), (-1, 0), (1, 0), (-1, 1), (0, 1), (1, 1)]
corners = st.lists(st.integers(0, SIDE - 1), min_size=2, max_size=2).map(sorted)
some_words = st.lists(st.tuples(corners, corners, st.booleans()), max_size=5)


def targets_of(words):
    """Each word is its first and last column, its first and last row, and whether it is ###."""
    quads = [[(x1, y1), (x2, y1), (x2, y2), (x1, y2)] for (x1, x2), (y1, y2), _ in words]
    ignored = np.array([word[2] for word in words], bool)
    return map_targets(Words(np.reshape(quads, (-1, 4, 2)) / SIDE, ignored), SIDE, SIDE)


def slow_targets(words):
    label = np.zeros((SIDE, SIDE), int)
    owners = {}
    for y, x in np.ndindex(SIDE, SIDE):
        around = [
            number
            for number, ((x1, x2), (y1, y2), _) in enumerate(words)
            if x1 <= x <= x2 and y1 <= y <= y2
        ]
        cared_for = [number for number in around if not words[number][2]]
        if len(cared_for) == 1:
            label[y, x] = 1
            owners[y, x] = cared_for[0]
        elif around and not cared_for:
            label[y, x] = -1
    weight = np.zeros((SIDE, SIDE))
    links = np.zeros((8, SIDE, SIDE), bool)
    owned = list(owners.values())
    for (y, x), word in owners.items():
        weight[y, x] = len(owned) / len(set(owned)) / owned.count(word)
        links[:, y, x] = [owners.get((y + dy, x + dx)) == word for dx, dy in STEPS]
    return label, weight, links


@given(some_words)
def test_pixellinks_targets(words):
    label, weight, links = slow_targets(words)
    found = targets_of(words)
    assert (found["pixel_label"] == label).all() and (found["link_label"] == links).all()
    np.testing.assert_allclose(found["pixel_weight"], weight, rtol=1e-6)


def cross_entropy(pair, right):
    return np.log(np.exp(pair).sum()) - pair[int(right)]


@settings(max_examples=15)
@given(some_words, some_words, st.integers(0, 999))
def test_pixellinks_loss(first, second, seed):
    logits = np.random.RandomState(seed).normal(0, 2, (2, 9, 2, SIDE, SIDE)).astype("f")
    pixels = []
    links = {True: [], False: []}
    for image, words in zip(logits.astype(float), (first, second), strict=True):
        label, weight, linked = slow_targets(words)
        negatives = [cross_entropy(image[0, :, y, x], 0) for y, x in np.argwhere(label == 0)]
        pixels += sorted(negatives, reverse=True)[: 3 * (label == 1).sum() or 10_000]
        for y, x in np.argwhere(label == 1):
            pixels.append(weight[y, x] * cross_entropy(image[0, :, y, x], 1))
            for k, right in enumerate(linked[:, y, x]):
                links[right].append((cross_entropy(image[1 + k, :, y, x], right), weight[y, x]))
    expected = [2 * np.mean(pixels) if pixels else 0]
    for terms in (links[True], links[False]):
        expected.append(sum(x * w for x, w in terms) / (sum(w for _, w in terms) or 1))

    each = [targets_of(first), targets_of(second)]
    targets = {name: np.stack([one[name] for one in each]) for name in each[0]}
    train = load_config("pixellink/vgg16_4s_ic15").TRAIN
    found = pixel_link_losses(
        margins(mx.nd.array(logits.reshape(2, 18, SIDE, SIDE))), targets, train
    )
    assert [loss.asscalar() for loss in found.values()] == pytest.approx(expected, rel=1e-4)


def run_graph(cfg, network_class, image):
    """Return random weights, and the outputs of the model's own test runner on (3, H, W)."""
    model = model_class(cfg.symbol)(cfg)
    weights = random_weights(shapes_of(network_class(model.cfg)), seed=0)
    graph = model.graph(Checkpoint(Path("random"), weights, None))
    runner = SymbolRunner.of(graph, mx.cpu(), False, "float32")
    return weights, runner.forward({"data": image[None].astype("f")})


def resize_as_tensorflow(x, height, width):
    for axis, side in ((1, height), (2, width)):
        old = np.arange(x.shape[axis])
        places = np.arange(side) * len(old) / side
        x = np.apply_along_axis(lambda line, p=places, o=old: np.interp(p, o, line), axis, x)
    return x


@pytest.mark.parametrize("stride", [2, 4])
def test_pixellinks_network(stride):
    image = np.random.RandomState(1).normal(0, 1, (3, 120, 136))
    cfg = load_config(f"pixellink/vgg16_{stride}s_ic15", {"network.WIDTH": 3})
    weights, found = run_graph(cfg, PixelLinkNetwork, image)

    maps = [block[-1] for block in vgg16(image, weights)]
    fc6 = relu(conv(pool(maps[4], np.max, 3, 1, margin=1), weights, "fc6", dilation=6))
    taps = {"fc7": relu(conv(fc6, weights, "fc7")), "conv5_3": maps[4], "conv4_3": maps[3]}
    taps |= {"conv3_3": maps[2], "conv2_2": maps[1]} if stride == 2 else {"conv3_3": maps[2]}
    total = np.zeros((18, 1, 1))
    for name, x in taps.items():
        scores = np.vstack([conv(x, weights, f"pixel_{kind}_{name}") for kind in ("cls", "link")])
        total = scores + resize_as_tensorflow(total, *x.shape[1:])
    expected = 1 / (1 + np.exp(total[::2] - total[1::2]))
    assert expected.std() > 0.1
    np.testing.assert_allclose(found["scores"][0], expected, atol=1e-3)


def enlarge(x, weights, name):
    """ReLU, a 4×4 deconvolution of stride 2 and padding 1, and batch norm."""
    kernel = weights[f"arg:{name}.1.weight"]
    _, height, width = x.shape
    total = np.zeros((kernel.shape[1], 2 * height + 2, 2 * width + 2))
    for row, column in np.ndindex(height, width):
        patch = np.einsum("i,iohw->ohw", relu(x[:, row, column]), kernel)
        total[:, 2 * row : 2 * row + 4, 2 * column : 2 * column + 4] += patch
    keys = (
        "arg:{}.1.bias",
        "aux:{}.2.running_mean",
        "aux:{}.2.running_var",
        "arg:{}.2.gamma",
        "arg:{}.2.beta",
    )
    bias, mean, variance, gamma, beta = (weights[key.format(name)][:, None, None] for key in keys)
    return (total[:, 1:-1, 1:-1] + bias - mean) / np.sqrt(variance + 1e-5) * gamma + beta


def test_mlmsnets_network():
    image = np.random.RandomState(1).normal(0, 1, (3, 64, 64))
    changes = {"SIZE": 64, "network.WIDTH": 3, "network.CHANNELS": [10] * 6}
    weights, found = run_graph(load_config("saliency/vgg16_duts", changes), MutualNetwork, image)

    blocks = vgg16(image, weights)
    blocks.append([pool(pool(blocks[4][-1], np.max, 2, 2), np.mean, 3, 1, margin=1)])
    features = []
    for n, maps in enumerate(blocks):
        hidden = relu(conv(maps[-1], weights, f"students.{n}.0.first"))
        own = relu(conv(hidden, weights, f"students.{n}.0.second"))
        if n < 3:
            read = [relu(conv(x, weights, f"edges.{n}.readers.{k}")) for k, x in enumerate(maps)]
            edge = conv(np.vstack(read), weights, f"edges.{n}.head")
            fed = relu(conv(np.vstack([hidden, edge]), weights, f"students.{n}.0.fed"))
            own = np.vstack([own, fed])
        features.append(own)
    x = np.vstack([enlarge(features[5], weights, "decoder.ups.0"), features[4]])
    for n in range(1, 5):
        x = np.vstack([features[4 - n], enlarge(x, weights, f"decoder.ups.{n}")])
    expected = 1 / (1 + np.exp(-conv(x, weights, "decoder.heads.4")))
    assert expected.std() > 0.1
    np.testing.assert_allclose(found["saliency"][0], expected, atol=1e-3)
