"""A trained model: predicting with it, saving it and loading it."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from atomnn import storage
from atomnn.checks import integer
from atomnn.coverage import Coverage
from atomnn.derivatives import Evaluation
from atomnn.environments import Environments, FrameArrays
from atomnn.errors import AtomnnWarning, ExtrapolationWarning, InputError
from atomnn.files import PathLike
from atomnn.frames import Frame
from atomnn.model import Architecture, Model
from atomnn.network import EnergyNetwork
from atomnn.reading import Data, unlabelled_frames
from atomnn.runtime import default_max_atoms, keeping_random_state, resolve_device, resolve_dtype

UNITS = {"energy": "eV", "length": "Å", "force": "eV/Å", "stress": "eV/Å³"}
_MOST_WARNINGS = 5


@dataclass(frozen=True)
class Prediction:
    """One entry for each frame, as float64.

    energies:      [frames] eV
    forces:        [atoms, 3] eV/Å, or None for precomputed features
    stresses:      [6] eV/Å³ in Voigt order, or None where the cell has no volume
    atom_energies: [atoms] eV
    """

    energies: np.ndarray
    forces: list[np.ndarray | None]
    stresses: list[np.ndarray | None]
    atom_energies: list[np.ndarray]


class Potential:
    """What `atomnn.train` and `atomnn.load` return. `record` holds the settings and the errors of its training."""

    def __init__(self, model: Model, coverage: Coverage, record: dict[str, Any]) -> None:
        self._model, self._coverage, self.record = model, coverage, record

    @property
    def elements(self) -> tuple[str, ...]:
        """The chemical symbols that it knows."""
        return self.network.elements

    @property
    def cutoff(self) -> float | None:
        """The radius of an atom's environment in Å, or None for a model of precomputed features."""
        return self._model.descriptor.cutoff

    @property
    def network(self) -> EnergyNetwork:
        """The element networks, which take standardised features."""
        return self._model.network

    @torch.inference_mode(False)
    def to(self, device: str | torch.device | None = None, dtype: Any = None) -> "Potential":
        """A copy on another device, or in float32 or float64."""
        model = copy.deepcopy(self._model)
        if dtype is not None:
            model.set_precision(resolve_dtype(dtype))
        if device is not None:
            model.to(resolve_device(device))
        return Potential(model, self._coverage, self.record)

    def predict(self, images: Data, *, max_atoms: int | None = None) -> Prediction:
        """Energies, forces and stresses of Atoms or files, or energies of precomputed features.

        `max_atoms` bounds the atoms that are worked on at once.
        """
        return self._predict(unlabelled_frames(images), max_atoms)

    def _predict(
        self,
        frames: Iterable[Frame],
        max_atoms: int | None = None,
        on_gap: Callable[[Frame, str], None] | None = None,
    ) -> Prediction:
        """`on_gap` hears of what the training data do not cover, in place of the usual warnings."""
        model = self._model
        max_atoms = default_max_atoms(model.device) if max_atoms is None else integer(1)("max_atoms", max_atoms)
        gaps: dict[str, Frame] = {}
        energies: list[float] = []
        result = Prediction(np.empty(0), [], [], [])
        for batch in self._batches(frames, max_atoms):
            with torch.inference_mode(False):
                atoms = Environments.join([arrays for _, arrays in batch], len(self.elements), model.device)
                evaluation = Evaluation(model, atoms, max_atoms, with_forces=self.cutoff is not None)
            totals, forces, virials = (tensor.cpu().numpy() for tensor in vars(evaluation.response).values())
            atom_energies = evaluation.atom_energies.cpu().numpy()
            stop = 0
            for k, (frame, arrays) in enumerate(batch):
                own = slice(stop, stop := stop + len(frame))
                if not np.isfinite(totals[k] + forces[own].sum()):
                    raise InputError(
                        f"{frame.name}: the prediction is not finite; it is too far from the training data"
                    )
                energies.append(totals[k])
                result.atom_energies.append(atom_energies[own])
                result.forces.append(None if self.cutoff is None else forces[own])
                result.stresses.append(virials[k] / volume if (volume := frame.volume) else None)
                for text in self._coverage.gaps(arrays, model.architecture):
                    gaps.setdefault(text, frame)
        _report(gaps, on_gap)
        return replace(result, energies=np.array(energies))

    def _batches(self, frames: Iterable[Frame], max_atoms: int) -> Iterator[list[tuple[Frame, FrameArrays]]]:
        batch: list[tuple[Frame, FrameArrays]] = []
        n_atoms = 0
        for frame in frames:
            if batch and n_atoms + len(frame) > max_atoms:
                yield batch
                batch, n_atoms = [], 0
            batch.append((frame, self._model.prepare(frame)))
            n_atoms += len(frame)
        if batch:
            yield batch

    def describe(self) -> dict[str, Any]:
        """The header of its file: units, architecture, and the settings and errors of its training."""
        architecture = asdict(self._model.architecture)
        return {"units": UNITS, "architecture": architecture, "encoder": self._model.encoder is not None, **self.record}

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, atomically."""
        coverage = {name: torch.from_numpy(array) for name, array in vars(self._coverage).items()}
        tensors = storage.prefixed("model", self._model.state_dict()) | storage.prefixed("coverage", coverage)
        storage.write(path, "model", self.describe(), tensors)


def _report(gaps: dict[str, Frame], on_gap: Callable[[Frame, str], None] | None) -> None:
    for count, (text, frame) in enumerate(gaps.items()):
        if on_gap is not None:
            on_gap(frame, text)
        elif count < _MOST_WARNINGS:
            last = count == _MOST_WARNINGS - 1 and len(gaps) > _MOST_WARNINGS
            more = f" (and {len(gaps) - _MOST_WARNINGS} more warnings like these)" if last else ""
            warnings.warn(f"{frame.name}: {text}{more}", ExtrapolationWarning, stacklevel=4)


@torch.inference_mode(False)  # Forces need weights that autograd can use.
def load(path: PathLike, device: str | torch.device = "cpu", *, encoder: nn.Module | None = None) -> Potential:
    """Open a model file. One that was trained with an encoder needs a module of the same shape, to fill."""
    header, tensors = storage.read(path, "model")
    target = resolve_device(device)
    if header.get("encoder", False) != (encoder is not None):
        need = "load it in Python, with encoder=" if encoder is None else "leave out encoder="
        raise InputError(f"{path} was trained {'with' if encoder is None else 'without'} an encoder; {need}")
    try:
        with keeping_random_state(torch.device("cpu")):
            model = Model(Architecture(**header["architecture"]), encoder)
        model.load_state_dict(storage.section("model", tensors))
        coverage = Coverage(**{name: array.numpy() for name, array in storage.section("coverage", tensors).items()})
        record = {name: header[name] for name in ("settings", "training", "errors")}
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        what = "its header" if encoder is None else "this encoder"
        raise InputError(f"{path}: its weights do not fit {what}: {' '.join(str(error).split())}") from error
    done, planned = record["training"]["epochs_done"], record["settings"]["epochs"]
    if done < planned:
        message = f"{path} is from an unfinished run, {done} epochs of {planned}; --resume completes it"
        warnings.warn(message, AtomnnWarning, stacklevel=2)
    return Potential(model.to(target).eval(), coverage, record)
