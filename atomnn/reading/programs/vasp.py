"""VASP's vasprun.xml, OUTCAR and ML_AB. ASE parses the first two; this finds the unfinished and unconverged steps."""

import itertools
import re
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import ase.io
import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

from atomnn.base.units import factor
from atomnn.errors import InputError, counted
from atomnn.reading.programs.jobs import jobs, split_at, without_labels
from atomnn.reading.source import CUT_OFF, Source, as_stream
from atomnn.reading.values import ends_inside_a_row, numbers, symbol_in, symbols_of_types

# One kind of vdW correction prints each result a second time, without it.
_WITHOUT_VDW = re.compile(r", +FORCE-w/o vdW \(eV/Angst\)|(?: eV)? {1,9}w/o vdW = +\S+(?: eV)?(?= +energy)|w/o vdW.*")
_BORN = r"BORN EFFECTIVE CHARGES \(in.*\n *-+ *\n((?: *ion +\d+ *\n(?: *[123](?: *-?\d+\.\d+){3} *\n){3})+)"
_UNCONVERGED = "VASP's electronic loop stopped at NELM = {}"


def read_vasprun(source: Source) -> Iterator[Atoms]:
    """ASE passes over broken XML without a word."""
    source.own_units = True
    iterations, limit = [], None
    with source.open() as file:
        try:
            for _, element in ElementTree.iterparse(file):
                if element.get("name") == "NELM" and limit is None:
                    limit = int(element.text or "")
                elif element.tag == "calculation":
                    iterations.append(len(element.findall("scstep")))
                    element.clear()
        except ElementTree.ParseError as error:
            if "</calculation>" in "".join(source.text().split("\n")[error.position[0] :]):
                raise InputError(f"its XML is damaged after {counted(len(iterations), 'step')}: {error}") from error
            source.cut_off(len(iterations))
    with source.open() as file:
        for index, atoms in enumerate(ase.io.iread(file, slice(len(iterations) or None), "vasp-xml")):
            has_failed = limit and iterations and iterations[index] >= limit
            yield without_labels(source, atoms, _UNCONVERGED.format(limit)) if has_failed else atoms


def read_outcar(source: Source) -> Iterator[Atoms]:
    """The steps that have DFT forces. Those of VASP's own force field are no labels."""
    source.own_units = True
    if "w/o vdW" in (text := source.text()):
        text = _WITHOUT_VDW.sub("", text)
    for job in jobs(r"^ vasp\.\d", text):
        yield from _outcar_job(source, job)
    if not source.index:
        source.cut_off(0)


def _outcar_job(source: Source, text: str) -> Iterator[Atoms]:
    ends = [match.end() for match in re.finditer(r"free  energy   TOTEN.*\n.*\n.*\n", text)]
    steps = [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    usable = [step for step in steps if re.search(r"TOTAL-FORCE \(eV/Angst\) *\n", step)]
    # The response to a field comes after the last step, and has iterations of its own.
    born = re.search(_BORN, text[ends[-1] if len(ends) > 1 else 0 :])
    if not ends or ("- Iteration" in text[ends[-1] :] and not born):
        if not ends and "ML TOTEN" in text:
            raise InputError("it has only steps of VASP's force field, and none of DFT")
        source.warn(CUT_OFF, source.index + len(usable))
        if not usable:
            return
    if len(usable) < len(steps):
        source.warn(f"{len(steps) - len(usable)} of its {len(steps)} steps are left out: NWRITE = 0 omits their atoms")
    if force_field := "ML TOTEN" in text:
        source.warn(f"only its {counted(len(usable), 'DFT step')} are read, and not those of VASP's force field")
    limit = re.search(r"NELM += *(\d+); +NELMIN", text)
    text = text[: ends[-1]]
    if force_field or len(usable) < len(steps):
        images = _read_with_dpdata(source, text)
    else:
        images = ase.io.iread(as_stream(text), ":", "vasp-out")
    for atoms, step in zip(images, usable, strict=True):
        iterations = max(map(int, re.findall(r"- Iteration +\d+\( *(\d+)\)", step)), default=0)
        if limit and iterations >= int(limit[1]):
            yield without_labels(source, atoms, _UNCONVERGED.format(limit[1]))
        elif "EDIFF was not reached" in step:
            yield without_labels(source, atoms)
        else:
            if born and step is steps[-1]:  # An ion has a row for each direction of the field.
                atoms.info["born_charges"] = np.array(re.findall(r"-?\d+\.\d+", born[1]), float)
            yield atoms


def _read_with_dpdata(source: Source, text: str) -> Iterator[Atoms]:
    """ASE expects forces in every step."""
    try:
        from dpdata.format import Format
    except ImportError as error:
        raise InputError(
            f"{source.name}: reading it needs the package dpdata: pip install 'atomnn[formats]'"
        ) from error
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        (path := Path(folder) / "OUTCAR").write_bytes(text.encode("ascii", "replace"))
        # The format's own class, since LabeledSystem would turn the frames to another orientation.
        data = Format.get_formats()["vasp/outcar"]().from_labeled_system(str(path), convergence_check=False)
    symbols = symbols_of_types(data["atom_types"], list(map(str, data["atom_names"])), source.options.elements)
    virials = data.get("virials", [None] * len(data["coords"]))
    columns = data["coords"], data["cells"], data["energies"], data["forces"], virials
    for positions, cell, energy, forces, virial in zip(*columns, strict=True):
        atoms = Atoms(symbols, positions, cell=cell, pbc=True, info={"energy": energy, "virial": virial})
        atoms.arrays["forces"] = forces
        yield atoms


def read_training_set(source: Source) -> Iterator[Atoms]:
    """ML_AB and ML_ABN, of VASP's force field. Each configuration has titled sections between rules."""
    source.own_units = True
    head, *blocks = split_at(r"^ *Configuration num\.", text := source.text())
    for k, block in enumerate(blocks, 1):
        parts = [" ".join(part.split()) for part in re.split(r"\n *(?:[-=*]{9,} *(?:\n|$))+", block)]
        sections = {title.partition(" (")[0].lower(): after for title, after in itertools.pairwise(parts)}
        rows = [sections.get("xx yy zz", ""), sections.get("xy yz zx", "")]
        if k == len(blocks) and (len(rows[1].split()) < 3 or (text[-1] != "\n" and ends_inside_a_row(rows))):
            source.cut_off(source.index)
            return
        yield _configuration(sections)
    if (stated := re.search(r"number of configurations\s+-+\s+(\d+)", head)) and int(stated[1]) > len(blocks):
        source.cut_off(source.index)


def _configuration(sections: dict[str, str]) -> Atoms:
    def section(title: str) -> list[str]:
        if title not in sections:
            raise InputError(f"it lacks the section {title!r}")
        return sections[title].split()

    def vectors(title: str, count: int) -> Any:
        return numbers(section(title), (3 * count,), title).reshape(count, 3)

    kinds, n_atoms = section("atom types and atom numbers"), len(section("atomic positions")) // 3
    # Several types may stand for one element, as O1 and O2.
    symbols = list(map(symbol_in, kinds[::2]))
    counts = numbers(kinds[1::2], (len(symbols),), "the numbers of atoms").clip(0, n_atoms + 1).astype(int)
    if counts.sum() != n_atoms or not set(symbols) <= atomic_numbers.keys():
        raise InputError(f"its {n_atoms} positions do not match its atoms, {' '.join(kinds)[:60]!r}")
    atoms = Atoms(np.repeat(symbols, counts), vectors("atomic positions", n_atoms), pbc=True)
    atoms.cell, atoms.arrays["forces"] = vectors("primitive lattice vectors", 3), vectors("forces", n_atoms)
    stress = np.append(vectors("xx yy zz", 1), vectors("xy yz zx", 1)[0, [1, 2, 0]])
    atoms.info = {"energy": sections.get("total energy", ""), "stress": stress * factor("stress_unit", "-kbar")}
    return atoms
