"""A barrier from real DFT, and whether DFT converges on cuts. ATOMNN_GPAW names a Python that has GPAW."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from ase.build import add_adsorbate, bulk, fcc100
from ase.calculators.calculator import Calculator
from ase.cluster import Octahedron
from ase.constraints import FixAtoms
from ase.mep import NEB
from ase.optimize import BFGS
from common import size

import atomnn
from atomnn.cutting import cut

# It answers each line of its input. The settings are quick, and too coarse for real work.
SERVER = """
import json, sys, ase
for line in sys.stdin:
    structure, kpts = json.loads(line)
    atoms = ase.Atoms(**structure, pbc=True)
    atoms.calc = {}
    print(json.dumps([atoms.get_potential_energy(), atoms.get_forces().tolist(), {}]), flush=True)
"""
GPAW = (
    "__import__('gpaw').GPAW(mode={'name': 'pw', 'ecut': 150}, xc='LDA', kpts=kpts, txt=None,"
    "occupations={'name': 'fermi-dirac', 'width': 0.2}, symmetry={'point_group': False})"
)
if size(True, False) and "ATOMNN_GPAW" not in os.environ:
    sys.exit("Set ATOMNN_GPAW to a Python that has GPAW; see docs/benchmarks.md.")
code = size(
    SERVER.format(GPAW, "atoms.calc.get_number_of_iterations()"),
    "from ase.calculators.emt import EMT" + SERVER.format("EMT()", 0),
)
command = [size(os.environ.get("ATOMNN_GPAW"), sys.executable), "-c", code]
server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def calculate(atoms, kpts):
    """The energy, the forces and the number of SCF iterations."""
    structure = {"numbers": atoms.numbers.tolist(), "positions": atoms.positions.tolist(), "cell": atoms.cell.tolist()}
    print(json.dumps([structure, kpts]), file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


class Gpaw(Calculator):
    implemented_properties, calls = ("energy", "forces"), 0

    def calculate(self, atoms, *args):
        super().calculate(atoms, *args)
        energy, forces, _ = calculate(atoms, (2, 2, 1))
        self.results, Gpaw.calls = {"energy": energy, "forces": np.array(forces)}, Gpaw.calls + 1


def hop(calculator):
    """Of an adatom on Al(100), from one hollow to the next, in eV."""
    start = fcc100("Al", (2, 2, 2), a=4.0, vacuum=5, periodic=True)
    add_adsorbate(start, "Al", 1.7, "hollow")
    start.constraints = FixAtoms(range(4))
    images = [start, *(start.copy() for _ in range(4))]
    images[-1].positions[-1, 0] += start.cell[0, 0] / 2
    for atoms in images:
        atoms.calc = calculator()
    for atoms in (start, images[-1]):
        BFGS(atoms, logfile=None).run(0.02, 200)
    band = NEB(images, k=1.0, climb=True, method="improvedtangent")
    band.interpolate()
    BFGS(band, logfile=None).run(0.03, 200)
    return max(atoms.get_potential_energy() for atoms in images) - start.get_potential_energy()


with server:
    shutil.rmtree(folder := Path("runs/gpaw_barrier"), ignore_errors=True)
    options = size({}, {"labels": 7, "training": {"epochs": 3}})
    job = atomnn.learn([], Gpaw, job=hop, output=folder, threads=1, **options).record["job"]
    print(f"learn: {job}, from {Gpaw.calls} calls", flush=True)
    Gpaw.calls = 0
    print(f"GPAW's own band: {hop(Gpaw):.4f} eV, from {Gpaw.calls} calls", flush=True)

    particle, crystal = Octahedron("Al", 11, 3, latticeconstant=4.0), bulk("Al", a=4.0, cubic=True).repeat(2)
    particle.rattle(0.1, seed=0), crystal.rattle(0.1, seed=0)
    depths, random = np.linalg.norm(particle.positions - particle.positions.mean(0), axis=1), np.random.default_rng(0)
    for name, atoms in (
        ("A rattled crystal", crystal),
        (f"A cut from inside a particle of {len(particle)}", cut(particle, int(depths.argmin()), 32, random)),
        ("A cut round its corner", cut(particle, int(depths.argmax()), 32, random)),
    ):
        _, forces, iterations = calculate(atoms, (1, 1, 1))
        largest = np.linalg.norm(forces, axis=1).max()
        print(f"{name}: {len(atoms)} atoms, {iterations} SCF iterations, forces up to {largest:.2f} eV/Å", flush=True)
