"""The compiled back end: the functions of `reference`, as calls to Numba kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from atomnn.geometry.environments import Environments
from atomnn.jit.lanes import WIDTH
from atomnn.jit.launch import expect_shapes, run
from atomnn.kernels.cpu import density, invariants, pairs
from atomnn.kernels.shapes import Basis, Channels, Mixing, legendre_recurrence

# Tiles that make it worth waking another thread: about 512 atoms or sublists.
_GRAIN = 512 // WIDTH


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _run_density(function: Callable[..., Any], atoms: Environments, basis: Basis, *tensors: Tensor) -> Tensor:
    """Run one of the density's kernels. The last tensor is its output."""
    vectors, counts = _array(atoms.vectors), _array(atoms.pair_counts)
    tiles = np.full((-(-len(counts) // WIDTH), WIDTH), -1)
    # Sublists of like length share a tile, so that little is padding.
    tiles.reshape(-1)[: len(counts)] = np.argsort(-counts, kind="stable")
    table = legendre_recurrence(basis.degree).astype(vectors.dtype)
    offsets = _array(atoms.pair_offsets)
    run(function, len(tiles), _GRAIN, vectors, offsets, tiles, basis.cutoff, table, *map(_array, tensors))
    return tensors[-1]


def _empty_density(atoms: Environments, basis: Basis) -> Tensor:
    return atoms.vectors.new_empty(len(atoms.pair_counts), basis.n_harmonics * basis.n_radial)


def expand(atoms: Environments, basis: Basis) -> Tensor:
    """As `reference.expand`."""
    return _run_density(density.expand, atoms, basis, _empty_density(atoms, basis))


def expand_vjp(atoms: Environments, basis: Basis, cotangent: Tensor) -> Tensor:
    """As `reference.expand_vjp`."""
    expect_shapes(cotangent=(cotangent, (len(atoms.pair_counts), basis.n_harmonics * basis.n_radial)))
    return _run_density(density.expand_vjp, atoms, basis, cotangent, atoms.vectors.new_empty(atoms.vectors.shape))


def expand_jvp(atoms: Environments, basis: Basis, tangent: Tensor) -> Tensor:
    """As `reference.expand_jvp`."""
    expect_shapes(tangent=(tangent, atoms.vectors.shape))
    return _run_density(density.expand_jvp, atoms, basis, tangent, _empty_density(atoms, basis))


class Invariants:
    """The `Contraction` that `reference.contract` gives."""

    def __init__(self, rows: Tensor, atoms: Environments, mixing: Mixing, shape: Channels, quadrature: Tensor) -> None:
        n_blocks, _, n_radial, _ = mixing.weights.shape
        expect_shapes(
            rows=(rows, (len(atoms.pair_counts), (shape.degree + 1) ** 2 * n_radial)),
            weights=(mixing.weights, (n_blocks, shape.degree + 1, n_radial, shape.n_channels)),
            bias=(mixing.bias, (len(atoms.element_counts), shape.n_channels)),
            blocks=(mixing.blocks, (len(rows),)),
        )
        self._rows, self._weights, self._bias = rows, mixing.weights, mixing.bias
        indices = map(_array, (atoms.order, atoms.sublist_offsets, mixing.blocks))
        tiling = invariants.arrange(np.array(atoms.element_counts), *indices, n_blocks)
        self._layout = tiling, shape, _array(quadrature)
        self._channels = rows.new_empty(len(tiling.species), (shape.degree + 1) ** 2, shape.n_channels, WIDTH)
        self._row_change, self._change = rows, self._channels
        self.values = self._features(True, rows.new_empty(len(atoms), shape.n_features))

    def _run(self, function: Callable[..., Any], *args: Tensor | bool) -> list[Any]:
        arrays = [_array(arg) if isinstance(arg, Tensor) else arg for arg in args]
        return run(function, len(self._channels), _GRAIN, *self._layout, *arrays)

    def _features(self, own_values: bool, out: Tensor) -> Tensor:
        inputs = self._weights, self._bias, self._row_change, self._channels, self._change
        self._run(invariants.features, *inputs, own_values, out)
        return out

    def vjp(self, cotangent: Tensor) -> Tensor:
        expect_shapes(cotangent=(cotangent, self.values.shape))
        out = self._rows.new_empty(self._rows.shape)
        self._run(invariants.features_vjp, self._weights, self._channels, cotangent, out)
        return out

    def jvp(self, tangent: Tensor) -> Tensor:
        expect_shapes(tangent=(tangent, self._rows.shape))
        self._row_change, self._change = tangent, torch.empty_like(self._channels)
        return self._features(False, torch.empty_like(self.values))

    def backward(self, weight: Tensor, cotangent: Tensor | None) -> None:
        parameters = self._weights, self._bias

        slopes = weight if cotangent is None else cotangent
        expect_shapes(weight=(weight, self.values.shape), cotangent=(slopes, self.values.shape))
        values = [_array(tensor) for tensor in (self._rows, self._channels, weight)]
        changes = [_array(tensor) for tensor in (self._row_change, self._change, slopes)]

        def share(thread: int, n_threads: int) -> list[Tensor]:
            # Each thread sums into its own arrays, so that the result does not depend on their timing.
            sums = [parameter.new_zeros(parameter.shape) for parameter in parameters]
            inputs = *self._layout, *values, cotangent is not None, *changes
            invariants.parameter_gradients(*inputs, *map(_array, sums), thread, n_threads)
            return sums

        shares = run(share, len(self._channels), _GRAIN)
        torch.autograd.backward(parameters, [sum(rest, first) for first, *rest in zip(*shares, strict=True)])


contract = Invariants


def _pairs(atoms: Environments, forces: Tensor, virials: Tensor) -> tuple[Any, ...]:
    """The forces are those of all atoms, of which these may be a chunk."""
    n_rows = max(len(forces), atoms.first + len(atoms))
    expect_shapes(forces=(forces, (n_rows, 3)), virials=(virials, (atoms.n_images, 6)))
    offsets = _array(atoms.pair_offsets)[_array(atoms.sublist_offsets)]
    return offsets, _array(atoms.image), atoms.first, _array(atoms.steps), _array(atoms.vectors)


def add_forces(atoms: Environments, gradients: Tensor, forces: Tensor, virials: Tensor) -> None:
    """As `reference.add_forces`."""
    expect_shapes(gradients=(gradients, atoms.vectors.shape))
    pairs.add_forces(*_pairs(atoms, forces, virials), _array(gradients), forces.numpy(), virials.numpy())


def pair_tangents(atoms: Environments, force_weights: Tensor, virial_weights: Tensor) -> Tensor:
    """As `reference.pair_tangents`."""
    out = atoms.vectors.new_empty(atoms.vectors.shape)
    geometry = _pairs(atoms, force_weights, virial_weights)
    pairs.pair_tangents(*geometry, _array(force_weights), _array(virial_weights), out.numpy())
    return out
