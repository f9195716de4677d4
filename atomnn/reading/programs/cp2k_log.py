"""The text of CP2K's main output, from version 6 on: its jobs, and each one's evaluations of the energy."""

import re
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from ase import Atoms
from ase.cell import Cell
from ase.units import Bohr, Hartree, Pascal

from atomnn.base.units import factor
from atomnn.reading.programs.jobs import NUMBER, VECTOR, jobs, split_at, table
from atomnn.reading.values import numbers

BANNER = r"^ CP2K\| version"
FORCES = r"^ *(?:FORCES\| Atomic forces|(?:ATOMIC FORCES in .*\s+)?# Atom +Kind +Element +X)"
STRESS = r"^ *(?:(?:NUMERICAL )?STRESS TENSOR|STRESS\| (?:Analytical|Numerical) stress tensor) \[(.*)\]"
_ENERGY = r"^ ENERGY\| Total"
_OWN_HARTREE = 27.2113838565563  # eV, as CP2K converts it
# With OT, an inner loop may run out of steps before the outer one converges.
_VERDICT = r"(?:SCF run|outer SCF loop) (converged|NOT converged|FAILED)|Leaving inner SCF"


@dataclass(eq=False)
class Evaluation:
    """In eV and Å. `hartree` is the energy as a trajectory's comment has it, and `step` is that of MD.

    With conjugate gradients, `step` is that of its line search, and `last_trial` ends that search. The trajectory
    has the geometry of the last trial, but the energy of the best.
    """

    energy: float
    hartree: float
    step: int | None
    has_failed: bool
    cell: np.ndarray | None
    forces: np.ndarray | None
    stress: np.ndarray | None
    last_trial: "Evaluation | None" = None


@dataclass(eq=False)
class Job:
    """`atoms` are those of the input. What it does not print is None, and so is a `cell` that changes."""

    project: str
    run_type: str
    atoms: Atoms | None
    pbc: list[bool] | None
    state: dict[str, int]
    cell: np.ndarray | None
    evaluations: list[Evaluation]


def parse(text: str) -> list[Job]:
    """CP2K adds each job to its output file. A last line with no end may be cut off inside a number."""
    return [_job(job) for job in jobs(BANNER, text[: text.rfind("\n") + 1])]


def project_of(text: str) -> str:
    return _setting(r"GLOBAL\| Project name", text)


def _setting(name: str, text: str) -> str:
    found = re.search(rf"^ {name} +(\S+)", text, re.MULTILINE | re.IGNORECASE)
    return found[1] if found else ""


def _job(text: str) -> Job:
    # Numerical stress evaluates the energy in strained cells, before the true one is printed.
    text = re.sub(r"(?s)\*{3} NUMERICAL STRESS \*{3}.*?(?:NUMERICAL STRESS END|\Z)", "", text)
    head, *parts = split_at(_ENERGY, text)
    run_type, ensemble = _setting(r"GLOBAL\| Run type", head), _setting(r"(?:MD\S*\| )?Ensemble type", text)
    has_barostat = bool(re.match("NP|MSST", ensemble))
    cell, evaluations = _printed_cell(head), list[Evaluation]()
    for before, part in zip([head, *parts], parts, strict=False):
        if evaluations and (printed := _printed_cell(before)) is not None:
            cell = printed
        shape = _shape_in_dynamics(part, cell)
        cell = cell if shape is None else _with_shape(cell, shape, is_rounded=not evaluations)
        is_known = not (has_barostat and evaluations and shape is None)
        evaluations.append(_evaluation(before, part, cell if is_known else None))
    if "CONJUGATE GRADIENTS" in text:
        _mark_line_searches(evaluations, parts)
    is_cell_fixed = not has_barostat and run_type != "CELL_OPT" and ensemble != "REFTRAJ"
    axes = _setting(r"POISSON\| Periodicity", head) or _setting(r"CELL\| Periodicity", head)
    return Job(
        project=project_of(head),
        run_type="REFTRAJ" if ensemble == "REFTRAJ" else run_type,
        atoms=None if "( QMMM )" in "".join(parts[:1]) else _input_atoms(head),
        pbc=[axis in axes for axis in "XYZ"] if axes else None,
        state={key.lower(): int(value) for key, value in re.findall(r"DFT\| (Charge|Multiplicity) +(-?\d+)", head)},
        cell=cell if is_cell_fixed else None,
        evaluations=evaluations,
    )


def _mark_line_searches(evaluations: list[Evaluation], parts: list[str]) -> None:
    step, last = None, None
    for evaluation, text in zip(reversed(evaluations), reversed(parts), strict=True):
        if report := re.search(r"(?:Informations at step =|OPT\| Step number) +(\d+)", text):
            step, last = int(report[1]), evaluation
        evaluation.step, evaluation.last_trial = step, last


def _input_atoms(head: str) -> Atoms | None:
    """By their atomic numbers, since the names of the kinds are free."""
    for block in split_at(r"Atom +Kind +Element +X +Y +Z", head)[1:2]:
        rows = table(rf"\d+ +\d+ +\S+ +(\d+){VECTOR}.*", block, 3)
        values, unit = numbers(rows, (len(rows), 4), "the atoms"), re.search(r"ATOMIC COORDINATES IN (\w+)", head)
        return Atoms(values[:, 0].astype(int), values[:, 1:] * factor("length_unit", unit[1] if unit else "A"))
    return None


def _evaluation(before: str, text: str, cell: np.ndarray | None) -> Evaluation:
    unit, value = re.findall(r"[\[(]([^\])]+)[\])]:? +(\S+)\s*$", text.partition("\n")[0])[0]
    energy, scale = float(numbers(value, (), "the energy")), factor("energy_unit", _unit(unit, "Ha"))
    step = re.search(r"^ (?:MD\| Step number|STEP NUMBER +=) +(\d+)", text, re.MULTILINE)
    forces, stress = (split_at(title, text)[1:2] for title in (FORCES, STRESS))
    return Evaluation(
        energy=energy * scale,
        hartree=energy if scale == Hartree else energy * scale / _OWN_HARTREE,
        step=int(step[1]) if step else None,
        has_failed=re.findall(_VERDICT, before)[-1:] not in ([], ["converged"]),
        cell=cell,
        forces=forces_in(forces[0]) if forces else None,
        stress=stress_in(stress[0]) if stress else None,
    )


def _unit(name: str, atomic: str) -> str:
    """From CP2K's spelling, such as kcalmol*angstrom^-1."""
    name = re.sub(r"\*(\w+)\^-1", r"/\1", name.lower())
    return atomic if name == "a.u." else re.sub("(kcal|kj)mol", r"\1/mol", name)


def forces_in(text: str) -> np.ndarray | None:
    """Of a text that starts with their title. None if it is cut off before their sum."""
    rows = table(rf"(?:FORCES\| +\d+|\d+ +\d+ +\S+){VECTOR}(?: +\S+)?", text, 5)
    if not re.search(r"SUM OF|FORCES\| +Sum", text) and text.rstrip().count("\n") <= len(rows) + 2:
        return None
    stated = re.match(r".*\[(.*)\]", text)
    unit = _unit(stated[1] if stated else "a.u.", "Ha/Bohr")
    return numbers(rows, (len(rows), 3), "the forces") * factor("force_unit", unit)


def stress_in(text: str) -> np.ndarray | None:
    """Of a text that starts with its title. CP2K counts pressure as positive."""
    rows, unit = table(rf"(?:STRESS\| +)?[xyzXYZ]{VECTOR}", text, 4), re.findall(STRESS, text)[0]
    scale = 101325 * Pascal if unit == "atm" else factor("stress_unit", unit)
    return numbers(rows, (3, 3), "the stress") * -scale if len(rows) == 3 else None


def _printed_cell(text: str) -> np.ndarray | None:
    """The last one. Its vectors have three decimals, and from version 8 on its lengths and angles have six."""
    rows = re.findall(rf"^ CELL\| Vector [abc] \[(\w+)\]?:?{VECTOR}(?: +\|.\| = *(\S+))?", text, re.MULTILINE)[-3:]
    if not rows:
        return None
    scale = factor("length_unit", rows[0][0])
    cell = numbers([row[1:4] for row in rows], (3, 3), "the cell") * scale
    angles = re.findall(rf"^ CELL\| Angle .*: +({NUMBER})", text, re.MULTILINE)[-3:]
    if len(angles) == 3 and len(rows[0][4].partition(".")[2]) > len(rows[0][1].partition(".")[2]):
        shape = np.append(
            numbers([row[4] for row in rows], (3,), "the cell") * scale, numbers(angles, (3,), "the cell")
        )
        return _with_shape(cell, shape, is_rounded=True)
    return cell


def _shape_in_dynamics(text: str, last: np.ndarray | None) -> np.ndarray | None:
    """The lengths and angles that MD prints after an evaluation. An isotropic barostat prints no angles."""
    start = r"^ (?:MD(?:_INI)?\| |INITIAL )?"
    lengths = re.search(rf"(?im){start}Cell (?:lengths |lnths)\[bohr\] *=?{VECTOR}", text)
    angles = re.search(rf"(?im){start}Cell (?:angles |angls)\[deg\] *=?{VECTOR}", text)
    if not lengths or (not angles and last is None):
        return None
    degrees = numbers(angles.groups(), (3,), "the cell") if angles else Cell.new(last).angles()
    return np.append(numbers(lengths.groups(), (3,), "the cell") * Bohr, degrees)


def _with_shape(cell: np.ndarray | None, shape: np.ndarray, is_rounded: bool) -> np.ndarray | None:
    """The cell that has these lengths and angles, and that a strain without rotation reaches from the given one.

    A barostat strains the cell in that way at each step: h' = h S, where S² = h⁻¹ G h⁻ᵀ and G is the new metric.
    `is_rounded` says that the two are one cell, which then most likely has a along x and b in the xy plane.
    """
    standard = Cell.fromcellpar(shape).array
    if cell is None:  # Nothing then tells how a skewed cell lies.
        return standard if np.allclose(shape[3:], 90) else None
    if np.allclose(Cell.new(cell).cellpar(), shape, 3e-7, 0):
        return cell
    if is_rounded and np.abs(standard - cell).max() < 6e-4 and not np.triu(cell, 1).any():
        return standard
    strain = np.linalg.solve(cell, standard)
    return cell @ scipy.linalg.polar(strain, "left")[1]
