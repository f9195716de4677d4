"""The command line. Commands import what they need, so that `--help` does not wait for torch."""

import inspect
import json
import signal
import sys
import warnings
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import atomnn
from atomnn.checks import choice
from atomnn.errors import InputError, TrainingError, counted
from atomnn.options import Options, read_config

app = typer.Typer(
    help="Learn the energy of atoms from quantum-chemistry data.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Trajectories that ASE reads.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model.safetensors file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, in eV and Å.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Options from a file. Flags override it.")]


def _flag(name: str) -> Any:
    """The annotation that makes a training option a flag."""
    option = next(option for option in fields(Options) if option.name == name)
    kind, text = option.metadata["flag"], option.metadata["help"]
    if kind is not bool and option.default is not None:
        text += f"  [default: {option.default}]"
    names = ["--" + name.replace("_", "-"), *(["-o"] if name == "output" else [])]
    return Annotated[kind | None, typer.Option(*names, help=text, metavar=option.metadata["metavar"])]


Device, Threads = _flag("device"), _flag("threads")


def train(files: Files, config: Config = None, **flags: Any) -> None:
    """Train a potential, and write DIR/model.safetensors and DIR/history.csv."""
    options = (read_config(config) if config else {}) | {name: v for name, v in flags.items() if v is not None}
    output = Options.checked(options).output
    if output is None:
        raise InputError("train needs an output folder: -o DIR")
    try:
        potential = atomnn.train(files, **options)
    except KeyboardInterrupt:
        _fail("interrupted; the same command with --resume goes on from the last checkpoint", 130)
    _print_errors(potential.record["errors"])
    print(f"The model is in {output / 'model.safetensors'}")


train.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [
        inspect.Parameter("files", inspect.Parameter.KEYWORD_ONLY, annotation=Files),
        *(
            inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_flag(option.name))
            for option in fields(Options)
            if option.metadata["flag"]
        ),
        inspect.Parameter("config", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Config),
    ]
)
app.command()(train)


@app.command()
def evaluate(
    model: ModelFile,
    files: Files,
    as_json: AsJson = False,
    device: Device = None,  # type: ignore[valid-type]
    threads: Threads = None,  # type: ignore[valid-type]
) -> None:
    """Print a model's errors on labelled frames."""
    from atomnn.runtime import using_threads

    options = Options.checked({"device": device, "threads": threads})
    with using_threads(options.threads):
        errors = atomnn.evaluate(atomnn.load(model, options.device), files)
    print(json.dumps(asdict(errors)) if as_json else errors)


@app.command()
def predict(
    model: ModelFile,
    files: Files,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="A .xyz, .xyz.gz or .traj file.")],
    device: Device = None,  # type: ignore[valid-type]
    threads: Threads = None,  # type: ignore[valid-type]
) -> None:
    """Write frames with the model's energies, forces and stresses in place of their labels."""
    from ase.calculators.singlepoint import SinglePointCalculator

    from atomnn.reading import structures
    from atomnn.reading.formats import output_format, write_file
    from atomnn.runtime import using_threads

    options = Options.checked({"device": device, "threads": threads})
    output_format(output)
    if output.exists() and any(path.exists() and path.samefile(output) for path in [model, *files]):
        raise InputError(f"{output} is also an input; writing to it would lose its labels")
    potential = atomnn.load(model, options.device)
    frames, images = zip(*structures(files), strict=True)
    with using_threads(options.threads):
        result = potential._predict(frames)
    for k, image in enumerate(images):
        labels = {"energy": result.energies[k], "forces": result.forces[k], "stress": result.stresses[k]}
        for stale in (*labels, "free_energy", "energies"):
            image.info.pop(stale, None)
            image.arrays.pop(stale, None)
        image.calc = SinglePointCalculator(image, **labels, energies=result.atom_energies[k])
    write_file(output, images)
    print(f"Wrote {counted(len(images), 'frame')} to {output}")


@app.command()
def export(
    model: ModelFile,
    to: Annotated[str, typer.Option("--to", metavar="PROGRAM", help="The program that will run the model: lammps.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT", help="By default, MODEL as .mliap.")
    ] = None,
) -> None:
    """Write a model for LAMMPS's pair_style mliap unified, and print the lines of input that use it."""
    choice("lammps")("--to", to)
    from atomnn import lammps

    print(lammps.export(model, output or model.parent / f"{model.stem}.mliap"))


@app.command()
def info(model: ModelFile, as_json: AsJson = False) -> None:
    """Print a model's elements, units, settings and errors."""
    from atomnn import storage

    header, _ = storage.read(model, "model")
    if as_json:
        print(json.dumps(header))
        return
    print(f"{model}: an atomnn model, format version {header['format_version']}")
    training = header["training"] | {"dropped": counted(len(header["training"]["dropped"]), "frame")}
    settings = {k: v for k, v in header["settings"].items() if k not in header["architecture"] and v is not None}
    sections = {"Units": header["units"], "Model": header["architecture"], "Settings": settings, "Training": training}
    for title, entries in sections.items():
        print(f"\n{title}")
        for name, value in entries.items():
            print(f"  {name:21}{_as_text(value)}")
    print()
    _print_errors(header["errors"])


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name} = {entry}" for name, entry in value.items()]
    return (", ".join(map(str, value)) or "none") if isinstance(value, list) else str(value)


def _print_errors(errors: dict[str, dict[str, Any]]) -> None:
    from atomnn.evaluation import Errors

    for part, values in errors.items():
        print(f"Errors on the {'training' if part == 'train' else part} set: {Errors(**values)}")


def _fail(message: str, status: int) -> NoReturn:
    print(f"atomnn: {message}", file=sys.stderr)
    sys.exit(status)


def main() -> None:
    """Run a command. A fault in the input exits with status 2, and a failed run with status 1."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        app(prog_name="atomnn")
    except InputError as error:
        _fail(f"error: {error}", 2)
    except TrainingError as error:
        _fail(f"error: {error}", 1)
    except OSError as error:
        _fail(f"error: cannot write {error.filename or 'the output'}: {error.strerror}; earlier files are intact", 1)
