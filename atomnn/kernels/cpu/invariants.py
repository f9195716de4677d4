"""From the density to features, with derivatives. A tile holds one atom in each lane, all of one element.

`shapes.Channels` has the formulas. The channels B stay in tile layout, [tiles, lm, channel, WIDTH], between kernels.
"""

from typing import NamedTuple

import numpy as np

from atomnn.jit.lanes import WIDTH, Tile, as_lanes, empty, fma, total
from atomnn.jit.launch import kernel
from atomnn.jit.tiles import add_product, clear, inner, load_rows, store_rows
from atomnn.kernels.shapes import Channels, degree_block


class Tiling(NamedTuple):
    """Which atoms and sublists go into which lanes. An unused lane has the index −1.

    species:  [tiles] the element of the tile's atoms
    atoms:    [tiles, WIDTH] rows of the features, which are grouped by element
    offsets:  [tiles + 1] each tile's groups; a group holds its atoms' sublists of one neighbouring element
    blocks:   [groups] the weights of that pair of elements
    sublists: [groups, WIDTH] rows of the density
    """

    species: np.ndarray
    atoms: np.ndarray
    offsets: np.ndarray
    blocks: np.ndarray
    sublists: np.ndarray


@kernel
def arrange(
    counts: np.ndarray, order: np.ndarray, sublist_offsets: np.ndarray, sublist_blocks: np.ndarray, n_blocks: int
) -> Tiling:
    """Lay out atoms, of which there are `counts` of each element, in tiles."""
    n_tiles = 0
    for count in counts:
        n_tiles += (count + WIDTH - 1) // WIDTH
    most_groups = min(len(sublist_blocks), n_tiles * len(counts))
    species, offsets = np.empty(n_tiles, np.int64), np.empty(n_tiles + 1, np.int64)
    atoms, sublists = np.empty((n_tiles, WIDTH), np.int64), np.empty((most_groups, WIDTH), np.int64)
    blocks, group_of = np.empty(most_groups, np.int64), np.empty(n_blocks, np.int64)
    for block in range(n_blocks):
        group_of[block] = -1
    tile = n_groups = stop = offsets[0] = 0
    for element, count in enumerate(counts):
        stop += count
        for start in range(stop - count, stop, WIDTH):
            species[tile] = element
            for lane in range(WIDTH):
                atoms[tile, lane] = start + lane if start + lane < stop else -1
            for lane in range(min(WIDTH, stop - start)):
                atom = order[start + lane]
                for sublist in range(sublist_offsets[atom], sublist_offsets[atom + 1]):
                    block = sublist_blocks[sublist]
                    if group_of[block] < offsets[tile]:
                        group_of[block], blocks[n_groups] = n_groups, block
                        for other in range(WIDTH):
                            sublists[n_groups, other] = -1
                        n_groups += 1
                    sublists[group_of[block], lane] = sublist
            tile += 1
            offsets[tile] = n_groups
    return Tiling(species, atoms, offsets, blocks, sublists)


_block = inner(degree_block)


@inner
def _mix(channels: Tile, rows: np.ndarray, weights: np.ndarray, tiling: Tiling, tile: int, shape: Channels) -> None:
    """B = Σ_sublists A W."""
    density = empty(len(channels), weights.shape[2], rows)
    clear(channels)
    for group in range(tiling.offsets[tile], tiling.offsets[tile + 1]):
        load_rows(density, rows, tiling.sublists[group])
        for l in range(shape.degree + 1):
            lm, c = _block(shape, l)
            add_product(channels[lm, c], density[lm], weights[tiling.blocks[group], l, :, c])


@inner
def _on_sphere(values: Tile, channels: Tile, quadrature: np.ndarray, shape: Channels) -> None:
    """values[point, c] = Σ_lm quadrature[point, lm] B[lm, c] for the cubic channels."""
    clear(values)
    add_product(values, quadrature, channels[:, 1 + shape.n_power :])


@inner
def _differential(
    out: Tile, channels: Tile, change: Tile, values: Tile, changed: Tile, gram: Tile, shape: Channels, own_values: bool
) -> None:
    """The change in the features for a change in B. `values` and `changed` are those two on the sphere.

    A homogeneous polynomial is its own change along B divided by its degree, so `own_values` gives the features.
    """
    row = channels.shape[1]
    for c in range(row):
        out[c, 0] = change[0, c]
    power = slice(1, 1 + shape.n_power)
    for l in range(shape.degree + 1):
        lm, _ = _block(shape, l)
        clear(gram)
        add_product(gram, channels[lm, power].T, change[lm, power])
        for c in range(shape.n_power):
            for d in range(c, shape.n_power):
                out[row, 0] = gram[c, d] if own_values else gram[c, d] + gram[d, c]
                row += 1
    for c in range(shape.n_cubic):
        cube = values[0, c] * values[0, c] * changed[0, c]
        for point in range(1, len(values)):
            cube = fma(values[point, c] * values[point, c], changed[point, c], cube)
        out[row + c, 0] = cube if own_values else 3 * cube


@inner
def _add_gradient(
    out: Tile,
    weight: Tile,
    channels: Tile,
    values: Tile,
    other: Tile,
    quadrature: np.ndarray,
    shape: Channels,
    second: bool,
) -> None:
    """out += ∂(Σ weight · features)/∂B, with `values` and `other` both B on the sphere.

    With `second`, the change in that gradient instead: then `channels` and `other` hold the change in B.
    """
    row = channels.shape[1]
    if not second:
        for c in range(row):
            out[0, c] += weight[c, 0]
    power = slice(1, 1 + shape.n_power)
    symmetric = empty(shape.n_power, shape.n_power, quadrature)
    for l in range(shape.degree + 1):
        for c in range(shape.n_power):
            for d in range(c, shape.n_power):
                symmetric[c, d] = symmetric[d, c] = weight[row, 0] * (2 if c == d else 1)
                row += 1
        lm, _ = _block(shape, l)
        add_product(out[lm, power], channels[lm, power], symmetric)
    squares = empty(len(values), shape.n_cubic, quadrature)
    for c in range(shape.n_cubic):
        factor = weight[row + c, 0] * (6 if second else 3)
        for point in range(len(values)):
            squares[point, c] = factor * values[point, c] * other[point, c]
    add_product(out[: quadrature.shape[1], 1 + shape.n_power :], quadrature.T, squares)


@inner
def _add_weight_gradient(
    out: np.ndarray, gradient: Tile, rows: np.ndarray, tiling: Tiling, tile: int, shape: Channels
) -> None:
    """∂/∂W += Aᵀ ∂/∂B, summed over the tile's atoms."""
    density = empty(len(gradient), out.shape[2], rows)
    products = empty(out.shape[2], out.shape[3], rows)
    for group in range(tiling.offsets[tile], tiling.offsets[tile + 1]):
        load_rows(density, rows, tiling.sublists[group])
        for l in range(shape.degree + 1):
            lm, used = _block(shape, l)
            clear(products)
            add_product(products[:, used], density[lm].T, gradient[lm, used])
            for k in range(len(products)):
                for c in range(used.start, used.stop):
                    out[tiling.blocks[group], l, k, c] += total(products[k, c])


@kernel
def features(
    tiling: Tiling,
    shape: Channels,
    quadrature: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    rows: np.ndarray,
    channels: np.ndarray,
    change: np.ndarray,
    own_values: bool,
    out: np.ndarray,
    thread: int,
    n_threads: int,
) -> None:
    """With `own_values`, the features of the density `rows`; `change` is `channels`, and receives B.

    Otherwise the features' change for the change `rows` in the density; `change` receives the change in B.
    """
    result, gram = empty(out.shape[1], 1, out), empty(shape.n_power, shape.n_power, out)
    values = empty(len(quadrature), shape.n_cubic, out)
    changed = values if own_values else empty(len(quadrature), shape.n_cubic, out)
    for tile in range(thread, len(tiling.species), n_threads):
        b, db = as_lanes(channels[tile]), as_lanes(change[tile])
        _mix(db, rows, weights, tiling, tile, shape)
        if own_values:
            for c in range(b.shape[1]):
                b[0, c] += bias[tiling.species[tile], c]
        else:
            _on_sphere(changed, db, quadrature, shape)
        _on_sphere(values, b, quadrature, shape)
        _differential(result, b, db, values, changed, gram, shape, own_values)
        store_rows(result, out, tiling.atoms[tile])


@kernel
def features_vjp(
    tiling: Tiling,
    shape: Channels,
    quadrature: np.ndarray,
    weights: np.ndarray,
    channels: np.ndarray,
    cotangent: np.ndarray,
    out: np.ndarray,
    thread: int,
    n_threads: int,
) -> None:
    """The gradient of Σ cotangent · features with respect to the density."""
    _, n_lm, n_channels, _ = channels.shape
    weight, values = empty(cotangent.shape[1], 1, out), empty(len(quadrature), shape.n_cubic, out)
    gradient, density = empty(n_lm, n_channels, out), empty(n_lm, weights.shape[2], out)
    for tile in range(thread, len(tiling.species), n_threads):
        b = as_lanes(channels[tile])
        load_rows(weight, cotangent, tiling.atoms[tile])
        _on_sphere(values, b, quadrature, shape)
        clear(gradient)
        _add_gradient(gradient, weight, b, values, values, quadrature, shape, np.bool_(False))
        for group in range(tiling.offsets[tile], tiling.offsets[tile + 1]):
            clear(density)
            for l in range(shape.degree + 1):
                lm, c = _block(shape, l)
                add_product(density[lm], gradient[lm, c], weights[tiling.blocks[group], l, :, c].T)
            store_rows(density, out, tiling.sublists[group])


@kernel
def parameter_gradients(
    tiling: Tiling,
    shape: Channels,
    quadrature: np.ndarray,
    rows: np.ndarray,
    channels: np.ndarray,
    value_weight: np.ndarray,
    with_change: bool,
    row_change: np.ndarray,
    change: np.ndarray,
    change_weight: np.ndarray,
    weights_out: np.ndarray,
    bias_out: np.ndarray,
    thread: int,
    n_threads: int,
) -> None:
    """Add the gradient of Σ value_weight · features + Σ change_weight · (their change) for W and the bias."""
    _, n_lm, n_channels, _ = channels.shape
    weight, gradient = empty(value_weight.shape[1], 1, rows), empty(n_lm, n_channels, rows)
    values, changed = empty(len(quadrature), shape.n_cubic, rows), empty(len(quadrature), shape.n_cubic, rows)
    first, second = np.bool_(False), np.bool_(True)
    for tile in range(thread, len(tiling.species), n_threads):
        b, db = as_lanes(channels[tile]), as_lanes(change[tile])
        _on_sphere(values, b, quadrature, shape)
        clear(gradient)
        if with_change:
            load_rows(weight, change_weight, tiling.atoms[tile])
            _add_gradient(gradient, weight, b, values, values, quadrature, shape, first)
            _add_weight_gradient(weights_out, gradient, row_change, tiling, tile, shape)
            clear(gradient)
            _on_sphere(changed, db, quadrature, shape)
            _add_gradient(gradient, weight, db, values, changed, quadrature, shape, second)
        load_rows(weight, value_weight, tiling.atoms[tile])
        _add_gradient(gradient, weight, b, values, values, quadrature, shape, first)
        _add_weight_gradient(weights_out, gradient, rows, tiling, tile, shape)
        for c in range(n_channels):
            bias_out[tiling.species[tile], c] += total(gradient[0, c])
