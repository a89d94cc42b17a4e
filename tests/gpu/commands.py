"""Runs a JSON list of mxrepro commands on the null runtime, in one process to spare its start.

The last line printed has each command's peak, in GB on its fullest card.
"""

import gc
import json
import sys

from mxrepro import cli
from mxrepro.utils import runtime
from tests.gpu import null_cuda


def peak_of(command):
    import mxnet as mx

    counters = null_cuda.counters()
    gc.collect()
    for number in range(runtime.gpu_count()):
        if counters.used_bytes[number]:
            runtime.release_memory(mx.gpu(number))
        counters.peak_bytes[number] = counters.used_bytes[number]
    allocations = counters.allocations
    assert cli.main(command) == 0, command
    return max(counters.peak_bytes) / 1e9 if counters.allocations > allocations else 0


if __name__ == "__main__":
    runtime.start()
    print(json.dumps([peak_of(command) for command in json.loads(sys.argv[1])]))
