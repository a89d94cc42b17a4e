"""Every full-size recipe through every command on the null runtime, at its largest input."""

import json
import shutil

import numpy as np
import pytest

from mxrepro import registry
from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.config import load_config
from mxrepro.config.loading import shipped_recipes
from tests.gpu import null_cuda
from tests.helpers import sets, voc_xml, write

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("null_runtime")]

FULL_SIZE = [name for name in shipped_recipes() if load_config(name).gpus]
MACHINES = {"one-sm70": (1, 70), "four-sm86": (4, 86), "one-sm89": (1, 89)}
# Of 16 GB, this leaves 1 GB for cuDNN's workspace and 1.5 GB for CUDA's own code and context.
MAX_PEAK_GB = 13.5
# An export is written and checked on the CPU, where the recipe's size would take minutes.
SMALL = {
    "rfcn": {"TEST_SCALES": "[64,96]", "TEST__RPN_POST_NMS_TOP_N": 4},
    "yolov3": {"TEST__SIZE": 64},
    "pixellink": {"TEST__SIZE": "[64,64]"},
    "saliency": {"SIZE": 32},
}


@pytest.fixture(scope="module")
def wide_images(tmp_path_factory):
    """A VOC folder whose images reach the caps on both sides of the two-stage detectors."""
    devkit = tmp_path_factory.mktemp("wide")
    folder = devkit / "VOC2007"
    rng = np.random.RandomState(0)
    for name, widths in {"train": (500, 480, 500, 480), "test": (500, 480, 429, 400)}.items():
        ids = [f"{name}{number}" for number in range(len(widths))]
        write(folder / f"ImageSets/Main/{name}.txt", "\n".join(ids))
        for one, width in zip(ids, widths, strict=True):
            write(folder / f"JPEGImages/{one}.jpg", rng.randint(0, 256, (300, width, 3), np.uint8))
            objects = voc_xml(("person", (40, 30, 300, 250)), size=(width, 300))
            write(folder / f"Annotations/{one}.xml", objects)
    return devkit


@pytest.fixture
def data_of(request, generated):
    def settings_and_input(cfg, model):
        if model in ("rfcn", "yolov3"):
            folder = request.getfixturevalue("wide_images")
            names = "2007_train", "2007_test"
        elif model == "pointgnn":  # Its memory depends on the scans, so they are real ones.
            folder = request.getfixturevalue("shared") / "kitti"
            names = "subtrain", "subval"
        else:
            folder = generated / model
            names = "train", "test"
        settings = {
            "dataset__dataset_path": folder,
            "dataset__image_set": names[0],
            "dataset__test_image_set": names[1],
        }
        if model in ("rfcn", "yolov3"):
            settings["dataset__dataset"] = "PascalVOC"
            settings["dataset__classes"] = json.dumps(cfg.dataset.classes)
        if model == "yolov3":
            settings["TRAIN__SIZES"] = max(cfg.TRAIN.SIZES)
        if model == "pointgnn":
            settings["TRAIN__KEEP_EMPTY"] = True
        if model == "saliency":
            settings["dataset__edge_path"] = folder / "edges"
            settings["dataset__edge_set"] = "train"
            settings["TRAIN__STAGE_EPOCHS"] = "[1,1,1]"
        return settings, min(folder.rglob("*.bin" if model == "pointgnn" else "*.jpg"))

    return settings_and_input


def run_commands(recipe, machine, data_of, folder, **changes):
    """Train, resume, test, predict, export and run the export. Return the peaks, by command."""
    cfg = load_config(recipe)
    model = registry.model_of(cfg.symbol)
    cards, sm = MACHINES[machine]
    settings, source = data_of(cfg, model)
    gpus = sets(gpus=",".join(map(str, range(cards))))
    # A second micro-batch on a card takes memory for the sum of the gradients. A third takes none.
    if "BATCH_PARTS" in cfg.TRAIN:
        settings["TRAIN__BATCH_PARTS"] = max(cards, min(cfg.TRAIN.BATCH_PARTS, 2))
    elif cards == 1:
        settings["TRAIN__BATCH_IMAGES"] = 2
    settings |= {"name": "run", "output_path": folder, "network__pretrained": "random"}
    flags = ["--cfg", recipe, *gpus, *sets(TRAIN__epoch_updates=2, **settings, **changes)]
    epochs = 3 if model == "saliency" else 1
    run = folder / "run"
    export = folder / "export"
    small = sets(**SMALL.get(model, {}))
    commands = {
        "train": ["train", *flags, *sets(TRAIN__end_epoch=epochs)],
        "resume": ["train", *flags, *sets(TRAIN__end_epoch=epochs + 1), "--resume"],
        "test": ["test", *flags, *sets(TRAIN__end_epoch=epochs + 1)],
        "predict": ["predict", "--model", run, *gpus, "--out", folder / "found", source],
        "export": ["export", "--model", run, *small, "--format=mxnet", "--out", export],
        "run the export": ["predict", "--model", export, *gpus, "--out", folder / "too", source],
    }
    listed = json.dumps(list(commands.values()), default=str)
    result = null_cuda.run("tests.gpu.commands", listed, cards=cards, sm=sm)
    assert result.status == 0, result.err[-3000:]
    assert "../src/" not in result.err, "MXNet itself has warned of something"
    assert f"Training on {', '.join(f'gpu({number})' for number in range(cards))}:" in result.out
    assert read_checkpoint(max(run.rglob("*-0*.params"))).record.epoch == epochs + 1
    assert all((folder / name / "predictions.jsonl").exists() for name in ("found", "too"))
    peaks = dict(zip(commands, json.loads(result.out.splitlines()[-1]), strict=True))
    shutil.rmtree(folder)  # Together, the checkpoints would take tens of gigabytes.
    print(f"{recipe} on {machine}:", *(f"{name} {peak:.1f} GB," for name, peak in peaks.items()))
    del peaks["export"]
    assert all(0 < peak <= MAX_PEAK_GB for peak in peaks.values()), peaks
    return result.out


@pytest.mark.parametrize("recipe", FULL_SIZE)
@pytest.mark.parametrize("machine", MACHINES)
def test_every_command_runs_and_fits(recipe, machine, data_of, tmp_path):
    run_commands(recipe, machine, data_of, tmp_path)


@pytest.mark.parametrize(
    "recipe",
    [
        "rfcn/resnet_v1_101_voc0712_rfcn_dcn_end2end_ohem",
        "fpn/resnet_v1_50_voc07_fpn_end2end_ohem",
        "yolov3/darknet53_voc_416",
        "pixellink/vgg16_2s_ic15",
        "saliency/vgg16_duts",
    ],
)
def test_float16(recipe, data_of, tmp_path):
    log = run_commands(recipe, "one-sm70", data_of, tmp_path, precision="float16")
    assert "convolutions run in float16" in log
