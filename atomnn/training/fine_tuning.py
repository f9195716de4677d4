"""Starting from a trained model: what it hands down, and how it meets new elements and another zero of energy."""

import hashlib
import os
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from ase.data import atomic_numbers
from torch import nn

from atomnn.errors import InputError, listed, warn
from atomnn.model.energy import Model
from atomnn.options import Options
from atomnn.potential import Potential, load
from atomnn.safeguards import Safeguards
from atomnn.safeguards.coverage import Coverage
from atomnn.safeguards.floor import Floor
from atomnn.training.charges import inherit_charges
from atomnn.training.data import TrainingData
from atomnn.training.dataset import Dataset
from atomnn.training.feature_ranges import FeatureRanges
from atomnn.training.passes import totals_of
from atomnn.training.reference_energies import find_shifts, own_error, size_per_atom


class BaseModel:
    """The model of `Options.init`. It is left unchanged."""

    def __init__(self, options: Options, encoder: nn.Module | None) -> None:
        init, self._old_zero_holds = options.init, True
        if isinstance(init, str | os.PathLike):
            replaced = options.output / "model.safetensors" if options.output else None
            self._potential = load(init, encoder=encoder)
            if replaced and replaced.exists() and replaced.samefile(init):
                raise InputError(f"{init} is the model to start from, and would be lost; choose another output folder")
        elif isinstance(init, Potential):
            self._potential = init
            if (init.model.encoder is None) != (encoder is None):
                raise InputError("give encoder= if, and only if, the model to start from was trained with one")
        else:
            raise InputError(f"init must be a model file or a Potential, got {type(init).__name__}")
        self._old, digest = self._potential.model, hashlib.sha256()
        for _, tensor in sorted(self._old.state_dict().items()):
            digest.update(tensor.cpu().numpy().tobytes())
        self.name = f"the weights with checksum {digest.hexdigest()[:16]}"

    def options(self, options: Options, given: dict[str, Any]) -> Options:
        """With the old architecture. What the user has `given` must not contradict it."""
        old = self._old.architecture
        kept: dict[str, Any] = {name: getattr(old, name) for name in ("hidden", "activation", "group_norm")}
        kept["electrostatics"] = old.electrostatics is not None
        kept["preset"] = self._potential.record["settings"]["preset"]
        if self._potential.cutoff is not None:
            kept |= {"descriptor": old.descriptor, "cutoff": self._potential.cutoff}
        asked = {name: getattr(options, name) for name in kept if name in given} | (options.descriptor_settings or {})
        for name, value in asked.items():
            if value != (before := (kept | old.descriptor_settings).get(name)):
                raise InputError(f"{name} is {value}, but the model to start from has {before}; leave it out")
        if self._potential.cutoff is not None:
            kept["descriptor_settings"] = old.descriptor_settings
        return replace(options, **kept, dtype=given.get("dtype", old.dtype))

    def widen(self, data: TrainingData, trains: bool) -> TrainingData:
        """With the old elements and states too, and the old lone energies where the data has none."""
        old, features = self._old.architecture, data.training[0].features
        if (features is None) != (self._potential.cutoff is not None):
            wanted = "precomputed features" if features is None else "structures"
            raise InputError(f"the model to start from takes {wanted}")
        if features is not None and features.shape[1] != (width := self._old.descriptor.n_features):
            raise InputError(f"the model to start from takes {width} features per atom, got {features.shape[1]}")
        elements = sorted({*old.elements, *data.elements}, key=atomic_numbers.__getitem__)
        self._places = np.array([elements.index(symbol) for symbol in old.elements])
        self._unmeasured = sorted(old.isolated_energies.keys() - data.isolated_energies.keys())
        isolated = dict(sorted((old.isolated_energies | data.isolated_energies).items()))
        states = before.updated(data.states) if (before := self._potential.states) and data.states else data.states
        states = states if trains else before
        return replace(data, elements=elements, isolated_energies=isolated, states=states, inputs=old.inputs)

    @torch.no_grad()
    def transfer_weights(self, model: Model, dataset: Dataset, options: Options) -> None:
        """Overwrite a calibrated model's weights with the old ones, and move them to the new data's zero."""
        old, coverage, max_atoms = self._old, self._potential.safeguards.coverage, options.max_atoms or 1
        if model.electrostatics:
            inherit_charges(model, old, self._places, options)
        model.architecture = replace(model.architecture, lone_count=old.architecture.lone_count)
        # An element that was only ever an isolated atom has no trained weights.
        rows = np.flatnonzero(coverage.met.any(1) | coverage.alone)
        model.descriptor.inherit(old.descriptor, torch.from_numpy(rows), torch.from_numpy(self._places[rows]))
        if model.encoder is not None and old.encoder is not None:
            try:
                model.encoder.load_state_dict(old.encoder.state_dict())
            except RuntimeError as error:
                raise InputError(f"the encoder differs from that of the model to start from: {error}") from error
        for symbol in (old.network.elements[row] for row in rows):
            model.network.linears[symbol].load_state_dict(old.network.linears[symbol].state_dict())
            for name in (f"slope_{symbol}", f"intercept_{symbol}"):
                getattr(model.network, name).copy_(getattr(old.network, name))
        self._is_new = ~np.isin(range(len(model.network.elements)), self._places[rows])

        if len(frames := dataset.with_energy):
            model.eval()
            errors = [np.empty(0)]
            for batch in dataset.batches(frames, max_atoms):
                predicted = totals_of(model, dataset, batch, max_atoms, with_forces=False)["energy"]
                errors.append((batch.labels["energy"].values - predicted)[:, 0].cpu().numpy())
            found, gathered = dataset.world.gather(dataset.share(frames), np.concatenate(errors))
            self._move_zero(model, dataset, gathered[found.argsort()])
        if model.descriptor.cutoff:
            fitted = np.flatnonzero(dataset.weights > 0)
            self._floor_before = FeatureRanges(model.eval(), dataset, fitted, max_atoms).floor()

    def _move_zero(self, model: Model, dataset: Dataset, errors: np.ndarray) -> None:
        compositions, elements = dataset.compositions[dataset.with_energy], model.network.elements
        shifts, old = find_shifts(compositions, errors, self._is_new), ~compositions[:, self._is_new].any(1)
        if (size := size_per_atom(compositions[old], shifts)) > 0:
            frames = [dataset.frames[k] for k in dataset.with_energy[old]]
            tolerance, is_settled = own_error(self._potential, frames, errors[old])
            shifts = find_shifts(compositions, errors, self._is_new, tolerance)
            if size <= tolerance and not is_settled:
                warn(
                    f"the model to start from is off by {size:.2f} eV/atom on these frames. They are unlike its "
                    "training data, so the difference is treated as its error, and not as another zero of energy. If "
                    "your labels do have another zero, as from other DFT settings, shift their energies, or add some "
                    "frames that are like its training data"
                )
        for symbol, shift in zip(elements, shifts, strict=True):
            getattr(model.network, f"intercept_{symbol}").add_(shift)
        # Only frames of the old elements alone can show that the zero is the same.
        self._old_zero_holds = not (compositions[:, self._is_new].any(1).all() or shifts[~self._is_new].any())
        moved = {s: float(shift) for s, shift in zip(elements, shifts * ~self._is_new, strict=True) if shift}
        if not moved:
            return
        lone, guessed = dict(model.architecture.isolated_energies), [s for s in moved if s in self._unmeasured]
        for symbol in guessed:
            lone[symbol] += moved[symbol]
            model.lone_energies[elements.index(symbol)] = lone[symbol]
        model.architecture = replace(model.architecture, isolated_energies=lone)
        text = (
            "the labels seem to have another zero of energy than the model to start from, so the model's energy per "
            f"atom has moved by {listed([f'{shift:+.3f} eV for {symbol}' for symbol, shift in moved.items()], 10)}. "
            "If both were computed with the same settings, this shift is wrong; to prevent it, add some frames that "
            "are like the old model's training data"
        )
        if guessed:
            text += (
                f". The energy of a lone {listed(guessed)} has moved by the same amount; to set it yourself, give "
                "isolated_energies"
            )
        warn(text)

    def what_is_known(self, now: dict[str, bool]) -> dict[str, bool]:
        """Of the electrostatics, from the new data or the old."""
        return {
            name: known or self._potential.record["training"]["electrostatics"][name] for name, known in now.items()
        }

    def _widened(self, array: np.ndarray, filling: float) -> np.ndarray:
        """An array over the old elements on every axis, over all of them."""
        wide = np.full((len(self._is_new),) * array.ndim, filling, array.dtype)
        wide[np.ix_(*[self._places] * array.ndim)] = array
        return wide

    def coverage(self, new: Coverage, trained: bool) -> Coverage:
        """What the old model's data held, and with it the new data's once that is `trained` on."""
        old, size = self._potential.safeguards.coverage, len(new.alone)

        fixed = np.eye(size) - new.unfixed
        if self._old_zero_holds:
            fixed = fixed + self._widened(np.eye(len(old.alone)) - old.unfixed, 0)
        weights, axes = np.linalg.eigh(fixed)
        unfixed = axes[:, weights < 1e-9] @ axes[:, weights < 1e-9].T
        met, alone = self._widened(old.met, False), self._widened(old.alone, False)
        shortest, fewest = self._widened(old.shortest, np.inf), self._widened(old.fewest, np.inf)
        if not trained:
            return Coverage(unfixed, met, alone, shortest, old.crowding, fewest)
        closest = np.minimum(shortest, new.shortest), np.array(max(old.crowding, new.crowding))
        return Coverage(unfixed, met | new.met, alone | new.alone, *closest, np.minimum(fewest, new.fewest))

    def _floor(self, new: Floor, data: Coverage) -> Floor:
        """Below the energies of the old data too, which may not be at hand.

        If the new data reaches as far as the old, it shows where those energies are now. If not, they may have moved
        about as far as the new data's have, so the floor gives way by twice that.
        """
        old, before, places = self._potential.safeguards, self._floor_before, self._places
        reaches = (data.shortest[np.ix_(places, places)] <= 1.001 * old.coverage.shortest).all(1)
        reaches &= data.fewest[places] <= 1.001 * old.coverage.fewest
        with np.errstate(invalid="ignore"):  # An element may be absent, and have no floor.
            drift = np.nan_to_num(np.abs(new.start - before.start), posinf=0) + np.abs(new.width - before.width)
        start, width, has_one = new.start.copy(), new.width.copy(), np.isfinite(old.floor.start)
        lowered = np.minimum(start[places], old.floor.start - 2 * drift[places] * ~reaches)
        start[places[has_one]] = lowered[has_one]
        width[places[has_one]] = np.maximum(width[places], old.floor.width)[has_one]
        return Floor(start, width)

    def safeguards(self, new: Safeguards, data: Coverage, state: str, untouched: np.ndarray) -> tuple[Safeguards, str]:
        """The old calibration for the [elements] whose weights are `untouched`, and what to say of the whole.

        `data` is the coverage of the new data alone.
        """
        new = replace(new, floor=self._floor(new.floor, data))
        old, rows = self._potential.safeguards, np.flatnonzero(untouched[self._places])
        old = replace(old, packing=replace(old.packing, sizes=self._widened(old.packing.sizes, 0)[self._places]))
        parts = {}
        for name in ("floor", "uncertainty", "packing", "limits"):
            arrays = {}
            for key, array in vars(getattr(new, name)).items():
                arrays[key], kept = _same_width(array, getattr(getattr(old, name), key))
                arrays[key][self._places[rows]] = kept[rows]
            parts[name] = replace(getattr(new, name), **arrays)
        before = self._potential.record["training"]["uncertainty"]
        if len(rows) == len(untouched) or (len(rows) and not before.startswith("calibrated")):
            state = before
        return replace(new, **parts), state


def _same_width(*arrays: np.ndarray) -> list[np.ndarray]:
    """Copies. Models may differ in the axes that their covariance keeps, and an axis of zeros changes nothing."""
    width = max(array.shape[-1] for array in arrays)
    return [np.pad(a, [(0, 0), (0, 0), (0, width - a.shape[2])]) if a.ndim == 3 else a.copy() for a in arrays]
