"""The vacancy of each distinct site, and the barrier for an atom of its element to hop into it."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from ase import Atoms
from ase.formula import Formula
from ase.geometry import find_mic
from ase.mep import NEB
from ase.optimize import FIRE

from atomnn.base.streams import printing_to_stderr
from atomnn.observables.crystal import Crystal
from atomnn.observables.probe import Failure, Measurement, Plans, Probe, Skipped
from atomnn.observables.symmetry import symmetry
from atomnn.teachers import Labels

_MOST_SITES, _MOST_HOPS = 8, 3  # Of each element, and of each site
_FMAX, _BAND_FMAX, _BAND_STEPS, _IMAGES = 2e-3, 0.01, 600, 5
_RATTLE = 0.02  # Å, so that a symmetric saddle is not taken for the minimum
_REARRANGED = 0.3  # Å, by which half the atoms move
_SHELL = 1.15  # Hops that are so much longer than the shortest are tried too.


class Vacancies:
    """In a supercell of at least `least_atoms`, which keeps its shape."""

    def __init__(self, probe: Probe, crystal: Crystal, least_atoms: int) -> None:
        self._probe, self._perfect = probe, crystal.supercell(least_atoms)
        self._relaxed = cache(self._relax)
        firsts, seen = np.unique(crystal.dataset.equivalent_atoms), Counter[str]()
        symbols = list(crystal.primitive.symbols[firsts])
        self.sites: dict[str, int] = {}
        for symbol, atom in zip(symbols, firsts.tolist(), strict=True):
            seen[symbol] += 1
            if seen[symbol] <= _MOST_SITES:
                self.sites[f"{symbol}{seen[symbol]}" if symbols.count(symbol) > 1 else symbol] = atom
        self.notes = [
            f"Only {_MOST_SITES} of the {count} distinct sites of {symbol} were emptied."
            for symbol, count in seen.items()
            if count > _MOST_SITES
        ]
        if self._may_be_charged():
            self.notes.append(
                "The model has learnt charged cells of these elements, and its networks are not told the charge. So "
                "each vacancy is in the charge state in which it was trained, and need not be neutral."
            )

    def _may_be_charged(self) -> bool:
        model, symbols = self._probe.model, set(self._perfect.symbols)
        if not (model and model.electrostatics and model.states) or "charge" in model.model.architecture.inputs:
            return False
        return any(
            set(Formula(name).count()) == symbols and any(charge for charge, _ in states)
            for name, states in model.states.by_formula.items()
        )

    def formation(self) -> Plans:
        return ((f"vacancies/{name}", partial(self._formation, name)) for name in self.sites)

    def migration(self) -> Plans:
        return ((f"migration/{name}", partial(self._migration, name)) for name in self.sites)

    def _relax(self, site: int, hopped: int | None = None) -> Atoms:
        """`site` is gone, and the atom `hopped` has taken its place."""
        atoms = self._perfect.copy()
        if hopped is not None:
            atoms.positions[hopped] += atoms.get_distance(hopped, site, mic=True, vector=True)
        del atoms[site]
        atoms.rattle(_RATTLE, seed=0)
        before, relaxed = atoms.get_positions(), self._probe.relaxed(atoms, _FMAX)
        moves = relaxed.positions - before
        if np.median(np.linalg.norm(moves - moves.mean(0), axis=1)) > _REARRANGED:
            raise Skipped("the whole crystal rearranged around the vacancy, so it is not stable")
        return relaxed

    def _formation(self, name: str) -> Measurement:
        site, size = self.sites[name], len(self._perfect)
        if self._may_be_charged():
            raise Skipped("the vacancy may be charged, and its energy then depends on where the electrons go")

        def values(labels: Sequence[Labels]) -> dict[str, Any]:
            energy = labels[1].energy - (size - 1) / size * labels[0].energy
            entry = {"element": self._perfect.symbols[site], "energy": energy, "supercell": size}
            return {"vacancy_sites": {name: entry}}

        return Measurement([self._perfect, self._relaxed(site)], values)

    def _migration(self, name: str) -> Measurement:
        """The lowest barrier of the distinct hops from the nearest atoms of that element."""
        site, atoms = self.sites[name], self._perfect
        others = np.delete(np.arange(len(atoms)), site)
        distances = atoms.get_distances(site, others, mic=True)
        distances[atoms.numbers[others] != atoms.numbers[site]] = np.inf
        if np.isinf(distances.min()):
            raise Skipped("the supercell has no other atom of that element")
        near = np.argsort(distances, kind="stable")[: (distances < _SHELL * distances.min()).sum()]
        orbits = symmetry(atoms[others], 1e-4).equivalent_atoms[near]
        saddles, failure = [], None
        for place in near[np.sort(np.unique(orbits, return_index=True)[1])][:_MOST_HOPS]:
            try:
                saddles.append(self._saddle(self._relaxed(site), self._relaxed(site, int(others[place]))))
            except Failure as error:
                failure = error
        if failure:  # The others' lowest need not be the lowest.
            raise failure

        def values(labels: Sequence[Labels]) -> dict[str, Any]:
            return {"migration": {name: min(own.energy for own in labels[1:]) - labels[0].energy}}

        return Measurement([self._relaxed(site), *saddles], values)

    def _saddle(self, start: Atoms, end: Atoms) -> Atoms:
        """By a nudged elastic band with a climbing image."""
        steps, lengths = find_mic(end.positions - start.positions, start.cell)
        if lengths.max() < 0.5:
            raise Failure("the vacancy relaxes to the same place from both sites, so there is no hop")
        images = [start.copy() for _ in range(_IMAGES + 2)]
        for k, image in enumerate(images):
            image.positions += k / (_IMAGES + 1) * steps
            image.calc = self._probe.calculator
        for image in images[1:-1]:
            image.rattle(_RATTLE, seed=1)
        band = NEB(images, k=1.0, method="improvedtangent", allow_shared_calculator=True)
        with printing_to_stderr():
            FIRE(band, logfile=None).run(20 * _BAND_FMAX, _BAND_STEPS)
            band.climb = True
            converged = FIRE(band, logfile=None).run(_BAND_FMAX, _BAND_STEPS)
        if not converged:
            raise Failure(f"the band did not converge to {_BAND_FMAX:g} eV/Å in {_BAND_STEPS} steps")
        return max(images, key=lambda image: self._probe.labels(image).energy).copy()


def lowest_by_element(sites: dict[str, dict[str, Any]]) -> dict[str, float]:
    """From the entries of `vacancy_sites`."""
    elements = dict.fromkeys(site["element"] for site in sites.values())
    return {symbol: min(s["energy"] for s in sites.values() if s["element"] == symbol) for symbol in elements}
