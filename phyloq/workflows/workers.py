"""Independent tasks on local processes or MPI ranks."""

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

_kept: dict[bytes, Any] = {}


class PerProcess(Generic[Value]):
    """Something costly, such as a model, that each process builds once however many tasks carry it.

    `PerProcess(job.build).get(run.threads)` calls `job.build(run.threads)` the first time.
    """

    def __init__(self, build: Callable[..., Value]) -> None:
        self._key, self._build = os.urandom(16), pickle.dumps(build)

    def get(self, *arguments: Any) -> Value:
        if self._key not in _kept:
            _kept.clear()
            _kept[self._key] = pickle.loads(self._build)(*arguments)
        return _kept[self._key]


class Workers:
    count = 1

    def threads_each(self, num_tasks: int) -> int:
        return 1

    def map(self, function: Callable[[Any], Value], tasks: Sequence[Any]) -> Iterator[Value]:
        return map(function, tasks)
