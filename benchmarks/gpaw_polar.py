"""The LO–TO splitting of LiH from real DFT, with no Born charges. ATOMNN_GPAW names a Python that has GPAW."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from ase import units
from ase.build import bulk, make_supercell
from common import size

import atomnn

# It labels the frames of one file into another. The settings are quick, and too coarse for real work.
PROGRAM = """
import sys, ase.io, numpy as np
with ase.io.Trajectory(sys.argv[2], "w") as output:
    for atoms in ase.io.iread(sys.argv[1]):
        kpts = [1 if width > 25 else 2 * int(np.ceil(7 / width)) for width in 1 / atoms.cell.reciprocal().lengths()]
        atoms.calc = {}
        atoms.get_forces(), atoms.get_stress()
        output.write(atoms)
"""
GPAW = (
    "__import__('gpaw').GPAW(mode={'name': 'pw', 'ecut': 250}, xc='LDA', kpts=kpts, txt=None,"
    "occupations={'name': 'fixed-uniform'}, symmetry={'symmorphic': True}, convergence={'density': 1e-5})"
)
SYMBOLS, GUESS, PERIODS = size(("LiH", 3.95, 8), ("CuO", 4.3, 3))
if size(True, False) and "ATOMNN_GPAW" not in os.environ:
    sys.exit("Set ATOMNN_GPAW to a Python that has GPAW; see docs/benchmarks.md.")


def labelled(images):
    code = size(PROGRAM.format(GPAW), "from ase.calculators.emt import EMT" + PROGRAM.format("EMT()"))
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "structures.traj"), Path(folder, "labelled.traj")
        ase.io.write(files[0], images)
        subprocess.run([size(os.environ.get("ATOMNN_GPAW"), sys.executable), "-c", code, *files], check=True)
        return ase.io.read(files[1], ":")


def training_frames():
    """Cubes of 8 and of 64 atoms, and the primitive cell 13 times along one axis, so that its waves run along [111]."""
    random, crystal = np.random.default_rng(0), bulk(SYMBOLS, "rocksalt", a=GUESS)
    cube, rod = bulk(SYMBOLS, "rocksalt", a=GUESS, cubic=True), crystal.repeat((1, 1, size(13, 7)))
    for atoms in [cube] * size(12, 3) + [rod] * size(8, 3) + [cube.repeat(2)] * size(5, 0):
        image = atoms.copy()
        strain = random.uniform(-0.02, 0.02) * np.eye(3) + random.normal(0, 0.005, (3, 3))
        image.set_cell(atoms.cell @ (np.eye(3) + strain), scale_atoms=True)
        image.rattle(random.uniform(0.02, 0.08), rng=random)
        yield image


def own_frequencies(a):
    """TO and LO in THz, from one plane of each element that is moved along [001], in a cell of many periods.

    The sum of the forces on the cations gives TO. Far from the plane only its field acts, with the same force on each,
    which is 4π Z*² / (ε∞ V) and gives LO² − TO². The forces on hydrogen ripple with so small a basis, and are not used.
    """
    atoms = make_supercell(bulk(SYMBOLS, "rocksalt", a=a), [[0, 0, 1], [1, -1, 0], np.multiply([1, 1, -1], PERIODS)])
    atoms.rotate(atoms.cell[0], "x", rotate_cell=True)
    images = [atoms.copy() for _ in range(4)]
    for k, image in enumerate(images):
        image.positions[k // 2, 2] += 0.02 * (-1) ** k
    forces = np.array([own.get_forces()[:, 2] for own in labelled(images)])
    constants, reduced_mass = (forces[1::2] - forces[::2]) / 0.04, 1 / (1 / atoms.get_masses()[:2]).sum()
    heights = atoms.get_scaled_positions()[:, 2]
    is_cation, is_far = atoms.numbers == atoms.numbers[0], np.abs(heights - 0.5) < 0.25
    # Moving the anions is moving the cations the other way, so the two give one result.
    spring, field = (constants[0] - constants[1])[is_cation] / 2, (constants[1] - constants[0])[is_cation & is_far] / 2
    squares = (spring.sum() + np.array([0, field.mean() * is_cation.sum()])) / reduced_mass
    return np.sqrt(np.abs(squares)) * 1e3 * units.fs / (2 * np.pi)


potential = atomnn.train(
    labelled(list(training_frames())), threads=1, **size({}, {"epochs": 3, "electrostatics": True})
)
found = atomnn.properties(potential, bulk(SYMBOLS, "rocksalt", a=GUESS), only="phonons", progress=False)
splitting, a = (found["phonons"] or {}).get("splitting"), found.get("lattice", {}).get("a", GUESS)
print(potential.electrostatics, *found["notes"], f"At a = {a:.4f} Å, in THz:  TO      LO   LO − TO", sep="\n")
own = (splitting["transverse"][-1], splitting["longitudinal"]["z"][-1]) if splitting else (np.nan, np.nan)
for name, (transverse, longitudinal) in (("model", own), ("GPAW", own_frequencies(a))):
    print(f"{name:20}{transverse:8.2f}{longitudinal:8.2f}{longitudinal - transverse:8.2f}")
