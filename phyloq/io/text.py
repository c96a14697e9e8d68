"""Bytes and text from files, pipes and archives, and files that appear whole or not at all."""

import errno
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, TypeAlias

from phyloq.core.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

MAX_BYTES = 16 << 30
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_recorders: ContextVar[tuple[dict[str, str], ...]] = ContextVar("recorders", default=())


def label(path: PathLike) -> str:
    """What messages call a file."""
    return "standard input" if str(path) == "-" else str(path)


def stem(path: PathLike) -> str:
    """The file's name without its folder, compression suffix and format suffix."""
    name = Path(path)
    return Path(name.stem).stem if name.suffix.lower() in (".gz", ".bz2", ".xz", ".zst") else name.stem


@contextmanager
def recording() -> Iterator[dict[str, str]]:
    """Collect the SHA-256 of the uncompressed content of every file read inside, by path."""
    digests: dict[str, str] = {}
    token = _recorders.set((*_recorders.get(), digests))
    try:
        yield digests
    finally:
        _recorders.reset(token)


def read_bytes(path: PathLike) -> bytearray:
    """The uncompressed content, without a byte-order mark. The path `-` is standard input."""
    try:
        with ExitStack() as stack:
            stream = sys.stdin.buffer if str(path) == "-" else stack.enter_context(Path(path).open("rb"))
            data = _read_all(stream, path)
    except OSError as error:
        raise InputError(f"Cannot read {label(path)}: {error.strerror}. Check the path.") from None
    if data.startswith(_COMPRESSED):
        data = _decompress(data, path)
    for digests in _recorders.get():
        digests[str(path)] = hashlib.sha256(data).hexdigest()
    if data.startswith(BYTE_ORDER_MARK):
        del data[: len(BYTE_ORDER_MARK)]
    if not data or data.isspace():
        raise InputError(f"{label(path)} is empty. Check the step that wrote it.")
    if b"\0" in data:
        raise _not_text(path, data, data.index(b"\0"))
    return data


def _read_all(stream: IO[bytes], path: PathLike) -> bytearray:
    data = bytearray()
    try:
        while len(data) <= MAX_BYTES:
            if not (piece := stream.read(1 << 20)):
                return data
            data += piece
    except MemoryError:
        raise InputError(f"{label(path)} does not fit in memory. Ask for more, or split it.") from None
    raise InputError(f"{label(path)} holds more than the limit of {MAX_BYTES >> 30} GB. Split it.")


def _decompress(data: bytearray, path: PathLike) -> bytearray:
    import io

    from xopen import xopen

    try:
        with xopen(io.BytesIO(data), "rb", threads=0) as stream:
            return _read_all(stream, path)
    except InputError:
        raise
    except Exception as error:  # Each codec has exceptions of its own.
        raise InputError(
            f"{label(path)} is a damaged archive ({error}). Copy or compress it again."
        ) from None


def decode(data: bytes | bytearray, path: PathLike) -> str:
    """Text whose lines end in a line feed."""
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise _not_text(path, data, error.start) from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _not_text(path: PathLike, data: bytes | bytearray, position: int) -> InputError:
    line = data.count(b"\n", 0, position) + 1
    return InputError(
        f"{label(path)}, line {line}: this is not UTF-8 text. Save the file again as plain text in UTF-8 "
        "(in Excel, as 'CSV UTF-8')."
    )


def read_text(path: PathLike) -> str:
    return decode(read_bytes(path), path)


def find(text: Any, mark: Any, start: int) -> int:
    """Where a mark next occurs in text or bytes, or else their end."""
    return text.find(mark, start) % (len(text) + 1)


def iterate_lines(text: str) -> Iterator[str]:
    """Each line with its end, without a second copy of the text."""
    end = 0
    while (start := end) < len(text):
        yield text[start : (end := text.find("\n", start) + 1 or len(text))]


def place(source: str, text: str, position: int) -> str:
    """Name a position in a text for a message."""
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    return f"{source}, line {line}, character {column}"


@contextmanager
def replacing(path: PathLike, mode: str = "w") -> Iterator[IO[Any]]:
    """Write under another name and rename at the end, so that nobody sees half a file."""
    target = Path(path)
    partial = target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")
    options: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": "\n"}
    try:
        with partial.open(mode, **options) as stream:
            yield stream
        partial.replace(target)
    except OSError as error:
        remedy = "Choose another --prefix."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "The earlier files are whole. Free some space, and the same command resumes the run."
        raise InputError(f"Cannot write {target}: {error.strerror}. {remedy}") from None
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def write_pieces(path: PathLike, pieces: Iterable[str]) -> None:
    with replacing(path) as stream:
        stream.writelines(pieces)
