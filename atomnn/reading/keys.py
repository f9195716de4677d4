"""Under which keys a frame keeps its labels."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ase import Atoms

from atomnn.options import Reading

NAME = "atomnn_name"  # In the `info` of Atoms that the package itself hands to a reader: what messages call them
PREDICTED = "atomnn_predicted"
_WORDS = {"energy": "(?:free_)?energy", "forces": "forces?", "stress": "stress", "virial": "virials?"}
_REFERENCE = "ref|reference|dft|qm|true|target|total"
_NOT_LABELS = re.compile(r"kinetic|fermi|cut_?off|tol|uncertainty|error|_std|_var|max|atom|weight|unit")
_UNIT = re.compile(r"(.+?)[-_ ]?units?", re.IGNORECASE)
_LENGTH = re.compile(r"length|distance|lattice|pos(itions?)?|coord(inate)?s?", re.IGNORECASE)
_WEIGHT = re.compile(r"(?:config_)?(?:(.+)_)?weight", re.IGNORECASE)


def entries(atoms: Atoms) -> dict[str, list[Any]]:
    """Every value by its key. A calculator and `info` may each have one under the same."""
    found: dict[str, list[Any]] = {}
    for table in (getattr(atoms.calc, "results", {}), atoms.info, atoms.arrays):
        for key, value in table.items():
            if value is not None:
                found.setdefault(str(key), []).append(value)
    return found


@lru_cache(1024)
def usual_label(key: str) -> str | None:
    """The label that a key such as Energy, REF_forces or dft_virial names."""
    return next((label for label, word in _WORDS.items() if is_spelling(key, word)), None)


def is_spelling(key: str, word: str) -> bool:
    """Whether a key is this pattern, perhaps marked as a reference value."""
    return bool(re.fullmatch(rf"(({_REFERENCE})_?)?({word})(_({_REFERENCE}))?", key, re.IGNORECASE))


def chosen_keys(options: Reading) -> dict[str, str | None]:
    """label -> the key that the user has named"""
    return {label: getattr(options, f"{label}_key") for label in _WORDS}


def candidates(keys: list[str], options: Reading) -> Iterator[tuple[str, str]]:
    """Each label with a key that may hold it. A key for stress or for the virial settles both."""
    chosen = chosen_keys(options)
    lower = {key.lower() for key in keys}
    for label, wanted in chosen.items():
        if wanted is not None:
            spellings = [wanted] if wanted in keys else [key for key in keys if key.lower() == wanted.lower()]
            yield from ((label, key) for key in spellings)
        elif label in ("energy", "forces") or not (chosen["stress"] or chosen["virial"]):
            for key in keys:
                # With smearing, the forces are the gradient of the free energy.
                outranked = label == "energy" and key.lower().replace("energy", "free_energy") in lower
                if usual_label(key) == label and not outranked and key not in chosen.values():
                    yield label, key


@lru_cache(1024)
def resembles(key: str) -> str | None:
    """The label that a key such as gap_energy may hold, though it is as likely another model's prediction."""
    for label, word in _WORDS.items():
        if re.search(rf"(^|[\W_]){word}($|[\W_])", key.lower()) and not _NOT_LABELS.search(key.lower()):
            return label
    return None


@lru_cache(1024)
def unit_of(key: str) -> str | None:
    """What a key such as energy-unit or REF_forces_units states the unit of: "length", or a key in lower case."""
    match = _UNIT.fullmatch(key)
    return match and ("length" if _LENGTH.fullmatch(match[1]) else match[1].lower())


@lru_cache(1024)
def weight_of(key: str) -> str | None:
    """What a key such as config_energy_weight weighs: a label, or the whole "frame"."""
    match = _WEIGHT.fullmatch(key)
    return match and (usual_label(match[1].replace("virials", "virial")) if match[1] else "frame")


def matters(key: str) -> bool:
    """Whether its value may change what training sees."""
    is_geometry = key.lower() in ("lattice", "pbc", "properties")
    return is_geometry or any(check(key) for check in (usual_label, resembles, unit_of, weight_of))
