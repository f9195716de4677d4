"""Labels that are implausible by themselves, or beside those of the other frames."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from ase.data import chemical_symbols

from atomnn.errors import listed
from atomnn.geometry.compositions import fit_intercepts
from atomnn.geometry.frames import FRAME_INPUTS, Frame
from atomnn.reading.notes import frame_names

_NET_FORCE, _NET_SHARE = 0.01, 0.1  # eV/Å for each atom, and of the size of an atom's force
_FAR, _FAR_DEVIATIONS = 1.0, 10.0  # eV/atom, and median deviations
_MOST_EXPLAINED = 1e3  # eV/atom
_UNFITTED = 0.02  # eV/atom
_GOOD_FIT = 0.3  # The error of the forces, over their size
_FEWEST_FRAMES = 5


def force_size(frame: Frame) -> float:
    """The root mean square of the components, or 0 without forces."""
    return math.sqrt(frame.mean_square_force)


def net_force(frame: Frame, forces: np.ndarray) -> tuple[float, float]:
    """With the size that noise of 1 eV/Å would give it."""
    return math.hypot(*forces.sum(0).tolist()), len(frame) ** 0.5


def net_torque(frame: Frame, forces: np.ndarray) -> tuple[float, float]:
    arms = frame.positions - frame.positions.sum(0) / len(frame)
    (_, xy, xz), (yx, _, yz), (zx, zy, _) = (arms.T @ forces).tolist()
    return math.hypot(yz - zy, zx - xz, xy - yx), math.sqrt(np.vdot(arms, arms))


def _unbalanced(
    frames: Sequence[Frame], measure: Callable[[Frame, np.ndarray], tuple[float, float]], text: str
) -> Iterator[str]:
    """`measure` gives a sum that should vanish, and how large noise of 1 eV/Å would make it."""
    found = []
    for frame in frames:
        if frame.forces is not None and frame.has_every_force:
            net, noise = measure(frame, frame.forces if force_size(frame) < 1e50 else frame.forces.clip(-1e100, 1e100))
            if net > noise * (_NET_FORCE + _NET_SHARE * force_size(frame)):
                found.append((net, frame))
    if found:
        found.sort(key=lambda entry: -entry[0])
        yield f"{frame_names([frame for _, frame in found])}: {text.format(found[0][0])}"


def net_forces(frames: Sequence[Frame]) -> Iterator[str]:
    """The model's forces always sum to zero, so it cannot learn a net force."""
    text = "the forces do not sum to zero, but to as much as {:.2g} eV/Å. "
    return _unbalanced(
        frames, net_force, text + "Usual causes are constraints, an external field and a coarse DFT grid"
    )


def net_torques(frames: Sequence[Frame]) -> Iterator[str]:
    """Nor can it learn a torque on a molecule."""
    text = "the forces would turn the molecule, with a torque of up to {:.2g} eV. "
    causes = (
        "Usual causes are forces given in other axes than the positions, an external field, and a periodic structure "
        "whose cell is missing"
    )
    return _unbalanced([frame for frame in frames if not frame.pbc.any()], net_torque, text + causes)


def states(frames: Sequence[Frame]) -> Iterator[str]:
    """An odd electron explains another multiplicity, so spins are compared among frames of the same parity."""
    yield from _minority("charge", [(frame.state.charge or 0.0, frame) for frame in frames])
    with_spin = [frame for frame in frames if frame.state.multiplicity is not None]
    for lowest in (1, 2):
        alike = [frame for frame in with_spin if frame.lowest_multiplicity == lowest]
        yield from _minority("spin", [(frame.multiplicity, frame) for frame in alike])


def _minority(name: str, values: list[tuple[float, Frame]]) -> Iterator[str]:
    counts = Counter(value for value, _ in values)
    if not counts:
        return
    ((usual, most),) = counts.most_common(1)
    if rare := [value for value, count in counts.items() if count < min(_FEWEST_FRAMES, most / 4)]:
        yield (
            f"{frame_names([frame for value, frame in values if value in rare])}: the {name} is "
            f"{listed([f'{value:g}' for value in rare])}, where most frames have {usual:g}. That is too few frames to "
            "learn a state from, and the model may then ask every structure for its state; add more, or leave them out"
        )


def energy_residuals(frames: Sequence[Frame]) -> np.ndarray:
    """[frames] the energy per atom, less what the composition and the state explain."""
    counts = np.array([np.bincount(frame.numbers, minlength=len(chemical_symbols)) for frame in frames])
    states = np.array([[of(frame) for of in FRAME_INPUTS.values()] for frame in frames])
    kinds, places = np.unique(states, axis=0, return_inverse=True)
    columns = np.hstack([counts, (places[:, None] == range(len(kinds))) * kinds.any(1)])
    energies = np.array([frame.energy for frame in frames], float)
    return fit_intercepts(columns[:, columns.any(0)], energies, counts.sum(1))[1]


def far_energies(frames: Sequence[Frame]) -> Iterator[str]:
    """Energies beyond a wide gap from the bulk of the others, with no large forces or stress to explain it."""
    frames = [frame for frame in frames if frame.energy is not None]
    if len(frames) < _FEWEST_FRAMES:
        return
    residuals = energy_residuals(frames)
    residuals -= np.quantile(residuals, 0.5, method="lower")
    limit = max(_FAR, _FAR_DEVIATIONS * float(np.quantile(np.abs(residuals), 0.45)))
    # Pushing atoms together costs about the force times 1 Å, and straining a cell the stress times its volume.
    strain = [0 if f.stress is None else np.abs(f.stress).max() * f.volume / len(f) for f in frames]
    explained = np.maximum([force_size(frame) for frame in frames], strain) * (residuals > 0)
    explained = np.minimum(explained, _MOST_EXPLAINED)
    far = np.flatnonzero(np.abs(residuals) > limit + explained)
    if len(far):
        far = far[np.argsort(-np.abs(residuals[far]), kind="stable")]
        yield (
            f"{frame_names([frames[k] for k in far.tolist()])}: the energy is far from the rest, by as much as "
            f"{residuals[far[0]]:+.3g} eV/atom. Look for mixed DFT settings or a failed calculation"
        )


def unfitted_energies(frames: Sequence[Frame], energy_errors: np.ndarray, force_errors: np.ndarray) -> Iterator[str]:
    """Frames whose forces a trained model meets, but not their energy. Errors are [frames] RMSEs, or NaN."""
    if np.isnan(energy_errors + force_errors).all():
        return
    if np.nanmedian(force_errors) > _GOOD_FIT * np.median([force_size(f) for f in frames if f.forces is not None]):
        return
    # A force error of 1 eV/Å goes with energy errors well below 0.1 eV/atom.
    limits = np.maximum(_UNFITTED, 0.5 * np.fmax(force_errors, np.nanmedian(force_errors)))
    far = np.flatnonzero(energy_errors > limits)
    if len(far):
        far = far[np.argsort(-energy_errors[far], kind="stable")]
        yield (
            f"{frame_names([frames[k] for k in far.tolist()])}: the energy is far from the trained model's, by as "
            f"much as {1e3 * energy_errors[far[0]]:.0f} meV/atom, though the forces fit. Either the frames come from "
            "mixed DFT settings, or the model needs more data or epochs for them"
        )
