"""The ASE calculator."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.calculators import calculator

from atomnn.checks import integer
from atomnn.errors import ExtrapolationWarning, InputError
from atomnn.files import PathLike
from atomnn.potential import Potential, load
from atomnn.reading.labels import structure


class Calculator(calculator.Calculator):
    """Energy, forces and stress, also per atom, from a model file or a `Potential`.

    `threads` holds for this calculator's calls alone. It defaults to torch's number, and `device` and `dtype` to the
    potential's own. After changing a potential's weights, make a new calculator.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress", "stresses"]  # noqa: RUF012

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
        self._predictor = self.potential._predictor()
        self._said: set[str] = set()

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
        """Fill `results`. All come from one pass, but `stresses` is left out unless asked for, as ASE saves them."""
        self.results = {}
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        frame = structure(self.atoms, "the structure", None)
        outcome = self._predictor.step(frame, self._threads or torch.get_num_threads())
        for text in outcome.gaps:
            if text not in self._said:
                warnings.warn(text, ExtrapolationWarning, stacklevel=2)
                self._said.add(text)
        energy, each = float(outcome.energies[0]), outcome.atoms
        self.results.update(energy=energy, free_energy=energy, energies=each.energies, forces=each.forces)
        if volume := frame.volume:
            self.results["stress"] = outcome.virials[0] / volume
            if "stresses" in properties:
                self.results["stresses"] = each.virials / volume
        elif "stress" in properties or "stresses" in properties:
            raise calculator.PropertyNotImplementedError("stress needs a cell with three vectors")


def _same(first: Any, second: Any, tolerance: float) -> bool:
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape:
        return False
    return bool(np.allclose(first, second, 0, tolerance) if tolerance else (first == second).all())
