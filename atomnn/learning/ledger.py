"""The output folder as the memory of a run, so that one that is killed at any moment loses no label.

state.json          the settings, every job's structure, what each round found, and which labels are set aside
jobs/0001/          the teacher's files, and answer.json once it has answered
.student/           the latest models, and the frames of `data` and `from_`
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from atomnn.base.files import make_folder, replacing
from atomnn.errors import InputError
from atomnn.learning import constraints
from atomnn.reading.writing import write_frames
from atomnn.teachers import Labels

VERSION = 2
ANSWER = "answer.json"
RESULTS = "model.safetensors", "labels.xyz", "set_aside.xyz", "job.log", "report.html"
_ARRAYS = "numbers", "positions", "masses", "initial_magmoms", "initial_charges"


def as_plain(atoms: Atoms) -> dict[str, Any]:
    """For JSON, which keeps every bit of a float."""
    arrays = {name: atoms.arrays[name].tolist() for name in _ARRAYS if name in atoms.arrays}
    info = {key: np.asarray(value).tolist() for key, value in atoms.info.items()}
    entry = {"arrays": arrays, "cell": atoms.cell.array.tolist(), "pbc": atoms.pbc.tolist(), "info": info}
    return entry | ({"constraints": constraints.as_plain(atoms)} if atoms.constraints else {})


def from_plain(entry: dict[str, Any]) -> Atoms:
    atoms = Atoms(entry["arrays"]["numbers"], cell=entry["cell"], pbc=entry["pbc"], info=entry["info"])
    atoms.arrays |= {name: np.array(values) for name, values in entry["arrays"].items()}
    atoms.constraints = constraints.from_plain(entry.get("constraints", []))
    return atoms


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value), encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot read it: {error}") from error


def write_answer(folder: Path, answer: Labels | str) -> None:
    """Labels, or why there are none."""
    entry: dict[str, Any] = {"failure": answer}
    if isinstance(answer, Labels):
        entry = {name: np.asarray(value).tolist() for name, value in answer._asdict().items()}
    write_json(folder / ANSWER, entry)


def read_answer(folder: Path) -> Labels | str | None:
    if not (folder / ANSWER).exists():
        return None
    entry = read_json(folder / ANSWER)
    if entry.get("failure"):
        return entry["failure"]
    optional = (entry.get(name) and np.array(entry[name]) for name in Labels._fields[2:])
    return Labels(entry["energy"], np.array(entry["forces"]), *optional)


@dataclass
class Calculation:
    """One call of the teacher. `atoms.info` has its number, round and kind. `answer` is None while it is open."""

    atoms: Atoms
    folder: Path
    answer: Labels | str | None = None

    @property
    def name(self) -> str:
        return self.folder.name

    def recall(self) -> None:
        """Take the answer from its folder, if one is there."""
        self.answer = read_answer(self.folder)

    def record(self, answer: Labels | str) -> None:
        write_answer(self.folder, answer)
        self.answer = answer

    def reopen(self) -> None:
        (self.folder / ANSWER).unlink(missing_ok=True)
        self.answer = None

    def labelled(self) -> Atoms:
        assert isinstance(self.answer, Labels)
        image = self.atoms.copy()
        image.calc = SinglePointCalculator(image, **self.answer._asdict())
        return image


class Ledger:
    """`state` is written only by `save`, and an answer as soon as it comes."""

    def __init__(self, folder: Path, resume: bool) -> None:
        self.folder = folder.absolute()  # A teacher may change the working directory.
        self.private, self._file = self.folder / ".student", self.folder / "state.json"
        self.state: dict[str, Any] = {"format_version": VERSION, "jobs": [], "rounds": []}
        if self._file.exists():
            if not resume:
                raise InputError(f"{folder} holds an earlier run; go on with --resume, or choose another folder")
            self.state = read_json(self._file)
            if not isinstance(self.state, dict) or self.state.get("format_version") not in range(1, VERSION + 1):
                raise InputError(f"{self._file} is not from this release of atomnn learn or an earlier one")
        elif there := [name for name in (*RESULTS, "jobs") if (folder / name).exists()]:
            raise InputError(f"{folder / there[0]} is not from atomnn learn, and would be lost; choose another folder")
        self.state = {"judged": {}, "unproven": []} | self.state | {"format_version": VERSION}  # Version 1 judged none.
        self.jobs = [self._job(from_plain(entry)) for entry in self.state["jobs"]]
        for job in self.jobs:
            job.recall()

    def _job(self, atoms: Atoms) -> Calculation:
        return Calculation(atoms, self.folder / "jobs" / f"{atoms.info['job']:04}")

    def add_round(self, structures: list[Atoms], **facts: Any) -> None:
        """Its jobs are on disk before any is started."""
        for atoms in structures:
            atoms.info |= {"job": len(self.jobs) + 1, "round": len(self.state["rounds"]) + 1}
            self.state["jobs"].append(as_plain(atoms))
            self.jobs.append(self._job(from_plain(self.state["jobs"][-1])))
        self.state["rounds"].append({"spent": len(self.jobs), "trained": False, **facts})
        self.save()

    def revise(self, job: Calculation, labels: Labels) -> None:
        """Take a label at any time, even in place of one that a finished model has learnt."""
        if self.state["finished"] or job.name in self.state["judged"]:
            self.state["finished"] = False
            self.state["judged"].pop(job.name, None)
            self.save()
        job.record(labels)

    def save(self) -> None:
        write_json(self._file, self.state)

    def latest_jobs(self) -> list[Calculation]:
        return [job for job in self.jobs if job.atoms.info["round"] == len(self.state["rounds"])]

    @property
    def set_aside(self) -> dict[str, str]:
        """By the name of each job whose label is not believed, the reason."""
        return {name: reason for name, reason in self.state["judged"].items() if reason}

    def answered(self) -> list[Calculation]:
        return [job for job in self.jobs if isinstance(job.answer, Labels)]

    def labelled(self) -> list[Atoms]:
        """Without those that are set aside."""
        return [job.labelled() for job in self.answered() if not self.state["judged"].get(job.name)]

    def write_frames(self, path: Path, images: list[Atoms]) -> None:
        make_folder(path.parent)
        with replacing(path) as temporary:
            write_frames(temporary, images)
