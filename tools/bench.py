"""Time each model beside its baselines. Run it on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import (
    commands,
    pixellink,
    pointgnn,
    precision,
    rfcn,
    runtimes,
    saliency,
    workers,
    yolov3,
)
from benchmarks.table import table
from benchmarks.timing import Figures, Options
from mxrepro.utils import processor, runtime

BFLOAT16: dict[str, Callable[[Options], Figures]] = {
    "bf16-train": partial(precision.bench_train, "rfcn"),
    "bf16-test": partial(precision.bench_test, "rfcn"),
    "fpn-train": partial(precision.bench_train, "fpn"),
    "fpn-test": partial(precision.bench_test, "fpn"),
    "bf16-gradients": precision.bench_gradients,
    **{
        f"bf16-{name}": partial(precision.bench_gluon_train, name)
        for name in precision.GLUON_RECIPES
    },
}
BENCHES: dict[str, Callable[[Options], Figures]] = {
    **BFLOAT16,
    "commands": commands.bench_commands,
    "psroi": rfcn.bench_psroi,
    "test": rfcn.bench_test,
    "exports": rfcn.bench_exports,
    "runtimes": runtimes.bench_runtimes,
    "train": rfcn.bench_train,
    "memory": rfcn.bench_memory,
    "deformable-test": rfcn.bench_deformable_test,
    "deformable-train": rfcn.bench_deformable_train,
    "workers": workers.bench_scaling,
    "yolov3-test": yolov3.bench_test,
    "yolov3-train": yolov3.bench_train,
    "pixellink-test": pixellink.bench_test,
    "pixellink-decode": pixellink.bench_decode,
    "pointgnn": pointgnn.bench_frames,
    "saliency-test": saliency.bench_test,
    "saliency": saliency.bench_scoring,
}
NEED_DATA = (*BFLOAT16, "commands", "pixellink-decode", "pointgnn", "saliency")


def missing_requirement(name: str, options: Options) -> str | None:
    """Return what a benchmark needs and does not have here, if there is such a thing."""
    if name in BFLOAT16 and not processor.runs_bfloat16():
        # The models would fall back to float32, and be timed against themselves.
        return "a processor with AVX-512"
    if name in NEED_DATA and not options.data.is_dir():
        return "--data"
    if name == "saliency" and not options.peer:
        return "--peer"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=BENCHES, help="run one benchmark")
    parser.add_argument("--table", action="store_true", help="print the five models' table")
    parser.add_argument("--rounds", type=int, default=9, help="timed turns (9)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=value")
    data = os.environ.get("MXREPRO_TEST_DATA", "../shared/data")
    parser.add_argument("--data", type=Path, default=data, help="real data (%(default)s)")
    parser.add_argument(
        "--peer", type=Path, help="a Python with torch, torchvision and PySODMetrics"
    )
    args = parser.parse_args()
    options = Options(args.rounds, args.set, args.data, args.peer)
    if args.table:
        if args.set or not args.data.is_dir():
            parser.error("--table needs the real data of --data, and takes no --set")
        runtime.start()
        for line in table(options):
            print(line, flush=True)
        return
    for name in [args.only] if args.only else BENCHES:
        missing = missing_requirement(name, options)
        if missing and args.only:
            raise SystemExit(f"{name} not run: it needs {missing}")
        if missing:
            print(f"{name} not run: it needs {missing}", flush=True)
        elif args.only:
            runtime.start()
            figures = BENCHES[name](options)
            print(name, json.dumps({key: float(f"{value:.4g}") for key, value in figures.items()}))
        else:  # A process each, so that one's memory does not count in the next.
            subprocess.run([sys.executable, *sys.argv, "--only", name], check=True)


if __name__ == "__main__":
    main()
