"""Long checks, run by `make test-slow`."""

import json
import random
import subprocess
import sys
import time

import pytest

from tests.helpers import (
    MXREPRO,
    ROOT,
    noise,
    run_folder,
    run_for_peak,
    same_arrays,
    sets,
    tiny_recipe,
    voc_xml,
    write,
)

pytestmark = pytest.mark.slow


def output(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_learns_when_installed_by_pip(tmp_path, source):
    """It installs the last commit, and downloads the dependencies."""
    output(sys.executable, "-m", "venv", tmp_path / "env")
    pip, mxrepro, package = (
        tmp_path / "env/bin/pip",
        tmp_path / "env/bin/mxrepro",
        f"git+{ROOT.as_uri()}",
    )
    if source == "wheel":
        output(pip, "wheel", "-q", "--no-deps", "-w", tmp_path, package)
        (package,) = tmp_path.glob("mxrepro-*.whl")
    output(pip, "install", "-q", package)
    scores = json.loads(output(mxrepro, "demo", "--json", cwd=tmp_path))
    print(source, scores)
    assert scores["mAP@0.5"] >= 0.7
    assert len(list(tmp_path.glob("output/demo/demo/2007_test/vis/*.jpg"))) == 60
    output(
        mxrepro, "export", "--model=output/demo/demo", "--format=onnx", "--out=onnx", cwd=tmp_path
    )
    exported = json.loads(output(mxrepro, "test", "--model", "onnx", "--json", cwd=tmp_path))
    assert exported["mAP@0.5"] == pytest.approx(scores["mAP@0.5"], abs=0.002)
    assert len(list(tmp_path.glob("output/demo/demo/*/report.html"))) == 2


def test_twenty_kills_lose_nothing(shapes, tmp_path):
    recipes = [tiny_recipe(write(tmp_path / name / "x", "").parent, shapes) for name in "ab"]
    # Saving after every update puts many kills inside a save.
    flags = sets(TRAIN__end_epoch=25, TRAIN__save_minutes=0, dataset__val_image_set="2007_val")
    unbroken, broken = (
        [*MXREPRO, "train", "--cfg", recipe, "--resume", *flags] for recipe in recipes
    )
    output(*unbroken)
    rng = random.Random(0)
    for _ in range(20):
        with subprocess.Popen(broken, stdout=subprocess.PIPE, text=True) as process:
            cue = rng.choice(["Training on", "Batch [", "Batch [", "Time cost"])
            next(line for line in process.stdout if cue in line)
            time.sleep(rng.uniform(0, 0.15))
            process.kill()
        assert process.returncode == -9
    output(*broken)

    first, second = map(run_folder, recipes)
    names = sorted(path.name for path in first.glob("m-*.[ps]*s"))
    assert len(names) == 51 and names == sorted(path.name for path in second.glob("*m-*.[ps]*"))
    assert all(same_arrays(first / name, second / name) for name in names)
    logs = [(folder / "metrics.jsonl").read_text().splitlines() for folder in (first, second)]
    steps = [[(row["phase"], row["update"]) for row in map(json.loads, log)] for log in logs]
    assert steps[0] == steps[1]


def test_check_on_100_000_annotations_stays_under_a_gigabyte(tmp_path):
    picture = write(tmp_path / "a.jpg", noise()).read_bytes()
    xml = voc_xml(*[(name, (1, 1, 30, 30)) for name in ("cat", "dog", "person")])
    for index in range(100_000):
        write(tmp_path / f"VOC2007/JPEGImages/{index}.jpg", picture)
        write(tmp_path / f"VOC2007/Annotations/{index}.xml", xml)
        if index + 1 not in (25_000, 50_000, 100_000):
            continue
        write(tmp_path / "VOC2007/ImageSets/Main/train.txt", "\n".join(map(str, range(index + 1))))
        flags = sets(
            dataset__dataset_path=tmp_path, dataset__test_image_set="", dataset__classes="[]"
        )
        began = time.monotonic()
        report, peak = run_for_peak("check", "--cfg", "rfcn/demo", *flags)
        print(f"{index + 1}: {time.monotonic() - began:.0f} s, {peak:.0f} MB")
        assert f"{index + 1} images" in report and peak < 1000
