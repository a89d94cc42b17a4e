from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn

from mxrepro.checkpoint.file import Checkpoint
from mxrepro.config import load_config
from mxrepro.core.gluon_backend import GluonLearner, Phase
from mxrepro.core.gluon_blocks import Part
from mxrepro.core.loader import TrainLoader
from mxrepro.errors import ConfigError
from tests.tiny import Started, gluon_recipe


def line(**settings):
    """A learner of y = w·x + b, from w = 2 and b = 1, whose loss is y."""
    cfg = load_config("pixellink/vgg16_4s_ic15", {"TRAIN": {"AVERAGE": 0, "wd": 0.5, **settings}})
    block = nn.Dense(1, in_units=1)
    whole = Part(block, lambda data: [block(data)])
    phase = Phase(lambda shard, device: {"y": whole(shard["data"], device)[0].sum()}, parts=[whole])
    weights = Checkpoint(
        Path("line"), {"arg:weight": np.array([[2.0]]), "arg:bias": np.ones(1)}, None
    )
    return GluonLearner(cfg, block, [phase], [mx.cpu()], weights, {})


def after(learner, steps):
    for _ in range(steps):
        learner.step([{"data": np.array([[x]], "f")} for x in (1, 5)], 0.1)
    return {key[4:]: value.item() for key, value in learner.weights().items()}


def test_sgd_averages_the_shards_and_decays_only_kernels():
    learner = line()
    # The gradient of w is 3 + w/2: v = -0.4, then 0.9 × -0.4 - 0.38. That of b is 1.
    assert after(learner, 2) == pytest.approx({"weight": 2 - 0.4 - 0.74, "bias": 1 - 0.1 - 0.19})
    assert learner.metrics() == pytest.approx({"y": (7 + 3 * 1.6 + 0.9) / 2})


def test_adam_moves_by_the_rate_while_the_gradient_stays():
    assert after(line(optimizer="adam", wd=0), 3) == pytest.approx(
        {"weight": 1.7, "bias": 0.7}, abs=1e-5
    )


def test_the_average_ramps_up_to_its_decay():
    first = 2 / 11 * 1 + 9 / 11 * 0.9
    assert after(line(AVERAGE=0.2), 2)["bias_test"] == pytest.approx(0.2 * first + 0.8 * 0.71)


def test_frozen_batch_norm_keeps_its_statistics(generated, tmp_path):
    started = Started(gluon_recipe(tmp_path, generated, "yolov3", network__FIXED_PARAMS=["bn0."]))
    learner = started.learner()
    learner.step([started.shard()], 0.01)
    same = {k for k, v in learner.weights().items() if np.array_equal(v, started.weights.arrays[k])}
    assert same == {key for key in started.weights.arrays if ":bn0." in key}


@pytest.mark.parametrize(
    ("frozen", "cause"), [("nonsense", "no parameter matches"), (".", "everything")]
)
def test_wrong_frozen_names(generated, tmp_path, frozen, cause):
    with pytest.raises(ConfigError, match=cause):
        Started(
            gluon_recipe(tmp_path, generated, "pointgnn", network__FIXED_PARAMS=[frozen])
        ).learner()


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_of_counted_updates_passes_evenly_over_the_data(generated, tmp_path, shuffle):
    started = Started(
        gluon_recipe(
            tmp_path, generated, "pointgnn", TRAIN__epoch_updates=10, TRAIN__SHUFFLE=shuffle
        )
    )
    order = TrainLoader(started.model, started.entries).order(1)
    assert sorted(np.bincount(order.ravel())) == [3, 3, 3, 3, 4, 4]
