"""A bar on a terminal, and timed lines in a batch log."""

import sys
import time
from typing import Any, Self

from phyloq.workflows import stopping
from phyloq.workflows.logs import log

SECONDS_BEFORE_BAR = 1.0
SECONDS_BETWEEN_LINES = 30.0


class Progress:
    def __init__(self, description: str, total: int | None, quiet: bool) -> None:
        self.description, self.total, self.done = description, total, 0
        self._on_terminal = not quiet and sys.stderr.isatty()
        self._started = self._logged = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self, steps: int = 1, status: str = "") -> None:
        if not stopping.state.deferring:
            stopping.check()  # An exception that a signal raises inside a finaliser is lost.
        self.done += steps
        now = time.monotonic()
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(steps)
        elif self._on_terminal and now > self._started + SECONDS_BEFORE_BAR:
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # Its monitor thread would make forking unsafe.
            layout = None if self.total else "{desc}: {n:,} [{elapsed}{postfix}]"
            self._bar = tqdm(
                desc=self.description,
                total=self.total,
                leave=False,
                initial=self.done,
                postfix=status,
                bar_format=layout,
            )
        if now > self._logged + SECONDS_BETWEEN_LINES:
            self._logged = now
            count = f"{self.done}" if self.total is None else f"{self.done} of {self.total}"
            line = ", ".join(filter(None, [count, status]))
            log.info("%s: %s", self.description, line, extra={"file_only": self._on_terminal})
