"""Compiling kernels, caching them on disk, and running them on several threads.

Kernels release the GIL and run on a plain thread pool. Numba's own `parallel=True` would reset torch's thread count
and kill any process forked afterwards.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import torch
from numba.core import event
from numba.core.registry import cpu_target

from atomnn.base.runtime import available_cpus
from atomnn.jit.cache import CheckedCache

# Numba checks only a kernel's own file for changes. A kernel may bake in constants and code from any other module, so
# all of the package's source goes into the cache's name.
_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
VERSION = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:8]
# So does the processor, since processes that add different entries to one index at once can lose some.
_PROCESSOR = hashlib.sha256(repr(cpu_target.target_context.codegen().magic_tuple()).encode()).hexdigest()[:6]


class _Notice(event.Listener):
    """Explains the pause, once. Numba sends no compile event for a kernel that it loads from its cache."""

    text = "Compiling atomnn's kernels for this processor. It takes some seconds, and later runs use a cache."
    given = False

    def on_start(self, _: Any) -> None:
        if not self.given:
            self.given = True
            print(self.text, file=sys.stderr, flush=True)

    def on_end(self, _: Any) -> None:
        pass


_notice = _Notice()


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, on first use."""
    function.__qualname__ += f"_{VERSION}_{_PROCESSOR}"
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    try:
        compiled._cache = CheckedCache(function)  # noqa: SLF001 Where `cache=True` would put Numba's own
    except RuntimeError:
        _notice.text = "Compiling atomnn's kernels. To do it only once, set NUMBA_CACHE_DIR to a writable folder."

    compile_or_load = compiled.compile

    def announced(signature: Any) -> Any:
        with event.install_listener("numba:compile", _notice):
            return compile_or_load(signature)

    compiled.compile = announced  # Numba calls it for each new signature, so that other calls pay nothing.
    return compiled


def named_for(sizes: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives each size a cache file: processes that add different entries to one index at once can lose some."""
    function.__qualname__ = f"{function.__name__}_{hashlib.sha256(repr(sizes).encode()).hexdigest()[:12]}"
    return function


def expect_shapes(**arrays: tuple[Any, tuple[int, ...]]) -> None:
    """Check each (array, shape) that is on its way to a kernel. A kernel checks no index, and would corrupt memory."""
    for name, (array, shape) in arrays.items():
        if tuple(array.shape) != shape:
            raise ValueError(f"{name} has the shape {tuple(array.shape)}, where {tuple(map(int, shape))} is expected")


@contextmanager
def compilation_timer(report: Callable[[float], None]) -> Iterator[None]:
    """Report the seconds that a block spent compiling kernels, if it compiled any."""
    with event.install_timer("numba:compile", report):
        yield


@cache
def pool() -> ThreadPoolExecutor:
    """The threads that kernels run on."""
    return ThreadPoolExecutor(available_cpus(), thread_name_prefix="atomnn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # A child inherits the pool but not its threads.


def run(function: Callable[..., Any], n_items: int, grain: int, *args: Any, threads: int | None = None) -> list[Any]:
    """Share `n_items` among `threads`, or torch's number of them, with at least `grain` items each.

    Each thread calls `function(*args, thread, n_threads)`, which takes every `n_threads`-th item.
    """
    n_threads = max(1, min(threads or torch.get_num_threads(), n_items // grain))
    share = partial(function, *args)
    others = [pool().submit(share, thread, n_threads) for thread in range(1, n_threads)]
    return [share(0, n_threads), *(other.result() for other in others)]
