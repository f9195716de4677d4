"""CP2K's frames. Its log has only the first geometry, so the others come from its trajectory, matched by energy."""

import re
from collections.abc import Iterator

import numpy as np
from ase import Atoms

from atomnn.errors import InputError, listed
from atomnn.reading.programs import cp2k_files, cp2k_log
from atomnn.reading.programs.cp2k_log import Job
from atomnn.reading.programs.cp2k_steps import SAME_FORCE, Step, steps
from atomnn.reading.programs.jobs import split_at, without_labels
from atomnn.reading.source import Source

_MOVING = ("MD", "GEO_OPT", "CELL_OPT")  # Their first evaluation is of the atoms of the input.
_TABLES = {
    "force tables": ("forces", cp2k_log.FORCES, cp2k_log.forces_in),
    "stress tables": ("stress", cp2k_log.STRESS, cp2k_log.stress_in),
}


def read_output(source: Source) -> Iterator[Atoms]:
    source.own_units, jobs = True, _jobs(source)
    moved = (step for file in _trajectories(source, jobs) for step in steps(file, jobs, only_logged=True))
    known, last = {step.evaluation: step for step in moved}, None
    for job in jobs:
        own = [known[evaluation] for evaluation in job.evaluations if evaluation in known]
        if not job.evaluations:
            source.warn("a job that stopped before it printed an energy is left out; its SCF may have failed")
        elif not own:
            own = [_only_step(source, job)]
        elif job.evaluations[0] not in known and job.run_type in _MOVING and job.atoms is not None:
            # An optimisation's trajectory lacks the input, and a restart's input is the step before it.
            is_restart = last is not None and _is_same(last.atoms, job.atoms)
            own = own if is_restart else [_first_step(job), *own]
        for last in own:
            yield _frame(source, last)
    if not source.index:
        raise InputError("it has no energy: its SCF did not converge, or the job did not finish")


def read_trajectory(source: Source) -> Iterator[Atoms]:
    """PROJECT-1.stress is not read, since it includes the atoms' motion."""
    source.own_units, project = True, cp2k_files.project_of(source)
    if (role := cp2k_files.role(source)) != "positions":
        positions, is_usual = re.subn(r"-(?:frc|vel)-(?=\d)", "-pos-", source.path.name)
        wanted = positions if is_usual else "CP2K's log or its file of positions"
        raise InputError(f"it holds {role}; give {wanted}, which is read with the files beside it")
    logs = cp2k_files.beside(source, "", ["log"])["log"]
    named = [log for log in logs if cp2k_log.project_of(cp2k_files.head(log)) == project]
    for step in steps(source, [job for log in named or logs for job in _jobs(log)]):
        yield _frame(source, step)


def is_in_trajectory(source: Source) -> bool:
    """Whether a log is that of a run which moves its atoms, with a trajectory beside it."""
    return bool(_trajectories(source, cp2k_log.parse(source.text())))


def _trajectories(source: Source, jobs: list[Job]) -> list[Source]:
    projects = {job.project for job in jobs if len(job.evaluations) > 1 or job.run_type in _MOVING}
    if not projects:
        return []
    return cp2k_files.beside(source, projects.pop() if len(projects) == 1 else "", ["positions"])["positions"]


def _jobs(source: Source) -> list[Job]:
    """With a FILENAME, tables of forces and stress go to other files. They hold no energy, so their order counts."""
    jobs = cp2k_log.parse(source.text())
    asked = [own for job in jobs if job.run_type not in ("", "ENERGY") for own in job.evaluations]
    if not asked or any(own.forces is not None for own in asked):
        return jobs
    names = rf"(?i:frc|force|stress)|^{re.escape(jobs[0].project)}-.*\.xyz"
    for role, files in cp2k_files.beside(source, jobs[0].project, _TABLES, names).items():
        label, title, parse = _TABLES[role]
        tables = [part for file in files for part in split_at(title, file.text())[1:]]
        if len(tables) == len(asked):
            for own, text in zip(asked, tables, strict=True):
                setattr(own, label, parse(text))
        elif tables:
            unread = listed([file.path.name for file in files])
            source.warn(f"{unread} is not read: it has {len(tables)} tables of {label} for {len(asked)} energies")
    return jobs


def _is_same(first: Atoms, second: Atoms) -> bool:
    return len(first) == len(second) and np.allclose(first.positions, second.positions, 0, 1e-5)


def _first_step(job: Job) -> Step:
    if job.atoms is None:
        raise InputError("it has no table of all its atoms, which CP2K prints at PRINT_LEVEL MEDIUM")
    first = job.evaluations[0]
    return Step(job.atoms, first.cell, job.pbc or [True] * 3, first.energy, first.forces, job, first)


def _only_step(source: Source, job: Job) -> Step:
    """Of a job that has no trajectory."""
    if (count := len(job.evaluations)) > 1 or job.run_type == "REFTRAJ":
        if job.run_type not in _MOVING or job.atoms is None:
            raise InputError(
                f"a job has {count} energies, but not their geometries; put its PROJECT-pos-1.xyz beside it"
            )
        source.warn("it has only the first geometry of its run, and no PROJECT-pos-1.xyz beside it has the others")
    return _first_step(job)


def _frame(source: Source, step: Step) -> Atoms:
    pbc = step.pbc
    if any(pbc) and step.cell is None:
        raise InputError("it has no cell, which CP2K prints at PRINT_LEVEL MEDIUM")
    atoms = Atoms(step.atoms.numbers, step.atoms.positions, cell=step.cell if any(pbc) else None, pbc=pbc)
    atoms.info |= step.job.state if step.job else {}
    if step.evaluation and step.evaluation.has_failed:
        return without_labels(source, atoms)
    atoms.info["energy"] = step.energy
    if step.evaluation and step.evaluation.stress is not None and any(pbc):
        atoms.info["stress"] = step.evaluation.stress
    if step.lacks_forces:
        source.warn("its file of forces lacks this step", source.index)
    if step.forces is not None:
        if len(step.forces) != len(atoms):
            raise InputError(f"it has {len(atoms)} atoms, but forces on {len(step.forces)}")
        atoms.arrays["forces"] = _without_zeroed(source, step.forces)
    return atoms


def _without_zeroed(source: Source, forces: np.ndarray) -> np.ndarray:
    """CP2K prints 0 for each fixed coordinate, and does not say which they are.

    A symmetry that makes one component vanish on an atom makes the total force along that axis vanish too.
    """
    is_zero = forces == 0
    held = (is_zero & (np.abs(forces.sum(0)) > SAME_FORCE * np.sqrt(len(forces)))).any(1)
    held |= is_zero.all(1) & (np.abs(forces).max() > 100 * SAME_FORCE)
    if held.any():
        source.warn("the forces on some atoms are exactly zero, as on fixed atoms, so those are left out", source.index)
    return np.where(held[:, None], np.nan, forces)
