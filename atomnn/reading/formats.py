"""From a file to ASE's Atoms."""

import contextlib
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import ase.db
import ase.io
from ase import Atoms
from ase.io.formats import UnknownFileTypeError, filetype, get_compression, ioformats, open_with_compression
from ase.io.trajectory import TrajectoryReader

from atomnn.errors import InputError, printable
from atomnn.reading import converted, potentials, programs
from atomnn.reading.extxyz import read_extxyz
from atomnn.reading.source import Source

SUFFIXES = {".xyz": "extxyz", ".extxyz": "extxyz", ".traj": "traj"}
# Formats that ASE does not know, or knows only under one file name, by how their text begins
_SIGNATURES = {
    "mtp": r"^[ \t]*BEGIN_CFG",
    "cp2k": r"^ CP2K\| version",
    "runnerdata": r"\A\s*begin\b.*\n\s*(comment|lattice|atom) ",
    "vasp-out": r"\A\s*vasp\.\d",
    "vasp-xml": r"\A<\?xml.*\n<modeling>",
    "extxyz": r"\A\s*\d+\s*\n.*(?i:properties|lattice) *=",
}


def format_of(source: Source) -> str:
    """ASE's name for a file's format, or one of ours."""
    if source.path.is_dir():
        return "deepmd"
    # Before ASE's guess, for which "from_OUTCAR.xyz" is an OUTCAR.
    if kind := SUFFIXES.get(Path(get_compression(source.path.name)[0]).suffix.lower()):
        return kind
    with source.open() as file:
        head = file.read(2**16)
    for kind, signature in _SIGNATURES.items():
        if re.search(signature, head, re.MULTILINE):
            return kind
    with contextlib.suppress(UnknownFileTypeError):
        return filetype(str(source.path))
    return "unknown"


def read_file(source: Source) -> Iterator[Atoms]:
    """Every frame of a file. There is at least one."""
    count = 0
    try:
        if source.path.is_file() and source.path.stat().st_size == 0:
            raise InputError(f"{source.name}: the file is empty")
        kind = format_of(source)
        for atoms in READERS.get(kind, partial(_read_other, kind=kind))(source):
            yield atoms
            count += 1
    except Exception as error:  # ASE's readers raise every kind.
        if isinstance(error, InputError) and str(error).startswith(printable(source.name)):
            raise
        cause = str(error) if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{source.name}, frame {count}: cannot read it: {cause}") from error
    if not count:
        raise InputError(f"{source.name}: the file holds no frames")


def _read_other(source: Source, kind: str) -> Iterator[Atoms]:
    if kind not in ioformats or not ioformats[kind].can_read:
        raise InputError(f"{source.name}: its format is not one that atomnn or ASE reads")
    source.own_units = True
    if ioformats[kind].acceptsfd and not ioformats[kind].isbinary:
        with source.open() as file:
            yield from ase.io.iread(file, ":", kind, parallel=False)
    else:
        yield from ase.io.iread(source.path, ":", kind, parallel=False, do_not_split_by_at_sign=True)


def _read_trajectory(source: Source) -> Iterator[Atoms]:
    with open_with_compression(str(source.path), "rb") as file:
        trajectory = TrajectoryReader(file)
        for index in range(len(trajectory)):
            try:
                atoms = trajectory[index]
            except (ValueError, IndexError):
                if file.read(1):
                    raise
                source.cut_off(index)
                return
            yield atoms


def _read_database(source: Source) -> Iterator[Atoms]:
    """With each row's keys and data, where labels from other programs are often kept."""
    for row in ase.db.connect(source.path, use_lock_file=False).select():
        atoms = row.toatoms()
        atoms.info.update(row.key_value_pairs | dict(row.data))
        yield atoms


READERS: dict[str, Callable[[Source], Iterator[Atoms]]] = {
    "extxyz": read_extxyz,
    "traj": _read_trajectory,
    "db": _read_database,
    "mtp": potentials.read_cfg,
    "xsf": potentials.read_xsf,
    "runnerdata": potentials.read_n2p2,
    "deepmd": converted.read_deepmd,
    "cp2k": converted.read_cp2k,
    "vasp-out": programs.read_outcar,
    "vasp-xml": programs.read_vasprun,
    **{kind: partial(programs.read_log, kind=kind) for kind in programs.LOGS},
}
