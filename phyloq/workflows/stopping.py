"""SIGTERM and Ctrl-C: a process stops at once, unless it has asked for time to save its work."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(KeyboardInterrupt):
    """Its argument is the signal's number."""


@dataclass
class _State:
    received: int = 0
    deferring: bool = False


state = _State()


def check() -> None:
    if state.received:
        raise Interrupted(state.received)


def handle(number: int, _frame: object) -> None:
    first = not state.received
    state.received = state.received or number
    if first and not state.deferring:
        check()


@contextmanager
def handling_signals() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {number: signal.getsignal(number) for number in SIGNALS}
    for number, handler in previous.items():
        if handler is not signal.SIG_IGN:
            signal.signal(number, handle)
    try:
        yield
    finally:
        state.received = 0
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def deferred(deferring: bool = True) -> Iterator[None]:
    outer, state.deferring = state.deferring, deferring
    try:
        yield
    finally:
        state.deferring = outer
    if not outer:
        check()
