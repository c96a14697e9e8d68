"""The files of one prefix: who may write them, what the last run asked for, and where old ones go.

While a run is unfinished, PREFIX.checkpoint/ holds its provenance and the list of files that it owns. The
result file then takes both over, and the folder stays only if it has checkpoints to continue from.
"""

import errno
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from phyloq.core.errors import InputError
from phyloq.io.text import write_pieces

FORMAT = 1
SECONDS_FOR_LOCK = 1.0
"""The workers of a run that was killed hold its lock for a moment longer."""
_PROVENANCE, _OWNED = "provenance.json", "files.txt"


def to_json(document: Any) -> str:
    """NumPy values become plain ones, and numbers that are not finite become null."""
    encoded = msgspec.json.encode(document, enc_hook=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
    return msgspec.json.format(encoded, indent=1).decode() + "\n"


def identify(paths: Iterable[str | Path]) -> frozenset[tuple[int, int]]:
    """The files that exist at these paths, in a form that sees through links."""
    found = set()
    for path in paths:
        with suppress(OSError):
            status = Path(path).stat()
            found.add((status.st_dev, status.st_ino))
    return frozenset(found)


@dataclass(frozen=True)
class Outputs:
    prefix: Path
    inputs: frozenset[tuple[int, int]] = frozenset()
    """The files that must never be replaced or moved, from `identify`."""
    infix: str = ""
    """Sets a simulation's records apart from those of a fit with the same prefix."""

    @property
    def result_suffix(self) -> str:
        return f"{self.infix}json"

    @property
    def _folder(self) -> Path:
        return self.path(f"{self.infix}checkpoint")

    def path(self, suffix: str) -> Path:
        return Path(f"{self.prefix}.{suffix}")

    def checkpoint(self, name: str) -> Path:
        return self._folder / name

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only run on this prefix."""
        path, deadline = self.path("lock"), time.monotonic() + SECONDS_FOR_LOCK
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            while (descriptor := _try_lock(path)) is None:
                if time.monotonic() > deadline:
                    raise InputError(
                        f"Another run is using the prefix {self.prefix}. Wait for it, or choose another "
                        "--prefix. Under mpiexec or srun, add --mpi."
                    )
                time.sleep(0.05)
        except OSError as error:
            raise InputError(
                f"Cannot write {self.prefix}.*: {error.strerror}. Choose another --prefix."
            ) from None
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
            os.close(descriptor)

    def result(self) -> dict[str, Any] | None:
        document = _read_json(self.path(self.result_suffix))
        if document is not None and document["format"] != FORMAT:
            return None
        return document

    def provenance(self) -> dict[str, Any] | None:
        """Of the latest run on this prefix, finished or not."""
        document = _read_json(self.checkpoint(_PROVENANCE)) or self.result()
        return document and document["provenance"]

    def owned(self) -> list[str]:
        """The suffixes of the files that runs on this prefix have written."""
        listed = self.checkpoint(_OWNED)
        if listed.exists():
            return list(dict.fromkeys(listed.read_text(encoding="utf-8").splitlines()))
        return (self.result() or {}).get("files", [])

    def begin(self, provenance: dict[str, Any], suffixes: Sequence[str]) -> None:
        """Record the run, and claim the files that it is sure to write."""
        owned = dict.fromkeys(self.owned())
        for suffix in suffixes:
            self.refuse_input(suffix)
        in_the_way = [s for s in suffixes if s not in owned and s != "log" and _has_content(self.path(s))]
        # A pipeline deletes a run's result to have it made again, and then only the log says whose they are.
        if in_the_way and not ("log" in suffixes and _has_near_start(self.path("log"), b"  phyloq ")):
            raise InputError(
                f"{self.path(in_the_way[0])} exists, and is not from this run. Choose another --prefix, or "
                f"give --redo to move it to {self.path('old')}/."
            )
        for suffix in in_the_way + self._reports([*owned, *suffixes]):
            _move_into(self.path("old"), self.path(suffix))
        self._folder.mkdir(exist_ok=True)
        write_pieces(self.checkpoint(_OWNED), (f"{suffix}\n" for suffix in owned | dict.fromkeys(suffixes)))
        write_pieces(self.checkpoint(_PROVENANCE), [to_json({"format": FORMAT, "provenance": provenance})])

    def _reports(self, suffixes: Sequence[str]) -> list[str]:
        """The pages that `phyloq report` drew from these files, which go out of date with them."""
        stems = {suffix.rpartition(".")[0] for suffix in suffixes if suffix.endswith(("json", "nwk"))}
        pages = {
            f"{name}.html".lstrip(".") for stem in stems for name in (stem, re.sub(r"\.?true$", "", stem))
        }
        return [page for page in pages if _has_near_start(self.path(page), b'"generator" content="phyloq"')]

    def refuse_input(self, suffix: str) -> None:
        path = self.path(suffix)
        if identify([path]) & self.inputs:
            raise InputError(f"{path} is an input, and this run would replace it. Choose another --prefix.")

    def _claim(self, suffix: str) -> Path:
        """The path to write. A file of someone else's that is in the way goes to PREFIX.old/."""
        if suffix not in self.owned():
            self.refuse_input(suffix)
            if _has_content(self.path(suffix)):
                _move_into(self.path("old"), self.path(suffix))
            with self.checkpoint(_OWNED).open("a", encoding="utf-8") as stream:
                stream.write(f"{suffix}\n")
        return self.path(suffix)

    def write(self, suffix: str, pieces: Iterable[str]) -> None:
        write_pieces(self._claim(suffix), pieces)

    def finish(self, document: dict[str, Any]) -> None:
        """Write the result, which marks the run as finished."""
        document["files"] = [s for s in self.owned() if s == self.result_suffix or self.path(s).exists()]
        write_pieces(self.path(self.result_suffix), [to_json(document)])
        self._drop_empty_checkpoint()

    def abandon(self) -> None:
        """Forget a run that was refused before it saved anything, so that a corrected one can follow it."""
        written = {suffix for suffix in self.owned() if _has_content(self.path(suffix))}
        if written <= {"log", *(self.result() or {}).get("files", [])}:
            self._drop_empty_checkpoint()

    def _drop_empty_checkpoint(self) -> None:
        if {path.name for path in self._folder.glob("*")} <= {_PROVENANCE, _OWNED}:
            shutil.rmtree(self._folder, ignore_errors=True)

    def set_aside(self, folder: Path, suffixes: Iterable[str]) -> None:
        """Move every file of earlier runs, and any others with these suffixes, into a folder."""
        # The result goes first, so that a move that is cut short never looks like a finished run.
        moving = list(
            dict.fromkeys([self.result_suffix, *self.owned(), *suffixes, f"{self.infix}checkpoint"])
        )
        moving += self._reports(moving)
        for suffix in moving:
            self.refuse_input(suffix)
        for suffix in moving:
            if self.path(suffix).exists():
                _move_into(folder, self.path(suffix))


def _try_lock(path: Path) -> int | None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):  # Lustre may have no locks at all.
            os.close(descriptor)
            return None
    with suppress(FileNotFoundError):  # The holder may have removed the file before it let go.
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            return descriptor
    os.close(descriptor)
    return None


def _has_content(path: Path) -> bool:
    """An empty file is one that the shell has just made for standard output."""
    return path.exists() and path.stat().st_size > 0


def _has_near_start(path: Path, sign: bytes) -> bool:
    with suppress(OSError), path.open("rb") as stream:
        return sign in stream.read(250)
    return False


def _read_json(path: Path) -> dict[str, Any] | None:
    """A document that phyloq wrote, or None."""
    try:
        document = msgspec.json.decode(path.read_bytes())
        return document if document["format"] and "identity" in document["provenance"] else None
    except (OSError, msgspec.DecodeError, KeyError, TypeError):
        return None


def _move_into(folder: Path, path: Path) -> None:
    """A file that is already there under this name is kept, with a number after it."""
    try:
        folder.mkdir(exist_ok=True)
        target = folder / path.name
        if target.exists():
            numbered = (folder / f"{path.name}.~{number}~" for number in count(1))
            target.rename(next(name for name in numbered if not name.exists()))
        shutil.move(path, target)
    except OSError as error:
        raise InputError(
            f"Cannot move {path} to {folder}: {error.strerror}. Choose another --prefix."
        ) from None
