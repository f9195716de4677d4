"""Checks of a dataset as a whole, which `inspect` and `train` share."""

from atomnn.inspection.checks import check

__all__ = ["check"]
