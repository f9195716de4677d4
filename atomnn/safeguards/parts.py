"""The parts of a model's safeguards, held together and stored as named arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from atomnn.jit.launch import expect_shapes
from atomnn.model.energy import Model
from atomnn.safeguards.coverage import Coverage
from atomnn.safeguards.floor import Floor
from atomnn.safeguards.limits import Limits
from atomnn.safeguards.packing import Packing
from atomnn.safeguards.repulsion import Repulsion
from atomnn.safeguards.uncertainty import Uncertainty


@dataclass(frozen=True)
class Safeguards:
    """Every number, beside the model's own, that a prediction or a warning depends on.

    Each part is a dataclass of arrays, and all are stored. The constants in these modules only make new ones, so a
    change to them leaves stored models alone. A new array needs a step in `storage.migrations`.
    """

    coverage: Coverage
    repulsion: Repulsion
    floor: Floor
    uncertainty: Uncertainty
    packing: Packing
    limits: Limits

    @classmethod
    def unfitted(cls, model: Model, coverage: Coverage) -> Self:
        """What follows from the data alone: there is no floor, and no atom is novel."""
        elements = model.architecture.elements
        return cls(
            coverage=coverage,
            repulsion=Repulsion.of(elements, model.descriptor.cutoff or 1, coverage),
            floor=Floor.none(len(elements)),
            uncertainty=Uncertainty.unknown(model),
            packing=Packing.unknown(len(elements)),
            limits=Limits.around(coverage.fewest),
        )

    def error_laws(self) -> np.ndarray:
        """For `uncertainty.expected_error`."""
        return self.uncertainty.laws(self.limits.mean_packing)

    def arrays(self) -> dict[str, np.ndarray]:
        """By names such as "floor.start"."""
        return {f"{name}.{key}": array for name, part in vars(self).items() for key, array in vars(part).items()}

    @classmethod
    def restored(cls, model: Model, arrays: dict[str, np.ndarray]) -> Self:
        """The reverse of `arrays`, which must have the shapes that go with this model."""
        blank = cls.unfitted(model, Coverage.none(len(model.architecture.elements)))
        shapes = {name: array.shape for name, array in blank.arrays().items()}
        shapes["uncertainty.axes"] = (*blank.uncertainty.centre.shape, max(arrays["uncertainty.axes"].shape[-1], 1))
        expect_shapes(**{name: (arrays[name], shape) for name, shape in shapes.items()})
        return cls(
            **{
                name: replace(part, **{key: arrays[f"{name}.{key}"] for key in vars(part)})
                for name, part in vars(blank).items()
            }
        )
