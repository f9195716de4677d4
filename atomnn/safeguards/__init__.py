"""What the training data held, and what the energy and its stated error do beyond that."""

from dataclasses import dataclass

from atomnn.safeguards.coverage import Coverage
from atomnn.safeguards.uncertainty import Uncertainty


@dataclass(frozen=True)
class Safeguards:
    """Every number, beside the model's weights, that a prediction or a warning depends on."""

    coverage: Coverage
    uncertainty: Uncertainty
