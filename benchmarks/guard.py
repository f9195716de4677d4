"""How often the guard warns of frames that are wrong, and of frames like the training data.

Usage: guard.py [SYSTEM...], with names from SYSTEMS. Strangers are labelled by EMT or GFN2-xTB. In a set of real DFT,
each config_type is left out of training in turn, and so is every fifth of the other frames.
"""

import contextlib
import sys
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import strangers
from ase.build import bulk, fcc100, fcc111, molecule
from ase.calculators.calculator import CalculationFailed
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from common import data, installed, langevin, size

import atomnn

DATA = Path(__file__).parent.parent / "data"
WRONG = 0.05  # eV/atom


def labelled(atoms, teacher):
    copy = atoms.copy()
    energy, forces = teacher.get_potential_energy(atoms), teacher.get_forces(atoms)
    copy.calc = SinglePointCalculator(copy, energy=energy, forces=forces)
    return copy


def train(images, epochs):
    return atomnn.train(images, epochs=size(epochs, 2), threads=1, progress=False)


def metal_strangers(symbols):
    return [
        (kind, labelled(a, EMT())) for symbol in size(symbols, symbols[:1]) for kind, a in strangers.of_a_metal(symbol)
    ]


def rattled(symbols, seed):
    """A strained crystal or slab. Every fourth is a pure metal, and every fifth has a vacancy."""
    random = np.random.default_rng(seed)
    shares = random.dirichlet(np.ones(len(symbols))) if seed % 4 else np.eye(len(symbols))[seed // 4 % len(symbols)]
    a = shares @ [bulk(symbol, cubic=True).cell[0, 0] for symbol in symbols]
    slab = (fcc111, fcc100)[seed % 2]("Cu", (2, 3, 5), a=a, vacuum=8, periodic=True)
    atoms = slab if seed % 7 < 2 else bulk("Cu", a=a, cubic=True) * 2
    atoms.symbols[:], strain = random.choice(symbols, len(atoms), p=shares), random.normal(0, 0.015, (3, 3))
    atoms.set_cell(atoms.cell @ (random.uniform(0.98, 1.03) * np.eye(3) + (strain + strain.T) / 2), scale_atoms=True)
    if seed % 5 == 0:
        del atoms[3]
    atoms.rattle(random.uniform(0.02, 0.15), rng=random)
    return labelled(atoms, EMT())


def with_slabs(symbols, n_frames):
    training, like = ([rattled(symbols, k + first) for k in range(n)] for first, n in ((0, n_frames), (500, 150)))
    yield train(training, 30), like, metal_strangers(symbols)


def alloy():
    potential = train(atomnn.read(DATA / "alloy_train.traj")[:: size(1, 9)], 20)
    yield potential, atomnn.read(DATA / "alloy_test.traj"), metal_strangers(["Cu", "Ag", "Au"])
    # The data has cells of 32 atoms at up to 1,400 K.
    atoms = bulk("Cu", a=3.65, cubic=True) * size(30, 2)
    atoms.calc = atomnn.Calculator(potential, on_extrapolation="stop")
    try:
        langevin(atoms, 1000, 5, seed=0).run(size(200, 2))
        print(f"Silent for 1 ps of {len(atoms):,} Cu, which ends at {atoms.get_temperature():.0f} K")
    except atomnn.ExtrapolationWarning as warning:
        print(f"A false alarm in {len(atoms):,} Cu: {warning}")


def xtb(atoms):
    from tblite.ase import TBLite

    return labelled(atoms, TBLite(multiplicity=1 + atoms.numbers.sum() % 2, verbosity=0))


def with_molecules(training, like, epochs):
    """`like` has ten frames of each molecule."""
    found = []
    for kind, atoms in strangers.of_molecules(size(like[::10], like[:1])):
        with contextlib.suppress(CalculationFailed):  # xTB does not converge for a few broken bonds.
            found.append((kind, xtb(atoms)))
    return train(training, epochs), like, found


def molecules(elements, epochs):
    if installed("tblite"):
        sets = (atomnn.read(DATA / f"molecules_{part}.traj") for part in ("train", "test"))
        training, like = ([atoms for atoms in images if set(atoms.symbols) <= set(elements)] for images in sets)
        yield with_molecules(training, like, epochs)


def halides():
    def rattled(name, seed):
        atoms = molecule(name)
        atoms.rattle(0.02 + 0.01 * (seed % 5), seed=seed)
        return xtb(atoms)

    if installed("tblite"):
        names = ["CH3Cl", "H2CCl2", "HCF3", "C2H6", "CH3CH2Cl", "H2CCHF", "CH3COF", "CH3OH"]
        yield with_molecules(
            *([rattled(name, k) for name in names for k in ks] for ks in (range(60), range(60, 70))), 40
        )


def leaving_out(name):
    images = atomnn.read(data(name, "train"))
    for group in sorted({atoms.info["config_type"] for atoms in images}):
        kept = [atoms for atoms in images if atoms.info["config_type"] != group]
        like, left_out = kept[2::5], [(group, atoms) for atoms in images if atoms.info["config_type"] == group]
        del kept[2::5]
        yield train(kept, 20), like, left_out


# The guard's margins were chosen on the first six. The alloy showed the need for the neighbours' sizes.
SYSTEMS = {
    "Al": partial(with_slabs, ["Al"], 80),
    "NiPdPt": partial(with_slabs, ["Ni", "Pd", "Pt"], 200),
    "HCO": partial(molecules, "HCO", 60),
    "molecules": partial(molecules, "HCNOPS", 20),
    "mo": partial(leaving_out, "mo"),
    "li": partial(leaving_out, "li"),
    "alloy": alloy,
    "halides": halides,
    "si": partial(leaving_out, "si"),
    "cu": partial(leaving_out, "cu"),
}


def verdict(potential, atoms):
    """Whether the prediction gets a warning, and whether it is wrong."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        error = abs(potential.predict(atoms).energies[0] - atoms.get_potential_energy()) / len(atoms)
    return any(warning.category is atomnn.ExtrapolationWarning for warning in said), bool(error > WRONG)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or SYSTEMS:
        wrong, caught, alarms, harmless = Counter(), Counter(), [], []
        for potential, like, unlike in SYSTEMS[name]():
            alarms += [verdict(potential, atoms)[0] for atoms in like]
            for kind, atoms in unlike:
                warned, is_wrong = verdict(potential, atoms)
                wrong[kind] += is_wrong
                caught[kind] += is_wrong and warned
                harmless += [] if is_wrong else [warned]
        print(
            f"{name}: warns of {caught.total()} of {wrong.total()} wrong frames, {sum(harmless)} of {len(harmless)} "
            f"other strangers, and {sum(alarms)} of {len(alarms)} frames like the training data"
        )
        print(
            "  " + ", ".join(f"{kind} {caught[kind]} of {count}" for kind, count in wrong.items() if count), flush=True
        )
