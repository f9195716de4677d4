"""Standard output holds results alone, whatever other people's code prints."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any

_LOCK = threading.Lock()
_THREAD = threading.local()  # Its `target` is where this thread's prints go, if they are diverted.


class _Switch:
    """Stands for `stream`, except to a thread whose prints are diverted."""

    def __init__(self, stream: Any) -> None:
        self.stream, self.users = stream, 0

    def __getattr__(self, name: str) -> Any:
        target = getattr(_THREAD, "target", None)
        return getattr(object.__getattribute__(self, "stream") if target is None else target, name)


# Cached to keep it alive: `print` only borrows sys.stdout, and crashes if another thread frees that meanwhile.
_switch_for = lru_cache(8)(_Switch)


def printing_to_stderr() -> AbstractContextManager[None]:
    return printing_to(sys.stderr.stream if isinstance(sys.stderr, _Switch) else sys.stderr)


@contextmanager
def printing_to(stream: Any) -> Iterator[None]:
    """Send what this thread prints to another stream. Other threads print as before, and blocks may overlap."""
    if sys.stdout is None:  # As under pythonw, where nothing is printed
        yield
        return
    before = getattr(_THREAD, "target", None)
    with _LOCK:
        switch = sys.stdout if isinstance(sys.stdout, _Switch) else _switch_for(sys.stdout)
        switch.users += 1
        sys.stdout = switch
    _THREAD.target = stream
    try:
        yield
    finally:
        _THREAD.target = before
        with _LOCK:
            switch.users -= 1
            if not switch.users and sys.stdout is switch:
                sys.stdout = switch.stream
