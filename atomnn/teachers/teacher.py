"""What labels structures: an ASE calculator, given as itself, by name, as a model, or as FILE.py:NAME."""

import os
import runpy
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from atomnn.base.streams import printing_to_stderr
from atomnn.calculator import Calculator
from atomnn.errors import InputError
from atomnn.potential import Potential
from atomnn.teachers.parts import is_calculator


def _emt() -> Any:
    from ase.calculators.emt import EMT

    return EMT()


def _xtb() -> Any:
    from tblite.ase import TBLite

    # The last geometry's wavefunction can lead to another state, and a label must not depend on the one before.
    return TBLite(method="GFN2-xTB", verbosity=0, cache_api=False)


def _sevennet() -> Any:
    from sevenn.calculator import SevenNetCalculator

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No tensor product accelerator")  # Those are for GPUs.
        return SevenNetCalculator("7net-0")


# Name -> what makes it, what it is, and the package that it needs
_NAMED: dict[str, tuple[Callable[[], Any], str, str]] = {
    "emt": (_emt, "EMT", "ase"),
    "xtb": (_xtb, "GFN2-xTB", "tblite"),
    "sevennet": (_sevennet, "SevenNet-0", "sevenn"),
}


@dataclass(frozen=True)
class Teacher:
    """How to get a calculator. `name` is for people, and for the record in a model."""

    source: Any
    name: str

    @classmethod
    def of(cls, given: Any) -> Self:
        """Nothing is loaded yet. Paths become absolute, since a worker may be in another folder."""
        if isinstance(given, str | os.PathLike):
            text = os.fspath(given)
            script, _, variable = text.rpartition(":")
            if text.lower() in _NAMED:
                return cls(text.lower(), _NAMED[text.lower()][1])
            if script.endswith(".py") and os.path.isfile(script):
                return cls((Path(script).absolute(), variable), f"{Path(script).name}:{variable}")
            if os.path.isfile(text) and not text.endswith(".py"):
                return cls(Path(text).absolute(), Path(text).name)
            cause = f"there is no file {script}" if script.endswith(".py") else f"{text!r} is no teacher"
            raise InputError(f"{cause}; expected {', '.join(_NAMED)}, a model file, or FILE.py:NAME")
        if isinstance(given, Potential):
            return cls(given, "an atomnn model")
        if not (callable(given) or is_calculator(given)):
            raise InputError(f"expected an ASE calculator, a function that returns one, or a model, got {given!r:.80}")
        return cls(given, getattr(given, "__name__", type(given).__name__))

    @property
    def is_model(self) -> bool:
        return isinstance(self.source, Path | Potential)

    @property
    def is_cheap(self) -> bool:
        """Whether thousands of calls are known to take seconds."""
        return self.is_model or self.name == "EMT" or isinstance(self.source, Calculator)

    def calculator(self) -> Any:
        """A new one, unless a calculator itself was given."""
        if self.is_model:
            return Calculator(self.source, dtype="float64")  # Small displacements give forces that float32 would blur.
        named = _NAMED[self.source] if isinstance(self.source, str) else None
        try:
            with printing_to_stderr():
                found = named[0] if named else self.source
                if type(found) is tuple:
                    found = from_script(found[0], found[1], "a calculator, or a function that returns one")
                found = found if is_calculator(found) else found()
        except InputError:
            raise
        except (Exception, SystemExit) as error:  # The user's code may raise anything.
            cause = describe(error)
            if named and isinstance(error, ImportError):
                cause += f"; install it with: pip install {named[2]}"
            raise InputError(f"cannot load {self.name}: {cause}") from error
        if not is_calculator(found):
            raise InputError(f"{self.name} must give an ASE calculator, got {found!r:.80}")
        return found


def from_script(path: Path, variable: str, expected: str) -> Any:
    """Run a file of the user's, and give what it defines under that name."""
    if str(path.parent) not in sys.path:  # As when Python runs it, it may import the files beside it.
        sys.path.append(str(path.parent))
    names = runpy.run_path(str(path))
    if variable not in names:
        raise InputError(f"{path.name} defines no {variable!r}; expected {expected}")
    return names[variable]


def describe(error: BaseException) -> str:
    """An exception from other people's code, for a message."""
    text = " ".join(str(error).split())[:500]
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text}".removesuffix(": ")
