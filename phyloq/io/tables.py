"""Tables of traits in, and tables of results out."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Bools, Floats
from phyloq.core.errors import InputError
from phyloq.core.findings import Table
from phyloq.io.grid import read_grid
from phyloq.io.names import listing, require_distinct, show
from phyloq.io.numbers import MISSING, is_number, number_texts, parse_numbers
from phyloq.io.states import parse_states
from phyloq.io.text import PathLike, write_pieces


class Origin(NamedTuple):
    source: str = "the trait table"
    decimal_mark: str | None = None


@dataclass(frozen=True, eq=False)
class Traits:
    """Cells stay text until a model says what kind of value it needs."""

    names: tuple[str, ...]
    columns: Mapping[str, tuple[str, ...]]
    origins: Mapping[str, Origin] = field(default_factory=dict)
    """The file that each column came from."""
    name_heading: str = "name"

    @classmethod
    def from_columns(cls, names: Sequence[str], columns: Mapping[str, Sequence[Any]]) -> "Traits":
        return cls(tuple(names), {column: tuple(map(_text, values)) for column, values in columns.items()})

    @property
    def source(self) -> str:
        return (
            " and ".join(dict.fromkeys(origin.source for origin in self.origins.values())) or Origin().source
        )

    def take(self, rows: Sequence[int]) -> "Traits":
        if list(rows) == list(range(len(self.names))):
            return self
        pick = itemgetter(*rows, 0)  # It gives a tuple only for several.
        columns = {column: pick(cells)[:-1] for column, cells in self.columns.items()}
        return replace(self, names=pick(self.names)[:-1], columns=columns)

    def rows(self, names: Sequence[str]) -> "Traits":
        """The named rows, in that order."""
        index = {name: row for row, name in enumerate(self.names)}
        return self.take([index[name] for name in names])

    def cells(self, column: str) -> tuple[str, ...]:
        if column not in self.columns:
            raise InputError(
                f"{self.source} has no column {listing([column], self.columns)}. Choose from "
                f"{listing(list(self.columns), limit=20)}."
            )
        return self.columns[column]

    def is_numeric(self, column: str) -> bool:
        known = [cell for cell in self.cells(column) if cell.lower() not in MISSING]
        return bool(known) and all(map(is_number, known))

    def numbers(self, column: str) -> Floats:
        """NaN where missing."""
        return parse_numbers(self.cells(column), self._where(column), self._origin(column).decimal_mark)

    def states(
        self, column: str, states: Sequence[str] | None = None, missing: Sequence[str] | None = None
    ) -> tuple[tuple[str, ...], Bools]:
        """The states, sorted unless given, and for each row the ones that it allows."""
        return parse_states(self.cells(column), self._where(column), states, missing)

    def dates(self, column: str, date_format: str | None = None) -> tuple[Floats, Floats]:
        """The earliest and latest decimal year that each row allows, or NaN. An age is a negative year."""
        from phyloq.io.dates import parse_dates

        return parse_dates(
            self.cells(column), self._where(column), date_format, self._origin(column).decimal_mark
        )

    def _origin(self, column: str) -> Origin:
        return self.origins.get(column, Origin())

    def _where(self, column: str) -> Callable[[int], str]:
        return lambda row: (
            f"{self._origin(column).source}, row {show(self.names[row])}, column {show(column)}"
        )


def read_table(path: PathLike) -> Traits:
    """Read a table that has names in its first column. Rows and columns without a name are left out."""
    grid = read_grid(path)
    rows = [row for row in grid.rows if row[0] and not (row[0].startswith("#") and not any(row[1:]))]
    names = tuple(row[0] for row in rows)
    headings = {index: heading for index, heading in enumerate(grid.header) if index and heading}
    if not names or not headings:
        raise InputError(f"{grid.source} has no named rows or columns. Put tip names first, under a header.")
    require_distinct(names, grid.source + ", first column (read as tip names)", "row")
    require_distinct(list(headings.values()), grid.source + ", first row (read as the header)", "column")
    columns = {
        headings[index]: cells for index, cells in enumerate(zip(*rows, strict=True)) if index in headings
    }
    return Traits(
        names, columns, dict.fromkeys(columns, Origin(grid.source, grid.decimal_mark)), grid.header[0]
    )


def _text(value: Any) -> str:
    return "" if value is None or (isinstance(value, float | np.floating) and value != value) else str(value)


_NEEDS_QUOTES = re.compile(r'[\t\n\r"]')


def _cells(values: Sequence[Any]) -> Sequence[str]:
    kinds = set(map(type, values))
    if kinds <= {float, int, np.float64, type(None)}:
        return number_texts(values)
    texts = values if kinds == {str} else list(map(_text, values))
    if not _NEEDS_QUOTES.search("".join(texts)):
        return texts
    return ['"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text for text in texts]


def table_lines(table: Table) -> Iterator[str]:
    """Tab-separated lines, many at a time. Numbers keep all their digits, and None and NaN are empty."""
    yield "\t".join(_cells(table.columns)) + "\n"
    rows = iter(table.rows)
    while block := list(islice(rows, 500)):
        columns = map(_cells, zip(*block, strict=True))
        yield "\n".join(map("\t".join, zip(*columns, strict=True))) + "\n"


def write_table(path: PathLike, table: Table) -> None:
    write_pieces(path, table_lines(table))
