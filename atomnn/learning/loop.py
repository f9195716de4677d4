"""A run without a job: explore until more would not pay, teach the standard properties, and test the final model."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms

from atomnn.errors import counted
from atomnn.learning import verdict
from atomnn.learning.checking import Checks
from atomnn.learning.menu import USUAL_ROUND, Menu
from atomnn.learning.rounds import Rounds, as_input
from atomnn.learning.stopping import FEWEST_FRESH, Round, fresh_errors, reason_to_stop
from atomnn.learning.systems import System
from atomnn.observables.table import Found
from atomnn.potential import Potential

_SEEDS, _MOST_TESTED = 10, 12  # labels
_GROWTH = 0.35  # A round adds this share of the labels so far, if that is more.
_TAUGHT, _COMPARED, _TESTED = 0.1, 0.15, 0.05  # Of the labels: for properties before and after, and for frames after
_MOST_TESTS = 2


@dataclass(frozen=True)
class Test:
    """The final model against labels that it never saw. `properties` has its values, with the teacher's."""

    unseen: list[Atoms]
    errors: dict[str, dict[str, float]]
    legs: list[dict[str, Any]]
    properties: list[tuple[Found, Found | None]]


class MenuLoop(Rounds):
    """From the round that teaches the properties on, each says why exploring has `stopped`.

    A round's `test` is the number of the student that it tests, and false once its labels may be learnt.
    """

    def __init__(self, systems: Sequence[System], own: list[Atoms], *of_the_rounds: Any) -> None:
        super().__init__(*of_the_rounds)
        self._menu, self._checks = Menu(self, systems, own), dict[int, Checks]()

    @property
    def _recent(self) -> list[Round]:
        """Those since the settings last changed."""
        return self.rounds[self.state["since"] :]

    def run(self) -> str | None:
        if self.student is None and self.given:
            self.say(f"Training on the {counted(len(self.given), 'frame')} given")
            self._train()
        while True:
            if self.is_open:
                if not self.take_labels():
                    return None
                self._train()
            reason = self._reason_to_stop()
            if not reason and self._add_exploration():
                continue
            reason = reason or "no frame is left that is worth a label"
            spare = 0 if self._has_taught() else (self.labels_left - self._n_tested()) // 2
            if taught := self._of_properties(spare, to_teach=True):
                self.add_round(taught, stopped=reason)
            elif not (self._needs_test() and self._add_test(reason)):
                self._train_final(reason)
                return reason

    def _reason_to_stop(self) -> str | None:
        stopped = next((own["stopped"] for own in self._recent if own.get("stopped")), None)
        reason = stopped or reason_to_stop(self._recent, self.options)
        return reason or (self.all_spent if self.labels_left <= self._n_tested() else None)

    def _has_taught(self) -> bool:
        return any(own.get("stopped") for own in self._recent)

    def _n_tested(self) -> int:
        """The frames of the final model's runs that get a label. A run of a handful of labels can spare none."""
        if self.options.labels < 3 * FEWEST_FRESH or self.labels_left < FEWEST_FRESH:
            return 0
        return int(np.clip(_TESTED * self._new_labels, FEWEST_FRESH, min(_MOST_TESTED, self.labels_left)))

    @property
    def _new_labels(self) -> int:
        """The budget of this call, or of the last that changed the settings."""
        return self.options.labels - (self.rounds[since - 1]["spent"] if (since := self.state["since"]) else 0)

    def _add_exploration(self) -> bool:
        """A round of it, unless there is nothing to label. The last takes what the properties and the test leave."""
        budget, left = self.options.labels, self.labels_left - self._n_tested()
        structures = self._menu.seeds(min(int(np.clip(budget // 8, FEWEST_FRESH, _SEEDS)), left), left)
        if structures := structures + self.long_cells(self._menu.systems, (left - len(structures)) // 4):
            self.add_round(structures)
            return True
        size = max(int(np.clip(budget // 6, FEWEST_FRESH, USUAL_ROUND)), round(_GROWTH * len(self.ledger.jobs)))
        taught, is_last = list[Atoms](), False
        if left < 1.5 * size + (_TAUGHT + _COMPARED) * self._new_labels:
            left -= len(self._of_properties(left - FEWEST_FRESH, to_teach=False))
            wanted = self._of_properties(left - FEWEST_FRESH, to_teach=True)
            if is_last := left - len(wanted) < 1.5 * size:
                taught, size = wanted, left - len(wanted)
        structures, legs = self._menu.frames(size)
        if structures:
            stopped = self.all_spent if is_last and len(structures) == size else None
            self.add_round(taught + structures, legs=legs, stopped=stopped)
        return bool(structures)

    def _of_properties(self, most: int, to_teach: bool) -> list[Atoms]:
        """They come last, since the teacher's values are only as good as the student's geometries."""
        budget = min(2 * len(self.ledger.jobs), self._new_labels) if self._reason_to_stop() else self._new_labels
        if (allowed := min(round((_TAUGHT if to_teach else _COMPARED) * budget), most)) <= 0:
            return []
        return self._menu.new(list(map(as_input, self._own_checks().wanted(allowed, to_teach))))

    def _own_checks(self) -> Checks:
        assert self.student
        if (number := self.state["student"]) not in self._checks:
            self._checks = {number: Checks(self.student, self._menu.systems, self.options, number)}
        return self._checks[number]

    def _needs_test(self) -> bool:
        """A model that fails its test learns those labels and is tested again, if there are enough left."""
        if not self._n_tested():
            return False
        if not (self._recent and self.rounds[-1].get("test")):
            return True
        is_allowed = sum("test" in own for own in self._recent) < _MOST_TESTS
        if not is_allowed or self.labels_left < len(self.ledger.latest_jobs()):
            return False
        test = self.test()
        return any(verdict.concerns(test.errors, [], test.properties))

    def _add_test(self, reason: str) -> bool:
        if self.rounds and self.rounds[-1].get("test"):
            self.rounds[-1]["test"] = False
        self._train_final(reason)
        self.say("Testing the model")
        count = self._n_tested()
        compared = self._of_properties(self.labels_left - count, to_teach=False)
        structures, legs = self._menu.frames(
            self.labels_left - len(compared) if reason == self.all_spent else count, fairly=True
        )
        if structures := compared + structures + self._menu.near_the_users(max(count - len(structures), 0)):
            self.add_round(structures, legs=legs, stopped=reason, test=self.state["student"])
        return bool(structures)

    def _is_unseen(self, atoms: Atoms) -> bool:
        return atoms.info["round"] == len(self.rounds) and bool(self.rounds[-1].get("test"))

    def _for_training(self, is_last: bool) -> list[Atoms]:
        return [atoms for atoms in self.learnable(is_last) if not self._is_unseen(atoms)]

    def _train(self) -> None:
        """A short training, unless the long one follows."""
        student = self.student
        if student is None or not (self._reason_to_stop() and self._has_taught()):
            student, _ = self.retrained(self._for_training(is_last=False), "interim")
        self.close_round(student)

    def _train_final(self, reason: str) -> None:
        """Unless the student already is the final model of these labels and settings."""
        self.screen()
        labelled = self._for_training(is_last=True)
        digest = hashlib.sha256(str(self.state["since"]).encode() + repr(self.state["settings"]).encode())
        digest.update(repr([self.state["inputs"], *(own.calc.results["energy"] for own in labelled)]).encode())
        digest.update(b"".join(own.calc.results["forces"].tobytes() for own in labelled))
        if self.state.get("final", {}).get("labels") != digest.hexdigest():
            self.say(f"Stopping, since {reason}. Training on all the labels")
            student, said = self.retrained(labelled, "final")
            self.state["final"] = {"labels": digest.hexdigest(), "warnings": said}
            self.adopt(student)

    def close_round(self, student: Potential) -> None:
        if student is not self.student:
            self.state.pop("final", None)
        elif self.rounds[-1].get("test"):  # It stays the student that asked, with the same number.
            self.rounds[-1]["trained"] = any(job.answer for job in self.ledger.latest_jobs())
            self.ledger.save()
            return
        super().close_round(student)

    def test(self) -> Test:
        """A label that came late has changed the model since it asked. The teacher's values then still hold."""
        assert self.student
        unseen, checks = list(filter(self._is_unseen, self.learnable(is_last=True))), self._own_checks()
        asker = self.rounds[-1].get("test") if self.rounds else None
        asked, is_same = checks, asker == self.state["student"]
        if asker and not is_same:
            asked = Checks(self.asking_student(), self._menu.systems, self.options, asker)
        properties = list(zip(checks.own_values(), asked.teachers_values(unseen), strict=True))
        legs = self.rounds[-1]["legs"] if is_same else self._menu.explore(1).legs
        return Test(unseen, fresh_errors(self.student, unseen), legs, properties)
