"""Gaussian, ORCA, CASTEP, FHI-aims and LAMMPS, cut down to the lines that readers use, for an H₂ that stretches."""

import subprocess
import sys

import pytest
from ase.units import Bohr, GPa, Hartree

import atomnn
from atomnn import InputError
from atomnn.errors import AtomnnWarning

RULE = " " + "-" * 60 + "\n"
GAUSSIAN = " Entering Gaussian System, Link 0=g16\n Initial command:\n Charge =  0 Multiplicity = 1\n"
GAUSSIAN_END = " 1\\1\\GINC-NODE\\Force\\RB3LYP\\\\@\n\n Normal termination of Gaussian 16\n"
MP2 = "E2 =    -0.1D+00 EUMP2 =    -0.8D+01\n "
MP4 = f"{MP2}E3=  -0.1D-01  EUMP3=  -0.7D+01\n E4(SDQ)=  -0.1D-02  UMP4(SDQ)=  -0.65D+01\n "
ORCA, ORCA_END = "   * O   R   C   A *\n", "   ****ORCA TERMINATED NORMALLY****\n"
CASTEP = " | Materials Studio CASTEP version 2017 |\n  Real Lattice(A)   Reciprocal Lattice(1/A)\n"
CASTEP += "".join(f"  {row}   0.1 0.1 0.1\n" for row in ("10.0 0.0 0.0", "0.0 9.0 0.0", "0.0 0.0 8.0"))
CASTEP_END = "Total time          =     92.57 s\n"
AIMS = """  Invoking FHI-aims ...
  | Number of atoms                   :        2
  | Number of Kohn-Sham states (occupied + empty):  4
  | Number of spin channels :  1
  The structure contains 2 atoms, and a total of 2.000 electrons.
  Input geometry:
  | Atomic structure:
  |       Atom                x [A]            y [A]            z [A]
  |    1: Species H  0.0 0.0 0.0
  |    2: Species H  0.7 0.0 0.0
  Complete information for previous time-step:
  Begin self-consistency iteration #    1
"""


def orientation(name, position):
    rows = f"      1     1     0    0.000000    0.000000    0.000000\n      2     1     0    {position}\n"
    return f"      {name} orientation:\n{RULE} Center Atomic\n Number Number\n{RULE}{rows}{RULE}"


def gaussian_step(k, tables=("Input", "Standard"), before="", after="", force=None):
    places = {"Input": f"0.{7 + k} 0.0 0.0", "Standard": f"0.0 0.0 0.{7 + k}"}
    rows = f"      1        1   {force or f'{k}.5 0.0 0.0'}\n      2        1   -{k}.5 0.0 0.0\n"
    return (
        "".join(orientation(name, places[name]) for name in tables)
        + f"{before} SCF Done:  E(RB3LYP) =  {-9.0 if after else -k - 0.25}     A.U. after    8 cycles\n{after}"
        + f" ***** Axes restored to original set *****\n{RULE}"
        + f" Center     Atomic        Forces (Hartrees/Bohr)\n Number     Number   X   Y   Z\n{RULE}{rows}{RULE}"
    )


def orca_step(k, title="CARTESIAN GRADIENT\n-----\n", names=("1 H ", "2 H "), remark=""):
    return (
        f"CARTESIAN COORDINATES (ANGSTROEM)\n-----\n  H  0.0 0.0 0.0\n  H  0.{7 + k} 0.0 0.0\n\n"
        f"FINAL SINGLE POINT ENERGY   -{k}.25{remark}\n"
        + f"{title}\n  {names[0]}:  -{k}.5 0.0 0.0\n  {names[1]}:  {k}.5 0.0 0.0\n\n"
        * bool(title)
    )


def castep_atoms(k):
    rows = f"  x  H  1  0.0 0.0 0.0  x\n  x  H:b  2  0.0{7 + k} 0.0 0.0  x\n"
    return f"  x  Element Atom  Fractional coordinates of atoms  x\n  x  Number u v w  x\n  x-----x\n{rows}  xxxxx\n"


def castep_energy(k):
    return f"Final energy, E = -8.0 eV\nFinal energy, E = -9.0 eV\nFinal free energy (E-TS) = -{k}.25 eV\n"


def castep_box(title, unit, rows):
    return (
        f" ***** {title} *****\n *  *\n * Cartesian components ({unit}) *\n * --- *\n * x y z *\n *  *\n{rows} *  *\n"
    )


def castep_forces(k, title="Symmetrised Forces", mark=""):
    return castep_box(title, "eV/A", f" * H  1  {k}.5 0.0 0.0 *\n * H:b  2  -{k}.5{mark} 0.0 0.0 *\n")


def aims_step(k):
    moved = "  Atomic structure (and velocities) as used in the preceding time step:\n"
    moved += f"  x y z\n  atom   0 0 0 H\n  atom   0.{7 + k} 0 0 H\n"
    return (
        "  Begin self-consistency loop: Re-initialization.\n" * bool(k)
        + f"\n  Energy and forces in a compact form:\n  | Electronic free energy        :  -{k}.25 eV\n"
        + f"  Total atomic forces (unitary forces cleaned) [eV/Ang]:\n  |  1  {k}.5 0 0\n  |  2  -{k}.5 0 0\n\n"
        + moved * bool(k)
        + " ------\n"
    )


def dump(step, columns="id type x y z fx fy fz", names=("", "")):
    box = "ITEM: BOX BOUNDS pp pp pp\n" + "0 9\n" * 3
    rows = f"2 1 {names[0]} 2 0 0 -1.5 0 0\n1 2 {names[1]} 0 0 0 1.5 0 0\n"
    return f"ITEM: TIMESTEP\n{step}\nITEM: NUMBER OF ATOMS\n2\n{box}ITEM: ATOMS {columns}\n{rows}"


@pytest.fixture
def read(tmp_path):
    def from_text(text, **options):
        (tmp_path / "job.out").write_text(text)
        return atomnn.read(tmp_path / "job.out", **options)

    return from_text


def assert_steps(images, steps, energy=Hartree, force=Hartree / Bohr):
    for atoms, k in zip(images, steps, strict=True):
        assert atoms.get_potential_energy() == pytest.approx((-k - 0.25) * energy)
        assert atoms.positions[1] == pytest.approx([0.7 + k / 10, 0, 0])
        assert atoms.get_forces()[0] == pytest.approx([(k + 0.5) * force, 0, 0])


def test_gaussian_gives_every_job_and_each_step_once(read):
    optimisation = GAUSSIAN + gaussian_step(0) + gaussian_step(1) + orientation("Input", "0.8 0.0 0.0") + GAUSSIAN_END
    frequencies = f" Link1:  Proceeding to internal job step number  2.\n{gaussian_step(1)}{GAUSSIAN_END}"
    cation = f" Initial command:\n Charge =  1 Multiplicity = 2\n{gaussian_step(2)}{GAUSSIAN_END}"
    assert_steps(images := read(optimisation + frequencies + cation), range(3))
    assert [atoms.info["charge"] for atoms in images] == [0, 0, 1]
    with pytest.warns(AtomnnWarning, match="did not finish"):
        assert_steps(read(optimisation + GAUSSIAN + gaussian_step(2)[:-80]), range(2))


@pytest.mark.parametrize(
    "line",
    [
        "Total Energy, E(TD-HF/TD-DFT) =  -0.25",
        "Total Energy, E(CIS/TDA) =  -0.25",
        "ONIOM: extrapolated energy =  -0.25",
        "E2 =    -0.1D+00 EUMP2 =    -0.25D+00",
        "E2(B2PLYPD3) =    -0.1D+00 E(B2PLYPD3) =    -0.25D+00",
        f"{MP2}E3=  -0.1D-01  EUMP3=  -0.25D+00",
        f"{MP4}E4(SDTQ)= -0.1D-02  UMP4(SDTQ)= -0.25D+00",
        f"{MP4}DEMP5 =  -0.1D-02 MP5 =  -0.25D+00",
        f"{MP4}DE(Corr)= -0.4D-01 E(Corr)=  -6.0\n DE(Corr)= -0.5D-01 E(CORR)=  -0.25  Delta=-3.6D-08",
        f"{MP4}DE(CI)=  -0.5D-01  E(CI)=  -0.25\n E(CI,SIZE)=  -6.0",
        f"{MP4}Wavefunction amplitudes converged. E(Corr)=  -6.0\n T5(CCSD)= 0.1D-04\n CCSD(T)= -0.25D+00",
        f"{MP4}DE(Corr)= -0.5D-01 E(CORR)=  -6.0\n QCISD(T)= -0.25D+00",
        "CCSD(T)= -0.25D+00\n Numerically differentiating energies.\n SCF Done:  E(RHF) = -9.1\n CCSD(T)= -0.6D+01",
    ],
)
@pytest.mark.filterwarnings("ignore:.*those of an excited state")
def test_gaussian_gives_the_energy_that_belongs_to_its_forces(read, line):
    assert_steps(read(GAUSSIAN + gaussian_step(0, after=f" {line}\n") + GAUSSIAN_END), [0])
    energy_only = gaussian_step(0, after=f" {line}\n").partition(" ***** Axes")[0]
    assert read(GAUSSIAN + energy_only + GAUSSIAN_END)[0].calc.results == {"energy": -0.25 * Hartree}


def test_oniom_gives_the_sum_of_its_layers_and_never_one_of_them(read):
    layer = " ONIOM: generating point  3 -- low level on real system.\n" + gaussian_step(2, [])
    total = gaussian_step(0, []).partition("cycles\n")[2].replace("  Forces", "Integrated Forces")
    start = GAUSSIAN + orientation("Input", "0.7 0.0 0.0") + layer * 3
    assert_steps(read(f"{start} ONIOM: extrapolated energy =  -0.25\n{total}{GAUSSIAN_END}"), [0])
    with pytest.warns(AtomnnWarning, match="before the final energy|did not finish"):
        assert read(start)[0].calc.results == {}


def test_a_correlated_gaussian_job_that_was_killed_gives_no_lower_energy(read):
    with pytest.warns(AtomnnWarning, match="before the final energy|did not finish"):
        (atoms,) = read(GAUSSIAN + gaussian_step(0, after=f" {MP4}\n").partition(" ***** Axes")[0])
    assert atoms.calc.results == {}


def test_gaussians_forces_are_left_out_if_their_axes_are_unknown(read):
    with pytest.warns(AtomnnWarning, match="in the input's axes"):
        (atoms,) = read(GAUSSIAN + gaussian_step(0, ["Standard"]) + GAUSSIAN_END)
    assert atoms.calc.results == {"energy": -0.25 * Hartree}


def test_gaussians_large_forces_run_together(read):
    (atoms,) = read(GAUSSIAN + gaussian_step(0, force="219.870882556-1030.493229556   0.0") + GAUSSIAN_END)
    assert atoms.get_forces()[0, 1] == pytest.approx(-1030.493229556 * Hartree / Bohr)


def test_gaussian_gives_no_label_from_an_scf_that_failed_unless_a_second_converged(read):
    failure = " >>>>>>>>>> Convergence criterion not met.\n"
    with pytest.warns(AtomnnWarning, match="its SCF did not converge"):
        assert read(GAUSSIAN + gaussian_step(0, before=failure) + GAUSSIAN_END)[0].calc.results == {}
    assert_steps(read(GAUSSIAN + gaussian_step(0, before=f"{failure} SCF Done:  E(RHF) = -9.0\n") + GAUSSIAN_END), [0])


def test_orca_gives_every_step_and_job_with_its_own_gradient(read):
    steps = orca_step(0) + orca_step(1, "CARTESIAN GRADIENT (NUMERICAL)\n-----") + ORCA_END + ORCA
    *images, last = read(ORCA + steps + orca_step(2, "The final MP2 gradient", "01") + orca_step(0, "") + ORCA_END)
    assert_steps(images, range(3))
    assert last.calc.results == {"energy": -0.25 * Hartree}


def test_orca_gives_no_label_from_an_scf_that_failed_or_a_step_that_is_cut_off(read):
    with pytest.warns(AtomnnWarning, match="frame 0: its SCF did not converge"):
        assert read(ORCA + orca_step(0, remark="   (SCF not fully converged!)") + ORCA_END)[0].calc.results == {}
    with pytest.warns(AtomnnWarning, match="its last step is left out"):
        assert_steps(read(ORCA + orca_step(0) + orca_step(1)[:-9]), [0])


def test_orca_gives_no_regions_energy_for_a_multiscale_job(read):
    with pytest.warns(AtomnnWarning, match="multiscale"):
        (atoms,) = read(ORCA + orca_step(0, remark="\nFINAL SINGLE POINT ENERGY (QM/QM2)  -7.5") + ORCA_END)
    assert atoms.calc.results == {}


def test_casteps_cell_relaxation_gives_each_cell_its_own_energy(read):
    def cutoff(energy):
        return f"Calculating total energy with cut-off of  150.000eV.\nFinal energy =  {energy} eV\n(not corrected)\n"

    def cell(a):
        return CASTEP.partition("\n")[2].replace("10.0", f"{a}.0")

    text = CASTEP + castep_atoms(0) + cutoff(-9.0) + cutoff(-0.25) + " finite basis dEtot/dlog(Ecut) = -2.2eV\n"
    text += cell(11) + castep_energy(1) + cell(12) + castep_energy(2) + cell(11) + castep_forces(1)
    images = read(text + CASTEP_END)
    assert [(atoms.cell[0, 0], atoms.get_potential_energy()) for atoms in images] == [
        (10, -0.25),
        (11, -1.25),
        (12, -2.25),
    ]
    assert [atoms.positions[1, 0] for atoms in images] == pytest.approx([0.7, 0.77, 0.84])
    assert ["forces" in atoms.calc.results for atoms in images] == [False, True, False]


def test_casteps_search_for_a_transition_state_gives_the_geometries_that_it_prints(read):
    def found(k, title):
        head = " +++\n  +  Element Atom  +\n  +  Number x y z  +\n +++\n"
        return (
            f" {title}:  -{k}.25000 eV\n Energy of reaction:  0.50000 eV\n  Coordinates: Fractional components\n{head}"
            f"  +H  1  0.0 0.0 0.0  +\n  +H  2  0.0{7 + k} 0.0 0.0  +\n +++\n"
            f"  Forces: Cartesian components: eV/A\n{head}"
            f"  +H  1  {k}.5 0.0 0.0  +\n  +H  2  -{k}.5 0.0 0.0  +\n +++\n"
        )

    text = CASTEP + "".join(
        f"  x  {name}  x\n  xxxx\n{castep_atoms(k)}" for k, name in enumerate(["Reactant", "Product"])
    )
    text += castep_energy(0) + castep_energy(0) + found(0, "Energy") + castep_energy(1) + found(1, "Energy")
    text += castep_energy(5) + castep_energy(2) + castep_energy(6) + found(2, "Energy of transition state")
    with pytest.warns(AtomnnWarning, match="for which the file has no positions"):
        assert_steps(read(text + CASTEP_END), range(3), 1, 1)


@pytest.mark.parametrize("move", ["", " Starting MD iteration 1 ...\n" + CASTEP.partition("\n")[2]])
def test_castep_gives_no_frame_for_atoms_that_moved_unseen(read, move):
    text = CASTEP + castep_atoms(0) + castep_energy(0) + castep_forces(0) + move + castep_energy(1) + castep_forces(1)
    with pytest.warns(AtomnnWarning, match="for which the file has no positions"):
        assert_steps(read(text + CASTEP_END), [0], 1, 1)


def test_castep_gives_every_job_and_joins_an_optimisations_last_forces_to_their_energy(read):
    stress = castep_box("Stress Tensor", "GPa", " * x 1.0 0.0 0.0 *\n * y 0.0 2.0 0.0 *\n * z 0.0 0.0 3.0 *\n")
    single = CASTEP + castep_atoms(0) + castep_energy(0) + castep_forces(0) + stress + CASTEP_END
    trials = "".join(castep_atoms(k) + castep_energy(k) for k in (1, 2))
    first, best, worse = read(single + CASTEP + trials + castep_atoms(1) + castep_forces(1) + CASTEP_END)
    assert_steps([first, best], range(2), 1, 1)
    assert first.get_stress() == pytest.approx([GPa, 2 * GPa, 3 * GPa, 0, 0, 0])
    assert (list(best.calc.results), worse.calc.results) == (["energy", "forces"], {"energy": -2.25})


def test_casteps_constrained_forces_and_failed_scfs_are_no_labels(read):
    job = CASTEP + castep_atoms(0) + castep_energy(0) + "{}" + CASTEP_END
    held = castep_forces(1, "Constrained Forces", " (cons'd)")
    assert_steps(read(job.format(castep_forces(0, "Unconstrained Forces") + held)), [0], 1, 1)
    assert read(job.format(held))[0].get_forces()[:, 0] == pytest.approx([1.5, float("nan")], nan_ok=True)
    with pytest.warns(AtomnnWarning, match="SCF did not converge"):
        assert read(job.format("*Warning* system has not reached the groundstate.\n"))[0].calc.results == {}


def test_aims_dynamics_that_was_cut_off_gives_its_whole_steps(read):
    whole = AIMS + aims_step(0) + aims_step(1)
    assert_steps(read(f"{whole}  Have a nice day.\n" * 2), [0, 1, 0, 1], 1, 1)
    with pytest.warns(AtomnnWarning, match="its last step is left out"):
        assert_steps(read(whole + aims_step(2)[:-40]), range(2), 1, 1)


def test_aims_relaxation_gives_each_geometry_the_scf_that_follows_it(read):
    def results(k):
        return aims_step(k).partition("  Atomic structure")[0]

    restarted = "  Self-consistency cycle not yet converged - restarting mixer\n" + results(5)
    moved = "  Updated atomic structure:\n  x y z\n  atom  0.0 0.0 0.0 H\n  atom  0.8 0.0 0.0 H\n ------\n"
    text = AIMS + restarted + "  Self-consistency cycle converged.\n" + results(0) + moved + results(1)
    assert_steps(read(f"{text}  Have a nice day.\n"), range(2), 1, 1)
    with pytest.warns(AtomnnWarning, match="frame 0: its SCF did not converge"):
        (atoms,) = read(f"{AIMS} * WARNING! SELF-CONSISTENCY CYCLE DID NOT CONVERGE\n{results(0)}  Have a nice day.\n")
    assert atoms.calc.results == {}


def test_aims_gives_the_energy_of_a_correlated_method(read):
    summary = "  | Total energy after the post-s.c.f. correlation calculation     :  -3.5 eV\n  Have a nice day.\n"
    assert read(AIMS + aims_step(0).partition("  Total atomic")[0] + summary)[0].calc.results == {"energy": -3.5}


def test_aims_is_read_without_the_module_that_ase_is_removing(tmp_path):
    (path := tmp_path / "aims.out").write_text(f"{AIMS}{aims_step(0)}  Have a nice day.\n")
    code = "import sys; sys.modules['ase.io.aims'] = None; import atomnn; print(len(atomnn.read(sys.argv[1])))"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "1\n"


def test_a_dump_has_no_energy_and_takes_its_elements_from_the_user(read):
    for text in (dump(0) + dump(5), dump(0, "id type element x y z fx fy fz", "CC")):
        atoms = read(text, elements="Cu,Au")[-1]
        assert (str(atoms.symbols), list(atoms.calc.results), atoms.get_forces()[0, 0]) == ("AuCu", ["forces"], 1.5)
        with pytest.raises(InputError, match="does not name its elements"):
            read(text)
    assert str(read(dump(0, "id type element x y z fx fy fz", ("O", "H")))[0].symbols) == "HO"
    with pytest.warns(AtomnnWarning, match="frame 1: the file is cut off"):
        assert len(read(dump(0) + dump(5)[:-2], elements="Cu,Au")) == 1
    with pytest.raises(InputError, match="more rows of atoms than the 2"):
        read(dump(0) + "3 1 4 0 0 0 0 0\n", elements="Cu,Au")
    with pytest.raises(InputError, match="units real"):
        read("ITEM: UNITS\nreal\n" + dump(0), elements="Cu,Au")


def test_a_librarys_error_is_never_the_only_cause(read):
    with pytest.raises(InputError, match="it is damaged, or not laid out as expected of its format, Quantum espresso"):
        read("     Program PWSCF v.7.2\n!    total energy = -1.0 Ry\nJOB DONE.\n")
