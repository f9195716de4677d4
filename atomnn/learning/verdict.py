"""Why a result may not be good enough."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from atomnn.errors import counted, listed
from atomnn.learning.stopping import FEWEST_FRESH, Round
from atomnn.observables.table import Found, at, rows

_POOR_FORCES, _GOOD_ANYWAY = 0.25, 0.02  # Of the RMS force, and in eV/Å
_MOST_DOUBTED = 0.05
_OTHER_ZERO = 0.2  # eV/atom
# Measurement -> the difference from the teacher that is let pass: relative, or else in the value's own unit
_TOLERANCES = {"cell": (0.015, 0), "eos": (0.15, 3), "elastic": (0.2, 8), "vacancies": (0.1, 0.15)}
_TOLERANCES |= {"surfaces": (0.1, 0.05), "phonons": (0.1, 0), "frequencies": (0.05, 40)}


def concerns(
    rounds: Sequence[Round], legs: Sequence[dict[str, Any]], properties: Sequence[tuple[Found, Found | None]]
) -> Iterator[str]:
    """`legs` are the final model's own runs, and `properties` its values with the teacher's."""
    measured = [own["errors"] for own in rounds if own.get("errors")]
    if not measured:
        yield "no label was left to measure the model with"
    elif (count := measured[-1]["all"]["frames"]) < FEWEST_FRESH:
        yield f"the last error rests on {counted(count, 'fresh label')}, which is too few to confirm anything"
    elif poor := [
        f"{kind} frames ({1e3 * own['force']:.0f} meV/Å, where the forces are {1e3 * own['size']:.0f})"
        for kind, own in measured[-1].items()
        if kind != "all" and own["force"] > max(_POOR_FORCES * own["size"], _GOOD_ANYWAY)
    ]:
        yield f"the last error on fresh labels was large for {listed(poor)}"
    for (kind, fault), count in Counter((leg["config_type"], leg["fault"]) for leg in legs if leg["fault"]).items():
        coldest = min(leg["temperature"] for leg in legs if (leg["config_type"], leg["fault"]) == (kind, fault))
        yield f"{counted(count, 'run')} of the {kind} {fault}, at {coldest:.0f} K" + " and above" * (count > 1)
    doubted, frames = (sum(leg[key] for leg in legs) for key in ("doubted", "frames"))
    if doubted > _MOST_DOUBTED * frames:
        yield f"the guard still warns of {doubted / frames:.0%} of the frames under the conditions asked for"
    for found, reference in properties:
        if differing := list(_differences(found, reference)):
            yield f"{found['formula']} differs from the teacher in its {listed(differing, 4)}"
        if failed := [name for name, text in found["problems"].items() if text.startswith("failed")]:
            yield f"the model gives no value for the {listed(failed)} of {found['formula']}"


def _differences(found: Found, reference: Found | None) -> Iterator[str]:
    for row in rows(found):
        own, theirs = at(found, row.path), at(reference, row.path)
        tolerances = _TOLERANCES.get(row.source.partition("/")[0])
        if not (tolerances and isinstance(own, float) and isinstance(theirs, float)) or row.label == "energy":
            continue
        if not np.abs(own - theirs) <= max(tolerances[0] * abs(theirs), tolerances[1]):
            yield f"{row.label} ({own:{row.style}} against {theirs:{row.style}} {row.unit})"


def other_zero(errors: dict[str, dict[str, float]]) -> str | None:
    """From the first fresh labels of a student that came from the user's data: whether all are off by as much."""
    own = errors.get("all")
    if own and abs(own["offset"]) > max(_OTHER_ZERO, 0.95 * own["energy"]) and own["force"] < 0.5 * own["size"]:
        return (
            f"the teacher's energies are {-own['offset']:+.2f} eV/atom from what the given data teach, as if those "
            "were from another method; leave out --data, or label its frames with this teacher"
        )
    return None
