"""The native export: its C library, and its pair style in the real LAMMPS, against the ASE calculator."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.io import read
from in_lammps import (
    MASSES,
    TRIALS,
    TYPES,
    assert_agrees,
    assert_force_constants,
    box_with,
    from_c,
    neighbours_in_the_table,
    ordinary,
    script_for,
    structures,
    upright,
    with_numbers_of,
    with_trials,
)
from support import (
    ROOT,
    alloy,
    alloys,
    moving_cluster,
    need_lammps,
    rate_of_the_energy_moment,
    train,
    unguarded,
)

import atomnn
from atomnn.engine import guard
from atomnn.export import native
from atomnn.geometry.verlet import find_candidates
from atomnn.reading.labels import structure

pytestmark = [
    unguarded,
    pytest.mark.skipif(not native._can_build(), reason="it needs cc on Linux"),
]
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs an x86-64 processor")
ARM_COMPILER, ARM_EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
LINES = f"""plugin load runs/native/atomnnplugin.so
units metal
# Make the box
pair_style atomnn
pair_coeff * * runs/native/model.atomnn {" ".join(TYPES)}"""


def counts(output):
    """The doubted steps and all steps of each run."""
    return [tuple(map(int, pair)) for pair in re.findall(r"atomnn doubted (\d+) of (\d+) steps", output)]


@on_x86
@pytest.mark.parametrize("most", ["avx512", "avx2", "baseline"])
def test_the_library_agrees_with_the_calculator_for_each_set_of_instructions(folder, potential, most):
    atoms = moving_cluster() + Atoms("Ag", [[30, 0, 0]])
    atoms.positions[1] = atoms.positions[0] + 0.8
    process = from_c(folder, atoms, ATOMNN_INSTRUCTIONS=most)
    flags = Path("/proc/cpuinfo").read_text().split()
    there = ["avx512"] * ("avx512bw" in flags) + ["avx2"] * ("avx2" in flags) + ["baseline"]
    assert f"with {most if most in there else there[0]} instructions" in process.stdout
    rows, expected = np.loadtxt(process.stdout.splitlines()), potential.predict(atoms)
    np.testing.assert_allclose(rows[:, 0], expected.atom_energies[0], atol=2e-5)
    np.testing.assert_allclose(rows[:, 1:4], expected.forces[0], rtol=1e-5, atol=5e-5)
    np.testing.assert_allclose(rows[:, 4], expected.force_uncertainties[0], rtol=1e-3, atol=1e-6)
    assert re.findall(r"atom (\d+) is .*ZBL", process.stderr)[:2] == ["0", "1"]


@pytest.fixture(scope="module")
def on_arm(folder, tmp_path_factory):
    """The command for `every_result.c` under QEMU. It is built in a copy of the folder that was built here before."""
    if not all(map(shutil.which, (ARM_COMPILER, ARM_EMULATOR))):
        (pytest.fail if os.environ.get("ATOMNN_NEED_ARM") else pytest.skip)("QEMU or gcc for ARM is absent; `make arm`")
    copy = shutil.copytree(folder / "runs/native", tmp_path_factory.mktemp("arm") / "my model")
    subprocess.run(["sh", copy / "build.sh"], env=os.environ | {"CC": ARM_COMPILER}, check=True)
    source = Path(__file__).with_name("every_result.c")
    subprocess.run([ARM_COMPILER, "-static", source, "-I.", "libatomnn.a", "-lm"], cwd=copy, check=True)
    return [ARM_EMULATOR, "-cpu", "cortex-a53", copy / "a.out", copy / "model.atomnn"]  # The oldest instructions


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-5), ("float64", 1e-10)])
def test_the_library_agrees_with_the_calculator_on_arm(on_arm, potential, dtype, tolerance):
    """With every element, a lone atom, and a pair that is within the repulsion."""
    atoms = moving_cluster() + Atoms("Ag", [[30, 0, 0]])
    atoms.positions[1] = atoms.positions[0] + 0.8
    species = [potential.elements.index(symbol) for symbol in atoms.symbols]
    text = " ".join(map(str, np.column_stack([species, atoms.positions]).ravel()))
    output = subprocess.check_output([*on_arm, dtype], input=text, text=True).splitlines()
    assert output[0] == "neon"
    found = np.split(np.loadtxt(output[1:]), np.cumsum([1, 3, 6, 9, 1]), axis=1)
    predictor, frame = potential.to(dtype=dtype).predictor(), structure(atoms, "cluster", 0)
    outcome = predictor.on_frames([frame], 1)
    flux_virials = predictor.flux_virials(frame, find_candidates([frame], outcome.species, potential.cutoff, 1), 1)
    own = outcome.atoms
    expected = own.energies, own.forces, own.virials, flux_virials, predictor.uncertainties(outcome), outcome.flags
    for values, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(values.ravel(), right.ravel(), rtol=tolerance, atol=tolerance)
    assert outcome.flags[0] & guard.SQUEEZED
    calculator = atomnn.Calculator(potential.to(dtype=dtype))
    np.testing.assert_allclose(found[1], calculator.get_forces(atoms), rtol=tolerance, atol=tolerance)


def test_build_names_a_machine_that_it_has_no_kernels_for(folder, tmp_path):
    (compiler := tmp_path / "cc").write_text("echo arm64-apple-darwin24")
    settings = os.environ | {"CC": f"sh {compiler}"}
    process = subprocess.run(["sh", folder / "runs/native/build.sh"], env=settings, capture_output=True, text=True)
    assert process.returncode == 1
    assert "compiles for arm64-apple-darwin24" in process.stderr


@on_x86
@pytest.mark.skipif(not shutil.which("objdump"), reason="it needs objdump")
def test_each_kernel_keeps_to_its_instructions_and_the_library_needs_only_libc(folder):
    def dump(option, name):
        return subprocess.check_output(["objdump", option, folder / "runs/native" / name], text=True)

    registers = {name: set(re.findall("%([xyz])mm", dump("-d", f"kernel_{name}.o"))) for name in ("avx512", "avx2")}
    assert registers == {"avx512": set("xyz"), "avx2": set("xy")}
    assert not re.search(r"\tv\w+ +.*%[xyz]mm", dump("-d", "kernel_baseline.o"))
    assert set(re.findall(r"NEEDED +(\w+)", dump("-p", "libatomnn.so"))) <= {"libc", "libm", "ld"}


def test_the_header_has_the_guards_constants(folder):
    found = re.findall(r"ATOMNN_(\w+) = (\d+)", (folder / "runs/native/atomnn.h").read_text())
    assert len(found) == 13
    assert all(getattr(guard, name) == int(value) for name, value in found)


def test_a_damaged_or_mismatched_model_is_refused(folder, images, model_file, tmp_path):
    whole, random = (folder / "runs/native/model.atomnn").read_bytes(), np.random.default_rng(0)
    damaged = [whole[:7], whole[:40], whole[:-1], whole + b"\0", whole.replace(b"\r\n", b"\n")]
    for place in [*range(6, 64), *random.integers(64, len(whole), 20)]:
        damaged.append(whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :])
    other = with_numbers_of(train(images[:4], dtype="float64"), tmp_path / "other").read_bytes()
    cases = [(other, "does not match this library"), (b"", "not a model"), (model_file.read_bytes(), "not a model")]
    for content, message in cases + [(content, "damaged or cut short") for content in damaged]:
        (tmp_path / "model").write_bytes(content)
        process = from_c(folder, moving_cluster(), tmp_path / "model")
        assert (process.returncode, process.stdout) == (2, "")
        assert message in process.stderr


def test_the_library_refuses_what_it_cannot_compute(folder):
    atoms = moving_cluster()
    assert "not one of the model's elements" in from_c(folder, atoms + Atoms("H", [[1, 1, 1]])).stderr
    assert "in the same place" in from_c(folder, atoms + atoms[:1]).stderr
    atoms.positions[3, 1] = np.nan
    assert "not finite" in from_c(folder, atoms).stderr


@pytest.mark.parametrize(
    ("options", "name"), [({"group_norm": 2}, "GroupNorm"), ({"descriptor": "behler"}, "another descriptor")]
)
def test_a_model_that_cannot_be_exported_is_named(cli, images, tmp_path, options, name):
    train(images[:4], **options).save(tmp_path / "model.safetensors")
    status, _, message = cli("export", "model.safetensors", "--to", "native", "-o", "out")
    assert status == 2
    assert re.search(f"has {name}.*--to lammps", message)
    assert not (tmp_path / "out").exists()


def test_it_overwrites_no_file_of_the_users(cli, model_file, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    assert "would be lost" in cli("export", model_file, "--to", "native", "-o", ".")[2]
    assert "has no pair.h" in cli("export", model_file, "--to", "native", "-o", "out", "--lammps-include", ".")[2]
    assert os.listdir(tmp_path) == ["README.md"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_lammps_agrees_with_the_calculator(folder, potential, ranks):
    need_lammps()
    assert_agrees(folder, potential, LINES, ranks)
    for k, atoms in enumerate(structures()):
        stresses = np.loadtxt(folder / f"{k}.dump", skiprows=9)[:, [5, 6, 7, 10, 9, 8]] * units.bar / atoms.get_volume()
        np.testing.assert_allclose(stresses, atomnn.Calculator(potential).get_stresses(atoms), atol=1e-6)


def test_overlaid_with_another_style_and_a_type_that_it_leaves_out(folder, lammps, potential):
    atoms, spring = upright(alloy(0, (3, 2, 2))), "pair_coeff * * lj/cut 0.01 2.3"
    lines = LINES.replace("atomnn\n", "hybrid/overlay atomnn lj/cut 4\n").replace("* * ", "* * atomnn ")
    both, alone = f"{lines.replace(' Ag ', ' NULL ')}\n{spring}", "units metal\n# Make the box\npair_style lj/cut 4\n"
    lammps(script_for(atoms, both, "both") + script_for(atoms, alone + spring.replace("lj/cut ", ""), "alone"))
    change = np.subtract(*(np.loadtxt(folder / f"{name}.dump", skiprows=9) for name in ("both", "alone")))[:, 1:5]
    expected = potential.predict(atoms[own := atoms.numbers != 47])
    np.testing.assert_allclose(change[own], np.column_stack([*expected.forces, *expected.atom_energies]), atol=3e-5)
    np.testing.assert_allclose(change[~own], 0, atol=1e-12)


def test_a_run_restarts_and_atoms_come_go_and_change_their_type(folder, lammps, potential):
    dump = "write_dump all custom {}.dump id type x y z fx fy fz modify sort id format float %.15g\n".format
    dynamics = "mass * 60\nneighbor 0.3 bin\ntimestep 0.004\nfix move all nve\nrun 40\n"
    first = box_with(atoms := upright(alloy(0, (4, 2, 2))), LINES) + "mass * 60\nvelocity all create 900 1\n" + dynamics
    again = LINES.replace("# Make the box", "read_restart half.restart")
    changes = """region low block INF INF INF INF INF 3 units box
fix leave all evaporate 10 2 low 1
fix swap all atom/swap 1 5 1 3000 types 1 3 ke no
run 30
create_atoms 1 random 3 1 NULL overlap 1.8 maxtry 10000
run 5
"""
    second = f"write_restart half.restart\nrun 40\n{dump('on')}clear\n{again}\n{dynamics}{dump('again')}"
    lammps(first + second + changes + dump("changed"))
    on, restarted, changed = (np.loadtxt(folder / f"{name}.dump", skiprows=9) for name in ("on", "again", "changed"))
    np.testing.assert_allclose(restarted[:, 5:], on[:, 5:], atol=1e-3)
    assert len(changed) == len(atoms) - 6 + 3
    last = Atoms([TYPES[int(kind) - 1] for kind in changed[:, 1]], changed[:, 2:5], cell=atoms.cell, pbc=True)
    np.testing.assert_allclose(changed[:, 5:], potential.predict(last).forces[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_guard_names_atoms_fills_dumps_and_halts_a_run(folder, lammps, potential, ranks):
    good = ordinary()
    bad = good.copy()
    bad.positions[41] = bad.positions[40] + 0.85
    (watch,) = re.findall(r"```\n(compute guard.*?)```", (folder / "runs/native/README.md").read_text(), re.DOTALL)
    for atoms in (good, bad):
        output = lammps(f"{box_with(atoms, LINES)}{watch}dump_modify frames sort id\nrun 40\nprint end=$(step)", ranks)
        rows = np.loadtxt((folder / "md.dump").read_text().splitlines()[9 : 9 + len(atoms)])
        np.testing.assert_allclose(rows[:, 5], potential.predict(atoms).force_uncertainties[0], rtol=1e-3)
        assert rows[40:42, 6].tolist() == [atoms is bad] * 2
        assert f"end={20 if atoms is bad else 40}" in output
        assert (folder / "md.dump").read_text().count("TIMESTEP") == (2 if atoms is bad else 3)
        assert output.count("WARNING: atomnn") == (atoms is bad)
        assert counts(output) == [(21, 21) if atoms is bad else (0, 41)]
    squeezed = np.flatnonzero(potential.predictor().on_frames([structure(bad, "bad", 0)], 1).atoms.squeezed)
    names = re.findall(r"(\d+) \((\w+)\)", re.search("at step 0, atoms (.*) are outside.*ZBL", output)[1])
    assert names == [(str(i + 1), bad.symbols[i]) for i in squeezed[:5]]


@pytest.mark.parametrize("trials", TRIALS.values(), ids=TRIALS)
def test_rejected_trials_leave_the_warning_for_a_state_that_is_kept(lammps, trials):
    before, _, after = lammps(with_trials(LINES, trials)).partition("kept 64 atoms")
    assert "WARNING: atomnn" not in before
    assert re.search(r"WARNING: atomnn: at step 3, atoms 1 .* 2 .*ZBL", after)
    assert counts(before + after) == [(0, 4), (2, 2)]


@pytest.mark.parametrize(
    ("fix", "ranks"), [("atom/swap 1 4 1 300 semi-grand yes types 1 2 mu 0 {} ke no", 2), ("sgcmc 1 0.006 300 {}", 1)]
)
def test_a_swap_is_doubted_only_if_it_is_accepted(folder, lammps, fix, ranks):
    """Copper never met silver in training. The chemical potential decides whether a swap brings them together."""
    with_numbers_of(train(alloys(6, metals=["Cu"]) + alloys(6, metals=["Ag"])), folder / "apart.atomnn")
    box = "lattice fcc 3.95\nregion box block 0 7 0 7 0 7\ncreate_box 2 box\ncreate_atoms 1 box\nmass * 1"
    lines = LINES.replace("runs/native/model", "apart").replace(" ".join(TYPES), "Cu Ag").replace("# Make the box", box)
    outcomes = set()
    for mu in (50, -50):
        script = f"{lines}\ncompute kinds all count/type atom\nfix swap all {fix.format(mu)}\nrun 2\n"
        output = lammps(script + 'print "silver $(c_kinds[2])"', ranks)
        outcomes.add(has_silver := "silver 0\n" not in output)
        assert ("never its neighbour" in output) == has_silver
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "moves", ["fix in all gcmc 1 3 0 3 1 1e6 100 0 full_energy\nrun 3", "minimize 0 0 2 100"], ids=["gcmc", "minimize"]
)
def test_a_dump_has_the_expected_errors_of_the_state_that_is_kept(folder, lammps, potential, moves):
    lammps(f"""{box_with(atoms := ordinary(), LINES)}fix doubt all pair 1 atomnn force_uncertainty 0
dump frames all custom 1 kept.dump id type x y z f_doubt
dump_modify frames format float %.15g
{moves}
group one id 1
dynamical_matrix one regular 1e-6
""")
    rows = np.loadtxt((folder / "kept.dump").read_text().rpartition("f_doubt")[2].splitlines())
    assert (len(rows) > len(atoms)) == ("gcmc" in moves)
    last = Atoms([TYPES[int(kind) - 1] for kind in rows[:, 1]], rows[:, 2:5], cell=atoms.cell, pbc=True)
    np.testing.assert_allclose(rows[:, 5], potential.predict(last).force_uncertainties[0], rtol=1e-3)


def test_a_line_search_may_pass_through_another_atom(folder, lammps):
    """A strong force pulls the first trial onto the other atom."""
    atoms = Atoms("Cu2", [[3, 3, 3], [5.5, 3, 3]], cell=[30, 12, 12], pbc=True)
    script = f"""{box_with(atoms, LINES)}group one id 1
group two id 2
fix hold two setforce 0 0 0
fix pull one addforce 10 0 0
fix_modify pull energy yes
min_modify dmax 2.5
minimize 0 1e-8 100 1000
print "apart $(x[2]-x[1]) force $(fnorm)"
"""
    apart, force = map(float, re.search(r"apart (\S+) force (\S+)", output := lammps(script)).groups())
    assert 0.3 < apart < 2.5
    assert force < 1e-7
    assert counts(output)[0][1] == 1 + int(re.search(r"force evaluations = (\d+)", output)[1])


def test_an_overlap_that_is_kept_ends_a_run_that_asks_only_for_energies(lammps):
    atoms = Atoms("Cu2", [[3, 3, 3], [5, 3, 3]], cell=[30, 12, 12], pbc=True)
    script = f"{box_with(atoms, LINES)}group one id 1\nfix ram one move linear 1000 0 0\nthermo_style custom pe\n"
    for steps in (2, 4):
        assert "at step 2, atom 1 (Cu) is in the same place" in lammps(f"{script}thermo 1\nrun {steps}", status=1)


@pytest.mark.parametrize(("elements", "masses", "message"), MASSES)
def test_masses_that_prove_a_wrong_order_stop_the_run(folder, lammps, elements, masses, message):
    with_numbers_of(neighbours_in_the_table(), folder / "masses.atomnn")
    lines = LINES.replace("runs/native/model", "masses").replace(" ".join(TYPES), elements)
    script = box_with(structures()[0], lines) + "".join(f"mass {k} {m}\n" for k, m in enumerate(masses, 1))
    assert (message or "Loop time") in lammps(script + "run 0", 1, status=bool(message))


@pytest.mark.parametrize("ranks", [1, 2])
def test_force_constants_are_right_with_a_small_step(folder, precise, ranks):
    need_lammps()
    assert_force_constants(folder, precise, LINES, ranks)


def test_numerical_derivatives_within_a_run_are_right(folder, lammps, precise):
    atoms = upright(alloy(1))
    lammps(f"""{box_with(atoms, LINES)}fix slopes all numdiff 1 1e-6
compute virial all pressure NULL virial
compute born all born/matrix numdiff 1e-6 virial
dump out all custom 1 slopes.dump id f_slopes[*]
dump_modify out sort id format float %.15g
thermo_style custom c_born[1]
run 0
print "$(c_born[1])" file born.txt
""")
    np.testing.assert_allclose(
        np.loadtxt(folder / "slopes.dump", skiprows=9)[:, 1:], precise.predict(atoms).forces[0], atol=1e-5
    )
    energies = []
    for strain in (-1e-3, 0, 1e-3):  # Lagrangian, along x
        (strained := atoms.copy()).set_cell(atoms.cell @ np.diag([(1 + 2 * strain) ** 0.5, 1, 1]), scale_atoms=True)
        energies.append(precise.predict(strained).energies[0])
    assert np.loadtxt(folder / "born.txt") == pytest.approx(np.diff(energies, 2)[0] / 1e-6, rel=1e-3)


def test_every_way_to_scale_the_style_scales_all_of_its_results(folder, lammps):
    def script(name, lines):
        text = script_for(structures()[0], f"{lines}\ncompute flux all centroid/stress/atom NULL virial", name)
        return text.replace("c_virials[*]", "c_virials[*] c_flux[*]")

    def results(name):
        return np.append(np.loadtxt(folder / f"{name}.dump", skiprows=9)[:, 1:], np.loadtxt(folder / f"{name}.thermo"))

    hybrid = LINES.replace("* * ", "* * atomnn ").replace("style atomnn", "style {}").format
    ways = {
        "adapt": f"{LINES}\nfix scale all adapt 1 pair atomnn scale * * v_part",
        "fep": f"{LINES}\nfix scale all adapt/fep 1 pair atomnn scale * * v_part",
        "scaled": hybrid("hybrid/scaled v_part atomnn"),
        "overlaid": hybrid("hybrid/overlay atomnn zero 3") + "\npair_coeff * * zero\n"
        "fix scale all adapt 1 pair atomnn scale * * v_part",
    }
    lammps("variable part equal 0.3\n" + "".join(script(*way) for way in (ways | {"whole": LINES}).items()))
    for name in ways:
        np.testing.assert_allclose(results(name), 0.3 * results("whole"), rtol=1e-9, atol=1e-8)


def test_a_perturbation_of_the_scale_gives_that_share_of_the_energy(folder, lammps, potential):
    """From a scale of zero, and with a type that the model leaves out."""
    atoms = structures()[0]
    lines = LINES.replace("style atomnn", "style hybrid/overlay atomnn zero 3").replace("* * ", "* * atomnn ")
    script = f"""{box_with(atoms, lines.replace("Au Cu Ag Cu", "Au Cu Ag NULL"))}pair_coeff * * zero
variable off equal 0
variable change equal 0.1
fix scale all adapt/fep 1 pair atomnn scale 1*3 1*3 v_off
compute fep all fep 300 pair atomnn scale 1*3 1*3 v_change
thermo_style custom pe c_fep[1]
run 1
print "$(pe) $(c_fep[1])" file fep.txt
"""
    lammps(script)
    seen = atoms[[k for k, symbol in enumerate(atoms.symbols) if symbol != "Cu" or k % 2 == 0]]
    np.testing.assert_allclose(
        np.loadtxt(folder / "fep.txt"), [0, 0.1 * potential.predict(seen).energies[0]], atol=1e-5
    )
    assert "must have the same scale" in lammps(script.replace("1*3 1*3 v_off", "1 1*3 v_off"), status=1)


def test_the_folder_says_what_it_was_made_for(folder, lammps):
    output = lammps(LINES.partition("\n")[0], 1)
    assert "Loading plugin: atomnn" in output
    assert "compiled for LAMMPS version" not in output  # LAMMPS says so only of another version than its own.
    version = re.search(r"LAMMPS \((\d+ \w+ \d+)", output)[1]
    assert f"{version}\0".encode() in (folder / "runs/native/atomnnplugin.so").read_bytes()
    assert "a model for Cu Ag Au," in (folder / "runs/native/README.md").read_text()


def test_it_warns_of_pairs_and_lone_atoms_that_training_lacked(folder, lammps):
    with_numbers_of(train(alloys(3, metals=["Cu", "Ag"]) + alloys(3, metals=["Au"])), folder / "other.atomnn")
    output = lammps(script_for(structures()[3], LINES.replace("runs/native/model", "other"), 0) + "run 3")
    assert output.count("atoms 1 (Cu) and 2 (Au) are next to an element that was never") == 1
    assert output.count("atom 3 (Ag) is without a neighbour") == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("units metal", "units real", "needs units metal, not real"),
        ("units metal", "units metal\nnewton off", "needs newton on"),
        (" Ag ", " Ni ", "does not know Ni; its elements are Cu Ag Au"),
        (" Ag ", " ", "for each of the 4 atom types"),
        (" Ag ", " NULL ", "pair coeffs are not set"),
        ("model.atomnn", "atomnn.h", "it is not a model"),
        ("pair_style", "create_atoms 1 single 22 5 5.001\npair_style", "is in the same place as another atom"),
    ],
)
def test_lammps_stops_with_the_cause(lammps, old, new, message):
    assert message in lammps(script_for(structures()[3], LINES.replace(old, new), 0), status=1)


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_heat_flux_is_the_rate_of_the_energy_moment(folder, lammps, precise, ranks):
    atoms = moving_cluster()
    atoms.positions[1] = atoms.positions[0] + 0.8
    atoms.set_masses([1] * len(atoms))
    atoms.calc = atomnn.Calculator(precise)
    atoms.center(vacuum=6)
    picosecond, script = 1000 * units.fs, box_with(atoms, LINES)
    for k, velocity in enumerate(atoms.get_velocities() * picosecond, 1):
        script += "set atom {} vx {} vy {} vz {}\n".format(k, *velocity)
    script += """compute kinetic all ke/atom
compute potential all pe/atom
compute virial all centroid/stress/atom NULL virial
compute flux all heat/flux kinetic potential virial
thermo_style custom c_flux[*]
run 0
print "$(c_flux[1]) $(c_flux[2]) $(c_flux[3])" file flux.txt
"""
    lammps(script.replace("compute flux", "compute unrelated all stress/atom NULL virial\ncompute flux"), ranks)
    expected = rate_of_the_energy_moment(atoms) * picosecond
    np.testing.assert_allclose(np.loadtxt(folder / "flux.txt"), expected, atol=1e-4 * abs(expected).max())
    second = "compute plain all stress/atom NULL virial\ncompute other all heat/flux kinetic potential plain\nrun 0"
    for wrong, name in [(script.replace("centroid/", ""), "virial"), (script.replace("run 0", second), "plain")]:
        assert f"heat/flux is wrong with stress/atom; make the compute {name}," in lammps(wrong, ranks, status=1)


def test_the_example(folder, lammps):
    with_numbers_of(potential := train(ROOT / "data/alloy_train.traj", epochs=10), folder / "alloy.atomnn")
    output = lammps((ROOT / "examples/lammps.in").read_text().replace("runs/native/model", "alloy"))
    kelvin, side = map(float, re.search(r"constant at (\d+) K: ([\d.]+)", output).groups())
    assert kelvin == pytest.approx(600, rel=0.15)
    sides, sites = np.linspace(3.6, 4, 81), bulk("Cu", a=1, cubic=True).positions
    cold = potential.predict([Atoms("AuCu3", a * sites, cell=[a] * 3, pbc=True) for a in sides]).energies
    assert 1 < side / sides[cold.argmin()] < 1.03  # Thermal expansion
    assert len(read(folder / "runs/md.dump", ":", "lammps-dump-text")) == 7


def test_the_green_kubo_example(folder, lammps):
    output = lammps(
        "variable steps index 2400\nvariable window index 40\n" + (ROOT / "examples/green_kubo.in").read_text(), 1
    )
    rows = np.loadtxt(folder / "runs/correlation.txt", skiprows=4)
    integral = np.trapezoid(rows[:, 3:].mean(1), rows[:, 1] * 5 * units.fs) / (1000 * units.fs) ** 2
    expected = integral / ((4 * 3.74) ** 3 * units.kB * 300**2) / (units.J / units.s / units.m)
    assert float(re.search(r"conductivity: (\S+) W", output)[1]) == pytest.approx(expected, rel=0.01)
    assert 0.1 < expected < 3  # A disordered alloy conducts about 1 W/(m K). A short window keeps the noise below that.
