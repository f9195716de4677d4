"""Each job gets its own label, once, whatever runs beside it and however the run is stopped."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from ase.calculators.emt import EMT
from ase.calculators.mixing import SumCalculator
from support import alloy

from atomnn.learning import isolation
from atomnn.learning.labelling import Labeller
from atomnn.learning.ledger import Ledger
from atomnn.teachers import Labels, Teacher


@pytest.fixture(autouse=True)
def in_a_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def label(teacher, count=4, workers=1, executor=None):
    """One round, as it then is on disk."""
    ledger = Ledger(Path("run"), True)
    if not ledger.jobs:
        ledger.add_round([alloy(seed, (1, 1, 1)) for seed in range(count)])
    with closing(Labeller(Teacher.of(teacher), workers, executor, print)) as labeller:
        labeller.label(ledger.jobs, True)
    return Ledger(Path("run"), True).jobs


def are_right(jobs):
    return [
        isinstance(job.answer, Labels) and job.answer.energy == EMT().get_potential_energy(job.atoms) for job in jobs
    ]


class Program(EMT):
    """It leaves its result in a file, and reads that back once the other jobs have written theirs."""

    meeting = None

    def __init__(self, directory=".", heeds_it=True):
        super().__init__(directory=directory)
        self.heeds_it = heeds_it

    def calculate(self, *args):
        super().calculate(*args)
        file = Path(self.directory if self.heeds_it else ".", "output.npy")
        assert not file.exists()
        np.save(file, self.results["energy"])
        if self.meeting:
            self.meeting.wait(60)
        self.results["energy"] = self.results["free_energy"] = float(np.load(file))


class Wrapper(EMT):
    def __init__(self):
        super().__init__()
        self.inner = {"program": SumCalculator([Program("dft")])}

    def calculate(self, atoms, *args):
        super().calculate(atoms, *args)
        self.results["energy"] = self.results["free_energy"] = self.inner["program"].get_potential_energy(atoms)


TEACHERS = {
    "a sum": lambda: SumCalculator([Program()]),
    "its own directory": lambda: Program("dft"),
    "an absolute directory": lambda: Program(Path("scratch").absolute()),
    "a directory further up": lambda: Program("../scratch"),
    "a wrapper": Wrapper,
}


@pytest.mark.parametrize("is_made", [False, True], ids=["function", "calculator"])
@pytest.mark.parametrize("name", TEACHERS)
def test_threads_share_no_file_and_still_run_side_by_side(name, is_made, monkeypatch):
    Path("work").mkdir()
    monkeypatch.chdir("work")
    monkeypatch.setattr(Program, "meeting", threading.Barrier(2) if leaves_its_directory() else None)
    with ThreadPoolExecutor(2) as executor:
        assert all(are_right(label(TEACHERS[name]() if is_made else TEACHERS[name], executor=executor)))


def leaves_its_directory():
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(isolation._leave_working_directory).result()


@pytest.mark.parametrize("name", TEACHERS)
def test_nor_do_jobs_in_turn(name, monkeypatch):
    Path("work").mkdir()
    monkeypatch.chdir("work")
    assert all(are_right(label(TEACHERS[name]())))


@pytest.mark.parametrize("is_linux", [True, False])
def test_nor_does_a_teacher_that_writes_where_it_happens_to_be(is_linux, monkeypatch, tmp_path):
    if not is_linux:
        monkeypatch.setattr(isolation, "_leave_working_directory", lambda: False)
    with ThreadPoolExecutor(3) as executor:
        assert all(are_right(label(lambda: Program(heeds_it=False), executor=executor)))
        assert executor.submit(Path.cwd).result() == Path.cwd() == tmp_path
    assert len(list(Path("run/jobs").glob("*/output.npy"))) == 4


def test_threads_take_turns_with_a_calculator_that_a_function_gives_to_all():
    class Slow(EMT):
        def calculate(self, *args):
            super().calculate(*args)
            time.sleep(0.02)

    shared = Slow()
    with ThreadPoolExecutor(4) as executor:
        assert all(are_right(label(lambda: SumCalculator([shared]), executor=executor)))


def test_a_job_that_is_interrupted_again_and_again_is_kept_and_starts_afresh():
    class Interrupted(Program):
        def calculate(self, *args):
            super().calculate(*args)
            raise KeyboardInterrupt

    for _ in range(4):
        with pytest.raises(KeyboardInterrupt):
            label(Interrupted())
    assert all(are_right(label(Program())))


def test_a_failure_just_before_a_stop_is_tried_again():
    """A scheduler's signal may reach the DFT program first."""
    faults = iter([RuntimeError("killed by signal 15"), KeyboardInterrupt()])

    class Stopped(EMT):
        def calculate(self, *args):
            raise next(faults)

    with pytest.raises(KeyboardInterrupt):
        label(Stopped())
    assert all(are_right(label("emt")))


SCRIPT = """
import os, sys, time
from pathlib import Path
from ase.calculators.emt import EMT

home = Path(__file__).parent

class Teacher(EMT):
    def calculate(self, atoms, *args):
        job = atoms.info["job"]
        with open(home / "calls", "a") as file:
            file.write(f"{job} {os.getpid()}\\n")
        if (home / f"signal-{job}").exists():
            os.kill(os.getpid(), int((home / f"signal-{job}").read_text()))
        while (home / f"hold-{job}").exists():
            time.sleep(0.05)
        super().calculate(atoms, *args)

if __name__ == "__main__":
    from test_labelling import label
    label(f"{__file__}:Teacher", workers=int(sys.argv[1]))
"""


def start(workers):
    Path("teacher.py").write_text(SCRIPT)
    folders = [Path(__file__).parent, Path(__file__).parents[1], *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    command = [sys.executable, Path("teacher.py").absolute(), str(workers)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True)


def calls():
    return [int(line.split()[0]) for line in Path("calls").read_text().splitlines()] if Path("calls").exists() else []


def wait_until(is_so):
    for _ in range(3000):
        if is_so():
            return
        time.sleep(0.05)
    raise TimeoutError


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_resumed_run_waits_for_the_orphans_of_a_killed_one(workers, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    for job in (1, 2):
        Path(f"hold-{job}").touch()
    with start(2) as killed:
        try:
            wait_until(lambda: len(calls()) == 2)
            killed.kill()
            with start(workers) as resumed:
                assert "still at job 0001 and 0002" in resumed.stdout.readline()
                for job in (1, 2):
                    Path(f"hold-{job}").unlink()
                assert resumed.wait() == 0
        finally:
            os.killpg(killed.pid, signal.SIGKILL)
    assert sorted(calls()) == [1, 2, 3, 4]
    assert all(are_right(Ledger(Path("run"), True).jobs))


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "stop"), [(1, signal.SIGTERM), (1, signal.SIGKILL), (2, signal.SIGTERM)])
def test_time_limits_do_not_count_as_crashes(workers, stop):
    Path("hold-2").touch()
    for attempt in range(1, 4):
        with start(workers) as run:
            wait_until(lambda attempt=attempt: calls().count(2) == attempt)
            os.killpg(run.pid, stop)
    Path("hold-2").unlink()
    assert all(are_right(label("emt")))


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_crash_costs_its_own_job_alone(workers):
    Path("signal-2").write_text(str(int(signal.SIGKILL)))
    assert [start(workers).wait() for _ in range(2)] == [-signal.SIGKILL * (workers == 1), 0]
    assert are_right(Ledger(Path("run"), True).jobs) == [True, False, True, True]
