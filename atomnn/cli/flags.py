"""The application, and flags that are made from the options."""

from collections.abc import Callable
from dataclasses import Field, fields
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated

import typer

from atomnn.errors import InputError
from atomnn.options import Options, Reading

app = typer.Typer(
    help="Learn the energy of atoms from quantum-chemistry data.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

TEACHERS = "emt, xtb, sevennet, a model file, or FILE.py:NAME"
Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files, folders, or FILE@SLICE.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model.safetensors file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, in eV and Å.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Options from a file. Flags override it.")]


def with_flags(*names: str, of: type[Reading] = Options) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Make a command, whose `**flags` are those of reading, and the options named or else all of that class."""

    def parameter(option: Field) -> Parameter:
        kind, text = option.metadata["flag"], option.metadata["help"]
        if kind is not bool and option.default is not None:
            text += f"  [default: {option.default}]"
        spellings = ["--" + option.name.rstrip("_").replace("_", "-"), *(["-o"] if option.name == "output" else [])]
        if kind is bool and option.default is None:
            spellings[0] += f"/--no-{option.name}"
        flag = typer.Option(*spellings, help=text, metavar=option.metadata["metavar"])
        return Parameter(option.name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, flag])

    def register(command: Callable[..., None]) -> Callable[..., None]:
        *own, _ = signature(command).parameters.values()
        flags = [option for option in fields(of) if option.metadata["flag"] and option not in fields(Reading)]
        options = [*(option for option in flags if not names or option.name in names), *fields(Reading)]
        command.__signature__ = Signature([*own, *map(parameter, options)])  # type: ignore[attr-defined]
        return app.command()(command)

    return register


def check_report(report: Path | None) -> None:
    """Refuse a name that will not do, before any work."""
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{report}: the report's name must end in .html")
