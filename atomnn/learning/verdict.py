"""Why a result may not be good enough."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from atomnn.errors import counted, listed
from atomnn.learning.stopping import FEWEST_FRESH
from atomnn.observables.table import Found, Row, at, rows

_POOR_FORCES, _GOOD_ANYWAY = 0.25, 0.02  # Of the RMS force, and in eV/Å
_MOST_DOUBTED = 0.05
_OTHER_ZERO = 0.2  # eV/atom
# Measurement -> the difference from the teacher that is let pass: relative, or else in the value's own unit
_TOLERANCES = {"cell": (0.015, 0), "eos": (0.15, 3), "elastic": (0.2, 8), "vacancies": (0.03, 0.05)}
_TOLERANCES |= {"migration": (0.05, 0.05), "alloy": (0.1, 2)}
_TOLERANCES |= {"surfaces": (0.1, 0.05), "phonons": (0.1, 0), "frequencies": (0.05, 40)}
_WORDS = {"cell": "lattice", "eos": "bulk modulus", "elastic": "elastic constants", "vacancies": "vacancy energies"}
_WORDS |= {"migration": "migration barriers", "surfaces": "surface energies", "phonons": "highest phonon"}

Compared = Sequence[tuple[Found, Found | None]]


def concerns(
    errors: dict[str, dict[str, float]], legs: Sequence[dict[str, Any]], properties: Compared
) -> Iterator[str]:
    """Of the final model: its errors on labels that it never saw, its own runs, and its values with the teacher's."""
    if not errors:
        yield "no label was left to test the final model with"
    elif (count := int(errors["all"]["frames"])) < FEWEST_FRESH:
        yield f"its test rests on {counted(count, 'fresh label')}, which is too few to confirm anything"
    elif poor := [
        f"{kind} frames ({1e3 * own['force']:.0f} meV/Å, where the forces are {1e3 * own['size']:.0f})"
        for kind, own in errors.items()
        if kind != "all" and own["force"] > max(_POOR_FORCES * own["size"], _GOOD_ANYWAY)
    ]:
        yield f"the error on fresh labels was large for {listed(poor)}"
    for (kind, fault), count in Counter(
        (segment["config_type"], segment["fault"]) for segment in legs if segment["fault"]
    ).items():
        coldest = min(
            segment["temperature"] for segment in legs if (segment["config_type"], segment["fault"]) == (kind, fault)
        )
        yield f"{counted(count, 'run')} of the {kind} {fault}, at {coldest:.0f} K" + " and above" * (count > 1)
    doubted, frames = (sum(segment[key] for segment in legs) for key in ("doubted", "frames"))
    if doubted > _MOST_DOUBTED * frames:
        yield f"the guard still warns of {doubted / frames:.0%} of the frames under the conditions asked for"
    for found, reference in properties:
        if differing := list(_differences(found, reference)):
            yield f"{found['formula']} differs from the teacher in its {listed(differing, 4)}"
        if failed := [name for name, text in found["problems"].items() if text.startswith("failed")]:
            yield f"the model gives no value for the {listed(failed)} of {found['formula']}"


def _pairs(found: Found, reference: Found | None) -> Iterator[tuple[str, Row, float, float | None]]:
    """Each value that is judged, after the name of its measurement and with the teacher's."""
    for row in rows(found):
        group, own = row.source.partition("/")[0], at(found, row.path)
        if group in _TOLERANCES and isinstance(own, float) and row.label != "energy":
            yield group, row, own, at(reference, row.path)


def _differences(found: Found, reference: Found | None) -> Iterator[str]:
    for group, row, own, theirs in _pairs(found, reference):
        relative, absolute = _TOLERANCES[group]
        if theirs is not None and not np.abs(own - theirs) <= max(relative * abs(theirs), absolute):
            yield f"{row.label} ({own:{row.style}} against {theirs:{row.style}} {row.unit})"


def compared(properties: Compared) -> Iterator[str]:
    """For each structure, the properties that the teacher has labelled. Of one that it has in part, those parts."""
    for found, reference in properties:
        pairs, words = list(_pairs(found, reference)), list[str]()
        for group in dict.fromkeys(pair[0] for pair in pairs):
            own = [(row.label, theirs) for name, row, _, theirs in pairs if name == group]
            labels = [label for label, theirs in own if theirs is not None]
            words += [_WORDS.get(group, group)] if len(labels) == len(own) and group != "alloy" else labels
        if words:
            yield f"the {listed(words, 12)} of {found['formula']}"


def other_zero(errors: dict[str, dict[str, float]]) -> str | None:
    """From the first fresh labels of a student that came from the user's data: whether all are off by as much."""
    own = errors.get("all")
    if own and abs(own["offset"]) > max(_OTHER_ZERO, 0.95 * own["energy"]) and own["force"] < 0.5 * own["size"]:
        return (
            f"the teacher's energies are {-own['offset']:+.2f} eV/atom from what the given data teach, as if those "
            "were from another method; leave out --data, or label its frames with this teacher"
        )
    return None
