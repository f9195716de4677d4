"""The output of quantum-chemistry programs, cut down to the lines that readers use, for an H₂ that stretches."""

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
def test_unconverged_vasp_steps_are_named(tmp_path, name):
    head, step, end = VASP[name]
    (tmp_path / name).write_text(head + step(0) + step(1, iterations=5) + step(2) + end)
    with pytest.warns(AtomnnWarning, match=r"frame 1: .*NELM = 5"):
        assert_steps(tmp_path / name, range(3))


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
def test_only_the_steps_of_an_outcar_that_have_dft_forces_are_read(tmp_path, middle, message):
    (tmp_path / "OUTCAR").write_text(OUTCAR + outcar_step(0) + outcar_step(1, **middle) + outcar_step(2))
    with pytest.warns(AtomnnWarning, match=message):
        assert_steps(tmp_path / "OUTCAR", [0, 2])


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
    for text, message in ((CP2K * 2, "got 2 energies"), (CP2K.replace("run conv", "run NOT conv"), "not converge")):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            atomnn.read(path)


def test_a_reader_that_waits_for_a_missing_line_does_not_hang(tmp_path):
    (tmp_path / "job.restart").write_text("no sections\n")
    with pytest.raises(InputError, match="ends too early"):
        atomnn.read(tmp_path / "job.restart")
