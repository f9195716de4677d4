"""Keeping jobs apart. A program that finds another job's files gives that job's labels, and nothing would show it."""

import ctypes
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from atomnn.teachers.parts import parts

_Result = TypeVar("_Result")
_CLONE_FS = 0x200  # With it, Linux's unshare gives a thread a working directory of its own.
_WORKING_DIRECTORY = threading.Lock()
_IN_USE, _RELEASED = set[int](), threading.Condition()


@contextmanager
def writing_to(folder: Path, calculator: Any) -> Iterator[None]:
    """Point the `directory` of a calculator, and of those inside it, at a place that no other job has.

    Jobs that share one of those calculators take turns, since it holds one structure's results.
    """
    every = parts(calculator)
    with _using({id(part) for part in every}), ExitStack() as held:
        for part in every:
            name = "directory" if hasattr(part, "directory") else "_directory"  # CASTEP's has only the second.
            if isinstance(before := getattr(part, name, None), str | Path):
                (place := _place(Path(before), folder)).mkdir(parents=True, exist_ok=True)
                setattr(part, name, type(before)(place))
                held.callback(setattr, part, name, before)
        yield


def _place(directory: Path, folder: Path) -> Path:
    """A directory elsewhere was chosen for its disk, so the job stays on that."""
    if directory.is_absolute() or ".." in directory.parts:
        return directory.absolute() / f"job-{folder.name}-{uuid.uuid4().hex[:8]}"
    return folder / directory


@contextmanager
def _using(things: set[int]) -> Iterator[None]:
    with _RELEASED:
        _RELEASED.wait_for(lambda: _IN_USE.isdisjoint(things))
        _IN_USE.update(things)
    try:
        yield
    finally:
        with _RELEASED:
            _IN_USE.difference_update(things)
            _RELEASED.notify_all()


def within(folder: Path, calculator: Any, work: Callable[[], _Result]) -> _Result:
    """Do a calculator's work with the folder as the working directory, for one that writes where it happens to be."""
    if threading.current_thread() is threading.main_thread():
        with chdir(folder):
            return work()
    with ThreadPoolExecutor(1) as own:  # The thread that came here is the user's, and must stay as it is.
        return own.submit(_within_on_a_thread, folder, calculator, work).result()


def _within_on_a_thread(folder: Path, calculator: Any, work: Callable[[], _Result]) -> _Result:
    with ExitStack() as held:
        if not _leave_working_directory():
            if all(type(part).__module__.startswith("ase.") for part in parts(calculator)):
                return work()  # ASE's own keep to their `directory`.
            held.enter_context(_WORKING_DIRECTORY)
        held.enter_context(chdir(folder))
        return work()


def _leave_working_directory() -> bool:
    """Whether this thread now has one of its own. Other systems, and some containers, have one for the process."""
    return sys.platform == "linux" and ctypes.CDLL(None).unshare(_CLONE_FS) == 0
