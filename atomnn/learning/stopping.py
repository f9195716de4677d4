"""What fresh labels say of the student that has not seen them, and whether more of them would help."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms

from atomnn.evaluation import Comparison
from atomnn.options import Learning
from atomnn.potential import Potential
from atomnn.reading import Reader

_LEAST_GAIN = 0.12  # Of the error, over two rounds
_FEWEST_ROUNDS = 5
UNEXPLORED = "seed", "properties"  # Kinds of frame that say nothing of the error in a simulation

Round = dict[str, Any]


def compared(student: Potential, images: Sequence[Atoms]) -> Comparison:
    """The guard is not asked, since these frames were picked for being new."""
    frames = Reader().labelled_frames(images)
    return Comparison.of(frames, student.predictor().predict(frames, 1)[0])


def fresh_errors(student: Potential, images: Sequence[Atoms]) -> dict[str, dict[str, float]]:
    """By kind, and for "all": the RMSE of energy and force, the RMS force, the mean error of energy, and the count."""
    if not (images := [atoms for atoms in images if atoms.info["config_type"] not in UNEXPLORED]):
        return {}
    comparison, kinds = compared(student, images), np.array([atoms.info["config_type"] for atoms in images])
    offsets, found = np.array([value[0] - label[0] for _, label, value in comparison.values(0)]), {}
    for kind in ("all", *dict.fromkeys(kinds.tolist())):
        chosen = np.flatnonzero((kinds == kind) | (kind == "all"))
        errors, forces = comparison.errors(chosen), np.vstack([images[k].get_forces() for k in chosen])
        found[kind] = {"energy": errors.energy_rmse or 0.0, "force": errors.force_rmse or 0.0, "frames": len(chosen)}
        found[kind] |= {"size": float(np.sqrt(np.mean(forces**2))), "offset": float(offsets[chosen].mean())}
    return found


def gain(earlier: Round, later: Round) -> float:
    """The share by which the force error fell, kind by kind, so that another mix of kinds is not taken for a gain."""
    kinds = [kind for kind in later["errors"] if kind != "all" and kind in earlier["errors"]]
    ratios = [np.log(later["errors"][kind]["force"] / earlier["errors"][kind]["force"]) for kind in kinds]
    weights = [min(own["errors"][kind]["frames"] for own in (earlier, later)) for kind in kinds]
    return 1 - float(np.exp(np.average(ratios, weights=weights))) if kinds else 1.0


def reason_to_stop(rounds: Sequence[Round], options: Learning) -> str | None:
    """`rounds` are those since the settings last changed."""
    measured = [own for own in rounds if own.get("errors")]
    if not measured:
        return None
    is_stable = not any(leg["fault"] for leg in measured[-1]["legs"])
    if is_stable and len(measured) > 1 and measured[-1]["errors"]["all"]["force"] < options.tolerance:
        return f"the force error on fresh labels is below the tolerance of {1e3 * options.tolerance:g} meV/Å"
    back = 2 if is_stable else 3  # A student that still fails gets a round more.
    if len(measured) >= _FEWEST_ROUNDS and gain(measured[-1 - back], measured[-1]) < _LEAST_GAIN:
        return f"more labels would not help: the force error fell by less than {_LEAST_GAIN:.0%} in {back} rounds"
    return None
