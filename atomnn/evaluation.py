"""Errors of a potential against labels."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np

from atomnn.base.files import PathLike
from atomnn.engine.prediction import FIELDS, Prediction
from atomnn.errors import ValidationWarning, counted, listed, printable, warn
from atomnn.geometry.frames import LABELS, LOCAL_LABELS, TERMS, Frame, label_counts
from atomnn.inspection.kinds import groups
from atomnn.options import Reading
from atomnn.potential import Potential, load
from atomnn.reading import Data, Energies, Reader
from atomnn.safeguards.uncertainty import SIGMAS

_MOST_GROUPS_SHOWN = 15
# The stated error has failed where the true one is so many times as large, and so small a share is in its interval.
_FAR_BEYOND, _FEW_INSIDE, _FEWEST_COMPONENTS = 3.0, 0.6, 20


@dataclass(frozen=True)
class Errors:
    """Energies in eV/atom over frames; forces in eV/Å and stresses in eV/Å³ over components. None if unlabelled.

    For a model with electrostatics, also dipoles in e Å, and Born charges and atomic charges in e, over components.
    """

    frames: int
    atoms: int
    energy_rmse: float | None
    energy_mae: float | None
    force_rmse: float | None
    force_mae: float | None
    stress_rmse: float | None
    stress_mae: float | None
    _: KW_ONLY
    dipole_rmse: float | None = None
    dipole_mae: float | None = None
    born_rmse: float | None = None
    born_mae: float | None = None
    charge_rmse: float | None = None
    charge_mae: float | None = None

    groups: ClassVar[Mapping[str, "Errors"]] = MappingProxyType({})  # Only `GroupedErrors` has any.

    @staticmethod
    def from_dict(values: dict[str, Any]) -> "Errors":
        """The reverse of `asdict`."""
        totals = {name: value for name, value in values.items() if name != "groups"}
        if "groups" not in values:
            return Errors(**totals)
        return GroupedErrors(**totals, groups={name: Errors(**own) for name, own in values["groups"].items()})

    @classmethod
    def from_sums(cls, sizes: np.ndarray, counts: np.ndarray, squares: np.ndarray, absolutes: np.ndarray) -> Self:
        """From each frame's atoms [frames], and its labels' count and summed errors [frames, labels]."""
        values: dict[str, float | None] = {}
        for term, count, square, absolute in zip(TERMS, counts.sum(0), squares.sum(0), absolutes.sum(0), strict=True):
            values[f"{term}_rmse"] = float(np.sqrt(square / count)) if count else None
            values[f"{term}_mae"] = float(absolute / count) if count else None
        return cls(len(sizes), int(sizes.sum()), **values)

    def terms(self) -> dict[str, str]:
        """Those of `TERMS` to show."""
        return {t: unit for t, unit in TERMS.items() if t in LOCAL_LABELS or getattr(self, f"{t}_rmse") is not None}

    def __str__(self) -> str:
        lines = [f"{counted(self.frames, 'frame')}, {counted(self.atoms, 'atom')}", f"{'RMSE':>17}{'MAE':>11}"]
        for term, unit in self.terms().items():
            rmse, mae = getattr(self, f"{term}_rmse"), getattr(self, f"{term}_mae")
            lines.append(
                f"{term:6}" + (f"{1e3 * rmse:11.2f}{1e3 * mae:11.2f}  {unit}" if rmse is not None else "  no labels")
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class GroupedErrors(Errors):
    """Of frames that fall into several groups, as `inspection.kinds.groups` finds them."""

    __slots__ = ("groups",)  # So that `vars` gives plain numbers, as it does for any errors
    groups: dict[str, Errors]  # type: ignore[misc]

    def __reduce__(self) -> tuple[Any, ...]:
        return Errors.from_dict, (asdict(self),)

    def __str__(self) -> str:
        def cells(errors: Errors) -> str:
            values = (getattr(errors, f"{term}_rmse") for term in self.terms())
            return f"{errors.frames:8}" + "".join(f"{'-':>10}" if v is None else f"{1e3 * v:10.2f}" for v in values)

        worst = sorted(self.groups.items(), key=lambda item: (-(item[1].force_rmse or 0), -(item[1].energy_rmse or 0)))
        lines = [f"{'frames':>8}" + "".join(f"{term:>10}" for term in self.terms()) + "  RMSE by group"]
        lines += [f"{cells(errors)}  {printable(name)}" for name, errors in worst[:_MOST_GROUPS_SHOWN]]
        if len(worst) > _MOST_GROUPS_SHOWN:
            lines.append(f"  and {counted(len(worst) - _MOST_GROUPS_SHOWN, 'group')} with smaller errors")
        return "\n".join([super().__str__(), *lines])


@dataclass(frozen=True)
class ErrorSums:
    """`squares` and `absolutes` are [frames, labels] sums of each frame's errors."""

    frames: Sequence[Frame]
    squares: np.ndarray
    absolutes: np.ndarray

    def errors(self, chosen: Sequence[int] | np.ndarray | None = None) -> Errors:
        """Of all the frames, or of some."""
        rows = list(range(len(self.frames)) if chosen is None else chosen)
        frames = [self.frames[k] for k in rows]
        sizes = np.array([len(frame) for frame in frames])
        return Errors.from_sums(sizes, label_counts(frames), self.squares[rows], self.absolutes[rows])

    def by_group(self, *sets: np.ndarray) -> list[Errors]:
        """Of each set of frames, with its groups if the frames of all sets have more than one."""
        found, results = groups(self.frames), []
        for chosen in sets:
            members = np.isin(range(len(self.frames)), chosen)
            parts = {name: self.errors(own) for name, part in found.items() if len(own := part[members[part]])}
            errors = self.errors(chosen)
            results.append(GroupedErrors(**vars(errors), groups=parts) if len(found) > 1 else errors)
        return results


@dataclass(frozen=True)
class Comparison(ErrorSums):
    """Labelled frames beside a model's predictions."""

    predicted: Prediction

    @classmethod
    def of(cls, frames: Sequence[Frame], predicted: Prediction) -> Self:
        if len(frames) and predicted.dipoles[0] is None:
            frames = [frame.with_local_labels() for frame in frames]
        comparison = cls(frames, np.zeros((len(frames), len(TERMS))), np.zeros((len(frames), len(TERMS))), predicted)
        for term in range(len(TERMS)):
            owners, labels, values = comparison.values(term)
            errors = np.abs(values - labels)
            comparison.squares[:, term] = np.bincount(owners, (errors**2).sum(1), len(frames))
            comparison.absolutes[:, term] = np.bincount(owners, errors.sum(1), len(frames))
        return comparison

    @classmethod
    def with_potential(cls, frames: Sequence[Frame], potential: Potential, max_atoms: int | None = None) -> Self:
        """Each frame is in the state that training would take it to be in."""
        return cls.of(frames, potential.predict_frames(map(potential.as_trained, frames), max_atoms))

    def verdict(self) -> Errors:
        """The errors with their groups. It warns of frames whose forces are much worse than the model states."""
        (owners, labels, values), expected = self.values(1), self.where_known(self.predicted.force_uncertainties)
        within = np.abs(values - labels) < SIGMAS * expected[:, None]
        columns = np.full(len(owners), 3), within.sum(1), ((values - labels) ** 2).sum(1), 3 * expected**2
        sums = np.column_stack([np.bincount(owners, column, len(self.frames)) for column in columns])
        found = []
        for name, part in groups(self.frames).items():
            count, inside, true, stated = sums[part].sum(0)
            if count >= _FEWEST_COMPONENTS and inside < _FEW_INSIDE * count and true > _FAR_BEYOND**2 * stated:
                sizes = f"{1e3 * (true / count) ** 0.5:.0f} meV/Å against {1e3 * (stated / count) ** 0.5:.0f}"
                found.append(f"{name!r} ({sizes}, with {inside / count:.0%} inside the 90% interval)")
        if found:
            warn(
                f"the force errors are far beyond the stated force_uncertainty for {listed(found, 3)}. Do not rely on "
                "it for such frames; put some of them into the training and validation data",
                ValidationWarning,
            )
        return self.by_group(np.arange(len(self.frames)))[0]

    def values(self, term: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For a kind of label, by its place in `TERMS`: [rows] frames, and [rows, components] labels and predictions.

        A row is a frame's energy per atom, stress or dipole, or an atom's known force, Born charges or charge.
        """
        frames, (name, kind) = self.frames, list(LABELS.items())[term]
        labels = [getattr(frame, FIELDS[name][0]) for frame in frames]
        owners = np.flatnonzero([label is not None for label in labels])
        sizes = np.array([len(frames[k]) for k in owners.tolist()], int)
        label, value = (
            np.vstack([np.empty((0, kind.width)), *(np.reshape(own[k], (-1, kind.width)) for k in owners.tolist())])
            for own in (labels, getattr(self.predicted, FIELDS[name][1]))
        )
        if kind.per_atom:
            known = ~np.isnan(label[:, 0])
            return owners.repeat(sizes)[known], label[known], value[known]
        return (owners, label / sizes[:, None], value / sizes[:, None]) if name == "energy" else (owners, label, value)

    def where_known(self, by_frame: Sequence[Any]) -> np.ndarray:
        """From an [atoms, ...] array for each frame, the rows that `values` gives for the forces."""
        parts = [own for own, frame in zip(by_frame, self.frames, strict=True) if frame.forces is not None]
        return np.concatenate(parts or [np.empty(0, int)])[self._known]

    @cached_property
    def _known(self) -> np.ndarray:
        """For each atom of the frames that have forces."""
        forces = [frame.forces for frame in self.frames if frame.forces is not None]
        return ~np.isnan(np.concatenate([np.empty((0, 3)), *forces])[:, 0])


def evaluate(
    potential: Potential | PathLike,
    images: Data,
    energies: Energies | None = None,
    *,
    max_atoms: int | None = None,
    **options: Any,
) -> Errors:
    """Compare predictions with the labels of Atoms or files, or with the `energies` of precomputed features.

    `options` are those of `atomnn.read`.
    """
    if not isinstance(potential, Potential):
        potential = load(potential)
    frames = Reader(Reading.checked(options)).labelled_frames(images, energies)
    return Comparison.with_potential(frames, potential, max_atoms).verdict()
