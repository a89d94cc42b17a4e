"""Load MXNet with the settings that it reads only once."""

import importlib
import importlib.util
import logging
import os
import re
import sys
import threading
from functools import cache
from typing import Any

from mxrepro import mxnet_import
from mxrepro.errors import InstallError
from mxrepro.utils import cuda, processor

logger = logging.getLogger(__name__)

_importing = threading.Lock()
_PROVIDERS = {
    "libGL": "apt install libgl1",
    "libglib": "apt install libglib2.0-0",
    "libgthread": "apt install libglib2.0-0",
    "libgomp": "apt install libgomp1",
    "libquadmath": "apt install libquadmath0",
    "libz.": "apt install zlib1g",
    "libcuda.so": "install NVIDIA's driver, or the CPU build: `make setup FLAVOR=cpu`",
    **dict.fromkeys(
        ("libcu", "libnv", "libnccl"),
        "NVIDIA's wheels hold it: `make setup FLAVOR=cu112`, or "
        "`MXREPRO_FLAVOR=cu112 pip install .`",
    ),
}


def thread_count() -> int:
    """Return OMP_NUM_THREADS if set, else the cores that this process may use."""
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    if chosen.isdecimal() and int(chosen) > 0:
        return int(chosen)
    import joblib  # Unlike os.cpu_count, it knows of containers' quotas.

    return int(joblib.cpu_count())


def choose_blas_kernels() -> None:
    """Name the processor's family to each OpenBLAS that is not loaded yet, unless the user has.

    Those in NumPy 1.23, MXNet and OpenCV take a new processor for one of 2007, and are then two to
    four times as slow.
    """
    if processor.has_avx512():
        os.environ.setdefault("OPENBLAS_CORETYPE", "SkylakeX")
    elif processor.flags() >= {"avx2", "fma"}:
        os.environ.setdefault("OPENBLAS_CORETYPE", "Haswell")


def start() -> None:
    """Import MXNet and OpenCV. Variables that the user has set are left alone."""
    if not mxnet_import.python_is_supported():
        raise mxnet_import.unsupported_python()
    choose_blas_kernels()
    # Unset, MXNet takes half of the cores.
    os.environ.setdefault("OMP_NUM_THREADS", str(thread_count()))
    # Unbounded, each new image shape keeps its kernels and their buffers for ever.
    os.environ.setdefault("MXNET_MKLDNN_CACHE_NUM", "64")
    # oneDNN compiles kernels for each image shape. By default it keeps those of only ten shapes.
    os.environ.setdefault("DNNL_PRIMITIVE_CACHE_CAPACITY", "8192")
    # Each new image shape would also repeat cuDNN's search, and print a line.
    os.environ.setdefault("MXNET_CUDNN_AUTOTUNE_DEFAULT", "0")
    # A freed GPU buffer is reused only for one of the same size, after rounding up to this.
    os.environ.setdefault("MXNET_GPU_MEM_POOL_PAGE_SIZE", "65536")
    os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")
    # MXNet imports it for one rare job, and that takes a fifth of a short command's time.
    _load_on_first_use("scipy.stats")
    require("mxnet")
    require("cv2")


def _load_on_first_use(name: str) -> None:
    if name in sys.modules:
        return
    spec = importlib.util.find_spec(name)
    assert spec and spec.loader
    spec.loader = importlib.util.LazyLoader(spec.loader)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    package, _, child = name.rpartition(".")
    setattr(sys.modules[package], child, module)


def require(module: str) -> None:
    """Import `module`, or name the system library that it lacks."""
    try:
        importlib.import_module(module)
    except (ImportError, OSError) as error:
        missing = re.search(r"(lib[\w.+-]+): cannot open shared object", str(error))
        if not missing:
            raise InstallError(f"cannot import {module}: {error}; reinstall mxrepro") from error
        library = missing[1]
        fixes = (fix for start, fix in _PROVIDERS.items() if library.startswith(start))
        raise InstallError(
            f"{module} needs the system library {library}, which is missing; "
            + next(fixes, "install it")
        ) from error


class _WithoutTorch:
    """An entry of `sys.meta_path` that makes `import torch` fail."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "torch":
            raise ModuleNotFoundError(name=name)


@cache
def gluoncv() -> Any:
    """Import GluonCV, which fails beside PyTorch 2 unless that is hidden from it.

    It also tells Pillow to fill an image that is cut short with grey, which is undone.
    """
    from PIL import ImageFile

    with _importing:
        lenient = ImageFile.LOAD_TRUNCATED_IMAGES
        torch = sys.modules.pop("torch", None)
        sys.meta_path.insert(0, _WithoutTorch)
        try:
            return importlib.import_module("gluoncv")
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = lenient
            sys.meta_path.remove(_WithoutTorch)
            if torch:
                sys.modules["torch"] = torch


def gpu_count() -> int:
    import mxnet as mx

    try:
        return mx.context.num_gpus()
    except mx.MXNetError:  # A CUDA build with no usable driver.
        return 0


def gpu_numbers(gpus: str) -> list[int]:
    """Return those of the GPUs in `gpus` that this machine has. Refuse any that cannot be used."""
    wanted = [int(number) for number in gpus.split(",") if number]
    count = gpu_count() if wanted else 0
    found = [number for number in wanted if number < count]
    if found:
        cuda.require_usable(found)
    return found


def devices(gpus: str) -> list[Any]:
    """Return the MXNet contexts, of those that `gpus` lists, that this machine has."""
    import mxnet as mx

    found = [mx.gpu(cuda.device_id(number)) for number in gpu_numbers(gpus)]
    if gpus and len(found) < len(gpus.split(",")):
        count = gpu_count()
        logger.warning(
            "gpus is '%s', but MXNet finds %s: running on %s",
            gpus,
            f"only {count}" if count else "no GPU",
            ", ".join(map(str, found)) or "the CPU",
        )
    return found or [mx.cpu()]


def is_gpu(device: Any) -> bool:
    """Every choice between the CPU's code and a GPU's asks this, so tests can run both on a CPU."""
    return device.device_type == "gpu"


def release_memory(device: Any) -> None:
    """Hand back a GPU's freed buffers. MXNet would keep them for buffers of just those sizes."""
    import mxnet as mx

    if device.device_type == "gpu":
        mx.nd.zeros(1, device)  # `empty_cache` fails on a GPU that has never held anything.
        mx.nd.waitall()
        device.empty_cache()
