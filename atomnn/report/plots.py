"""The report's figures."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from atomnn.evaluation import Comparison
from atomnn.geometry.frames import TERMS
from atomnn.inspection.labels import energy_residuals
from atomnn.report.curves import Curve

_WIDTH = 10.5  # inches
_GRID = 400  # Cells along a parity plot, finer than its dots


def panels(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(_WIDTH, height * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False).flat)
    for k, axes in enumerate(grid):
        axes.spines[["top", "right"]].set_visible(False)
        if k >= count:
            axes.set_axis_off()
    return figure, grid[:count]


def learning(history: Sequence[dict[str, Any]], best_epoch: int) -> Figure:
    """One panel for each kind of label."""
    terms = [term for term in TERMS if history[0].get(f"train_{term}_rmse") is not None]
    figure, grid = panels(len(terms), 3, 2.7)
    for axes, term in zip(grid, terms, strict=True):
        for part in ("train", "validation"):
            points = [(row["epoch"], 1e3 * value) for row in history if (value := row[f"{part}_{term}_rmse"])]
            if points:
                axes.semilogy(*zip(*points, strict=True), label=part)
        axes.axvline(best_epoch, color="grey", linestyle=":")
        axes.set(xlabel="epoch", ylabel=f"{term}, {TERMS[term]}")
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.yaxis.set_major_formatter("{x:g}")
    if grid[0].get_legend_handles_labels()[0]:
        grid[0].legend(frameon=False)
    return figure


def parity(sets: Mapping[str, Comparison]) -> Figure:
    """One panel for each kind of label, with every point that can be told from the others."""
    points: dict[str, dict[str, np.ndarray]] = {}
    for place, term in enumerate(TERMS):
        for name, comparison in sets.items():
            owners, *both = comparison.values(place)
            if len(owners):
                points.setdefault(term, {})[name] = np.reshape(both, (2, -1))
    if energies := points.get("energy"):
        residuals = energy_residuals(
            [f for comparison in sets.values() for f in comparison.frames if f.energy is not None]
        )
        for values in energies.values():
            values += residuals[: values.shape[1]] - values[0]
            residuals = residuals[values.shape[1] :]
    figure, grid = panels(len(points), 3, 3.4)
    for axes, (term, series) in zip(grid, points.items(), strict=True):
        low, high = min(v.min() for v in series.values()), max(v.max() for v in series.values())
        axes.plot([low, high], [low, high], color="grey", linewidth=0.7)
        for name, values in series.items():
            shown, size = distinct(values, low, high), 3 if values.shape[1] > 1000 else 6
            axes.plot(*shown, ".", markersize=size, markeredgewidth=0, label=name, color=f"C{list(sets).index(name)}")
        unit = TERMS[term].removeprefix("m")
        axes.set(xlabel=f"{term} label, {unit}", ylabel=f"predicted, {unit}", box_aspect=1)
    grid[0].legend(frameon=False, loc="upper left")
    return figure


def uncertainty(sets: Mapping[str, Comparison]) -> Figure | None:
    """The stated error of the forces against the true one, by atom and by frame. None if there is no such pair."""
    figure, grid = panels(2, 3, 3.4)
    for k, (name, comparison) in enumerate(sets.items()):
        owners, labels, values = comparison.values(1)
        stated = comparison.where_known(comparison.predicted.force_uncertainties)
        squares = np.stack([stated**2, np.mean((values - labels) ** 2, 1)])
        means = np.array([np.bincount(owners, own) for own in squares]) / np.bincount(owners).clip(1)
        for axes, level in zip(grid, (squares, means), strict=True):
            # Errors that are zero by symmetry would stretch the axes over many decades.
            logs = np.log(1e6 * level[:, np.isfinite(level).all(0) & (level > 1e-10).all(0)]) / 2
            if logs.size:
                shown, size = np.exp(distinct(logs, logs.min(), logs.max())), 3 if logs.shape[1] > 1000 else 6
                axes.loglog(*shown, ".", markersize=size, markeredgewidth=0, label=name, color=f"C{k}")
    if not grid[0].lines:
        return None
    for axes, level_name in zip(grid, ("By atom", "By frame"), strict=True):
        ends = min(*axes.get_xlim(), *axes.get_ylim()), max(*axes.get_xlim(), *axes.get_ylim())
        axes.plot(ends, ends, color="grey", linewidth=0.7)
        axes.set(title=level_name, xlabel="force_uncertainty, meV/Å", ylabel="true error, meV/Å", box_aspect=1)
        axes.set(xlim=ends, ylim=ends)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
            axis.set_major_formatter("{x:g}")
    grid[0].legend(frameon=False, loc="upper left")
    return figure


def distinct(points: np.ndarray, low: float, high: float) -> np.ndarray:
    """Of [2, n] points, one from each cell of a fine grid. Unlike a sample, this loses no outlier."""
    x, y = ((points - low) * ((_GRID - 1) / ((high - low) or 1))).astype(np.intp)
    chosen = np.full(_GRID**2, -1)
    chosen[x * _GRID + y] = np.arange(len(x))
    return points[:, chosen[chosen >= 0]]


def curves(found: Sequence[Curve], x_label: str, y_label: str) -> Figure:
    """One panel for each curve, shaded where there are no frames."""
    figure, grid = panels(len(found), 4 if len(found) > 3 else 3, 2.5)
    for axes, curve in zip(grid, found, strict=True):
        first, last = curve.x[[0, -1]]
        low, high = np.clip(curve.known, first, last)
        for span in ((first, low), (high, last)):
            axes.axvspan(*span, color="0.92", linewidth=0)
        axes.plot(curve.x, curve.energies)
        axes.set(title=curve.title, xlabel=x_label, xlim=(first, last))
        # The repulsion would flatten all the rest.
        lowest, highest = curve.energies.min(), curve.energies[curve.x >= min(low, curve.x[-2])].max()
        if (top := highest + max(highest - lowest, 2)) < curve.energies.max():
            axes.set_ylim(lowest - 0.05 * (top - lowest), top)
        axes.ticklabel_format(useOffset=False)
    figure.supylabel(y_label, fontsize="medium")
    return figure
