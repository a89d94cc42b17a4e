import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxrepro.utils.packed_matmul import LANES, multiply_into, pack


@given(st.integers(1, 200), st.integers(1, 70), st.integers(1, 70))
def test_products_of_whole_numbers_are_exact(rows, inputs, outputs):
    rng = np.random.RandomState(rows)
    x = rng.randint(-9, 9, (rows, inputs)).astype("f")
    kernel = rng.randint(-9, 9, (outputs, inputs)).astype("f")
    packed = pack(kernel)
    product = np.full((rows, len(packed) * LANES), np.nan, "f")
    multiply_into(x, packed, product)
    assert np.array_equal(product[:, :outputs], x @ kernel.T)
    assert not product[:, outputs:].any()


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="do not fit"):
        multiply_into(np.ones((2, 3), "f"), pack(np.ones((5, 4))), np.ones((2, LANES), "f"))
