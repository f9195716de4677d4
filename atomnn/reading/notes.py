"""What reading has to say, gathered so that each thing is said once."""

from collections import Counter

from atomnn.errors import counted, listed, warn
from atomnn.geometry.frames import Frame


class Notes:
    """Doubts become warnings. Facts, such as the keys that were used, are for a command to print."""

    def __init__(self) -> None:
        self._warnings: dict[str, list[tuple[str, int | str | None]]] = {}
        self._spoilt: dict[tuple[str, int | str | None], str] = {}
        self._keys: dict[str, Counter[str]] = {}
        self._facts: dict[str, None] = {}
        self._taken: set[tuple[str, str]] = set()
        self._passed_over: dict[tuple[str, str, str], None] = {}

    def warn(self, source: str, index: int | str | None, text: str) -> None:
        """About one frame, or with no index about a whole file."""
        self._warnings.setdefault(text, []).append((source, index))

    def spoil(self, source: str, index: int | None, text: str, quietly: bool = False) -> None:
        """A fault that makes the labels useless. `quietly` is for one that has been said of the whole file."""
        self._spoilt[source, index] = text
        if not quietly:
            self.warn(source, index, text)

    def about(self, source: str) -> list[str]:
        """The warnings of one file."""
        return [text for text, places in self._warnings.items() if any(name == source for name, _ in places)]

    def spoilt(self, frame: Frame) -> str | None:
        return self._spoilt.get((frame.source, frame.index)) or self._spoilt.get((frame.source, None))

    def fact(self, text: str) -> None:
        self._facts[text] = None

    def used(self, frame: Frame, label: str, key: str) -> None:
        """Count a frame whose label came from a key."""
        self._taken.add((frame.source, label.replace("virial", "stress")))
        self._keys.setdefault(label, Counter())[key] += 1

    def passed_over(self, frame: Frame, label: str, key: str) -> None:
        """A key that may hold a label. It is worth a warning only if no frame of the file has that label."""
        self._passed_over[frame.source, label, key] = None

    def warnings(self) -> list[str]:
        for source, label, key in self._passed_over:
            if (source, label.replace("virial", "stress")) not in self._taken:
                self.warn(source, None, f"{key!r} is not read as a label; --{label}-key would read it")
        self._passed_over = {}
        return list(self._warnings)

    def keys(self) -> dict[str, dict[str, int]]:
        """label -> key -> frames"""
        return {label: dict(counts) for label, counts in self._keys.items()}

    def facts(self) -> list[str]:
        uses = [
            f"{label} from " + " and ".join(f"{key!r} ({counted(n, 'frame')})" for key, n in counts.items())
            for label, counts in self._keys.items()
        ]
        return ([f"Read {', '.join(uses)}"] if uses else []) + list(self._facts)

    def show(self) -> None:
        for text in self.warnings():
            warn(f"{_places(self._warnings[text])}: {text}")
        self._warnings = {}


def frame_names(frames: list[Frame]) -> str:
    """For a message: "a.xyz, frames 1, 5, 6 and 20 more"."""
    return _places([(frame.source, frame.index) for frame in frames])


def _places(places: list[tuple[str, int | str | None]]) -> str:
    sources: dict[str, list[str]] = {}
    for source, index in places:
        sources.setdefault(source, []).extend([] if index is None else [str(index)])
    parts = [
        f"{source}, frame{'s' * (len(indices) > 1)} {listed(indices)}" if indices else source
        for source, indices in sources.items()
    ]
    return "; ".join(parts[:3]) + (f"; and {counted(len(parts) - 3, 'more file')}" if len(parts) > 3 else "")
