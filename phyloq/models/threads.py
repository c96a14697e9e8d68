"""Threads for kernels that release the GIL, and each thread's scratch space."""

import os
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels.simd import aligned_zeros

Task = TypeVar("Task")
Result = TypeVar("Result")

_local = threading.local()


def scratch(key: Hashable, length: int, dtype: Any = np.float64) -> Any:
    """An array that everything on this thread shares under that key. It starts as zeros."""
    arrays: dict[Any, Any] = _local.__dict__
    if key not in arrays or len(arrays[key]) < length:
        arrays[key] = aligned_zeros(length, dtype)
    return arrays[key][:length]


class PerThread(Generic[Result]):
    """Something that holds scratch space, and that each thread therefore builds for itself."""

    def __init__(self) -> None:
        self._local = threading.local()

    def get(self, build: Callable[[], Result]) -> Result:
        try:
            return self._local.value
        except AttributeError:
            self._local.value = build()
            return self._local.value


@cache
def _pool(threads: int) -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads)


os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_map(function: Callable[[Task], Result], tasks: Sequence[Task], threads: int) -> Iterable[Result]:
    """Results in order. Tasks must not call this with several threads themselves."""
    return _pool(threads).map(function, tasks) if threads > 1 and len(tasks) > 1 else map(function, tasks)


def even_slices(sizes: Floats, count: int) -> list[slice]:
    """Up to `count` runs of items, whose sizes sum to about the same."""
    ends = np.cumsum(sizes)
    edges = np.searchsorted(ends - sizes / 2, np.linspace(0, ends[-1], count + 1))
    return [slice(first, last) for first, last in pairwise(edges.tolist()) if first < last]
