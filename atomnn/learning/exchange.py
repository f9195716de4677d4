"""The teacher `files`: structures go out as files, and whatever outputs come back are matched to them."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.io.formats import UnknownFileTypeError, filetype, ioformats

from atomnn.base.files import replacing
from atomnn.errors import InputError, counted, listed, recording_warnings, warn
from atomnn.learning.ledger import ANSWER, RESULTS, Job, Ledger
from atomnn.learning.matching import matched
from atomnn.options import Learning
from atomnn.reading import Reader
from atomnn.reading.formats import READERS
from atomnn.reading.paths import format_or_unknown
from atomnn.reading.source import Source
from atomnn.teachers import Labels

_VACUUM = 6.0  # Å on each side of a molecule, for a program that needs a cell


def structure_format(name: str) -> str:
    """ASE's name for it."""
    try:
        kind = filetype(name, read=False)
    except UnknownFileTypeError:
        kind = ""
    if Path(name).name != name or kind not in ioformats or not ioformats[kind].can_write:
        raise InputError(f"structure_file must be a name that ASE can write, such as POSCAR, got {name!r}")
    return kind


def hand_out(jobs: list[Job], options: Learning) -> None:
    """A file that is there already stays, since the user may have put the labels into it."""
    for job in jobs:
        if not (path := job.folder / options.structure_file).exists():
            atoms = job.atoms.copy()
            if atoms.cell.rank < 3:
                atoms.center(_VACUUM)
            atoms = atoms[np.argsort(atoms.numbers, kind="stable")]
            with replacing(path) as temporary:
                ase.io.write(temporary, atoms, structure_format(options.structure_file))


def request(folder: Path) -> str:
    """What the user is to do next."""
    ledger = Ledger(folder, True)
    jobs, name = ledger.latest_jobs(), ledger.state["settings"]["structure_file"]
    others = sorted({path.name for path in jobs[0].folder.iterdir()} - {name})
    unread = f"Nothing in {jobs[0].folder} has labels that atomnn can read: {listed(others)}.\n" if others else ""
    return unread + (
        f"Round {len(ledger.state['rounds'])} waits for {counted(len(jobs), 'label')}: {jobs[0].folder / name} to "
        f"{jobs[-1].folder / name}.\nCalculate the energy, forces and stress of each as it is, without relaxing, and "
        "leave the output in its folder.\nThen give the same command with --resume."
    )


def collect(ledger: Ledger, options: Learning) -> dict[str, str]:
    """Answer the jobs, of any round, whose outputs are somewhere in the folder. Returns why each other has none."""
    unanswered = [job for job in ledger.jobs if not isinstance(job.answer, Labels)]
    reasons, strays = dict[Path, str](), list[str]()
    for path in _files(ledger, options):
        home = next((job for job in unanswered if job.folder in (path, *path.parents)), None)
        outputs, fault = _outputs(path, options)
        is_known = False
        for atoms, labels in outputs:
            for job in sorted(ledger.jobs, key=lambda job: (job is not home, isinstance(job.answer, Labels))):
                is_done = isinstance(job.answer, Labels)
                if not (is_done and is_known) and (own := matched(job.atoms, atoms, labels)):
                    is_known = True
                    if not is_done:
                        job.settle(own)
                    break
        if outputs and not is_known:
            fault = f"{path} is of another structure than any that was asked for"
        if fault and home:
            reasons[home.folder] = fault
        elif fault:
            strays.append(fault)
    if strays:
        warn(f"left out: {listed(strays)}")
    return {job.name: reasons.get(job.folder, "") for job in unanswered if not isinstance(job.answer, Labels)}


def _files(ledger: Ledger, options: Learning) -> Iterator[Path]:
    """Those of a known format, outside the folders of jobs that have their labels."""
    done = {job.folder for job in ledger.jobs if isinstance(job.answer, Labels)}
    own = {ledger.folder / name for name in (*RESULTS, "state.json")}
    for folder, below, names in os.walk(ledger.folder):
        below[:] = sorted(name for name in below if not name.startswith(".") and Path(folder, name) not in done)
        if "type.raw" in names:
            below.clear()
            yield Path(folder)
            continue
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".") and name != ANSWER):
            source = Source(str(path), path.absolute(), options, Reader().notes)
            if path not in own and format_or_unknown(source) in ioformats.keys() | READERS.keys():
                yield path


def _outputs(path: Path, options: Learning) -> tuple[list[tuple[Atoms, Labels]], str | None]:
    """The frames that have sound labels, and what was wrong with the others."""
    reader, found, fault = Reader(options), [], None
    with recording_warnings() as said, warnings.catch_warnings(action="ignore"):
        try:
            for frame, atoms in reader.with_labels(path):
                if spoilt := reader.notes.spoilt(frame):
                    fault = f"{path}: {spoilt}"
                elif not atoms.info.get("converged", True):
                    fault = f"{path}: it says that it did not converge"
                elif frame.energy is not None and frame.forces is not None and frame.has_every_force:
                    found.append((reader.clean(frame, atoms), Labels(frame.energy, frame.forces, frame.stress)))
                elif frame.labelled:
                    fault = f"{path} has no {'energy' if frame.energy is None else 'forces on some atoms'}"
        except InputError as error:
            fault = str(error)
    return found, fault or (said[0] if said and not found else None)
