"""float32 matrix products for kernels that run on several Python threads at once."""

from contextlib import AbstractContextManager
from functools import cache

import numpy as np
import scipy.linalg  # noqa: F401  It loads the BLAS that numba calls, so that it can be limited.
from threadpoolctl import ThreadpoolController

from mxrepro.utils import jit


@jit.kernel()
def multiply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return left · right by SciPy's BLAS. NumPy 1.23's is too old to know new processors."""
    return left @ right


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager[object]:
    """Keep each product on its caller's thread, within this context."""
    return _blas().limit(limits=1)
