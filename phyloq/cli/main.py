"""The `phyloq` process: start quickly, turn outcomes into exit statuses, and end quickly."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from phyloq.cli.commands import phyloq
from phyloq.core.errors import InputError
from phyloq.workflows.allotment import BLAS_VARIABLES

BUG, BAD_INPUT = 1, 2


def main() -> NoReturn:
    _postpone_garbage_collection()
    # Our own threads and processes use the cores, and BLAS on one thread gives the same sums everywhere.
    os.environ.update(dict.fromkeys(BLAS_VARIABLES, "1"))
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    status = execute(sys.argv[1:])
    signal.alarm(0)
    if "mpi4py.MPI" in sys.modules:
        sys.exit(status)
    atexit._run_exitfuncs()
    os._exit(status)  # Taking the interpreter apart would add a tenth of a second.


def _postpone_garbage_collection() -> None:
    """Imports make many objects and no garbage. Collect only after a second, or once there are workers."""
    gc.disable()
    gc.set_threshold(50_000)  # Large trees and tables are many small lists, and no garbage either.
    signal.signal(signal.SIGALRM, lambda *_: gc.enable())
    signal.siginterrupt(signal.SIGALRM, False)
    signal.alarm(1)
    os.register_at_fork(before=gc.freeze, after_in_child=gc.enable)


def execute(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status with all its output flushed."""
    try:
        status = _dispatch(list(arguments))
        sys.stdout.flush()
        return status
    except click.ClickException as error:
        error.show()
        return BAD_INPUT
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except KeyboardInterrupt as error:
        number = error.args[0] if error.args else signal.SIGINT
        return _fail("Interrupted. The same command resumes the run.", 128 + number, "")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except MemoryError:
        return _fail(
            "Out of memory. Ask for more or give a lower --threads; --check estimates it.", BAD_INPUT
        )
    except ChildProcessError as error:
        return _fail(str(error), BUG)
    except OSError as error:
        where = error.filename or "Cannot write"
        return _fail(f"{where}: {error.strerror or error}. Check the path and the free space.", BAD_INPUT)
    except Exception:
        import traceback

        traceback.print_exc()
        return _fail("This is a bug in phyloq. Please report it with the lines above.", BUG)


def _dispatch(arguments: list[str]) -> int:
    if instruction := os.environ.get("_PHYLOQ_COMPLETE"):
        from click.shell_completion import shell_complete

        return shell_complete(phyloq, {}, "phyloq", "_PHYLOQ_COMPLETE", instruction)
    try:
        with phyloq.make_context("phyloq", arguments.copy(), obj=["phyloq", *arguments]) as context:
            return phyloq.invoke(context) or 0
    except click.exceptions.Exit as done:
        return done.exit_code


def _fail(message: str, status: int, lead: str = "Error: ") -> int:
    click.echo(lead + message, err=True)
    return status
