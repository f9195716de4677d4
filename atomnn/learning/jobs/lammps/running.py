"""Running a LAMMPS input with a student."""

import os
import re
import shutil
import signal
import subprocess
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.data import chemical_symbols

from atomnn.errors import InputError
from atomnn.learning.jobs.lammps.building import Lammps
from atomnn.learning.jobs.lammps.elements import Types
from atomnn.learning.jobs.lammps.listening import Listener
from atomnn.learning.jobs.lammps.script import Script
from atomnn.learning.jobs.recording import JITTER, KICK, Limits, Run
from atomnn.learning.jobs.sources import UserJob
from atomnn.learning.ledger import Ledger
from atomnn.learning.retraining import next_student
from atomnn.options import Learning
from atomnn.potential import Potential, load

_FOLDER, _MARK = "lammps-run", ".atomnn"
_TAIL = 20_000  # bytes of the log that are searched for an error
# Errors that no forces can have caused, and those that they can only through a variable
_MISTAKE = re.compile(
    r"Unknown|Unrecognized|Cannot open|Could not find|does not exist|illegal variable|missing arg|Unbalanced|"
    r"Label wasn't|Invalid (thermo keyword|\w+ ID|syntax|math|special|variable (name|ref))|"
    r"ERROR: (?!atomnn: at step).*\batomnn\b"
)
_BAD_WORD = re.compile(r"ERROR[^:]*: (Illegal|Incorrect|Expected)[^$]*\Z")


def lammps_job(path: Path, ledger: Ledger, options: Learning) -> UserJob:
    script, folder = Script(path.absolute()), ledger.folder.absolute() / _FOLDER
    if folder.exists() and not (folder / _MARK).exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not from learn, and would be lost; choose another output folder")
    if script.reads_from(folder):
        raise InputError(f"{path.name} reads a file in {folder}, which each run empties; move that file elsewhere")
    runner = _Runner(script, Lammps(options), options, folder, ledger.private.absolute() / "lammps")
    return UserJob(runner.run, path.name, script.identity(), str(script.path), is_builtin=True, records_itself=True)


@dataclass
class _Runner:
    """`folder` is emptied for each run, and `builds` keeps the plugin."""

    script: Script
    lammps: Lammps
    options: Learning
    folder: Path
    builds: Path

    @cached_property
    def _stand_in(self) -> Potential:
        """Of the students' size. With it, LAMMPS shows that it can run them before any label is paid for."""
        if self.options.init is not None:
            return self.options.init if isinstance(self.options.init, Potential) else load(self.options.init)
        frames = [bulk("Cu", cubic=True) for _ in range(4)]
        for seed, atoms in enumerate(frames):
            atoms.rattle(0.1, seed)
            atoms.calc = EMT()
            atoms.get_stress()
        briefly = replace(self.options, training=(self.options.training or {}) | {"epochs": 1})
        with warnings.catch_warnings(action="ignore"):
            return next_student(None, frames, [], briefly, "interim", 0.1)[0]

    def run(
        self, student: Potential | None, limits: Limits, random: np.random.Generator, log: IO[str], shaking: bool
    ) -> Run:
        """With no student there are no forces, and each `run` and `minimize` takes no step."""
        model = student or self._stand_in
        plugin, numbers = self.lammps.prepare(model, self.builds)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(exist_ok=True)
        (self.folder / _MARK).touch()
        copy = self.script.copy_to(self.folder)
        (first := plugin.with_name("in.first")).write_bytes(os.fsencode(f'plugin load "{plugin}"\natomnn_job start\n'))
        settings = {
            "INPUT": copy.name,
            "MODEL": numbers,
            "FLAT": int(student is None),
            "SYMBOLS": " ".join(chemical_symbols[1:]),
            "SHAKING": f"{random.integers(2**31)} {KICK * shaking} {JITTER * shaking}",
        }
        listener = Listener(Types(self.options.elements, self.script.find), model, student is None, limits)
        with subprocess.Popen(
            [self.lammps.program, "-in", first],
            cwd=copy.parent,
            env=os.environ | {f"ATOMNN_JOB_{name}": str(value) for name, value in settings.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # The program may be a launcher, whose children must end with it.
        ) as process:
            try:
                assert process.stdin and process.stdout
                run = listener.listen(process.stdout, process.stdin, log)
                if not run.problem:
                    process.wait()
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        if not (listener.has_ended or run.problem):
            self._note_error(run, Path(log.name), process.returncode)
        elif not run.problem and not run.calls:
            raise InputError(f"{self.script.path.name} calculates nothing; it needs a run or a minimize")
        run.result = None if run.problem else numbers_in(run.result)
        return run

    def _note_error(self, run: Run, log: Path, status: int) -> None:
        with log.open("rb") as file:
            file.seek(max(log.stat().st_size - _TAIL, 0))
            tail = file.read().decode(errors="replace")
        found = re.search(r"(?m)^ERROR.*(\n(?!-----).+){0,5}", tail)
        text = found[0].replace("atomnn_job ", "") if found else f"it ended with status {status}"
        said = f"{'; '.join(text.splitlines())}. Its output is in {log}"
        if not run.calls or (is_mistake(text) and not self.script.may_make(text)):
            raise InputError(f"LAMMPS cannot run {self.script.path.name}: {said}")
        run.problem = f"LAMMPS stopped: {text.splitlines()[0]}"
        run.error = RuntimeError(f"{said}, and the labels are kept for --resume")


def is_mistake(error: str) -> bool:
    """Whether an error of LAMMPS's, with the line that it quotes, is the input's own fault."""
    return bool(_MISTAKE.search(error.partition("\n")[0]) or _BAD_WORD.match(error))


def numbers_in(text: str | None) -> float | list[float] | None:
    """The variable `result`. A vector comes in brackets."""
    if text is None:
        return None
    try:
        values = list(map(float, re.findall(r"[^\s,\[\]]+", text)))
    except ValueError:
        raise InputError(f"the variable result must hold a number or several, got {text!r:.80}") from None
    return values[0] if len(values) == 1 and "[" not in text else values
