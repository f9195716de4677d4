"""Scalar loops over pairs: sorting them into shells, and going between pairs and atoms."""

import numpy as np

from atomnn.kernels.launch import kernel


@kernel
def sort_into_shells(
    pairs: np.ndarray,
    shifts: np.ndarray,
    positions: np.ndarray,
    cell: np.ndarray,
    kinds: np.ndarray,
    counts: np.ndarray,
    vectors: np.ndarray,
    steps: np.ndarray,
) -> tuple[float, int]:
    """Write both directions of a half neighbour list, sorted by atom and then by the neighbour's kind.

    `counts` is [atoms, kinds] zeros, and receives the size of each shell. Returns the shortest squared distance and
    the pair that has it.
    """
    for pair in range(len(pairs)):
        i, j = pairs[pair, 0], pairs[pair, 1]
        counts[i, kinds[j]] += 1
        counts[j, kinds[i]] += 1
    cursors = np.empty(counts.shape, np.int64)
    filled = 0
    for i in range(counts.shape[0]):
        for kind in range(counts.shape[1]):
            cursors[i, kind] = filled
            filled += counts[i, kind]
    shortest, closest = np.inf, -1
    for pair in range(len(pairs)):
        i, j = pairs[pair, 0], pairs[pair, 1]
        forward = cursors[i, kinds[j]]
        cursors[i, kinds[j]] += 1
        backward = cursors[j, kinds[i]]
        cursors[j, kinds[i]] += 1
        steps[forward], steps[backward] = j - i, i - j
        square = 0.0
        for axis in range(3):
            shift = shifts[pair, 0] * cell[0, axis] + shifts[pair, 1] * cell[1, axis] + shifts[pair, 2] * cell[2, axis]
            component = positions[j, axis] - positions[i, axis] + shift
            vectors[forward, axis], vectors[backward, axis] = component, -component
            square += component * component
        if square < shortest:
            shortest, closest = square, pair
    return shortest, closest


@kernel
def add_forces(
    offsets: np.ndarray,
    image: np.ndarray,
    first: int,
    steps: np.ndarray,
    vectors: np.ndarray,
    gradients: np.ndarray,
    forces: np.ndarray,
    virials: np.ndarray,
) -> None:
    """As `reference.add_forces`. `offsets` gives each atom's pairs."""
    for atom in range(len(image)):
        i = first + atom
        fx = fy = fz = xx = yy = zz = yz = xz = xy = 0.0
        for pair in range(offsets[atom], offsets[atom + 1]):
            gx, gy, gz = np.float64(gradients[pair, 0]), np.float64(gradients[pair, 1]), np.float64(gradients[pair, 2])
            x, y, z = vectors[pair, 0], vectors[pair, 1], vectors[pair, 2]
            fx, fy, fz = fx + gx, fy + gy, fz + gz
            xx, yy, zz = xx + gx * x, yy + gy * y, zz + gz * z
            yz, xz, xy = yz + (gy * z + gz * y), xz + (gx * z + gz * x), xy + (gx * y + gy * x)
            for axis in range(3):
                forces[i + steps[pair], axis] -= gradients[pair, axis]
        for axis, force in enumerate((fx, fy, fz)):
            forces[i, axis] += force
        for component, virial in enumerate((xx, yy, zz, yz / 2, xz / 2, xy / 2)):
            virials[image[atom], component] += virial


@kernel
def pair_tangents(
    offsets: np.ndarray,
    image: np.ndarray,
    first: int,
    steps: np.ndarray,
    vectors: np.ndarray,
    force_weights: np.ndarray,
    virial_weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """As `reference.pair_tangents`."""
    for atom in range(len(image)):
        i, strain = first + atom, virial_weights[image[atom]]
        xx, yy, zz, yz, xz, xy = strain[0], strain[1], strain[2], strain[3] / 2, strain[4] / 2, strain[5] / 2
        for pair in range(offsets[atom], offsets[atom + 1]):
            j = i + steps[pair]
            x, y, z = vectors[pair, 0], vectors[pair, 1], vectors[pair, 2]
            out[pair, 0] = force_weights[i, 0] - force_weights[j, 0] + xx * x + xy * y + xz * z
            out[pair, 1] = force_weights[i, 1] - force_weights[j, 1] + xy * x + yy * y + yz * z
            out[pair, 2] = force_weights[i, 2] - force_weights[j, 2] + xz * x + yz * y + zz * z


@kernel
def both_ways(
    pairs: np.ndarray,
    images: np.ndarray,
    sizes: np.ndarray,
    strides: np.ndarray,
    offsets: np.ndarray,
    neighbors: np.ndarray,
    shift_index: np.ndarray,
) -> int:
    """Fill the last three arrays of `Candidates` from the frames' half lists, and return its `longest`.

    `sizes` has the numbers of atoms, pairs and shifts of each frame. `offsets` starts as zeros.
    """
    first_atom = first_pair = first_shift = longest = filled = 0
    for frame in range(len(sizes)):
        n_atoms, n_pairs, n_shifts = sizes[frame, 0], sizes[frame, 1], sizes[frame, 2]
        # Each atom's count, then its next free place, and in the end the next atom's offset.
        cursors, own = offsets[first_atom + 1 :], pairs[first_pair:]
        for pair in range(n_pairs):
            cursors[own[pair, 0]] += 1
            cursors[own[pair, 1]] += 1
        for atom in range(n_atoms):
            longest = max(longest, cursors[atom])
            cursors[atom], filled = filled, filled + cursors[atom]
        middle, a, b, c = first_shift + n_shifts // 2, strides[frame, 0], strides[frame, 1], strides[frame, 2]
        for pair in range(first_pair, first_pair + n_pairs):
            i, j, shift = (
                pairs[pair, 0],
                pairs[pair, 1],
                a * images[pair, 0] + b * images[pair, 1] + c * images[pair, 2],
            )
            neighbors[cursors[i]], shift_index[cursors[i]] = first_atom + j, middle + shift
            cursors[i] += 1
            neighbors[cursors[j]], shift_index[cursors[j]] = first_atom + i, middle - shift
            cursors[j] += 1
        first_atom, first_pair, first_shift = first_atom + n_atoms, first_pair + n_pairs, first_shift + n_shifts
    return longest


@kernel
def within_cutoff(
    positions: np.ndarray,
    species: np.ndarray,
    shifts: np.ndarray,
    offsets: np.ndarray,
    neighbors: np.ndarray,
    shift_index: np.ndarray,
    first: int,
    cutoff: float,
    counts: np.ndarray,
    nearest: np.ndarray,
    vectors: np.ndarray,
    sources: np.ndarray,
) -> int:
    """Sort the `Candidates` within the cutoff into shells, for the atoms from `first` on. Returns their number.

    `counts` is [atoms, elements] zeros, and receives the size of each shell. `sources` says which pair each is.
    """
    cursors, filled = np.empty(counts.shape[1], np.int64), 0
    for atom in range(len(counts)):
        i, shortest = first + atom, np.inf
        for writing in (False, True):
            for pair in range(offsets[i], offsets[i + 1]):
                j, shift = neighbors[pair], shift_index[pair]
                x = positions[j, 0] - positions[i, 0] + shifts[shift, 0]
                y = positions[j, 1] - positions[i, 1] + shifts[shift, 1]
                z = positions[j, 2] - positions[i, 2] + shifts[shift, 2]
                square = x * x + y * y + z * z
                if square < cutoff * cutoff and writing:
                    place = cursors[species[j]]
                    vectors[place, 0], vectors[place, 1], vectors[place, 2], sources[place] = x, y, z, pair
                    cursors[species[j]] += 1
                elif square < cutoff * cutoff:
                    counts[atom, species[j]] += 1
                    shortest = min(shortest, square)
            for element in range(0 if writing else len(cursors)):
                cursors[element], filled = filled, filled + counts[atom, element]
        nearest[i] = np.sqrt(shortest)
    return filled
