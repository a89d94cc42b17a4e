"""Vector arithmetic for numba kernels, without the temporary arrays that NumPy's would make."""

import numpy as np

from mxrepro.utils import jit


@jit.kernel()
def add_scaled(total: np.ndarray, factor: np.float32, values: np.ndarray) -> None:
    for n in range(len(total)):
        total[n] += factor * values[n]
