"""The rounds: explore, pick, label, measure, train. Each step starts from what the ledger holds."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from atomnn.cutting import in_small_cells, largest_whole
from atomnn.errors import InputError, counted, listed, warn
from atomnn.inspection.topology import extended_axes
from atomnn.learning import verdict
from atomnn.learning.checking import Check, checks
from atomnn.learning.exploring import Findings, explore
from atomnn.learning.input_files import hand_out
from atomnn.learning.labelling import Labeller
from atomnn.learning.ledger import Job, Ledger
from atomnn.learning.output_files import collect
from atomnn.learning.picking import pick
from atomnn.learning.retraining import first_cutoff, is_wild, retrain, split
from atomnn.learning.screening import screen, without_energy
from atomnn.learning.stopping import SPENT, fresh_errors, gain, reason_to_stop
from atomnn.learning.systems import System, alloys, seeds
from atomnn.options import Learning
from atomnn.potential import Potential, load
from atomnn.reading.labels import with_state

_SEEDS, _ROUND, _FEWEST = 10, 16, 3  # labels
_GROWTH = 0.35  # A round adds this share of the labels so far, if that is more.
_CHECKING_SHARE = 0.2
_FIRST_ROUGHNESS, _ROUNDS_BACK = 0.1, 2
_CHECKED = "checked.safetensors"  # The student whose properties the teacher was asked about


class Loop:
    """`given` are the user's labelled frames, and `own` the user's candidates. Without a labeller, files are used."""

    def __init__(
        self,
        ledger: Ledger,
        systems: Sequence[System],
        given: list[Atoms],
        own: list[Atoms],
        options: Learning,
        labeller: Labeller | None,
        say: Callable[[str], None],
    ) -> None:
        self.ledger, self.systems, self.given, self.options, self.say = ledger, systems, given, options, say
        self._own, self._labeller, self._state, self._rounds = own, labeller, ledger.state, ledger.state["rounds"]
        self._checks: dict[str, Check] = {}
        self.student = load(self._file(self._state["student"])) if "student" in self._state else None

    def is_finished(self) -> bool:
        """Not if an output has come or changed since the model was made."""
        if self._labeller is None and self._rounds and self._rounds[-1]["trained"]:
            collect(self.ledger, self.options, self.say)
        return self._state["finished"] and (self.ledger.folder / "model.safetensors").exists()

    def run(self) -> str | None:
        """Why it stopped, or None if it waits for files."""
        if self.student is None and self.given:
            self.say(f"Training on the {counted(len(self.given), 'frame')} given")
            self._train()
        while True:
            if self._rounds and not self._rounds[-1]["trained"]:
                if not self._label():
                    return None
                self.screen()
                self._measure()
                self._train(is_needed=not self._reason_to_stop() or self._checking_budget() > 0)
            if reason := self._reason_to_stop():
                if not (structures := self._for_checks(self._checking_budget())):
                    return reason
                self.ledger.add_round(list(map(posed, structures)), legs=[], checks=True)
            elif not self._plan():
                return "no frame is left that is worth a label"

    def _reason_to_stop(self) -> str | None:
        if reason := reason_to_stop(self._rounds[self._state["since"] :], self.options):
            return reason
        is_spent = len(self.ledger.jobs) >= self.options.labels
        return f"the {counted(self.options.labels, 'label')} {SPENT}" if is_spent else None

    def explore(self, effort: float) -> Findings:
        assert self.student
        earlier = [atoms for atoms in self.ledger.labelled() if not is_wild(atoms)]
        return explore(self.student, self.systems, earlier, self.options, effort, self._random(0))

    def retrain(self, is_last: bool) -> tuple[Potential, list[str]]:
        """The student after more training, and the warnings of that."""
        return self._retrain(*split(self.given, self.learnable(is_last)), is_last)

    def learnable(self, is_last: bool) -> list[Atoms]:
        """An energy that no other label bears out yet waits for the last training. Once learnt, it is not judged."""
        waiting = () if is_last else self._state["unproven"]
        return [without_energy(own) if own.info["job"] in waiting else own for own in self.ledger.labelled()]

    def _retrain(
        self, training: list[Atoms], validation: list[Atoms], is_last: bool, settings: dict[str, Any] | None = None
    ) -> tuple[Potential, list[str]]:
        if not training:
            raise InputError("the teacher has given no label that can be trained on; check the structure and its units")
        cutoff = self.options.cutoff or first_cutoff(self.systems) or self._state.get("cutoff")
        options = replace(self.options, cutoff=cutoff, training=(settings or {}) | (self.options.training or {}))
        own = self.latest_errors().get("all")
        roughness = own["force"] / max(own["size"], 1e-3) if own else _FIRST_ROUGHNESS
        places = {id(atoms): k for k, atoms in enumerate(self.given)}
        return retrain(self.student, training, validation, options, roughness, is_last, places)

    def screen(self) -> bool:
        """Judge the new labels, if there are any. Those set aside or unproven are judged again in their light."""
        judged, answered = self._state["judged"], self.ledger.answered()
        if all(job.name in judged for job in answered):
            return False
        jobs = [job for job in answered if judged.get(job.name, "new") or int(job.name) in self._state["unproven"]]
        believed = [job.labelled() for job in answered if not any(job is other for other in jobs)]
        training = [atoms for part in split(self.given, believed) for atoms in part]

        def train(more: list[Atoms]) -> Potential:
            return self._retrain(training + more, [], is_last=False)[0]

        with warnings.catch_warnings(action="ignore"):
            reasons, unproven = screen([job.labelled() for job in jobs], believed, self.given, self.student, train)
        self._state["unproven"] = [int(jobs[k].name) for k in sorted(unproven)]
        for k, job in enumerate(jobs):
            if k in reasons and not judged.get(job.name):
                warn(f"job {job.name} is set aside, since {reasons[k]}. Its files are in {job.folder}")
            elif k not in reasons and judged.get(job.name):
                self.say(f"Job {job.name} is used after all, since later labels bear it out")
            judged[job.name] = reasons.get(k, "")
        self.ledger.save()
        self.write_labels()
        return True

    def teachers_values(self) -> dict[str, Any]:
        """From its labels as they are now, of the structures of the student that asked for them."""
        if not (file := self.ledger.private / _CHECKED).exists() or "teachers_values" not in self._state:
            return self._state.get("teachers_values", {})
        jobs = [job for job in self.ledger.answered() if job.name not in self.ledger.set_aside]
        jobs = [job for job in jobs if job.atoms.info["config_type"] == "properties"]
        return {place: check.teachers_values(jobs) for place, check in checks(load(file), self.systems, self.options)}

    def latest_errors(self) -> dict[str, dict[str, float]]:
        return next((own["errors"] for own in self._rounds[::-1] if own.get("errors")), {})

    def adopt(self, student: Potential) -> None:
        """It is read back, so that a resumed run goes on exactly as this one does."""
        number = self._state.get("student", 0) + 1
        student.save(self._file(number))
        self._state["student"] = number
        self.ledger.save()
        self._file(number - _ROUNDS_BACK - 1).unlink(missing_ok=True)
        self.student, self._checks = load(self._file(number)), {}

    def _file(self, student: int) -> Path:
        return self.ledger.private / f"{student}.safetensors"

    def _random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, len(self._rounds), purpose])

    def _plan(self) -> bool:
        """Add a round, unless there is nothing to label."""
        budget, spent = self.options.labels, len(self.ledger.jobs)
        size = max(int(np.clip(budget // 6, _FEWEST, _ROUND)), round(_GROWTH * spent))
        if structures := self._seeds(min(int(np.clip(budget // 8, _FEWEST, _SEEDS)), budget - spent), budget - spent):
            self.ledger.add_round(list(map(posed, structures)), legs=[])
            return True
        assert self.student
        if is_checking := budget - spent < 1.5 * size + (allowed := self._checking_budget()):
            structures = self._for_checks(min(allowed, budget - spent - _FEWEST))
        left, has_checks = budget - spent - len(structures), bool(structures)
        size = left if is_checking else size
        findings = self.explore(max(1, size / _ROUND) ** 0.75)
        structures += self._picked(findings, size)
        if structures:
            self.ledger.add_round(list(map(posed, structures)), legs=findings.legs, checks=has_checks)
        return bool(structures)

    def _picked(self, findings: Findings, count: int) -> list[Atoms]:
        """From the student's runs and the user's candidates. A large candidate can give many cuts."""
        assert self.student
        taken, most = {job.atoms.info.get("frame") for job in self.ledger.jobs}, largest_whole(self.options.cell_atoms)
        frames = findings.frames + [own for own in self._own if len(own) > most or own.info["frame"] not in taken]
        picked = pick(self.student, frames, count, {kind: own["force"] for kind, own in self.latest_errors().items()})
        picked = self._small(picked, count)
        is_short = self.systems and len(picked) < min(count, 2)  # The runs failed almost at once.
        return picked + (self._new_seeds(self.systems, count - len(picked)) if is_short else [])

    def _from_the_menu(self, count: int) -> list[Atoms]:
        return self._picked(self.explore(max(1, count / _ROUND) ** 0.75), count)

    def _small(self, frames: list[Atoms], count: int) -> list[Atoms]:
        student = self.student if all(self._knows(atoms, False) for atoms in frames) else None
        return in_small_cells(frames, count, self.options.cell_atoms, student, self._random(9))

    def _checking_budget(self) -> int:
        """The properties come last, since the teacher's values are only as good as the student's geometries."""
        budget, spent = self.options.labels, len(self.ledger.jobs)
        if "teachers_values" in self._state or not self.systems:
            return 0
        return min(round(_CHECKING_SHARE * budget), spent // 3, budget - spent)

    def _for_checks(self, allowed: int) -> list[Atoms]:
        structures: list[Atoms] = []
        for k, check in enumerate(found := list(self._checked().values()) if allowed > 0 else []):
            structures += check.wanted((allowed - len(structures)) // (len(found) - k))
        return structures

    def _seeds(self, count: int, most: int) -> list[Atoms]:
        """For whatever the student cannot start on. A structure of which it only has doubts gets them once."""
        is_first = len(self._rounds) == self._state["since"] == 0
        new = [system for system in self.systems if not self._knows(system.atoms, is_first)]
        found = self._new_seeds(new, min(max(count, 3 * len(new)), most)) if new else []
        if not found and (own := [atoms for atoms in self._own if not self._knows(atoms, False)]):
            found = [own[k].copy() for k in np.unique(np.linspace(0, len(own) - 1, count).astype(int))]
            for atoms in found:
                atoms.info["config_type"] = "seed"
            found = self._small(found, count)
        return found

    def _new_seeds(self, systems: Sequence[System], count: int) -> list[Atoms]:
        random, found = self._random(1), list[Atoms]()
        mixtures = list(alloys(systems, count // 3, random)) if self.options.explores("alloys") else []
        shares = np.array_split(range(count - len(mixtures)), len(systems))
        for system, share in zip(systems, shares, strict=True):
            found += seeds(system, len(share), self.options, random)
        found += [list(seeds(system, 2, self.options, random))[k % 2] for k, system in enumerate(mixtures)]
        for atoms in found:
            atoms.info["config_type"] = "seed"
        return found

    def _knows(self, atoms: Atoms, well: bool) -> bool:
        if self.student is None or not set(atoms.symbols) <= set(self.student.elements):
            return False
        try:
            self.student.check_state(frame := with_state(atoms, "", None))
        except InputError:
            return False
        return not (well and self.student.predictor().predict([frame], 1)[1])

    def _checked(self) -> dict[str, Check]:
        assert self.student
        self._checks = self._checks or dict(checks(self.student, self.systems, self.options))
        return self._checks

    def _label(self) -> bool:
        """Whether the round can go on."""
        jobs = self.ledger.latest_jobs()
        try:
            if self._labeller is None:
                return self._exchange(jobs)
            self.say(f"Round {len(self._rounds)}: labelling {counted(len(jobs), 'frame')}")
            self._labeller.label(self.ledger.jobs, bool(self.ledger.answered()))
            return True
        finally:
            self.write_labels()

    def write_labels(self) -> None:
        ledger, aside = self.ledger, self.ledger.set_aside
        doubted = [job.labelled() for job in ledger.answered() if job.name in aside]
        for name, images in (("set_aside.xyz", doubted), ("labels.xyz", self.given + ledger.labelled())):
            if images:
                ledger.write_frames(ledger.folder / name, images)
            else:
                (ledger.folder / name).unlink(missing_ok=True)

    def _exchange(self, jobs: list[Job]) -> bool:
        hand_out([job for job in jobs if job.answer is None], self.options)
        reasons = collect(self.ledger, self.options, self.say)
        own = {job.name: reasons[job.name] for job in jobs if job.name in reasons}
        faults = [f"job {name}: {reason}" for name, reason in own.items() if reason]
        if len(own) == len(jobs):
            if faults:
                raise InputError(f"no output of this round can be used; {listed(faults, 3)}")
            return False
        for text in faults:
            warn(f"{text}, so it is left out")
        if missing := [name for name, reason in own.items() if not reason]:
            warn(f"there is no output for job {listed(missing, 50)}; one that comes later will still be used")
        return True

    def _measure(self) -> None:
        latest = self._rounds[-1]
        images = [atoms for atoms in self.ledger.labelled() if atoms.info["round"] == len(self._rounds)]
        if wild := [str(atoms.info["job"]) for atoms in images if is_wild(atoms)]:
            self.say(f"The forces of job {listed(wild)} are too large to train on")
        if self.student is None:
            return
        with warnings.catch_warnings(action="ignore"):
            images = [atoms for atoms in images if not is_wild(atoms)]
            latest["errors"] = fresh_errors(self.student, images)
            if latest["errors"] and (file := self._file(self._state["student"] - _ROUNDS_BACK)).exists():
                earlier = load(file)
                if earlier.elements == self.student.elements:
                    latest["gain"] = gain(fresh_errors(earlier, images), latest["errors"])
        if latest.get("checks"):
            self.student.save(self.ledger.private / _CHECKED)
            self._state["teachers_values"] = {}
        if own := latest["errors"].get("all"):
            cut = sum(bool(leg["fault"]) for leg in latest["legs"])
            self.say(
                f"Round {len(self._rounds)}: {latest['spent']} labels spent. Error on the fresh ones: "
                f"{1e3 * own['energy']:.1f} meV/atom and {1e3 * own['force']:.0f} meV/Å, of forces of "
                f"{1e3 * own['size']:.0f}" + f". {counted(cut, 'run')} cut short" * bool(cut)
            )
        is_first = not any(own.get("errors") for own in self._rounds[:-1])
        if self.given and is_first and (text := verdict.other_zero(latest["errors"])):
            self._state["other_zero"] = text
            warn(text)

    def _train(self, is_needed: bool = True) -> None:
        """After the last round it is not needed, since the long training follows."""
        student = self.student
        if is_needed or student is None:
            student, _ = self.retrain(is_last=False)
        self._finish_round(student)

    def _finish_round(self, student: Potential) -> None:
        if self._rounds and any(job.answer for job in self.ledger.latest_jobs()):
            self._rounds[-1]["trained"] = True
        self.adopt(student)


def posed(atoms: Atoms) -> Atoms:
    """As a teacher wants it: inside its cell, free, and with no charge left over where an atom was taken out."""
    image, axes = atoms.copy(), extended_axes(atoms)
    image.constraints = []
    if image.cell.rank == 3 and not axes.all() and not atoms.constraints:
        image.center(axis=np.flatnonzero(~axes).tolist())
    if image.info["config_type"] in ("vacancy", "properties") and axes.any() and "initial_charges" in image.arrays:
        image.arrays["initial_charges"] -= image.arrays["initial_charges"].mean()
    return image
