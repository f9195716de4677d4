"""Numba's cache on disk, with a checksum in each file.

Numba runs whatever machine code it finds there. Here a file that is damaged, or holds another file's content, counts as
absent, so the kernel is compiled again and the file is replaced.
"""

import hashlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^\s*from (atomnn[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@cache
def source_hash(module: str) -> str:
    """Of a module of the package, and of all that it imports from the package, directly or not.

    Numba checks only a kernel's own file for changes, but a kernel bakes in constants and code from those others too.
    """
    sources, waiting = {}, [module]
    while waiting:
        if (name := waiting.pop()) not in sources:
            sources[name], imported = _read(name)
            waiting += imported
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()[:8]


@cache
def _read(name: str) -> tuple[bytes, list[str]]:
    """A module's source, and the names in its imports that may be modules. A name that is none has no source."""
    stem = _ROOT.joinpath(*name.split("."))
    source = b"".join(path.read_bytes() for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file())
    imports = _IMPORT.findall(source.decode())
    within = [f"{parent}.{child}" for parent, names in imports for child in re.findall(r"\b[a-z]\w*", names)]
    return source, [parent for parent, _ in imports] + within


class CheckedCache(FunctionCache):
    """Raises a RuntimeError if there is no folder to write to."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        """Numba's own has a pickle of the closure, in which a type holds a number that differs between processes."""
        closure = [cell.cell_contents for cell in self._py_func.__closure__ or ()]
        return signature, codegen.magic_tuple(), repr(closure)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # The kernel is compiled, and a full disk is no reason not to run it.
            super().save_overload(signature, compiled)


class _CheckedFiles(IndexDataCacheFile):
    """An entry holds its own key too, since an index that was lost or written by two processes can point at another."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        return entry[1] if entry and entry[0] == key else None

    def _load_index(self) -> dict[Any, str]:
        return self._load_data(self._index_name) or {}

    def _save_index(self, overloads: dict[Any, str]) -> None:
        self._save_data(self._index_name, overloads)

    def _load_data(self, name: str) -> Any:
        try:
            content = Path(self._data_path(name)).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(payload) if checksum == self._checksum(name, payload) else None

    def _save_data(self, name: str, data: Any) -> None:
        payload = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(self._checksum(name, payload) + payload)

    def _checksum(self, name: str, payload: bytes) -> bytes:
        """Also of the file's name, Numba's version and the source, which must all be those that it was written with."""
        return hashlib.sha256(repr((name, self._version, self._source_stamp)).encode() + payload).digest()
