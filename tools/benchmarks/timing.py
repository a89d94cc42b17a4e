"""What the benchmarks share."""

import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mxrepro.api import Predictor
from mxrepro.checkpoint.file import Checkpoint
from mxrepro.config import load_config
from mxrepro.models import model_class
from mxrepro.structures import Objects, Sample

RATE = 1e-6  # Random weights stay finite at this rate, whose value costs no time.
Figures = dict[str, float]


class Options(NamedTuple):
    """`data` is the folder of real data, and `peer` a Python that has the peers' packages."""

    rounds: int
    overrides: list[str]
    data: Path
    peer: Path | None = None


def race(rounds: int, **rivals: Callable[[], object]) -> Figures:
    """Return each rival's median seconds, and the cores that ours, the first, kept busy.

    They take turns in one process, with the same threads, so that a drift in the machine's
    speed reaches all. The ratios are medians, of ours to the fastest other in the same turn.
    """
    import mxnet as mx

    walls: dict[str, list[float]] = {name: [] for name in rivals}
    cores = []
    for turn in range(-2, rounds):  # The first two warm up.
        for name, run in rivals.items():
            wall = time.perf_counter()
            cpu = time.process_time()
            run()
            mx.nd.waitall()
            if turn >= 0:
                walls[name].append(time.perf_counter() - wall)
                if name == next(iter(rivals)):
                    cores.append((time.process_time() - cpu) / walls[name][-1])
    for name, times in walls.items():
        print(f"{name}:", *(f"{seconds:.3g}" for seconds in times[:30]), file=sys.stderr)
    medians = {f"{name}, s": statistics.median(times) for name, times in walls.items()}
    ours, *others = (np.array(times) for times in walls.values())
    other = min(others, key=lambda times: float(np.median(times)))
    for name in list(walls)[1:] if len(others) > 1 else []:
        medians[f"speed-up over {name}"] = float(np.median(np.array(walls[name]) / ours))
    return medians | {
        "time ratio": float(np.median(ours / other)),
        "speed-up": float(np.median(other / ours)),
        "cores busy": statistics.median(cores),
    }


def make_sample(height: int, width: int) -> Sample:
    noise = np.random.RandomState(0).randint(0, 256, (height // 8, width // 8, 3), np.uint8)
    image = np.asarray(Image.fromarray(noise).resize((width, height)))
    boxes = np.array([[0.1, 0.1, 0.5, 0.6], [0.4, 0.3, 0.9, 0.9], [0.6, 0.1, 0.8, 0.4]])
    xyxy = (boxes * [width, height, width, height]).astype(int)
    return Sample("made", image, Objects(xyxy, np.array([3, 8, 15]), np.zeros(3, bool)))


def make_model(recipe: str, overrides: list[str]) -> tuple[Any, Checkpoint]:
    cfg = load_config(recipe, ["network.pretrained=random", "gpus=", *overrides])
    model, weights = model_class(cfg.symbol).start(cfg)
    return model, Checkpoint(Path("random"), weights, None)


def race_bare_network(recipe: str, sample: Sample, options: Options) -> Figures:
    """From a file to a prediction, against the forward pass alone, statically hybridized."""
    import mxnet as mx

    model, weights = make_model(recipe, options.overrides)
    predictor = Predictor(model.cfg, weights)
    graph = model.graph(weights)
    network = mx.gluon.SymbolBlock([*graph.outputs.values()], mx.sym.var("data", dtype="float32"))
    arrays = {key[4:]: mx.nd.array(value) for key, value in graph.weights.items()}
    network.collect_params().load_dict(arrays, mx.cpu(), ignore_extra=True)
    network.hybridize(static_alloc=True, static_shape=True)
    data = mx.nd.array(model.test_inputs(sample)["data"])
    with tempfile.NamedTemporaryFile(suffix=".jpg") as file:
        Image.fromarray(sample.image).save(file.name)
        return race(
            options.rounds, ours=lambda: predictor.predict(file.name), bare=lambda: network(data)
        )


def peak_gigabytes() -> float:
    """Return this process's own peak. `getrusage` may give that of the one that started it."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9
