"""Independent tasks on local processes or MPI ranks."""

import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from phyloq.core.errors import InputError
from phyloq.workflows import stopping
from phyloq.workflows.allotment import BLAS_VARIABLES

if TYPE_CHECKING:
    from concurrent.futures import Executor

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
    """This process alone."""

    count = 1

    def threads_each(self, num_tasks: int) -> int:
        return 1

    def executor(self, num_tasks: int) -> "Executor":
        raise NotImplementedError

    def limit(self, count: int) -> None:
        """Use no more than this many processes on this machine."""

    def close(self) -> None:
        pass

    def map(self, function: Callable[[Any], Value], tasks: Sequence[Any]) -> Iterator[Value]:
        from concurrent.futures import BrokenExecutor

        futures: deque = deque()
        try:
            with stopping.deferred():  # A signal during the forks would leave stray workers.
                executor = self.executor(len(tasks))
            futures.extend(
                executor.submit(_perform, function, task, stopping.state.deferring) for task in tasks
            )
            while futures:
                result, received = futures.popleft().result()
                if received:
                    stopping.receive(received)
                yield result
        except BrokenExecutor:
            raise ChildProcessError(
                "A worker process was killed, perhaps for lack of memory. Ask for more or give a lower "
                "--threads. The same command resumes the run."
            ) from None
        finally:
            for future in futures:
                future.cancel()


def _perform(function: Callable[[Any], Value], task: Any, deferring: bool) -> tuple[Value, int]:
    with stopping.deferred(deferring):
        return function(task), stopping.state.received


class LocalWorkers(Workers):
    """Forked processes, which start in milliseconds with the kernels that are already loaded."""

    def __init__(self, threads: int) -> None:
        self.count = self._threads = threads
        self._pool: Any = None
        self._size = 0
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing and multiprocessing.current_process().daemon:  # It may not have children.
            self.count = 1

    def threads_each(self, num_tasks: int) -> int:
        return self._threads // max(1, min(self.count, num_tasks))

    def limit(self, count: int) -> None:
        self.count = max(1, min(self.count, count))

    def executor(self, num_tasks: int) -> "Executor":
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        if self._size < min(self.count, num_tasks):
            self.close()
            self._size = min(self.count, num_tasks)
            self._pool = ProcessPoolExecutor(self._size, get_context("fork"), _start_worker)
            self._pool.submit(int)  # The first task forks them all.
            stopping.state.listeners.append(self._stop_workers)
        return self._pool

    def _stop_workers(self) -> None:
        for process in list((self._pool._processes or {}).values()):
            with suppress(ProcessLookupError):
                if process.exitcode is None:
                    os.kill(process.pid, signal.SIGUSR1)

    def close(self) -> None:
        """Stop what is still running, giving it time to save its work."""
        if self._pool is not None:
            self._stop_workers()
            stopping.state.listeners.remove(self._stop_workers)
            self._pool.shutdown(cancel_futures=True)
            self._pool, self._size = None, 0


def _start_worker() -> None:
    from multiprocessing import parent_process

    def end_with_parent(parent: Any) -> None:
        parent.join()
        os._exit(1)

    os.environ.update(dict.fromkeys(BLAS_VARIABLES, "1"))
    stopping.state.deferring, stopping.state.listeners = True, []
    signal.signal(signal.SIGUSR1, lambda *_: stopping.receive(signal.SIGTERM))
    threading.Thread(target=end_with_parent, args=[parent_process()], daemon=True).start()


class MpiWorkers(Workers):
    """Every rank but the first, which hands out the tasks."""

    def __init__(self, executor: "Executor", count: int, threads: int) -> None:
        self._executor, self.count, self._threads = executor, count, threads

    def threads_each(self, num_tasks: int) -> int:
        return self._threads

    def executor(self, num_tasks: int) -> "Executor":
        return self._executor


@contextmanager
def open_workers(threads: int, mpi: bool) -> Iterator[Workers | None]:
    """The run's workers, or None on an MPI rank that has finished serving as one."""
    if not mpi:
        workers = LocalWorkers(threads)
        try:
            yield workers
        finally:
            workers.close()
            _kept.clear()
        return
    try:
        from mpi4py import MPI
        from mpi4py.futures import MPICommExecutor
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"--mpi needs mpi4py and an MPI library ({str(error).splitlines()[0]}). Install phyloq[mpi], and "
            "load your cluster's MPI module."
        ) from None
    num_ranks = MPI.COMM_WORLD.Get_size()
    if num_ranks == 1:
        with open_workers(threads, False) as alone:
            yield alone
        return
    if MPI.COMM_WORLD.Get_rank() > 0:
        stopping.state.deferring = True  # Between tasks, it is for the first rank to stop the run.
    with MPICommExecutor() as executor:
        yield None if executor is None else MpiWorkers(cast("Executor", executor), num_ranks - 1, threads)
