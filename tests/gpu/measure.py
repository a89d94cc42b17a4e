"""What a recipe's updates cost the host, and how much of a card they take, on the null runtime.

    make test-gpu ARGS="measure RECIPE --updates 20 --set dataset.dataset_path=..."

The times of threads are processor time, so other work on the machine hardly changes them.
The other figures are for one update, but for the two sizes of memory.
"""

import argparse
import json
import statistics
import time
from itertools import islice
from pathlib import Path

from mxrepro.checkpoint.file import Checkpoint
from mxrepro.config import load_config
from mxrepro.core.loader import TrainLoader
from mxrepro.dataset import open_training_sets
from mxrepro.models import model_class
from mxrepro.utils import runtime
from mxrepro.utils.memory import resident_bytes
from tests.gpu import null_cuda


def measure(recipe, settings, warmup, updates, preload):
    """Return the figures of `updates` updates, which follow `warmup` others.

    With `preload`, the samples are loaded first, so that no loader runs beside the updates.
    """
    import mxnet as mx

    cfg = load_config(recipe, ["network.pretrained=random", *settings])
    sets = open_training_sets(cfg)
    model, arrays = model_class(cfg.symbol).start(cfg, sets)
    learner = model.learner(runtime.devices(cfg.gpus), Checkpoint(Path(recipe), arrays, None), {})
    loader = TrainLoader(model, model.train_entries(sets))
    loading_ms = []
    load = model.train_inputs

    def timed_load(*arguments):
        began = time.thread_time()
        shard = load(*arguments)
        loading_ms.append(1000 * (time.thread_time() - began))
        return shard

    model.train_inputs = timed_load
    batches = islice(loader.epoch(0), warmup + updates)
    if preload:
        batches = iter(list(batches))
    counters = null_cuda.counters()

    def run(count):
        for shards in islice(batches, count):
            learner.step(shards, 0.001)
        mx.nd.waitall()

    def totals():
        return {
            "seconds": time.monotonic(),
            "main_ms": 1000 * time.thread_time(),
            "all_but_loader_ms": 1000 * time.process_time() - sum(loading_ms),
            "allocations": counters.allocations,
            "waits": counters.waits,
            "bytes_to_host": counters.bytes_to_host,
            "serial_rows": counters.serial_rows,
        }

    run(warmup)
    before = totals()
    run(updates)
    each_update = {name: (total - before[name]) / updates for name, total in totals().items()}
    main_ms = each_update.pop("main_ms")
    other_ms = each_update.pop("all_but_loader_ms") - main_ms
    return {
        "main_ms_an_image": main_ms / loader.per_update,
        "other_threads_ms_an_image": other_ms / loader.per_update,
        "loader_ms_an_image": statistics.median(loading_ms) / model.update_shape[1],
        **each_update,
        "peak_gb": max(counters.peak_bytes) / 1e9,
        "host_gb": resident_bytes() / 1e9,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("--set", action="append", default=[], dest="settings")
    parser.add_argument("--warmup", type=int, default=2)
    parser.add_argument("--updates", type=int, default=10)
    parser.add_argument("--preload", action="store_true")
    runtime.start()
    figures = measure(**vars(parser.parse_args()))
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
