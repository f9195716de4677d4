"""Forces and stresses that are too large for the structures, as when all labels share one wrong unit."""

from collections.abc import Callable, Iterator

import numpy as np
from ase.units import Bohr, GPa, Hartree

from atomnn.geometry.frames import Frame
from atomnn.inspection.geometry import pairs_within
from atomnn.inspection.labels import force_size

_LARGE_FORCE, _LARGE_STRESS = 5.0, 1.0  # eV/Å and eV/Å³, for the median frame
_REACH = 4.0  # Å
_MOST_FRAMES = 200


def too_large(frames: list[Frame]) -> Iterator[tuple[str, str]]:
    """The label and its message. Hot or squeezed matter has large labels too, but its close atoms explain them."""
    with_forces = [frame for frame in frames if frame.forces is not None]
    if size := _unexplained(with_forces, force_size, _LARGE_FORCE, lambda frame: _repulsion(frame)[0]):
        text = f"the forces are typically {size:.0f} eV/Å, too large for atoms so far apart"
        yield "forces", f"{text}. If the labels are in kcal/mol or kJ/mol, give --energy-unit"
    with_stress = [frame for frame in frames if frame.stress is not None]
    if size := _unexplained(with_stress, _stress_size, _LARGE_STRESS, lambda frame: _repulsion(frame)[1]):
        text = f"the stress is typically {size:.3g} eV/Å³, which is {size / GPa:.0f} GPa"
        yield "stress", f"{text}. If it is in GPa or kbar, give --stress-unit; if it is a virial, --virial-key"


def _stress_size(frame: Frame) -> float:
    return 0.0 if frame.stress is None else np.abs(frame.stress).max()


def _unexplained(
    frames: list[Frame], size: Callable[[Frame], float], large: float, explained: Callable[[Frame], float]
) -> float | None:
    """The median size, if it is large, and in most frames twice what their geometry explains."""
    if not frames or (median := float(np.median(list(map(size, frames))))) <= large:
        return None
    sample = frames[:: 1 + len(frames) // _MOST_FRAMES]
    return median if np.mean([size(frame) > 2 * explained(frame) for frame in sample]) > 0.5 else None


def _repulsion(frame: Frame) -> tuple[float, float]:
    """The sizes of the forces and the stress if the atoms only repelled, as screened nuclei, with no bond to offset it.

    Two exponentials follow the screening function of Ziegler, Biersack and Littmark well enough for that.
    """
    pairs, vectors = pairs_within(frame, _REACH)
    r, charges = np.maximum(np.linalg.norm(vectors, axis=1), 0.1), frame.numbers[pairs].astype(float)
    rates = np.outer([0.58, 1.9], (charges**0.23).sum(1))
    forces = Hartree * Bohr * charges.prod(1) / r * ([0.15, 0.85] @ (np.exp(-rates * r) * (1 / r + rates)))
    largest = np.zeros(len(frame))
    np.maximum.at(largest, pairs, forces[:, None])
    return np.sqrt(np.mean(largest**2) / 3), forces @ r / (3 * (frame.volume or np.inf))
