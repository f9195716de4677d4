"""The object that LAMMPS's `pair_style mliap unified` calls."""

import ctypes
import os
import sys
import traceback
from typing import Any

import numpy as np

from atomnn.engine import doubts
from atomnn.engine.engines import Engine
from atomnn.engine.guard import NOT_FINITE, OVERLAP, UNKNOWN, Guard, check
from atomnn.errors import InputError
from atomnn.geometry.candidates import Candidates
from atomnn.potential import Potential


class PairStyle:
    """Its public names are those that LAMMPS looks for. Every MPI rank has one."""

    ndescriptors = nparams = 1

    def __init__(self, potential: Potential) -> None:
        assert potential.cutoff is not None
        self.element_types, self.rcutfac = list(potential.elements), potential.cutoff / 2
        self._engine, self._warned = Engine(potential.model, potential.safeguards), False
        self._guard = Guard.of(potential.model, potential.safeguards)
        # As in LAMMPS itself, ranks share the cores unless this is set.
        self._threads = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 1)
        self._said: set[str] = set()

    def compute_descriptors(self, data: Any) -> None:
        """`compute_forces` does all the work."""

    compute_gradients = compute_descriptors

    def compute_forces(self, data: Any) -> None:
        """Give LAMMPS the energies of this rank's atoms, and ∂E/∂r of their pairs."""
        try:
            self._compute(data)
        except Exception as error:
            # On an exception LAMMPS waits for every rank to have one too, so a job would hang until its time is up.
            cause = error if isinstance(error, InputError) else traceback.format_exc()
            print(f"ERROR: atomnn: {cause}", file=sys.stderr, flush=True)
            ctypes.CDLL(None).fflush(None)  # LAMMPS's log and dumps
            os._exit(1)

    def _compute(self, data: Any) -> None:
        data.energy = 0.0
        if data.natomneigh != data.nlistatoms:
            raise InputError("atomnn needs no neighbours of ghost atoms: end the pair_style line with 0")
        if not data.nlistatoms:
            return
        # LAMMPS cannot hand over an empty array.
        others, vectors = (data.jelems, data.rij) if data.npairs else (np.empty(0, np.int32), np.empty((0, 3)))
        species = data.ielems.astype(np.int64)
        results = self._engine(Candidates.of_vectors(species, data.numneighs, others, vectors), self._threads, True)
        by_atom, _, found, _, energies, _ = check(self._guard, species, np.array([0, len(species)]), results)
        if found & OVERLAP:
            raise InputError(f"two atoms are in the same place ({results.nearest.min():.2g} Å apart)")
        if found & NOT_FINITE:
            raise InputError("the energy is not finite; the atoms are too far from the training data")
        data.energy, data.eatoms = energies[0], results.energies
        if data.npairs:
            data.update_pair_forces(results.forces)
        for _, text in doubts.local_gaps(self.element_types, species, results, by_atom) if found else ():
            if text not in self._said:
                self._said.add(text)
                print(f"WARNING: atomnn: {text}", file=sys.stderr, flush=True)
        if found & UNKNOWN and not self._warned:
            self._warned = True
            # LAMMPS does not tell the atoms' IDs.
            text = doubts.unknown_atoms(self._guard, self.element_types, species, results, by_atom, None)
            print(f"WARNING: atomnn: {text}", file=sys.stderr, flush=True)
