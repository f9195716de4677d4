"""Whether energies, forces and stresses agree in sign and unit.

A pair potential is fitted to the forces alone. It is crude, but its energies and stresses follow the true ones within a
factor of two or three, and a wrong sign or unit is a factor of −1, 23, 160 or more. The trained network cannot tell,
since it bends to meet wrong labels.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii
from ase.units import GPa
from scipy import sparse
from scipy.linalg import null_space

from atomnn.base.units import ENERGIES
from atomnn.geometry.frames import Frame
from atomnn.inspection.geometry import pairs_within
from atomnn.inspection.labels import force_size

_REACH = 5.0  # Å
_N_BASIS = 16
_MOST_ELEMENTS, _LARGEST_MOLECULE = 6, 40
_MOST_ATOMS, _MOST_FRAMES, _LARGEST_FRAME = 8000, 200, 5000
_MOST_FILES, _FEWEST_FRAMES = 8, 8
_WIDE = 5.0  # The factor beyond which labels disagree
_LARGE_FORCE, _LARGE_STRESS = 5.0, 1.0  # eV/Å and eV/Å³, for the median frame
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
        found = dict(_by_size(group)) | dict(_by_fit(group))
        yield from (f"{name}: {text}" for text in found.values())


def _by_size(frames: list[Frame]) -> Iterator[tuple[str, str]]:
    forces = [force_size(frame) for frame in frames if frame.forces is not None]
    if forces and (size := np.median(forces)) > _LARGE_FORCE:
        text = f"the forces are typically {size:.0f} eV/Å, too large for ordinary matter"
        yield "forces", f"{text}. If the labels are in kcal/mol or kJ/mol, give --energy-unit"
    stresses = [np.abs(frame.stress).max() for frame in frames if frame.stress is not None]
    if stresses and (size := np.median(stresses)) > _LARGE_STRESS:
        text = f"the stress is typically {size:.3g} eV/Å³, which is {size / GPa:.0f} GPa"
        yield "stress", f"{text}. If it is in GPa or kbar, give --stress-unit; if it is a virial, --virial-key"


def _by_fit(frames: list[Frame]) -> Iterator[tuple[str, str]]:
    sample = _sample(frames)
    if len(sample) < 2:
        return
    elements = np.unique(np.concatenate([frame.numbers for frame in sample]))
    one_molecule = all(not f.pbc.any() and np.array_equal(f.numbers, sample[0].numbers) for f in sample)
    if one_molecule and len(sample[0]) <= min(len(sample), _LARGEST_MOLECULE):
        designs = list(map(_molecule_design, sample))
    else:
        designs = [pair_design(frame, elements) for frame in sample]
    # Forces leave parts of the curves undetermined, so two fits, each on half of the frames, must agree.
    fits = [_fit(sample[half::2], designs[half::2]) for half in (0, 1)]
    both = [_ratios(sample, designs, weights) for weights in fits]
    energy, stress = (a if a and b and 0.5 < a / b < 2 else None for a, b in zip(*both, strict=True))

    if energy is not None and _is_wrong(energy):
        cause = "they may be gradients; --force-unit=-eV/A reverses them" if energy < 0 else "see --force-unit"
        if _is_wrong(abs(energy)):
            cause += f" and --energy-unit (1 eV is {1 / ENERGIES['kcal/mol']:.0f} kcal/mol, and 1 Ha is 27 eV)"
        yield "forces", f"the forces {_how(1 / energy)} that the energies imply: {cause}"
    # The stress is held against the energies where they have spoken, since the forces may be at fault.
    reference = energy if energy is not None and _is_wrong(energy) else 1.0
    if stress is not None and _is_wrong(stress) and _is_wrong(stress / reference):
        causes = ["a flipped virial or a pressure needs --stress-unit=-eV/A^3"] * (stress < 0)
        if _is_wrong(abs(stress)):
            causes.append("GPa would give 160 and kbar 1600 (--stress-unit), a virial the volume (--virial-key)")
        causes += ["or the forces are at fault (--force-unit)"] * (energy is None)
        yield "stress", f"the stresses {_how(stress)} that the forces imply: {'; '.join(causes)}"


def _fit(frames: list[Frame], designs: list[Design]) -> np.ndarray:
    """The weights of the basis, by ridge regression on the forces."""
    matrix = np.concatenate([design.forces for design in designs])
    labels = np.concatenate([frame.forces.ravel() for frame in frames if frame.forces is not None])
    matrix, labels = matrix[~np.isnan(labels)], labels[~np.isnan(labels)]
    normal = matrix.T @ matrix
    ridge = 1e-6 * normal.diagonal() + 1e-6 * normal.diagonal().max(initial=1e-3)
    return np.linalg.solve(normal + np.diag(ridge), matrix.T @ labels)


@np.errstate(over="ignore")  # Wild forces make the misfit infinite, which is the right answer.
def _ratios(frames: list[Frame], designs: list[Design], weights: np.ndarray) -> tuple[float | None, float | None]:
    """The labels over the probe's, for energy and for stress. None where the probe cannot tell."""
    misfit = sum(
        np.nansum(((d.forces @ weights).reshape(-1, 3) - f.forces) ** 2) for f, d in zip(frames, designs, strict=True)
    )
    if misfit >= 0.6 * sum(3 * frame.n_forces * frame.mean_square_force for frame in frames):
        return None, None
    changes = _energy_changes(frames, [design.energy @ weights for design in designs])
    # Forces do not fix the pressure, so only the stress's shear is compared.
    both = [[d.stress @ weights, f.stress] for f, d in zip(frames, designs, strict=True) if f.stress is not None]
    shears = np.reshape(both, (-1, 2, 6))
    shears[..., :3] -= shears[..., :3].mean(2, keepdims=True)
    return _ratio(changes, _FEWEST_FRAMES - 1), _ratio(shears.transpose(0, 2, 1).reshape(-1, 2), 24)


def _energy_changes(frames: list[Frame], probed: list[float]) -> np.ndarray:
    """[n, 2] how the probe's energy and the label vary among like frames, apart from what follows the volume.

    Forces do not fix that part, nor the offsets between phases.
    """
    kinds: dict[tuple, list[tuple[float, float, float]]] = {}
    for frame, energy in zip(frames, probed, strict=True):
        if frame.energy is not None:
            size = np.log1p(frame.volume * frame.pbc.all())
            kind = np.sort(frame.numbers).tobytes(), frame.group, round(size / 0.2)
            kinds.setdefault(kind, []).append((size, energy, frame.energy))
    changes = [np.empty((0, 2))]
    for rows in map(np.array, kinds.values()):
        rows -= rows.mean(0)
        changes.append(null_space(np.vander(rows[:, 0].round(3), 3).T).T @ rows[:, 1:])
    return np.concatenate(changes)


def _is_wrong(ratio: float) -> bool:
    return not 1 / _WIDE < ratio < _WIDE


def _how(ratio: float) -> str:
    if not _is_wrong(abs(ratio)):
        return "have the opposite sign to those"
    return f"are about {float(f'{abs(ratio):.2g}'):g} times{', with the opposite sign,' * (ratio < 0)} those"


def _ratio(values: np.ndarray, fewest: int) -> float | None:
    """Label over probe, from [n, 2] pairs of probe and label. None unless they clearly go together."""
    sizes = np.linalg.norm(values, axis=0)
    if len(values) < fewest or sizes.min() < 1e-6:
        return None
    correlation = values[:, 0] @ values[:, 1] / sizes.prod()
    # The signs too, so that one wild frame decides nothing.
    agreement = np.average(np.sign(values.prod(1)), weights=np.abs(values[:, 0]) ** 0.5)
    if abs(correlation) < max(0.6, np.tanh(4 / np.sqrt(len(values)))) or agreement * np.sign(correlation) < 0.4:
        return None
    return float(np.sign(correlation) * sizes[1] / sizes[0])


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
