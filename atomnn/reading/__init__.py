"""Turning what the user gives, files or Atoms or features, into checked frames."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping

from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from atomnn.batch import FeatureImages
from atomnn.errors import AtomnnWarning, InputError
from atomnn.files import PathLike
from atomnn.frames import Frame
from atomnn.reading.features import Energies, energies_by_key, feature_frames
from atomnn.reading.formats import read_file
from atomnn.reading.labels import check_current, doubts, structure, with_labels

Structures = PathLike | Atoms | Iterable[PathLike | Atoms]
Data = Structures | FeatureImages
_IN_MEMORY = "the given Atoms"


def read(source: Structures) -> list[Atoms]:
    """Every frame of one or more files, in eV and Å.

    `atoms.calc.results` holds exactly what training will see: `energy`, `forces` and `stress`, where there are any.
    """
    images = []
    notes = _Notes()
    for frame, atoms in _labelled(source, notes):
        image = atoms.copy()
        image.calc = SinglePointCalculator(image, energy=frame.energy, forces=frame.forces, stress=frame.stress)
        images.append(image)
    notes.warn()
    return images


def structures(source: Structures) -> Iterator[tuple[Frame, Atoms]]:
    """The geometry of each frame, whatever its labels, with the Atoms that it came from."""
    if isinstance(source, str | os.PathLike | Atoms) or not isinstance(source, Iterable):
        source = [source]
    for position, item in enumerate(source):
        if isinstance(item, Atoms):
            yield structure(item, _IN_MEMORY, position), item
        elif isinstance(item, str | os.PathLike):
            name = os.fspath(item)
            for index, atoms in enumerate(read_file(item)):
                yield structure(atoms, name, index), atoms
        else:
            raise InputError(f"expected file names or ase.Atoms, got {type(item).__name__}")


def unlabelled_frames(data: Data) -> Iterable[Frame]:
    """Frames to predict on."""
    return feature_frames(data) if isinstance(data, Mapping) else (frame for frame, _ in structures(data))


def labelled_frames(data: Data, energies: Energies | None = None) -> list[Frame]:
    """Frames to train or evaluate on. Each has a label, and each source gives at least one."""
    if isinstance(data, Mapping):
        return feature_frames(data, energies_by_key(data, energies))
    if energies is not None:
        raise InputError("energies= goes with precomputed features; structures carry their labels in atoms.calc")
    notes = _Notes()
    frames = []
    has_labels: dict[str, bool] = {}
    for frame, _ in _labelled(data, notes):
        has_labels[frame.source] = has_labels.get(frame.source, False) or frame.labelled
        if frame.labelled:
            frames.append(frame)
        else:
            notes.add(frame, "no labels, so it is left out")
    if not has_labels:
        raise InputError("no structures were given")
    for source, found in has_labels.items():
        if not found:
            hints = [text for text in notes.about(source) if not text.startswith("no labels")]
            raise InputError("; ".join([f"{source}: no labels: no frame has an energy, forces or stress", *hints[:1]]))
    notes.warn()
    return frames


class _Notes:
    """Doubts about frames, gathered so that each is said once for each source."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], list[str]] = {}

    def add(self, frame: Frame, text: str) -> None:
        self._found.setdefault((frame.source, text), []).append(frame.name)

    def about(self, source: str) -> list[str]:
        return [text for where, text in self._found if where == source]

    def warn(self) -> None:
        for (_, text), names in self._found.items():
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            warnings.warn(f"{names[0]}{more}: {text}", AtomnnWarning, stacklevel=3)


def _labelled(source: Structures, notes: _Notes) -> Iterator[tuple[Frame, Atoms]]:
    for geometry, atoms in structures(source):
        frame = with_labels(geometry, atoms)
        if frame.source is _IN_MEMORY:
            check_current(frame, atoms)
        for text in doubts(frame, atoms):
            notes.add(frame, text)
        yield frame, atoms
