import csv
import json
import subprocess
import sys
import weakref
from dataclasses import asdict

import numpy as np
import pytest
from ase import Atoms
from ase.constraints import FixAtoms
from ase.io import write
from support import alloy, emt, unguarded, with_results

import atomnn
from atomnn.reading import extxyz


def assert_refused(result, message):
    status, output, errors = result
    said = [line for line in errors.splitlines() if not line.startswith(("Training on", "Compiling"))]
    assert (status, output, len(said)) == (2, "", 1)
    assert message in said[0]


def test_train_evaluate_and_info(cli, data_file, tmp_path):
    status, output, progress = cli("train", data_file, "-o", "out", "--epochs", 3, "--cutoff", 4.5)
    assert status == 0
    assert "Errors on the validation set" in output
    assert "meV/Å" in progress
    with (tmp_path / "out/history.csv").open() as file:
        assert [row["epoch"] for row in csv.DictReader(file)] == ["0", "1", "2", "3"]
    model = "out/model.safetensors"
    assert json.loads(cli("evaluate", model, data_file, "--json")[1]) == asdict(atomnn.evaluate(model, data_file))
    assert "cutoff = 4.5" in cli("info", model)[1]
    assert json.loads(cli("info", model, "--json")[1])["architecture"]["elements"] == ["Cu", "Ag", "Au"]


def test_evaluate_gives_the_errors_by_their_definitions(cli, potential, model_file):
    images = [alloy(0), alloy(1, (1, 1, 1))]
    result = potential.predict(images)
    first = with_results(images[0], energy=result.energies[0] + 8 * 0.3, forces=result.forces[0] + [0.6, 0, 0])
    write("labels.traj", [first, with_results(images[1], energy=result.energies[1] - 4 * 0.4)])
    expected = {"frames": 2, "atoms": 12, "energy_rmse": 0.125**0.5, "energy_mae": 0.35}
    expected |= {"force_rmse": 0.12**0.5, "force_mae": 0.2, "stress_rmse": None, "stress_mae": None}
    expected |= {f"{term}_{kind}": None for term in ("dipole", "born", "charge") for kind in ("rmse", "mae")}
    assert json.loads(cli("evaluate", model_file, "labels.traj", "--json")[1]) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["out.xyz", "new/out.xyz.gz", "out.traj"])
@unguarded
def test_predict_writes_predictions_in_place_of_labels(cli, potential, model_file, name):
    images = [with_results(alloy(0), energy=np.nan, free_energy=5.0), Atoms("CuAu", [[0, 0, 0], [0, 0, 2.5]])]
    images[1].set_constraint(FixAtoms([0]))
    write("in.traj", images)
    assert cli("predict", model_file, "in.traj", "-o", name)[0] == 0
    expected = potential.predict(images)
    for k, atoms in enumerate(atomnn.read(name)):
        assert atoms.calc.results["energy"] == pytest.approx(expected.energies[k])
        assert atoms.calc.results.get("stress") == pytest.approx(expected.stresses[k])
        np.testing.assert_allclose(atoms.calc.results["forces"], expected.forces[k], atol=1e-7)
        stated = (atoms.info if name == "out.traj" else atoms.arrays)["force_uncertainty"]
        np.testing.assert_allclose(stated, expected.force_uncertainties[k], atol=1e-7)


def test_predict_streams_and_a_late_fault_leaves_no_output(cli, potential, model_file, images, monkeypatch, tmp_path):
    monkeypatch.setattr("atomnn.engine.prediction._ATOMS_PER_BATCH", 20)
    write("in.xyz", images)
    read, alive, frame = [], [], extxyz._frame

    def watched(*arguments):
        read.append(weakref.ref(atoms := frame(*arguments)))
        alive.append(sum(ref() is not None for ref in read))
        return atoms

    monkeypatch.setattr(extxyz, "_frame", watched)
    assert "Wrote 30 frames" in cli("predict", model_file, "in.xyz", "-o", "out.xyz")[1]
    assert max(alive) <= 6
    energies = [atoms.calc.results["energy"] for atoms in atomnn.read("out.xyz")]
    assert energies == pytest.approx(potential.predict(images).energies, abs=1e-4)
    write("in.xyz", Atoms("U"), append=True)
    assert_refused(cli("predict", model_file, "in.xyz", "-o", "new.xyz"), "frame 30: the model does not know U")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.xyz", "out.xyz"]


def test_predict_keeps_its_input(cli, model_file, data_file):
    assert_refused(cli("predict", model_file, data_file, "-o", data_file), "also an input")
    assert_refused(cli("predict", model_file, data_file, "-o", "out.cif"), "must end in")


def test_flags_override_the_config_file(cli, data_file, tmp_path):
    (tmp_path / "run.toml").write_text('output = "out"\nepochs = 9\nhidden = [8]\n[isolated_energies]\nCu = 3.5\n')
    assert cli("train", data_file, "--config", "run.toml", "--epochs", 1, "--validation", data_file)[0] == 0
    potential = atomnn.load("out/model.safetensors")
    settings = potential.record["settings"]
    assert (settings["epochs"], settings["hidden"], settings["isolated_energies"]) == (1, [8], {"Cu": 3.5})
    assert potential.record["errors"]["validation"]["frames"] == 30


def test_a_model_is_replaced_only_with_overwrite_and_only_for_good_input(cli, data_file, tmp_path):
    def contents():
        return {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    cli("train", data_file, "-o", "out", "--epochs", 1)
    before = contents()
    write("bad.traj", spoilt("overlap"))
    assert_refused(cli("train", data_file, "-o", "out", "--epochs", 2), "--overwrite")
    assert_refused(cli("train", "bad.traj", "-o", "out", "--overwrite"), "same place")
    assert contents() == before
    (tmp_path / "out/checkpoint.safetensors").unlink()
    assert_refused(cli("train", data_file, "-o", "out", "--epochs", 2, "--resume"), "no checkpoint")
    assert cli("train", data_file, "-o", "out", "--epochs", 2, "--overwrite")[0] == 0
    assert contents()["model.safetensors"] != before["model.safetensors"]


def spoilt(fault):
    atoms = alloy(0)
    results = emt(atoms).calc.results
    if fault in results:
        results[fault] = results[fault] * np.inf
    elif fault == "position":
        atoms.positions[3, 1] = np.nan
    elif fault == "cell":
        atoms.cell[0, 0] = np.inf
    elif fault == "overlap":
        atoms.positions[2] = atoms.positions[5]
    elif fault == "flat":
        atoms.cell[2] = atoms.cell[0] + [0, 0, 1e-5]
    return [emt(alloy(1)), with_results(atoms, **results)]


@pytest.mark.parametrize("command", ["train", "evaluate"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("energy", "energy: NaN"),
        ("forces", "forces: NaN"),
        ("stress", "stress: NaN"),
        ("position", "positions: NaN or infinity in row 3"),
        ("cell", "cell: NaN"),
        ("overlap", "atoms 2 and 5 are in the same place"),
        ("flat", "the cell is nearly flat"),
    ],
)
def test_a_bad_frame_gives_one_message(cli, model_file, command, fault, message):
    write("bad.traj", spoilt(fault))
    arguments = ["bad.traj", "-o", "out"] if command == "train" else [model_file, "bad.traj"]
    assert_refused(cli(command, *arguments), f"bad.traj, frame 1: {message}")


def test_a_bad_file_gives_one_message(cli, model_file, data_file, tmp_path):
    (tmp_path / "empty.xyz").touch()
    (tmp_path / "noise.traj").write_bytes(bytes(range(256)))
    (tmp_path / "cut.safetensors").write_bytes(model_file.read_bytes()[:-9])
    (tmp_path / "bad.toml").write_text("epoch = 3")
    write("bare.xyz", alloy(0))
    write("nickel.xyz", emt(alloy(0, metals=["Ni"])))
    for message, arguments in {
        "no such file": ["train", "absent.xyz", "-o", "out"],
        "is empty": ["train", "empty.xyz", "-o", "out"],
        "cannot read": ["train", "noise.traj", "-o", "out"],
        "bare.xyz: no labels": ["train", data_file, "bare.xyz", "-o", "out"],
        "does not know Ni": ["predict", model_file, "nickel.xyz", "-o", "out.xyz"],
        "its elements are Cu": ["train", data_file, "--validation", "nickel.xyz", "-o", "out"],
        "damaged": ["info", "cut.safetensors"],
        "did you mean 'epochs'": ["train", data_file, "-o", "out", "--config", "bad.toml"],
        "keep must be": ["train", data_file, "-o", "out", "--keep", "1.5"],
        "validation must be": ["train", data_file, "-o", "out", "--validation", "1"],
        "as a folder": ["train", data_file, "-o", "bare.xyz"],
        "-o DIR": ["train", data_file],
    }.items():
        assert_refused(cli(*arguments), message)
    assert not (tmp_path / "out.xyz").exists()


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "atomnn", "train", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--max-atoms" in process.stdout
    assert "torch" not in process.stderr


def test_export_prints_the_lines_for_lammps(cli, model_file, tmp_path):
    status, output, _ = cli("export", model_file, "--to", "lammps", "-o", "a b.mliap")
    assert status == 0
    assert {"units metal", 'pair_style mliap unified "a b.mliap" 0', "pair_coeff * * Cu Ag Au"} < set(
        output.splitlines()
    )
    assert (tmp_path / "a b.mliap").exists()


@pytest.mark.parametrize(
    ("program", "name", "message"),
    [
        ("gromacs", "out", "one of native, lammps"),
        ("lammps", "other.safetensors", "name of a model"),
        ("lammps", "model.pt", "would misread"),
        ("lammps", 'a"\nshell b', "would misread"),
    ],
)
def test_export_refuses_what_would_go_wrong(cli, model_file, tmp_path, program, name, message):
    assert_refused(cli("export", model_file, "--to", program, "-o", name), message)
    assert not list(tmp_path.iterdir())


def test_export_and_select_replace_their_own_output_but_no_labels(cli, model_file, data_file, tmp_path):
    (tmp_path / "mine.traj").write_bytes(data_file.read_bytes())
    commands = {
        "a.mliap": ["export", model_file, "--to", "lammps"],
        "a.xyz": ["select", model_file, data_file, "-n", 2],
    }
    for own, command in commands.items():
        assert [cli(*command, "-o", own)[0] for _ in range(2)] == [0, 0]
        assert_refused(cli(*command, "-o", "mine.traj"), "choose another name")
    assert (tmp_path / "mine.traj").read_bytes() == data_file.read_bytes()
