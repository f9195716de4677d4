"""How far a student's answer may be from the teacher's.

The teacher labels frames of the student's own run, the next student learns them, and the job is run again. The change
of the result is the first student's error, as far as the new labels have removed it. So it is scaled by the error on
those labels over the change between the two students. One change can be small by chance, so the earlier ones, scaled
alike, set a floor. A run's own noise is measured by repeating it, and is kept apart.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from scipy import stats

from atomnn.learning.jobs import results
from atomnn.potential import Potential
from atomnn.reading import Reader

SHARE, LEAST_FOR_A_BARRIER = 0.02, 0.01  # The default tolerance: of the result, and in eV
_MARGIN, _MOST_SCALING, _STEPS_BACK = 1.5, 4.0, 3

# What a round keeps of its run:
#   result, repeats  as in `results.plain`, and the flat results of the further runs with the same student
#   problem          why there is no result
#   is_barrier       the entries of the result that are a difference of two energies
#   electric         the dipoles or charges that it asked for, by ASE's names
#   misfit           the student's `distance` from the teacher on the frames that the result rests on
#   change           the next student's `distance` from it there
#   gaps             [2, numbers] by how much the teacher's energies differ from this student's and the next one's, for
#                    an entry that is the difference of two labelled energies
#   replayed         by how much the result moves when the job reads the teacher's energies, if it is no such difference
#   lacks_a_label    whether the teacher failed on a frame that the result rests on, or is not believed there
#   excess           the largest error over its tolerance
#   misses_energies  whether the forces were met, and the energies that the result rests on were not
Record = dict[str, Any]


class Estimate(NamedTuple):
    """Each has an entry for each number of the result. `error` holds the other two."""

    error: np.ndarray
    of_student: np.ndarray
    noise: np.ndarray


def predictions(model: Potential, images: Sequence[Atoms]) -> tuple[np.ndarray, list[Any]]:
    found, _ = model.predictor().predict(Reader().unlabelled_frames(images), 1)
    return found.energies, found.forces


def distance(
    images: Sequence[Atoms], first: tuple[np.ndarray, list[Any]], second: tuple[np.ndarray, list[Any]]
) -> float:
    """Between two sets of energies and forces, in eV. A force counts over 1 Å, and atoms' errors add at random."""
    sizes = np.array([len(atoms) for atoms in images])
    forces = [np.mean((a - b) ** 2) for a, b in zip(first[1], second[1], strict=True)]
    return float(np.sqrt(np.mean((first[0] - second[0]) ** 2 / sizes + forces)))


def _runs(record: Record) -> np.ndarray:
    """[runs, numbers]"""
    return np.array([results.flat(record["result"]), *record["repeats"]])


def energy_gap(record: Record) -> np.ndarray:
    """For each number, the error that the teacher's energies show on the student's own frames."""
    return np.maximum(np.abs(record["gaps"][0]), np.abs(record.get("replayed", 0)))


def estimate(records: Sequence[Record], given_tolerance: float | None = None) -> Estimate | None:
    """For the student before the last. None unless the job gave a result of one shape with both."""
    shape, alike = results.layout(records[-1]["result"]), list[Record]()
    for record in records[::-1][: _STEPS_BACK + 1]:
        if record["problem"] or results.layout(record["result"]) != shape or (alike and "misfit" not in record):
            break
        alike.insert(0, record)
    if len(alike) < 2:
        return None
    runs = list(map(_runs, alike))
    freedom = sum(len(own) - 1 for own in runs)
    variance = sum(len(own) * own.var(0) for own in runs) / max(freedom, 1)
    squares = []
    for record, first, second in zip(alike, runs, runs[1:], strict=False):
        # What the teacher's own energies show needs no estimate. The rest comes from its forces.
        step = second.mean(0) + record["gaps"][1] - first.mean(0) - record["gaps"][0]
        squares.append((step**2 - variance * (1 / len(first) + 1 / len(second))).clip(0))
    changes, last = np.array([record["change"] for record in alike[:-1]]) + 1e-12, alike[-2]
    latest = np.sqrt(squares[-1]) * np.clip(last["misfit"] / changes[-1], 1, _MOST_SCALING)
    usual = min(last["misfit"], _MOST_SCALING * changes.max()) * np.sqrt(sum(squares) / (changes**2).sum())
    of_student = _MARGIN * (energy_gap(last) + np.maximum(latest, usual))
    of_student = _pooled(of_student, runs[-2][0], results.arrays(last["result"]))
    # A run stops at the first estimate that is small enough, which favours those that are small by chance.
    least = np.minimum(*(tolerance(last, np.zeros(1), own) for own in (None, given_tolerance))) / 2
    of_student = np.maximum(of_student, least)
    noise = np.sqrt(2 * variance)  # The teacher's run has as much again.
    return Estimate(np.hypot(of_student, stats.t.ppf(0.95, max(freedom, 1)) * noise), of_student, noise)


def _pooled(errors: np.ndarray, values: np.ndarray, arrays: np.ndarray) -> np.ndarray:
    """Some entries of an array change little by chance. Each gets the median error or share, whichever is less."""
    pooled = errors.copy()
    for own in (arrays == k for k in np.unique(arrays)):
        if (own := own & (values != 0)).any():
            sizes = np.abs(values[own])
            floor = np.minimum(np.median(errors[own]), sizes * np.median(errors[own] / sizes))
            pooled[own] = np.maximum(errors[own], floor)
    return pooled


def tolerance(record: Record, noise: np.ndarray, given: float | None) -> np.ndarray:
    """For each number. An entry near zero is held to a tenth of the tolerance of its array's largest."""
    sizes, arrays = np.abs(results.flat(record["result"])), results.arrays(record["result"])
    if given is not None:
        return np.full(len(sizes), given)
    largest = np.zeros(len(sizes))
    np.maximum.at(largest, arrays, sizes)
    found = np.maximum(SHARE * np.maximum(sizes, 0.1 * largest[arrays]), 2 * noise)
    found[record["is_barrier"]] = found[record["is_barrier"]].clip(LEAST_FOR_A_BARRIER)
    return found
