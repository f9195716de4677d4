"""The calculators inside a calculator, as in a sum of several or a wrapper."""

from typing import Any

from ase import Atoms
from ase.calculators.mixing import Mixer


def is_calculator(value: Any) -> bool:
    return not isinstance(value, type | Atoms) and hasattr(value, "get_potential_energy")


def parts(calculator: Any) -> list[Any]:
    """Itself, and each one that it holds in an attribute, a list or a dict, at any depth."""
    found, waiting = dict[int, Any](), [calculator]
    while waiting:
        if id(holder := waiting.pop()) in found:
            continue
        found[id(holder)] = holder
        for value in list(getattr(holder, "__dict__", {}).values()):
            held = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
            waiting += [own for own in held if isinstance(own, Mixer) or is_calculator(own)]
    return [own for own in found.values() if not isinstance(own, Mixer)]
