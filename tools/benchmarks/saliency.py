"""The saliency model, and its scorer beside PySODMetrics, from files to the nine scores.

Each scorer runs in a process of its own on one thread, and scores the folders once before it
is timed, which leaves out imports, numba's start and the disk.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from benchmarks.timing import Figures, Options, make_sample, race_bare_network
from mxrepro.dataset.saliency import pair_files

RECIPE = "saliency/vgg16_duts"
ROUNDS = 3

_OURS = """
from pathlib import Path
from mxrepro.dataset.saliency import score_files

def score(job):
    return score_files(Path(job["truth"]), Path(job["maps"]))
"""
_PEER = """
import py_sod_metrics as sod

def score(job):
    meters = sod.Fmeasure(), sod.MAE(), sod.Smeasure(), sod.WeightedFmeasure(), sod.Emeasure()
    for pair in job["pairs"]:
        mask, found = (cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in pair)
        if found.shape != mask.shape:
            found = cv2.resize(found, mask.shape[::-1], interpolation=cv2.INTER_LINEAR)
        for meter in meters:
            meter.step(pred=found, gt=mask)
    results = {key: value for meter in meters for key, value in meter.get_results().items()}
    scores = {"mae": results["mae"], "s_measure": results["sm"], "weighted_f": results["wfm"]}
    for name in "fe":
        curve, adaptive = results[name + "m"]["curve"], results[name + "m"]["adp"]
        scores["max_" + name], scores["mean_" + name] = curve.max(), curve.mean()
        scores["adaptive_" + name] = adaptive
    return scores
"""
_TIMED = """
import json, sys, time
import cv2

cv2.setNumThreads(1)
job = json.load(sys.stdin)
score(job)
start = time.perf_counter()
scores = score(job)
print(json.dumps([time.perf_counter() - start, scores]))
"""


def _run(python: Path, program: str, job: str) -> tuple[float, dict[str, float]]:
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [str(python), "-c", program + _TIMED]
    try:
        done = subprocess.run(command, input=job, env=one_thread, capture_output=True, text=True)
    except OSError as cause:
        raise SystemExit(f"{python}: {cause.strerror}; give a Python interpreter") from cause
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise SystemExit(f"{python}: could not score the maps: {last_line}")
    seconds, scores = json.loads(done.stdout)
    return seconds, scores


def scoring(truth: Path, maps: Path, peer_python: Path) -> Figures:
    """Return both median times, the speed-up and the largest difference between the scores.

    `peer_python` has PySODMetrics installed. The difference is NaN if one of its scores is.
    """
    pairs = [[str(path) for path in pair] for pair in pair_files(truth, maps)]
    job = json.dumps({"truth": str(truth), "maps": str(maps), "pairs": pairs})
    # The two take turns, so that a drift in the machine's speed reaches both.
    sides = ((Path(sys.executable), _OURS), (peer_python, _PEER))
    ours, peer = zip(*([_run(*side, job) for side in sides] for _ in range(ROUNDS)), strict=True)
    ours_s, peer_s = (statistics.median(seconds for seconds, _ in runs) for runs in (ours, peer))
    differences = [value - peer[0][1][name] for name, value in ours[0][1].items()]
    return {
        "ours, s": ours_s,
        "PySODMetrics, s": peer_s,
        "speed-up": peer_s / ours_s,
        "largest difference": float(np.abs(differences).max()),
    }


def bench_scoring(options: Options) -> Figures:
    """On ECSSD's test masks. Each map is its mask, blurred and blended with the grey photo."""
    assert options.peer
    masks = options.data / "ECSSD/test/ground_truth_mask"
    with tempfile.TemporaryDirectory() as maps:
        for mask in masks.iterdir():
            blurred = Image.open(mask).convert("L").filter(ImageFilter.GaussianBlur(12))
            photo = Image.open(masks.parent / f"images/{mask.stem}.jpg").convert("L")
            Image.blend(blurred, photo, 0.3).save(Path(maps, mask.name))
        return scoring(masks, Path(maps), options.peer)


def bench_test(options: Options) -> Figures:
    """From a 400×300 file to its map, on random weights."""
    return race_bare_network(RECIPE, make_sample(300, 400), options)
