"""One bad frame among good ones is named, and hard but true frames are not."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from scipy.spatial.transform import Rotation
from support import alloy, alloys, emt, with_results

from atomnn.errors import recording_warnings
from atomnn.inspection import check
from atomnn.reading import Reader

pytestmark = pytest.mark.filterwarnings("ignore::atomnn.errors.AtomnnWarning")


def said(images):
    with recording_warnings() as messages:
        check({"all": Reader().labelled_frames(images)})
    return "\n".join(messages)


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ({"forces": 100}, "forces are far larger"),
        ({"forces": 1e30}, "forces are far larger"),
        ({"forces": 1e200}, "forces are far larger"),
        ({"stress": 10 / units.GPa}, "stress is far larger"),
        ({"forces": 0}, "every force is exactly zero"),
    ],
)
@pytest.mark.parametrize("count", [4, 30])
def test_a_wild_frame_is_named(images, factors, message, count):
    results = {name: value * factors.get(name, 1) for name, value in images[3].calc.results.items()}
    assert said(images[:count]) == ""
    text = said([*images[:3], with_results(images[3], **results), *images[4:count]])
    assert any("frame 3:" in line and message in line for line in text.splitlines()), text


def test_huge_forces_do_not_excuse_a_huge_energy(images):
    wild = with_results(images[3], energy=1e6, forces=1e7 * images[3].get_forces())
    assert "frame 0: the energy is far from the rest" in said([wild, *images[4:]])


def test_the_energy_gives_away_a_frame_that_is_nearly_at_rest():
    rest = emt(alloy(0, metals=["Au"], rattle=0.005))
    wild = with_results(rest, energy=rest.get_potential_energy(), forces=100 * rest.get_forces())
    assert "frame 20: the forces are far larger" in said([*alloys(20, metals=["Au"], rattle=0.15), wild])


def test_true_labels_of_hard_frames_are_not_wild(images):
    close, strained, squeezed = alloy(40), bulk("Cu", cubic=True) * (2, 1, 1), bulk("Au", a=3.2, cubic=True)
    close.positions[1] = close.positions[0] + 0.7
    strained.set_cell(strained.cell @ [[1.05, 0.03, 0], [0, 1, 0], [0, 0, 0.98]], scale_atoms=True)
    labelled = [emt(atoms) for atoms in (close, strained, squeezed)]
    labelled[1].calc.results["forces"][:] = 0
    text = said([*images, *labelled, with_results(Atoms("Cu2", [[0, 0, 0], [9, 0, 0]]), forces=np.zeros((2, 3)))])
    assert "far larger" not in text
    assert "exactly zero" not in text


def test_forces_in_other_axes_give_a_torque():
    atoms = molecule("CH3CH2OH")
    atoms.rattle(0.05, seed=1)
    forces = emt(atoms).get_forces()
    assert "torque" not in said([with_results(atoms, forces=forces)])
    assert "torque" in said([with_results(atoms, forces=Rotation.from_euler("xy", [1, 2]).apply(forces))])
