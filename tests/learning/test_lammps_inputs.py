"""What is made of a LAMMPS input without LAMMPS: its copy, its elements and its errors."""

from pathlib import Path

import pytest

import atomnn
from atomnn import InputError
from atomnn.learning.jobs.lammps.elements import Types
from atomnn.learning.jobs.lammps.running import is_mistake, numbers_in
from atomnn.learning.jobs.lammps.script import Script, diverted

pytestmark = pytest.mark.filterwarnings("ignore::atomnn.errors.AtomnnWarning")
BOX = "units metal\nread_data cu.data\n"


@pytest.fixture(autouse=True)
def in_a_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())


@pytest.mark.parametrize(
    "marked",
    [
        "  @pair_style eam/alloy # the old one\r\npair_coeff * * &\r\n  f Cu\r\n@pair_modify shift yes\r\n",
        "@pair_style hybrid/overlay &\n  eam &\n  coul/long 9\n@kspace_style pppm 1e-5\n@quit",
        '@plugin load "my model/atomnnplugin.so"\nplugin load other.so\n@pair_style atomnn',
        'if "$a > 1" then &\n  "@pair_style eam" &\n  else \'@quit\'',
        '# pair_style eam\nprint "pair_style eam"\nprint """\npair_style eam\n"""\nvariable a string &\nquit\nquitter',
    ],
)
def test_only_commands_that_choose_the_forces_or_quit_are_diverted(marked):
    assert diverted(marked.replace("@", "")) == marked.replace("@", "atomnn_job ")


def test_the_copy_has_what_the_input_reads_and_nothing_that_it_writes(tmp_path):
    text = """variable size index small large
        variable k loop 2
        include ../shared/in.setup
        read_data "my data/${size}.data" # unused.data
        read_restart state.$k
        variable t file temperatures
        dump 1 all atom 10 out/melt.dump
        fix 1 all ave/time 1 1 1 c_thermo_temp file means
        write_data ../final.data
    """
    read = "job/my data/small.data", "job/my data/large.data", "job/state.1", "job/temperatures", "job/mass[1]"
    others = "job/unused.data", "job/my data/other.data", "job/out/melt.dump", "job/means", "final.data"
    write(dict.fromkeys(read + others, "1") | {"job/in.a": text, "shared/in.setup": "pair_style eam\ninclude mass[1]"})
    copy = (script := Script(tmp_path / "job/in.a")).copy_to(folder := tmp_path / "copy")
    found = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    assert found == {*read, "job/in.a", "shared/in.setup"}
    assert (copy, (copy.parent / "out").is_dir()) == (folder / "job/in.a", True)
    assert (folder / "shared/in.setup").read_text().startswith("atomnn_job pair_style")

    before = script.identity()
    write(dict.fromkeys(others, "2"))
    assert Script(script.path).identity() == before
    write({read[0]: "2"})
    assert Script(script.path).identity() != before


def types_after(style, lines, masses, labels=None, given=None):
    types = Types(given, lambda name: Path(name) if Path(name).exists() else None)
    types.pair_style(style.split())
    weighed = {k for line in lines for k in types.pair_coeff(line.split(), len(masses))}
    types.update(masses, labels or [""] * len(masses))
    return types, weighed


@pytest.mark.parametrize(
    ("arguments", "symbols", "weighed"),
    [
        (("eam/alloy", ["* * CuNi.eam.alloy Ni Cu"], [1, 1]), "Ni Cu", {0, 1}),
        (("meam", ["* * library.meam Ni Al NiAl.meam Al Al Ni"], [0, 0, 0]), "Al Al Ni", {0, 1, 2}),
        (("eam", ["1*2 1*2 potentials/Cu_u3.eam", "3 3 Au.eam"], [0, 0, 0]), "Cu Cu Ag", {0, 1, 2}),
        (("mliap unified m.mliap 0", ["* * Cu Au"], [1, 1]), "Cu Au", set()),
        (("hybrid sw lj/cut 5", ["* * sw Si.sw Si NULL", "* 2 lj/cut 1 3"], [28, 39.948]), "Si Ar", set()),
        (("", [], [58.71, 58.933, 208.98]), "Ni Co Bi", set()),
        (("", [], [2.014, 0, 40], ["H", "O", "Ca"]), "H O Ca", set()),
        (("sw", ["* * Si.sw Si"], [28.09], None, ["Ge"]), "Ge", set()),
    ],
)
def test_elements_come_from_names_labels_or_masses(arguments, symbols, weighed):
    write({"Au.eam": "misnamed\n 47 107.87 4.09 FCC\n"})
    types, found = types_after(*arguments)
    assert (types.symbols, found) == (symbols.split(), weighed)


@pytest.mark.parametrize(
    ("mass", "label", "words"),
    [(40, "", "Ar or Ca"), (1, "", "no element"), (0, "", "no mass"), (1.008, "Ho", "label is Ho, but its mass")],
)
def test_an_element_is_never_guessed(mass, label, words):
    types, _ = types_after("lj/cut 5", ["* * 1 1"], [mass], [label])
    assert types.symbols == [None]
    assert words in types.causes[0]


def test_errors_that_forces_can_cause_are_no_mistakes():
    assert is_mistake("ERROR: Unknown command: rnu 100 (src/input.cpp:315)")
    assert is_mistake("ERROR: Illegal velocity command (src/velocity.cpp:60)\nLast input line: velocity all")
    assert not is_mistake("ERROR: Illegal lattice command (src/lattice.cpp:60)\nLast input line: lattice fcc $a")
    assert not is_mistake("ERROR: Lost atoms: original 32 current 30 (src/thermo.cpp:526)\nLast input line: run 9")
    assert not is_mistake("ERROR: atomnn: at step 7, atom 2 (Cu) is in the same place (pair_atomnn_guard.cpp:85)")


def test_a_result_in_words_is_refused():
    assert [numbers_in(text) for text in (None, "1e-3", "[ 2", "1 -2.5", "[1,2]")] == [
        None,
        1e-3,
        [2],
        [1, -2.5],
        [1, 2],
    ]
    with pytest.raises(InputError, match="must hold a number"):
        numbers_in("melted")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"in.a": "units real\nread_data cu.data"}, "has units real"),
        ({"in.a": "1\n\nCu 0 0 0"}, "is no LAMMPS input"),
        ({"in.a": f"{BOX}write_data {Path(__file__).parent / 'absent/cu.data'}"}, "would overwrite"),
        ({"run/lammps-run/mine": ""}, "would be lost"),
        ({"in.a": "read_data run/lammps-run/b", "run/lammps-run/b": "", "run/lammps-run/.atomnn": ""}, "run empties"),
        ({}, "there is no program"),
        ({"my lmp/bin/lmp": "#!/bin/sh"}, "headers .* are not beside it"),
        ({"my lmp/bin/lmp": "#!/bin/sh\necho no", "my lmp/src/pair.h": ""}, "does not answer as LAMMPS does: no"),
        ({"my lmp/bin/lmp": "#!/bin/sh\necho Installed packages: MC", "my lmp/src/pair.h": ""}, "lacks the package"),
    ],
)
def test_what_cannot_run_is_refused_before_any_label(files, words, potential):
    write({"in.a": BOX} | files)
    for program in Path().glob("*/bin/lmp"):
        program.chmod(0o755)
    with pytest.raises(InputError, match=words):
        atomnn.learn([], "emt", job="in.a", lammps="my lmp/bin/lmp", output="run", init=potential, progress=False)
    assert not Path("run/jobs").exists()
