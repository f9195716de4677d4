"""Turning what the user gives, files or Atoms or features, into checked frames."""

from atomnn.reading.features import Energies
from atomnn.reading.reader import Data, Reader, Structures, read

__all__ = ["Data", "Energies", "Reader", "Structures", "read"]
