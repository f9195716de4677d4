"""Which frames are held out for validation."""

import heapq

import numpy as np
from ase.data import chemical_symbols

from atomnn.geometry.compositions import unfixed_compositions
from atomnn.geometry.frames import Frame
from atomnn.inspection.kinds import FEWEST, NOTABLE, importance, kinds


def by_kind(frames: list[Frame], fraction: float, seed: int) -> np.ndarray:
    """The indices to hold out. Each kind of frame gives its share, and at least one frame while the fraction allows."""
    found = list(kinds(frames).values())
    shares = importance(frames, found)
    ranked = [k for k in np.argsort(-shares, kind="stable") if len(found[k]) >= FEWEST]
    if len(ranked) > _n_held(frames, fraction):  # So many small kinds are sampled as one.
        ranked = [k for k in ranked if shares[k] >= NOTABLE]
    # A kind that matters, but has no frame to spare, stays out of the rest too.
    rest = [found[k] for k in np.setdiff1d(np.flatnonzero(shares < NOTABLE), ranked)]
    strata = [found[k] for k in ranked] + ([np.sort(np.concatenate(rest))] if rest else [])
    return in_blocks(frames, fraction, seed, strata, len(ranked))


def in_blocks(
    frames: list[Frame], fraction: float, seed: int, strata: list[np.ndarray] | None = None, n_sure: int = 0
) -> np.ndarray:
    """Hold out short blocks, spread over each stratum. Single frames of MD would have near copies in the training set.

    The first `n_sure` strata give a frame each before the others give any. With no strata this is the split of format
    version 1, whose checkpoints depend on it.
    """
    n_held, random, held = _n_held(frames, fraction), np.random.default_rng(seed), np.zeros(len(frames), bool)
    strata = strata or [np.arange(len(frames))]
    for members, quota in zip(strata, _quotas([len(members) for members in strata], n_held, n_sure), strict=True):
        if quota:
            n_blocks = max(1, round(max(min(n_held, 8), round(n_held / 8)) * quota / n_held))
            blocks = np.array_split(np.arange(quota), n_blocks)
            for stretch, block in zip(np.array_split(members, n_blocks), blocks, strict=True):
                held[stretch[random.integers(len(stretch) - len(block) + 1) :][: len(block)]] = True
    return np.flatnonzero(_without_needed(frames, held)) if held.any() else np.empty(0, np.int64)


def _n_held(frames: list[Frame], fraction: float) -> int:
    return min(round(fraction * len(frames)), len(frames) - 1)


def _quotas(sizes: list[int], total: int, n_sure: int) -> list[int]:
    """In proportion to the sizes, by Sainte-Laguë's rule. No stratum gives its last frame."""
    quotas = [int(k < min(n_sure, total)) for k in range(len(sizes))]
    queue = [((quotas[k] + 0.5) / size, k) for k, size in enumerate(sizes) if quotas[k] < size - 1]
    heapq.heapify(queue)
    for _ in range(total - sum(quotas)):
        if queue:
            _, k = heapq.heappop(queue)
            quotas[k] += 1
            if quotas[k] < sizes[k] - 1:
                heapq.heappush(queue, ((quotas[k] + 0.5) / sizes[k], k))
    return quotas


def _without_needed(frames: list[Frame], held: np.ndarray) -> np.ndarray:
    """A frame goes back if only it can teach an element, or fix the energy of a composition."""
    counts = np.array([np.bincount(frame.numbers, minlength=len(chemical_symbols)) for frame in frames])
    counts = counts[:, counts.any(0)]
    has_energy = np.array([frame.energy is not None for frame in frames])
    while True:
        unfixed = np.abs(counts @ unfixed_compositions(counts[has_energy & ~held])).max(1) > 1e-4
        needed = held & ((unfixed & has_energy) | counts[:, ~counts[~held].any(0)].any(1))
        if not needed.any():
            return held
        held[needed.argmax()] = False
