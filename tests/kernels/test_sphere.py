"""Squaring a function on the sphere, against a grid of points."""

import numpy as np
import pytest
import torch

from atomnn.descriptors.density import cubic_quadrature
from atomnn.kernels.stages import sphere


@pytest.mark.parametrize("degree", range(9))
def test_the_square_is_exact_at_every_degree(degree, monkeypatch):
    monkeypatch.setattr(sphere, "fence", lambda: None)  # The formulas then run on NumPy's numbers.
    function = np.random.default_rng(degree).normal(size=(degree + 1) ** 2)
    found, rings = np.full_like(function, np.nan), np.full((2, len(function)), np.nan)
    sphere.square(function, degree, found, rings)
    rule = cubic_quadrature(degree, torch.float64, torch.device("cpu")).numpy()
    np.testing.assert_allclose(found, (rule @ function) ** 2 @ rule, atol=1e-11)
