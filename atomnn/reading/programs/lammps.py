"""LAMMPS's text dumps, which number their types and hold no energy. ASE parses each frame."""

import re
from collections.abc import Iterator

import ase.io
from ase import Atoms

from atomnn.errors import InputError
from atomnn.geometry.frames import MAX_ATOMS
from atomnn.reading.source import Source, as_stream
from atomnn.reading.values import ends_inside_a_row, symbols_of_types


def read_dump(source: Source) -> Iterator[Atoms]:
    """Its units are LAMMPS's `metal`, unless it states others or the options do."""
    lines: list[str] = []
    with source.open() as file:
        for line in file:
            if line.startswith("ITEM: UNITS") and (units := file.readline().strip()) != "metal":
                if not (source.options.energy_unit or source.options.force_unit):
                    raise InputError(f"it is in LAMMPS's units {units}; give --energy-unit and --length-unit")
            elif line.startswith("ITEM: TIMESTEP"):
                yield from _frame(source, lines, False)
                lines = [line]
            elif lines:
                lines.append(line)
    yield from _frame(source, lines, True)


def _frame(source: Source, lines: list[str], is_last: bool) -> Iterator[Atoms]:
    if not lines:
        return
    header = re.search(r"(?s)NUMBER OF ATOMS\s+(\d+).*\nITEM: ATOMS (.*?)\n", "".join(lines[:9]))
    if header and int(header[1]) > MAX_ATOMS:
        raise InputError(f"it has {header[1]} atoms, where the limit is {MAX_ATOMS}")
    if not header or len(rows := lines[9 : 9 + int(header[1])]) < int(header[1]) or ends_inside_a_row(rows):
        if not is_last:
            raise InputError("it lacks its header or some of its atoms")
        source.cut_off(source.index)
        return
    if (after := "".join(lines[9 + len(rows) :][:1])).strip() and not "ITEM:".startswith(after[:5]):
        raise InputError(f"it has more rows of atoms than the {len(rows)} that its header announces")
    columns = header[2].split()
    (atoms,) = ase.io.iread(as_stream("".join(lines[:9] + rows)), ":", "lammps-dump-text")
    if "type" in columns:
        types = atoms.arrays.get("type", atoms.numbers)
        # Without `dump_modify element`, LAMMPS calls every type C.
        is_unnamed = (
            "element" in columns and set(atoms.symbols) == {"C"} and (types.max() > 1 or source.options.elements)
        )
        if is_unnamed or not ({"element"} if source.options.elements else {"element", "mass"}) & set(columns):
            atoms.symbols = symbols_of_types(types.tolist(), [], source.options.elements, first=1)
    if atoms.calc is not None:
        atoms.arrays["forces"], atoms.calc = atoms.calc.results["forces"], None
    yield atoms
