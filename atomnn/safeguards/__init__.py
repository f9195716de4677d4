"""What the training data held, and what the energy and its stated error do beyond that."""

from atomnn.safeguards.parts import Safeguards

__all__ = ["Safeguards"]
