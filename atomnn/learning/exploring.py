"""Which simulations a round runs, to find the frames that the student would meet in use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms

from atomnn.calculator import Calculator
from atomnn.learning import cells
from atomnn.learning.ordering import swap
from atomnn.learning.simulation import Segment, Simulator
from atomnn.learning.systems import System, alloys
from atomnn.options import Learning
from atomnn.potential import Potential
from atomnn.reading.state import CHARGE_KEYS, MULTIPLICITY_KEYS

_STRIDES = 20  # Of a segment
_LINDEMANN = 0.125  # The ratio at which a crystal melts, roughly
_SUPERCOOLED, _SUPERHEATED = 0.65, 1.3  # Of the melting point
_MOST_HEATINGS, _MOST_SLABS, _MOST_ALLOYS = 12, 3, 6
_STAGES, _SWEEPS = 3, 2  # Of swaps in an alloy
_FLEXIBLE = 30  # The degrees of freedom from which a molecule has as much to teach as a liquid


@dataclass
class Exploration:
    """`frames` say in their `info` where they are from. `legs` has a line for each segment within the conditions asked.

    `shares` multiply the usual share of the labels that a kind of frame gets.
    """

    frames: list[Atoms] = field(default_factory=list)
    legs: list[dict[str, Any]] = field(default_factory=list)
    shares: dict[str, float] = field(default_factory=dict)


def explore(
    student: Potential,
    systems: Sequence[System],
    earlier: Sequence[Atoms],
    options: Learning,
    effort: float,
    random: np.random.Generator,
) -> Exploration:
    """Liquids and molecules go on from `earlier` frames. `effort` multiplies the length of the runs."""
    calculator, exploration = Calculator(student, on_extrapolation="ignore"), Exploration()
    mixtures = alloys(systems, min(2 * len(systems), _MOST_ALLOYS), random) if options.explores("alloys") else ()
    every = [*systems, *mixtures]
    for system in every:
        own = [atoms for atoms in earlier if system.place is not None and atoms.info.get("system") == system.place]
        explorer = _Explorer(calculator, system, own, options, max(effort / len(every), 0.5), random, exploration)
        explorer.bulk() if system.is_free_bulk else explorer.finite()
    return exploration


class _Explorer:
    """The runs of one system. They go beyond the highest temperature, since a long simulation has rarer frames."""

    def __init__(
        self,
        student: Calculator,
        system: System,
        earlier: list[Atoms],
        options: Learning,
        effort: float,
        random: np.random.Generator,
        exploration: Exploration,
    ) -> None:
        self._system, self._earlier, self._options = system, earlier, options
        self._student, self._random, self._exploration = student, random, exploration
        self._strides = round(_STRIDES * effort * (3 if system.n_molecules else 1))
        self._low, self._high = options.temperature
        self._hottest = max(_SUPERHEATED * self._high, self._high + 200 * bool(system.n_molecules))
        self._simulator = Simulator(student, system, self._hottest, "reactions" in (options.explore or ()), random)

    def finite(self) -> None:
        """A molecule, a cluster, a wire or a slab, or a crystal whose fixed atoms hold its cell."""
        kind, atoms = ("molecule", "surface", "surface", "solid")[self._system.dimensions], self._system.atoms
        self._share(kind, 2 if self._system.dimensions else min((3 * len(atoms) - 5) / _FLEXIBLE, 1))
        for temperature in np.linspace(self._low, self._hottest, 4).repeat([1, 1, 2, 4]):
            start = atoms if self._system.dimensions else cells.twisted(atoms, self._random)
            self._run(kind, [temperature], lambda start=start: start)  # type: ignore[misc]

    def bulk(self) -> None:
        system, options = self._system, self._options
        solid, melting = self._settle()
        top = max(self._low, min(self._hottest, _SUPERHEATED * melting))
        if options.explores("crystal"):
            self._run("solid", np.linspace(self._low, top, 4), lambda: solid)
        if (is_asked := "melt" in (options.explore or ())) or (
            not options.explore and self._high > _SUPERCOOLED * melting
        ):
            # The less likely it is to melt within the temperatures asked for, the less its liquid matters.
            self._share("liquid", 1 if is_asked else np.clip(self._high / (_SUPERHEATED * melting), 0, 1) ** 4)
            coolest = np.clip(_SUPERCOOLED * melting, self._low, self._high)
            for temperatures in ([self._hottest, self._high, coolest], [self._hottest, self._high, self._high]):
                temperatures[2] = self._random.uniform(coolest, temperatures[2])
                self._run("liquid", temperatures, lambda: self._melt(solid, melting), self._earlier_liquid())
        if not system.is_plain_solid or (self._low > melting and not options.explore):
            return
        defects = list[tuple[str, Atoms]]()
        if options.explores("alloys") and system.is_alloy:
            defects.append(("solid", cells.shuffled(solid, self._random)))
            self._order(cells.shuffled(solid, self._random))
        if options.explores("vacancies") and len(solid) > 1:
            sites = [self._random.choice(np.flatnonzero(solid.numbers == z)) for z in np.unique(solid.numbers)]
            defects += [("vacancy", solid[np.arange(len(solid)) != site]) for site in sites]
        if options.explores("surfaces"):
            slabs, swelling = system.slabs(len(solid)), solid.get_volume() / system.atoms.get_volume()
            chosen = self._random.permutation(len(slabs))[:_MOST_SLABS]
            defects += [("surface", cells.scaled(slabs[k], swelling)) for k in chosen]
        for kind, start in defects:
            warmest = max(self._low, min(self._hottest, melting))
            self._run(kind, [self._random.triangular(self._low - 1e-9, warmest, warmest)], start.copy)

    def _order(self, atoms: Atoms) -> None:
        """Swaps at the lowest temperature, in turn with dynamics. Diffusion alone would take far too long."""
        for _ in range(_STAGES):
            atoms.calc = self._student
            swap(atoms, self._low, _SWEEPS * len(atoms), self._random)
            segment = self._simulator.segment(atoms.copy(), self._low, self._options.pressure[0], max(_STRIDES // 5, 2))
            self._keep("alloy", segment, self._low, self._options.pressure[0], False)

    def _share(self, kind: str, factor: float) -> None:
        self._exploration.shares[kind] = max(self._exploration.shares.get(kind, 0), factor)

    def _settle(self) -> tuple[Atoms, float]:
        """The cell when cold, and a guess at the melting point from how far the atoms vibrate there."""
        atoms, temperature = self._system.atoms, min(self._low, 300)
        segment = self._simulator.segment(atoms, temperature, self._options.pressure[0], _STRIDES + 10)
        if segment.fault:
            self._keep("solid", segment, temperature, self._options.pressure[0], False)
            return atoms, self._high
        late = segment.frames[len(segment.frames) // 3 :]
        solid = late[-1].copy()
        solid.set_cell(np.mean([frame.cell.array for frame in late], 0), scale_atoms=True)
        return solid, temperature * (_LINDEMANN / max(self._simulator.amplitude(late), 1e-3)) ** 2

    def _earlier_liquid(self) -> Atoms | None:
        liquids = [atoms for atoms in self._earlier if atoms.info["config_type"] == "liquid"][-10:]
        liquids = [atoms for atoms in liquids if len(atoms) == len(self._system.atoms)]
        return liquids[self._random.integers(len(liquids))] if liquids else None

    def _melt(self, solid: Atoms, melting: float) -> Atoms | None:
        """A small crystal superheats by far, so it is heated in a fixed cell until its atoms have left their sites."""
        start = atoms = cells.scaled(solid, 1 if self._system.n_molecules else 1.1)
        temperature = max(self._hottest, 1.2 * min(melting, 4 * self._high))
        for _ in range(_MOST_HEATINGS):
            segment = self._simulator.segment(atoms, temperature, None, _STRIDES // 2)
            if segment.fault:
                break
            atoms = segment.frames[-1]
            if self._simulator.has_flowed(start, atoms):
                segment = self._simulator.segment(atoms, temperature, None, _STRIDES // 2)  # To forget the lattice
                return segment.frames[-1] if not segment.fault else atoms
            temperature *= 1.2
        # These frames are what the student lacks to get further.
        self._keep("liquid", segment._replace(fault=segment.fault or "did not melt"), temperature, None, False, True)
        return None

    def _run(self, kind: str, temperatures: Any, fresh: Callable[[], Atoms | None], start: Atoms | None = None) -> None:
        """After a fault it starts afresh."""
        for temperature in temperatures:
            if (start := fresh() if start is None else start) is None:
                return
            low, high = self._options.pressure
            pressure = float(np.clip(low + (high - low) * self._random.uniform(-0.3, 1.4), low, 1.1 * high - 0.1 * low))
            segment = self._simulator.segment(start, temperature, pressure, self._strides)
            flowed = bool(segment.frames) and self._simulator.has_flowed(start, segment.frames[-1])
            is_bulk = kind not in ("surface", "molecule") and self._system.is_free_bulk
            self._keep(
                "liquid" if flowed and is_bulk else kind, segment, temperature, pressure if is_bulk else None, flowed
            )
            start = (
                None
                if segment.fault or (flowed and kind == "solid" and not self._system.n_molecules)
                else segment.frames[-1]
            )

    def _keep(
        self,
        kind: str,
        segment: Segment,
        temperature: float,
        pressure: float | None,
        flowed: bool,
        counts: bool = False,
    ) -> None:
        origin = {"config_type": kind, "temperature": round(float(temperature), 1)}
        more = {"pressure_GPa": pressure, "system": self._system.place}
        for atoms in segment.frames:
            own = {key: value for key, value in atoms.info.items() if key in CHARGE_KEYS + MULTIPLICITY_KEYS}
            atoms.info = own | origin | {key: value for key, value in more.items() if value is not None}
        self._exploration.frames += segment.frames
        if counts or temperature <= self._high:
            line = {"fault": segment.fault, "frames": len(segment.frames), "doubted": segment.doubted, "flowed": flowed}
            self._exploration.legs.append(origin | line)
