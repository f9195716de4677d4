"""The export for ML-IAP in the real LAMMPS, against the ASE calculator."""

import json
import pickletools
import re
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from in_lammps import (
    TRIALS,
    TYPES,
    assert_agrees,
    assert_force_constants,
    box_with,
    run_lammps,
    script_for,
    structures,
    upright,
    with_trials,
)
from pinned import PROBES
from support import ROOT, VERSIONS, alloys, need_lammps, train, unguarded

from atomnn.lammps import export
from atomnn.reading.labels import structure


@contextmanager
def reachable_copy(*left_out):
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


def exported(potential, folder, name="my model $x #1.mliap"):
    potential.save(folder / "model.safetensors")
    lines = export(folder / "model.safetensors", folder / name)
    (folder / "model.safetensors").unlink()
    return re.sub(r"(?m)^pair_coeff .*", f"pair_coeff * * {' '.join(TYPES)}", lines)


@pytest.mark.parametrize(("kind", "ranks"), [("fused", 1), ("fused", 2), ("torch", 2)])
@unguarded
def test_lammps_agrees_with_the_calculator(folder, potential, images, kind, ranks):
    if kind == "torch":
        potential = train(images, activation="tanh", group_norm=2, isolated_energies={"Ag": 2.96})
    assert_agrees(folder, potential, exported(potential, folder), ranks)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"activation": "tanh"}], ids=["fused", "torch"])
@unguarded
def test_lammps_compiles_every_kernel_that_it_needs(images, options):
    with reachable_copy("__pycache__") as folder:
        potential = train(images, isolated_energies={"Ag": 2.96}, **options)
        assert_agrees(folder, potential, exported(potential, folder), 1)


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
    assert "32 atoms of Au are outside what the model knows, with fewer or more distant neighbours" in process.stderr


@pytest.mark.parametrize("style", ["real", "lj"])
def test_other_units_than_metal_stop_the_run(folder, potential, style):
    lines = exported(potential, folder).replace("units metal", f"units {style}")
    process = run_lammps(folder, script_for(structures()[0], lines, 0), 1)
    assert f"needs units metal, not {style}" in process.stderr
    assert process.returncode == 1


def test_a_heat_flux_stops_the_run(folder, potential):
    flux = "compute kinetic all ke/atom\ncompute flux all heat/flux kinetic energies virials\nrun 0"
    process = run_lammps(folder, script_for(structures()[0], exported(potential, folder), 0) + flux, 1)
    assert process.stdout.count("Loop time") == 1
    assert "compute heat/flux is wrong with pair_style mliap" in process.stderr


def test_the_masses_are_checked_for_each_run(folder, potential):
    script = box_with(structures()[0], exported(potential, folder)) + "run 2\nmass 1 63.546\nmass 2 196.97\nrun 2"
    process = run_lammps(folder, script, 1)
    assert process.stdout.count("Loop time") == 1
    assert "type 1 has the mass of Cu, but pair_coeff makes it Au" in process.stderr


def test_rejected_trials_leave_the_warning_for_a_state_that_is_kept(folder, potential):
    process = run_lammps(folder, with_trials(exported(potential, folder), TRIALS["gcmc on an atom"]), 1)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "kept 64 atoms" in process.stdout
    assert re.findall(r"WARNING: atomnn: at step (\d+), .*ZBL", process.stderr) == ["3"]
    assert "atomnn doubted 2 of 5 steps" in process.stderr


def test_force_constants_are_right_with_a_small_step(folder, potential, precise):
    assert_force_constants(folder, precise, exported(potential, folder), 1)


def test_the_file_names_one_function_and_holds_the_model_unchanged(model_file, tmp_path):
    export(model_file, tmp_path / "out")
    contents = [value for _, value, _ in pickletools.genops((tmp_path / "out").read_bytes())]
    assert [value for value in contents if isinstance(value, str | bytes)] == [
        "atomnn.lammps",
        "pair_style",
        model_file.read_bytes(),
    ]
