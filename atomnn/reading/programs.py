"""The output of quantum-chemistry programs. ASE parses it; this finds the steps that are unfinished or unconverged."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

import ase.io
from ase import Atoms

from atomnn.errors import counted
from atomnn.reading.converted import read_text_with
from atomnn.reading.source import Source, as_stream

_UNFINISHED = "the job did not finish, or the file is cut off"
_UNCONVERGED = "VASP's electronic loop stopped at NELM = {}, so the labels are not converged; leave such frames out"


class Log(NamedTuple):
    """What a program prints at its end, before each geometry, and of the charge and multiplicity.

    `first` is how often it has printed `step` before its first results.
    """

    end: str
    step: str
    first: int
    state: str = ""


LOGS = {
    "espresso-out": Log("JOB DONE", "ATOMIC_POSITIONS", 0),
    "gaussian-out": Log("Normal termination", "Input orientation:", 1, r"Charge = *(-?\d+) Multiplicity = *(\d+)"),
    "orca-output": Log(
        "ORCA TERMINATED NORMALLY", "CARTESIAN COORDINATES (ANGSTROEM)", 1, r"Charge +\.+ +(-?\d+)\n.*Mult +\.+ +(\d+)"
    ),
}


def read_log(source: Source, kind: str) -> Iterator[Atoms]:
    """Quantum ESPRESSO, Gaussian or ORCA."""
    source.own_units = True
    log, text = LOGS[kind], source.text()
    last_step = text.rfind(log.step)
    if text.rfind(log.end) <= last_step:
        several = text.count(log.step) > log.first
        text = text[: text.rfind("\n", 0, last_step if several else None) + 1]
        if several:
            source.doubt(f"{_UNFINISHED}; its last step is left out")
        else:
            source.notes.spoil(source.name, None, _UNFINISHED)
    state = re.search(log.state, text) if log.state else None
    for atoms in ase.io.iread(as_stream(text), ":", kind):
        if state:
            atoms.info.update(charge=int(state[1]), multiplicity=int(state[2]))
        yield atoms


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
                raise ValueError(f"its XML is damaged after {counted(len(iterations), 'step')}: {error}") from error
            source.cut_off(len(iterations))
    with source.open() as file:
        for index, atoms in enumerate(ase.io.iread(file, slice(len(iterations) or None), "vasp-xml")):
            if limit and iterations and iterations[index] >= limit:
                source.notes.spoil(source.name, index, _UNCONVERGED.format(limit))
            yield atoms


def read_outcar(source: Source) -> Iterator[Atoms]:
    """The steps that have DFT forces. Those of VASP's own force field are no labels."""
    source.own_units = True
    text = source.text()
    ends = [match.end() for match in re.finditer(r"free  energy   TOTEN.*\n.*\n.*\n", text)]
    steps = [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    usable = [step for step in steps if re.search(r"TOTAL-FORCE \(eV/Angst\) *\n", step)]
    if not ends or "- Iteration" in text[ends[-1] :]:
        if not ends and "ML TOTEN" in text:
            raise ValueError("it has only steps of VASP's force field, and none of DFT")
        source.cut_off(len(usable))
    if len(usable) < len(steps):
        source.doubt(f"{len(steps) - len(usable)} of its {len(steps)} steps are left out: NWRITE = 0 omits their atoms")
    if force_field := "ML TOTEN" in text:
        source.doubt(f"only its {counted(len(usable), 'DFT step')} are read, and not those of VASP's force field")
    limit = re.search(r"NELM += +(\d+);", text)
    text = text[: ends[-1]]
    if force_field or len(usable) < len(steps):
        images = read_text_with(source, text, "vasp/outcar")
    else:
        images = ase.io.iread(as_stream(text), ":", "vasp-out")
    for index, (atoms, step) in enumerate(zip(images, usable, strict=True)):
        iterations = max(map(int, re.findall(r"- Iteration +\d+\( *(\d+)\)", step)), default=0)
        if limit and iterations >= int(limit[1]):
            source.notes.spoil(source.name, index, _UNCONVERGED.format(limit[1]))
        yield atoms
