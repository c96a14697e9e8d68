"""The run log, on standard error and in PREFIX.log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger("phyloq")
log.setLevel(logging.INFO)
log.addHandler(logging.NullHandler())


@contextmanager
def _handling(handler: logging.Handler) -> Iterator[None]:
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()


class _Forgiving(logging.StreamHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk or a closed pipe must not cost the run for the sake of its log."""


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    with path.open("a", encoding="utf-8", errors="backslashreplace") as stream:
        handler = _Forgiving(stream)
        handler.setFormatter(logging.Formatter("%(asctime)s  %(message)s", "%Y-%m-%d %H:%M:%S"))
        with _handling(handler):
            yield


@contextmanager
def logging_to_stderr(quiet: bool) -> Iterator[None]:
    handler = _Forgiving()
    handler.setLevel(logging.WARNING if quiet else logging.INFO)
    handler.addFilter(lambda record: not getattr(record, "file_only", False))
    with _handling(handler):
        yield


@contextmanager
def own_log() -> Iterator[None]:
    """Keep one job's lines out of its batch's log, all but the news that kernels are compiling."""

    def is_shared(record: logging.LogRecord) -> bool:
        return record.module == "jit"

    handlers = list(log.handlers)
    for handler in handlers:
        handler.addFilter(is_shared)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_shared)
