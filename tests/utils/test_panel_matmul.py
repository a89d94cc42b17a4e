import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mxrepro.utils.panel_matmul import LANES, multiply_panel


@given(st.integers(1, 200), st.integers(1, 70), st.sampled_from("CF"))
def test_products_of_whole_numbers_are_exact(rows, depth, order):
    rng = np.random.RandomState(rows)
    x = rng.randint(-9, 9, (rows + 1, depth + 1)).astype("f", order)
    panel = rng.randint(-9, 9, (depth, LANES + 3)).astype("f")
    product = np.full((rows + 1, LANES), np.nan, "f")
    multiply_panel(x, panel, product[:rows])
    assert np.array_equal(product[:rows], x[:rows, :depth] @ panel[:, :LANES])
    assert np.isnan(product[rows]).all()
