"""The output of quantum-chemistry programs, cut down to the lines that readers use, for an H₂ that stretches."""

import sys

import numpy as np
import pytest
from ase.units import Bohr, GPa, Hartree, Ry

import atomnn
from atomnn import InputError
from atomnn.errors import AtomnnWarning

OUTCAR = """ vasp.6.3.0
 POTCAR:    PAW_PBE H 15Jun2001
 POTCAR:    PAW_PBE H 15Jun2001
   TITEL  = PAW_PBE H 15Jun2001
   ions per type =               2
   NELM   =      5;   NELMIN=  2; NELMDL= -5
   NWRITE =      0    write-flag & timer
   ISPIN  =      1    spin polarized calculation?
"""
VASPRUN = """<?xml version="1.0" encoding="ISO-8859-1"?>
<modeling>
<kpoints><varray name="kpointlist"><v>0 0 0</v></varray><varray name="weights"><v>1</v></varray></kpoints>
<parameters><i type="int" name="NELM">5</i><i type="int" name="NELM">1</i></parameters>
<atominfo><array name="atoms"><set><rc><c>H</c></rc><rc><c>H</c></rc></set></array></atominfo>
"""
QE = """     Program PWSCF v.7.2 starts
     bravais-lattice index     =            0
     number of atoms/cell      =            2
     number of atomic types    =            1
     celldm(1)=  10.000000  celldm(2)=   0.000000
     crystal axes: (cart. coord. in units of alat)
               a(1) = (   1.000000   0.000000   0.000000 )
               a(2) = (   0.000000   1.000000   0.000000 )
               a(3) = (   0.000000   0.000000   1.000000 )
     site n.     atom                  positions (alat units)
         1           H   tau(   1) = (   0.0000000   0.0000000   0.0000000  )
         2           H   tau(   2) = (   0.1400000   0.0000000   0.0000000  )
"""
CP2K = """ DBCSR| Multiplication driver  XSMM
 CP2K| version string:  CP2K version 6.1
 CELL| Vector a [angstrom]:  0.000 8.000 0.000
 CELL| Vector b [angstrom]:  0.000 0.000 8.000
 CELL| Vector c [angstrom]:  8.000 0.000 0.000
 DFT| Charge   1
  1. Atomic kind: H1   Number of atoms: 2
  Atom  Kind  Element       X           Y           Z

       1     1 H    1    0.000000    0.000000    0.000000
       2     1 H    1    0.700000    0.000000    0.000000

 POISSON| Periodicity  NONE
  *** SCF run converged in 7 steps ***
 ENERGY| Total FORCE_EVAL ( QS ) energy (a.u.):  -1.5
 # Atom   Kind   Element   X   Y   Z
      1      1      H   0.01 0.0 0.0
      2      1      H  -0.01 0.0 0.0
 SUM OF ATOMIC FORCES  0.0 0.0 0.0
"""


def outcar_step(k, iterations=3, forces=True, tag=""):
    cell = " VOLUME and BASIS-vectors are now :\n ---\n  energy-cutoff : 400\n  volume of cell : 512\n"
    cell += "      direct lattice vectors   reciprocal lattice vectors\n 0 8 0 0 1 0\n 0 0 8 0 0 1\n 8 0 0 1 0 0\n"
    table = f" POSITION{'':39}TOTAL-FORCE (eV/Angst){tag and ' (ML)'}\n ---\n"
    table += f" 0 0 0 {k}.5 0 0\n 0.{7 + k} 0 0 -{k}.5 0 0\n ---\n"
    return (
        "".join(f"------ Iteration {k + 1:6}({n + 1:4})  ------\n" for n in range(iterations))
        + cell * (not tag)
        + table * forces
        + f"  {tag}FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)\n  ---\n"
        + f"  free  energy {tag or '  '}TOTEN  =  -{k}.25 eV\n\n"
        + "  energy  without entropy= -9.0  energy(sigma->0) = -9.5\n"
    )


def structure(k, name=""):
    return (
        f'<structure{name}><crystal><varray name="basis"><v>8 0 0</v><v>0 8 0</v><v>0 0 8</v></varray></crystal>\n'
        f'<varray name="positions"><v>0 0 0</v><v>{(0.7 + k / 10) / 8} 0 0</v></varray></structure>\n'
    )


def vasprun_step(k, iterations=3):
    energy = f'<energy><i name="e_fr_energy">-{k}.25</i><i name="e_0_energy">-9.5</i></energy>'
    return (
        f"<calculation>\n{f'<scstep>{energy}</scstep>' * iterations}\n{structure(k)}"
        f'<varray name="forces"><v>{k}.5 0 0</v><v>-{k}.5 0 0</v></varray>\n'
        f'<varray name="stress"><v>10 0 0</v><v>0 0 0</v><v>0 0 0</v></varray>\n{energy}\n</calculation>\n'
    )


def qe_step(k):
    moved = f"ATOMIC_POSITIONS (angstrom)\nH 0 0 0\nH 0.{7 + k} 0 0\n" * bool(k)
    return (
        f"{moved}!    total energy   =  -{k}.25 Ry\n     Forces acting on atoms (cartesian axes, Ry/au):\n\n"
        f"     atom 1 type 1   force =  {k}.5 0 0\n     atom 2 type 1   force = -{k}.5 0 0\n\n"
    )


VASP = {
    "OUTCAR": (OUTCAR, outcar_step, " General timing and accounting\n"),
    "vasprun.xml": (VASPRUN + structure(0, ' name="initialpos"'), vasprun_step, "</modeling>\n"),
}


def assert_steps(path, steps, **options):
    for atoms, k in zip(atomnn.read(path, **options), steps, strict=True):
        assert atoms.get_potential_energy() == -k - 0.25
        assert atoms.positions[1] == pytest.approx([0.7 + k / 10, 0, 0])
        assert atoms.get_forces()[0] == pytest.approx([k + 0.5, 0, 0])


@pytest.mark.parametrize("name", VASP)
def test_vasp_steps_that_hit_nelm_give_no_labels(tmp_path, name):
    head, step, end = VASP[name]
    (tmp_path / name).write_text(head + step(0) + step(1, iterations=5) + step(2) + end)
    with pytest.warns(AtomnnWarning, match=r"frame 1: .*NELM = 5"):
        images = atomnn.read(tmp_path / name)
    assert [atoms.calc.results.get("energy") for atoms in images] == [-0.25, None, -2.25]
    assert images[1].calc.results == {}
    assert_steps(f"{tmp_path / name}@:1", [0])


@pytest.mark.parametrize("name", VASP)
def test_a_killed_vasp_job_gives_its_whole_steps(tmp_path, name):
    head, step, _ = VASP[name]
    for end in [*range(20, len(step(2)) - 2, 23), len(step(2)) - 2]:
        (tmp_path / name).write_text(head + step(0) + step(1) + step(2)[:end])
        with pytest.warns(AtomnnWarning, match="frame 2: the file is cut off"):
            assert_steps(tmp_path / name, range(2))


def test_xml_that_is_damaged_in_the_middle_is_refused(tmp_path):
    head, step, end = VASP["vasprun.xml"]
    (tmp_path / "vasprun.xml").write_text(head + step(0) + step(1).replace("<scstep>", "<<", 1) + step(2) + end)
    with pytest.raises(InputError, match="damaged after 1 step"):
        atomnn.read(tmp_path / "vasprun.xml")


def test_a_vasp_folder_gives_its_run_once(tmp_path):
    for name, (head, step, end) in VASP.items():
        (tmp_path / name).write_text(head + step(0) + step(1) + end)
    assert_steps(tmp_path, range(2))
    assert atomnn.read(tmp_path)[0].get_stress()[0] == pytest.approx(-GPa)


@pytest.mark.parametrize(
    ("middle", "message"), [({"forces": False}, "1 of its 3 steps"), ({"tag": "ML ", "iterations": 0}, "2 DFT steps")]
)
def test_only_the_steps_of_an_outcar_that_have_dft_forces_are_read(tmp_path, monkeypatch, middle, message):
    (tmp_path / "OUTCAR").write_text(OUTCAR + outcar_step(0) + outcar_step(1, **middle) + outcar_step(2))
    with pytest.warns(AtomnnWarning, match=message):
        assert_steps(tmp_path / "OUTCAR", [0, 2])
    monkeypatch.setitem(sys.modules, "dpdata.format", None)
    with pytest.raises(InputError, match=r"atomnn\[formats\]"):
        atomnn.read(tmp_path / "OUTCAR")


def test_a_killed_espresso_job_gives_its_whole_steps(tmp_path):
    (path := tmp_path / "relax.out").write_text(QE + qe_step(0) + qe_step(1) + qe_step(2) + "JOB DONE.\n")
    assert [a.get_potential_energy() for a in atomnn.read(path)] == pytest.approx(-Ry * np.arange(0.25, 3), 1e-6)
    path.write_text(QE + qe_step(0) + qe_step(1) + qe_step(2)[:-9])
    with pytest.warns(AtomnnWarning, match="did not finish"):
        assert len(atomnn.read(path)) == 2


def test_cp2k_gives_one_geometry_as_it_was_oriented(tmp_path):
    (path := tmp_path / "job.log").write_text(CP2K)
    [atoms] = atomnn.read(path)
    assert atoms.get_potential_energy() == pytest.approx(-1.5 * Hartree)
    assert atoms.get_forces()[0] == pytest.approx([0.01 * Hartree / Bohr, 0, 0])
    assert (str(atoms.symbols), atoms.pbc.any(), atoms.info["charge"]) == ("H2", False, 1)
    path.write_text(CP2K + " ENERGY| Total FORCE_EVAL ( QS ) energy (a.u.):  -1.6\n")
    with pytest.raises(InputError, match=r"2 energies.*pos-1.xyz"):
        atomnn.read(path)


def test_cp2k_jobs_keep_apart_and_take_no_element_from_a_kinds_name(tmp_path):
    failed, other = CP2K.replace("run conv", "run NOT conv"), CP2K.replace("-1.5", "-2.5").replace("0.700", "0.800")
    (tmp_path / "job.log").write_text(CP2K.replace("kind: H1", "kind: Hg") + failed + other)
    with pytest.warns(AtomnnWarning, match="frame 1: its SCF did not converge"):
        images = atomnn.read(tmp_path / "job.log")
    assert [str(atoms.symbols) for atoms in images] == ["H2"] * 3
    assert [atoms.calc.results.get("energy", 0) / Hartree for atoms in images] == pytest.approx([-1.5, 0, -2.5])
    assert images[2].positions[1, 0] == 0.8


def test_cp2k_dynamics_is_matched_by_step(tmp_path):
    def frames(steps, first, second):
        comment = " i = {:8}, time = {:12.3f}, E = {:20.10f}".format
        return "".join(f"  2\n{comment(k, k / 2, -k - 0.25)}\n H {first(k)} 0 0\n H {second(k)} 0 0\n" for k in steps)

    (tmp_path / "md-pos-1.xyz").write_text(frames([0, 1, 2, 2], lambda k: 0, lambda k: 0.7 + k / 10))
    (tmp_path / "md-frc-1.xyz").write_text(frames([0, 2], lambda k: k + 0.5, lambda k: -k - 0.5))
    (tmp_path / "md.out").write_text(CP2K + CP2K[CP2K.index(" ENERGY") :])
    rows = "".join(f" {k} {k / 2} {8 + k} 0 0 1 8 0 0 0 8 512\n" for k in range(3))
    (tmp_path / "md-1.cell").write_text(f"#   Step   Time [fs]       Ax [Angstrom]\n{rows}")
    with pytest.warns(AtomnnWarning, match="frame 1: its file of forces lacks this step"):
        first, middle, last = atomnn.read(tmp_path)
    assert (first.get_potential_energy(), last.get_potential_energy()) == pytest.approx([-Hartree / 4, -2.25 * Hartree])
    assert last.get_forces()[0] == pytest.approx([2.5 * Hartree / Bohr, 0, 0])
    assert (last.cell[:2].tolist(), last.pbc.all(), last.positions[1, 0]) == (
        [[10, 0, 0], [1, 8, 0]],
        True,
        pytest.approx(0.9),
    )
    assert "forces" not in middle.calc.results
    with pytest.raises(InputError, match=r"it holds forces; give md-pos-1\.xyz"):
        atomnn.read(tmp_path / "md-frc-1.xyz")


def test_outcars_that_were_joined_keep_their_own_elements(tmp_path):
    (tmp_path / "OUTCAR").write_text(OUTCAR + outcar_step(0) + OUTCAR.replace(" H ", " Li ") + outcar_step(1))
    assert_steps(tmp_path / "OUTCAR", range(2))
    assert [str(atoms.symbols) for atoms in atomnn.read(tmp_path / "OUTCAR")] == ["H2", "Li2"]


def test_an_outcar_with_a_vdw_correction_beside_the_logs_of_its_job(tmp_path):
    step = (
        outcar_step(0)
        .replace("(eV/Angst)", "(eV/Angst),     FORCE-w/o vdW (eV/Angst)")
        .replace(".5 0 0", ".5 0 0 7 7 7")
    )
    step = step.replace("-0.25 eV", "-0.25 eV    w/o vdW =  -7.0 eV").replace("-9.0 ", "-9.0 eV   w/o vdW =  -7.0 ")
    (tmp_path / "OUTCAR").write_text(OUTCAR + step.replace("-9.5", "-9.5 eV    w/o vdW =  -7.0"))
    for name in ("slurm-123.out", "vasp.log", "stdout"):
        (tmp_path / name).write_text(" vasp.6.3.0 20Jan22 (build)\n POSCAR found type information\n   1 F= -.25E+00\n")
    assert_steps(tmp_path, [0])


def training_set(steps):
    rule, stars, bars = "-" * 50, "*" * 50, "=" * 50
    text = f" 1.0 Version\n{stars}\n     The number of configurations\n{rule}\n  {len(steps)}\n"
    for k in steps:
        sections = {"System name": "Forces", "The number of atoms": 2, "Atom types and atom numbers": "H 1\n H1 1"}
        sections |= {"Primitive lattice vectors (ang.)": "0 8 0\n0 0 8\n8 0 0", "Total energy (eV)": -k - 0.25}
        sections |= {
            "Atomic positions (ang.)": f"0 0 0\n0.{7 + k} 0 0",
            "Forces (eV ang.^-1)": f"{k}.5 0 0\n-{k}.5 0 0",
        }
        sections |= {"Stress (kbar)": f"XX YY ZZ\n{rule}\n10 20 30.0\n{rule}\n XY YZ ZX\n{rule}\n60 40 50.0"}
        text += f"{stars}\n     Configuration num.  {k + 1}\n"
        text += "".join(f"{bars}\n     {title}\n{rule}\n  {body}\n" for title, body in sections.items())
    return text


def test_the_training_set_of_vasps_force_field(tmp_path):
    (tmp_path / "ML_AB").write_text(training_set([0]))
    (tmp_path / "ML_ABN").write_text(text := training_set([0, 1]))
    assert_steps(tmp_path, range(2))
    assert atomnn.read(tmp_path)[1].get_stress() == pytest.approx(-np.arange(1, 7) * GPa)
    for end in (-3, -200):
        (tmp_path / "ML_ABN").write_text(text[:end])
        with pytest.warns(AtomnnWarning, match="frame 1: the file is cut off"):
            assert_steps(tmp_path / "ML_ABN", [0])


def test_espresso_gives_the_energy_after_exact_exchange_whatever_else_it_prints(tmp_path):
    noise = (
        "     End of self-consistent calculation\n\n === HUBBARD OCCUPATIONS ===\n     Dipole  0.1 Ry au,  0.3 Debye\n"
    )
    rounds = f"{noise}!    total energy   =  -7.0 Ry\n{noise}!    total energy   =  -8.0 Ry\n!!   total"
    steps = "".join(qe_step(k).replace("!    total", rounds) for k in range(2))
    other = QE.replace("H   tau", "Li  tau") + qe_step(0) + "JOB DONE.\n"
    (tmp_path / "pw.out").write_text(f"{QE}     number of k points=     1\n{steps}JOB DONE.\n{other}")
    images = atomnn.read(tmp_path / "pw.out")
    assert [atoms.get_potential_energy() / Ry for atoms in images] == pytest.approx([-0.25, -1.25, -0.25], 1e-6)
    assert [str(atoms.symbols) for atoms in images] == ["H2", "H2", "Li2"]


def test_espresso_gives_no_label_from_an_scf_that_failed(tmp_path):
    loose = qe_step(1).replace("Ry\n", "Ry\n     estimated scf accuracy    <       0.02 Ry\n")
    head = f"{QE}     scf convergence threshold =      1.0E-06\n"
    (path := tmp_path / "pw.out").write_text(head + qe_step(0) + loose + "JOB DONE.\n")
    with pytest.warns(AtomnnWarning, match="frame 1: its SCF did not converge"):
        assert [len(atoms.calc.results) for atoms in atomnn.read(path)] == [2, 0]
    path.write_text(f"{head}     convergence NOT achieved after 100 iterations: stopping\nJOB DONE.\n")
    with pytest.raises(InputError, match="an SCF did not converge"):
        atomnn.read(path)


def test_espresso_6_moves_its_atoms_and_cell_in_units_of_alat(tmp_path):
    def step(k, cards):
        return cards + qe_step(k)[qe_step(k).index("!") :].replace("cartesian", "Cartesian")

    stress = "   total   stress  (Ry/bohr**3)     (kbar)     P=  1.0\n" + " 0.001 0.0 0.0   147.1 0.0 0.0\n"
    stress += " 0.0 0.0 0.0  0.0 0.0 0.0\n" * 2
    cell = "CELL_PARAMETERS (alat=  5.00000000)\n 2.2 0.0 0.0\n 0.2 2.0 0.0\n 0.0 0.0 2.0\n\n\n"
    text = QE + qe_step(0) + step(1, "ATOMIC_POSITIONS (alat)\nH 0.0 0.0 0.0   0 0 0\nH 0.15 0.0 0.0\n")
    text += step(2, f"{cell}ATOMIC_POSITIONS (crystal)\nH 0.0 0.0 0.0\nH 0.1 0.5 0.0\n") + stress
    (tmp_path / "pw.out").write_text(text + "JOB DONE.\n")
    images = atomnn.read(tmp_path / "pw.out")
    expected = [[1.4, 0, 0], [1.5, 0, 0], [1.6, 5, 0]]
    assert np.array([atoms.positions[1] for atoms in images]) / Bohr == pytest.approx(np.array(expected))
    assert [atoms.get_volume() / Bohr**3 for atoms in images] == pytest.approx([1000, 1000, 1100])
    assert images[1].get_forces(apply_constraint=False)[0] == pytest.approx([1.5 * Ry / Bohr, 0, 0])
    assert images[2].get_stress() == pytest.approx([-0.001 * Ry / Bohr**3, 0, 0, 0, 0, 0])


def test_espresso_gives_no_label_from_a_round_of_exact_exchange_that_is_not_the_last(tmp_path):
    (tmp_path / "pw.out").write_text(f"{QE}!    total energy = -7.0 Ry\n  EXX: now go back to refine\nJOB DONE.\n")
    with pytest.warns(AtomnnWarning, match="before its exact exchange has converged"):
        assert atomnn.read(tmp_path / "pw.out")[0].calc.results == {}


def test_a_reader_that_waits_for_a_missing_line_does_not_hang(tmp_path):
    (tmp_path / "job.restart").write_text("no sections\n")
    with pytest.raises(InputError, match="ends too early"):
        atomnn.read(tmp_path / "job.restart")
