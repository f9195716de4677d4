"""Calling the teacher: here, in processes side by side, or through the user's executor."""

import copy
import os
import threading
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import chdir, nullcontext, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from ase import Atoms
from loky import ProcessPoolExecutor

from atomnn.base.files import make_folder
from atomnn.errors import InputError, TrainingError, counted
from atomnn.learning.ledger import Job, write_answer
from atomnn.teachers import Labels, Teacher, describe, single_point

_FAILURES_AT_FIRST, _FAILURES_LATER = 3, 8  # In a row
_MOST_STARTS = 3
_IDLE = 300  # s, after which a worker ends, as it must if this process was killed
_THREAD_COUNTS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"

# An executor has no other place for what lasts from one job to the next, and a teacher can take seconds to load.
_worker = threading.local()


def _calculate(calculator: Any, atoms: Atoms, folder: Path) -> Labels | str:
    """A calculator that writes files does so in the job's folder, unless it has one of its own."""
    is_redirected = getattr(calculator, "directory", None) in (".", Path())
    try:
        if is_redirected:
            before, calculator.directory = calculator.directory, type(calculator.directory)(folder)
        return single_point(calculator, atoms)
    except (Exception, SystemExit) as error:  # The user's code may raise anything.
        with suppress(Exception):
            calculator.reset()
        return describe(error)
    finally:
        if is_redirected:
            calculator.directory = before


def _work(run: str, teacher: Teacher, atoms: Atoms, folder: Path, is_alone: bool) -> Labels | str:
    """One job, in a worker. It saves the answer itself, which then outlives the process that asked."""
    if getattr(_worker, "run", None) != run:
        # A calculator holds one structure's results, so threads cannot share the user's.
        _worker.calculator, _worker.run = teacher.calculator(), run
        if _worker.calculator is teacher.source and not is_alone:
            _worker.calculator = copy.deepcopy(teacher.source)
    is_shared = folder.is_dir()
    with chdir(folder) if is_alone else nullcontext():
        answer = _calculate(_worker.calculator, atoms, folder)
    if is_shared:
        write_answer(folder, answer)
    return answer


class Labeller:
    """A failure costs its frame. Several in a row end the run, and those jobs are tried again when it resumes."""

    def __init__(self, teacher: Teacher, workers: int, executor: Executor | None, say: Callable[[str], None]) -> None:
        self._teacher, self._workers, self._executor, self._say = teacher, workers, executor, say
        self._run, self._failed = uuid.uuid4().hex, list[Job]()
        self._pool: Any = None
        # An executor's teacher may exist only on its workers.
        self._calculator = None if executor else teacher.calculator()

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
            self._pool = None

    def label(self, jobs: Sequence[Job], has_worked: bool) -> None:
        """Answer those that are open."""
        jobs = [job for job in jobs if job.answer is None]
        for job in jobs:
            make_folder(job.folder)
        answers = self._side_by_side(jobs) if self._executor or self._workers > 1 else self._in_turn(jobs)
        for job, answer in answers:
            job.settle(answer)
            if isinstance(answer, Labels):
                has_worked, self._failed = True, []
                continue
            self._say(f"Job {job.name} is left out: {answer}")
            self._failed.append(job)
            if len(self._failed) >= (_FAILURES_LATER if has_worked else min(_FAILURES_AT_FIRST, len(jobs))):
                answers.close()
                for failed in (*self._failed, *(job for job in jobs if job.answer is None)):
                    failed.recall()
                    if not isinstance(failed.answer, Labels):
                        failed.reopen()
                text = f"{self._teacher.name} failed {counted(len(self._failed), 'time')} in a row, last with {answer}"
                raise (TrainingError if has_worked else InputError)(f"{text}. Once that is mended, go on with --resume")

    def _in_turn(self, jobs: list[Job]) -> Generator[tuple[Job, Labels | str], None, None]:
        """A teacher that crashes takes this process with it, so the starts are counted on disk."""
        for job in jobs:
            starts = [job.folder / f".started-{k}" for k in range(_MOST_STARTS)]
            if start := next((path for path in starts if not path.exists()), None):
                start.touch()
            answer = _calculate(self._calculator, job.atoms, job.folder.absolute()) if start else None
            yield job, answer or f"the run ended {_MOST_STARTS} times while the teacher was at work on it"
            for path in starts:
                path.unlink(missing_ok=True)

    def _side_by_side(self, jobs: list[Job]) -> Generator[tuple[Job, Labels | str], None, None]:
        """The own pool gets no more than it can start, since a worker that crashes fails all that it holds."""
        waiting, running, done = jobs[::-1], dict[Future, Job](), SimpleQueue[Future]()
        try:
            while waiting or running:
                while waiting and (self._executor or len(running) < self._workers):
                    future = self._submit(waiting[-1])
                    running[future] = waiting.pop()
                    future.add_done_callback(done.put)
                future = done.get()
                job = running.pop(future)
                try:
                    answer = future.result()
                except InputError:
                    raise
                except Exception as error:
                    job.recall()
                    answer = job.answer or describe(error)
                yield job, answer
        finally:
            for future in running:
                future.cancel()
            if running:
                self.close()

    def _submit(self, job: Job) -> Future:
        arguments = self._run, self._teacher, job.atoms, job.folder.absolute(), not self._executor
        if self._executor:
            return self._executor.submit(_work, *arguments)
        if self._pool:
            with suppress(BrokenExecutor):
                return self._pool.submit(_work, *arguments)
        # Unlike the standard pool, loky's takes closures, and does not run the user's script again in each worker.
        share = str(max(1, (os.cpu_count() or 1) // self._workers))
        threads = {name: os.environ.get(name, share) for name in _THREAD_COUNTS}
        self._pool = ProcessPoolExecutor(self._workers, timeout=_IDLE, env=threads)
        return self._pool.submit(_work, *arguments)
