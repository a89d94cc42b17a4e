"""What every Gluon model does, through the commands."""

import json
import os
import signal

import numpy as np
import pytest

import mxrepro
from mxrepro.config import load_config
from mxrepro.config.loading import shipped_recipes
from mxrepro.core.gluon_backend import GluonLearner
from mxrepro.dataset import open_set
from mxrepro.models import model_class
from mxrepro.utils.lr_scheduler import drop_updates, make_schedule
from tests.helpers import ROOT, noise, same_arrays, sets, write
from tests.tiny import TINY, Started, gluon_recipe

HEADLINES = {
    "yolov3": "mAP@0.5",
    "pixellink": "hmean",
    "pointgnn": "Car/3d/moderate/R40",
    "saliency": "max_f",
}
WRITTEN = {
    "yolov3": ["{}_pred.jpg"],
    "pixellink": ["{}_pred.jpg", "res_{}.txt"],
    "pointgnn": ["{}_pred.jpg", "{}.txt", "{}_bev.png"],
    "saliency": ["{}_pred.jpg", "{}.png"],
}
each_model = pytest.mark.parametrize("model", TINY)


def newest(folder):
    return max((folder / "out/tiny").glob("*train/m-*.params"))


@pytest.fixture(scope="module")
def finished(generated, tmp_path_factory):
    folders = {}

    def get(model):
        if model not in folders:
            folder = folders[model] = tmp_path_factory.mktemp(model)
            assert (
                mxrepro.cli.main(["train", "--cfg", str(gluon_recipe(folder, generated, model))])
                == 0
            )
        return folders[model]

    return get


@each_model
def test_train_test_and_predict(model, finished, run, tmp_path):
    folder = finished(model)
    kept = sorted(path.name for path in newest(folder).parent.glob("m-*"))
    assert kept == [f"m-000{n}.{kind}" for n in (2, 3, 4) for kind in ("params", "states")]
    by_recipe = run("test", "--cfg", folder / "tiny.yaml", "--json", "--vis")
    by_model = run("test", "--model", folder / "out/tiny", "--json")
    assert by_recipe.status == 0 and by_recipe.out == by_model.out
    assert next(iter(json.loads(by_recipe.out))) == HEADLINES[model]
    assert len(list(folder.glob("out/tiny/*/vis/*.jpg"))) == 3

    cfg = load_config(folder / "tiny.yaml")
    source = open_set(cfg, cfg.dataset.test_image_set).source(0)
    result = run("predict", "--model", newest(folder), "--threshold=0", "--out", tmp_path, source)
    assert result.status == 0
    names = {pattern.format(source.stem) for pattern in WRITTEN[model]}
    assert {p.name for p in tmp_path.glob("[!.]*")} == {"predictions.jsonl", *names}
    line = json.loads((tmp_path / "predictions.jsonl").read_text())
    assert line == {"input": str(source), **mxrepro.load(newest(folder)).predict(source).to_dict()}


@each_model
@pytest.mark.parametrize("updates", [2, 3])
def test_a_stopped_run_ends_with_the_same_bits(
    model, updates, finished, generated, run, tmp_path, monkeypatch
):
    """For saliency, two updates end the first stage, and the third is inside the second."""
    whole, recipe, step, made = (
        finished(model),
        gluon_recipe(tmp_path, generated, model),
        GluonLearner.step,
        [],
    )

    def step_then_stop(self, *arguments):
        made.append(step(self, *arguments))
        if len(made) == updates:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(GluonLearner, "step", step_then_stop)
    assert run("train", "--cfg", recipe).status == 128 + signal.SIGTERM
    assert run("train", "--cfg", recipe, "--resume").status == 0 and len(made) == 8
    for kind in (".params", ".states"):
        assert same_arrays(newest(whole).with_suffix(kind), newest(tmp_path).with_suffix(kind))


@each_model
def test_init_writes_a_recipe_that_checks_and_trains(model, generated, run, tmp_path):
    recipe = tmp_path / "my.yaml"
    named = ["--model", model] if model == "yolov3" else []
    assert run("init", generated / model, "--out", recipe, *named).status == 0
    cfg = load_config(recipe)
    assert model_class(cfg.symbol) is model_class(model)
    small = sets(
        network__pretrained="random",
        TRAIN__end_epoch=1,
        TRAIN__epoch_updates=1,
        TRAIN__BATCH_IMAGES=1,
    )
    small += {"saliency": sets(SIZE=32, network__WIDTH=2)}.get(model, [])
    assert "ready to train" in run("check", "--cfg", recipe, *small).out
    assert run("train", "--cfg", recipe, *small).status == 0


@each_model
def test_two_devices_give_what_one_gives_in_turns(model, generated, tmp_path):
    started = Started(gluon_recipe(tmp_path, generated, model, TRAIN__optimizer="sgd"))
    learners = started.learner(1), started.learner(2)
    for learner in learners:
        for _ in range(2):
            learner.step([started.shard(0), started.shard(1)], 1e-4)
    one, two = ({k: v for k, v in x.weights().items() if k.startswith("arg:")} for x in learners)
    assert any(
        (one[key] != value).any() for key, value in started.weights.arrays.items() if key in one
    )
    for key in one:
        np.testing.assert_allclose(one[key], two[key], atol=1e-6)


@each_model
def test_a_run_that_diverges_stops_with_the_cause(model, generated, run, tmp_path):
    changes = {
        "TRAIN__optimizer": "sgd",
        "TRAIN__lr": 1e9,
        "TRAIN__wd": 1e9,
        "TRAIN__warmup": False,
    }
    run("train", "--cfg", gluon_recipe(tmp_path, generated, model, **changes)).fails_with(
        "NaN", "TRAIN.lr"
    )


@each_model
def test_a_trained_model_is_a_start_for_another_run(model, finished, generated, tmp_path):
    source = newest(finished(model))
    started = Started(gluon_recipe(tmp_path, generated, model, network__pretrained=str(source)))
    trained = mxrepro.checkpoint.file.read_checkpoint(source).arrays
    for key, value in started.weights.arrays.items():
        assert np.array_equal(value, trained.get(f"{key}_test", trained[key]))


@pytest.mark.parametrize(
    "name", [name for name in shipped_recipes() if name.partition("/")[0] in TINY]
)
def test_every_recipe_builds(name):
    cfg = load_config(name, {"network.ANCHORS": "auto"} if "yolov3" in name else None)
    assert isinstance(model_class(cfg.symbol)(cfg), model_class(name.partition("/")[0]))


@pytest.mark.parametrize(
    ("name", "batch", "updates", "drops", "rates"),
    [
        ("yolov3/darknet53_voc_608", 64, 50_200, [40_000, 45_000], {500: 1e-3 / 16, 1000: 1e-3}),
        ("yolov3/darknet53_coco_320", 64, 500_200, [400_000, 450_000], {450_001: 1e-5}),
        ("pointgnn/car_auto_T1", 4, 1_400_000, [400_000, 800_000, 1_200_000], {1: 0.125}),
        ("pointgnn/ped_cyl_auto_T3", 4, 1_000_000, [400_000, 800_000], {400_001: 0.08}),
        ("pixellink/vgg16_2s_ic15", 24, 60_000, [], {100: 1e-3, 101: 1e-2}),
    ],
)
def test_the_papers_schedules(name, batch, updates, drops, rates):
    train = load_config(name).TRAIN
    assert batch == train.BATCH_IMAGES * train.BATCH_PARTS
    assert train.end_epoch * train.epoch_updates == updates
    assert drop_updates(train, train.epoch_updates * batch, batch) == drops
    schedule = make_schedule(train, train.epoch_updates * batch, batch)
    assert {update: schedule(update) for update in rates} == pytest.approx(rates)


@pytest.mark.parametrize(
    ("source", "cause"), [("saliency", "is a mlmsnet"), ("pixellink", "fits only")]
)
def test_weights_of_another_model_or_network_start_no_run(generated, run, tmp_path, source, cause):
    path = str(ROOT / f"tests/cli/format1/{source}.params")
    recipe = gluon_recipe(
        tmp_path, generated, "pixellink", network__pretrained=path, network__WIDTH=2
    )
    run("train", "--cfg", recipe).fails_with(path, cause)


def test_flags_and_recipes_of_another_model(run, tmp_path):
    command = (
        "predict",
        "--model",
        ROOT / "tests/cli/format1/yolov3.params",
        "--out",
        tmp_path,
        tmp_path,
    )
    run(*command, "--cutout").fails_with("does not apply to yolov3")
    run(*command, "--cfg", "pixellink/demo").fails_with("is a yolov3, not a pixellink")


@pytest.mark.parametrize("model", ["yolov3", "pixellink", "saliency"])
def test_pictures_of_extreme_shapes(model, run, tmp_path):
    for width, height in ((1, 1), (1, 5000), (70_000, 2)):
        write(tmp_path / f"in/{width}x{height}.png", noise(width, height))
    weights = ROOT / f"tests/cli/format1/{model}.params"
    assert (
        run(
            "predict",
            "--model",
            weights,
            "--threshold=0",
            "--out",
            tmp_path / "out",
            tmp_path / "in",
        ).status
        == 0
    )
    assert len(list(tmp_path.glob("out/*_pred.jpg"))) == 3
