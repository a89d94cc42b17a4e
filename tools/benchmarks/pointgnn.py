"""Point-GNN from a KITTI frame's files to its boxes, beside the authors' recorded times."""

from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

from benchmarks.rfcn import RECORDED_REFERENCE_JOB, reference_job
from benchmarks.timing import Figures, Options, peak_gigabytes, race
from mxrepro.api.predicting import Predictor, open_model
from mxrepro.checkpoint.file import Checkpoint

RECORDED = {"T1": 3.3, "T3": 7.5}  # Median seconds a frame, on TensorFlow 1.15.
WEIGHTS = "pointgnn/car_auto_T1_train"


def scans(options: Options) -> list[Path]:
    return sorted((options.data / "kitti/training/velodyne").glob("*.bin"))[: options.rounds]


def bench_frames(options: Options) -> Figures:
    """The authors' T1, and a T3 that repeats its round twice more with the last layer zeroed.

    That costs what any T3 costs, and finds real cars to merge. Each turn takes the next frame.
    """
    cfg, weights = open_model(options.data / WEIGHTS)
    assert isinstance(weights, Checkpoint)
    predictors = {"T1": Predictor(cfg, weights)}
    more = {
        key.replace("rounds.0", f"rounds.{number}"): value * (".update.1." not in key)
        for key, value in weights.arrays.items()
        for number in (1, 2)
        if "rounds.0" in key
    }
    cfg.network.ROUNDS = 3
    predictors["T3"] = Predictor(cfg, replace(weights, arrays=weights.arrays | more, record=None))
    frames = scans(options)
    for frame in frames:
        predictors["T3"].predict(frame)
    figures = {"peak GB": peak_gigabytes()}  # Before the reference job takes its own.

    def predict(name: str, turns: cycle) -> None:
        predictors[name].predict(next(turns))

    rivals = {name: partial(predict, name, cycle(frames)) for name in predictors}
    times = race(len(frames), **rivals, reference=reference_job(options.overrides))
    scale = times["reference, s"] / RECORDED_REFERENCE_JOB
    for name, recorded in RECORDED.items():
        figures[f"{name}, s"] = times[f"{name}, s"]
        figures[f"{name} speed-up"] = recorded * scale / times[f"{name}, s"]
    return figures | {"reference, s": times["reference, s"]}
