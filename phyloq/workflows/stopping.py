"""SIGTERM and Ctrl-C: a process stops at once, unless it has asked for time to save its work."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(KeyboardInterrupt):
    """Its argument is the signal's number."""


@dataclass
class _State:
    received: int = 0
    deferring: bool = False
    listeners: list[Callable[[], None]] = field(default_factory=list)
    """Called on the first signal, to pass it on to workers."""


state = _State()


def check() -> None:
    if state.received:
        raise Interrupted(state.received)


def receive(number: int, _frame: object = None) -> None:
    if not state.received:
        state.received = number
        for listener in state.listeners:
            listener()
    if not state.deferring:
        check()


@contextmanager
def handling_signals() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {number: signal.getsignal(number) for number in SIGNALS}
    previous = {
        number: handler for number, handler in previous.items() if handler not in (signal.SIG_IGN, None)
    }
    for number in previous:
        signal.signal(number, receive)
    # Python prints and drops what a finaliser raises. The next `check` raises the interruption again.
    show = sys.unraisablehook
    sys.unraisablehook = lambda lost: None if lost.exc_type is Interrupted else show(lost)
    try:
        yield
    except Exception:
        check()  # Numba and LLVM wrap an exception that is raised while they call back into Python.
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        sys.unraisablehook, state.received, state.deferring = show, 0, False


@contextmanager
def deferred(deferring: bool = True) -> Iterator[None]:
    outer, state.deferring = state.deferring, deferring
    try:
        if not deferring:
            check()
        yield
    finally:
        state.deferring = outer
    if not outer:
        check()
