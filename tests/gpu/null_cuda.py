"""Building the null CUDA runtime of `null_cuda.c`, starting processes on it, and reading it."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

from tests.helpers import ROOT, Result

_SOURCE = Path(__file__).with_suffix(".c")
_MAX_CARDS = 8


def environment(folder: Path) -> dict[str, str]:
    """Build the runtime in `folder`, and return the variables that put a process on it."""
    library = folder / "libcuda.so.1"
    # With the driver's name, it also stands in for the driver that MXNet is linked to.
    flags = ["-shared", "-fPIC", "-O2", "-Wall", "-Werror", f"-Wl,-soname,{library.name}"]
    subprocess.run(["cc", *flags, "-o", library, _SOURCE], check=True)
    inherited = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
    # Operator tuning times MXNet's CPU kernels at each import.
    return inherited | {"LD_PRELOAD": str(library), "MXNET_USE_OPERATOR_TUNING": "0"}


class Counters(ctypes.Structure):
    """What the runtime has been asked to do. The fields keep changing."""

    _fields_ = (
        ("allocations", ctypes.c_int64),
        ("waits", ctypes.c_int64),
        ("bytes_to_host", ctypes.c_int64),
        ("serial_rows", ctypes.c_int64),
        ("used_bytes", ctypes.c_int64 * _MAX_CARDS),
        ("peak_bytes", ctypes.c_int64 * _MAX_CARDS),
    )


def counters() -> Counters:
    """Return the counters of this process, which must be on the null runtime."""
    return Counters.in_dll(ctypes.CDLL(None), "null_cuda_counters")


def is_loaded() -> bool:
    return hasattr(ctypes.CDLL(None), "null_cuda_counters")


def run(*arguments, **settings):
    """Run a Python module, from a process on the null runtime. `sm=70` sets NULL_CUDA_SM."""
    variables = {f"NULL_CUDA_{name.upper()}": str(value) for name, value in settings.items()}
    command = [sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | variables, cwd=ROOT, capture_output=True, text=True, timeout=1800
    )
    return Result(done.returncode, done.stdout, done.stderr)
