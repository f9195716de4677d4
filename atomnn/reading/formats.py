"""From a file to ASE's Atoms, and back."""

import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import ase.io
from ase import Atoms
from ase.io.extxyz import read_xyz
from ase.io.formats import filetype, get_compression, open_with_compression

from atomnn.errors import InputError
from atomnn.files import PathLike, replacing

# ASE reads these without complaint, but their labels may come out in the wrong unit.
_AMBIGUOUS = {
    "runnerdata": "n2p2 and RuNNer files do not state their units",
    "xsf": "XSF files hold forces in Hartree/Å or, from aenet, in eV/Å",
}
_OUTPUT_FORMATS = {".xyz": "extxyz", ".extxyz": "extxyz", ".traj": "traj"}


def read_file(path: PathLike) -> Iterator[Atoms]:
    """Every frame of a file. There is at least one."""
    file = Path(path).absolute()  # ASE would take a relative name such as "postgres.xyz" for a database server.
    count = 0
    try:
        if not file.is_file():
            raise InputError(f"{path}: {'is a folder, not a file' if file.is_dir() else 'no such file'}")
        if file.stat().st_size == 0:
            raise InputError(f"{path}: the file is empty")
        kind = filetype(str(file))
        if kind in _AMBIGUOUS:
            raise InputError(f"{path}: {_AMBIGUOUS[kind]}; convert it to extended XYZ in eV and Å")
        frames = _read_xyz(file) if kind == "extxyz" else ase.io.iread(file, ":", kind, False, True)
        for atoms in frames:
            yield atoms
            count += 1
    except InputError:
        raise
    except Exception as error:  # ASE's readers raise every kind.
        cause = "its format is not one that ASE reads" if "UnknownFileType" in type(error).__name__ else error
        raise InputError(f"{path}, frame {count}: cannot read it: {str(cause) or type(error).__name__}") from error
    if not count:
        raise InputError(f"{path}: the file holds no frames")


def _read_xyz(file: Path) -> Iterator[Atoms]:
    """Hand ASE one frame at a time, because it stops without a word at a blank line between two."""
    with io.TextIOWrapper(open_with_compression(str(file), "rb"), encoding="utf-8-sig") as lines:
        for header in lines:
            if not header.strip():
                continue
            if not header.strip().isdecimal():
                raise ValueError(f"expected the number of atoms, got {header.strip()[:60]!r}")
            body = list(itertools.islice(lines, int(header) + 1))
            if len(body) <= int(header):
                raise ValueError(f"the file ends before the frame's {int(header)} atoms do")
            atoms = next(read_xyz(io.StringIO(header + "".join(body)), 0))
            if key := next((key for key in atoms.info if key.lower() == "lattice"), None):
                raise ValueError(f"the cell is under {key!r}, where extended XYZ has 'Lattice'")
            yield atoms


def output_format(path: PathLike) -> str:
    """ASE's name for the format of a file that is to hold labels."""
    name, compression = get_compression(str(path))
    kind = _OUTPUT_FORMATS.get(Path(name).suffix.lower())
    if kind is None or (compression and kind != "extxyz"):
        raise InputError(f"{path}: the output's name must end in .xyz, .extxyz, .xyz.gz or .traj")
    return kind


def write_file(path: PathLike, images: Iterable[Atoms]) -> None:
    """Write frames with their labels, atomically."""
    kind = output_format(path)
    with replacing(path) as temporary:
        ase.io.write(temporary.absolute(), list(images), kind, parallel=False)
