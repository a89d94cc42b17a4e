"""What has to happen before MXNet is imported, whichever module imports it first."""

import ctypes
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from mxrepro.errors import InstallError

LAST_PYTHON = (3, 12)  # MXNet needs NumPy 1, which ends there.

# What mxnet-cu112 is linked to, in NVIDIA's wheels. Each finds the libraries that it needs itself.
CUDA_LIBRARIES = (
    "cuda_runtime/lib/libcudart.so.11.0",
    "cublas/lib/libcublas.so.11",
    "cufft/lib/libcufft.so.10",
    "curand/lib/libcurand.so.10",
    "cusolver/lib/libcusolver.so.11",
    "cuda_nvrtc/lib/libnvrtc.so.11.2",
    "nvtx/lib/libnvToolsExt.so.1",
    "nccl/lib/libnccl.so.2",
    "cudnn/lib/libcudnn.so.8",
)


def python_is_supported() -> bool:
    return sys.version_info[:2] <= LAST_PYTHON


def is_missing(error: Exception) -> bool:
    """Tell whether `error` comes from importing MXNet on a Python that cannot have it."""
    wants_mxnet = isinstance(error, ModuleNotFoundError) and error.name in ("mxnet", "gluoncv")
    return wants_mxnet and not python_is_supported()


def unsupported_python() -> InstallError:
    return InstallError(
        "this job needs MXNet, which runs on Python 3.10 to 3.12, and this is Python "
        f"{sys.version_info.major}.{sys.version_info.minor}; `make setup` in a clone of "
        "mxrepro supplies such a Python"
    )


def prepare() -> None:
    import numpy

    # MXNet reads `numpy.bool`, which NumPy 1.24 removed and NumPy 2 brought back.
    vars(numpy).setdefault("bool", bool)
    _load_cuda_libraries()


def _load_cuda_libraries() -> None:
    """Load the GPU build's libraries from NVIDIA's wheels, where the system would not find them.

    One that no wheel holds is left to the system.
    """
    folders = [Path(entry) for entry in sys.path]
    if not any(any(folder.glob("mxnet_cu112-*.dist-info")) for folder in folders):
        return
    # MXNet was built with an earlier cuDNN 8, and would warn of that.
    os.environ.setdefault("MXNET_CUDNN_LIB_CHECKING", "0")
    ctypes.CDLL("libz.so.1")  # Without it, cuDNN aborts at the first convolution.
    for library in CUDA_LIBRARIES:
        paths = [folder / "nvidia" / library for folder in folders]
        found = [path for path in paths if path.is_file()]
        if found:
            ctypes.CDLL(str(found[0]))


class BeforeMXNet:
    """An entry of `sys.meta_path` that finds nothing. It calls `prepare` when MXNet is wanted."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        if name == "mxnet":
            prepare()
