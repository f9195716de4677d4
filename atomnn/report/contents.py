"""The report's sections, in their order."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from ase.data import chemical_symbols
from ase.symbols import Symbols

from atomnn.base.files import PathLike
from atomnn.errors import counted, listed
from atomnn.evaluation import Comparison, Errors
from atomnn.geometry.frames import TERMS, frame_errors, label_counts
from atomnn.inspection.kinds import groups
from atomnn.potential import Potential
from atomnn.report import curves, plots
from atomnn.report.markup import Html, figure, table, tag, write_page

_WORST_FRAMES, _MOST_GROUPS = 5, 100

Sets = Mapping[str, Comparison]


def write_report(
    path: PathLike,
    model: str,
    potential: Potential,
    sets: Sets,
    history: Sequence[dict[str, Any]],
    warnings: list[str],
    lead: Sequence[Html] = (),
) -> None:
    """`model` names the potential, `history` has the rows of history.csv, and `lead` comes before the errors."""
    sources = list(dict.fromkeys(frame.source for comparison in sets.values() for frame in comparison.frames))
    errors = {name: comparison.errors() for name, comparison in sets.items()}
    terms = [term for term in TERMS if any(term in own.terms() for own in errors.values())]
    body = [
        tag("h1", f"A potential for {listed(potential.elements, 12)}"),
        tag("p", f"The model {model}, on {listed(sources)}."),
        *lead,
        tag("h2", "Errors"),
        table(["set", *_error_heads(terms)], [[name, *_error_cells(own, terms)] for name, own in errors.items()]),
        *_offset(potential),
        *_last_stage(potential, sets),
        tag("h2", counted(len(warnings), "warning") if warnings else "No warnings"),
        tag("ul", *(tag("li", text) for text in warnings)),
        *_figures(potential, sets, history),
        *_electrostatics(potential),
        *_breakdowns(sets, terms),
        *_settings(potential),
    ]
    write_page(path, model, body)


def _error_heads(terms: list[str]) -> list[str]:
    return ["frames", *(f"{term} {kind}\n{TERMS[term]}" for term in terms for kind in ("RMSE", "MAE"))]


def _error_cells(errors: Errors, terms: list[str]) -> list[Any]:
    values = [getattr(errors, f"{term}_{kind}") for term in terms for kind in ("rmse", "mae")]
    return [errors.frames, *(None if value is None else 1e3 * value for value in values)]


def _offset(potential: Potential) -> Iterator[Html]:
    if offset := potential.record["training"]["stress_offset"]:
        yield tag(
            "p", f"Training found an offset of {1e3 * offset:.1f} meV/Å³ in its stress labels. These errors keep it."
        )


def _last_stage(potential: Potential, sets: Sets) -> Iterator[Html]:
    record = potential.record
    if record["settings"]["last_stage"] and record["training"]["epochs_done"] and "validation" in sets:
        yield tag("p", "The last stage trained on the validation frames too. Their errors are those from before it.")


def _figures(potential: Potential, sets: Sets, history: Sequence[dict[str, Any]]) -> Iterator[Html]:
    if history:
        caption = "RMSE by epoch. The dotted line marks the epoch that the model keeps."
        yield from figure(
            "Learning curves", plots.learning(history, potential.record["training"]["best_epoch"]), caption
        )
    caption = "Predictions against labels. Both energies are shown less the same fit to the composition."
    yield from figure("Parity", plots.parity(sets), caption)
    if potential.cutoff is None:
        return
    if drawn := plots.uncertainty(sets):
        caption = (
            "The RMS error of a force component, as stated and as found. Frames should lie along the line, and atoms "
            f"scatter about it. The stated error is {potential.record['training']['uncertainty']}."
        )
        yield from figure("Uncertainty", drawn, caption)
    frames = next(iter(sets.values())).frames
    if dimers := curves.dimers(potential, frames):
        caption = "Two atoms alone, for the commonest pairs. Shading is closer than that pair comes in these frames."
        yield from figure(
            "Dimer curves", plots.curves(dimers, "distance, Å", "energy less separated atoms, eV"), caption
        )
    if crystals := curves.volumes(potential, frames):
        caption = (
            "The frame of lowest energy for each of the commonest compositions, scaled without relaxing. "
            "Shading is beyond the volumes of that composition in these frames."
        )
        yield from figure(
            "Energy against volume", plots.curves(crystals, "volume, Å³/atom", "energy, eV/atom"), caption
        )


def _electrostatics(potential: Potential) -> Iterator[Html]:
    if not (own := potential.electrostatics):
        return
    text = "An atom has its element's charge, and what flows to it from its neighbours."
    text += f" The dielectric constant ε∞ is {own['dielectric_constant']:.3g}."
    if not own["knows_field"]:
        text += " The data had no dipoles or Born charges, so it fixes only the charges over the root of ε∞."
    if not own["knows_long_range"]:
        text += " The data does not fix how strongly distant charges interact."
    yield tag("h2", "Electrostatics")
    yield tag("p", text)
    yield table(["element", "charge\ne"], list(map(list, own["charges"].items())))


def _breakdowns(sets: Sets, terms: list[str]) -> Iterator[Html]:
    if rows := [[name, *row] for name, comparison in sets.items() for row in _by_element(comparison)]:
        yield tag("h2", "Force errors by element")
        yield table(["set", "element", "atoms", "RMSE\nmeV/Å", "MAE\nmeV/Å", "RMS force\nmeV/Å"], rows)
    found, first, rows = groups([frame for comparison in sets.values() for frame in comparison.frames]), 0, []
    for name, comparison in sets.items():
        last = first + len(comparison.frames)
        own = {group: part[(first <= part) & (part < last)] - first for group, part in found.items()}
        rows, first = rows + [[name, *row] for row in _by_group(comparison, own, terms)], last
    if len(found) > 1:
        yield tag("h2", "Errors by group")
        yield table(["set", "group", *_error_heads(terms)], rows)
    yield tag("h2", "Worst frames")
    yield tag("p", f"The {_WORST_FRAMES} worst of each set for each kind of label. Indices start at 0.")
    heads = [
        "set",
        "file",
        "index",
        "formula",
        "config_type",
        *(f"{term} RMSE\n{TERMS[term]}" for term in terms),
    ]
    yield table(heads, [[name, *row] for name, comparison in sets.items() for row in _worst(comparison, terms)])


def _by_element(comparison: Comparison) -> Iterator[list[Any]]:
    _, labels, values = comparison.values(1)
    each = np.mean([np.ones_like(labels), (values - labels) ** 2, np.abs(values - labels), labels**2], 2)
    sums = np.zeros((len(chemical_symbols), 4))
    np.add.at(sums, comparison.where_known([frame.numbers for frame in comparison.frames]), each.T)
    for z in np.flatnonzero(sums[:, 0]):
        square, absolute, size = sums[z, 1:] / sums[z, 0]
        yield [chemical_symbols[z], int(sums[z, 0]), 1e3 * square**0.5, 1e3 * absolute, 1e3 * size**0.5]


def _by_group(comparison: Comparison, parts: dict[str, np.ndarray], terms: list[str]) -> Iterator[list[Any]]:
    ranked = sorted(((name, list(part)) for name, part in parts.items() if len(part)), key=lambda item: -len(item[1]))
    if rest := ranked[_MOST_GROUPS:]:
        ranked[_MOST_GROUPS:] = [(f"({len(rest)} others)", [k for _, members in rest for k in members])]
    return ([name, *_error_cells(comparison.errors(members), terms)] for name, members in ranked)


def _worst(comparison: Comparison, terms: list[str]) -> Iterator[list[Any]]:
    errors = frame_errors(comparison.squares, label_counts(comparison.frames))[:, [term in terms for term in TERMS]]
    # Forces first. NaN, for a missing label, sorts last.
    order = 1, 0, *range(2, len(terms))
    worst = [k for t in order for k in np.argsort(-errors[:, t])[:_WORST_FRAMES] if not np.isnan(errors[k, t])]
    for k in dict.fromkeys(worst):
        frame, cells = comparison.frames[k], [None if np.isnan(error) else 1e3 * error for error in errors[k]]
        yield [frame.source, frame.index, f"{Symbols(frame.numbers).formula:hill}", frame.group, *cells]


def _settings(potential: Potential) -> Iterator[Html]:
    header = potential.describe()
    training = header["training"] | {"dropped": counted(len(header["training"]["dropped"]), "frame")}
    entries = header["settings"] | header["architecture"] | training
    rows = [[k, v if isinstance(v, str) else json.dumps(v)] for k, v in entries.items() if v is not None]
    yield tag("h2", "Settings")
    yield table(["name", "value"], rows)
