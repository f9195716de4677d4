"""Inputs as jobs in the real LAMMPS. The ASE calculator and the teacher are the oracles."""

from pathlib import Path

import numpy as np
import pytest
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.optimize import BFGS
from ions import shaken
from support import LAMMPS, need_lammps, train, unguarded

import atomnn
from atomnn import InputError
from atomnn.learning.jobs.lammps.running import lammps_job
from atomnn.learning.jobs.recording import Limits, run_job
from atomnn.learning.ledger import Ledger
from atomnn.options import Learning

pytestmark = [pytest.mark.slow, unguarded]  # The first builds a plugin.
BOX = """units metal
lattice fcc 3.6
region box block 0 2 0 2 0 2
create_box 2 box
create_atoms 1 box
"""
EAM = f"{BOX}pair_style eam/alloy\npair_coeff * * absent.eam.alloy Cu Au\n"
HOT = f"{EAM}velocity all create 600 1\nfix 1 all nve\n"


@pytest.fixture(autouse=True)
def in_a_folder(monkeypatch, tmp_path):
    need_lammps()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMPI_MCA_pml", "ob1")  # Shared memory, and no search for networks
    monkeypatch.setenv("OMPI_MCA_btl", "self,sm")


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    return Ledger(tmp_path_factory.mktemp("a $b #c"), False)


@pytest.fixture
def run(ledger, potential):
    def run(text, student=potential, calls=10**6, shaking=False, **options):
        options = options or {"init": potential}
        (path := Path("in $a 'b'")).write_bytes(text.encode())
        job = lammps_job(path, ledger, Learning.checked({"lammps": LAMMPS / "bin/lmp"} | options))
        with open("job.log", "w") as log:
            return run_job(job, student, Limits(calls, 1500), np.random.default_rng(0), log, shaking)

    return run


def test_loops_over_a_tilted_slab_give_the_calculators_energies_and_frames(run, potential):
    Path("potential.mod").write_text("pair_style pace\npair_coeff * * absent.yace Au &\n Cu\npair_modify shift yes\n")
    Path("final.data").write_text("mine")
    text = """variable k loop 2
        label again
        clear
        units metal
        boundary p p s
        lattice fcc $(3.7+0.1*v_k)
        region box prism 0 2 0 2 0 1.6 1 0 0
        create_box 2 box
        create_atoms 2 box
        set atom 3 type 1
        include potential.mod
        displace_atoms all random 0.1 0.1 0.1 1 units box
        run 0
        variable first$k equal $(pe)
        minimize 0 1e-3 100 1000
        variable last$k equal $(pe)
        write_data final.data
        next k
        jump SELF again
        variable result vector [${first1},${last1},${first2},${last2}]
        if "1 > 0" then "quit"
        no such command
    """
    found = run(text.replace("\n", "\r\n"))
    frames = [visit.snapshot.atoms() for visit in found.ends]
    assert [(own.symbols[2], own.get_chemical_formula(), *own.pbc) for own in frames] == [("Au", "AuCu31", 1, 1, 0)] * 4
    predicted = potential.predict(frames)
    assert found.result == pytest.approx(predicted.energies, abs=1e-4)
    assert found.result == pytest.approx([visit.energy for visit in found.ends], abs=1e-10)
    assert [visit.force for visit in found.ends] == pytest.approx(
        [abs(own).max() for own in predicted.forces], abs=1e-4
    )
    assert (found.is_long, len(found.starts), bool(found.early)) == (False, 4, True)
    assert Path("final.data").read_text() == "mine"


@pytest.mark.parametrize(
    ("lines", "mass"),
    [
        ("mass 1 107.87\nmass 2 1", 107.87),
        ("labelmap atom 1 Ag 2 spare\nmass * 1", 1),
        ("mass * 1\npair_style eam\npair_coeff * * Ag_u3.eam", 107.87),
        ("plugin load old/atomnnplugin.so\npair_style atomnn\npair_coeff * * old/model.atomnn Ag Ni", 107.87),
    ],
)
def test_elements_and_masses_are_those_that_the_input_means(run, potential, lines, mass):
    found = run(f'{BOX}{lines}\nrun 0\nvariable result string "$(pe) $(mass(all)/32)"')
    energy = potential.predict(bulk("Ag", a=3.6, cubic=True).repeat(2)).energies[0]
    assert found.result == pytest.approx([energy, mass], abs=2e-3)


def test_dynamics_leaves_an_even_sample_and_is_stopped_if_it_goes_on(run):
    text = f"{HOT}unfix 1\nfix 1 all npt temp 600 600 0.1 iso 0 0 1\nrun 1000\nrun 2000\nvariable result equal vol"
    found = run(text)
    assert (found.is_long, found.asks_for_stress, found.calls) == (True, True, 3002)
    assert 80 <= len(found.sample) <= 160
    assert np.ptp(np.histogram([visit.call for visit in found.sample], 4, (0, 3000))[0]) <= 1
    assert found.result == pytest.approx(found.ends[-1].snapshot.atoms().get_volume())
    assert 0.5 < found.fastest / (units.kB * 600) < 10
    assert run(text, shaking=True).result != found.result
    endless = run(f"{HOT}label again\nrun 100\njump SELF again", calls=500)
    assert (endless.problem, endless.is_over_limit) == ("it had not ended after 501 calculations", True)


def test_a_run_that_goes_astray_leaves_its_frames(run):
    assert run(f"{HOT}run 20\ntimestep 0.1\nrun 1000").problem
    assert "same place" in run(f"{HOT}run 20\ncreate_atoms 1 single 0 0 0\ncreate_atoms 1 single 0 0 0\nrun 1").problem
    stopped = run(f"{HOT}run 20\nvariable result equal 1/(step-20)")
    assert ("Divide by 0" in stopped.problem, len(stopped.sample)) == (True, 21)
    stranger = run(f"{HOT}run 20\npair_coeff * * f Cu Ni\nset atom 1 type 2\nrun 20")
    assert stranger.problem == "the student does not know Ni"
    assert "Ni" in stranger.ends[-1].snapshot.atoms().symbols


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{HOT}run 100000000\nrnu 10", "Unknown command: rnu 10"),
        (f"{HOT}run 10\nvariable result equal c_absent", "Invalid compute ID"),
        ("units metal\nread_data absent.data", "Cannot open file absent.data"),
        (f"{BOX.replace('units metal', '')}mass * 63.55\nrun 0", "needs units metal, not lj"),
        (f"{BOX}mass * 40\nrun 0", "type 1, .* Ar or Ca"),
        (f"newton off\n{EAM}run 0", "needs newton on"),
        (EAM, "calculates nothing"),
    ],
)
def test_a_mistake_shows_before_there_is_a_student(run, text, words):
    with pytest.raises(InputError, match=words):
        run(text, None)


@pytest.mark.parametrize(
    "lines",
    [
        "restart 20 state.*\nrun 20\nclear\nread_restart state.20\nrun 0\nvariable result equal step",
        'run 20\nif "$(pe) != 0" then "variable last equal 20"\nvariable result equal ${last}',
    ],
)
def test_what_only_a_real_run_makes_is_not_missed_before(run, lines):
    assert "LAMMPS stopped" in run(HOT + lines, None).problem
    assert run(HOT + lines).result == 20


MAGNESIA = """units metal
atom_style charge
lattice fcc 4.2
region box block 0 1 0 1 0 3
create_box 2 box
create_atoms 1 box
lattice fcc 4.2 origin 0.5 0 0
create_atoms 2 box
mass 1 24.305
mass 2 15.999
displace_atoms all random 0.1 0.1 0.1 1 units box
pair_style buck/coul/long 8
kspace_style ewald 1e-2
run 0
variable result equal pe
"""


def test_a_student_with_electrostatics_runs_if_the_atoms_can_hold_charges(run, ionic):
    found = run(MAGNESIA, ionic)
    assert found.result == pytest.approx(ionic.predict(found.ends[-1].snapshot.atoms()).energies[0], abs=1e-3)
    for options in ({"init": ionic}, {"electrostatics": True}):
        assert run(MAGNESIA, None, **options).calls == 1
        with pytest.raises(InputError, match="atom_style charge"):
            run(MAGNESIA.replace("atom_style charge", ""), None, **options)


def test_the_inputs_state_goes_to_the_frames_and_to_the_student(run):
    images = [own for k in (1, 3) for own in shaken("CH2_s1A1d", 4, start=4 * k, multiplicity=k)]
    student = train(images, electrostatics=False)
    text = "units metal\nboundary f f f\nregion box block -5 5 -5 5 -5 5\ncreate_box 2 box\nmass 1 12\nmass 2 1.008\n"
    for kind, place in zip((1, 2, 2), images[0].positions, strict=True):
        text += f"create_atoms {kind} single {' '.join(map(str, place))}\n"
    text += "pair_style atomnn charge 0 multiplicity 3\nrun 0\nvariable result equal pe"
    triplet = run(text, None).ends[-1].snapshot.atoms()
    assert triplet.info == {"charge": 0, "multiplicity": 3}
    assert run(text, student).result == pytest.approx(student.predict(triplet).energies[0], abs=1e-4)
    with pytest.raises(InputError, match="cannot take a field"):
        run(text.replace("charge 0", "field 0 0 1"), None)


def test_a_vacancy_is_the_teachers(cli, potential):
    Path("in.vacancy").write_text(
        f"{EAM}run 0\nvariable perfect equal $(pe)\ngroup gone id 1\ndelete_atoms group gone\n"
        "minimize 0 1e-4 200 2000\nvariable result equal pe-v_perfect*31/32\n"
    )
    hidden = list(potential.model.architecture.hidden)  # Whose kernels the other tests have compiled
    Path("quick.toml").write_text(f"[training]\nepochs = 300\nhidden = {hidden}\n")
    options = "--teacher", "emt", "-o", "run", "--threads", 1
    cli(
        "learn",
        *options,
        "--job",
        "in.vacancy",
        "--lammps",
        LAMMPS / "bin/lmp",
        "--labels",
        6,
        "--config",
        "quick.toml",
    )
    assert "The job in.vacancy is confirmed" in cli("learn", *options, "--resume", "--labels", 30)[1]
    atoms = bulk("Cu", a=3.6, cubic=True).repeat(2)
    atoms.calc = EMT()
    perfect = atoms.get_potential_energy()
    del atoms[0]
    BFGS(atoms, logfile=None).run(1e-4)
    job = atomnn.load("run/model.safetensors").record["job"]
    assert job["result"] == pytest.approx(atoms.get_potential_energy() - perfect * 31 / 32, abs=job["error"])
