"""What the guard says under ML-IAP. It speaks of the state that each step keeps, and not of the trials before it."""

import ctypes
import os
import sys
from dataclasses import dataclass
from typing import NoReturn


@dataclass(frozen=True)
class Verdict:
    """On one rank's atoms in one state. `warnings` has a text for each kind of doubt."""

    step: int
    is_doubted: bool
    warnings: dict[str, str]
    fault: str | None


class Verdicts:
    """The verdict on what may be a trial waits. The next at its step replaces it, and the last is of the kept state."""

    def __init__(self) -> None:
        self.said: set[str] = set()
        self._waiting: Verdict | None = None
        self._n_steps = self._n_doubted = 0
        self._last: int | None = None
        self._last_doubted: int | None = None

    def add(self, verdict: Verdict, may_be_trial: bool) -> None:
        if self._waiting and self._waiting.step != verdict.step:
            self.keep()
        if not may_be_trial or verdict.step != self._last:
            self._waiting = verdict
        if not may_be_trial:
            self.keep()

    def keep(self) -> None:
        verdict, self._waiting = self._waiting, None
        if not verdict:
            return
        if verdict.fault:
            stop(f"at step {verdict.step}, {verdict.fault}")
        for kind, text in verdict.warnings.items():
            if kind not in self.said:
                self.said.add(kind)
                print(f"WARNING: atomnn: at step {verdict.step}, {text}", file=sys.stderr, flush=True)
        self._n_steps += verdict.step != self._last
        self._last = verdict.step
        if verdict.is_doubted:
            self._n_doubted += verdict.step != self._last_doubted
            self._last_doubted = verdict.step

    def close(self) -> None:
        """ML-IAP does not tell when a run ends, so the count is for the life of the pair style."""
        self.keep()
        if self._n_doubted:
            print(f"atomnn doubted {self._n_doubted} of {self._n_steps} steps on a rank", file=sys.stderr, flush=True)


def stop(cause: str) -> NoReturn:
    """On an exception LAMMPS waits for every rank to have one too, so a job would hang until its time is up."""
    print(f"ERROR: atomnn: {cause}", file=sys.stderr, flush=True)
    ctypes.CDLL(None).fflush(None)  # LAMMPS's log and dumps
    os._exit(1)
