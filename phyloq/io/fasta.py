"""FASTA, read inside the buffer that holds the file."""

from collections.abc import Iterable, Iterator

import numpy as np

from phyloq.core.errors import InputError
from phyloq.io.names import require_distinct
from phyloq.io.sequences import WHITESPACE, Sequences, require_ascii, require_equal_lengths
from phyloq.io.text import decode


def parse_fasta(data: bytearray, start: int, source: str) -> Sequences:
    """Read the records from the '>' at `start`, moving their characters to the front of `data`."""
    if not data.isascii():
        decode(data, source)
    newline = b"\n" if b"\n" in data[start : start + 4096] or b"\r" not in data else b"\r"
    headers: list[str] = []
    lengths: list[int] = []
    filled, size = 0, len(data)
    while start < size:
        body = data.find(newline, start) % (size + 1)  # The remainder turns 'not found' into the end.
        end = data.find(b">", body) % (size + 1)
        header = data[start + 1 : body].decode().strip()
        if not header:
            raise InputError(f"{source}: sequence {len(headers) + 1} has no name. Write one after its '>'.")
        row = data[body:end].translate(None, WHITESPACE)
        if not row.isascii():
            text = "".join(row.decode().split())
            require_ascii(source, header, text)
            row = bytearray(text.encode())
        data[filled : filled + len(row)] = row
        headers.append(header)
        lengths.append(len(row))
        filled, start = filled + len(row), end
    names = [header.split(None, 1)[0] for header in headers]
    if len(set(names)) < len(names):  # As in '>Homo sapiens' and '>Homo erectus'.
        names = headers
    require_distinct(names, source, "sequence")
    require_equal_lengths(source, names, lengths)
    characters = np.frombuffer(data, np.uint8, filled).reshape(len(names), lengths[0])
    return Sequences(source, tuple(names), characters, None if names == headers else tuple(headers))


def fasta_pieces(sequences: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
    for name, characters in sequences:
        yield b">%s\n%s\n" % (name.encode(), characters)
