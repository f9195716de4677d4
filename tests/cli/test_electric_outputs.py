"""What the commands show and write of dipoles and charges."""

import json

import numpy as np
import pytest
from ase.build import molecule
from ase.io import read, write
from ions import magnesia, with_flows
from support import alloy, unguarded, with_results

import atomnn


def stale(atoms):
    atoms.info |= {"REF_dipole": np.ones(3), "dipole_unit": "Debye"}
    atoms.arrays["bec"] = np.ones((len(atoms), 9))
    return with_results(atoms, energy=1.0, dipole=np.ones(3), charges=np.ones(len(atoms)))


@pytest.fixture
def polar(ionic, tmp_path):
    """The file of a model that has learnt Born charges, a crystal and a cluster, and its results for them."""
    potential = with_flows(ionic, 0.01)
    learnt = {"born_rmse": 0.1, "born_mae": 0.1}
    potential.record["errors"] = {part: own | learnt for part, own in ionic.record["errors"].items()}
    potential.save(tmp_path / "polar.safetensors")
    images = [magnesia(1), magnesia(1)]
    images[1].pbc, images[1].cell = False, None
    return tmp_path / "polar.safetensors", images, potential


@unguarded
def test_predict_leaves_no_old_dipole_or_charges(cli, model_file, ionic):
    ionic.save("ionic.safetensors")  # Its charges are those of the forces alone.
    for model, atoms in ((model_file, alloy(0)), ("ionic.safetensors", magnesia(1))):
        write("in.xyz", stale(atoms))
        name = f"{atoms.symbols[0]}.xyz"
        assert cli("predict", model, "in.xyz", "-o", name)[0] == 0
        found = read(name)
        assert found.calc.results.keys() == {"energy", "energies", "forces", "stress"}
        assert not {"REF_dipole", "dipole_unit", "bec"} & {*found.info, *found.arrays}


@pytest.mark.parametrize("name", ["out.xyz", "out.traj"])
@unguarded
def test_predict_writes_those_that_the_model_has_learnt(cli, polar, name):
    model, images, potential = polar
    write("in.xyz", [stale(atoms.copy()) for atoms in images])
    assert cli("predict", model, "in.xyz", "-o", name)[0] == 0
    for atoms, found in zip(images, atomnn.read(name), strict=True):
        calculator = atomnn.Calculator(potential, on_extrapolation="ignore")
        assert ("dipole" in found.calc.results) != atoms.pbc.any()
        for key in ["charges", "born_effective_charges", *["dipole"] * (not atoms.pbc.any())]:
            assert found.calc.results[key] == pytest.approx(calculator.get_property(key, atoms), abs=1e-5)


@unguarded
def test_evaluate_info_and_the_report_show_them(cli, polar, tmp_path):
    model, images, potential = polar
    own = potential.predict(images, born=True)
    labels = [
        {"energy": own.energies[k], "born_effective_charges": own.born_effective_charges[k] + 0.02} for k in (0, 1)
    ]
    labels[1]["dipole"] = own.dipoles[1] - 0.3
    write_to = tmp_path / "labels.traj"
    write(write_to, [with_results(atoms, **results) for atoms, results in zip(images, labels, strict=True)])

    errors = json.loads(cli("evaluate", model, write_to, "--json")[1])
    assert (errors["dipole_rmse"], errors["born_rmse"]) == pytest.approx((0.3, 0.02))
    assert "300.00  me Å" in cli("evaluate", model, write_to, "--report", "page.html")[1]
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("dipole RMSE", "born MAE", ">300", "Electrostatics"))
    assert f"Mg = {potential.electrostatics['charges']['Mg']:+.3f}" in cli("info", model)[1]
    assert json.loads(cli("info", model, "--json")[1])["electrostatics"] == potential.electrostatics


def test_inspect_counts_them(cli):
    write("a.xyz", with_results(molecule("H2O"), energy=1.0, dipole=[0, 0, -1.85]))
    found = json.loads(cli("inspect", "a.xyz", "--dipole-unit", "Debye", "--json")[1])
    assert found["labels"] == {"energy": 1, "forces": 0, "stress": 0, "dipole": 1}
    assert found["ranges"]["dipole_component"] == pytest.approx([-0.385, 0], abs=1e-3)
