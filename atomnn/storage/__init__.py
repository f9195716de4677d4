"""The files of models and checkpoints, and the migrations that open those of earlier releases."""

from atomnn.storage.container import FORMAT_VERSION, packed, prefixed, read, section, write

__all__ = ["FORMAT_VERSION", "packed", "prefixed", "read", "section", "write"]
