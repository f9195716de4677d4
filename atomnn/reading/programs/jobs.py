"""What the programs' logs have in common: several jobs in one file, jobs that did not finish, and failed SCFs."""

import io
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ase import Atoms

from atomnn.errors import InputError
from atomnn.reading.source import Source

NUMBER = r"-?\d+\.\d+(?:[EeDd][-+]?\d+)?"
VECTOR = rf" +({NUMBER})" * 3
_UNFINISHED = "the job did not finish, or the file is cut off"


class Log(NamedTuple):
    """One program's. All but `steps` are patterns.

    start, end: the banner of a job, and what it prints when it ends well
    step:       what it prints with each geometry, and `first` how often it has done so before its first results
    steps:      gives the frames of one job
    """

    start: str
    end: str
    step: str
    first: int
    steps: Callable[[Source, str], Iterator[Atoms]]


def split_at(pattern: str, text: str) -> list[str]:
    """The part before the first line that has the pattern, and then each part that starts with such a line."""
    starts = [text.rfind("\n", 0, match.start()) + 1 for match in re.finditer(pattern, text, re.MULTILINE)]
    return [text[start:end] for start, end in zip([0, *starts], [*starts, None], strict=True)]


def jobs(start: str, text: str) -> list[str]:
    """Each is read by itself, so that none takes another's atoms or labels."""
    head, *found = split_at(start, text)
    return [head + "".join(found[:1]), *found[1:]]


def read_log(source: Source, log: Log) -> Iterator[Atoms]:
    """Of a job that did not finish, the last step is left out, unless it is the only one."""
    source.own_units = True
    for job in jobs(log.start, source.text()):
        head, *steps = split_at(log.step, job)
        if re.search(log.end, steps[-1] if steps else head):
            yield from log.steps(source, job)
        elif len(steps) > log.first:
            source.warn(f"{_UNFINISHED}; its last step is left out")
            yield from log.steps(source, head + "".join(steps[:-1]))
        else:
            yield from _unfinished(source, log, job[: job.rfind("\n") + 1])
    if not source.index:
        raise InputError("; ".join(["it holds no geometry with results", *source.notes.about(source.name)]))


def _unfinished(source: Source, log: Log, job: str) -> Iterator[Atoms]:
    source.warn(_UNFINISHED)
    try:
        for atoms in log.steps(source, job):
            source.notes.spoil(source.name, source.index, _UNFINISHED, quietly=True)
            yield atoms
    except (ValueError, LookupError):  # It ends inside a table.
        return


def without_labels(source: Source, atoms: Atoms, cause: str = "its SCF did not converge") -> Atoms:
    """The next frame, as a structure alone."""
    source.notes.spoil(source.name, source.index, f"{cause}, so it gives no labels")
    stated = {key: atoms.info[key] for key in ("charge", "multiplicity") if key in atoms.info}
    return Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc, info=stated)


def state(pattern: str, text: str) -> dict[str, int]:
    """The charge and the multiplicity, from a pattern with a group for each."""
    found = re.search(pattern, text)
    return {"charge": int(found[1]), "multiplicity": int(found[2])} if found else {}


def table(row: str, text: str, gap: int) -> list[tuple[str, ...]]:
    """The groups of the first run of lines that match `row`. It must start within `gap` lines."""
    rows: list[tuple[str, ...]] = []
    for k, line in enumerate(io.StringIO(text)):
        if match := re.fullmatch(rf"\s*{row}\s*", line):
            rows.append(match.groups())
        elif rows or k >= gap:
            break
    return rows
