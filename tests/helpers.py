import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.config import dump_config
from mxrepro.config.loading import nest

ROOT = Path(__file__).parent.parent
MXREPRO = [sys.executable, "-m", "mxrepro"]
VOC_RECIPE = "rfcn/resnet_v1_101_voc0712_rfcn_end2end_ohem"
LEGACY_YAML = "legacy_cfgs/resnet_v1_101_voc0712_rfcn_end2end_ohem.yaml"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def fails_with(self, *parts):
        """Assert a failure whose one line of error holds every part."""
        errors = [line for line in self.err.splitlines() if line.startswith("mxrepro: error:")]
        assert self.status == 1 and len(errors) == 1, self
        assert self.err.endswith(errors[0] + "\n") and "Traceback" not in self.err + self.out
        for part in parts:
            assert str(part) in errors[0]


def run_for_peak(*arguments):
    """Run a command in a process of its own, and return what it printed and its peak in MB.

    `getrusage` would give this process's peak, if that is higher.
    """
    code = "import mxrepro.cli as c; assert not c.main(); print(*open('/proc/self/status'))"
    printed = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)
    return printed, int(printed.rpartition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def sets(**settings):
    """Return --set flags; `TRAIN__lr=1` stands for TRAIN.lr=1."""
    return [f"--set={key.replace('__', '.')}={value}" for key, value in settings.items()]


def tiny_recipe(folder, devkit, changes=None):
    """Write a recipe that trains in a second: two epochs of twelve updates."""
    settings = {
        "base": "rfcn/demo",
        "output_path": str(folder / "out"),
        "default.frequent": 4,
        "network.WIDTH": 8,
        "network.HEAD_INIT": "original",
        "network.RPN_CHANNELS": 16,
        "network.HEAD_CHANNELS": 16,
        "dataset.dataset_path": str(devkit),
        "TRAIN.model_prefix": "m",
        "TRAIN.end_epoch": 2,
        "TRAIN.warmup_step": 5,
        "TRAIN.ZOOM": [0.8, 1.25],
        "TRAIN.COLOR_JITTER": 0.1,
        **(changes or {}),
    }
    (folder / "tiny.yaml").write_text(dump_config(nest(settings)))
    return folder / "tiny.yaml"


def run_folder(recipe):
    return recipe.parent / "out/tiny/2007_train"


def same_arrays(first, second):
    a, b = (read_checkpoint(path).arrays for path in (first, second))
    return a.keys() == b.keys() and all(a[key].tobytes() == b[key].tobytes() for key in a)


def voc_xml(*objects, size=(60, 40), extra=""):
    """Each object is a name, four 1-based corners, and optionally more XML."""
    text = f"<annotation>{extra}"
    if size:
        text += f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    for name, box, *more in objects:
        tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
        text += f"\n<object><name>{name}</name><bndbox>{corners}</bndbox>{''.join(more)}</object>"
    return text + "</annotation>\n"


def write(path, content):
    """Write text, bytes, a PIL image or R, G, B pixels, making the folders."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    else:
        (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path)
    return path


def noise(width=60, height=40, seed=0):
    return np.random.RandomState(seed).randint(0, 256, (height, width, 3), np.uint8)


def save_turned(path, upright, orientation):
    """Save pixels as a camera would: turned, with the EXIF tag that turns them back."""
    turn = {3: 2, 6: 1, 8: 3}[orientation]
    exif = Image.Exif()
    exif[0x0112] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rot90(upright, turn)).save(path, exif=exif)
    return path
