"""What has to happen before MXNet is imported, whichever module imports it first."""

import sys
from collections.abc import Sequence

from mxrepro.errors import InstallError

LAST_PYTHON = (3, 12)  # MXNet needs NumPy 1, which ends there.


def prepare() -> None:
    if sys.version_info[:2] > LAST_PYTHON:
        raise InstallError(
            "this job needs MXNet, which runs on Python 3.10 to 3.12, and this is Python "
            f"{sys.version_info.major}.{sys.version_info.minor}; `make setup` in a clone of "
            "mxrepro supplies such a Python"
        )
    import numpy

    # MXNet reads `numpy.bool`, which NumPy 1.24 removed and NumPy 2 brought back.
    vars(numpy).setdefault("bool", bool)


class BeforeMXNet:
    """An entry of `sys.meta_path` that finds nothing. It calls `prepare` when MXNet is wanted."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        if name == "mxnet":
            prepare()
