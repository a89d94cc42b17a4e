"""The wheel of the last commit, outside the checkout, on each Python and on the oldest packages.

uv finds each Python, or downloads it.
"""

import json
import re
import shutil
import subprocess

import pytest

from tests.helpers import ROOT, Result, run_folder, sets, write

pytestmark = pytest.mark.slow

UV = shutil.which("uv") or ROOT / ".bootstrap/bin/uv"


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.S | re.M)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(["git", "clone", "-q", ROOT, folder / "clone"], check=True)
    subprocess.run([UV, "build", "-q", "--wheel", "-o", folder, folder / "clone"], check=True)
    (path,) = folder.glob("*.whl")
    return path


class Installed:
    def __init__(self, wheel, folder, version, resolution="highest"):
        self.folder = folder
        self.bin = folder / "env/bin"
        subprocess.run([UV, "venv", "-q", "--python", version, folder / "env"], check=True)
        install = [UV, "pip", "install", "-q", "--python", self.bin / "python"]
        # uv lowers only what is named, so the wheel's requirements are named too.
        subprocess.run([*install, "--no-deps", wheel], check=True)
        code = "import importlib.metadata as m; print(*m.requires('mxrepro'), sep='\\n')"
        needed = [line for line in self.python(code).splitlines() if "extra ==" not in line]
        subprocess.run([*install, "--resolution", resolution, *needed], check=True)

    def python(self, code):
        command = [self.bin / "python", "-c", code]
        return subprocess.check_output(command, cwd=self.folder, text=True)

    def run(self, *arguments):
        command = [self.bin / "mxrepro", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        return Result(done.returncode, done.stdout, done.stderr)

    def output(self, *arguments):
        result = self.run(*arguments)
        assert result.status == 0, result
        return result.out


@pytest.mark.parametrize(
    ("version", "resolution"), [("3.12", "highest"), ("3.10", "lowest-direct")]
)
def test_with_mxnet_the_manuals_programs_and_an_own_network_run(
    wheel, shapes, recipe, tmp_path, version, resolution
):
    installed = Installed(wheel, tmp_path, version, resolution)
    shutil.copy(min(shapes.glob("VOC2007/JPEGImages/*")), tmp_path / "photo.jpg")
    installed.output("demo", *sets(TRAIN__end_epoch=1, TRAIN__epoch_updates=20))
    for program in examples("python.md") + examples("metrics.md"):
        installed.python(program)

    own = ["--import", write(tmp_path / "my_net.py", examples("adding-a-model.md")[0])]
    scores = installed.output(
        "train-test", *own, "--cfg", recipe, "--set=symbol=wide_rfcn", "--json"
    )
    installed.output("export", *own, "--model", run_folder(recipe), "--format=onnx", "--out=wide")
    exported = installed.output(
        "test", *own, "--model=wide", "--cfg", recipe, "--set=symbol=wide_rfcn", "--json"
    )
    assert json.loads(exported) == pytest.approx(json.loads(scores), abs=0.002)


def test_without_mxnet_exports_run_and_the_rest_names_the_python(
    wheel, shapes, trained, run, tmp_path
):
    installed = Installed(wheel, tmp_path, "3.13")
    exported = tmp_path / "output/demo/demo"  # Where the manual's first program looks.
    run("export", "--model", run_folder(trained), "--format=onnx", "--out", exported)
    shutil.copy(min(shapes.glob("VOC2007/JPEGImages/*")), tmp_path / "photo.jpg")
    installed.python(examples("python.md")[0])
    assert (tmp_path / "photo_found.jpg").exists()
    installed.output("predict", "--model", exported, "photo.jpg")
    assert (tmp_path / "output/predictions/photo_pred.jpg").exists()

    test = ["test", "--model", exported, "--cfg", trained, "--json", *sets(output_path=tmp_path)]
    scores = json.loads(installed.output(*test))
    (results,) = tmp_path.glob("tiny/*/results/VOC2007/Main")
    rescored = installed.output("score", "voc", "--truth", shapes, "--results", results, "--json")
    assert scores["mAP@0.5"] == pytest.approx(json.loads(run(*test).out)["mAP@0.5"], abs=1e-6)
    assert scores["mAP@0.5"] == json.loads(rescored)["mAP@0.5"]
    installed.output("init", shapes, "--out=my.yaml")

    for command in (
        "demo",
        "train --cfg my.yaml",
        f"predict --model {run_folder(trained)} photo.jpg",
    ):
        installed.run(*command.split()).fails_with("Python 3.10 to 3.12", "make setup")
