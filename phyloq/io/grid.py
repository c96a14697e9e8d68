"""The header and rows of a delimited file, wherever in it they start."""

import csv
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from phyloq.core.errors import InputError
from phyloq.io.numbers import MISSING, decimal_mark, is_number
from phyloq.io.text import PathLike, iterate_lines, label, read_text

_SAMPLE = 200
_NAME_HEADINGS = {"name", "names", "taxon", "taxa", "species", "tip", "label", "id", "strain", "sample"}


@dataclass(frozen=True)
class Grid:
    source: str
    header: list[str]
    rows: list[list[str]]
    """As wide as the header, with padding removed and no empty row."""
    decimal_mark: str | None
    """What the file as a whole suggests."""


def read_grid(path: PathLike) -> Grid:
    text, source = read_text(path), label(path)
    delimiter = _delimiter(text)
    if delimiter == " ":
        text = "\n".join(line.replace("\t", " ").strip() for line in text.split("\n"))
    reader = csv.reader(iterate_lines(text), delimiter=delimiter, skipinitialspace=True)
    rows: list[list[str]] = []
    lines, spans, last_line = [], [], 0
    try:
        for cells in reader:
            row = list(map(str.strip, cells))
            if reader.line_num > last_line + 1 and any(_swallows(cell, delimiter, rows) for cell in row):
                raise csv.Error
            while row and not row[-1]:
                row.pop()
            if row:
                rows.append(row)
                lines.append(last_line + 1)
                spans.append(len(cells))
            last_line = reader.line_num
    except csv.Error:
        raise InputError(
            f"{source}, line {last_line + 1}: a quote is never closed, or a cell is longer than "
            f"{csv.field_size_limit():,} characters. Correct that line."
        ) from None
    if max(map(len, rows), default=0) < 2 or len(rows) < 2:
        raise InputError(
            f"{source} is not a table. It needs a header, then rows with a name and at least one value, "
            "separated by commas, tabs or semicolons."
        )
    if not any(row[0] for row in rows):
        margin = min(next(index for index, cell in enumerate(row) if cell) for row in rows)
        rows, spans = [row[margin:] for row in rows], [span - margin for span in spans]
    start = _find_header(rows[:_SAMPLE], lines, spans)
    header = rows[start] + [""] * (spans[start] - len(rows[start]))
    # Unquoted commas in the cells would look the same, so there R's quotes must be seen too.
    if (delimiter != "," or text.startswith('"')) and _omits_name_heading(header, rows[start + 1 : _SAMPLE]):
        header = ["", *header]
    body = []
    for line, row in zip(lines[start + 1 :], rows[start + 1 :], strict=True):
        if len(row) > len(header) and not row[0].startswith("#"):
            raise InputError(
                f"{source}, line {line}: {len(row)} cells, but the header on line {lines[start]} has "
                f"{len(header)}. Name every column, and put cells that contain {delimiter!r} in double "
                "quotes."
            )
        if len(row) <= len(header) and row != rows[start]:
            body.append(row if len(row) == len(header) else row + [""] * (len(header) - len(row)))
    sample = [cell for row in body[:_SAMPLE] for cell in row[1:_SAMPLE]]
    continental = delimiter == ";" and any("," in cell and is_number(cell) for cell in sample)
    return Grid(source, header, body, decimal_mark(sample) or ("," if continental else None))


def _swallows(cell: str, delimiter: str, rows: list[list[str]]) -> bool:
    """Whether a cell of several lines holds what should be a further row."""
    width = len(rows[-1]) if rows else 2
    return any(line.count(delimiter) >= max(width - 1, 1) for line in cell.split("\n")[1:])


def _delimiter(text: str) -> str:
    """The separator that splits the most lines. Commas also occur in numbers, so they lose a tie."""
    lines = [line for line in islice(iterate_lines(text), _SAMPLE) if line.strip(" \t\n,;")]
    lines = [line for line in lines if not line.startswith("# ")] or lines
    bare = ["x".join(line.rstrip().split('"')[::2]) for line in lines]
    scores = {mark: sum(mark in line for line in bare) for mark in "\t;,"}
    best = max(scores, key=scores.__getitem__)
    spaced = sum(" " in line.strip() for line in bare)
    return best if 2 * scores[best] >= spaced else " "


def _find_header(rows: list[list[str]], lines: list[int], spans: list[int]) -> int:
    """Skip titles and comments, which are narrower than the table or stand apart above a plain header.

    `spans` count each row's cells with the empty ones at its end.
    """
    widths = Counter(len(row) for row in rows if len(row) > 1)
    width = max(widths, key=lambda size: (widths[size], size), default=2)
    for index, row in enumerate(rows[:-1]):
        below = rows[index + 1 :]
        if _is_preamble(row, below, apart=lines[index + 1] > lines[index] + 1):
            continue
        could_be = spans[index] >= width - 1 and (len(row) > 1 or spans[index] == 1)
        if len(row) >= width or (could_be and (_heads_names(row) or _is_data(below))):
            return index
    return 0


def _omits_name_heading(header: list[str], rows: list[list[str]]) -> bool:
    """R's write.table gives its first column, of names or of row numbers, no heading at all."""
    is_short = bool(header[-1]) and 2 * sum(len(row) == len(header) + 1 for row in rows) > len(rows)
    return is_short and (not _heads_names(header) or all(row[0].isdigit() for row in rows))


def _is_preamble(row: list[str], below: list[list[str]], apart: bool) -> bool:
    if _heads_names(row) or not row[0]:
        return False
    if _heads_names(below[0]) or (row[0].startswith("# ") and below[0][0].startswith("#")):
        return True
    return (apart or row[0].startswith("#")) and _is_header(below)


def _heads_names(row: list[str]) -> bool:
    return row[0].lstrip("# ").lower() in _NAME_HEADINGS


def _column(rows: list[list[str]], index: int) -> list[str]:
    return [row[index] for row in rows if len(row) > index and row[index].lower() not in MISSING]


def _is_header(rows: list[list[str]]) -> bool:
    """Whether the first row has a usual heading for names, or a word above a column of numbers."""
    first, *rest = rows
    return (
        not first[0]
        or _heads_names(first)
        or any(
            cell.lower() not in MISSING
            and not is_number(cell)
            and (below := _column(rest, index))
            and all(map(is_number, below))
            for index, cell in enumerate(first[1:_SAMPLE], 1)
        )
    )


def _is_data(rows: list[list[str]]) -> bool:
    """Whether the first row has a number, or a value that its column repeats."""
    first, *rest = rows
    return not _is_header(rows) and any(
        is_number(cell) or cell in _column(rest, index) for index, cell in enumerate(first[1:_SAMPLE], 1)
    )
