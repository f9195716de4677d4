"""The ASE calculator."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from ase import Atoms
from ase.calculators import calculator

from atomnn.checks import integer
from atomnn.errors import ExtrapolationWarning, InputError
from atomnn.files import PathLike
from atomnn.frames import Frame
from atomnn.potential import Potential, load
from atomnn.reading.labels import structure
from atomnn.runtime import using_threads


class Calculator(calculator.Calculator):
    """Energy, per-atom energies, forces and stress from a model file or a `Potential`.

    `threads` holds for this calculator's calls alone. It defaults to torch's number, and `device` and `dtype` to the
    potential's own.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress"]  # noqa: RUF012

    def __init__(
        self,
        model: Potential | PathLike,
        *,
        threads: int | None = None,
        device: str | torch.device | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        potential = model if isinstance(model, Potential) else load(model)
        if potential.cutoff is None:
            raise InputError("this model takes precomputed features, so it cannot be a calculator; use its predict")
        self.potential = potential if device is None and dtype is None else potential.to(device, dtype)
        self._threads = None if threads is None else integer(1, 1024)("threads", threads)
        self._said: set[str] = set()

    def _get_name(self) -> str:
        return "atomnn"

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(calculator.all_changes),
    ) -> None:
        """Fill `results` with every property, since all come from one pass."""
        self.results = {}
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        with using_threads(self._threads):
            result = self.potential._predict([structure(self.atoms, "the structure", None)], on_gap=self._warn_once)
        energy = float(result.energies[0])
        self.results.update(
            energy=energy, free_energy=energy, energies=result.atom_energies[0], forces=result.forces[0]
        )
        if result.stresses[0] is not None:
            self.results["stress"] = result.stresses[0]
        elif "stress" in properties:
            raise calculator.PropertyNotImplementedError("stress needs a cell with three vectors")

    def _warn_once(self, _: Frame, text: str) -> None:
        if text not in self._said:
            warnings.warn(text, ExtrapolationWarning, stacklevel=2)
            self._said.add(text)
