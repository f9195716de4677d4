"""Rattled copies of frames, labelled by the mean of several models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from atomnn.engine.prediction import FIELDS, Predictor
from atomnn.geometry.frames import Frame, batches

_COPIES = 3  # Of each frame
_CHANGE = 0.6  # Of a frame's forces by the rattling, relative to their size
_PROBE, _FARTHEST = 0.01, 0.15  # Å along each axis
_ATOMS_AT_ONCE = 4096


def rattled(frames: Sequence[Frame], model: Predictor, random: np.random.Generator) -> list[Frame]:
    """Copies with stale labels. Each moves as far as its forces and stiffness suggest, so a cold one stays cold."""

    def moved(frame: Frame, distance: float) -> Frame:
        return replace(frame, positions=random.normal(frame.positions, distance))

    probes, copies = [moved(frame, _PROBE) for frame in frames], []
    for frame, before, after in zip(
        frames, *(model.predict(own, 1)[0].forces for own in (frames, probes)), strict=True
    ):
        assert before is not None and after is not None
        stiffness = max(float(np.linalg.norm(after - before)) / _PROBE, 1e-9)
        distance = min(_CHANGE * float(np.linalg.norm(before)) / stiffness, _FARTHEST)
        copies += [moved(frame, distance * random.uniform(0.5, 1.5)) for _ in range(_COPIES)]
    return copies


def unknown(frames: Sequence[Frame], model: Predictor) -> list[int]:
    """The places of the frames in which the guard finds an unknown atom."""
    found, first = [], 0
    for batch in batches(frames, _ATOMS_AT_ONCE, len):
        outcome = model.on_frames(batch, 1)
        found += (first + np.unique(outcome.starts.searchsorted(outcome.unknown, "right") - 1)).tolist()
        first += len(batch)
    return found


def relabelled(frames: Sequence[Frame], models: Sequence[Predictor]) -> list[Frame]:
    """With the models' mean in place of each label that a frame has."""
    predictions = [model.predict(frames, 1)[0] for model in models]

    def labels(k: int) -> dict[str, Any]:
        means = {}
        for label, name in FIELDS.values():
            if (old := getattr(frames[k], label)) is not None:
                means[label] = np.mean([getattr(p, name)[k] for p in predictions], 0).reshape(np.shape(old))[()]
        return means

    return [replace(frame, **labels(k)) for k, frame in enumerate(frames)]
