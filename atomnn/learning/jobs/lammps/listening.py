"""This end of the talk with plugin.cpp. A message is a line of words between tabs, and a frame's numbers follow it."""

import itertools
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

from atomnn.calculator import Snapshot
from atomnn.errors import InputError
from atomnn.export.masses import check_masses
from atomnn.geometry.frames import State
from atomnn.learning.jobs.lammps.elements import Types, usual_mass
from atomnn.learning.jobs.recording import EARLY, HOTTEST, MANY_READS, Ends, Limits, Run, Visit, room_for
from atomnn.potential import Potential

_GREETING = b"atomnn_job\n"
_FEW_STEPS = 10  # Inputs take so many only to have a compute evaluated.
_VACUUM = 6.0  # Å on each side of an axis that is not periodic
_OF_THE_FRAME, _OF_AN_ATOM = 14, 6  # numbers


def stated_by(style: Sequence[str]) -> dict[str, float]:
    """The entries of `atoms.info` that the words after `pair_style` give. LAMMPS itself refuses faulty ones."""
    found = {}
    for keyword, word in itertools.pairwise(style) if list(style[:1]) == ["atomnn"] else ():
        if keyword in ("charge", "multiplicity"):
            with suppress(ValueError):
                found[keyword] = float(word)
    return State(**found).stated()


class Listener:
    """`is_flat` says that the model only stands in, with no forces. The run's `result` is left as text."""

    def __init__(self, types: Types, model: Potential, is_flat: bool, limits: Limits) -> None:
        self.run, self.has_ended = Run(), False
        self._types, self._elements, self._is_flat, self._limits = types, model.elements, is_flat, limits
        self._starts, self._ends, self._last = Ends(), Ends(), list[Visit]()
        self._masses, self._weighed = list[float](), set[int]()
        self._stride, self._stages, self._began = 1, 0, 0
        self._state = dict[str, float]()

    def listen(self, messages: IO[bytes], answers: IO[bytes], log: IO[str]) -> Run:
        """Until LAMMPS ends, or the run has a problem."""
        while (line := messages.readline()) not in (b"", _GREETING):  # Until then, this is LAMMPS's screen.
            print(line.decode(errors="replace"), end="", file=log, flush=True)
        while not self.run.problem and (line := messages.readline()).endswith(b"\n"):
            kind, *words = os.fsdecode(line[:-1]).split("\t")
            if kind == "pair_style":
                self._types.pair_style(words)
                self._state = stated_by(words)
            elif kind == "pair_coeff":
                self._weighed = self._types.pair_coeff(words[1:], int(words[0]))
            elif kind == "types":
                answers.write(self._answer(list(map(float, words[::2])), words[1::2]).encode())
                answers.flush()
            elif kind == "end":
                self.has_ended, self.run.result = True, " ".join(words) if words else None
            elif len(numbers := messages.read(size := 8 * (_OF_THE_FRAME + _OF_AN_ATOM * int(words[0])))) == size:
                self._frame(kind, list(map(int, words[1:])), np.frombuffer(numbers))
        ends = self._ends.visits() + self._last * (not self.has_ended)
        self.run.starts, self.run.ends = self._starts.visits(), list({own.call: own for own in ends}.values())
        return self.run

    def _answer(self, masses: list[float], labels: Sequence[str]) -> str:
        """For each type: an element of the model, whether an atom may have that type, and a mass to set or 0."""
        self._types.update(masses, labels)
        words, self._masses = [], masses
        for k, symbol in enumerate(self._types.symbols):
            new = usual_mass(symbol) if symbol and (k in self._weighed or not masses[k]) else 0
            is_known, masses[k] = symbol in self._elements, new or masses[k]
            is_allowed = bool(symbol) if self._is_flat else is_known
            words.append(f"{symbol if is_known else self._elements[0]} {is_allowed:d} {new}")
        self._weighed = set()
        return " ".join(words) + "\n"

    def _frame(self, kind: str, counts: Sequence[int], numbers: np.ndarray) -> None:
        """`kind` is start or stop for a command's first and last, and step or minimize for those between.

        The numbers are the cell, its periodicity, the energy and the largest force, and then for each atom its ID, its
        type, its position and its kinetic energy.
        """
        run, (call, md_steps, has_free_cell) = self.run, counts
        rows = numbers[_OF_THE_FRAME:].reshape(-1, _OF_AN_ATOM)
        atoms, kinetic = (
            self._atoms(numbers[:9], numbers[9:12] > 0, rows[rows[:, 0].argsort(kind="stable")]),
            rows[:, 5],
        )
        visit = Visit(Snapshot(atoms), call, *numbers[12:14].tolist())
        run.calls, self._last = call + 1, [visit]
        run.asks_for_stress |= bool(has_free_cell)
        if kind == "start":
            self._starts.add(visit)
            self._stages, self._began = self._stages + 1, call
            run.fastest = max(run.fastest, kinetic.max())
        run.is_long |= md_steps > _FEW_STEPS or self._stages > MANY_READS
        if unknown := [] if self._is_flat else sorted(set(atoms.symbols) - set(self._elements)):
            run.problem = f"the student does not know {unknown[0]}"
        elif not kinetic.mean() < HOTTEST + run.fastest:
            run.problem, self._last = "it blew up", []
        elif kind == "stop":
            self._ends.add(visit)
        else:
            self._sample(visit, room_for(atoms))
            if kind == "minimize" and call - self._began + 1 in EARLY and len(run.early) < room_for(atoms):
                run.early.append(visit)
            if run.calls > self._limits.calls:
                run.problem, run.is_over_limit = f"it had not ended after {run.calls} calculations", True

    def _sample(self, visit: Visit, room: int) -> None:
        """Evenly spaced. The plugin thins out its frames by powers of two as well, but more slowly."""
        self.run.sample += [visit] * (visit.call % self._stride == 0)
        while len(self.run.sample) > room:
            self._stride *= 2
            self.run.sample = [own for own in self.run.sample if own.call % self._stride == 0]

    def _atoms(self, cell: np.ndarray, pbc: np.ndarray, rows: np.ndarray) -> Atoms:
        kinds, symbols = rows[:, 1].astype(int) - 1, self._types.symbols
        present = {k: symbols[k] or "" for k in np.unique(kinds).tolist()}
        if unnamed := [k for k, symbol in present.items() if not symbol]:
            raise InputError(self._types.causes[unnamed[0]])
        check_masses(list(present.values()), present, np.array(self._masses))
        atomic = np.array([atomic_numbers[symbol or "X"] for symbol in symbols])[kinds]
        atoms = Atoms(atomic, rows[:, 2:5], cell=cell.reshape(3, 3), pbc=pbc, info=dict(self._state))
        if not pbc.all() and np.isfinite(rows).all():  # LAMMPS may shrink such a box onto the atoms.
            atoms.center(_VACUUM, np.flatnonzero(~pbc).tolist())
        return atoms
