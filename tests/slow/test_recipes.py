"""Every shipped recipe at its real size: one update, each option of `predict`, and each export.

Tiny networks hide errors, such as those of the passes that rewrite only large convolutions.
The weights are random and the data is generated, so these tests check what runs, not its score.
"""

import json
import shutil

import numpy as np
import pytest

import mxrepro
from mxrepro import cli, registry
from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.config import load_config
from mxrepro.config.loading import shipped_recipes
from tests.helpers import sets

pytestmark = pytest.mark.slow

RECIPES = {name: load_config(name) for name in shipped_recipes()}
SHAPES = ["disc", "square", "triangle"]


def model_of(recipe):
    return registry.model_of(RECIPES[recipe].symbol)


def switches(recipe):
    """Return the TEST settings that `predict` has a flag for. R-FCN's maps need deformation."""
    cfg = RECIPES[recipe]
    if model_of(recipe) == "rfcn" and "_dcn" not in cfg.symbol:
        return []
    return [name for name in ("maps", "cutout") if name in cfg.TEST]


def exports(recipe):
    """Return the flags of each export, by a name for it."""
    flags = {kind: [f"--format={kind}"] for kind in ("onnx", "mxnet")}
    if "maps" in switches(recipe):
        for kind in ("onnx", "mxnet"):
            flags[f"{kind}-maps"] = [f"--format={kind}", "--set=TEST.maps=true"]
    if model_of(recipe) != "pointgnn":
        flags["int8"] = ["--format=onnx", "--int8", "--max-loss=1"]
    if RECIPES[recipe].network.get("BACKBONE") == "darknet53":
        flags["darknet"] = ["--format=darknet"]
    if len(np.shape(RECIPES[recipe].get("TEST_SCALES"))) == 2:
        # All six of FPN's scales take minutes for each image. The test of `predict` runs them.
        two_scales = f"--set=TEST_SCALES={json.dumps(RECIPES[recipe].TEST_SCALES[:2])}"
        flags = {name: [*own, two_scales] for name, own in flags.items()}
    return flags


def streets_of(name, generated, folder):
    """Copy the generated streets into `folder`, with each car labelled as the class `name`."""
    streets = shutil.copytree(generated / "pointgnn", folder / "streets")
    for path in streets.glob("training/label_2/*.txt"):
        path.write_text(path.read_text().replace("Car", name))
    return streets


def data_settings(recipe, generated, folder):
    """Point the recipe at generated data, and keep its number of classes."""
    model = model_of(recipe)
    if model in ("rfcn", "yolov3"):
        return {
            "dataset__dataset": "PascalVOC",
            "dataset__dataset_path": generated / "yolov3",
            "dataset__image_set": "2007_train",
            "dataset__test_image_set": "2007_test",
            "dataset__classes": json.dumps(SHAPES + RECIPES[recipe].dataset.classes[3:]),
        }
    settings = {
        "dataset__dataset_path": generated / model,
        "dataset__image_set": "train",
        "dataset__test_image_set": "test",
    }
    if model == "pointgnn":
        first_class = RECIPES[recipe].dataset.classes[0]
        settings["dataset__dataset_path"] = streets_of(first_class, generated, folder)
    if RECIPES[recipe].dataset.get("edge_path"):
        settings["dataset__edge_path"] = generated / "saliency/edges"
        settings["dataset__edge_set"] = "train"
    return settings


def one_input(recipe, generated):
    model = model_of(recipe)
    folder = generated / ("yolov3" if model == "rfcn" else model)
    return min(folder.rglob("*.bin" if model == "pointgnn" else "*.jpg"))


@pytest.fixture(scope="module", params=RECIPES)
def recipe(request):
    return request.param


@pytest.fixture(scope="module")
def run_folder(recipe, generated, tmp_path_factory):
    """Train the recipe for one update on one sample."""
    folder = tmp_path_factory.mktemp("recipe")
    flags = sets(
        name="run",
        output_path=folder,
        gpus="''",
        network__pretrained="random",
        dataset__val_image_set="''",
        TRAIN__BATCH_IMAGES=1,
        TRAIN__epoch_updates=1,
        TRAIN__end_epoch=1,
        TEST__test_epoch="auto",
        **data_settings(recipe, generated, folder),
    )
    if "BATCH_PARTS" in RECIPES[recipe].TRAIN:
        flags += sets(TRAIN__BATCH_PARTS=1)
    assert cli.main(["train", "--cfg", recipe, *flags]) == 0
    yield folder / "run"
    shutil.rmtree(folder)  # Together, the checkpoints would take several gigabytes.


def test_one_update(run_folder):
    (path,) = run_folder.rglob("*-0001.params")
    checkpoint = read_checkpoint(path)
    assert (checkpoint.record.epoch, checkpoint.record.updates_per_epoch) == (1, 1)
    assert all(np.isfinite(array).all() for array in checkpoint.arrays.values())


def test_each_option_of_predict(recipe, run_folder, generated, run, tmp_path):
    source = one_input(recipe, generated)
    written = {}
    for option in ["threshold=0", *switches(recipe)]:
        out = tmp_path / option
        result = run("predict", "--model", run_folder, f"--{option}", "--out", out, source)
        assert result.status == 0, result
        assert json.loads((out / "predictions.jsonl").read_text())["input"] == str(source)
        written[option] = {path.name for path in out.iterdir()}
    for option in switches(recipe):
        assert written[option] > written["threshold=0"], f"--{option} wrote no further file"


def test_each_export(recipe, run_folder, generated, run, tmp_path):
    """`export` itself refuses an ONNX or MXNet file whose outputs differ from the model's."""
    for name, flags in exports(recipe).items():
        out = tmp_path / name
        result = run("export", "--model", run_folder, *flags, "--out", out)
        assert result.status == 0, (name, result)
        predictor = mxrepro.load(out / "run.weights" if name == "darknet" else out)
        assert len(predictor.classes) == RECIPES[recipe].dataset.NUM_CLASSES
        predictor.predict(one_input(recipe, generated))
        shutil.rmtree(out)
