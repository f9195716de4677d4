"""VASP's POSCAR and CONTCAR. ASE parses them, once the elements are certain and the rows are counted."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

import ase.io
import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from atomnn.errors import InputError
from atomnn.geometry.frames import MAX_ATOMS
from atomnn.reading.source import Source, as_stream
from atomnn.reading.values import FORTRAN_EXPONENT, symbol_in

_LATTICES = {"FCC", "BCC", "HCP", "SC"}  # Words of a title that would pass for formulas
_REMEDY = "name them on a line above the counts, or give them in order, as in --elements Cu,Au"
# Elements with their subscripts, which may be empty
Formula = tuple[tuple[str, str], ...]


def read_poscar(source: Source) -> Iterator[Atoms]:
    source.own_units = True
    title, *lines = source.text().split("\n")
    lines = [title, *(FORTRAN_EXPONENT.sub("e", re.split("[!#]", line)[0]) for line in lines)]
    if len(lines) < 8:
        raise InputError("it ends before its atoms")
    is_named = not lines[5].strip()[:1].isdecimal()
    counts = [int(word) for word in itertools.takewhile(str.isdecimal, lines[5 + is_named].split())]
    if not 0 < sum(counts) <= MAX_ATOMS:
        raise InputError(f"expected counts of 1 to {MAX_ATOMS} atoms, got {lines[5 + is_named].strip()[:60]!r}")
    names = lines.pop(5).split() if is_named else _elements(source, title, counts)
    if len(names) != len(counts):
        raise InputError(f"it has {len(counts)} counts of atoms for the elements {' '.join(names)[:60]}")
    start = 7 + lines[6].strip().lower().startswith("s")
    _check_rows(lines[start:], sum(counts))
    text = "\n".join([*lines[:5], " ".join(names), " ".join(map(str, counts)), *lines[6:]])
    yield from ase.io.iread(as_stream(text), ":", "vasp")


def _check_rows(lines: list[str], n_atoms: int) -> None:
    """The positions may be followed by a blank or a titled line, and then by a velocity for each atom."""

    def is_row(line: str) -> bool:
        return bool(re.match(r"(?:\s*[-+]?\.?\d\S*(?!\S)){3}", line))

    n_rows = len(list(itertools.takewhile(is_row, lines)))
    rest = itertools.dropwhile(lambda line: not line.strip(), lines[n_rows:])
    n_more = len(list(itertools.takewhile(is_row, rest)))
    if n_rows != n_atoms or n_more not in (0, n_atoms):
        found = n_rows + n_more * (n_more != n_atoms)
        raise InputError(f"it has {found} rows of positions, but its counts of atoms add up to {n_atoms}")


def _elements(source: Source, title: str, counts: list[int]) -> list[str]:
    """VASP 4 takes them from the POTCAR. By custom, the title names them too."""
    for name in ("POTCAR", "OUTCAR", "POTCAR.gz", "OUTCAR.gz", "POTCAR.bz2", "OUTCAR.bz2"):
        if (path := source.path.with_name(name)).is_file():
            with replace(source, path=path).open() as file:
                names = [symbol_in(line.split()[3]) for line in file if re.match(r" *TITEL += +\S+ +\S", line)]
            if len(names) == len(counts):
                return names
    if source.options.elements and len(source.options.elements) == len(counts):
        return list(source.options.elements)
    formulas = set(_formulas(title, len(counts)))
    if len(formulas) != 1:
        raise InputError(f"it has no line of elements, and its title does not name {len(counts)} of them; {_REMEDY}")
    names, subscripts = map(list, zip(*formulas.pop(), strict=True))
    amounts, given = np.array([int(n or 1) for n in subscripts]), np.array(counts)
    # Defects and surfaces change the ratio, but not which element there is more of.
    if (np.subtract.outer(amounts, amounts) * np.subtract.outer(given, given) >= 0).all():
        return names
    ranks = np.argsort(amounts)[np.argsort(np.argsort(given))]
    if len(set(counts)) < len(counts) or (amounts[ranks] * given.sum() != given * amounts.sum()).any():
        raise InputError(f"its title, {title.strip()[:60]!r}, contradicts its counts of atoms, {counts}; {_REMEDY}")
    ordered = [names[k] for k in ranks]
    source.warn(f"it has no line of elements; they are read as {' '.join(ordered)}, so that the counts fit its title")
    return ordered


def _formulas(title: str, n_elements: int) -> Iterator[Formula]:
    """Each run of the title's words that is a formula with so many elements."""
    words: list[Formula | None] = []
    for word in re.findall(r"[A-Za-z][A-Za-z\d]*", re.sub(r"_(?:sv|pv|GW|[dhs])\b", "", title[:1000])):
        parts = tuple(re.findall(r"([A-Z][a-z]?)(\d*)", word))
        is_formula = "".join(map("".join, parts)) == word and all(name in chemical_symbols[1:] for name, _ in parts)
        words.append(parts if is_formula and word not in _LATTICES else None)
    for start in range(len(words)):
        formula: Formula = ()
        for own in itertools.takewhile(bool, words[start:]):
            if len(formula := formula + (own or ())) == n_elements:
                yield formula
