"""Training a potential."""

from atomnn.training.setting_up import train

__all__ = ["train"]
