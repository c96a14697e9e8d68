"""Numbers as text: in as spreadsheets write them, and out with all their digits."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.errors import InputError
from phyloq.io.names import show

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-", "."})
"""Among numbers and dates, in lower case."""

PLAIN_NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
_PLAIN_CHARACTERS = re.compile(r"[-+.0-9eE]*+")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9][0-9]{{0,2}}(?:[{other} '’\xa0\u202f][0-9]{{3}})+(?:[{mark}][0-9]*)?")
    for mark, other in (".,", ",.")
}


def number_texts(values: Sequence[float | None]) -> list[str]:
    """The shortest texts that read back exactly, ten times as fast as `repr`. None and NaN are empty."""
    if not values:
        return []
    joined = msgspec.json.encode(values, enc_hook=lambda value: value.item()).decode()[1:-1]
    texts = joined.split(",")
    if "null" in joined:
        for index, text in enumerate(texts):
            if text == "null":
                texts[index] = str(values[index]) if values[index] in (np.inf, -np.inf) else ""
    return texts


def _read(cell: str, mark: str) -> float | None:
    """The value of a cell, if it is a number with this decimal mark."""
    cell = cell.replace("−", "-")
    if _GROUPED[mark].fullmatch(cell):
        cell = re.sub(rf"[^-0-9{mark}]", "", cell)
    elif mark == "," and "." in cell:
        return None
    cell = cell.replace(mark, ".")
    return float(cell) if PLAIN_NUMBER.fullmatch(cell) else None


def is_number(cell: str) -> bool:
    return bool(PLAIN_NUMBER.fullmatch(cell)) or _read(cell, ".") is not None or _read(cell, ",") is not None


def decimal_mark(cells: Sequence[str]) -> str | None:
    """The mark that some cell needs and none rules out. '1,234' and '1.234' need neither."""
    needed = set()
    for cell in cells:
        if "," in cell or ("." in cell and "." not in needed):
            marks = [mark for mark in ".," if _read(cell, mark) is not None]
            needed |= set(marks) if len(marks) == 1 else set()
    return needed.pop() if len(needed) == 1 else None


def parse_numbers(cells: Sequence[str], where: Callable[[int], str], usual_mark: str | None = None) -> Floats:
    """NaN where missing. `usual_mark` is what the rest of the file suggests, and `where` names a cell."""
    mark: str | None = "."
    if usual_mark == "," or "," in "".join(cells):
        mark = decimal_mark(cells) or (None if any("." in cell for cell in cells) else usual_mark)
    if mark == "." and _PLAIN_CHARACTERS.fullmatch("".join(cells)):
        with suppress(ValueError):
            values = np.array([float(cell or "nan") for cell in cells])
            if not (abs(values) > 1e100).any():
                return values
    values = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        if mark == "." and PLAIN_NUMBER.fullmatch(cell):
            readings = {float(cell)}
        elif cell.lower() in MISSING:
            continue
        else:
            readings = {value for option in mark or ".," if (value := _read(cell, option)) is not None}
        if len(readings) > 1:
            raise InputError(
                f"{where(row)}: {show(cell)} could be {min(readings):g} or {max(readings):g}. Write the "
                "numbers with a decimal point and no thousands separator."
            )
        if not readings:
            raise InputError(
                f"{where(row)}: {show(cell)} is not a number. Correct it, or leave the cell empty if the "
                "value is unknown."
            )
        values[row] = readings.pop()
        if abs(values[row]) > 1e100:
            raise InputError(f"{where(row)}: {show(cell)} is too large. Use other units, or logarithms.")
    return values
