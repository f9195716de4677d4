"""The object that LAMMPS's `pair_style mliap unified` calls."""

import os
import traceback
import weakref
from functools import cached_property
from typing import Any

import numpy as np

from atomnn.engine import messages
from atomnn.engine.engines import Engine
from atomnn.engine.guard import FAULT, NOT_FINITE, OVERLAP, UNFIXED, UNKNOWN, Guard, check
from atomnn.errors import InputError
from atomnn.export.host import DYNAMICS, MINIMIZATION, Host
from atomnn.export.masses import check_masses
from atomnn.export.verdicts import Verdict, Verdicts, stop
from atomnn.geometry.verlet import SkinList
from atomnn.kernels.cpu.arguments import AtomResults
from atomnn.potential import Potential

_PROHIBITIVE = 1e20  # eV, so that any Monte Carlo move or line search turns back


class PairStyle:
    """Its public names are those that LAMMPS looks for. Every MPI rank has one."""

    ndescriptors = nparams = 1

    def __init__(self, potential: Potential) -> None:
        assert potential.cutoff is not None
        self.element_types, self.rcutfac = list(potential.elements), potential.cutoff / 2
        self._potential, self._engine = potential, Engine(potential.model, potential.safeguards)
        self._guard, self._verdicts = Guard.of(potential.model, potential.safeguards), Verdicts()
        weakref.finalize(self, self._verdicts.close)
        # As in LAMMPS itself, ranks share the cores unless this is set.
        self._threads = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 1)
        self._step: int | None = None

    def compute_descriptors(self, data: Any) -> None:
        """`compute_forces` does all the work."""

    compute_gradients = compute_descriptors

    def compute_forces(self, data: Any) -> None:
        """Give LAMMPS the energies of this rank's atoms, and ∂E/∂r of their pairs."""
        try:
            self._serve(data)
        except Exception as error:
            stop(str(error) if isinstance(error, InputError) else traceback.format_exc())

    @cached_property
    def _host(self) -> Host:
        host = Host(self)
        if host.units != "metal":
            raise InputError(f"the model works in eV and Å, so it needs units metal, not {host.units}")
        return host

    @cached_property
    def _float64_engine(self) -> Engine:
        return Engine(self._potential.to(dtype="float64").model, self._potential.safeguards)

    def _serve(self, data: Any) -> None:
        data.energy, step, activity = 0.0, self._host.step, self._host.activity
        if data.natomneigh != data.nlistatoms:
            raise InputError("atomnn needs no neighbours of ghost atoms: end the pair_style line with 0")
        is_start, is_again = not (activity and self._host.elapsed), step == self._step
        self._step = step
        if is_start:
            self._verdicts.keep()
        # LAMMPS does not say who calls. Monte Carlo asks for the energy alone, and a minimizer searches along lines.
        may_be_trial = not is_start and (activity == MINIMIZATION or bool(data.eflag and not data.vflag))
        if not data.nlistatoms:
            self._verdicts.add(Verdict(step, False, {}, None), may_be_trial)
            return
        if is_start:
            self._check_input(data)
        # Minimizers and finite differences take steps that float32 loses. A difference asks for one quantity alone.
        is_fine = activity != DYNAMICS or (is_again and bool(data.eflag) != bool(data.vflag))
        self._verdicts.add(self._verdict(step, *self._compute(data, is_fine)), may_be_trial)

    def _compute(self, data: Any, in_float64: bool = False) -> tuple[np.ndarray, AtomResults, np.ndarray, int]:
        """Fill in `data`. Returns the species, the results, each atom's flags, and all flags together."""
        engine = self._float64_engine if in_float64 else self._engine
        # LAMMPS cannot hand over an empty array.
        others, vectors = (data.jelems, data.rij) if data.npairs else (np.empty(0, np.int32), np.empty((0, 3)))
        species = data.ielems.astype(np.int64)
        results = engine(SkinList.of_vectors(species, data.numneighs, others, vectors), self._threads, True)
        by_atom, _, found, _, energies, _ = check(self._guard, species, np.array([0, len(species)]), results)
        if found & FAULT:  # Void results must not get a trial accepted, nor leave a NaN in LAMMPS's arrays.
            results.energies[by_atom & FAULT > 0], energies[0] = _PROHIBITIVE, _PROHIBITIVE
            results.forces[~np.isfinite(results.forces)] = 0
        data.energy, data.eatoms = energies[0], results.energies
        if data.npairs:
            data.update_pair_forces(results.forces)
        return species, results, by_atom, found

    def _check_input(self, data: Any) -> None:
        if "heat/flux" in self._host.compute_styles():
            raise InputError(
                "compute heat/flux is wrong with pair_style mliap, which has no centroid/stress/atom; "
                "use atomnn export --to native"
            )
        types, firsts = np.unique(self._host.types()[data.iatoms], return_index=True)
        symbols = {int(kind): self.element_types[own] for kind, own in zip(types, data.ielems[firsts], strict=True)}
        check_masses(self.element_types, symbols, self._host.masses())

    def _verdict(self, step: int, species: np.ndarray, atoms: AtomResults, by_atom: np.ndarray, found: int) -> Verdict:
        if found & OVERLAP:
            return Verdict(step, True, {}, f"two atoms are in the same place ({atoms.nearest.min():.2g} Å apart)")
        if found & NOT_FINITE:
            return Verdict(step, True, {}, "the energy is not finite; the atoms are too far from the training data")
        gaps = messages.local_gaps(self.element_types, species, atoms, by_atom) if found else ()
        warnings = {text: text for _, text in gaps}
        if found & UNKNOWN and "unknown" not in self._verdicts.said:
            # LAMMPS does not tell the atoms' IDs.
            warnings["unknown"] = messages.unknown_atoms(self._guard, self.element_types, species, atoms, by_atom, None)
        return Verdict(step, bool(found & ~UNFIXED), warnings, None)
