"""The command line."""

from atomnn.cli.commands import app
from atomnn.cli.program import main

__all__ = ["app", "main"]
