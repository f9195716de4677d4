"""The file of frames that a command writes. Whatever had that name before, no label is lost."""

import itertools
import warnings
from collections.abc import Iterable
from pathlib import Path

from ase import Atoms
from ase.io.formats import get_compression, open_with_compression

from atomnn.base.files import replacing
from atomnn.errors import InputError, recording_warnings, warn
from atomnn.reading import Reader, keys
from atomnn.reading.paths import split_name
from atomnn.reading.writing import output_format, write_frames

# A label may have any name, so only these are known to be none.
_NO_LABELS = {"numbers", "positions", "momenta", "masses", "tags", "initial_charges", "initial_magmoms"}
_NO_LABELS |= {"config_type", "selected_from", "selected_index", "property", "extrapolated"}


def check_output(output: Path, inputs: list[Path]) -> None:
    """Refuse a name that will not do, before any work."""
    output_format(output)
    for path in (Path(split_name(name)[0]) for name in inputs):
        if output.exists() and path.exists() and (path.samefile(output) or path.resolve() in output.resolve().parents):
            raise InputError(f"{output} is also an input; writing to it would lose its labels")


def refuse_labelled(output: Path) -> None:
    """For `select`, whose own output can carry a key such as pbe_energy over from its input."""
    if not output.is_file() or not output.stat().st_size:
        return
    for found in _keys(output):
        if any(map(keys.usual_label if "selected_from" in found else _may_be_label, found)):
            raise InputError(f"{output} holds labelled frames, which would be lost; choose another name")


def write_output(output: Path, images: Iterable[Atoms]) -> int:
    """Write atomically, and count them. An earlier file moves aside, unless it is the same or holds only structures."""
    with replacing(output) as new:
        count = write_frames(new, images)
        if output.is_file() and output.stat().st_size and not (_same(output, new) or _is_bare(output)):
            name = Path(get_compression(output.name)[0])
            ending = output.name.removeprefix(name.stem)
            names = (output.with_name(f"{name.stem}.old{n}{ending}") for n in itertools.count(1))
            kept = output.rename(next(path for path in names if not (path.exists() or path.is_symlink())))
            warn(f"{output} was there already and may hold labels, so it is kept as {kept}")
    return count


def _may_be_label(key: str) -> bool:
    return bool(keys.usual_label(key) or keys.resembles(key))


def _keys(path: Path) -> list[set[str]]:
    """Each set of keys that a frame has. One more, {"?"}, stands for any part of the file that is not read."""
    found: set[frozenset[str]] = set()
    with recording_warnings() as doubts, warnings.catch_warnings(action="ignore"):
        try:
            found.update(frozenset(keys.entries(atoms)) for _, atoms in Reader().structures(path))
        except InputError as error:
            doubts.append(str(error))
    return [*map(set, found), *([{"?"}] if doubts else [])]


def _is_bare(path: Path) -> bool:
    return all(found <= _NO_LABELS for found in _keys(path))


def _same(old: Path, new: Path) -> bool:
    """Uncompressed, since gzip notes the time."""
    try:
        with open_with_compression(str(old), "rb") as first, open_with_compression(str(new), "rb") as second:
            while (block := first.read(2**20)) == second.read(2**20):
                if not block:
                    return True
    except Exception:  # Each kind of compression has errors of its own.
        pass
    return False
