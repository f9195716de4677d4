"""The object that LAMMPS's `pair_style mliap unified` calls, and the file from which LAMMPS makes it."""

import os
import pickle
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from atomnn.candidates import Candidates
from atomnn.engines import engine_for
from atomnn.errors import InputError
from atomnn.files import replacing
from atomnn.neighbors import MIN_DISTANCE
from atomnn.potential import Potential, load


def export(model: Path, output: Path) -> str:
    """Write the file for LAMMPS, and return the lines of input that use it."""
    potential = load(model)
    if potential.cutoff is None:
        raise InputError(f"{model} takes precomputed features, so LAMMPS cannot run it")
    if output.suffix == ".safetensors" or (output.exists() and output.samefile(model)):
        raise InputError(f"{output} is the name of a model; choose another, such as model.mliap")
    if output.suffix in (".pt", ".pth") or str(output) == "EXISTS" or re.search(r'["\x00-\x1f]', str(output)):
        raise InputError(f"LAMMPS would misread the name {str(output)!r}; choose another, such as model.mliap")
    with replacing(output) as temporary:
        temporary.write_bytes(pickle.dumps(_Exported(model.read_bytes()), protocol=4))
    return (
        "units metal\n"
        "newton on\n"
        "# Make the box here, with read_data or create_box.\n"
        "special_bonds lj/coul 1 1 1\n"
        f'pair_style mliap unified "{output}" 0\n'
        "# One element for each atom type, in the order of your types:\n"
        f"pair_coeff * * {' '.join(potential.elements)}"
    )


class _Exported:
    """LAMMPS takes only a pickle. This one is a single call, `pair_style(model file)`, so it outlives our classes."""

    def __init__(self, model: bytes) -> None:
        self._model = model

    def __reduce__(self) -> tuple[Any, ...]:
        return pair_style, (self._model,)


def pair_style(model: bytes) -> "PairStyle":
    """Exported files call this function by its name, which therefore cannot change."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "exported.safetensors"
        path.write_bytes(model)
        return PairStyle(load(path))


class PairStyle:
    """Its public names are those that LAMMPS looks for. Every MPI rank has one."""

    ndescriptors = nparams = 1

    def __init__(self, potential: Potential) -> None:
        assert potential.cutoff is not None
        self.element_types, self.rcutfac = list(potential.elements), potential.cutoff / 2
        self._architecture, self._coverage = potential._model.architecture, potential._coverage
        self._engine = engine_for(potential._model, self._coverage.met)
        # As in LAMMPS itself, ranks share the cores unless this is set.
        self._threads = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 1)
        self._said: set[str] = set()

    def compute_descriptors(self, data: Any) -> None:
        """`compute_forces` does all the work."""

    compute_gradients = compute_descriptors

    def compute_forces(self, data: Any) -> None:
        """Give LAMMPS the energies of this rank's atoms, and ∂E/∂r of their pairs."""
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
        for _, text in self._coverage.local_gaps(self._architecture, species, lone, results.strangers):
            if text not in self._said:
                self._said.add(text)
                print(f"WARNING: atomnn: {text}", file=sys.stderr, flush=True)
