"""What NVIDIA's driver says of this machine's GPUs. Asking it takes no memory on any of them."""

import ctypes
import logging
import os
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from mxrepro.errors import InstallError

logger = logging.getLogger(__name__)

# mxnet-cu112 holds code for 5.0, 6.0, 7.0, 8.0 and 8.6, and no PTX. A GPU also runs the code of an
# earlier one of the same major version.
_MAJOR_VERSIONS = range(5, 9)
_MAJOR_ATTRIBUTE = 75
_MINOR_ATTRIBUTE = 76
_COMPILER_VERSION = 11080  # NVRTC 11.8, as the driver spells versions.
_FIRST_GPU = "MXREPRO_FIRST_GPU"


class Card(NamedTuple):
    """A GPU, with its compute capability."""

    name: str
    major: int
    minor: int

    @property
    def runs_mxnet(self) -> bool:
        return self.major in _MAJOR_VERSIONS

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.major}.{self.minor})"


@cache
def _driver() -> ctypes.CDLL | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return None if driver.cuInit(0) else driver


def _ask(function: str, *arguments: int) -> int:
    """Return the number that a function of the driver gives, or 0 if it gives none."""
    answer = ctypes.c_int(0)
    driver = _driver()
    if driver:
        getattr(driver, function)(ctypes.byref(answer), *arguments)
    return answer.value


def cards() -> list[Card]:
    """Return the GPUs that this process may use, in MXNet's order."""
    driver = _driver()
    if driver is None:
        return []
    found = []
    for number in range(_ask("cuDeviceGetCount")):
        handle = _ask("cuDeviceGet", number)
        name = ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(name, len(name), handle)
        major = _ask("cuDeviceGetAttribute", _MAJOR_ATTRIBUTE, handle)
        minor = _ask("cuDeviceGetAttribute", _MINOR_ATTRIBUTE, handle)
        found.append(Card(name.value.decode(errors="replace"), major, minor))
    return found


def require_usable(numbers: Sequence[int]) -> None:
    """Refuse a GPU that MXNet has no code for, and make up for an old driver."""
    installed = cards()
    for number in numbers:
        card = installed[device_id(number)]
        if not card.runs_mxnet:
            raise InstallError(
                f"GPU {number} is a {card}, and mxnet-cu112 has code only for 5.0 to 8.9; choose "
                "another GPU with --set gpus=N, run on the CPU with --set gpus=, or run a trained "
                "model on this GPU in another program, after `mxrepro export --format onnx`"
            )
    if _ask("cuDriverGetVersion") < _COMPILER_VERSION and "MXNET_USE_FUSION" not in os.environ:
        logger.warning(
            "NVIDIA's driver is older than version 520 and cannot load MXNet's fused kernels, so "
            "they are turned off; update the driver for more speed"
        )
        os.environ["MXNET_USE_FUSION"] = "0"


def with_first_gpu(number: int, count: int) -> dict[str, str]:
    """Return the variables for a process in which GPU `number` of `count` changes places with 0.

    MXNet's parameter server always takes memory on its process's first GPU.
    """
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",") if listed else [str(other) for other in range(count)]
    names[0], names[number] = names[number], names[0]
    return {"CUDA_VISIBLE_DEVICES": ",".join(names), _FIRST_GPU: str(number)}


def device_id(number: int) -> int:
    """Return what MXNet calls an entry of `gpus`. It differs only after `with_first_gpu`."""
    first = int(os.environ.get(_FIRST_GPU, 0))
    return {first: 0, 0: first}.get(number, number)
