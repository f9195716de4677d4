"""Writing a file so that a reader, or a crash, sees the old one or the new one and nothing between."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from atomnn.errors import InputError

PathLike = str | os.PathLike[str]


def make_folder(folder: Path) -> None:
    """Create a folder for output, or say why that path will not do."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot use {folder} as a folder: {error.strerror}") from error


@contextmanager
def claiming(folder: Path) -> Iterator[None]:
    """Create a folder, and refuse a second claim on it until the block or the process ends."""
    make_folder(folder)
    with _lock(folder, os.O_RDONLY, waits=False) as is_ours:
        if not is_ours:
            raise InputError(f"another run is writing to {folder}; give each its own output folder")
        yield


def locking(file: Path) -> AbstractContextManager[bool]:
    """Wait until no other process or thread has this file locked, and lock it until the block or the process ends."""
    return _lock(file, os.O_RDWR | os.O_CREAT, waits=True)


def is_locked(file: Path) -> bool:
    with _lock(file, os.O_RDWR | os.O_CREAT, waits=False) as is_ours:
        return not is_ours


@contextmanager
def _lock(path: Path, flags: int, waits: bool) -> Iterator[bool]:
    """Gives False if another has it."""
    if sys.platform == "win32":
        yield True
        return
    import fcntl

    handle, is_ours = os.open(path, flags, 0o666), True
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
        except OSError as error:  # Some network file systems have no locks.
            is_ours = not isinstance(error, BlockingIOError)
        yield is_ours
    finally:
        os.close(handle)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Name the file in an error from the system, which does not do so itself for a full disk."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a temporary path with the same suffix, and move it to `path` if the block succeeds."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder, where a file name is expected")
    make_folder(path.parent)
    temporary = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        with naming(path):
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
