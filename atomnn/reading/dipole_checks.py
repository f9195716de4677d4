"""Telling whether a set of dipoles has the wrong unit, sign, axes or origin. It is silent where it cannot tell."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from ase.data import covalent_radii
from scipy.spatial.distance import cdist

from atomnn.geometry.frames import Frame

_COVALENT = {1, 6, 7, 8, 9, 16, 17, 35}
_DONORS = 7, 8, 9
_USUAL = (
    0.2,
    0.55,
)  # e Å, of their bonds to hydrogen in neutral molecules. In Debye, the numbers are 4.8 times as large.
_LEAST, _MOST = 0.08, 0.85  # Nothing is said within these.
_SURE = 4.0  # Standard errors
_MOST_FRAMES, _MOST_ATOMS = 500, 300


def doubt_about_dipoles(frames: Sequence[Frame]) -> str | None:
    """What is wrong with them, as a whole."""
    frames = [frame for frame in frames if frame.dipole is not None and len(frame) <= _MOST_ATOMS]
    frames = frames[:: 1 + len(frames) // _MOST_FRAMES]
    if text := _wrong_origin(frames):
        return text
    size, error = _hydrogen_bond_dipole([frame for frame in frames if not frame.state.charge])
    if _LEAST < size < _MOST or abs(size - np.clip(size, *_USUAL)) < _SURE * error:
        return None
    found = f"they give a bond from N, O or F to H a dipole of {size:.2f} e Å, where about 0.3 is right"
    if size > _MOST:
        return f"{found}. Give their unit, as in --dipole-unit Debye"
    if size < -_LEAST:
        return f"{found}. To reverse their sign, give --dipole-unit=-{'Debye' if size < -_MOST else 'eA'}"
    return f"{found}. They may be in other axes than the positions, such as Gaussian's standard orientation"


def _wrong_origin(frames: Sequence[Frame]) -> str | None:
    """Far from the origin, a dipole is nearly the charge times the molecule's place."""
    is_recentred, is_ion = [], []
    for frame in frames:
        assert frame.dipole is not None
        centre, charge = frame.positions.mean(0), frame.state.charge
        radius, distance = np.linalg.norm(frame.positions - centre, axis=1).max(), np.linalg.norm(centre)
        if charge and distance > radius + 1:
            is_recentred.append(2 * np.linalg.norm(frame.dipole) < np.linalg.norm(frame.dipole - charge * centre))
        elif not charge and distance > 2 * radius + 3:
            implied = round(frame.dipole @ centre / distance**2)
            is_ion.append(implied and np.linalg.norm(frame.dipole - implied * centre) < radius + 0.5)
    if sum(is_recentred) > len(is_recentred) / 2:
        return "those of the ions seem to be about their own centres. Add the charge times that centre to each"
    if sum(is_ion) > len(is_ion) / 5:
        return "they follow the molecules' places, as those of ions do, but the frames state no charge"
    return None


def _hydrogen_bond_dipole(frames: Sequence[Frame]) -> tuple[float, float]:
    """That of N–H, O–H and F–H, and its standard error, from a fit of one dipole along each kind of bond."""
    frames = [frame for frame in frames if _COVALENT.issuperset(frame.numbers.tolist())]
    columns: dict[tuple[int, ...], np.ndarray] = defaultdict(lambda: np.zeros((len(frames), 3)))
    for k, frame in enumerate(frames):
        radii, distances = covalent_radii[frame.numbers], cdist(frame.positions, frame.positions)
        bonded = (distances < 1.25 * (radii + radii[:, None])) & (distances > 0)
        kinds = list(zip(frame.numbers.tolist(), bonded.sum(1).tolist(), strict=True))
        for i, j in np.argwhere(bonded).tolist():
            if kinds[i] < kinds[j]:
                kind = () if kinds[i][0] == 1 and kinds[j][0] in _DONORS else (*kinds[i], *kinds[j])
                columns[kind][k] += (frame.positions[i] - frame.positions[j]) / distances[i, j]
    if (own := columns.pop((), None)) is None or (freedom := len(frames) - len(columns) / 3 - 1) < 5:
        return 0.0, np.inf
    # What the other bonds cannot explain, of these bonds' directions and of the dipoles
    both = np.column_stack([own.ravel(), np.ravel([frame.dipole for frame in frames])])
    others = np.reshape(list(columns.values()), (len(columns), len(both))).T
    x, y = (both - others @ np.linalg.lstsq(others, both, rcond=None)[0]).T
    # Slight bending says little: there the flow of charge counts as much as the bond's own dipole.
    if x @ x < 0.2**2 * len(frames):
        return 0.0, np.inf
    size = x @ y / (x @ x)
    return float(size), float(np.sqrt(np.sum((y - size * x) ** 2) / (freedom * (x @ x))))
