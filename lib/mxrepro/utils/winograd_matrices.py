"""Winograd's F(4×4, 3×3), with which a 3×3 convolution needs a quarter of the products.

A 6×6 patch d gives the 4×4 outputs A[(G g Gᵀ) ∘ (B d Bᵀ)]Aᵀ, summed over the input channels:
that is 36 matrix products.
"""

import numpy as np

# Evaluating at these, and at infinity, loses fewer digits than at the usual 0, ±1 and ±2.
_POINTS = np.array([0, 2 / 3, -2 / 3, 1.5, -1.5])


def _powers(count: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


A = _powers(4).T.astype(np.float32, order="C")
G = _powers(3)
B = np.linalg.inv(_powers(6)).T.round(12).astype(np.float32, order="C")
