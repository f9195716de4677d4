"""What the commands print. A name from a file or from the user cannot steer the terminal."""

import io
import sys
from typing import Any, NoReturn, TextIO

from atomnn.errors import printable


def escape_what_streams_lack() -> None:
    """Spell out a character that a stream's encoding does not have, such as the minus of cm⁻¹ in cp1252."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def show(*texts: Any, file: TextIO | None = None) -> None:
    """Print each text as lines of its own."""
    for text in texts:
        print(*map(printable, str(text).split("\n")), sep="\n", file=file)


def fail(message: str, status: int) -> NoReturn:
    """End the command with one line."""
    print(f"atomnn: {printable(message)}", file=sys.stderr)
    sys.exit(status)
