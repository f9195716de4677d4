"""From pair vectors to features. `base` says what a descriptor is, and `density` is the default one."""

from atomnn.descriptors.registry import DESCRIPTORS, make_descriptor

__all__ = ["DESCRIPTORS", "make_descriptor"]
