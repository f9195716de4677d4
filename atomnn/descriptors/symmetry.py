"""Behler's symmetry functions and their ANI form, at a cost quadratic in the number of neighbours."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from atomnn.base.process_group import SINGLE_PROCESS, ProcessGroup
from atomnn.base.validators import Check, anything, list_of, number
from atomnn.descriptors.base import Batches, Descriptor
from atomnn.errors import InputError
from atomnn.geometry.environments import Environments
from atomnn.kernels import cpu
from atomnn.kernels.back_ends import backend
from atomnn.kernels.cpu import symmetry as cpu_symmetry
from atomnn.kernels.reference import symmetry as reference_symmetry
from atomnn.kernels.symmetry_shapes import Angular, Functions, Radial

# Angular columns grow with the square of the number of elements, and every element's first layer with them.
_MAX_FEATURES = 20_000
# ANI takes θ = acos(0.95 cos θ_jk), which keeps the slope of θ finite for collinear atoms.
_ANI_SHRINK = 0.95
_NEGLIGIBLE = 1e-12  # Back ends differ in where a Gaussian's tail turns to exactly zero.

_CUTOFF, _ETA, _SHIFT = number(1, 20), number(0, 1000), number(0, 20)
_ZETA = number(1, 256)  # Below 1 the slope is infinite where the base of the power is zero.


def _entries(item: Check, least: int, most: int) -> Check:
    """A list of bounded length."""

    def check(name: str, value: Any) -> list[Any]:
        entries = list_of(item)(name, value)
        if not least <= len(entries) <= most:
            raise InputError(f"{name} must have {least} to {most} entries, got {len(entries)}")
        return entries

    return check


def _parameters(fields: dict[str, Check]) -> Check:
    """The parameters of one function, as a list."""

    def check(name: str, value: Any) -> list[float]:
        values = list_of(anything)(name, value)
        if len(values) != len(fields):
            raise InputError(f"{name} must be [{', '.join(fields)}], got {value!r}")
        return [item(f"{field} in {name}", entry) for (field, item), entry in zip(fields.items(), values, strict=True)]

    return check


_RADIAL_LIST = _entries(_parameters({"eta": _ETA, "shift": _SHIFT}), 0, 128)
_ANGULAR_LIST = _entries(_parameters({"eta": _ETA, "zeta": _ZETA, "lambda": number(-1, 1)}), 0, 128)


def _factorise(angles: list[list[float]], gaussians: list[list[float]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tables of an `Angular` from each function's two factors. A factor that repeats is computed once."""
    distinct_angles, a = np.unique(angles, axis=0, return_inverse=True)
    distinct_gaussians, g = np.unique(gaussians, axis=0, return_inverse=True)
    return distinct_angles, distinct_gaussians, np.column_stack([a, g])


def _pair_ranks(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[elements, elements] the place of each unordered pair in a list of them all."""
    ranks = np.empty((first.max() + 1,) * 2, np.int64)
    ranks[first, second] = ranks[second, first] = np.arange(len(first))
    return ranks


def _kernels(atoms: Environments) -> ModuleType:
    return cpu_symmetry if backend(atoms) is cpu else reference_symmetry


class SymmetryFunctions(Descriptor):
    """A default of None follows the cutoff. Numbers replace it, so a stored model does not depend on the rule."""

    def __init__(self, elements: Sequence[str], given: dict[str, Any]) -> None:
        cutoff = _CUTOFF("cutoff", given.get("cutoff", self.defaults["cutoff"][0]))
        super().__init__(elements, self._derived(cutoff, given) | given)

    @staticmethod
    @abstractmethod
    def _derived(cutoff: float, given: dict[str, Any]) -> dict[str, Any]:
        """The defaults that follow the cutoff."""

    @abstractmethod
    def _tabulate(self) -> Functions:
        """The settings as tables."""

    @cached_property
    def functions(self) -> Functions:
        functions = self._tabulate()
        if functions.n_features > _MAX_FEATURES:
            raise InputError(
                f"{len(self.elements)} elements give {functions.n_features} symmetry functions for each atom, and at "
                f"most {_MAX_FEATURES} are allowed; use fewer angular functions, or the density descriptor"
            )
        return functions

    @property
    def n_features(self) -> int:
        return self.functions.n_features

    @property
    def triplet_cutoff(self) -> float | None:
        return self.functions.angular[0].cutoff if self.functions.angular else None

    def expand(self, atoms: Environments) -> Tensor:
        return _kernels(atoms).expand(atoms, self.functions)

    def expand_vjp(self, atoms: Environments, cotangent: Tensor) -> Tensor:
        return _kernels(atoms).expand_vjp(atoms, self.functions, cotangent)

    def expand_jvp(self, atoms: Environments, tangent: Tensor) -> Tensor:
        return _kernels(atoms).expand_jvp(atoms, self.functions, tangent)

    @torch.no_grad()
    def calibrate(self, batches: Batches, world: ProcessGroup = SINGLE_PROCESS) -> None:
        super().calibrate(batches, world)
        # No function is negative, so these were all but zero throughout training and would act through random weights.
        self.scale.masked_fill_(self.mean < _NEGLIGIBLE, 0)


class Behler(SymmetryFunctions):
    """G1, G2, G4 and G5 of J. Behler, J. Chem. Phys. 134, 074106 (2011), in the order of DScribe's ACSF."""

    defaults: ClassVar[dict[str, tuple[Any, Check]]] = {
        "cutoff": (5.0, _CUTOFF),
        "g2": (None, _RADIAL_LIST),
        "g4": (None, _ANGULAR_LIST),
        "g5": ([], _ANGULAR_LIST),
    }

    @staticmethod
    def _derived(cutoff: float, given: dict[str, Any]) -> dict[str, Any]:
        step = cutoff / 16
        return {
            "g2": [[0.5 / step**2, n * step] for n in range(2, 14)],
            "g4": [[eta / cutoff**2, zeta, sign] for eta in (0.1, 2) for zeta in (1, 4, 16) for sign in (1, -1)],
        }

    def _tabulate(self) -> Functions:
        cutoff, g2, g4, g5 = (self.settings[name] for name in ("cutoff", "g2", "g4", "g5"))
        n_elements, width = len(self.elements), len(g4) + len(g5)
        gaussians = np.array([[0.0, 0.0], *g2])  # G1 is G2 with η = 0.
        radial = Radial(cutoff, 1.0, gaussians, 1 + len(gaussians) * np.arange(n_elements))
        starts = 1 + len(gaussians) * n_elements + width * _pair_ranks(*np.tril_indices(n_elements))
        angular = []
        for closed, rows, skip in ((True, g4, 0), (False, g5, len(g4))):
            if rows:
                tables = _factorise([[sign, 0.0, zeta] for _, zeta, sign in rows], [[eta, 0.0] for eta, _, _ in rows])
                angular.append(Angular(cutoff, closed, False, 0.0, *tables, starts + skip))
        return Functions(int(starts.max()) + width, radial, tuple(angular))


class Ani(SymmetryFunctions):
    """ANI's atomic environment vector, in the order of TorchANI. The defaults are those of ANI-1x."""

    defaults: ClassVar[dict[str, tuple[Any, Check]]] = {
        "cutoff": (5.2, _CUTOFF),
        "radial_eta": (16.0, _ETA),
        "radial_shifts": (None, _entries(_SHIFT, 1, 128)),
        "angular_cutoff": (None, _CUTOFF),
        "angular_eta": (8.0, _ETA),
        "angular_shifts": (None, _entries(_SHIFT, 1, 32)),
        "zeta": (32.0, _ZETA),
        "angles": ([(n + 0.5) * math.pi / 8 for n in range(8)], _entries(number(0, 2 * math.pi), 1, 32)),
    }

    @staticmethod
    def _derived(cutoff: float, given: dict[str, Any]) -> dict[str, Any]:
        angular_cutoff = _CUTOFF("angular_cutoff", given.get("angular_cutoff", min(3.5, cutoff)))
        if angular_cutoff > cutoff:
            raise InputError(f"angular_cutoff must be at most the cutoff, {cutoff:g}, got {angular_cutoff:g}")
        return {
            "radial_shifts": np.linspace(0.9, cutoff, 16, endpoint=False),
            "angular_cutoff": angular_cutoff,
            "angular_shifts": np.linspace(0.9, angular_cutoff, 4, endpoint=False),
        }

    def _tabulate(self) -> Functions:
        settings, n_elements = self.settings, len(self.elements)
        gaussians = np.array([[settings["radial_eta"], shift] for shift in settings["radial_shifts"]])
        radial = Radial(settings["cutoff"], 0.25, gaussians, 1 + len(gaussians) * np.arange(n_elements))
        grid = [(shift, angle) for shift in settings["angular_shifts"] for angle in settings["angles"]]
        tables = _factorise(
            [[_ANI_SHRINK * math.cos(angle), math.sin(angle), settings["zeta"]] for _, angle in grid],
            [[settings["angular_eta"], shift] for shift, _ in grid],
        )
        starts = 1 + len(gaussians) * n_elements + len(grid) * _pair_ranks(*np.triu_indices(n_elements))
        angular = Angular(settings["angular_cutoff"], False, True, _ANI_SHRINK, *tables, starts)
        return Functions(int(starts.max()) + len(grid), radial, (angular,))
