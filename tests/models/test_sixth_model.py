"""A new model is one folder, one entry and one YAML."""

import json
import os
import shutil
import subprocess
import sys

from tests.helpers import ROOT, noise, write

RECIPE = "symbol: toy\nTRAIN: {optimizer: adam, lr: 0.01, end_epoch: 12}\n"
COMMANDS = [
    "demo toy --out out",
    "init out/blobs --model toy --out my.yaml",
    "check --cfg my.yaml",
    "export --model out/demo --format onnx --out exported",
    "predict --model exported --out found a.png",
    "report out/demo exported",
]


def test_a_toy_model_gets_every_command(tmp_path):
    package = shutil.copytree(ROOT / "lib/mxrepro", tmp_path / "lib/mxrepro")
    shutil.copytree(ROOT / "experiments", package / "experiments")

    shutil.copytree(ROOT / "tests/models/toy", package / "models/toy")
    entry = 'MODELS = {"toy": Registration("Toy", {"toy": None}),'
    registry = package / "registry.py"
    registry.write_text(registry.read_text().replace("MODELS = {", entry))
    write(package / "experiments/toy/cfgs/demo.yaml", RECIPE)

    write(tmp_path / "a.png", noise())
    code = "import sys, mxrepro.cli as c; assert not any(c.main(a.split()) for a in sys.argv[1:])"
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    subprocess.run(
        [sys.executable, "-c", code, *COMMANDS], cwd=tmp_path, env=environment, check=True
    )
    log = (tmp_path / "out/demo/train/metrics.jsonl").read_text().splitlines()
    first, *_, last = (json.loads(line)["values"]["MaskLoss"] for line in log)
    assert last < 0.7 * first and (tmp_path / "found/a_pred.jpg").exists()
    assert "MaskLoss" in (tmp_path / "report.html").read_text()
