"""Sampling dates as decimal years. A day is its noon, and a month or a year is an interval."""

import re
from collections.abc import Callable, Sequence
from datetime import date, timedelta

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.errors import InputError
from phyloq.io.names import show
from phyloq.io.numbers import MISSING, is_number, parse_numbers

_MONTHS = "january february march april may june july august september october november december"
_MONTH_OF = {name[:size]: number for number, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, 9)}
_TIME = re.compile(r"[t ]\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)? ?(z|utc|[+-]\d\d:?\d\d)?$")
_RANGE = re.compile(r"\[ *(-?\d+(?:\.\d*)?) *: *(-?\d+(?:\.\d*)?) *\]")
_YEAR_LAST = re.compile(r"(\d\d?)[-/. ](\d\d?)[-/. ]\d{4}")
_UNKNOWN = re.compile(r"[x?]{4}(-[x?]{2}){0,2}|unknown")


def parse_dates(
    cells: Sequence[str],
    where: Callable[[int], str],
    date_format: str | None,
    decimal_mark: str | None = None,
) -> tuple[Floats, Floats]:
    """The earliest and latest time that each cell allows."""
    if date_format == "age":
        times = 0.0 - parse_numbers(cells, where, decimal_mark)
        return times, times.copy()
    numeric = [is_number(cell) for cell in cells]
    earliest = parse_numbers(
        [cell * keep for cell, keep in zip(cells, numeric, strict=True)], where, decimal_mark
    )
    fractions = np.flatnonzero(earliest % 1 > 0)
    if date_format == "year":
        earliest = np.floor(earliest)
    latest = earliest + (date_format == "year" or (date_format is None and not len(fractions)))
    texts = {
        row: _TIME.sub("", cell[:100].lower())
        for row, cell in enumerate(cells)
        if not numeric[row] and cell.lower() not in MISSING and not _UNKNOWN.fullmatch(cell.lower())
    }
    day_first = _day_comes_first(texts, where)
    known: dict[str, tuple[float, float]] = {}
    for row, text in texts.items():
        try:
            earliest[row], latest[row] = known.get(text) or known.setdefault(text, _interval(text, day_first))
        except (ValueError, OverflowError):
            raise InputError(
                f"{where(row)}: {show(cells[row])} is not a date with a four-digit year. Write it as "
                "2014-03-31, 2014-03, 2014 or 2014.25, or leave the cell empty."
            ) from None
    for row in np.flatnonzero(earliest >= date.today().year + 1).tolist():
        raise InputError(
            f"{where(row)}: {show(cells[row])} is in the future. If a spreadsheet turned dates into day "
            "counts, format them as 2014-03-31. For times before the present, set 'date_format: age'."
        )
    return earliest, latest


def _day_comes_first(texts: dict[int, str], where: Callable[[int], str]) -> bool:
    pairs = {
        row: (int(found[1]), int(found[2]))
        for row, text in texts.items()
        if (found := _YEAR_LAST.fullmatch(text))
    }
    day_first = [row for row, (first, _) in pairs.items() if first > 12]
    month_first = [row for row, (_, second) in pairs.items() if second > 12]
    unclear = [row for row, (first, second) in pairs.items() if first != second]
    if day_first and month_first and day_first != month_first:
        raise InputError(
            f"{where(month_first[0])}: {show(texts[month_first[0]])} has the month first, but "
            f"{show(texts[day_first[0]])} has the day first. Write dates as 2014-03-31."
        )
    if unclear and not day_first and not month_first:
        raise InputError(
            f"{where(unclear[0])}: {show(texts[unclear[0]])} could have the day or the month first, and no "
            "other date settles it. Write dates as 2014-03-31."
        )
    return bool(day_first)


def _interval(text: str, day_first: bool) -> tuple[float, float]:
    if (found := _RANGE.fullmatch(text)) and float(found[1]) <= float(found[2]):
        return float(found[1]), float(found[2])
    parts = re.split(r"[-/.,\s]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    if not 1 <= len(parts) <= 3:
        raise ValueError(text)
    if re.fullmatch(r"\d{4}", parts[0]):
        year, *rest = parts
    elif re.fullmatch(r"\d{4}", parts[-1]):
        *rest, year = parts
        if len(rest) == 2 and rest[0] not in _MONTH_OF and (day_first or rest[1] in _MONTH_OF):
            rest.reverse()
    else:
        raise ValueError(text)
    month, day = (
        0 if re.fullmatch(r"[x?]+", part) else _MONTH_OF.get(part) or int(part)
        for part in [*rest, "x", "x"][:2]
    )
    if not month:
        return float(year), float(year) + 1
    if day:
        noon = decimal_year(date(int(year), month, day), 0.5)
        return noon, noon
    first = date(int(year), month, 1)
    return decimal_year(first), decimal_year((first + timedelta(31)).replace(day=1))


def decimal_year(day: date, fraction_of_day: float = 0.0) -> float:
    start = date(day.year, 1, 1)
    return day.year + ((day - start).days + fraction_of_day) / ((date(day.year, 12, 31) - start).days + 1)


def calendar_date(year: float) -> str | None:
    """The day on which a decimal year falls, such as '2014-03-31', if the calendar reaches it."""
    if not 1 <= year < 9999:
        return None
    start = date(int(year), 1, 1)
    return (start + timedelta(int(year % 1 * (date(start.year + 1, 1, 1) - start).days))).isoformat()
