"""Back ends. `reference` and `cpu` have the same functions, and the device of the data decides which one runs."""

from types import ModuleType

from atomnn.environments import Environments
from atomnn.kernels import cpu, reference

# Device types with compiled kernels. The rest use the torch reference.
COMPILED = {"cpu": cpu}


def backend(atoms: Environments) -> ModuleType:
    """The back end for these atoms."""
    return COMPILED.get(atoms.vectors.device.type, reference)
