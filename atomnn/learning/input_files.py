"""The teacher `files`, outwards: each job's structure as a file, and what the user is to do with it."""

from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.io.formats import UnknownFileTypeError, filetype, ioformats

from atomnn.base.files import replacing
from atomnn.errors import InputError, counted, listed
from atomnn.inspection.topology import widths
from atomnn.learning.ledger import Calculation, Ledger
from atomnn.options import Learning
from atomnn.teachers.states import with_every_key

_VACUUM = 6.0  # Å on each side, along an axis that is not periodic, for a program that repeats its cell
_IN_FULL = Learning.structure_file
_HOLD_A_STATE = "extxyz", "traj"


def structure_format(name: str) -> str:
    """ASE's name for it."""
    try:
        kind = filetype(name, read=False)
    except UnknownFileTypeError:
        kind = ""
    if Path(name).name != name or kind not in ioformats or not ioformats[kind].can_write:
        raise InputError(f"structure_file must be a name that ASE can write, such as POSCAR, got {name!r}")
    return kind


def boxed(atoms: Atoms) -> Atoms:
    """A copy with a whole cell, which has vacuum wherever the structure is not periodic."""
    image = atoms.copy()
    room = (1 - np.ptp(atoms.get_scaled_positions(wrap=False), axis=0)) * widths(atoms.cell.complete())
    if len(axes := np.flatnonzero(~atoms.pbc & ((room < 2 * _VACUUM) | (atoms.cell.lengths() == 0)))):
        image.center(_VACUUM, axis=axes.tolist())
    return image


def write_inputs(jobs: list[Calculation], options: Learning) -> None:
    """A file that is there already stays, since the user may have put the labels into it.

    Most formats lose the charge and the moments. Then an extended XYZ file goes with it, in the same order of atoms.
    """
    for job in jobs:
        atoms, names = with_every_key(boxed(job.atoms)), [options.structure_file]
        if "charge" in atoms.info or atoms.get_initial_magnetic_moments().any() or atoms.get_initial_charges().any():
            names += [_IN_FULL] * (structure_format(names[0]) not in _HOLD_A_STATE)
        for name in names:
            if not (job.folder / name).exists():
                with replacing(job.folder / name) as temporary:
                    ase.io.write(temporary, atoms[np.argsort(atoms.numbers, kind="stable")], structure_format(name))


def request(folder: Path) -> str:
    """What the user is to do next."""
    ledger = Ledger(folder, True)
    jobs, name = ledger.latest_jobs(), ledger.state["settings"]["structure_file"]
    first, last = (folder / job.folder.relative_to(ledger.folder) for job in (jobs[0], jobs[-1]))
    others = sorted({path.name for path in first.iterdir()} - {name, _IN_FULL})
    unread = f"Nothing in {first} has labels that atomnn can read: {listed(others)}.\n" if others else ""
    has_state = name != _IN_FULL and any((job.folder / _IN_FULL).exists() for job in jobs)
    return (
        f"{unread}Round {len(ledger.state['rounds'])} waits for {counted(len(jobs), 'label')}: {first / name} to "
        f"{last / name}.\n"
        + f"{name} cannot hold the charge, the spin or the initial moments; take them from the {_IN_FULL} beside it.\n"
        * has_state
        + "Calculate the energy, forces and stress of each as it is, without relaxing, and leave the output in its "
        "folder.\nThen give the same command with --resume."
    )
