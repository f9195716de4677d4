"""The teacher `files`, inwards: whatever outputs come back are matched to the jobs."""

import hashlib
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.io.formats import ioformats

from atomnn.errors import InputError, listed, recording_warnings, warn
from atomnn.learning.input_files import boxed
from atomnn.learning.ledger import ANSWER, RESULTS, Calculation, Ledger
from atomnn.learning.matching import matched
from atomnn.options import Learning, Reading
from atomnn.reading import Reader
from atomnn.reading.formats import READERS
from atomnn.reading.paths import format_or_unknown
from atomnn.reading.source import Source
from atomnn.reading.state import state_of
from atomnn.teachers import Labels

_PRINTED = 1e-4  # In the labels' units, by which two files of one calculation may differ


def collect(ledger: Ledger, options: Learning, say: Callable[[str], None]) -> dict[str, str]:
    """Answer the jobs, of any round, whose outputs are somewhere in the folder. Returns why each other has none.

    An output that is new or has changed replaces a job's label, and of several the latest does.
    """
    seen = ledger.state.setdefault("outputs", {})
    # A box would move a molecule, and with it the origin of its dipole.
    asked = {job.name: boxed(job.atoms) if job.atoms.pbc.any() else job.atoms for job in ledger.jobs}
    answered = {job.name for job in ledger.answered()}
    # A job whose output has been taken away goes back to any other that it has.
    orphans = {name for key in list(seen) if not (ledger.folder / key).exists() for name in seen.pop(key)["jobs"]}
    found, read = dict[str, tuple[Labels, Path]](), {}
    reasons, strays = dict[str, str](), list[str]()
    for path in sorted(_files(ledger, options), key=lambda path: path.stat().st_mtime_ns):
        key, digest = path.relative_to(ledger.folder).as_posix(), _digest(path, options)
        before = seen.get(key, {"sha256": None, "jobs": []})
        if before["sha256"] == digest and (answered - orphans).issuperset(before["jobs"]):
            continue
        home = next((job for job in ledger.jobs if job.folder in (path, *path.parents)), None)
        order = sorted(ledger.jobs, key=lambda job: (job is not home, job.name in answered or job.name in found))
        outputs, fault = _outputs(path, options)
        own, mismatch = _match(outputs, order, asked)
        found |= {name: (labels, path) for name, labels in own.items()}
        if outputs and not own:
            fault = f"{path} {mismatch}"
        if own or not fault or (home and home.name in answered):
            read[key] = {"sha256": digest, "jobs": list(own)}
        if fault and not own and before["jobs"]:
            warn(f"{fault}, so job {listed(before['jobs'])} keeps the label that it had")
        elif fault and home:
            reasons[home.name] = fault
        elif fault:
            strays.append(fault)
    for job in (job for job in ledger.jobs if job.name in found):
        labels, path = found[job.name]
        if isinstance(job.answer, Labels):
            if _adds_nothing(labels, job.answer):
                continue
            say(f"Job {job.name} takes its label anew from {path}")
        ledger.revise(job, labels)
    seen |= read
    ledger.save()
    if strays:
        warn(f"left out: {listed(strays)}")
    return {job.name: reasons.get(job.name, "") for job in ledger.jobs if not isinstance(job.answer, Labels)}


def _match(
    outputs: list[tuple[Atoms, Labels]], jobs: list[Calculation], asked: dict[str, Atoms]
) -> tuple[dict[str, Labels], str]:
    """The labels that one file has for each job, and what to say if it has none. `jobs` are in order of preference."""
    found, places = dict[str, Labels](), dict[str, np.ndarray]()
    fault = "is of another structure than any that was asked for"
    for atoms, labels in outputs:
        for job in jobs:
            # Later steps of a relaxation are close to the first. Only a second run of the same structure replaces it.
            if job.name in found and not np.array_equal(atoms.positions, places[job.name]):
                continue
            if own := matched(asked[job.name], atoms, labels):
                if other := _other_state(job, atoms):
                    fault = other
                    continue
                stress = own.stress if job.atoms.pbc.all() else None
                # The dipole of an ion is no label for a job that does not state the charge.
                is_hidden_ion = state_of(atoms).charge and not state_of(job.atoms).charge
                found[job.name] = own._replace(stress=stress, dipole=None if is_hidden_ion else own.dipole)
                places[job.name] = atoms.positions
                # The next frame like this one is for its twin, if it has one.
                jobs = [*(other for other in jobs if other is not job), job]
                break
    return found, fault


def _other_state(job: Calculation, output: Atoms) -> str | None:
    """A job that states nothing takes what the user chose."""
    wanted, done = state_of(job.atoms).stated(), state_of(output).stated()
    for key in wanted:
        if wanted[key] != done.get(key, wanted[key]):
            return f"was calculated with a {key} of {done[key]:g}, where {wanted[key]:g} was asked for"
    return None


def _adds_nothing(new: Labels, old: Labels) -> bool:
    pairs = zip(new, old, strict=True)
    return all(a is None or (b is not None and np.allclose(a, b, 0, _PRINTED)) for a, b in pairs)


def _digest(path: Path, options: Learning) -> str:
    """Of the contents, and of the options that they are read with."""
    digest = hashlib.sha256(repr([getattr(options, option.name) for option in fields(Reading)]).encode())
    for name in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if name.is_file():
            with name.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _files(ledger: Ledger, options: Learning) -> Iterator[Path]:
    """Those of a known format."""
    own = {ledger.folder / name for name in (*RESULTS, "state.json")}
    for folder, below, names in os.walk(ledger.folder):
        below[:] = sorted(name for name in below if not name.startswith("."))
        if "type.raw" in names:
            below.clear()
            yield Path(folder)
            continue
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".") and name != ANSWER):
            source = Source(str(path), path, options, Reader().notes)
            if path not in own and path.is_file() and format_or_unknown(source) in ioformats.keys() | READERS.keys():
                yield path


def _outputs(path: Path, options: Learning) -> tuple[list[tuple[Atoms, Labels]], str | None]:
    """The frames that have sound labels, and what was wrong with the others."""
    reader, found, fault = Reader(options), [], None
    with recording_warnings() as said, warnings.catch_warnings(action="ignore"):
        try:
            for frame, atoms in reader.one_by_one(path):
                if spoilt := reader.notes.spoilt(frame):
                    fault = f"{path}: {spoilt}"
                elif not atoms.info.get("converged", True):
                    fault = f"{path}: it says that it did not converge"
                elif frame.energy is not None and frame.forces is not None and frame.has_every_force:
                    image = reader.clean(frame, atoms)
                    found.append((image, Labels(*map(image.calc.results.get, Labels._fields))))
                elif frame.labelled:
                    fault = f"{path} has no {'energy' if frame.energy is None else 'forces on some atoms'}"
        except InputError as error:
            fault = str(error)
    return found, fault or (said[0] if said and not found else None)
