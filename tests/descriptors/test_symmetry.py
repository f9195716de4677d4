"""Behler's and ANI's symmetry functions: against DScribe, TorchANI, the torch reference and finite differences."""

import json
import math

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.calculators.singlepoint import SinglePointCalculator
from ase.data import atomic_numbers
from dscribe.descriptors import ACSF
from torchani.aev import AEVComputer

import atomnn
from atomnn.descriptors import make_descriptor
from atomnn.descriptors.symmetry import Ani, Behler
from atomnn.geometry.environments import Environments
from atomnn.geometry.frames import Frame
from atomnn.geometry.neighbors import find_neighbors
from atomnn.kernels.cpu import symmetry as cpu_symmetry
from atomnn.kernels.reference import symmetry as reference_symmetry

ELEMENTS = ["H", "C", "N", "O"]
EXPLICIT = {
    "cutoff": 4.5,
    "g2": [[0.3 * n, 0.2 * n] for n in range(19)],  # More than one tile of lanes.
    "g4": [[0.01, 1, 1], [0.2, 2.5, -1], [0.01, 7, -1], [0.0, 1, -1]],
    "g5": [[0.05, 1.5, -1], [0.3, 4, 1], [0.05, 2, 0.5]],
}
ANI_2X = {
    "cutoff": 5.1,
    "radial_eta": 19.7,
    "radial_shifts": np.linspace(0.8, 5.1, 16, endpoint=False),
    "angular_eta": 12.5,
    "angular_shifts": np.linspace(0.8, 3.5, 8, endpoint=False),
    "zeta": 14.1,
    "angles": [(n + 0.5) * math.pi / 4 for n in range(4)],
}
VARIANTS = {"behler": ("behler", {}), "explicit": ("behler", EXPLICIT), "ani": ("ani", {}), "ani-2x": ("ani", ANI_2X)}


def rattled(atoms, seed=0):
    atoms.rattle(0.08, seed=seed)
    atoms.wrap()
    return atoms


def crystal():
    atoms = bulk("C", "diamond", a=4.2, cubic=True).repeat((2, 1, 1))
    atoms.symbols = ELEMENTS * 4
    atoms.set_cell(atoms.cell @ [[1, 0.1, 0], [0, 1, 0.05], [0, 0, 1]], scale_atoms=True)
    return rattled(atoms)


STRUCTURES = {
    "molecule": rattled(molecule("CH3CONH2")),
    "crystal": crystal(),
    "tiny cell": Atoms("HO", [[0, 0, 0], [0.9, 0.7, 0.8]], cell=[2.1, 2.3, 2.6], pbc=True),
    "collinear": Atoms("HCCN", np.outer([0, 1.1, 2.3, 3.4], [1 / 3, 2 / 3, 2 / 3])),
    "dimer": molecule("CO"),
    "lone atom": Atoms("N"),
}
each_structure = pytest.mark.parametrize("structure", STRUCTURES)
each_variant = pytest.mark.parametrize("variant", VARIANTS)
each_name = pytest.mark.parametrize("name", ["behler", "ani"])


def build(variant):
    name, settings = VARIANTS[variant]
    return make_descriptor(name, ELEMENTS, settings)


def species_of(atoms):
    return np.searchsorted([atomic_numbers[symbol] for symbol in ELEMENTS], atoms.numbers)


def environments(images, cutoff, dtype="float64"):
    frames = [Frame("test", None, atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc) for atoms in images]
    arrays = [find_neighbors(frame, species_of(frame), cutoff, np.dtype(dtype)) for frame in frames]
    return Environments.join(arrays, len(ELEMENTS), torch.device("cpu"))


def features(descriptor, atoms, dtype="float64"):
    return descriptor.expand(environments([atoms], descriptor.cutoff, dtype)).numpy()


def operations(descriptor, atoms):
    """The value, a VJP and a JVP. The random vectors are the same in either precision."""
    rng = np.random.default_rng(0)
    cotangent = atoms.vectors.new_tensor(rng.normal(size=(len(atoms), descriptor.n_features)))
    tangent = atoms.vectors.new_tensor(rng.normal(size=atoms.vectors.shape))
    return descriptor.expand(atoms), descriptor.expand_vjp(atoms, cotangent), descriptor.expand_jvp(atoms, tangent)


@each_structure
@pytest.mark.parametrize("variant", ["behler", "explicit"])
def test_behler_matches_dscribe(variant, structure):
    descriptor, atoms = build(variant), STRUCTURES[structure]
    lists = {f"{name}_params": descriptor.settings[name] or None for name in ("g2", "g4", "g5")}
    expected = ACSF(descriptor.cutoff, species=ELEMENTS, periodic=atoms.pbc.any(), **lists).create(atoms)
    if (variant, structure) == ("explicit", "collinear"):
        # DScribe gives NaN for a fractional ζ when a cosine rounds beyond ±1. Along an axis the cosines are exact.
        aligned = Atoms(atoms.numbers, np.outer(atoms.get_distances(0, range(len(atoms))), [0, 0, 1]))
        expected = ACSF(descriptor.cutoff, species=ELEMENTS, **lists).create(aligned)
    np.testing.assert_allclose(features(descriptor, atoms)[:, 1:], expected, rtol=0, atol=1e-10)
    np.testing.assert_allclose(features(descriptor, atoms, "float32")[:, 1:], expected, rtol=2e-6, atol=1e-5)


@each_structure
@pytest.mark.parametrize("variant", ["ani", "ani-2x"])
def test_ani_matches_torchani(variant, structure):
    descriptor, atoms = build(variant), STRUCTURES[structure]
    computer = (AEVComputer.like_1x if variant == "ani" else AEVComputer.like_2x)(num_species=4).double()
    box = (torch.tensor(atoms.cell.array), torch.tensor(atoms.pbc)) if atoms.pbc.any() else ()
    expected = computer(torch.tensor(species_of(atoms))[None], torch.tensor(atoms.positions)[None], *box)[0]
    assert expected.shape == (len(atoms), 384)
    # TorchANI rounds its constants to float32, which limits the agreement in either precision.
    for dtype in ("float64", "float32"):
        np.testing.assert_allclose(features(descriptor, atoms, dtype)[:, 1:], expected, rtol=0, atol=1e-5)


@each_variant
@pytest.mark.parametrize("structure", [*STRUCTURES, "all"])
def test_kernels_equal_the_reference(variant, structure, monkeypatch):
    descriptor = build(variant)
    images = STRUCTURES.values() if structure == "all" else [STRUCTURES[structure]]
    double, single = (environments(images, descriptor.cutoff, dtype) for dtype in ("float64", "float32"))
    with monkeypatch.context() as patch:
        patch.delattr(reference_symmetry, "symmetry_functions")
        results = [(operations(descriptor, double), 1e-12), (operations(descriptor, single), 2e-5)]
    monkeypatch.setenv("ATOMNN_BACKEND", "reference")
    monkeypatch.delattr(cpu_symmetry, "run")
    expected = operations(descriptor, double)
    for result, tolerance in [*results, (operations(descriptor, single), 2e-5)]:
        for ours, exact in zip(result, expected, strict=True):
            size = np.abs(exact.numpy()).max(initial=1)
            torch.testing.assert_close(ours.double(), exact, rtol=0, atol=tolerance * size)


@each_name
def test_threads_change_no_bit(name, monkeypatch):
    descriptor = build(name)
    atoms = environments([crystal()] * 16, descriptor.cutoff)
    results = []
    for n_threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda n=n_threads: n)
        results.append(operations(descriptor, atoms))
    assert all(map(torch.equal, *results))


@each_name
def test_feature_zero_counts_neighbours(name):
    descriptor, atoms = build(name), STRUCTURES["molecule"]
    terms = (1 - (atoms.get_all_distances() / descriptor.cutoff) ** 2).clip(min=0) ** 2
    np.testing.assert_allclose(features(descriptor, atoms)[:, 0], terms.sum(1) - 1, atol=1e-12)


@pytest.mark.parametrize(
    ("variant", "edge", "other"),
    [("explicit", 4.5, [1.0, 1.0, 0]), ("ani", 5.2, [1.0, 1.0, 0]), ("ani", 3.5, [2.0, 2.0, 0])],
)
def test_features_and_slopes_are_continuous_at_a_cutoff(variant, edge, other):
    descriptor = build(variant)

    def at(distance):
        atoms = environments([Atoms("CHO", [[0, 0, 0], [distance, 0, 0], other])], descriptor.cutoff)
        return torch.cat([descriptor.expand(atoms), descriptor.expand_jvp(atoms, atoms.vectors)])

    torch.testing.assert_close(at(edge - 1e-9), at(edge + 1e-9), rtol=0, atol=1e-6)


def test_functions_unseen_in_training_are_hidden_from_the_network():
    descriptor = build("behler")
    descriptor.calibrate(lambda: [environments([molecule("CH4")], descriptor.cutoff)])
    hydrogen, _, _, oxygen = descriptor.functions.radial.starts
    assert descriptor.scale[1, hydrogen] > 0
    assert descriptor.scale[1, oxygen] == 0


def alloy(seed):
    atoms = bulk("Cu", a=3.8, cubic=True)
    atoms.symbols[: 1 + seed % 3] = "Au"
    atoms = rattled(atoms, seed)
    atoms.calc = EMT()
    labels = {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces(), "stress": atoms.get_stress()}
    atoms.calc = SinglePointCalculator(atoms, **labels)
    return atoms


@pytest.fixture(scope="module", params=["behler", "ani"])
def potential(request):
    images = [alloy(seed) for seed in range(20)]
    return atomnn.train(images, descriptor=request.param, cutoff=4.8, epochs=2, dtype="float64", progress=False)


def test_forces_and_stress_match_finite_differences(potential):
    atoms = alloy(1)
    atoms.calc = atomnn.Calculator(potential)
    forces, stress = atoms.get_forces(), atoms.get_stress()
    assert np.abs(forces).max() > 1e-3
    assert np.abs(stress).max() > 1e-5
    np.testing.assert_allclose(forces, calculate_numerical_forces(atoms, 1e-5), rtol=0, atol=1e-7)
    np.testing.assert_allclose(stress, calculate_numerical_stress(atoms, 1e-6), rtol=0, atol=1e-8)


def test_a_stored_model_does_not_depend_on_the_defaults(potential, tmp_path, monkeypatch):
    potential.save(tmp_path / "model.atomnn")
    for kind in (Behler, Ani):
        unusable = {name: ("changed", check) for name, (_, check) in kind.defaults.items()}
        monkeypatch.setattr(kind, "defaults", unusable)
        monkeypatch.setattr(kind, "_derived", staticmethod(lambda cutoff, given: {}))
    before, after = alloy(1), alloy(1)
    before.calc, after.calc = atomnn.Calculator(potential), atomnn.Calculator(atomnn.load(tmp_path / "model.atomnn"))
    assert before.get_potential_energy() == after.get_potential_energy()
    np.testing.assert_array_equal(before.get_forces(), after.get_forces())


@each_variant
def test_settings_survive_json(variant):
    settings = build(variant).settings
    assert make_descriptor(VARIANTS[variant][0], ELEMENTS, json.loads(json.dumps(settings))).settings == settings


def test_behler_defaults_scale_with_the_cutoff():
    small, large = (make_descriptor("behler", ELEMENTS, {"cutoff": cutoff}) for cutoff in (3, 6))
    doubled = STRUCTURES["molecule"].copy()
    doubled.positions *= 2
    np.testing.assert_allclose(features(small, STRUCTURES["molecule"]), features(large, doubled), atol=1e-12)


def test_ani_defaults_stay_within_a_short_cutoff():
    settings = make_descriptor("ani", ELEMENTS, {"cutoff": 3}).settings
    assert settings["angular_cutoff"] == 3
    assert max(settings["radial_shifts"] + settings["angular_shifts"]) < 3


def test_empty_lists_leave_g1():
    only_g1, atoms = make_descriptor("behler", ELEMENTS, {"g2": [], "g4": []}), STRUCTURES["molecule"]
    np.testing.assert_allclose(features(only_g1, atoms)[:, 1:], ACSF(5.0, species=ELEMENTS).create(atoms), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("behler", {"cutoff": "5"}, "cutoff must be a finite number"),
        ("behler", {"g3": [1.0]}, "no setting 'g3'"),
        ("behler", {"g2": 3}, "g2 must be a list"),
        ("behler", {"g2": [1.0, 2.0]}, "each entry of g2 must be a list"),
        ("behler", {"g2": [[-1, 0]]}, "eta in each entry of g2"),
        ("behler", {"g2": [[1, 0]] * 129}, "0 to 128 entries, got 129"),
        ("behler", {"g4": [[0.1, 1]]}, r"must be \[eta, zeta, lambda\]"),
        ("behler", {"g4": [[0.1, 0.5, 1]]}, "zeta in each entry of g4"),
        ("behler", {"g5": [[0.1, 1, 2]]}, "lambda in each entry of g5"),
        ("ani", {"angular_cutoff": 6}, "at most the cutoff"),
        ("ani", {"angles": []}, "1 to 32 entries"),
        ("ani", {"angles": [90]}, "each entry of angles"),
        ("ani", {"radial_eta": math.nan}, "radial_eta"),
    ],
)
def test_bad_settings_are_refused(name, settings, message):
    with pytest.raises(atomnn.InputError, match=message):
        atomnn.train([alloy(seed) for seed in range(20)], descriptor=name, descriptor_settings=settings, progress=False)


def test_too_many_features_are_refused():
    with pytest.raises(atomnn.InputError, match="40 elements give 26881 symmetry functions"):
        make_descriptor("ani", list(atomic_numbers)[1:41], {})
