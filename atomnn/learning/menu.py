"""Frames to label when no job says which: from the usual simulations of each structure, and from the user's runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms

from atomnn.cutting import largest_whole
from atomnn.learning.exploring import Exploration, explore
from atomnn.learning.jobs.picking import is_same
from atomnn.learning.picking import pick
from atomnn.learning.retraining import has_absurd_forces
from atomnn.learning.rounds import Rounds, as_input
from atomnn.learning.systems import System, alloys, rattled, seeds
from atomnn.reading.labels import with_state

USUAL_ROUND = 16  # labels
_RATTLE, _STEPS = 0.04, (0.05, 0.12)  # Å


class Menu:
    """`own` are the user's candidates. It is false if there is nothing to explore or pick from."""

    def __init__(self, rounds: Rounds, systems: Sequence[System], own: list[Atoms]) -> None:
        self.systems, self._rounds, self._own, self._options = systems, rounds, own, rounds.options

    def __bool__(self) -> bool:
        return bool(self.systems or self._own)

    def seeds(self, count: int, most: int) -> list[Atoms]:
        """For whatever the student cannot start on. A structure of which the guard only warns gets them once."""
        new = [system for system in self.systems if not self._can_start_on(system.atoms)]
        found = self._new_seeds(new, min(max(count, 3 * len(new)), most)) if new else []
        if not found and (own := [atoms for atoms in self._own if not self._rounds.knows(atoms)]):
            found = [own[k].copy() for k in np.unique(np.linspace(0, len(own) - 1, count).astype(int))]
            for atoms in found:
                atoms.info["config_type"] = "seed"
            found = self._rounds.for_the_teacher(found, count)
        return self.new(found)

    def _can_start_on(self, atoms: Atoms) -> bool:
        if not (student := self._rounds.student) or not self._rounds.knows(atoms):
            return False
        return bool(self._rounds.rounds) or not student.predictor().predict([with_state(atoms, "", None)], 1)[1]

    def _new_seeds(self, systems: Sequence[System], count: int, kind: str = "seed") -> list[Atoms]:
        random, found = self._rounds.random(1), list[Atoms]()
        mixtures = list(alloys(systems, count // 3, random)) if self._options.explores("alloys") else []
        shares = np.array_split(range(count - len(mixtures)), len(systems))
        for system, share in zip(systems, shares, strict=True):
            found += seeds(system, len(share), self._options, random)
        found += [list(seeds(system, 2, self._options, random))[k % 2] for k, system in enumerate(mixtures)]
        for atoms in found:
            atoms.info["config_type"] = kind
        return list(map(as_input, found))

    def explore(self, count: int) -> Exploration:
        """The student's runs, long enough to pick so many frames from."""
        rounds, effort = self._rounds, max(1, count / USUAL_ROUND) ** 0.75
        assert rounds.student
        earlier = [atoms for atoms in rounds.ledger.labelled() if not has_absurd_forces(atoms)]
        return explore(rounds.student, self.systems, earlier, self._options, effort, rounds.random(0))

    def frames(self, count: int, fairly: bool = False) -> tuple[list[Atoms], list[dict[str, Any]]]:
        """At most so many, and the legs of the runs behind them. A large candidate can give many cuts.

        They are the most novel, or with `fairly` a random sample of the runs within the temperatures asked for.
        """
        rounds, exploration, most = self._rounds, self.explore(count), largest_whole(self._options.cell_atoms)
        assert rounds.student
        taken, frames = {job.atoms.info.get("frame") for job in rounds.ledger.jobs}, exploration.frames
        ran = {atoms.info.get("system") for atoms in frames}
        stuck = [system for system in self.systems if system.place not in ran and not fairly]
        picked = [atoms for system in stuck for atoms in self._downhill(system)][: count // 2]
        if fairly:
            frames = [atoms for atoms in frames if atoms.info["temperature"] <= self._options.temperature[1] + 0.1]
        frames += [own for own in self._own if len(own) > most or own.info["frame"] not in taken]
        errors, n = {kind: own["force"] for kind, own in rounds.latest_errors().items()}, count - len(picked)
        chosen = pick(rounds.student, frames, n, errors, exploration.shares, rounds.random(3) if fairly else None)
        picked += rounds.for_the_teacher(chosen, n)
        if self.systems and len(chosen) < (n if fairly else min(n, 2)):  # The runs failed almost at once.
            picked += self._new_seeds(self.systems, count - len(picked), "rattled" if fairly else "seed")
        return self.new(picked), exploration.legs

    def _downhill(self, system: System) -> list[Atoms]:
        """Steps along the forces of the lowest label. Runs fail at once if the student has seen no minimum."""
        own = [atoms for atoms in self._rounds.ledger.labelled() if np.array_equal(atoms.numbers, system.atoms.numbers)]
        if not own or system.is_free_bulk:
            return []
        lowest, steps = min(own, key=Atoms.get_potential_energy), [system.atoms.copy() for _ in _STEPS]
        direction = lowest.get_forces() / max(np.linalg.norm(lowest.get_forces(), axis=1).max(), 1e-9)
        for atoms, length in zip(steps, _STEPS, strict=True):
            atoms.set_positions(lowest.positions + length * direction)
            atoms.info["config_type"] = "seed"
        return list(map(as_input, steps))

    def near_the_users(self, count: int) -> list[Atoms]:
        """Rattled copies of the candidates, for when all of those have their labels."""
        random, places = self._rounds.random(2), np.linspace(0, len(self._own) - 1, count + 2)[1:-1].round()
        copies = [rattled(self._own[int(k)], _RATTLE, random) for k in places if self._own]
        return self._rounds.for_the_teacher(copies, count) if copies else []

    def new(self, structures: Sequence[Atoms]) -> list[Atoms]:
        """Without any that the teacher already has, or that comes twice."""
        known = [job.atoms for job in self._rounds.ledger.jobs] + self._rounds.given
        first = len(known)
        for atoms in structures:
            if not any(is_same(atoms, other, 1e-6) for other in known):
                known.append(atoms)
        return known[first:]
