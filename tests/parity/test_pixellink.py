"""PixelLink against the authors' functions, at the tolerances recorded with their outputs."""

import cv2
import mxnet as mx
import numpy as np
import pytest

from mxrepro.api.predicting import Predictor, open_model
from mxrepro.config import load_config
from mxrepro.core.gluon_blocks import load_weights, shapes_of
from mxrepro.models.pixellink.decoding import fit_rectangles, group_pixels, rectangle_sides
from mxrepro.models.pixellink.loss import pixel_link_losses
from mxrepro.models.pixellink.network import PixelLinkNetwork, margins
from mxrepro.models.pixellink.targets import map_targets
from mxrepro.structures import Sample
from mxrepro.structures.text import Words
from tests.weights.bundles import write_bundle

RECIPE = "pixellink/vgg16_{}_ic15"


@pytest.mark.parametrize(("variant", "side"), [("4s", 128), ("2s", 256)])
@pytest.mark.parametrize("number", [780, 461, 197, 39, 398])
def test_targets(reference, number, variant, side):
    """Two known errors of the original are undone in its record first."""
    z = np.load(reference / f"pixellink/targets_img_{number}.npz")
    ignored = z["word_labels"] == -1
    found = map_targets(Words(z["quads_normalised"], ignored), side, side)
    polygons = z[f"quads_on_map_{variant}"].astype(np.int32)
    filled = np.array([cv2.fillPoly(np.zeros((side, side), np.uint8), [p], 1) for p in polygons])
    label, weight = z[f"pixel_label_{variant}"].copy(), z[f"pixel_weight_{variant}"]
    # Where only ### words overlap, it has background.
    label[(filled[ignored].sum(axis=0) > 1) & ~filled[~ignored].any(axis=0)] = -1
    # A word with no pixel of its own takes a share of the weight with it.
    with_pixels = (filled[~ignored] & (label == 1)).any(axis=(1, 2))
    weight = weight / (with_pixels.mean() if with_pixels.any() else 1)
    assert np.array_equal(found["pixel_label"], label)
    np.testing.assert_allclose(found["pixel_weight"], weight, 0, 1e-5)
    assert np.array_equal(found["link_label"].transpose(1, 2, 0), z[f"link_label_{variant}"])


@pytest.mark.parametrize("percent", [80, 50])
@pytest.mark.parametrize("case", ["39_4s", "461_4s", "197_2s"])
def test_decoding(reference, case, percent):
    z, t = np.load(reference / f"pixellink/decode_img_{case}.npz"), f"t{percent}"
    scores = (
        np.dstack([z["pixel_scores"], z["link_scores"]]).transpose(2, 0, 1).astype("f", order="C")
    )
    labels = group_pixels(scores, percent / 100, percent / 100)
    assert np.array_equal(labels, z[f"mask_{t}"])
    size = tuple(z["image_size"][::-1])
    # With the labels as scores, each word's score is its component's number.
    found = fit_rectangles(labels, labels.astype("f"), size, 10, 300)
    assert np.array_equal(found.scores - 1, np.flatnonzero(z[f"kept_{t}"]))
    for ours, theirs in zip(found.quads, z[f"boxes_{t}"].reshape(-1, 4, 2), strict=True):
        assert min(np.abs(np.roll(ours, n, axis=0) - theirs).max() for n in range(4)) <= 1
    assert (rectangle_sides(found.quads)[:, 1] > 10).all()


def test_loss_and_its_gradient(reference):
    z, train = np.load(reference / "pixellink/loss.npz"), load_config(RECIPE.format("4s")).TRAIN
    targets = {name: z[name] for name in ("pixel_label", "pixel_weight")}
    targets["link_label"] = z["link_label"].transpose(0, 3, 1, 2) > 0

    def joined(prefix):
        return np.concatenate(
            [z[f"{prefix}{kind}_logits"] for kind in ("pixel", "link")], 3
        ).transpose(0, 3, 1, 2)

    def terms(pictures):
        logits = mx.nd.array(joined("")[pictures].astype(np.float32))
        logits.attach_grad()
        with mx.autograd.record():
            losses = pixel_link_losses(
                margins(logits), {k: v[pictures] for k, v in targets.items()}, train
            )
            total = sum(losses.values())
        total.backward()
        return [x.asscalar() for x in (*losses.values(), total)] / np.array(
            [2, 1, 1, 1]
        ), logits.grad

    values, gradient = terms(slice(None))
    expected = [z[f"loss_{name}"] for name in ("pixel", "link_pos", "link_neg", "total")]
    np.testing.assert_allclose(values, np.ravel(expected), 1e-5)
    np.testing.assert_allclose(gradient.asnumpy(), joined("grad_"), 0, 1e-6)
    np.testing.assert_allclose([terms([n])[0] for n in range(3)], z["loss_each_image_alone"], 1e-5)


def tensorflow_shape(name):
    widths = {"conv1": 64, "conv2": 128, "conv3": 256, "conv4": 512, "conv5": 512}
    *scope, layer, kind = name.split("/")
    if layer.startswith("score_from"):
        shape = 1, 1, widths.get(layer[11:16], 1024), 2 if scope == ["pixel_cls"] else 16
    elif scope:
        before = widths.get(f"conv{int(layer[4]) - (layer[6] == '1')}", 3)
        shape = 3, 3, before, widths[scope[0]]
    else:
        shape = (3, 3, 512, 1024) if layer == "fc6" else (1, 1, 1024, 1024)
    return shape if kind == "weights" else shape[3:]


@pytest.mark.parametrize(("variant", "count"), [("4s", 20_525_448), ("2s", 20_527_770)])
def test_the_network_from_a_tensorflow_checkpoint(reference, tmp_path, variant, count):
    z, rng, variables = np.load(reference / "pixellink/network.npz"), np.random.RandomState(6), {}
    for name in (str(name).removesuffix(":0") for name in z[f"variable_names_{variant}"]):
        shape = tensorflow_shape(name)
        bound = np.sqrt(6 / np.prod(shape[:3])) if len(shape) > 1 else 0.1
        variables[f"{name}/ExponentialMovingAverage"] = rng.uniform(-bound, bound, shape)
        if len(shape) == 1:  # The plain copies must not be the ones that load.
            variables[name] = variables[f"{name}/Momentum"] = np.zeros(shape)
    write_bundle(tmp_path / "model.ckpt-38055", variables | {"global_step": np.array(38055)})
    cfg, weights = open_model(tmp_path, overrides={"TEST.SIZE": list(z["image"].shape[1::-1])})
    assert (
        sum(map(np.prod, shapes_of(PixelLinkNetwork(load_config(RECIPE.format(variant)))).values()))
        == count
    )

    network, predictor = PixelLinkNetwork(cfg), Predictor(cfg, weights)
    load_weights(network, weights.arrays, [mx.cpu()], "generated")
    network.hybridize()
    inputs = predictor.model.test_inputs(Sample("noise", z["image"][..., ::-1].astype(np.uint8)))
    expected = np.dstack(
        [z[f"{kind}_logits_{variant}"].squeeze() for kind in ("pixel", "link")]
    ).transpose(2, 0, 1)
    np.testing.assert_allclose(network(mx.nd.array(inputs["data"])).asnumpy()[0], expected, 0, 0.02)
    gaps = (expected[1::2] - expected[::2]).clip(-50, 50)
    np.testing.assert_allclose(
        predictor.runner.forward(inputs)["scores"][0], 1 / (1 + np.exp(-gaps)), 0, 0.01
    )
