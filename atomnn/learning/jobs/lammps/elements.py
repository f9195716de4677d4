"""Which element each of LAMMPS's types is, from what an input has said so far."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from atomnn.export.masses import is_mass_of

# Those up to plutonium, but for polonium, which weighs as much as bismuth
_BY_MASS = [symbol for symbol in chemical_symbols[1:95] if symbol != "Po"]
_SETS_MASSES = re.compile(r"\b(eam|adp|meam|eim|bop)\b")  # Pair styles whose files hold the masses
_ELEMENTS = set(chemical_symbols[1:])


class Types:
    """`given` is the option `elements`, and `find` gives the file of a relative name."""

    def __init__(self, given: Sequence[str] | None, find: Callable[[str], Path | None]) -> None:
        self._given, self._find = given or (), find
        self._named, self._are_weighed = dict[int, str](), False
        self.symbols: list[str | None] = []
        self.causes: list[str] = []  # Why a symbol is None

    def pair_style(self, words: Sequence[str]) -> None:
        self._named, self._are_weighed = {}, bool(_SETS_MASSES.search(" ".join(words)))

    def pair_coeff(self, words: Sequence[str], n_types: int) -> set[int]:
        """The types, from 0, whose masses this line would have set."""
        names, found = words[2:][-n_types:], {}
        if list(words[:2]) == ["*", "*"] and len(names) == n_types and set(names) <= {*_ELEMENTS, "NULL"}:
            found = {k: name for k, name in enumerate(names) if name != "NULL"}
        elif self._are_weighed and words[0] == words[1] and (symbol := self._of_table(words[2:])):
            low, star, high = words[0].partition("*")
            found = dict.fromkeys(range(int(low or 1) - 1, int(high or n_types) if star else int(low)), symbol)
        self._named |= found
        return set(found) if self._are_weighed else set()

    def _of_table(self, words: Sequence[str]) -> str | None:
        """The second line of pair_style eam's file starts with Z. Without the file, a name like Cu_u3.eam tells."""
        if not words or list(words[:-1]) not in ([], ["eam"]):  # With hybrid, the style comes first.
            return None
        if path := self._find(name := words[-1]):
            with path.open("rb") as file:
                number = re.match(rb".*\n\s*(\d+)\s", file.read(4096))
            if number and 0 < int(number[1]) < len(chemical_symbols):
                return chemical_symbols[int(number[1])]
        start = re.match(r"[A-Z][a-z]?(?![A-Za-z])", Path(name).name)
        return start[0] if start and start[0] in _ELEMENTS else None

    def update(self, masses: Sequence[float], labels: Sequence[str]) -> None:
        """A mass that is not set is 0, and a label that is no element's is empty."""
        found = [self._element(k, *own) for k, own in enumerate(zip(masses, labels, strict=True))]
        self.symbols = [text if text in _ELEMENTS else None for text in found]
        self.causes = [
            f"cannot tell the element of type {k}, since {text}; name every type's, as in --elements Cu,Ni"
            for k, text in enumerate(found, 1)
        ]

    def _element(self, k: int, mass: float, label: str) -> str:
        """Or why there is none."""
        if self._given:
            return self._given[k] if k < len(self._given) else f"elements names only {len(self._given)}"
        if k in self._named:
            return self._named[k]
        fitting = [symbol for symbol in _BY_MASS if is_mass_of(mass, usual_mass(symbol))]
        if label and (label in fitting or not fitting):
            return label
        if label:
            return f"its label is {label}, but its mass is that of {fitting[0]}"
        if len(fitting) == 1:
            return fitting[0]
        weight = f"its mass of {mass:g} is that of {' or '.join(fitting) or 'no element'}" if mass else "it has no mass"
        return f"neither pair_coeff nor a label names it, and {weight}"


def usual_mass(symbol: str) -> float:
    return float(atomic_masses[atomic_numbers[symbol]])
