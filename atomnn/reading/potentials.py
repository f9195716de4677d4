"""The training files of other potentials: MTP's .cfg, aenet's XSF, and input.data of n2p2 and RuNNer."""

import re
from collections.abc import Iterator

import ase.io
import numpy as np
from ase import Atoms
from ase.io.runner.reader import read_runnerdata
from ase.io.runner.runneratoms import Units
from ase.units import Hartree

from atomnn.errors import InputError
from atomnn.geometry.frames import MAX_ATOMS
from atomnn.reading.source import Source, as_stream
from atomnn.reading.values import ends_inside_a_row, numbers, symbols_of_types

_VOIGT = ("xx", "yy", "zz", "yz", "xz", "xy")
# In input.data, ASE would take "begin" in a comment for a new frame, and n2p2's set=train for a list of columns.
_NOT_FOR_ASE = re.compile(r"^[ \t]*(?:comment\b|#).*\n|(?<=begin)[ \t]+set=\w+", re.MULTILINE)
# The words after a keyword, and the rows of numbers below it
Section = tuple[list[str], list[list[str]]]


def read_cfg(source: Source) -> Iterator[Atoms]:
    """Blocks from BEGIN_CFG to END_CFG, of keywords with rows of numbers."""
    index, keyword = 0, ""
    block: dict[str, Section] | None = None
    with source.open() as lines:
        for line in filter(str.strip, lines):
            first, *rest = words = line.split()
            if first.startswith("#"):
                continue
            if block is None:
                if not "BEGIN_CFG".startswith(first):
                    raise InputError(f"expected BEGIN_CFG, got {line.strip()[:60]!r}")
                block, keyword = {}, ""
            elif first == "END_CFG":
                yield _cfg_frame(source, index, block)
                index, block = index + 1, None
            elif first[0] in "+-.0123456789" or first.lower() in ("nan", "inf"):
                block.setdefault(keyword, ([], []))[1].append(words)
            else:
                keyword = first.lower().rstrip(":")
                if keyword == "begin_cfg" or (keyword in block and keyword != "feature"):
                    raise InputError(f"{first} comes again before END_CFG")
                block[keyword] = rest, []
    if block is not None:
        source.cut_off(index)


def _cfg_frame(source: Source, index: int, block: dict[str, Section]) -> Atoms:
    def scalar(keyword: str) -> float:
        words, rows = block[keyword]
        return float(numbers(words + [word for row in rows for word in row], (1,), keyword)[0])

    def table(keyword: str, n_rows: int) -> dict[str, np.ndarray]:
        names, rows = block[keyword]
        columns = numbers(rows, (n_rows, len(names)), keyword).T
        return dict(zip(map(str.lower, names), columns, strict=True))

    def stacked(columns: dict[str, np.ndarray], names: tuple[str, ...]) -> np.ndarray:
        if missing := [name for name in names if name not in columns]:
            raise InputError(f"the column {missing[0]} is missing")
        return np.stack([columns[name] for name in names], 1)

    if not {"size", "atomdata"} <= block.keys():
        raise InputError("it lacks Size or AtomData")
    if not 0 < scalar("size") <= MAX_ATOMS:
        raise InputError(f"its Size must be from 1 to {MAX_ATOMS}")
    columns = table("atomdata", int(scalar("size")))
    vectors = block.get("supercell", ([], []))[1]
    cell = np.zeros((3, 3))
    if vectors:
        cell[: len(vectors)] = numbers(vectors, (min(len(vectors), 3), 3), "Supercell")
    if "direct_x" in columns:
        positions = stacked(columns, ("direct_x", "direct_y", "direct_z")) @ cell
    else:
        positions = stacked(columns, ("cartes_x", "cartes_y", "cartes_z"))
    symbols = symbols_of_types([int(kind) for kind in stacked(columns, ("type",))[:, 0]], [], source.options.elements)
    atoms = Atoms(symbols, positions, cell=cell, pbc=np.arange(3) < len(vectors))
    if columns.keys() & {"fx", "fy", "fz"}:
        atoms.arrays["forces"] = stacked(columns, ("fx", "fy", "fz"))
    if "energy" in block:
        atoms.info["energy"] = scalar("energy")
    if "plusstress" in block:
        atoms.info["virial"] = stacked(table("plusstress", 1), _VOIGT)[0]
    for keyword in sorted(block.keys() - {"size", "atomdata", "supercell", "energy", "plusstress", "feature"}):
        source.warn(f"the section {keyword!r} is not read", index)
    return atoms


def read_xsf(source: Source) -> Iterator[Atoms]:
    """aenet puts the energy in a comment and its forces in eV/Å, where ASE expects XCrySDen's Hartree/Å."""
    text = source.text()
    energy = re.search(r"^[ \t]*#[ \t]*total energy[ \t]*=[ \t]*(\S+)[ \t]*(\S*)", text, re.MULTILINE | re.IGNORECASE)
    source.own_units = bool(energy and energy[2].lower() == "ev")
    if energy and not source.own_units and not source.options.energy_unit:
        raise InputError("its total energy is not marked as eV; give --energy-unit")
    rows = [line for line in text.splitlines(True) if len(line.split()) > 3 and not line.lstrip().startswith("#")]
    if energy and ends_inside_a_row(rows):
        source.cut_off(0)
    for count, table in re.findall(r"PRIMCOORD.*\s+(\d+).*\n((?:[ \t]*\w+(?:[ \t]+[-+.\d]\S*){3}.*\n?)*)", text):
        if (n_rows := len(table.splitlines())) > int(count):
            raise InputError(f"it has {n_rows} rows of atoms, where PRIMCOORD announces {count}")
    for index, atoms in enumerate(ase.io.iread(as_stream(text), ":", "xsf")):
        if energy and index:
            raise InputError("it has one total energy for several frames")
        if energy:
            if len(rows) != len(atoms):
                raise InputError(f"it has {len(rows)} rows of atoms, where PRIMCOORD announces {len(atoms)}")
            atoms.info["energy"] = energy[1]
        if atoms.calc is not None:
            if not energy and not source.options.force_unit:
                raise InputError("XSF holds forces in Ha/Å or, from aenet, in eV/Å; give --force-unit")
            atoms.arrays["forces"], atoms.calc = atoms.calc.results["forces"] / Hartree, None
        yield atoms


def read_n2p2(source: Source) -> Iterator[Atoms]:
    """The numbers as they stand. The options convert them."""
    if not (source.options.energy_unit and source.options.length_unit):
        raise InputError(
            f"{source.name}: n2p2 and RuNNer files do not state their units; give --energy-unit and --length-unit, "
            "which are usually Ha and Bohr, or eV and Å"
        )
    *blocks, rest = re.split(r"^[ \t]*end\b", source.text(), flags=re.MULTILINE)
    for block in blocks:
        found = list(
            read_runnerdata(as_stream(_NOT_FOR_ASE.sub("", block) + "end\n"), slice(None), Units.ASE, Units.ASE)
        )
        if len(found) != 1:
            raise InputError("its begin and end lines do not match")
        yield found[0]
    if rest.strip():
        source.cut_off(len(blocks))
