"""`read`, and the `Reader` that every command takes its frames from."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from atomnn.base.feature_dicts import FeatureImages
from atomnn.base.files import PathLike
from atomnn.errors import InputError, listed
from atomnn.geometry.frames import Frame
from atomnn.geometry.neighbors import search_cell
from atomnn.options import Reading
from atomnn.reading import electric, keys
from atomnn.reading.dipole_checks import doubt_about_dipoles
from atomnn.reading.features import Energies, energies_by_key, feature_frames
from atomnn.reading.labels import check_current, is_predicted, with_labels, with_state
from atomnn.reading.notes import Notes
from atomnn.reading.paths import read_path
from atomnn.reading.scales import Scales, stated_units, vague_units

Structures = PathLike | Atoms | Iterable[PathLike | Atoms]
Data = Structures | FeatureImages
_IN_MEMORY = "the given Atoms"


def read(source: Structures, **options: Any) -> list[Atoms]:
    """Every frame of one or more files or folders, in eV and Å. `options` are the fields of `options.Reading`.

    `atoms.calc.results` holds exactly what training will see: `energy`, `forces`, `stress`, `dipole`,
    `born_effective_charges` and `charges`, where there are any. An atom whose force is not known has a row of NaN.
    """
    reader = Reader(Reading.checked(options))
    return [reader.clean(frame, atoms) for frame, atoms in reader.with_labels(source)]


class Reader:
    """Reads with one set of options, and keeps the notes. Each method warns when it has read everything."""

    def __init__(self, options: Reading | None = None) -> None:
        self.options, self.notes = options or Reading(), Notes()
        self._scales = Scales.of(self.options)

    def structures(self, source: Structures) -> Iterator[tuple[Frame, Atoms]]:
        """The geometry of each frame, whatever its labels, with the Atoms that it came from."""
        yield from ((frame, atoms) for _, frame, atoms, _ in self._geometries(source))
        self.notes.show()

    def unlabelled_frames(self, data: Data) -> Iterable[Frame]:
        """Frames to predict on."""
        return feature_frames(data) if isinstance(data, Mapping) else (frame for frame, _ in self.structures(data))

    def with_labels(self, source: Structures) -> list[tuple[Frame, Atoms]]:
        """Every frame, with the labels that it has."""
        found = list(self._labelled(source))
        frames = self._without_wrong_dipoles([(name, frame) for name, frame, _ in found])
        self.notes.show()
        return [(frame, atoms) for frame, (*_, atoms) in zip(frames, found, strict=True)]

    def one_by_one(self, source: Structures) -> Iterator[tuple[Frame, Atoms]]:
        """`with_labels`, without the checks that take a whole file. The frames before any damage come first."""
        yield from ((frame, atoms) for _, frame, atoms in self._labelled(source))
        self.notes.show()

    def labelled_frames(self, data: Data, energies: Energies | None = None) -> list[Frame]:
        """Frames to train or evaluate on. Each has a label, and each file or folder gives at least one."""
        if isinstance(data, Mapping):
            return feature_frames(data, energies_by_key(data, energies))
        if energies is not None:
            raise InputError("energies= goes with precomputed features; structures carry their labels in atoms.calc")
        found = []
        for name, frame, atoms in self._labelled(data):
            found.append((name, frame))
            if is_predicted(frame, atoms):
                self.notes.warn(frame.source, frame.index, "the labels are the predictions of an atomnn model")
        if not found:
            raise InputError("no structures were given")
        with_labels = {name for name, frame in found if frame.labelled}
        for name, _ in found:
            if name not in with_labels:
                hints = self.notes.warnings()[:3] or ["atoms.copy() drops them"] * (name is _IN_MEMORY)
                raise InputError("; ".join([f"{name}: no labels: no frame has an energy, forces or stress", *hints]))
        for _, frame in found:
            if not frame.labelled:
                self.notes.warn(frame.source, frame.index, "no labels, so it is left out")
        frames = self._without_wrong_dipoles(found)
        self.notes.show()
        return [frame for frame in frames if frame.labelled]

    def _without_wrong_dipoles(self, found: list[tuple[str, Frame]]) -> list[Frame]:
        """Each file or folder is judged as a whole. A unit that the user gives is believed, as ASE's are in memory."""
        parts: dict[str, list[Frame]] = {}
        for name, frame in found:
            if frame.dipole is not None and name is not _IN_MEMORY and not self.options.dipole_unit:
                parts.setdefault(name, []).append(frame)
        doubts = {name: text for name, frames in parts.items() if (text := doubt_about_dipoles(frames))}
        for name, text in doubts.items():
            self.notes.warn(name, None, f"its dipoles are left out: {text}. With --dipole-unit eA they would be kept")
        return [replace(frame, dipole=None) if name in doubts else frame for name, frame in found]

    def unlabelled(self, frame: Frame, atoms: Atoms) -> Atoms:
        """A copy in Å with no labels."""
        return self.strip(frame, atoms.copy())

    def strip(self, frame: Frame, image: Atoms) -> Atoms:
        """`unlabelled`, in place."""
        units = stated_units(image, self.options).values()
        image.positions, image.cell.array[:], image.calc = frame.positions, frame.cell, None
        chosen = {key.lower() for key in keys.chosen_keys(self.options).values() if key}
        for table in (image.info, image.arrays):
            for key, name in [(key, str(key)) for key in table]:
                if keys.usual_label(name) or name.lower() in chosen or electric.is_about_one(name, self.options):
                    del table[key]
        for key in (keys.PREDICTED, *(key for key, _ in units)):
            image.info.pop(key, None)
        return image

    def clean(self, frame: Frame, atoms: Atoms) -> Atoms:
        """A copy in eV and Å whose only labels are the frame's, in its calculator."""
        image = self.unlabelled(frame, atoms)
        if is_predicted(frame, atoms) and frame.energy is not None:
            image.info[keys.PREDICTED] = frame.energy
        # A virial has become a stress, and its weight must follow.
        if weighed := [key for key in image.info if keys.weight_of(str(key)) in ("stress", "virial")]:
            image.info = {key: value for key, value in image.info.items() if key not in weighed}
            image.info["config_stress_weight"] = frame.label_weights[2]
        labels = {"energy": frame.energy, "forces": frame.forces, "stress": frame.stress} | electric.as_results(frame)
        image.calc = SinglePointCalculator(image, **labels)
        return image

    def _geometries(self, source: Structures) -> Iterator[tuple[str, Frame, Atoms, Scales]]:
        """With the name that the user gave, and the units that hold for the frame."""
        if isinstance(source, str | os.PathLike | Atoms) or not isinstance(source, Iterable):
            source = [source]
        for position, item in enumerate(source):
            if isinstance(item, Atoms):
                scales = self._scales_of(item, _IN_MEMORY, position)
                name, place = item.info.get(keys.NAME, (_IN_MEMORY, position))
                yield _IN_MEMORY, with_state(item, name, place, scales.length), item, scales
            elif isinstance(item, str | os.PathLike):
                for file, index, atoms in read_path(item, self.options, self.notes):
                    scales = Scales() if file.own_units else self._scales_of(atoms, file.name, index)
                    if file.own_units and scales != self._scales:
                        file.warn("its format fixes its units, so the options for units are not applied to it")
                    yield os.fspath(item), with_state(atoms, file.name, index, scales.length), atoms, scales
            else:
                raise InputError(f"expected file names or ase.Atoms, got {type(item).__name__}")

    def _scales_of(self, atoms: Atoms, source: str, index: int) -> Scales:
        try:
            stated = stated_units(atoms, self.options)
            scales = Scales.of(self.options, stated) if stated else self._scales
        except InputError as error:
            raise InputError(f"{source}, frame {index}: {error}") from error
        if stated:
            self.notes.fact(f"Took the units as stated: {', '.join(f'{q} in {u}' for q, (_, u) in stated.items())}")
        if vague := vague_units(atoms):
            self.notes.warn(source, None, f"the unit {vague[:40]!r} is not applied, since its key names no quantity")
        return scales

    def _labelled(self, source: Structures) -> Iterator[tuple[str, Frame, Atoms]]:
        seen: dict[str, dict[str, None]] = {}
        for name, geometry, atoms, scales in self._geometries(source):
            search_cell(geometry)
            frame = with_labels(geometry, atoms, self.options, scales, self.notes)
            if name is _IN_MEMORY:
                check_current(frame, atoms)
            seen.setdefault(name, {}).update(dict.fromkeys(keys.entries(atoms)))
            yield name, frame, atoms
        for label, key in (keys.chosen_keys(self.options) | electric.chosen_keys(self.options)).items():
            lacking = [name for name, found in seen.items() if key and key.lower() not in map(str.lower, found)]
            if lacking and len(lacking) == len(seen):
                there = listed([repr(found) for found in seen[lacking[0]]], 20)
                raise InputError(f"{lacking[0]}: no frame has {key!r}, which --{label}-key names; there are {there}")
            for name in lacking:
                self.notes.warn(name, None, f"no frame has {key!r}, so it gives no {label}")
