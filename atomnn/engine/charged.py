"""The energy of a model with electrostatics. The networks run twice, since every charge bears on every force."""

from collections.abc import Sequence

import numpy as np

from atomnn.electrostatics.charges import NO_FIELD, Charges, Numbers
from atomnn.engine.engines import Engine
from atomnn.geometry.frames import Frame
from atomnn.geometry.verlet import SkinList
from atomnn.kernels.cpu.arguments import AtomResults


class ChargedFrames:
    """Some frames with their `charges`. `inputs` are those of `Engine`."""

    def __init__(
        self,
        engine: Engine,
        numbers: Numbers,
        frames: Sequence[Frame],
        pairs: SkinList,
        inputs: np.ndarray | None,
        threads: int,
    ) -> None:
        self._engine, self._pairs, self._inputs, self._threads = engine, pairs, inputs, threads
        self.charges = Charges(numbers, frames, pairs)
        self.charges.set_outputs(engine.outputs(pairs, threads, inputs), threads)

    def results(self, field: np.ndarray = NO_FIELD) -> AtomResults:
        """In a [1, 3] uniform field. Only the sum of a frame's virials has a meaning."""
        charges = self.charges
        results = self._engine(self._pairs, self._threads, False, self._inputs, charges.d_outputs(field))
        results.energies[:] += charges.energies(field)
        results.virials[charges.coulomb.bounds[:-1]] += charges.add_forces(results.forces, field)
        return results

    def born_charges(self) -> np.ndarray:
        """[atoms, a, b] ∂P_a/∂r_b, which is the force along b in a unit field along a."""
        rows = []
        for field in np.eye(3)[:, None]:
            d_outputs = self.charges.d_outputs(field, field_alone=True)
            rows.append(self._engine(self._pairs, self._threads, False, self._inputs, d_outputs).forces)
            self.charges.add_forces(rows[-1], field, field_alone=True)
        return np.stack(rows, 1)
