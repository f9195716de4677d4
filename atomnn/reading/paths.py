"""From a name that the user gives, of a file, a folder or `file@slice`, to numbered frames."""

import contextlib
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ase import Atoms
from ase.utils import string2index

from atomnn.base.files import PathLike
from atomnn.errors import InputError, listed
from atomnn.options import Reading
from atomnn.reading.formats import READERS, format_of, read_file
from atomnn.reading.notes import Notes
from atomnn.reading.programs import cp2k, cp2k_files
from atomnn.reading.source import Source, visible


def split_name(name: PathLike) -> tuple[str, slice]:
    """The path, and the frames that are wanted of it. A file whose own name has an @ is taken whole."""
    name = os.fspath(name)
    path, _, selection = name.rpartition("@")
    if os.path.exists(name) or not os.path.exists(path):
        return name, slice(None)
    if not re.fullmatch(r"-?\d+|(-?\d+)?:(-?\d+)?(:(-?[1-9]\d*)?)?", selection):
        raise InputError(f"{name}: expected a frame or a slice after the @, such as 5, :100 or ::10")
    index = string2index(selection)
    return path, slice(index, index + 1 or None) if isinstance(index, int) else index  # type: ignore[return-value]


def read_path(name: PathLike, options: Reading, notes: Notes) -> Iterator[tuple[Source, int, Atoms]]:
    """Each frame with its file and its index there."""
    path, wanted = split_name(name)
    frames = ((s, k, atoms) for s in sources(path, options, notes) for k, atoms in enumerate(read_file(s)))
    bounds = wanted.start, wanted.stop, wanted.step
    chosen = iter(list(frames)[wanted]) if any((n or 0) < 0 for n in bounds) else itertools.islice(frames, *bounds)
    if (first := next(chosen, None)) is None:
        raise InputError(f"{name}: the file has no such frames")
    yield first
    yield from chosen


def sources(name: str, options: Reading, notes: Notes) -> list[Source]:
    """A file, or the files in and below a folder whose formats hold labels."""

    def source(path: str) -> Source:
        # Absolute, since ASE would take "postgres.xyz" for a database server.
        return Source(path, Path(path).absolute(), options, notes)

    if os.path.isfile(name):
        return [source(name)]
    if not os.path.isdir(name):
        raise InputError(f"{name}: {'is not a regular file' if os.path.exists(name) else 'no such file'}")
    found, skipped = [], []
    for folder, below, files in os.walk(name, onerror=lambda e: notes.warn(str(e.filename), None, str(e.strerror))):
        if "type.raw" in files:
            below.clear()
            found.append(source(folder))
            continue
        skipped += [os.path.join(folder, entry) for entry in below if os.path.islink(os.path.join(folder, entry))]
        below[:] = visible(below)
        kinds = {
            path: format_or_unknown(source(path)) for path in (os.path.join(folder, entry) for entry in visible(files))
        }
        counts = Counter(kinds.values())
        for path, kind in kinds.items():
            if kind in READERS and not _is_told_twice(source(path), kind, kinds, counts):
                found.append(source(path))
            else:
                skipped.append(path)
    if not found:
        raise InputError(f"{name}: the folder has no file in a format that holds labels")
    if skipped:
        notes.fact(f"Passed over {listed(skipped)}")
    return found


def _is_told_twice(file: Source, kind: str, beside: dict[str, str], kinds: Counter[str]) -> bool:
    """Whether another file of its folder gives the same frames."""
    if kind == "vasp-training":  # ML_ABN is ML_AB with the steps of the run added.
        return bool(kinds["vasp-out"] or kinds["vasp-xml"]) or f"{file.name}N" in beside
    if kind in ("cp2k-md", "extxyz") and kinds["cp2k-md"]:
        return cp2k_files.role(file) not in (None, "positions")
    if kind == "cp2k":
        return bool(kinds["cp2k-md"]) and cp2k.is_in_trajectory(file)
    return kind == "vasp-out" and kinds[kind] == kinds["vasp-xml"]


def format_or_unknown(source: Source) -> str:
    if not source.path.is_file() or not source.path.stat().st_size:
        return "unknown"
    with contextlib.suppress(Exception):  # Each kind of compression has an error of its own.
        return format_of(source)
    source.warn("it cannot be opened, so it is left out")
    return "unknown"
