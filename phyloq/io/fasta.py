"""FASTA, read inside the buffer that holds the file."""

from collections.abc import Iterable, Iterator

from phyloq.core.errors import InputError
from phyloq.io.sequences import Sequences
from phyloq.io.text import decode, find


def parse_fasta(data: bytearray, start: int, source: str) -> Sequences:
    """Read the records from the '>' at `start`."""
    if not data.isascii():
        decode(data, source)
    newline = b"\n" if b"\n" in data[start : start + 4096] or b"\r" not in data else b"\r"
    headers: list[str] = []
    rows, view = [], memoryview(data)
    while start < len(data):
        body = find(data, newline, start)
        header, start = data[start + 1 : body].decode().strip(), find(data, b">", body)
        if not header:
            raise InputError(f"{source}: sequence {len(headers) + 1} has no name. Write one after its '>'.")
        headers.append(header)
        rows.append(view[body:start])
    names = [header.split(None, 1)[0] for header in headers]
    if len(set(names)) < len(names):  # As in '>Homo sapiens' and '>Homo erectus'.
        names = headers
    return Sequences(source, names, rows, data, None if names == headers else tuple(headers))


def fasta_pieces(sequences: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
    for name, characters in sequences:
        yield b">%s\n%s\n" % (name.encode(), characters)
