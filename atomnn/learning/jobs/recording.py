"""Running a job, and keeping a bounded record of the structures that it asked about."""

import sys
import time
import traceback
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
from ase import Atoms
from ase.calculators import calculator

from atomnn.base.streams import printing_to
from atomnn.calculator import ELECTRIC, Calculator, Snapshot
from atomnn.errors import InputError
from atomnn.learning.jobs import results
from atomnn.learning.jobs.sources import UserJob
from atomnn.potential import Potential
from atomnn.teachers import describe

# Code that only passes a question on, code that asks on its way to somewhere, and code that keeps answers on disk
_PASSING = "ase.atoms", "ase.calculators.", "ase.filters", "ase.utils", "atomnn.calculator", __name__
_OPTIMISING, _MOVING = ("ase.optimize", "ase.mep"), ("ase.md", "ase.io", "atomnn.dynamics")
_CACHING = "ase.vibrations", "ase.phonons"
_FIRST, _LATEST = 16, 48  # Of the structures that ended a stage, and of those that the job's own code asked about
_SAMPLE, _SAMPLE_ATOMS = 160, 2_000_000
EARLY = 1, 2, 4, 8, 12, 16
MANY_READS = 100  # More are steps of Monte Carlo or of a scan, and no longer single results.
HOTTEST = 20.0  # eV for each atom beyond what the run began with
KICK, JITTER = 1e-3, 3e-3  # eV/Å and eV

Correction = Callable[[Atoms, str], Any]


class _CutShort(BaseException):
    """It is no `Exception`, so that a job's own `except` lets it pass."""


@dataclass
class Visit:
    """One calculation. `energy` and the largest `force` are NaN if the student could not do it."""

    snapshot: Snapshot
    call: int
    energy: float = np.nan
    force: float = np.nan


@dataclass(frozen=True)
class Limits:
    """On the calculations of a whole run, and on those that an optimiser takes for one structure."""

    calls: int
    steps: int


@dataclass
class Run:
    """`problem` says why there is no result, and `error` is the exception if the job raised one."""

    starts: list[Visit] = field(default_factory=list)  # The first calculation on each structure
    ends: list[Visit] = field(default_factory=list)  # The last, and those that the job's own code asked for
    sample: list[Visit] = field(default_factory=list)  # A fair one of all
    early: list[Visit] = field(default_factory=list)  # An optimiser's first steps on each structure
    calls: int = 0
    is_long: bool = False  # Whether it is dynamics, Monte Carlo or a long scan
    asks_for_stress: bool = False
    electric: set[str] = field(default_factory=set)  # Those of `ELECTRIC` that it asked for
    fastest: float = 0.0  # The largest kinetic energy that an atom began with, in eV
    result: Any = None
    problem: str | None = None
    error: Exception | None = None
    is_over_limit: bool = False

    @property
    def place_of_error(self) -> str | None:
        if self.error is None:
            return None
        last = traceback.extract_tb(self.error.__traceback__)[-1]
        return f"{type(self.error).__name__} in {Path(last.filename).name}, line {last.lineno}"


def room_for(atoms: Atoms) -> int:
    """How many frames of this size a sample holds."""
    return int(np.clip(_SAMPLE_ATOMS // len(atoms), 8, _SAMPLE))


class _Recorder:
    """`shaking` makes dynamics and Monte Carlo take another course even if the job's own seed is fixed.

    `correction` is added to the energies, dipoles and charges that the job's own code reads.
    """

    def __init__(
        self, limits: Limits, random: np.random.Generator, shaking: bool, correction: Correction | None
    ) -> None:
        self._correction = correction
        self.run, self._limits, self._random, self._shaking = Run(), limits, random, shaking
        self._latest: dict[int, list[Any]] = {}  # By the id of an Atoms: a weak reference, its last visit, its steps
        self._retired, self._read = Ends(), Ends()
        self._questions = self._reads = 0
        self._caches, self._began = set[Path](), time.time()

    def visit(self, atoms: Atoms) -> Visit:
        run = self.run
        visit, run.calls = Visit(Snapshot(atoms), run.calls), run.calls + 1
        entry = self._latest.get(id(atoms))
        kinetic = (atoms.arrays["momenta"] ** 2).sum(1) / (2 * atoms.get_masses()) if atoms.has("momenta") else None
        if entry is None or entry[0]() is not atoms:
            if len(run.starts) < _FIRST + _LATEST:
                run.starts.append(visit)
            if entry or len(self._latest) >= _LATEST:
                self._retired.add(self._latest.pop(id(atoms) if entry else next(iter(self._latest)))[1])
            entry = self._latest[id(atoms)] = [weakref.ref(atoms), visit, 0]
            run.fastest = max(run.fastest, 0 if kinetic is None else kinetic.max())
        if kinetic is not None and not kinetic.mean() < HOTTEST + run.fastest:
            raise _CutShort("it blew up")
        entry[1] = visit
        if len(run.sample) < room_for(atoms):
            run.sample.append(visit)
        elif (place := self._random.integers(run.calls)) < len(run.sample):
            run.sample[place] = visit
        return visit

    def asked(self, name: str, atoms: Atoms | None, visit: Visit, is_new: bool, value: Any) -> Any:
        """Note who wanted a value, and give it."""
        run, frame = self.run, sys._getframe()
        while frame.f_back and (module := frame.f_globals.get("__name__", "")).startswith(_PASSING):
            frame = frame.f_back
        self._questions += 1
        run.asks_for_stress |= name == "stress"
        if name in ELECTRIC:
            run.electric.add(name)
        entry = self._latest.get(id(atoms))
        if module.startswith(_OPTIMISING):
            if entry and is_new:
                entry[2] += 1
                if entry[2] in EARLY and len(run.early) < _SAMPLE:
                    run.early.append(visit)
        elif module.startswith(_MOVING):
            run.is_long |= module.startswith(("ase.md", "atomnn"))
        else:
            if entry:
                entry[2] = 0
            if self._correction and name in ("energy", "free_energy", *ELECTRIC):
                value = value + self._correction(visit.snapshot.atoms(), name.removeprefix("free_"))
            if self._read.add(visit):
                self._reads += 1
                run.is_long |= self._reads > MANY_READS
            while frame.f_back and module.startswith(_CACHING):
                with suppress(AttributeError, KeyError):
                    self._caches.add(Path(frame.f_locals["self"].cache.directory).absolute())
                frame = frame.f_back
                module = frame.f_globals.get("__name__", "")
        if max(run.calls, self._questions // 20) > self._limits.calls or (entry and entry[2] > self._limits.steps):
            run.is_over_limit = True
            raise _CutShort(f"it had not ended after {run.calls} calculations")
        if self._shaking and is_new and name == "forces" and atoms is not None and atoms.has("momenta"):
            return value + self._random.normal(0, KICK, value.shape)
        if self._shaking and is_new and name == "energy" and self._reads > _FIRST:
            return value + self._random.normal(0, JITTER)
        return value

    def close(self) -> Run:
        """ASE's phonons would read this run's forces back in the next, or in the user's own with the teacher."""
        for path in (path for folder in self._caches for path in folder.glob("cache.*.json")):
            if path.stat().st_mtime >= self._began - 0.05:
                path.unlink()
        ends = [*self._retired.visits(), *self._read.visits(), *(entry[1] for entry in self._latest.values())]
        self.run.ends = sorted({visit.call: visit for visit in ends}.values(), key=lambda visit: visit.call)
        return self.run


class Ends:
    """The first few and the latest few."""

    def __init__(self) -> None:
        self._first, self._latest = dict[int, Visit](), deque[Visit](maxlen=_LATEST)

    def add(self, visit: Visit) -> bool:
        """Whether it is new."""
        if visit.call in self._first or any(visit is other for other in self._latest):
            return False
        if len(self._first) < _FIRST:
            self._first[visit.call] = visit
        else:
            self._latest.append(visit)
        return True

    def visits(self) -> list[Visit]:
        return [*self._first.values(), *self._latest]


class _Watched(calculator.Calculator):
    """Tells the recorder of each calculation and each question."""

    recorder: _Recorder
    _visit: Visit | None = None

    def calculate(self, atoms: Any = None, properties: Any = ("energy",), system_changes: Any = ("positions",)) -> None:
        if atoms is not None and (system_changes or not self.results):
            self._visit = self.recorder.visit(atoms)
        super().calculate(atoms, properties, system_changes)
        if self._visit:
            self._visit.energy, self._visit.force = self.results["energy"], np.abs(self.results["forces"]).max()

    def get_property(self, name: str, atoms: Any = None, allow_calculation: bool = True) -> Any:
        before, value = self._visit, super().get_property(name, atoms, allow_calculation)
        if value is None or self._visit is None:
            return value
        return self.recorder.asked(name, atoms, self._visit, self._visit is not before, value)


class _Flat(calculator.Calculator):
    """No energy and no forces. A job then shows its structures before there is any student."""

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress", "stresses", *ELECTRIC]  # noqa: RUF012

    def calculate(self, atoms: Any = None, properties: Sequence[str] = (), system_changes: Sequence[str] = ()) -> None:
        super().calculate(atoms, properties, system_changes)
        size = len(self.atoms or ())
        self.results = {"energy": 0.0, "free_energy": 0.0, "energies": np.zeros(size), "forces": np.zeros((size, 3))}
        self.results |= {"stress": np.zeros(6), "stresses": np.zeros((size, 6))}
        self.results |= dict(zip(ELECTRIC, (np.zeros(3), np.zeros(size), np.zeros((size, 3, 3))), strict=True))


class _WatchedStudent(_Watched, Calculator):
    pass


class _WatchedFlat(_Watched, _Flat):
    pass


def run_job(
    job: UserJob,
    student: Potential | None,
    limits: Limits,
    random: np.random.Generator,
    log: IO[str],
    shaking: bool = False,
    correction: Correction | None = None,
) -> Run:
    """With no student, on a flat surface. What the job prints goes to the log."""
    arguments = student, limits, random, log, shaking
    run: Run = job.function(*arguments) if job.records_itself else _run_function(job, *arguments, correction)
    if not run.problem:
        run.result = results.plain(run.result)
        if not run.calls:
            raise InputError(
                f"the job {job.name!r} calculated nothing. It must get its calculators from the function that "
                "it is given, as in atoms.calc = calculator()"
            )
        if not np.isfinite(results.flat(run.result)).all():
            run.problem, run.result = "its result was not finite", None
    return run


def _run_function(
    job: UserJob,
    student: Potential | None,
    limits: Limits,
    random: np.random.Generator,
    log: IO[str],
    shaking: bool,
    correction: Correction | None,
) -> Run:
    recorder = _Recorder(limits, random, shaking, correction)
    model = student.to(dtype=job.dtype) if student and job.dtype else student

    def make() -> _Watched:
        made = _WatchedStudent(model, on_extrapolation="ignore") if model else _WatchedFlat()
        made.recorder = recorder
        return made

    run = recorder.run
    try:
        with printing_to(log), warnings.catch_warnings(action="ignore"):
            run.result = job.function(make)
    except _CutShort as reason:
        run.problem = str(reason)
    except Exception as error:  # The user's code may raise anything.
        run.problem, run.error = f"it raised {describe(error)}", error
    finally:
        recorder.close()
    return run
