"""What a calculator knows of the electric field of a long longitudinal wave, which splits LO from TO phonons."""

from typing import NamedTuple

import numpy as np
from ase import Atoms

from atomnn.inspection.topology import is_metal
from atomnn.observables.probe import BORN, Probe
from atomnn.potential import Potential

_NONE = "The phonons have no long-range term, so a polar crystal lacks its LO–TO splitting."
_LONG_CELLS = "about ten rattled cells that are thin and six cutoffs long, as `atomnn learn` does"
_LEAST_CHARGE = 1e-3  # e. Less is what rounding leaves where symmetry allows none.


class Screening(NamedTuple):
    """Only Z*/√ε∞ enters the frequencies, so it can be right where neither of the two is known.

    born:       [atoms, 3, 3] Z* of the primitive cell, or None if the phonons get no splitting
    dielectric: [3, 3] ε∞
    is_true:    whether `born` are the true Born charges
    constant:   ε∞ as a number, where it was learnt or given
    note:       what the user should know of it
    """

    born: np.ndarray | None = None
    dielectric: np.ndarray = np.eye(3)
    is_true: bool = False
    constant: float | None = None
    note: str | None = None


def screening(probe: Probe, atoms: Atoms, is_compound: bool) -> Screening:
    """From a model, or from any calculator that has ASE's Born charges and dielectric tensor."""
    calculator, model = probe.calculator, probe.model
    if model and model.electrostatics:
        found = _of_model(probe, model, atoms)
    elif {BORN, "dielectric_tensor"} <= set(getattr(calculator, "implemented_properties", ())):
        born, dielectric = (np.array(calculator.get_property(name, atoms)) for name in (BORN, "dielectric_tensor"))
        found = Screening(born, dielectric, True, float(np.trace(dielectric)) / 3)
    else:
        found = Screening(
            note=_NONE + f" The model has no electrostatics. To get them, add {_LONG_CELLS}." * bool(model)
        )
    if found.born is not None and np.abs(found.born).max() < _LEAST_CHARGE:
        return Screening()
    return found if is_compound or found.born is not None else Screening()


def _of_model(probe: Probe, model: Potential, atoms: Atoms) -> Screening:
    known = model.electrostatics or {}
    value, is_given = known["dielectric_constant"], model.record["settings"].get("dielectric_constant") is not None
    if is_metal(atoms.numbers).all() and not is_metal(Atoms(model.elements).numbers).all():
        return Screening()  # Its charges and ε∞ are those of the model's insulators.
    if len(probe.calculator.get_property("committee_energies", atoms)) > 1:
        return Screening(note=f"{_NONE} For that, give a committee as a list of models, and not as one calculator.")
    if not known["knows_long_range"]:
        other = ", or give its dielectric_constant" * known["knows_field"]
        note = f"{_NONE} The model's data do not fix it: add {_LONG_CELLS}{other}, and train again."
        return Screening(constant=value if is_given else None, note=note)
    # The calculator would warn that these are not the true charges, and a job would want the teacher's for them.
    (born,) = model.to(dtype="float64").predict([atoms], born=True).born_effective_charges
    if is_given or value != 1:
        return Screening(born, value * np.eye(3), True, value)
    note = (
        "The model has learnt no ε∞, so its LO–TO splitting holds only if it was trained on long cells of this crystal."
        if known["knows_field"]
        else "The LO–TO splitting was learnt from long cells. They fix only Z*/√ε∞, so the Born charges and ε∞ are not "
        "given; for those, train with Born charges or with dielectric_constant."
    )
    return Screening(born, note=note)
