"""The commands and programs of the manual, on stand-ins for the reader's files.

Training is cut to a few updates by flags that are added to the commands.
"""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from mxrepro.dataset.synthetic.blobs import write_blobs
from mxrepro.dataset.synthetic.rendered_words import write_words
from mxrepro.dataset.synthetic.shapes import write_shapes
from tests.helpers import LEGACY_YAML, ROOT, sets, write

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOT_RUN = {
    r"apt install|make (setup|test)$|make setup &&": "`.ci/run` does these",
    r"make demo$": "`test_end_to_end.py` installs and runs it",
    r"make setup FLAVOR": "it needs CUDA",
    r"python tools/prepare_voc": "it downloads; `tests/tools` gives it a server",
    r"python tools/bench": "`tests/tools` runs each benchmark",
    r".*--hosts |export MASTER": "`test_many_devices.py` has two hosts; Slurm is not run",
}
SHORT = sets(TRAIN__end_epoch=1, TRAIN__epoch_updates=2, TRAIN__BATCH_IMAGES=1)
NARROW = {"network__pretrained": "random", "network__WIDTH": 2, "SCALES": "[64, 96]"}
FLAGS = {
    "many-devices": [*SHORT, *sets(**NARROW), "--restart"],
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    lines = [re.sub(r"(^|\s+)#.*", "", line) for line in lines]
    return [line for line in lines if line and not any(re.match(p, line) for p in NOT_RUN)]


def lay_out_files(page, folder, shared, run):
    links = {
        "car_auto_T1_train": "pointgnn/car_auto_T1_train",
        "gt.zip": "icdar2015/gt.zip",
        "submission.zip": "icdar2015/pixellink_submission.zip",
        "maps": "ECSSD/test/ground_truth_mask",
        "yolov3.weights": "darknet/yolo-fastest-xl-voc.weights",
        "yolov3.cfg": "darknet/yolo-fastest-xl-voc.cfg",
        **{name: name for name in ("kitti", "ECSSD", "BSDS500")},
        **{f"data/{name}": name for name in ("ECSSD", "BSDS500")},
        **{f"{n}.jpg": "darknet/dog.jpg" for n in ("photo", "street", "cat", "new-photos/a")},
    }
    ids = (shared / "VOCdevkit/VOC2007/ImageSets/Main/subtrain.txt").read_text().split()[:8]
    for devkit in ("data/VOCdevkit/VOC2007", "data/VOCdevkit/VOC2012"):
        links |= {f"{devkit}/{n}": f"VOCdevkit/VOC2007/{n}" for n in ("Annotations", "JPEGImages")}
        for number, name in enumerate(("trainval", "test", "subtrain", "subval")):
            write(folder / f"{devkit}/ImageSets/Main/{name}.txt", "\n".join(ids[number::4]))
    for name, target in links.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(shared / target)
    for name in ("experiments", "tools"):
        (folder / name).symlink_to(ROOT / name)
    write_words(folder / "data/icdar2015", {"train": 4, "test": 2})
    if page.stem == "saliency":
        write_blobs(folder / "photos", {"train": 8, "test": 2})
    else:  # Images beside their labels, as a labelling tool leaves them.
        write_shapes(folder / "shapes", {"train": 10})
        for part in ("JPEGImages", "Annotations"):
            shutil.copytree(folder / "shapes/VOC2007" / part, folder / "photos", dirs_exist_ok=True)

    text = page.read_text()
    if "output/demo/demo" in text:
        assert run("demo", *sets(TRAIN__end_epoch=1)).status == 0
    if page.stem == "adding-a-model":
        write(folder / "my_net.py", blocks(page, "python")[0])
    if page.stem == "report":
        run("export", "--model=output/demo/demo", "--format=onnx", "--out=exported")
    if page.stem == "migrating":
        narrow = "network: {pretrained: random, WIDTH: 2}\nTEST: {test_epoch: 1}"
        write(folder / "old.yaml", f"base: {shared / LEGACY_YAML}\n{narrow}")
        assert run("train", "--cfg=old.yaml", *SHORT).status == 0
        shutil.copy(*folder.glob("output/**/*-0001.params"), folder / "rfcn_voc-0007.params")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if commands(p) or blocks(p, "python")], ids=lambda page: page.stem
)
def test_page(page, shared, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lay_out_files(page, tmp_path, shared, run)
    for line in commands(page):
        program, *words = shlex.split(line)
        if "train" in words[0]:
            words += FLAGS.get(page.stem, SHORT)
        if "--count" in words:
            words += ["--count", "2"]
        if program == "mxrepro":
            assert (result := run(*words)).status == 0, (line, result.err)
        else:
            assert program == "python", line
            subprocess.run([sys.executable, *words], check=True)
    for program in blocks(page, "python"):
        subprocess.run([sys.executable, "-c", program, "exported", "photo.jpg"], check=True)


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^#)]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page.name, target)
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.M) if anchor else []
            slugs = [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
            assert not anchor or anchor in slugs, (page.name, target, anchor)
