"""Single frames whose forces or stress cannot be right, going by their geometry and by the other frames."""

from collections.abc import Iterator, Sequence

import numpy as np

from atomnn.geometry.frames import Frame
from atomnn.inspection.geometry import close_pairs, pairs_within
from atomnn.inspection.labels import energy_residuals, force_size
from atomnn.reading.notes import frame_names

_FEWEST_FRAMES, _FEWEST_ENERGIES = 3, 5
_USUAL, _MOST_SAMPLED = 0.8, 50  # The quantile that stands for the other frames
_TIMES, _TIMES_STIFFER = 20, 50
_LEAST_FORCE, _ABSURD_FORCE = 1.0, 1e5  # eV/Å
_LEAST_STRESS, _ABSURD_STRESS = 0.15, 1e3  # eV/Å³
_NOISE = 0.02  # eV/atom, in the height of an energy above the lowest
_CLOSER, _DENSER = 0.9, 1.07  # Than the other frames, where that explains large labels
_REACH, _OFF_CENTRE = 4.0, 0.01  # Å; and of the pulls on an atom, the share that does not cancel


def _usual(values: np.ndarray) -> float:
    return float(np.quantile(values, _USUAL, method="lower")) if len(values) >= _FEWEST_FRAMES else np.inf


def _closest(frame: Frame) -> float:
    """The shortest distance, over its atoms' covalent radii."""
    *_, ratios = close_pairs(frame, 1)
    return float(ratios.min(initial=1))


def _not_squeezed(frames: Sequence[Frame], suspects: np.ndarray) -> np.ndarray:
    """Those suspects in which no atoms are much closer than in the other frames."""
    if suspects.any():
        others = [frames[k] for k in np.flatnonzero(~suspects).tolist()]
        usual = np.quantile([_closest(frame) for frame in others[:: len(others) // _MOST_SAMPLED + 1]], 1 - _USUAL)
        suspects[suspects] = [_closest(frames[k]) > _CLOSER * usual for k in np.flatnonzero(suspects).tolist()]
    return suspects


def _named(frames: Sequence[Frame], wild: np.ndarray, sizes: np.ndarray, what: str, unit: str) -> Iterator[str]:
    if wild.any():
        worst = np.flatnonzero(wild)[np.argsort(-sizes[wild], kind="stable")]
        yield (
            f"{frame_names([frames[k] for k in worst])}: the {what} far larger than the geometry explains, at up to "
            f"{sizes[worst[0]]:.3g} {unit}. Look for a wrong unit or a failed calculation"
        )


def wild_forces(frames: Sequence[Frame]) -> Iterator[str]:
    """Near a minimum, the square of the force grows as the energy does. That tells of a frame nearly at rest."""
    frames = [frame for frame in frames if frame.forces is not None]
    sizes = np.array([force_size(frame) for frame in frames])
    suspects = sizes > _TIMES * _usual(sizes[sizes > 1e-3])
    if len(own := np.flatnonzero([frame.energy is not None for frame in frames])) >= _FEWEST_ENERGIES:
        heights = energy_residuals([frames[k] for k in own])
        stiffness = sizes[own] ** 2 / (np.maximum(heights - np.quantile(heights, 0.05, method="higher"), 0) + _NOISE)
        suspects[own] |= stiffness > _TIMES_STIFFER * _usual(stiffness[sizes[own] > 1e-3])
    wild = _not_squeezed(frames, suspects & (sizes > _LEAST_FORCE)) | (sizes > _ABSURD_FORCE)
    yield from _named(frames, wild, sizes, "forces are", "eV/Å RMS")


def wild_stresses(frames: Sequence[Frame]) -> Iterator[str]:
    frames = [frame for frame in frames if frame.stress is not None]
    sizes = np.array([np.abs(frame.stress).max() for frame in frames if frame.stress is not None])
    densities = np.array([len(frame) / frame.volume for frame in frames])
    suspects = (sizes > max(_TIMES * _usual(sizes), _LEAST_STRESS)) & (densities < _DENSER * _usual(densities))
    yield from _named(frames, _not_squeezed(frames, suspects) | (sizes > _ABSURD_STRESS), sizes, "stress is", "eV/Å³")


def zero_forces(frames: Sequence[Frame]) -> Iterator[str]:
    """Where symmetry makes the forces vanish, it does so for any pair potential too."""
    found = []
    for frame in frames:
        if frame.forces is not None and not frame.forces[frame.with_force].any():
            pairs, vectors = pairs_within(frame, _REACH)
            squares = (vectors**2).sum(1, keepdims=True)
            pulls = vectors * (1 - squares / _REACH**2) ** 2 / squares.clip(0.01) ** 2
            net, total = np.zeros((len(frame), 3)), np.zeros(len(frame))
            np.add.at(net, pairs.T.ravel(), np.vstack([pulls, -pulls]))
            np.add.at(total, pairs.T.ravel(), np.tile(np.linalg.norm(pulls, axis=1), 2))
            if (np.linalg.norm(net, axis=1) > _OFF_CENTRE * total + 1e-4)[frame.with_force].any():
                found.append(frame)
    if found:
        yield (
            f"{frame_names(found)}: every force is exactly zero, which symmetry does not explain. If those are "
            "placeholders, make them NaN, or give them config_forces_weight=0"
        )
