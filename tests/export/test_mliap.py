"""The exported model in the real LAMMPS, against the ASE calculator."""

import json
import os
import pickletools
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from pinned import PROBES
from support import LAMMPS, ROOT, VERSIONS, alloy, alloys, need_lammps, train, unguarded

import atomnn
from atomnn.lammps import export
from atomnn.reading.labels import structure

TYPES = ["Au", "Cu", "Ag", "Cu"]  # Not the model's order, and one element twice


@contextmanager
def reachable_copy(*left_out):
    """Open MPI does not run as root, so root runs it as nobody, who must be able to reach all that it needs."""
    need_lammps()
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(ROOT / "atomnn", Path(name) / "atomnn", ignore=shutil.ignore_patterns(*left_out))
        for path in (Path(name), *Path(name).rglob("__pycache__")):
            path.chmod(0o777)  # Numba reads a cache only where it can write.
        yield Path(name)


@pytest.fixture(scope="module")
def folder(potential):
    """The copy brings the kernels that training `potential` compiled. LAMMPS compiles the fused kernel itself."""
    with reachable_copy("*.pyc*", "*.tmp.*", "kernel.evaluate_*") as path:
        yield path


def run_lammps(folder, script, ranks):
    (folder / "in.test").write_text(script)
    environment = {"PATH": f"{LAMMPS / 'bin'}{os.pathsep}{os.defpath}", "HOME": str(folder), "PYTHONPATH": str(folder)}
    environment |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm"}  # Shared memory, and no search for networks
    environment |= {"OMPI_MCA_mpi_yield_when_idle": "1"}  # A rank that waits leaves its core to the other tests.
    command = ["mpirun", "--timeout", "120", "--oversubscribe", "-np", str(ranks), "lmp", "-in", "in.test"]
    user = "nobody" if os.geteuid() == 0 else None
    return subprocess.run(
        command,
        cwd=folder,
        env=environment,
        user=user,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )


def exported(potential, folder, name="my model $x #1.mliap"):
    potential.save(folder / "model.safetensors")
    lines = export(folder / "model.safetensors", folder / name)
    (folder / "model.safetensors").unlink()
    return re.sub(r"(?m)^pair_coeff .*", f"pair_coeff * * {' '.join(TYPES)}", lines)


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


@pytest.mark.parametrize(("kind", "ranks"), [("fused", 1), ("fused", 2), ("torch", 2)])
@unguarded
def test_lammps_agrees_with_the_calculator(folder, potential, images, kind, ranks):
    if kind == "torch":
        potential = train(images, activation="tanh", group_norm=2, isolated_energies={"Ag": 2.96})
    assert_agrees(folder, potential, ranks)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"activation": "tanh"}], ids=["fused", "torch"])
@unguarded
def test_lammps_compiles_every_kernel_that_it_needs(images, options):
    with reachable_copy("__pycache__") as folder:
        assert_agrees(folder, train(images, isolated_energies={"Ag": 2.96}, **options), 1)


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_export_gives_what_its_model_did(folder, stored):
    shutil.copy(stored / "density.mliap", folder)
    lines = 'units metal\n# Make the box\npair_style mliap unified "density.mliap" 0\npair_coeff * * Au Cu Cu Cu'
    names = ["ordinary", "close pair", "crowded"]
    script = "".join(script_for(upright(PROBES[name].copy()), lines, k) for k, name in enumerate(names))
    process = run_lammps(folder, script, 1)
    assert process.returncode == 0, process.stdout + process.stderr
    expected = json.loads((stored / "safeguards.json").read_text())["density"]
    for k, name in enumerate(names):
        energies = np.loadtxt(folder / f"{k}.dump", skiprows=9)[:, 4]
        np.testing.assert_allclose(energies, expected[name]["energies"], rtol=1e-4, atol=1e-4)


def assert_agrees(folder, potential, ranks):
    lines = exported(potential, folder)
    script = "".join(script_for(atoms, lines, k) for k, atoms in enumerate(structures()))
    process = run_lammps(folder, script, ranks)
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


def test_lammps_gets_the_warnings_and_a_fault_on_one_rank_ends_the_run(folder):
    lines = exported(train(alloys(3, metals=["Cu", "Ag"]) + alloys(3, metals=["Au"])), folder)
    good = structures()[3]
    bad = good + Atoms("Ag", [good.positions[2] + 1e-4])
    process = run_lammps(folder, script_for(good, lines, 0) + "run 3\n" + script_for(bad, lines, 1), 2)
    assert 1 <= process.stderr.count("Cu and Au are neighbours") <= 2  # At most once for each structure
    assert process.stderr.count("an atom of Ag has no neighbour") == 1
    assert 1 <= process.stderr.count("outside what the model knows") <= 2
    assert "two atoms are in the same place" in process.stderr
    assert process.returncode == 1


def test_lammps_warns_of_a_crystal_that_only_its_packing_gives_away(folder, potential):
    atoms = bulk("Au", a=4.5, cubic=True) * 2
    assert not potential.predictor().on_frames([structure(atoms, "test", 0)], 1).atoms.below_floor.any()
    process = run_lammps(folder, script_for(atoms, exported(potential, folder), 0), 1)
    assert "32 atoms of Au are outside what the model knows, with too few neighbours" in process.stderr


@unguarded
def test_the_example(folder, model_file, potential):
    export(model_file, folder / "runs/alloy.mliap")
    process = run_lammps(folder, (ROOT / "examples/lammps.in").read_text(), 2)
    kelvin, side = map(float, re.search(r"constant at (\d+) K: ([\d.]+)", process.stdout).groups())
    assert kelvin == pytest.approx(600, rel=0.15)
    sides, sites = np.linspace(3.6, 4, 81), bulk("Cu", a=1, cubic=True).positions
    cold = potential.predict([Atoms("AuCu3", a * sites, cell=[a] * 3, pbc=True) for a in sides]).energies
    assert 1 < side / sides[cold.argmin()] < 1.03  # Thermal expansion


def test_the_file_names_one_function_and_holds_the_model_unchanged(model_file, tmp_path):
    export(model_file, tmp_path / "out")
    contents = [value for _, value, _ in pickletools.genops((tmp_path / "out").read_bytes())]
    assert [value for value in contents if isinstance(value, str | bytes)] == [
        "atomnn.lammps",
        "pair_style",
        model_file.read_bytes(),
    ]
