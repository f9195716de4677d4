"""Telling a label that is wrong from a true label of a strange frame.

The student's error alone cannot, since it is largest on the frames that teach it most. Nor can training on the label,
since a network learns even random forces by heart. So each test here asks for something that any true label has.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from scipy.spatial.distance import cdist

from atomnn.geometry.frames import Frame
from atomnn.inspection.geometry import pairs_within
from atomnn.inspection.labels import force_size, net_force, net_torque
from atomnn.inspection.probe import pair_design
from atomnn.inspection.wild import zero_forces
from atomnn.learning.retraining import has_absurd_forces
from atomnn.potential import Potential
from atomnn.reading import Reader

_MOST_WITNESSES = 200  # Of the frames that are already believed, the latest
_FAR = 5.0  # Times the usual error, or standard deviations
_NOISE = 0.05  # eV/Å. A coarse grid leaves as much.
_UNBALANCED = 0.15  # Of the net force that random forces of the same size have
_RANDOM, _ORDERLY = 0.25, 0.6  # Shares of the forces' variance that a pair potential explains
_RANGES = 3.5, 5.5  # Å
_ANY_OFFSET = 100.0  # eV
_STRANGE, _UNLIKE = 0.5, 0.3  # The spread in eV/atom of the error on a frame like no other, and the distance to be so


class _Errors(NamedTuple):
    """A model's, each [frames]."""

    energy: np.ndarray  # Label less prediction, in eV/atom
    force: np.ndarray  # Of the median atom, in eV/Å
    virial: np.ndarray  # In eV/atom
    agreement: np.ndarray  # The cosine between its forces and the label's
    expected: np.ndarray  # The RMS of its own forces
    is_known: np.ndarray  # To the guard

    @classmethod
    def of(cls, model: Potential, frames: Sequence[Frame]) -> Self:
        rows, predictor = [], model.predictor()
        for frame in frames:
            assert frame.energy is not None and frame.forces is not None
            outcome = predictor.on_frames([frame], 1)
            own, theirs = outcome.atoms.forces, frame.forces
            virial = 0 if frame.stress is None else np.abs(frame.stress * frame.volume - outcome.virials[0]).max()
            force = np.median(np.sqrt(np.mean((own - theirs) ** 2, 1)))
            cosine = _cosine(own, theirs)
            is_known = not len(outcome.unknown) and not outcome.gaps
            rows.append(
                [
                    (frame.energy - outcome.energies[0]) / len(frame),
                    force,
                    virial / len(frame),
                    cosine,
                    own.std(),
                    is_known,
                ]
            )
        return cls(*np.array(rows, float).T)


class Verdicts(NamedTuple):
    """By the places of the labels.

    wrong:    why each is taken to be
    unproven: those whose energy is far from what was expected, but of a frame so unlike the others that it may be
    """

    wrong: dict[int, str]
    unproven: set[int]


def screen(
    fresh: Sequence[Atoms],
    believed: Sequence[Atoms],
    given: Sequence[Atoms],
    student: Potential | None,
    train: Callable[[list[Atoms]], Potential],
) -> Verdicts:
    """Judge the `fresh` labels. `believed` are the teacher's earlier ones, and `given` the user's.

    `train` gives a model that has learnt those two, and some more frames.
    """
    believed = [atoms for atoms in believed if not has_absurd_forces(atoms)]
    own, theirs = _frames([*fresh, *believed[-_MOST_WITNESSES:]]), _frames(given[-_MOST_WITNESSES:])
    frames = own + [frame for frame in theirs if frame.energy is not None and frame.has_every_force]
    knows = student and {z for frame in frames for z in frame.numbers} <= set(Atoms(student.elements).numbers)
    errors = _Errors.of(student, frames) if student and knows else None

    wrong = dict(_wrong_forces(own, len(fresh), errors))
    suspects = [k for k, atoms in enumerate(fresh) if k not in wrong and not has_absurd_forces(atoms)]
    if not suspects or len(chosen := np.array([*suspects, *range(len(fresh), len(frames))])) < 3:
        return Verdicts(wrong, set())
    frames = [frames[k] for k in chosen]
    # A model's error of energy is a few eV in all, and a part for each atom. It is less where the forces are met.
    noise = np.array([0.03 + 1.5 / len(frame) for frame in frames])
    if errors:
        noise = np.minimum(noise, 0.005 + 0.3 * (errors.force + errors.virial)[chosen])
    covariance = _covariance(frames, chosen >= len(own)) + np.diag(noise**2)

    def compare(energies: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        misses, is_outlier = _leave_one_out(energies, covariance, len(suspects))
        return misses, is_outlier, np.flatnonzero((np.abs(misses) > _FAR * noise)[: len(suspects)])

    if errors and not len(compare(errors.energy[chosen])[2]):
        return Verdicts(wrong, set())
    # Forces are the slope of the energy, so a model that has learnt a strange frame's forces comes close to its energy.
    judge = train([without_energy(fresh[k]) for k in suspects])
    misses, is_outlier, far = compare(_Errors.of(judge, frames).energy)
    for k in far[is_outlier[far]]:
        size = misses[k] * len(frames[k])
        wrong[suspects[k]] = f"its energy is {size:+.3g} eV from what its forces and the other labels imply"
    return Verdicts(wrong, {suspects[k] for k in far[~is_outlier[far]]})


def _frames(images: Sequence[Atoms]) -> list[Frame]:
    return Reader().labelled_frames(images) if images else []


def without_energy(atoms: Atoms) -> Atoms:
    image = atoms.copy()
    image.calc = SinglePointCalculator(image, **{k: v for k, v in atoms.calc.results.items() if k != "energy"})
    return image


def _wrong_forces(frames: Sequence[Frame], n_fresh: int, errors: _Errors | None) -> Iterator[tuple[int, str]]:
    """Each test holds only where the teacher's other labels pass it, since a field or a wall gives true net forces."""
    imbalances = np.array(list(map(_imbalance, frames)))
    shares = np.array(list(map(_explained, frames[: n_fresh + 10])))
    reversed_seeds = set(_reversed_seeds(frames))
    for k, frame in enumerate(frames[:n_fresh]):
        size = force_size(frame)
        if imbalances[k] > _NOISE + _UNBALANCED * size and imbalances[k] > _FAR * _usual(imbalances, k, 0.5):
            yield k, "its forces would move or turn the structure as a whole"
        elif any(zero_forces([frame])):
            yield k, "its forces are all zero, which symmetry does not explain"
        elif k in reversed_seeds:
            yield k, "its forces have the opposite sign to those of like frames"
        elif shares[k] < _RANDOM and _usual(-shares, k, 0.5) < -_ORDERLY and not (errors and errors.agreement[k] > 0.5):
            yield k, "its forces do not follow from the distances between its atoms"
        elif errors and (fault := _against_the_student(frames[:n_fresh], k, errors)):
            yield k, fault


def _reversed_seeds(frames: Sequence[Frame]) -> Iterator[int]:
    """Rattled copies of one structure share a pair potential, so each one's fit predicts the others' forces."""
    groups: dict[bytes, list[int]] = {}
    for k, frame in enumerate(frames):
        if frame.group == "seed" and len(frame) > 4 and force_size(frame) > _NOISE:
            groups.setdefault(np.sort(frame.numbers).tobytes(), []).append(k)
    for own in (own[:12] for own in groups.values() if len(own) > 2):
        elements = np.unique(frames[own[0]].numbers)
        designs = [pair_design(frames[k], elements if len(elements) < 7 else elements[-1:]).forces for k in own]
        labels = [np.ravel(frames[k].forces) for k in own]  # type: ignore[arg-type]
        fits = [np.linalg.lstsq(design, forces, rcond=0.03)[0] for design, forces in zip(designs, labels, strict=True)]
        cosines = np.array([[_cosine(a @ fit, b) for fit in fits] for a, b in zip(designs, labels, strict=True)])
        cosines = np.where(np.eye(len(own)), np.nan, cosines + cosines.T) / 2
        for place, k in enumerate(own):
            others = np.delete(np.delete(cosines, place, 0), place, 1)
            if max(np.nanmedian(cosines[place]), -np.nanmedian(others)) < -0.3:
                yield k


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12))


def _against_the_student(fresh: Sequence[Frame], k: int, errors: _Errors) -> str | None:
    """Only where its energy is met. Where a student's forces are wrong, so is its energy."""
    energy, force, virial, agreement, expected, is_known = (own[: len(fresh)] for own in errors)
    size = force_size(fresh[k])
    # A few atoms have so few ways to move that a student's forces can be wrong by chance and its energy right. And at
    # a student's own minimum or saddle, the whole of the true force is its error.
    is_met = abs(energy[k] - np.median(energy)) < 0.05 * force[k] and len(fresh[k]) > 6 and expected[k] > 3 * _NOISE
    if is_met and max(agreement[k], _usual(-agreement, k, 0.5)) < -0.8:
        return "its forces have the opposite sign to the model's"
    is_alike = [other.group == fresh[k].group for other in fresh]
    usual_force, usual_virial = (_usual(np.where(is_alike, own, np.nan), k, 0.75) for own in (force, virial))
    if is_known[k] and is_met and force[k] > max(_FAR * usual_force, size / 2, 3 * _NOISE):
        return f"its forces are {force[k]:.2g} eV/Å from the model's, on a frame that the model knows"
    if is_known[k] and virial[k] > 1 + _FAR * (usual_virial + force[k]):
        return "its stress is far from the model's, on a frame that the model knows"
    return None


def _usual(values: np.ndarray, without: int, quantile: float) -> float:
    """Among the others that are not NaN. Without any it is infinite, so that nothing stands out."""
    others = np.delete(values, without)
    others = others[~np.isnan(others)]
    return float(np.quantile(others, quantile, method="lower")) if len(others) else np.inf


def _imbalance(frame: Frame) -> float:
    """The size in eV/Å of random forces that would give its net force, or its torque."""
    assert frame.forces is not None
    measures = [net_force] if frame.pbc.any() or len(frame) == 1 else [net_force, net_torque]
    return max(net / noise for net, noise in (measure(frame, frame.forces) for measure in measures))


def _explained(frame: Frame) -> float:
    """The share of the forces' variance that the best pair potential for this frame explains, beyond chance.

    NaN if the forces are too few or too small to tell.
    """
    assert frame.forces is not None
    labels, found = frame.forces.ravel(), []
    if force_size(frame) > 2 * _NOISE:
        for elements in (np.unique(frame.numbers), frame.numbers.max(keepdims=True)):  # A curve for each pair, or one
            if 8 * len(elements) ** 2 < len(labels):
                matrix = pair_design(frame, elements).forces
                weights, _, rank, _ = np.linalg.lstsq(matrix, labels, rcond=1e-6)
                if 3 * rank < len(labels):
                    left = np.sum((matrix @ weights - labels) ** 2) / (len(labels) - rank)
                    found.append(1 - left / np.mean(labels**2))
    return max(found, default=np.nan)


def _covariance(frames: Sequence[Frame], is_given: np.ndarray) -> np.ndarray:
    """[frames, frames] of a model's errors of energy per atom. Frames that are packed alike have like errors.

    Each element may have any offset, and another in the user's data.
    """
    elements = np.unique(np.concatenate([frame.numbers for frame in frames]))
    shares = np.array([(frame.numbers[:, None] == elements).mean(0) for frame in frames])
    packing, mixing = map(np.array, zip(*(_surroundings(frame, elements) for frame in frames), strict=True))
    places = np.hstack([shares, mixing, packing / (np.median(packing[:, 1]) or 1)])
    offsets = _ANY_OFFSET**2 * shares @ shares.T * (1 + np.outer(is_given, is_given))
    return offsets + _STRANGE**2 * np.exp(-cdist(places, places, "sqeuclidean") / (2 * _UNLIKE**2))


def _surroundings(frame: Frame, elements: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and spread of the root of each atom's density of neighbours, and each element's share of unlike ones."""
    pairs, vectors = pairs_within(frame, _RANGES[-1])
    weights = (1 - np.linalg.norm(vectors, axis=1)[:, None] / _RANGES).clip(0) ** 2
    densities, unlike = np.zeros((len(frame), len(_RANGES))), np.zeros(len(elements))
    np.add.at(densities, pairs, weights[:, None])
    kinds = elements.searchsorted(frame.numbers[pairs])
    np.add.at(unlike, kinds, (weights[:, -1] * (kinds[:, 0] != kinds[:, 1]))[:, None])
    return np.r_[np.sqrt(densities).mean(0), np.sqrt(densities).std(0)], unlike / (densities[:, -1].sum() or 1)


def _leave_one_out(errors: np.ndarray, covariance: np.ndarray, n_suspects: int) -> tuple[np.ndarray, np.ndarray]:
    """How far each error is from what the others predict, as a Gaussian process, and whether that is beyond chance.

    The worst is taken out first, since it makes its neighbours look wrong too.
    """
    misses, left = np.zeros(len(errors)), np.arange(len(errors))
    while len(left) > 1:
        precision = np.linalg.inv(covariance[np.ix_(left, left)])
        misses[left] = precision @ errors[left] / precision.diagonal()
        scores = np.abs(misses[left]) * np.sqrt(precision.diagonal())
        if scores.max() < _FAR:
            break
        # Two frames that only contradict each other tie. Neither is then believed, unless one already was.
        worst = left[scores > 0.97 * scores.max()]
        left = np.setdiff1d(left, worst[worst < n_suspects] if worst[0] < n_suspects else worst)
    # A frame that alone has some element fixes that element's offset, and nothing can be said of it.
    if len(left) > 1:
        misses[left[precision.diagonal() < 1 / _ANY_OFFSET]] = 0
    return misses, ~np.isin(range(len(errors)), left)
