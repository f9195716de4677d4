"""Fast neural-network interatomic potentials from ASE trajectories."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from atomnn.errors import ExtrapolationWarning, InputError, TrainingError

if TYPE_CHECKING:
    from atomnn.calculator import Calculator
    from atomnn.evaluation import evaluate
    from atomnn.learning import learn
    from atomnn.model.batch import FeatureBatch
    from atomnn.model.network import EnergyNetwork
    from atomnn.observables import properties
    from atomnn.potential import Potential, load
    from atomnn.reading import read
    from atomnn.selection import select
    from atomnn.training import train

__all__ = [
    "Calculator",
    "EnergyNetwork",
    "ExtrapolationWarning",
    "FeatureBatch",
    "InputError",
    "Potential",
    "TrainingError",
    "evaluate",
    "learn",
    "load",
    "properties",
    "read",
    "select",
    "train",
]

# Imported on first use, so that `atomnn --help` does not wait for torch.
_MODULES = {
    "Calculator": "calculator",
    "EnergyNetwork": "model.network",
    "FeatureBatch": "model.batch",
    "Potential": "potential",
    "evaluate": "evaluation",
    "learn": "learning",
    "load": "potential",
    "properties": "observables",
    "read": "reading",
    "select": "selection",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("atomnn")
    if name not in _MODULES:
        raise AttributeError(f"module 'atomnn' has no attribute {name!r}")
    return getattr(import_module(f"atomnn.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
