"""A folder that runs a model without Python: its numbers, a C library, and the source of a LAMMPS pair style."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from atomnn.base.files import claiming
from atomnn.engine import guard, messages
from atomnn.engine.folding import plan_of, why_not_fused
from atomnn.errors import InputError, warn
from atomnn.export.entry import TASKS, WORDS
from atomnn.export.objects import write_objects
from atomnn.export.tables import key, packed
from atomnn.kernels.cpu.plan import Plan
from atomnn.potential import Potential, load
from atomnn.safeguards.states import in_words

_SOURCES, _MODEL = Path(__file__).parent / "sources", "model.atomnn"
_SYSTEMS = "x86-64 or 64-bit ARM Linux"
_TEXTS = {bit: f"{messages.OUTSIDE}, {text.format('')}; {messages.ADVICE}" for bit, text in messages.CAUSES.items()} | {
    guard.LONE: "without a neighbour, and training was not given the energy of such an atom; do not trust its energy",
    guard.UNMET: "next to an element that was never its neighbour in training; do not trust the result",
    guard.UNFIXED: messages.UNDETERMINED.format("this composition"),
    guard.OVERLAP: "in the same place as another atom",
    guard.NOT_FINITE: "so far from the training data that the prediction is not finite",
}


def export(model: Path, folder: Path, lammps_include: Path | None = None) -> str:
    """Write the folder, and return the lines of LAMMPS input that use it. A failure leaves the folder as it was."""
    potential = load(model)
    if not (plan := plan_of(potential.model)):
        other = "; --to lammps runs it through Python" * bool(potential.cutoff)
        raise InputError(
            f"{model} has {why_not_fused(potential.model)}, which the native library cannot compute{other}"
        )
    _check(folder, lammps_include)
    potential.warn_if_uncalibrated()
    script = f"sh {shlex.quote(str(folder / 'build.sh'))}"
    with claiming(folder), tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        draft = Path(name).absolute()
        for source in _SOURCES.iterdir():
            shutil.copyfile(source, draft / source.name)
        readme = (_SOURCES / "README.md").read_text(encoding="utf-8").replace("ELEMENTS", " ".join(potential.elements))
        readme = readme.replace("LINES", _lines(potential, Path("/path/to/this/folder")))
        (draft / "README.md").write_text(readme, encoding="utf-8")
        (draft / "atomnn_generated.h").write_text(_generated_header(plan), encoding="utf-8")
        (draft / _MODEL).write_bytes(packed(potential, plan))
        write_objects(model, draft)
        if lammps_include or _can_build():
            build(draft, lammps_include)
        else:
            warn(f"the library is not built yet, since that needs a C compiler on {_SYSTEMS}. There, run {script}")
        for path in sorted(draft.iterdir(), key=lambda path: path.name != _MODEL):
            path.replace(folder / path.name)
    first = f"# First build the plugin: {script} FOLDER_OF_LAMMPS_HEADERS\n"
    return ("" if lammps_include else first) + _lines(potential, folder.absolute())


def _lines(potential: Potential, folder: Path) -> str:
    has_charges, state, note = bool(potential.electrostatics), "", ""
    if (inputs := potential.model.architecture.inputs) and potential.states:
        charge, multiplicity = min(potential.states.trained, key=lambda own: (abs(own[0]), own[1]))
        state = f" charge {charge:g}" + f" multiplicity {multiplicity or 1:g}" * ("multiplicity" in inputs)
        note = f"# State your charge and multiplicity. The model knows {in_words(potential.states.trained)}.\n"
    return (
        f"plugin load {_quoted(folder / 'atomnnplugin.so')}\n"
        "units metal\n" + "atom_style charge\n" * has_charges + "# Make the box here, with read_data or create_box.\n"
        f"{note}pair_style atomnn{state}\n"
        "# One element for each atom type, in the order of your types:\n"
        f"pair_coeff * * {_quoted(folder / _MODEL)} {' '.join(potential.elements)}"
        + "\nkspace_style pppm 1e-5"
        * has_charges
    )


def _quoted(path: Path) -> str:
    return str(path) if re.fullmatch(r"[\w./+-]+", str(path)) else f'"{path}"'


def _check(folder: Path, lammps_include: Path | None) -> None:
    if re.search(r'["\x00-\x1f]', str(folder.absolute())):
        raise InputError(f"LAMMPS would misread the name {str(folder.absolute())!r}; choose another")
    clashes = [path for source in _SOURCES.iterdir() if (path := folder / source.name).exists()]
    if clashes and not (folder / _MODEL).exists():
        raise InputError(f"{clashes[0]} is not from an export, and would be lost; choose another folder")
    if lammps_include and not (lammps_include / "pair.h").is_file():
        raise InputError(f"{lammps_include} has no pair.h; give LAMMPS's include/lammps or src folder")
    if lammps_include and not _can_build():
        raise InputError(f"the plugin needs C and C++ compilers on {_SYSTEMS}; leave out --lammps-include here")


def _can_build() -> bool:
    compiler = shlex.split(os.environ.get("CC") or "cc")[0]
    return sysconfig.get_platform() in ("linux-x86_64", "linux-aarch64") and bool(shutil.which(compiler))


def build(folder: Path, lammps_include: Path | None) -> None:
    command = ["sh", folder / "build.sh", *([lammps_include.absolute()] if lammps_include else [])]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")  # type: ignore[arg-type]
    if process.returncode:
        causes = re.findall(r".*(?:error|undefined).*", process.stderr)[:3] or process.stderr.splitlines()[-1:]
        advice = ". Set CXX to the mpicxx that built LAMMPS" * any("mpi.h" in cause for cause in causes)
        raise InputError(f"the build failed: {'; '.join(map(str.strip, causes))}{advice}")


def _generated_header(plan: Plan) -> str:
    texts = "".join(f"    {json.dumps(_TEXTS[bit])},\n" for bit in sorted(_TEXTS))
    return (
        "/* What atomnn.c must know of the kernels beside it. */\n"
        f'#define KEY "{key(plan)}"\n'
        f"#define N_SUMS {guard.COMPOSITION}\n"
        f"enum {{ {', '.join(task.upper() for task in TASKS)} }};\n"
        f"typedef struct {{ intptr_t {', '.join(WORDS)}; }} call_words;\n"
        f"static const char *const TEXTS[] = {{\n{texts}}};\n"
    )
