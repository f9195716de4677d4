"""The checks of the data on each reference set: what they say of it as it is, and which planted faults they find."""

import time
import warnings
from dataclasses import replace

from common import data, size

from atomnn.errors import recording_warnings
from atomnn.inspection import check
from atomnn.reading import Reader

SETS = ("si", "mo", "li", "cu", "pbte", "ethanol", "3bpa", "limonitio", "dimers", "mixed85")
# name -> the factors on energy, forces and stress, and the word that the warning starts with
FAULTS = {
    "gradients": (1, -1, 1, ": the forces"),
    "energy in kcal/mol": (23.06, 1, 1, ": the forces"),
    "all in kcal/mol": (23.06, 23.06, 23.06, ": the forces"),
    "forces in Ha/Bohr": (1, 1 / 51.42, 1, ": the forces"),
    "flipped virial": (1, 1, -1, ": the stress"),
    "GPa": (1, 1, 160.2, ": the stress"),
    "kbar": (1, 1, -1602, ": the stress"),
}


def said(parts):
    with recording_warnings() as messages, warnings.catch_warnings(action="ignore"):
        check(parts)
    return messages


def scaled(frame, *factors):
    labels = {name: getattr(frame, name) for name in ("energy", "forces", "stress")}
    return replace(frame, **{k: v * f for (k, v), f in zip(labels.items(), factors, strict=True) if v is not None})


for name in size(SETS, SETS[:1]):
    parts = {part: Reader().labelled_frames(path) for part in ("train", "test") if (path := data(name, part)).exists()}
    start = time.process_time()
    messages = said(parts)
    print(f"{name}, checked in {time.process_time() - start:.1f} s", *messages, sep="\n  warning: ")
    found = {
        fault: any(
            words in text for text in set(said({"": [scaled(f, *factors) for f in parts["train"]]})) - {*messages}
        )
        for fault, (*factors, words) in FAULTS.items()
        if "stress" not in words or parts["train"][0].stress is not None
    }
    print(f"  found {sum(found.values())} of {len(found)} faults", *(k for k in found if not found[k]), sep="; missed ")
