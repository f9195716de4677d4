import numba
import numpy as np
import pytest

from atomnn.jit.matrices import add_product, set_transpose
from atomnn.jit.processor import WIDTH


@numba.njit
def both(out, left, right, flipped, n_rows, n_terms):
    set_transpose(flipped, left)
    add_product(out, left, right, n_rows, n_terms, False)
    add_product(out, flipped, right, n_rows, n_terms, True)


@pytest.mark.parametrize("seed", range(12))
def test_products_equal_numpys_at_any_size(seed):
    random = np.random.default_rng(seed)
    n_rows, n_terms, n_columns = *random.integers(1, 4 * WIDTH, 2), seed * WIDTH + random.integers(1, WIDTH)

    def padded(*shape):
        return np.pad(random.normal(size=shape), [(0, -length % WIDTH) for length in shape])

    out, left, right = padded(n_rows, n_columns), padded(n_rows, n_terms), padded(n_terms, n_columns)
    expected, flipped = out + 2 * left @ right, np.empty(left.shape[::-1])
    both(out, left, right, flipped, n_rows, n_terms)
    np.testing.assert_array_equal(flipped, left.T)
    np.testing.assert_allclose(out, expected, atol=1e-12)
