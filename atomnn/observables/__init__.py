"""What a potential predicts for a structure: lattice, elastic constants, phonons, defects, frequencies and more."""

from atomnn.observables.examining import examine, properties

__all__ = ["examine", "properties"]
