"""The object that LAMMPS's `pair_style mliap unified` calls."""

import ctypes
import os
import sys
import traceback
from typing import Any

import numpy as np

from atomnn.engine.engines import Engine
from atomnn.engine.guard import Guard
from atomnn.errors import InputError
from atomnn.geometry.candidates import Candidates
from atomnn.geometry.neighbors import MIN_DISTANCE
from atomnn.potential import Potential


class PairStyle:
    """Its public names are those that LAMMPS looks for. Every MPI rank has one."""

    ndescriptors = nparams = 1

    def __init__(self, potential: Potential) -> None:
        assert potential.cutoff is not None
        self.element_types, self.rcutfac = list(potential.elements), potential.cutoff / 2
        self._architecture, self._safeguards = potential.model.architecture, potential.safeguards
        self._engine, self._warned = Engine(potential.model, potential.safeguards), False
        self._guard = Guard(self.element_types, potential.safeguards)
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
        if (nearest := results.nearest.min()) < MIN_DISTANCE:
            raise InputError(f"two atoms are in the same place ({nearest:.2g} Å apart)")
        if not np.isfinite(energy := results.energies.sum()):
            raise InputError("the energy is not finite; the atoms are too far from the training data")
        data.energy, data.eatoms = energy, results.energies
        if data.npairs:
            data.update_pair_forces(results.forces)
        lone = np.isinf(results.nearest)
        for _, text in self._safeguards.coverage.local_gaps(self._architecture, species, lone, results.unmet_species):
            if text not in self._said:
                self._said.add(text)
                print(f"WARNING: atomnn: {text}", file=sys.stderr, flush=True)
        if not self._warned and len(unknown := self._guard.unknown_atoms(results, species, np.array([len(species)]))):
            self._warned = True
            text = self._guard.describe(results, species, unknown, None)  # LAMMPS does not tell the atoms' IDs.
            print(f"WARNING: atomnn: {text}", file=sys.stderr, flush=True)
