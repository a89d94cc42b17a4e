"""Two one-thread workers beside one, on the ResNet-50 recipe with random weights."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import RATE, Figures, Options
from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.dataset.synthetic.shapes import CLASSES, write_shapes

RECIPE = "rfcn/resnet_v1_50_voc07_rfcn_end2end_ohem"


def bench_scaling(options: Options) -> Figures:
    """Seconds for each update of the recipe's four images, at 600×800, from the runs' logs."""
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        write_shapes(Path(folder), {"train": 8})
        settings = [
            f"output_path={folder}",
            f"dataset={{dataset_path: {folder}, image_set: 2007_train, test_image_set: ''}}",
            f"dataset.classes={[*CLASSES]}",
            "network.pretrained=random",
            "default.frequent=1",
            f"TRAIN={{epoch_updates: {options.rounds + 2}, end_epoch: 1}}",
            f"TRAIN={{lr: {RATE}, warmup: false}}",
            *options.overrides,
        ]
        command = [sys.executable, "-m", "mxrepro", "train", "--cfg", RECIPE]
        command += [f"--set={setting}" for setting in settings]
        for name, flags in {"one": [], "two": ["--workers=2"]}.items():
            one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
            subprocess.run(
                [*command, f"--set=name={name}", *flags], env=one_thread, stdout=2, check=True
            )
            run = Path(folder, name, "2007_train")
            rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
            times = [row["time"] for row in rows if row["phase"] == "train"]
            figures[f"{name}, s"] = float(np.median(np.diff(times)))
        state = read_checkpoint(next(run.glob("*.states"))).arrays
    megabytes = sum(array.nbytes for array in state.values()) / 1e6
    return figures | {"speed-up": figures["one, s"] / figures["two, s"], "gradient MB": megabytes}
