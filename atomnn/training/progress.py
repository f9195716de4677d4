"""What a run shows on standard error."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

from atomnn.errors import printable
from atomnn.geometry.frames import TERMS
from atomnn.training.loop import Row


class Progress:
    """A bar in a terminal, and about twenty lines in a log file."""

    def __init__(self, shown: bool) -> None:
        self._console = Console(stderr=True, quiet=not shown, markup=False, emoji=False, highlight=False)
        columns = BarColumn(12), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Bar(*columns, console=self._console, disable=not self._console.is_terminal, refresh_per_second=4)
        self._task = self._bar.add_task("")

    def say(self, text: str) -> None:
        self._console.print("\n".join(map(printable, text.split("\n"))), soft_wrap=True)

    def announce(self, text: str) -> None:
        """A stage that has no errors to show."""
        self._bar.update(self._task, description="")
        self.say(text)

    @contextmanager
    def running(self, done: int, n_steps: int) -> Iterator[None]:
        self._bar.reset(self._task, completed=done, total=n_steps)
        if self._bar.disable:
            yield
            return
        with self._bar:
            yield

    def shorten(self, n_steps: int) -> None:
        self._bar.update(self._task, total=n_steps)

    def step(self) -> None:
        self._bar.advance(self._task)

    def epoch(self, row: Row, n_epochs: int) -> None:
        """Show an epoch's validation errors, or without any its training errors."""
        part = "train" if row["validation_loss"] is None else "validation"
        values = [(unit, row.get(f"{part}_{term}_rmse")) for term, unit in TERMS.items()]
        shown = [f"{1e3 * value:.1f} {unit}" for unit, value in values if value is not None]
        text = f"epoch {row['epoch']}/{n_epochs}  {part} RMSE "
        self._bar.update(self._task, description=text + ", ".join(shown[:2]))
        if self._bar.disable and (row["epoch"] == n_epochs or row["epoch"] % math.ceil(n_epochs / 20) == 0):
            self.say(text + ", ".join(shown))
