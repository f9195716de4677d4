"""One call of the teacher, wherever it runs."""

import copy
import signal
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ase import Atoms

from atomnn.base.files import locking
from atomnn.learning.isolation import within, writing_to
from atomnn.learning.ledger import read_answer, write_answer
from atomnn.teachers import Labels, Teacher, describe, single_point

LOCK = ".lock"

# An executor has no other place for what lasts from one job to the next, and a teacher can take seconds to load.
_worker = threading.local()


def deaths(folder: Path) -> int:
    """How many processes have begun this job and not come back from it."""
    return len(list(folder.glob(".started-*")))


def answer(calculator: Any, atoms: Atoms, folder: Path, moves_in: bool) -> Labels | str:
    """Labels, which are saved here and so outlive the process that asked, or why there are none.

    A worker of a run that was killed may still be at this job. Then that one's answer is waited for.
    """
    with locking(folder / LOCK):
        if isinstance(found := read_answer(folder), Labels):
            return found
        place, marker = _fresh(folder), folder / f".started-{deaths(folder)}"
        marker.touch()
        try:
            found = _calculate(calculator, atoms, place, moves_in)
            if isinstance(found, Labels):
                write_answer(folder, found)
        finally:
            marker.unlink()
    return found


def _fresh(folder: Path) -> Path:
    """The job's folder, or one inside it after an attempt whose program may have left files or be running yet."""
    if all(path.name == LOCK for path in folder.iterdir()):
        return folder
    return Path(tempfile.mkdtemp(prefix="again-", dir=folder))


def _calculate(calculator: Any, atoms: Atoms, folder: Path, moves_in: bool) -> Labels | str:
    def calculate() -> Labels | str:
        try:
            return single_point(calculator, atoms)
        except (Exception, SystemExit) as error:  # The user's code may raise anything.
            with suppress(Exception):
                calculator.reset()
            return describe(error)

    with writing_to(folder, calculator):
        return within(folder, calculator, calculate) if moves_in else calculate()


def work(run: str, teacher: Teacher, atoms: Atoms, folder: Path, moves_in: bool) -> Labels | str:
    """`answer` in a worker, which may be a thread, or on a machine that does not see the folder."""
    if getattr(_worker, "run", None) != run:
        _worker.calculator, _worker.run = teacher.calculator(), run
        if _worker.calculator is teacher.source and threading.current_thread() is not threading.main_thread():
            _worker.calculator = copy.deepcopy(teacher.source)  # Or the threads would have to take turns
    with ExitStack() as held:
        if not folder.is_dir():
            folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="atomnn-")))
        return answer(_worker.calculator, atoms, folder, moves_in)


def take_sigterm_as_interrupt() -> None:
    """A scheduler ends a job with it, and that is no fault of the frame that the teacher happens to be at."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
