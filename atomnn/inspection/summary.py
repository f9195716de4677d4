"""What `atomnn inspect` prints of a dataset."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from atomnn.errors import counted, listed
from atomnn.geometry.frames import Frame
from atomnn.inspection.geometry import ISOLATION, is_isolated, shortest_distances
from atomnn.inspection.spacing import default_cutoff

_RANGES = {
    "atoms_per_frame": "",
    "volume_per_atom": "Å³",
    "energy_per_atom": "eV",
    "force_component": "eV/Å",
    "stress_component": "eV/Å³",
    "dipole_component": "e Å",
    "born_component": "e",
    "atomic_charge": "e",
}
_USUAL, _ELECTRIC = ("energy", "forces", "stress"), ("dipole", "born", "charges")


def summarise(frames: Sequence[Frame]) -> dict[str, Any]:
    """Plain values, for JSON. The ranges leave out isolated atoms."""
    numbers, counts = np.unique(np.concatenate([frame.numbers for frame in frames]), return_counts=True)
    reach = max(ISOLATION, default_cutoff(frames))
    crowd = [frame for frame in frames if not is_isolated(frame, reach)]
    values: list[list[Any]] = [
        [len(frame) for frame in crowd],
        [frame.volume / len(frame) for frame in crowd if frame.pbc.all()],
        [frame.energy / len(frame) for frame in crowd if frame.energy is not None],
        [frame.forces[frame.with_force] for frame in crowd if frame.forces is not None],
        [frame.stress for frame in crowd if frame.stress is not None],
        *([own for frame in crowd if (own := getattr(frame, name)) is not None] for name in _ELECTRIC),
    ]
    labels = {name: sum(getattr(frame, name) is not None for frame in frames) for name in _USUAL + _ELECTRIC}
    lone = [(f.energy, f.numbers[0]) for f in frames if f.energy is not None and is_isolated(f, reach)]
    return {
        "frames": len(frames),
        "atoms": int(counts.sum()),
        "elements": {chemical_symbols[z]: int(n) for z, n in zip(numbers, counts, strict=True)},
        "periodic": sum(bool(frame.pbc.any()) for frame in frames),
        "labels": {name: count for name, count in labels.items() if count or name in _USUAL},
        "config_types": dict(Counter(frame.group for frame in frames if frame.group)),
        "isolated_energies": {chemical_symbols[z]: energy for energy, z in sorted(lone, reverse=True)},
        "ranges": {
            name: [float(min(map(np.min, entries))), float(max(map(np.max, entries)))] if entries else None
            for name, entries in zip(_RANGES, values, strict=True)
        },
        "shortest_distances": {"-".join(pair): r for pair, r in shortest_distances(frames).items()},
    }


def as_text(summary: dict[str, Any]) -> str:
    """The summary for a person."""

    def table(name: str, form: str) -> str:
        return listed([form.format(*item) for item in summary[name].items()], 120) if summary[name] else "none"

    lines = [
        f"{counted(summary['frames'], 'frame')} ({summary['periodic']} periodic), {counted(summary['atoms'], 'atom')}",
        f"Atoms:          {table('elements', '{1} {0}')}",
        f"Frames with:    {table('labels', '{0} {1}')}",
        f"config_type:    {table('config_types', '{0!r} {1}')}",
        f"Isolated atoms: {table('isolated_energies', '{0} {1:.6f} eV')}",
        "\nRanges",
    ]
    for name, unit in _RANGES.items():
        if bounds := summary["ranges"][name]:
            lines.append(f"  {name.replace('_', ' '):18}{bounds[0]:13.7g} to {bounds[1]:<13.7g}{unit}".rstrip())
    lines.append(f"\nShortest distances in Å, of the pairs that come within {ISOLATION:g}")
    cells = [f"  {pair:6}{distance:6.3f}" for pair, distance in summary["shortest_distances"].items()]
    return "\n".join(lines + ["  ".join(cells[k : k + 6]) for k in range(0, len(cells), 6)])
