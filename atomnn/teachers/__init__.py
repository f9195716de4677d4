"""What labels structures: any ASE calculator, and what it needs to be told of a structure."""

from atomnn.teachers.single_points import Labels, single_point
from atomnn.teachers.structures import bare, read_structures
from atomnn.teachers.teacher import Teacher, describe

__all__ = ["Labels", "Teacher", "bare", "describe", "read_structures", "single_point"]
