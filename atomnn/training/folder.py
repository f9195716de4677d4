"""The output folder of a run: the model, the history, the checkpoint, the report and the list of dropped frames."""

import csv
import io
import json
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch

from atomnn import storage
from atomnn.base.files import naming, replacing
from atomnn.base.process_group import Parcel
from atomnn.errors import InputError, counted, warn
from atomnn.options import Options, Reading
from atomnn.potential import Potential
from atomnn.training.data import Split
from atomnn.training.loop import Row, Trainer

_CHECKPOINT = "checkpoint.safetensors"


class Folder:
    """Nothing in the folder changes before `begin`, so that bad input loses nothing."""

    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.model, self.checkpoint = path, path / "model.safetensors", path / _CHECKPOINT
        self.dropped, self._history, self.report = path / "dropped.csv", path / "history.csv", path / "report.html"
        self._overwrite = options.overwrite
        # A run that was killed before its first checkpoint resumes by starting again.
        self._saved = (
            storage.read(self.checkpoint, "checkpoint") if options.resume and self.checkpoint.exists() else None
        )
        if self._saved is None and not options.overwrite:
            for existing in (self.model, self.checkpoint):
                if existing.exists():
                    resume = ", or --resume to go on from its checkpoint" if self.checkpoint.exists() else ""
                    missing = ", and has no checkpoint to resume from" if options.resume else ""
                    raise InputError(f"{existing} exists{missing}; give --overwrite to replace it{resume}")

    def earlier_run(self) -> dict[str, Any]:
        """The header of the checkpoint to resume from, which is empty if there is none."""
        return self._saved[0] if self._saved else {}

    def check_same_run(self, identity: dict[str, Any], split: Split) -> None:
        """Refuse to resume with other data or settings. Later checkpoints carry `identity` and `split`."""
        self._identity, self._split = identity, split
        if self._saved is None:
            return
        before = self._saved[0]["identity"]
        # A setting that is newer than the checkpoint is no difference, and the chunks change only the rounding.
        settings = json.loads(json.dumps(identity["descriptor_settings"])) | before["descriptor_settings"]
        before = before | {"descriptor_settings": settings, "max_atoms": identity["max_atoms"]}
        if changes := differences(before, {name: value for name, value in identity.items() if name in before}):
            text = "; ".join(f"{name}: was {before}, is now {now}" for name, before, now in changes)
            raise InputError(f"cannot resume from {self.checkpoint}, because the run differs. {text}")

    def take_checkpoint(self, trainer: Trainer) -> Parcel:
        """The header and the tensors to resume from, both empty if there is no checkpoint."""
        (header, tensors), self._saved = self._saved or ({}, {}), None
        if header:
            before = _described(header["hardware"], header["identity"]["max_atoms"])
            if before != (now := _described(_hardware(trainer), self._identity["max_atoms"])):
                text = f"the checkpoint is from {before}, and the run goes on with {now}"
                warn(
                    f"{text}. That changes the rounding, so the model will differ slightly from that of a run that "
                    "was never interrupted"
                )
        return header, tensors

    def begin(self, history: list[Row]) -> None:
        """Start the history file, and clear away what a killed or replaced run left."""
        for leftover in [*self.path.glob(".partial-*"), self.dropped, self.report]:
            leftover.unlink(missing_ok=True)
        if self._overwrite:  # Or `resume` would go on with the replaced run.
            self.checkpoint.unlink(missing_ok=True)
        write_table(self._history, history)

    def add_row(self, row: Row) -> None:
        """Add one epoch to the history file."""
        with naming(self._history), self._history.open("ab") as file:
            file.write(_as_csv([row.values()]))

    def save_checkpoint(self, trainer: Trainer, history: list[Row]) -> None:
        numbers, tensors = trainer.state()
        header = {
            "identity": self._identity,
            "split": asdict(self._split),
            "reading": {option.name: getattr(trainer.options, option.name) for option in fields(Reading)},
            "hardware": _hardware(trainer),
            "trainer": numbers,
            "history": history,
        }
        storage.write(self.checkpoint, "checkpoint", header, tensors)


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    """The name and both values of each entry that has changed since `before` was read from JSON."""
    return [(k, before.get(k), v) for k, v in json.loads(json.dumps(now)).items() if before.get(k) != v]


def history_of(model: Path, potential: Potential) -> list[Row]:
    """The history in the checkpoint beside a model file, if that is of the same run."""
    try:
        header, tensors = storage.read(model.with_name(_CHECKPOINT), "checkpoint")
    except InputError:
        return []
    best, weights = storage.section("best", tensors), potential.model.state_dict()
    # What follows the last epoch moves the parameters. The settings stay, and the statistics of the seed and the data.
    settings = potential.record["settings"]
    moved = dict(potential.model.named_parameters()) if settings["last_stage"] or settings["committee"] else {}
    same = best.keys() == weights.keys() and all(best[name].equal(weights[name].cpu()) for name in best.keys() - moved)
    if moved and differences(header["identity"], settings):
        return []
    return header["history"] if same else []


def write_table(path: Path, rows: list[Row]) -> None:
    """Write rows with the same keys as CSV, atomically."""
    with replacing(path) as temporary:
        temporary.write_bytes(_as_csv([rows[0].keys(), *(row.values() for row in rows)]))


def _as_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    def as_text(cell: Any) -> Any:
        # A spreadsheet would run a file name or a config_type that starts like a formula.
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(as_text, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _hardware(trainer: Trainer) -> dict[str, Any]:
    return {
        "ranks": trainer.dataset.world.size,
        "device": trainer.model.device.type,
        "threads": torch.get_num_threads(),
    }


def _described(hardware: dict[str, Any], max_atoms: int) -> str:
    ranks = f"{hardware['ranks']} ranks of " * (hardware["ranks"] > 1)
    return f"{ranks}{hardware['device']} with {counted(hardware['threads'], 'thread')}, in chunks of {max_atoms} atoms"
