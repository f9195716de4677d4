"""Short tasks that threads claim one by one.

The calling thread starts at once, and waits only for tasks that another has begun. So a thread that wakes late, or has
no core to run on, costs nothing.
"""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from atomnn.jit.launch import inner, pool

_CLAIMED, _DONE = range(2)
_give_way = types.ExternalFunction("SwitchToThread" if os.name == "nt" else "sched_yield", types.int32())


@intrinsic
def _add(context: Any, counts: Any, index: Any, amount: Any) -> Any:
    """The count before an atomic addition."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counts)(context, builder, args[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [args[1]]), args[2], "acq_rel")

    return types.int64(counts, types.int64, types.int64), generate


@inner
def claim(counts: np.ndarray) -> int:
    """The next task, which may be past the last."""
    return _add(counts, _CLAIMED, 1)


@inner
def finish(counts: np.ndarray) -> int:
    """Report a task done, and claim the next."""
    _add(counts, _DONE, 1)
    return claim(counts)


@inner
def wait(counts: np.ndarray, n_tasks: int) -> None:
    """Until so many tasks are done."""
    while _add(counts, _DONE, 0) < n_tasks:
        _give_way()


def share(function: Callable[..., Any], n_tasks: int, threads: int, *args: Any) -> None:
    """Each thread calls `function(*args, counts, awaited)`, which must end on `wait(counts, awaited)`."""
    counts = np.zeros(2, np.int64)
    for _ in range(min(threads, n_tasks) - 1):
        pool().submit(function, *args, counts, 0)
    function(*args, counts, n_tasks)
