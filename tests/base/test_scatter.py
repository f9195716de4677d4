import sys

import numpy as np
import pytest
import torch

from atomnn.base import scatter


@pytest.fixture
def fresh():
    scatter._extension.cache_clear()
    yield
    scatter._extension.cache_clear()


def derivatives(shape):
    """A function of the scatter-sum, with its first and second derivatives."""
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(shape, dtype=torch.float64, generator=generator, requires_grad=True)
    sums = scatter.scatter_sum(values.sin(), torch.randint(5, shape[:1], generator=generator), 7)
    (first,) = torch.autograd.grad((sums**3).sum(), values, create_graph=True)
    return sums, first, *torch.autograd.grad((first**2).sum(), values)


@pytest.mark.parametrize("shape", [(20,), (20, 3), (20, 2, 3), (0, 3)])
def test_sums_match_numpy(shape):
    random = np.random.default_rng(0)
    values, index = random.normal(size=shape), random.integers(5, size=shape[0])
    expected = np.zeros((7, *shape[1:]))
    np.add.at(expected, index, values)
    np.testing.assert_allclose(scatter.scatter_sum(torch.tensor(values), torch.tensor(index), 7), expected)


@pytest.mark.parametrize("shape", [(20,), (20, 3), (20, 2, 3)])
def test_torch_scatter_agrees_through_the_second_derivative(shape, monkeypatch):
    extension = pytest.importorskip("torch_scatter", reason="torch-scatter is optional; `make test-scatter` builds it")
    assert scatter._extension() is extension.scatter_sum
    with_extension = derivatives(shape)
    monkeypatch.setattr(scatter, "_extension", lambda: None)
    torch.testing.assert_close(with_extension, derivatives(shape), rtol=0, atol=0)


def test_a_broken_torch_scatter_is_passed_over(tmp_path, monkeypatch, fresh):
    (tmp_path / "torch_scatter.py").write_text("raise OSError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch_scatter", raising=False)
    assert scatter.scatter_sum(torch.ones(3), torch.tensor([0, 1, 1]), 2).tolist() == [1, 2]
