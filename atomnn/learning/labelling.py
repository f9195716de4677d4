"""Sharing jobs out: to this process, to processes side by side, or to the user's executor."""

import os
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import Any

from loky import ProcessPoolExecutor

from atomnn.base.files import is_locked, make_folder
from atomnn.base.runtime import available_cpus
from atomnn.errors import InputError, TrainingError, counted, listed
from atomnn.learning import worker
from atomnn.learning.ledger import Calculation, read_answer
from atomnn.teachers import Labels, Teacher, describe

_FAILURES_AT_FIRST, _FAILURES_LATER = 3, 8  # In a row
_IDLE = 300  # s, after which a worker ends, as it must if this process was killed
_THREAD_COUNTS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"

Answers = Generator[tuple[Calculation, Labels | str], None, None]


class _NotStarted(InputError):
    """A worker never got as far as the teacher."""


class Labeller:
    """A failure costs its frame. Several in a row end the run, and those jobs are tried again when it resumes."""

    def __init__(self, teacher: Teacher, workers: int, executor: Executor | None, say: Callable[[str], None]) -> None:
        self._teacher, self._workers, self._executor, self._say = teacher, workers, executor, say
        self._run, self._failed = uuid.uuid4().hex, list[Calculation]()
        self._pools: dict[int, Any] = {}  # One for each worker, since a crash fails every job that its pool holds
        # An executor's teacher may exist only on its workers.
        self.calculator = None if executor else teacher.calculator()

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].shutdown(kill_workers=True)

    def label(self, jobs: Sequence[Calculation], has_worked: bool) -> None:
        """Answer those that are open.

        A failure is saved only once the run has gone on. One just before a stop was probably caused by the stop.
        """
        jobs = [job for job in jobs if job.answer is None]
        for job in jobs:
            make_folder(job.folder)
        if busy := [job.name for job in jobs if is_locked(job.folder / worker.LOCK)]:
            self._say(f"A worker of the earlier run is still at job {listed(busy)}, so its answer is waited for")
        is_parallel = self._executor or self._workers > 1
        with closing(self._side_by_side(jobs) if is_parallel else self._in_turn(jobs)) as answers:
            for job, answer in answers:
                if isinstance(answer, Labels):
                    job.record(answer)
                    self._save_failures()
                    has_worked, self._failed = True, []
                    continue
                self._say(f"Job {job.name} is left out: {answer}")
                job.answer = answer
                self._failed.append(job)
                if len(self._failed) >= (_FAILURES_LATER if has_worked else min(_FAILURES_AT_FIRST, len(jobs))):
                    answers.close()
                    for failed in self._failed:
                        failed.reopen()
                    for unanswered in (job for job in jobs if job.answer is None):
                        unanswered.recall()
                    text = f"{self._teacher.name} failed {counted(len(self._failed), 'time')} in a row, last with"
                    error = TrainingError if has_worked else InputError
                    raise error(f"{text} {answer}. Once that is mended, go on with --resume")
        self._save_failures()

    def _save_failures(self) -> None:
        for job in self._failed:
            assert job.answer is not None
            job.record(job.answer)

    def _in_turn(self, jobs: list[Calculation]) -> Answers:
        """A job during which a run died gets a process of its own. That tells a teacher's crash from a time limit."""
        for job in jobs:
            if worker.deaths(job.folder):
                try:
                    yield from self._side_by_side([job])
                    continue
                except _NotStarted:
                    self._say(
                        f"The last run ended during job {job.name}. If the teacher crashes there, give it as a "
                        "function that makes the calculator, and that job can be left out"
                    )
                finally:
                    self.close()
            yield job, worker.answer(self.calculator, job.atoms, job.folder, moves_in=False)

    def _side_by_side(self, jobs: list[Calculation]) -> Answers:
        waiting, done = jobs[::-1], SimpleQueue[Future]()
        running: dict[Future, tuple[Calculation, int, int]] = {}
        free = list(range(len(jobs) if self._executor else self._workers))[::-1]
        try:
            while waiting or running:
                while waiting and free:
                    job, place = waiting.pop(), free.pop()
                    deaths = worker.deaths(job.folder)
                    running[future := self._submit(job, place)] = job, place, deaths
                    future.add_done_callback(done.put)
                job, place, deaths = running.pop(future := done.get())
                free.append(place)
                yield job, self._outcome(future, job, deaths)
        finally:
            for future in running:
                future.cancel()
            if running:
                self.close()

    def _outcome(self, future: Future, job: Calculation, deaths: int) -> Labels | str:
        try:
            return future.result()
        except InputError as error:
            raise (InputError if self._executor else _NotStarted)(str(error)) from error
        except Exception as error:
            if isinstance(saved := read_answer(job.folder), Labels):
                return saved
            if self._executor:
                return describe(error)
            if worker.deaths(job.folder) > deaths:
                return "the teacher crashed"
            raise _NotStarted(f"a worker could not start {self._teacher.name}: {describe(error)}") from error

    def _submit(self, job: Calculation, place: int) -> Future:
        arguments = self._run, self._teacher, job.atoms, job.folder, bool(self._executor) or self._workers > 1
        if self._executor:
            return self._executor.submit(worker.work, *arguments)
        if place in self._pools:
            with suppress(BrokenExecutor):
                return self._pools[place].submit(worker.work, *arguments)
        # Unlike the standard pool, loky's takes closures, and does not run the user's script again in each worker.
        share = str(max(1, available_cpus() // self._workers))
        threads = {name: os.environ.get(name, share) for name in _THREAD_COUNTS}
        start = worker.take_sigterm_as_interrupt
        self._pools[place] = ProcessPoolExecutor(1, timeout=_IDLE, initializer=start, env=threads)
        return self._pools[place].submit(worker.work, *arguments)
