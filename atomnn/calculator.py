"""The ASE calculator."""

import io
import os
import warnings
from collections.abc import MutableSet, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.calculators import calculator

from atomnn.base.files import PathLike, make_folder, naming
from atomnn.base.validators import choice, integer
from atomnn.engine.prediction import Outcome
from atomnn.errors import ExtrapolationWarning, InputError
from atomnn.potential import Potential, load
from atomnn.reading.labels import structure


class Calculator(calculator.Calculator):
    """Energy, forces and stress, also per atom, and `force_uncertainty`, from a model file or a `Potential`.

    `threads` holds for this calculator's calls alone. It defaults to torch's number, and `device` and `dtype` to the
    potential's own. After changing a potential's weights, make a new calculator.

    When atoms leave what the model knows, `on_extrapolation` says what happens: "warn" once, "stop" by raising the
    warning as an exception, or "ignore". Each such frame is also added to the extended XYZ file `save_extrapolations`.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress", "stresses", "force_uncertainty"]  # noqa: RUF012

    def __init__(
        self,
        model: Potential | PathLike,
        *,
        threads: int | None = None,
        device: str | torch.device | None = None,
        dtype: Any = None,
        on_extrapolation: str = "warn",
        save_extrapolations: PathLike | None = None,
    ) -> None:
        self._action: str = "warn"
        self._file: Path | None = None
        super().__init__()
        potential = model if isinstance(model, Potential) else load(model)
        if potential.cutoff is None:
            raise InputError("this model takes precomputed features, so it cannot be a calculator; use its predict")
        self.potential = potential if device is None and dtype is None else potential.to(device, dtype)
        self._threads = None if threads is None else integer(1, 1024)("threads", threads)
        self._predictor = self.potential.predictor()
        self._said: MutableSet[str] = set()
        self._outcome: Outcome | None = None
        self.set(on_extrapolation=on_extrapolation, save_extrapolations=save_extrapolations)

    def set(self, **options: Any) -> dict[str, Any]:
        """Change `on_extrapolation` or `save_extrapolations`."""
        for name, value in options.items():
            if name == "on_extrapolation":
                self._action = choice("warn", "stop", "ignore")(name, value)
            elif name == "save_extrapolations":
                self._file = None if value is None else _file_for_frames(value)
            else:
                raise InputError(f"set takes on_extrapolation and save_extrapolations; for {name}, make a calculator")
        self.reset()
        return options

    def _get_name(self) -> str:
        return "atomnn"

    def check_state(self, atoms: Atoms, tol: float = 0) -> list[str]:
        """What has changed, of the things that the model sees. ASE's own comparison is slower than a small step."""
        if self.atoms is None:
            return list(calculator.all_changes)
        names = "positions", "numbers", "cell", "pbc"
        return [name for name in names if not _same(getattr(atoms, name), getattr(self.atoms, name), tol)]

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(calculator.all_changes),
    ) -> None:
        """Fill `results` from one pass. ASE saves all of them, so the last two properties wait until asked for."""
        if system_changes or not self.results or self._outcome is None or (atoms and self.check_state(atoms)):
            self.results, self._outcome = {}, None
            super().calculate(atoms, properties, system_changes)
            assert self.atoms is not None
            frame = structure(self.atoms, "the structure", None)
            outcome = self._predictor.step(frame, self._threads or torch.get_num_threads())
            self._guard(self.atoms, outcome)
            self._outcome, self._volume, energy, each = outcome, frame.volume, float(outcome.energies[0]), outcome.atoms
            self.results.update(energy=energy, free_energy=energy, energies=each.energies, forces=each.forces)
            if self._volume:
                self.results["stress"] = outcome.virials[0] / self._volume
        if not self._volume and ("stress" in properties or "stresses" in properties):
            raise calculator.PropertyNotImplementedError("stress needs a cell with three vectors")
        if "stresses" in properties:
            self.results["stresses"] = self._outcome.atoms.virials / self._volume
        if "force_uncertainty" in properties:
            if "uncertainty" not in self._said:
                self.potential.doubt_uncertainty()
                self._said.add("uncertainty")
            self.results["force_uncertainty"] = self._predictor.uncertainties(self._outcome)

    def _guard(self, atoms: Atoms, outcome: Outcome) -> None:
        if len(outcome.unknown) and self._file:
            self._save(atoms, outcome, self._file)
        if len(outcome.unknown) and self._action == "stop":
            raise ExtrapolationWarning(self._predictor.name_unknown(outcome))
        if self._action == "ignore":
            return
        # A topic counts as said only afterwards, so that a filter that makes it an error does so every time.
        for text in outcome.gaps:
            if text not in self._said:
                warnings.warn(text, ExtrapolationWarning, stacklevel=3)
                self._said.add(text)
        if len(outcome.unknown) and "unknown" not in self._said:
            warnings.warn(self._predictor.name_unknown(outcome), ExtrapolationWarning, stacklevel=3)
            self._said.add("unknown")

    def _save(self, atoms: Atoms, outcome: Outcome, path: Path) -> None:
        """Only the structure, so that no prediction or old label is later taken for its label."""
        from ase.io.extxyz import write_xyz

        image, text = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc), io.StringIO()
        image.new_array("force_uncertainty", self._predictor.uncertainties(outcome))
        write_xyz(text, image)
        with naming(path), path.open("a") as file:
            file.write(text.getvalue())


def _file_for_frames(name: Any) -> Path:
    path = Path(name if isinstance(name, str | os.PathLike) else "").absolute()
    if path.suffix.lower() not in (".xyz", ".extxyz") or path.is_dir():
        raise InputError(f"save_extrapolations must be a .xyz or .extxyz file, got {name!r}")
    make_folder(path.parent)
    return path


def _same(first: Any, second: Any, tolerance: float) -> bool:
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape:
        return False
    return bool(np.allclose(first, second, 0, tolerance) if tolerance else (first == second).all())
