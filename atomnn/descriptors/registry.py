"""The descriptors, by the name that options and model files use. A new one needs its own module and an entry here."""

from collections.abc import Sequence
from typing import Any

from atomnn.base.validators import choice
from atomnn.descriptors.base import Descriptor
from atomnn.descriptors.density import Density
from atomnn.descriptors.given import Given
from atomnn.descriptors.symmetry import Ani, Behler

DESCRIPTORS: dict[str, type[Descriptor]] = {
    "density": Density,
    "behler": Behler,
    "ani": Ani,
    "given": Given,
}


def make_descriptor(name: str, elements: Sequence[str], settings: dict[str, Any]) -> Descriptor:
    """A descriptor that is not calibrated yet."""
    return DESCRIPTORS[choice(*DESCRIPTORS)("descriptor", name)](elements, settings)
