"""From a structure and a teacher to a checked potential."""

from atomnn.learning.setting_up import learn

__all__ = ["learn"]
