"""Running the real LAMMPS, and comparing it with the ASE calculator."""

import os
import re
import subprocess

import numpy as np
import pytest
from ase import Atoms, units
from support import LAMMPS, alloy

import atomnn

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


def script_for(atoms, lines, name):
    """Input that evaluates a structure once. Its cell must be in LAMMPS's triangular form."""
    (xx, _, _), (xy, yy, _), (xz, yz, zz) = atoms.cell
    box = f"region box prism 0 {xx} 0 {yy} 0 {zz} {xy} {xz} {yz}\ncreate_box {len(TYPES)} box\nmass * 1"
    for k, (symbol, (x, y, z)) in enumerate(zip(atoms.symbols, atoms.get_positions(wrap=True), strict=True)):
        kind = 4 if symbol == "Cu" and k % 2 else TYPES.index(symbol) + 1
        box += f"\ncreate_atoms {kind} single {x} {y} {z} remap yes"
    return f"""clear
processors * 1 1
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
