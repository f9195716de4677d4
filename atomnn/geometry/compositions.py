"""What the counts of elements in frames explain of their energies, and what they leave open."""

import numpy as np

# Singular values of the compositions below this share of the largest are rounding.
RANK_TOLERANCE = 1e-10
_WILD = 1.0  # eV/atom from the fit, beyond the spread of the other frames


def unfixed_compositions(compositions: np.ndarray) -> np.ndarray:
    """The projector on what is left open by the energies of frames with these [frames, elements] counts."""
    # Distinct ratios only, so that a million frames of one do not drown a single frame of another.
    distinct = np.unique(compositions / compositions.sum(1, keepdims=True), axis=0)
    return np.eye(compositions.shape[1]) - np.linalg.pinv(distinct, rcond=RANK_TOLERANCE) @ distinct


def fit_intercepts(
    compositions: np.ndarray, energies: np.ndarray, sizes: np.ndarray | None = None, weights: np.ndarray | float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """The minimum-norm least-squares fit of energy per atom to composition, and its residuals.

    A wild energy is weighted down, because training would take too long to undo what it does to the fit.
    `sizes` are the frames' numbers of atoms, if the compositions do not count them all.
    """
    sizes = compositions.sum(1) if sizes is None else sizes
    fractions, per_atom = compositions / sizes[:, None], energies / sizes
    roots = np.ones(len(sizes))
    for _ in range(30):
        factors = roots * np.sqrt(weights)
        intercepts = np.linalg.lstsq(fractions * factors[:, None], per_atom * factors, rcond=RANK_TOLERANCE)[0]
        residuals = per_atom - fractions @ intercepts
        limit = _WILD + 3 * np.median(np.abs(residuals)) if len(sizes) else _WILD
        before, roots = roots, limit / np.maximum(np.abs(residuals), limit)
        if np.array_equal(roots, before):
            break
    return intercepts, residuals
