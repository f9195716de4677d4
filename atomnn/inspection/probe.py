"""Whether energies, forces and stresses agree in sign and unit.

A pair potential is fitted to the forces alone. It is crude, but its energies and stresses follow the true ones within a
factor of two or three, and a wrong sign or unit is a factor of −1, 23, 160 or more. The trained network cannot tell,
since it bends to meet wrong labels. Advice that is taken wrongly spoils good data, so any doubt means silence.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii
from scipy import sparse
from scipy.linalg import null_space
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from atomnn.base.units import ENERGIES
from atomnn.geometry.frames import Frame
from atomnn.inspection.geometry import pairs_within
from atomnn.inspection.magnitudes import too_large

_REACH = 5.0  # Å
_N_BASIS = 16
_MOST_ELEMENTS, _LARGEST_MOLECULE = 6, 40
_MOST_ATOMS, _MOST_FRAMES, _LARGEST_FRAME = 8000, 200, 5000
_MOST_FILES, _FEWEST_FRAMES = 8, 8
_WIDE = 5.0  # The factor beyond which labels disagree
_MEAN_VOTE, _DEVIATIONS = 0.4, 3.0  # What the votes for a ratio must reach, on average and beyond chance
_VOIGT = [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]


class Design(NamedTuple):
    """A frame's energy [basis], forces [3 · atoms, basis] and stress [6, basis], for each function of the basis."""

    energy: np.ndarray
    forces: np.ndarray
    stress: np.ndarray


def disagreements(frames: Sequence[Frame]) -> Iterator[str]:
    """File by file, since each may have its own fault, unless the files are many and small."""
    files: dict[str, list[Frame]] = {}
    for frame in frames:
        files.setdefault(frame.source, []).append(frame)
    own = sorted(files, key=lambda name: -len(files[name]))[:_MOST_FILES]
    groups = {name: files.pop(name) for name in own if len(files[name]) >= _FEWEST_FRAMES}
    if files:
        name = next(iter(files)) + f" and {len(files) - 1} more" * (len(files) > 1)
        groups[name] = [frame for part in files.values() for frame in part]
    for name, group in groups.items():
        found = dict(too_large(group)) | dict(_by_fit(group))
        yield from (f"{name}: {text}" for text in found.values())


def _by_fit(frames: list[Frame]) -> Iterator[tuple[str, str]]:
    sample = _sample(frames)
    if len(sample) < 2:
        return
    elements = np.unique(np.concatenate([frame.numbers for frame in sample]))
    one_molecule = all(not f.pbc.any() and np.array_equal(f.numbers, sample[0].numbers) for f in sample)
    choices = [[pair_design(frame, elements) for frame in sample]]
    if one_molecule and len(sample[0]) <= min(len(sample), _LARGEST_MOLECULE):
        choices.append(list(map(_molecule_design, sample)))
    # Forces leave parts of the curves undetermined, so two fits, each on half of the frames, must agree.
    fitted = [(designs, [_fit(sample[half::2], designs[half::2]) for half in (0, 1)]) for designs in choices]
    designs, fits = min(fitted, key=lambda own: sum(_misfit(sample, own[0], weights) for weights in own[1]))
    both = [_ratios(sample, designs, weights) for weights in fits]
    energy, stress = (a if a and b and 0.5 < a / b < 2 else None for a, b in zip(*both, strict=True))

    if energy is not None and _is_wrong(energy):
        cause = "they may be gradients; --force-unit=-eV/A reverses them" if energy < 0 else "see --force-unit"
        if _is_wrong(abs(energy)):
            cause += f" and --energy-unit (1 eV is {1 / ENERGIES['kcal/mol']:.0f} kcal/mol, and 1 Ha is 27 eV)"
        yield "forces", f"the forces {_how(1 / energy)} that the energies imply: {cause}"
    # The stress is held against the energies where they have spoken, since the forces may be at fault.
    reference = energy if energy is not None and _is_wrong(energy) else 1.0
    if stress is not None and _is_wrong(stress) and _is_wrong(stress / reference) and not _can_meet(sample, designs):
        causes = ["for pressures, or virials of the other sign, give --stress-unit=-eV/A^3"] * (stress < 0)
        if _is_wrong(abs(stress)):
            causes.append(
                "values in GPa would be 160 times too large and in kbar 1600 times (see --stress-unit), and virials "
                "too large by the cell's volume (see --virial-key)"
            )
        causes += ["or else the forces are wrong (see --force-unit)"] * (energy is None)
        yield "stress", f"the stresses {_how(stress)} that the forces imply: {'; '.join(causes)}"


def _fit(frames: list[Frame], designs: list[Design], stress_weight: float = 0.0) -> np.ndarray:
    """The weights of the basis, by ridge regression on the forces, and on the shear stresses if those have a weight."""
    matrix = np.concatenate([design.forces for design in designs])
    labels = np.concatenate([frame.forces.ravel() for frame in frames if frame.forces is not None])
    matrix, labels = matrix[~np.isnan(labels)], labels[~np.isnan(labels)]
    normal, target = matrix.T @ matrix, matrix.T @ labels
    normal += np.diag(1e-6 * normal.diagonal() + 1e-6 * normal.diagonal().max(initial=1e-3))
    if stress_weight:
        rows, shears = _shears(frames, designs)
        normal += stress_weight * np.tensordot(rows, rows, ((0, 1), (0, 1)))
        target += stress_weight * np.tensordot(shears, rows)
    return np.linalg.solve(normal, target)


def _shears(frames: list[Frame], designs: list[Design]) -> tuple[np.ndarray, np.ndarray]:
    """[frames, 6, basis] the probe's stress and [frames, 6] the label, less the pressure, which forces do not fix."""
    both = [np.c_[d.stress, f.stress] for f, d in zip(frames, designs, strict=True) if f.stress is not None]
    shears = np.reshape(both, (-1, 6, len(designs[0].energy) + 1))
    shears[:, :3] -= shears[:, :3].mean(1, keepdims=True)
    return shears[..., :-1], shears[..., -1]


def _can_meet(frames: list[Frame], designs: list[Design]) -> bool:
    """Whether the probe can follow the stresses as they are, at hardly any cost to its forces.

    In small symmetric cells, whole shells of neighbours add to the stress and not to the forces.
    """
    (rows, shears), least = _shears(frames, designs), _misfit(frames, designs, _fit(frames, designs))
    weights = _fit(frames, designs, 10 * least / np.sum(shears**2))
    follows = np.linalg.norm(rows @ weights - shears) < 0.5 * np.linalg.norm(shears)
    return bool(follows and _misfit(frames, designs, weights) < 1.2 * least)


@np.errstate(over="ignore")  # Wild forces make it infinite, which is the right answer.
def _misfit(frames: list[Frame], designs: list[Design], weights: np.ndarray) -> float:
    """The sum of the squared errors of the forces."""
    pairs = zip(frames, designs, strict=True)
    return sum(np.nansum(((d.forces @ weights).reshape(-1, 3) - f.forces) ** 2) for f, d in pairs)


@np.errstate(over="ignore")
def _ratios(frames: list[Frame], designs: list[Design], weights: np.ndarray) -> tuple[float | None, float | None]:
    """The labels over the probe's, for energy and for stress. None where the probe cannot tell."""
    if _misfit(frames, designs, weights) >= 0.6 * sum(3 * f.n_forces * f.mean_square_force for f in frames):
        return None, None
    steps, (rows, shears) = _energy_steps(frames, designs, weights), _shears(frames, designs)
    return _ratio(steps[:, :1], steps[:, 1:]), _ratio(rows @ weights, shears)


def _energy_steps(frames: list[Frame], designs: list[Design], weights: np.ndarray) -> np.ndarray:
    """[n, 2] how the probe's energy and the label change between frames that are most alike, apart from the volume.

    Forces do not fix what follows the volume, nor the offset between two phases or isomers. The steps form a tree, so
    such an offset is only one of them, however many frames lie on each side.
    """
    kinds: dict[tuple, list[np.ndarray]] = {}
    for frame, design in zip(frames, designs, strict=True):
        if frame.energy is not None:
            size = np.log1p(frame.volume * frame.pbc.all())
            kind = np.sort(frame.numbers).tobytes(), frame.state[:2], frame.group, round(size / 0.2)
            kinds.setdefault(kind, []).append(np.r_[size, design.energy @ weights, frame.energy, design.energy])
    steps = [np.empty((0, 2))]
    for rows in map(np.array, kinds.values()):
        rows -= rows.mean(0)
        basis = null_space(np.vander(rows[:, 0].round(3), 3).T)
        tree = minimum_spanning_tree(squareform(pdist(rows[:, 3:]) + 1e-6))  # A length of zero would mean no edge.
        starts, ends = (own[: basis.shape[1]] for own in tree.nonzero())  # No more than are independent
        steps.append((basis[ends] - basis[starts]) @ basis.T @ rows[:, 1:3])
    return np.concatenate(steps)


def _is_wrong(ratio: float) -> bool:
    return not 1 / _WIDE < ratio < _WIDE


def _how(ratio: float) -> str:
    if not _is_wrong(abs(ratio)):
        return "have the opposite sign to those"
    return f"are about {float(f'{abs(ratio):.2g}'):g} times{', with the opposite sign,' * (ratio < 0)} those"


def _ratio(probed: np.ndarray, labels: np.ndarray) -> float | None:
    """Label over probe, both [cases, components]. None unless many cases each bear it out.

    A pair's vote is sin 2θ of its direction, once the label is divided by the ratio: 1 if the two are then equal, −1 if
    they are opposite, and 0 ± √½ by chance. Its weight grows only slowly with its size, so that neither a few large
    pairs nor many of mere noise decide. The components of one case may err together, and count as one.
    """
    counts = np.minimum(np.abs(probed), np.abs(labels)) > 1e-7
    if counts.any(1).sum() < _FEWEST_FRAMES - 1:
        return None
    weights = counts * np.abs(probed) ** 0.5
    ratio = float(np.quantile(labels[counts] / probed[counts], 0.5, weights=weights[counts], method="inverted_cdf"))
    votes = (weights * np.sin(2 * np.arctan2(labels / ratio, probed))).sum()
    by_chance = np.linalg.norm(weights.sum(1)) / np.sqrt(2)
    return ratio if votes > max(_MEAN_VOTE * weights.sum(), _DEVIATIONS * by_chance) else None


def _sample(frames: list[Frame]) -> list[Frame]:
    """Short runs of frames from all over the data, with the few elements that come first."""
    order = np.random.default_rng(0).permutation(len(frames) // 4 + 1)[:, None] * 4 + np.arange(4)
    sample: list[Frame] = []
    elements: set[int] = set()
    n_atoms = 0
    for frame in (frames[k] for k in order.ravel() if k < len(frames)):
        joined = elements | set(frame.numbers.tolist())
        if frame.forces is not None and len(frame) <= _LARGEST_FRAME and len(joined) <= _MOST_ELEMENTS:
            sample.append(frame)
            elements, n_atoms = joined, n_atoms + len(frame)
        if n_atoms >= _MOST_ATOMS or len(sample) == _MOST_FRAMES:
            break
    return sample


def _molecule_design(frame: Frame) -> Design:
    """1/r and 1/r² for each pair of atoms, since one curve for each pair of elements fits a molecule poorly."""
    i, j = np.triu_indices(len(frame), 1)
    vectors, pairs, powers = frame.positions[j] - frame.positions[i], np.arange(len(i)), np.array([1, 2])
    r = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 0.1)
    forces = np.zeros((len(frame), 3, len(i), 2))
    forces[j, :, pairs] = vectors[:, :, None] * (powers / r ** (powers + 2))[:, None]
    forces[i, :, pairs] = -forces[j, :, pairs]
    return Design((r**-powers).ravel(), forces.reshape(3 * len(frame), -1), np.zeros((6, 2 * len(i))))


def pair_design(frame: Frame, elements: np.ndarray) -> Design:
    """Gaussians of the distance that fade at the reach, for each pair of elements, and closest near its bond length."""
    pairs, vectors = pairs_within(frame, _REACH)
    r = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 0.1)
    start = np.minimum(0.7 * covalent_radii[frame.numbers[pairs]].sum(1, keepdims=True), 2.5)
    scale = (_N_BASIS - 1) / np.log(_REACH / start)
    offsets = scale * np.log(r / start) - np.arange(_N_BASIS)
    gaussians, fade = np.exp(-0.5 * offsets**2), 1 - (r / _REACH) ** 4
    values = gaussians * fade**2
    slopes = (-offsets * scale * values - 8 * (1 - fade) * fade * gaussians) / r**2  # d/dr, over r

    low, high = np.sort(np.searchsorted(elements, frame.numbers[pairs])).T
    kind, n_kinds = high * (high + 1) // 2 + low, len(elements) * (len(elements) + 1) // 2

    def summed(rows: np.ndarray, n_rows: int, factors: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """[n_rows, basis] from [pairs, k] rows and factors, and [pairs, functions] terms."""
        places = (rows * n_kinds + kind[:, None]).ravel(), np.repeat(np.arange(len(kind)), factors.shape[1])
        matrix = sparse.coo_array((factors.ravel(), places), shape=(n_rows * n_kinds, len(kind)))
        return (matrix @ terms).reshape(n_rows, -1)

    components = (3 * pairs[:, :, None] + np.arange(3)).reshape(-1, 6)
    strains = vectors[:, _VOIGT[0]] * vectors[:, _VOIGT[1]] / (frame.volume or 1)
    return Design(
        summed(np.zeros(1, int), 1, np.ones_like(r), values)[0],
        summed(components, 3 * len(frame), np.hstack([vectors, -vectors]), slopes),
        summed(np.arange(6), 6, strains, slopes),
    )
