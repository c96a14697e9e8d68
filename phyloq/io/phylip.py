"""PHYLIP in its strict, relaxed and PAML forms, sequential or interleaved.

The header does not say which form a file has, so each is tried against the sizes that it states.
"""

import re
from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloq.core.errors import InputError
from phyloq.io.names import show
from phyloq.io.sequences import Sequences
from phyloq.io.text import find

HEADER = re.compile(r"\s*+([0-9]{1,12})[ \t]+([0-9]{1,12})([ \tA-Za-z0-9]*)$", re.MULTILINE)
_NAME = re.compile(rb"\s*+(\S++)[ \t]++")
_BLANKS = b" \t\r"
_Splitter = Callable[[str], list[str]]
_SPLITTERS: tuple[_Splitter, ...] = (
    lambda line: line.split(None, 1),
    lambda line: re.split(r"\s\s|\t", line.strip(), maxsplit=1),  # PAML's names end at two spaces.
    lambda line: [line[:10], line[10:]],
)


class _Reading(NamedTuple):
    names: list[str]
    rows: list[str]
    rest: list[str]
    """The lines left over."""


def parse_regular(data: bytearray, source: str) -> Sequences | None:
    """The form that programs write large files in: relaxed names, and any further blocks set apart."""
    header = re.match(rb"\s*+([0-9]{1,12})[ \t]+([0-9]{1,12})[ \t\r]*+\n", data)
    if not header or not data.isascii():
        return None
    names, rows, widths = [], [], set()
    view, end = memoryview(data), header.end()
    for _ in range(int(header[1])):
        if not (name := _NAME.match(data, end)):
            return None
        start, end = name.end(), find(data, b"\n", name.end())
        end -= data[end - 1] == ord("\r")
        is_spaced = any(data.find(space, start, end) >= 0 for space in _BLANKS)
        widths.add(len(data[start:end].translate(None, _BLANKS)) if is_spaced else end - start)
        names.append(name[1].decode())
        rows.append(view[start:end])
    if len(widths) != 1 or not 0 <= (num_left := int(header[2]) - widths.pop()) * len(rows) <= len(data):
        return None
    rest = data[end:].translate(None, _BLANKS).rstrip()
    if not rest and not num_left:
        return Sequences(source, names, rows, data)
    later = _join_blocks(rest, len(rows), num_left)
    if later is None:
        return None
    return Sequences(
        source, names, [memoryview(bytes(row) + more.data) for row, more in zip(rows, later, strict=True)]
    )


def _join_blocks(text: bytearray, num_rows: int, num_sites: int) -> NDArray[np.uint8] | None:
    """Side by side, if each block is an empty line and then a line for each row, all of one length."""
    joined, filled, start = np.empty((num_rows, num_sites), np.uint8), 0, 0
    while text.startswith(b"\n\n", start):
        width = find(text, b"\n", start + 2) - start - 2
        end = start + 1 + num_rows * (width + 1)
        if end > len(text) or filled + width > num_sites:
            return None
        block = np.frombuffer(text, np.uint8, end - start - 1, start + 1).reshape(num_rows, -1)
        line_ends = block == ord("\n")
        if np.count_nonzero(line_ends) != num_rows or not line_ends[:, 0].all():
            return None
        joined[:, filled : filled + width] = block[:, 1:]
        filled, start = filled + width, end
    return joined if (filled, start) == (num_sites, len(text)) else None


def parse_phylip(lines: list[str], source: str) -> Sequences:
    """Read lines that are not blank, the first being a header. The list is emptied, to save memory."""
    header = HEADER.match(lines.pop(0))
    assert header
    num_rows, num_sites, options = int(header[1]), int(header[2]), header[3].upper()
    if "G" in options:
        lines = _skip_gene_marks(lines, num_sites)
    if len(lines) < num_rows or not num_rows or not num_sites:
        raise InputError(
            f"{source}: the header gives {num_rows:,} sequences of {num_sites:,} sites, and {len(lines):,} "
            "lines follow. Correct the header, or check that the file is complete."
        )
    failed: list[_Reading] = []
    readings = _readings(lines, num_rows, num_sites, failed)
    if not readings and (plain := _without_rulers(lines)) != lines:
        readings = _readings(plain, num_rows, num_sites, failed)
    if not readings:
        raise _misfit(source, failed, num_rows, num_sites)
    names, rows, rest = readings[0] if len(readings) == 1 else _choose(source, readings, options)
    if rest and _is_data(rest, set("".join(rows[:20]))):
        raise InputError(
            f"{source} goes on after the {num_rows:,} sequences of {num_sites:,} sites that its header "
            "gives. Correct the header, or put each alignment in a file of its own."
        )
    lines.clear()
    return Sequences(source, names, rows)


def _readings(lines: list[str], num_rows: int, num_sites: int, failed: list[_Reading]) -> list[_Reading]:
    """The interleaved and the sequential reading, where they fit the sizes and differ."""
    readings: list[_Reading] = []
    for layout in (_interleaved, _sequential)[: 1 + (len(lines) > num_rows)]:
        for split in _SPLITTERS:
            reading = layout(lines, num_rows, num_sites, split)
            if _num_right(reading, num_sites) == num_rows and all(reading.names):
                readings += [] if reading in readings else [reading]
                break
            failed.append(reading)
    return readings


def _num_right(reading: _Reading, num_sites: int) -> int:
    return sum(len(row) == num_sites for row in reading.rows)


def _start(line: str, split: _Splitter) -> tuple[str, str]:
    name, *characters = split(line)
    return name.strip(), _unspaced("".join(characters))


def _unspaced(line: str) -> str:
    return line.replace(" ", "").replace("\t", "") if line.isascii() else "".join(line.split())


def _interleaved(lines: list[str], num_rows: int, num_sites: int, split: _Splitter) -> _Reading:
    starts = [_start(line, split) for line in lines[:num_rows]]
    names, blocks = [name for name, _ in starts], [[piece for _, piece in starts]]
    position, length = num_rows, max(map(len, blocks[0]))
    while length < num_sites and position < len(lines):
        block = lines[position : position + num_rows]
        named = all(split(line)[0].strip() == name for name, line in zip(names, block, strict=False))
        blocks.append([_start(line, split)[1] if named else _unspaced(line) for line in block])
        position, length = position + num_rows, length + len(blocks[-1][0])
    return _Reading(names, ["".join(row) for row in zip_longest(*blocks, fillvalue="")], lines[position:])


def _sequential(lines: list[str], num_rows: int, num_sites: int, split: _Splitter) -> _Reading:
    names: list[str] = []
    rows: list[str] = []
    position = 0
    while len(rows) < num_rows and position < len(lines) and (not rows or len(rows[-1]) == num_sites):
        name, piece = _start(lines[position], split)
        pieces, length, position = [piece], len(piece), position + 1
        while length < num_sites and position < len(lines):
            piece = _unspaced(lines[position])
            if length + len(piece) / 2 > num_sites:  # This line more likely starts the next sequence.
                break
            pieces.append(piece)
            length, position = length + len(piece), position + 1
        names.append(name)
        rows.append("".join(pieces))
    return _Reading(names, rows, lines[position:])


def _skip_gene_marks(lines: list[str], num_sites: int) -> list[str]:
    """PAML's option G gives the number of genes, and then their lengths or a gene for each site."""
    if not lines or not re.match(r"\s*G\s+\d", lines[0]):
        return lines
    position, count = 1, num_sites * (len(lines[0].split()) > 2)
    while count < num_sites and position < len(lines) and (marks := _unspaced(lines[position])).isdigit():
        position, count = position + 1, count + len(marks)
    return lines[position:]


def _without_rulers(lines: list[str]) -> list[str]:
    """Drop the site numbers that some programs put above blocks or at the ends of lines."""
    stripped = (re.sub(r"(?<=[A-Za-z?-])\s++\d++\s*+$", "", line) for line in lines)
    return [line for line in stripped if not _unspaced(line).isdigit()]


def _choose(source: str, readings: list[_Reading], options: str) -> _Reading:
    """The wrong layout takes names for sequence, and so has more kinds of character."""
    if "I" in options or "S" in options:
        return readings["S" in options]
    kinds = [len(set("".join(reading.rows))) for reading in readings]
    if kinds[0] == kinds[1]:
        raise InputError(
            f"{source} could be interleaved or sequential. Add I or S to the end of its first line."
        )
    return readings[kinds[1] < kinds[0]]


def _is_data(rest: list[str], characters: set[str]) -> bool:
    """PAML's files may end in notes, but a further sequence or alignment must not be lost."""
    return bool(HEADER.match(rest[0])) or any(
        set(line.split()[-1]) <= characters and (len(line.split()[-1]) > 3 or len(line.split()) < 3)
        for line in rest[:2]
    )


def _misfit(source: str, failed: list[_Reading], num_rows: int, num_sites: int) -> InputError:
    best = max(failed, key=lambda reading: _num_right(reading, num_sites))
    fault = f"the header gives {num_rows:,} sequences, but only {sum(map(bool, best.names)):,} have names"
    for name, row in zip(best.names, best.rows, strict=True):
        if len(row) != num_sites:
            fault = f"sequence {show(name)} ends at column {len(row):,}, but the header gives {num_sites:,}"
            break
    return InputError(f"{source}: {fault}. Correct the header or the sequences, or save them as FASTA.")
