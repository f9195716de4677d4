"""One file on its way to a reader: its text, the user's options, and where to leave a note."""

import io
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ase.io.formats import open_with_compression

from atomnn.errors import InputError
from atomnn.options import Reading
from atomnn.reading.notes import Notes

MAX_LINE = 2**24  # characters
CUT_OFF = "the file is cut off in this frame; the whole frames before it are read"
_MOST_READS_PAST_THE_END = 1000


@dataclass
class Source:
    """`own_units` is set by a reader whose format fixes the units, so that the options for units do not apply.

    `index` is that of the frame that is being read.
    """

    name: str
    path: Path
    options: Reading
    notes: Notes
    own_units: bool = False
    index: int = 0

    def open(self) -> io.TextIOWrapper:
        """Its text, uncompressed. Bytes that are not UTF-8 can only spoil a comment, since they spell no number."""
        return _Text(open_with_compression(str(self.path), "rb"), encoding="utf-8-sig", errors="replace")

    def text(self) -> str:
        with self.open() as lines:
            return "".join(lines)

    def warn(self, text: str, index: int | None = None) -> None:
        self.notes.warn(self.name, index, text)

    def cut_off(self, whole_frames: int) -> None:
        """The file ends inside a frame, as a killed job leaves it."""
        if not whole_frames:
            raise InputError(f"{self.name}, frame 0: the file is cut off before its first frame is whole")
        self.warn(CUT_OFF, whole_frames)


class _Text(io.TextIOWrapper):
    """Several of ASE's readers wait for ever for a line that a damaged file lacks."""

    _reads_past_the_end = 0

    def readline(self, size: Any = -1) -> str:  # type: ignore[override]
        line = super().readline(MAX_LINE)
        if len(line) == MAX_LINE:
            raise InputError(f"a line is longer than the limit of {MAX_LINE} characters")
        self._reads_past_the_end = 0 if line else self._reads_past_the_end + 1
        if self._reads_past_the_end > _MOST_READS_PAST_THE_END:
            raise InputError("the file ends too early")
        return line


def as_stream(text: str) -> io.TextIOWrapper:
    """Text for one of ASE's readers."""
    buffer = io.BytesIO(text.encode())
    buffer.name = os.devnull  # The reader of OUTCARs looks beside its file, for constraints that are of no use here.
    return _Text(buffer, encoding="utf-8")


def visible(names: list[str]) -> list[str]:
    """The names of a folder's files that are not hidden, in natural order: step2 before step10."""
    shown = (name for name in names if not name.startswith("."))
    return sorted(shown, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
