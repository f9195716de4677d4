"""What the report says of the learning: the verdict, the error against the labels spent, and what was covered."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ase import Atoms

from atomnn.errors import listed
from atomnn.learning.retraining import KINDS
from atomnn.learning.stopping import NO_USE, SPENT, Round
from atomnn.observables import page as of_properties
from atomnn.observables.table import Found
from atomnn.report.markup import Html, figure, table, tag
from atomnn.report.plots import panels


def advice(summary: dict[str, Any]) -> str:
    """For a model that is not good enough."""
    if summary["stopped"] == NO_USE:
        return "A new run can take its labels.xyz as --data, with a longer cutoff or the preset accurate"
    if "job" in summary:
        return "Go on with --resume and more --labels, or allow a larger --job-tolerance"
    if summary["stopped"].endswith(SPENT):
        return "Go on with --resume and more --labels, or ask for a narrower range of conditions"
    return (
        "More labels of the same kind would change little. Ask for a narrower range of conditions, or start anew with "
        "its labels.xyz as --data and a longer cutoff or the preset accurate"
    )


def what_was_checked(summary: dict[str, Any]) -> str:
    """Of a run without a job."""
    text = "The final model was not tested on any label that it never saw."
    if counts := [f"{count} {kind}" for kind, count in summary.get("fresh_frames", {}).items()]:
        text = f"Checked on labels that it never saw: the forces of {listed(counts, 8)} frames"
        text += "".join(f"; {own}" for own in summary.get("compared", [])) + "."
    if "compared" not in summary:  # From a release whose last training took in every label
        text = ""
    return f"{text} Other uses were not checked; for any other answer, give your script as a job.".strip()


def sections(
    summary: dict[str, Any],
    rounds: Sequence[Round],
    labelled: Sequence[Atoms],
    legs: Sequence[dict[str, Any]],
    properties: Sequence[tuple[Found, Found | None]],
) -> Iterator[Html]:
    """`legs` are the final model's own runs."""
    yield tag("h2", "Not good enough yet" if summary["concerns"] else "It passed its checks")
    yield tag(
        "p",
        f"Its teacher, {summary['teacher']}, was called {summary['teacher_calls']} times. The run stopped since "
        f"{summary['stopped']}. Whatever the teacher gets wrong, this model gets wrong too.",
    )
    if summary["concerns"]:
        yield tag("ul", *(tag("li", f"{text[0].upper()}{text[1:]}.") for text in summary["concerns"]))
        yield tag("p", f"{advice(summary)}.")
    if legs:
        yield tag("p", what_was_checked(summary))
    if summary["set_aside"]:
        yield tag("p", "These labels are not believed, and were not trained on. They are in set_aside.xyz.")
        yield tag("ul", *(tag("li", f"Job {name}: {text}.") for name, text in summary["set_aside"].items()))
    if measured := [(before["spent"], own["errors"]) for before, own in _with_previous(rounds) if own.get("errors")]:
        yield from _errors(measured)
    yield from _conditions(labelled, legs, measured[-1][1] if measured else {})
    for found, reference in properties:
        yield tag("h2", f"Properties of {found['formula']}")
        text = (
            "The reference is the teacher, where labels were left for it; other values are unchecked. The model "
            "never saw those labels."
        )
        yield tag("p", f"In cells as small as the labelled ones. {text if reference else ''}")
        yield from of_properties.sections(found, reference)


def _with_previous(rounds: Sequence[Round]) -> Iterator[tuple[Round, Round]]:
    return zip([{"spent": 0}, *rounds], rounds, strict=False)


def _errors(measured: list[tuple[int, dict[str, Any]]]) -> Iterator[Html]:
    drawing, grid = panels(2, 2, 3.0)
    for axes, (term, unit) in zip(grid, {"force": "meV/Å", "energy": "meV/atom"}.items(), strict=True):
        for k, kind in enumerate(KINDS):
            if points := [(spent, 1e3 * errors[kind][term]) for spent, errors in measured if kind in errors]:
                axes.semilogy(*zip(*points, strict=True), marker="o", color=f"C{k}", label=kind)
        axes.set(xlabel="labels spent", ylabel=f"{term} RMSE, {unit}")
    grid[0].legend(frameon=False)
    caption = (
        "Each student on the next round's labels, which it had not seen. Those frames are picked for being new "
        "to it, so a simulation will usually do better."
    )
    yield from figure("Error against labels spent", drawing, caption)


def _conditions(labelled: Sequence[Atoms], legs: Sequence[dict[str, Any]], errors: dict[str, Any]) -> Iterator[Html]:
    lines = []
    for kind in KINDS:
        if own := [atoms for atoms in labelled if atoms.info["config_type"] == kind]:
            spans = [_span([a.info[key] for a in own if key in a.info]) for key in ("temperature", "pressure_GPa")]
            volumes = [atoms.get_volume() / len(atoms) for atoms in own if "pressure_GPa" in atoms.info]
            fresh = [1e3 * errors[kind][key] if kind in errors else None for key in ("energy", "force", "size")]
            lines.append([kind, len(own), _shares(own), *spans, _span(volumes), *fresh])
    heads = ["frames of", "labels", "composition\natomic %", "temperature\nK", "pressure\nGPa", "volume\nÅ³/atom"]
    yield tag("h2", "Conditions covered")
    yield table([*heads, "fresh error\nmeV/atom", "fresh error\nmeV/Å", "RMS force\nmeV/Å"], lines)
    if legs:
        yield tag("p", "Hot frames teach the most, so few cold ones are labelled. The final model was run cold too.")
    if flowing := [
        segment["temperature"] for segment in legs if segment["config_type"] == "liquid" and segment["flowed"]
    ]:
        yield tag("p", f"With the final model, the liquid flowed at {_span(flowing)} K.")
    elif any(segment["config_type"] == "liquid" for segment in legs):
        yield tag("p", "With the final model, the liquid did not flow within the short runs at these temperatures.")
    elif any(segment["config_type"] == "solid" for segment in legs) and not any(line[0] == "liquid" for line in lines):
        yield tag("p", "No liquid was explored. To have one, name melt in --explore.")


def _shares(images: Sequence[Atoms]) -> str:
    symbols = sorted({symbol for atoms in images for symbol in atoms.symbols})
    shares = {symbol: [round(100 * np.mean(atoms.symbols == symbol)) for atoms in images] for symbol in symbols}
    return listed([f"{symbol} {_span(own)}" for symbol, own in shares.items()], 6)


def _span(values: Sequence[float]) -> str:
    ends = dict.fromkeys(f"{value:.4g}" for value in (np.min(values), np.max(values))) if values else {}
    return " to ".join(ends)
