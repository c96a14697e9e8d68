"""The context that every step of a run shares."""

import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from phyloq.core.options import FitOptions, Options
from phyloq.workflows import stopping
from phyloq.workflows.allotment import allotted_threads
from phyloq.workflows.logs import log
from phyloq.workflows.outputs import Outputs
from phyloq.workflows.progress import Progress
from phyloq.workflows.workers import Workers, open_workers

Task = TypeVar("Task")
Result = TypeVar("Result")

__all__ = ["Run", "log", "open_run"]


@dataclass(frozen=True, eq=False)
class Run:
    """`Run()` is a serial run that writes no file."""

    options: FitOptions = field(default_factory=FitOptions)
    seed: int = 1
    threads: int = 1
    """The cores that this process may keep busy."""
    outputs: Outputs | None = None
    workers: Workers = field(default_factory=Workers)
    started: float = field(default_factory=time.monotonic)
    """When this invocation began the job, on the clock of the process that did."""

    def rng(self, *key: str | int) -> np.random.Generator:
        """A generator set by the seed and the key alone, such as `run.rng("chain", 2)`."""
        numbers = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in key]
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=numbers))

    def write(self, suffix: str, pieces: Iterable[str]) -> None:
        """Replace PREFIX.suffix in one step, if the run writes files."""
        if self.outputs is not None:
            self.outputs.write(suffix, pieces)

    def save(self, name: str, state: dict[str, Any]) -> None:
        """Keep plain data and arrays for a later invocation of the same run, even once it has finished."""
        if self.outputs is not None:
            from phyloq.io.checkpoint import save_checkpoint

            save_checkpoint(self.outputs.checkpoint(name), state)

    def load(self, name: str) -> dict[str, Any] | None:
        if self.outputs is None:
            return None
        from phyloq.io.checkpoint import load_checkpoint

        return load_checkpoint(self.outputs.checkpoint(name))

    def progress(self, description: str, total: int | None = None) -> Progress:
        """Use as `with run.progress("Search") as progress: progress.update(1, "best -1234.5")`."""
        return Progress(description, total, self.options.quiet)

    def deferred_stop(self) -> AbstractContextManager[None]:
        """Within this block, and the tasks it maps, a signal only sets `stopping`. The run ends after it."""
        return stopping.deferred()

    @property
    def stopping(self) -> bool:
        return bool(stopping.state.received)

    def map(self, function: Callable[["Run", Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Yield `function(run, task)` in order, from local processes or MPI ranks.

        Tasks and results are pickled, so `function` is a module's own or a `partial` of one. Each call gets
        a run with its share of the threads, whose own `map` is serial. The workers last for the whole run.
        """
        tasks = list(tasks)
        if self.workers.count == 1 or len(tasks) <= 1:
            return (function(self, task) for task in tasks)
        share = replace(self, threads=self.workers.threads_each(len(tasks)), workers=Workers())
        return self.workers.map(partial(function, share), tasks)


@contextmanager
def open_run(options: Options) -> Iterator[Run | None]:
    """A run with its threads, workers and signal handlers, or None on an MPI rank that served as a worker."""
    threads = options.threads or allotted_threads(options.mpi)
    with stopping.handling_signals(), open_workers(threads, options.mpi) as workers:
        yield None if workers is None else Run(threads=threads, workers=workers)
