"""Running the real LAMMPS, and comparing it with the ASE calculator."""

import os
import re
import subprocess
from functools import cache

import numpy as np
import pytest
from ase import Atoms, units
from ase.io import write
from support import LAMMPS, alloy, alloys, train, with_results

import atomnn
from atomnn.engine.folding import plan_of
from atomnn.export import tables

HEADERS = LAMMPS / "include/lammps"
TYPES = ["Au", "Cu", "Ag", "Cu"]  # Not the model's order, and one element twice


def run_lammps(folder, script, ranks, **settings):
    """Open MPI does not run as root, so root runs it as nobody, who must be able to reach all that it needs."""
    (folder / "in.test").write_text(script)
    environment = {"PATH": f"{LAMMPS / 'bin'}{os.pathsep}{os.defpath}", "HOME": str(folder), "PYTHONPATH": str(folder)}
    environment |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm"}  # Shared memory, and no search for networks
    environment |= {"OMPI_MCA_mpi_yield_when_idle": "1"}  # A rank that waits leaves its core to the other tests.
    command = ["mpirun", "--timeout", "120", "--oversubscribe", "-np", str(ranks), "lmp", "-in", "in.test"]
    user = "nobody" if os.geteuid() == 0 else None
    return subprocess.run(
        command,
        cwd=folder,
        env=environment | settings,
        user=user,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )


def from_c(folder, atoms, model="runs/native/model.atomnn", **settings):
    write(folder / "cluster.xyz", atoms, format="xyz")
    text, options = (folder / "cluster.xyz").read_text(), {"capture_output": True, "text": True, "env": settings}
    return subprocess.run([folder / "cluster", model], input=text, cwd=folder, **options)


def with_numbers_of(potential, path):
    path.write_bytes(tables.packed(potential, plan_of(potential.model)))
    return path


def script_for(atoms, lines, name):
    """Input that evaluates a structure once. Its cell must be in LAMMPS's triangular form."""
    (xx, _, _), (xy, yy, _), (xz, yz, zz) = atoms.cell
    box = f"region box prism 0 {xx} 0 {yy} 0 {zz} {xy} {xz} {yz}\ncreate_box {len(TYPES)} box\nmass * 1"
    for k, (symbol, (x, y, z)) in enumerate(zip(atoms.symbols, atoms.get_positions(wrap=True), strict=True)):
        kind = 4 if symbol == "Cu" and k % 2 else TYPES.index(symbol) + 1
        box += f"\ncreate_atoms {kind} single {x} {y} {z} remap yes"
    return f"""clear
processors * 1 1
atom_modify map yes
{re.sub(r"(?m)^# Make the box.*", box, lines)}
compute energies all pe/atom
compute virials all stress/atom NULL virial
dump out all custom 1 {name}.dump id fx fy fz c_energies c_virials[*]
dump_modify out sort id format float %.15g
thermo_style custom pe pxx pyy pzz pyz pxz pxy
run 0
print "$(pe) $(pxx) $(pyy) $(pzz) $(pyz) $(pxz) $(pxy)" file {name}.thermo
"""


def upright(atoms):
    atoms.set_cell(atoms.cell.standard_form()[0], scale_atoms=True)
    return atoms


def structures():
    wide, squeezed = {"cell": [30, 12, 12], "pbc": True}, upright(alloy(1))
    squeezed.positions[1] = squeezed.positions[0] + 0.9
    return [
        upright(alloy(0, (3, 2, 2))),
        upright(
            Atoms(
                "CuAu", [[0.1, 0.1, 0.1], [1.4, 1.6, 1.7]], cell=[[2.9, 0, 0], [0.3, 3, 0], [0.2, -0.4, 3.3]], pbc=True
            )
        ),
        Atoms("CuAuAg", [[3, 3, 3], [5.4, 3, 3], [4, 5.2, 3.3]], **wide),  # The second rank has no atoms.
        Atoms("CuAuAg", [[3, 3, 3], [5.4, 3, 3], [22, 5, 5]], **wide),  # The second rank has no pairs.
        squeezed,
    ]


def assert_agrees(folder, potential, lines, ranks, **settings):
    script = "".join(script_for(atoms, lines, k) for k, atoms in enumerate(structures()))
    process = run_lammps(folder, script, ranks, **settings)
    assert process.returncode == 0, process.stdout + process.stderr
    assert all("outside what the model knows" in line for line in process.stderr.splitlines() if "atomnn:" in line)
    for k, atoms in enumerate(structures()):
        atoms.calc = atomnn.Calculator(potential)
        thermo, rows = np.loadtxt(folder / f"{k}.thermo"), np.loadtxt(folder / f"{k}.dump", skiprows=9)
        assert thermo[0] == pytest.approx(atoms.get_potential_energy(), abs=2e-5)
        np.testing.assert_allclose(-thermo[1:] * units.bar, atoms.get_stress(), atol=1e-6)
        np.testing.assert_allclose(rows[:, 1:4], atoms.get_forces(), rtol=1e-5, atol=2e-5)
        np.testing.assert_allclose(rows[:, 4], atoms.get_potential_energies(), atol=1e-5)
        stress = rows[:, [5, 6, 7, 10, 9, 8]].sum(0) * units.bar / atoms.get_volume()
        np.testing.assert_allclose(stress, atoms.get_stress(), atol=1e-6)
    return process.stdout


def box_with(atoms, lines):
    """The input before the first compute."""
    return script_for(atoms, lines, 0).partition("compute energies")[0]


def ordinary():
    """Within what the session's potential knows."""
    return upright(alloy(0, (4, 2, 2), rattle=0.05))


# Every insertion is within 0.004 Å of atom 1, or anywhere in a dense crystal. All are rejected.
_ON_AN_ATOM = "region spot sphere $(x[1]) $(y[1]) $(z[1]) 0.004 units box\n"
TRIALS = {
    "gcmc": "fix trials all gcmc 1 6 0 3 1 300 3 0 full_energy",
    "gcmc on an atom": f"{_ON_AN_ATOM}fix trials all gcmc 1 6 0 3 1 300 20 0 region spot full_energy",
    "gcmc moves": "fix trials all gcmc 1 0 6 3 1 0.01 0 2 full_energy",
    "widom on an atom": f"{_ON_AN_ATOM}fix trials all widom 1 6 3 1 300 region spot full_energy",
}


# The elements in pair_coeff, the types' masses, and the error if they prove a mistake.
MASSES = [
    ("Ni C N Ni", [12.011, 58.693, 14.007, 58.693], "type 1 has the mass of C, but pair_coeff makes it Ni"),
    ("Ni C N Ni", [59, 14, 12, 59], "type 3 has the mass of C, but pair_coeff makes it N"),
    ("C C N C", [12.011, 59, 14.007, 12.011], "type 2 has the mass of Ni, but pair_coeff makes it C"),
    ("C C N Ni", [12, 14.003, 14.007, 57.935], None),  # Carbon-14 weighs as much as nitrogen.
    ("Ni C N Ni", [12.011] * 4, None),
    ("Ni C N Ni", [100, 1, 20, 63.546], None),
]


@cache
def neighbours_in_the_table():
    """A model of C, N and Ni. Only their names matter."""
    images = alloys(4)
    for k, atoms in enumerate(images):
        results = atoms.calc.results
        atoms.symbols[:] = [{"Cu": "C", "Ag": "N", "Au": "Ni"}[symbol] for symbol in atoms.symbols]
        images[k] = with_results(atoms, **results)
    return train(images, cutoff=5.0)


def with_trials(lines, trials):
    """Three steps of trials, and then two steps in which atom 2 really is too close to atom 1."""
    return f"""{box_with(ordinary(), lines)}
{trials}
thermo_style custom step pe
run 3
print "kept $(atoms) atoms"
unfix trials
set atom 2 x $(x[1]+0.85) y $(y[1]) z $(z[1])
run 1
"""


def assert_force_constants(folder, precise, lines, ranks):
    """With the step of LAMMPS's manual, against the calculator in float64 with a far longer one."""
    atoms = upright(alloy(1))
    script = box_with(atoms, lines)
    script += """group one id 1
dynamical_matrix all regular 1e-6 file second.txt
third_order one regular 1e-4 file third.txt
"""
    process = run_lammps(folder, script, ranks)
    assert process.returncode == 0, process.stdout + process.stderr

    def forces(*moves, step=1e-3):
        moved = atoms.copy()
        for coordinate, sign in moves:
            moved.positions.flat[coordinate] += sign * step
        return precise.predict(moved).forces[0].ravel()

    second = [(forces((k, -1)) - forces((k, 1))) / 2e-3 for k in range(3 * len(atoms))]
    np.testing.assert_allclose(np.loadtxt(folder / "second.txt").reshape(len(second), -1), second, atol=1e-3)
    rows = np.loadtxt(folder / "third.txt")  # Atom, axis, atom, axis, atom, and ∂²F for each axis of the last
    assert len(rows) == 9
    for _, a, _, b, _, *found in rows:
        third = sum(s * t * forces((int(a) - 1, s), (int(b) - 1, t))[:3] for s in (1, -1) for t in (1, -1)) / 4e-6
        np.testing.assert_allclose(found, third, atol=2e-2)
