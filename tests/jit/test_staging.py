import numba
import numpy as np
import pytest
from scipy.special import expit

from atomnn.jit.launch import inner
from atomnn.jit.processor import WIDTH
from atomnn.jit.staging import exp, repeat, staged


@staged
def sigmoid(rows, count):
    for n in repeat(count):
        rows[n] = 1 / (1 + exp(0 - rows[n]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_exponential_is_right_to_rounding_and_never_overflows(dtype):
    inputs = np.concatenate([np.linspace(-79, 79, 500 * WIDTH - 4), [-1e30, -200, 200, 1e30]]).astype(dtype)
    outputs = inputs.copy()
    numba.njit(lambda rows: sigmoid(rows, len(rows)))(outputs.reshape(-1, WIDTH))
    np.testing.assert_allclose(outputs, expit(inputs.astype(float)), rtol=16 * np.finfo(dtype).eps, atol=2e-35)


@staged
def mark(memory, row, column, start):
    table, rest = memory.carve((2, 3), (-1,))
    table[row, column] = 1
    rest.span(start, 2)[1] = 2


def test_with_bounds_checks_generated_code_refuses_each_kind_of_bad_index(monkeypatch):
    """Past an axis into the next array, before the start, and past the end of the memory."""
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    checked, memory = numba.njit(lambda *arguments: mark(*arguments)), np.zeros((20, WIDTH))
    checked(memory[:9], 1, 2, 1)
    assert memory[:, 0].nonzero()[0].tolist() == [5, 8]
    for indices in ((2, 0, 0), (0, 3, 0), (1, -1, 0), (0, 0, 2)):
        with pytest.raises(IndexError, match="out of bounds in mark"):
            checked(memory[:9], *indices)
    assert not memory[9:].any()


def test_an_index_that_is_known_while_compiling_is_always_checked():
    beyond = staged(lambda memory: memory.view(2, 3)[0, 3])
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        numba.njit(lambda memory: beyond(memory))(np.zeros((9, WIDTH)))


def test_a_function_that_counts_no_references_may_not_return_an_array():
    tail = inner(lambda array: (array[1:], 0))
    with pytest.raises(TypeError, match="may not return an array"):
        numba.njit(lambda array: tail(array))(np.zeros(3))
