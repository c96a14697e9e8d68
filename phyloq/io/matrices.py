"""Numbers for each state or pair of states."""

from collections.abc import Callable, Sequence

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.errors import InputError
from phyloq.io.grid import Grid, read_grid
from phyloq.io.names import listing, pair_names, require_distinct, show
from phyloq.io.numbers import is_number, parse_numbers
from phyloq.io.text import PathLike, label, read_text


def matrix_states(path: PathLike) -> tuple[str, ...]:
    """The states that label the rows of a predictor file."""
    return tuple(row[0] for row in _read(path).rows if row[0])


def _read(path: PathLike) -> Grid:
    grid = read_grid(path)
    require_distinct([row[0] for row in grid.rows if row[0]], grid.source, "row")
    return grid


def _find(states: Sequence[str], labels: Sequence[str], source: str, what: str) -> list[int]:
    found = pair_names(states, labels)
    if absent := [state for state, index in zip(states, found, strict=True) if index < 0]:
        raise InputError(
            f"{source} has no {what} for the state {listing(absent, set(labels) - set(states))}. Label one "
            f"{what} with each state, as the trait table spells it."
        )
    return found


def read_state_matrix(path: PathLike, states: Sequence[str]) -> Floats:
    """[from, to] in the order of `states`, whatever the file's order. The diagonal is not read, and is 0."""
    grid, size = _read(path), len(states)
    require_distinct([heading for heading in grid.header[1:] if heading], grid.source, "column")
    rows = _find(states, [row[0] for row in grid.rows], grid.source, "row")
    columns = _find(states, grid.header[1:], grid.source, "column")
    cells = [
        "0" if i == j else grid.rows[row][column + 1]
        for i, row in enumerate(rows)
        for j, column in enumerate(columns)
    ]
    values = _complete(
        grid, cells, lambda cell: f"row {show(states[cell // size])}, column {show(states[cell % size])}"
    )
    return values.reshape(size, size)


def read_state_values(path: PathLike, states: Sequence[str]) -> Floats:
    """One number for each of `states`, from a table of states and values, with or without a header."""
    grid = _read(path)
    numeric = [
        index for index in range(1, len(grid.header)) if any(is_number(row[index]) for row in grid.rows)
    ]
    if len(numeric) > 1:
        raise InputError(
            f"{grid.source} has {len(numeric)} columns of numbers, but a value for each state needs one. "
            "For a matrix, leave out 'as'."
        )
    column = numeric[0] if numeric else 1
    table = [grid.header, *grid.rows] if is_number(grid.header[column]) else grid.rows
    rows = _find(states, [row[0] for row in table], grid.source, "row")
    return _complete(grid, [table[row][column] for row in rows], lambda cell: f"row {show(states[cell])}")


def _complete(grid: Grid, cells: list[str], place: Callable[[int], str]) -> Floats:
    values = parse_numbers(cells, lambda cell: f"{grid.source}, {place(cell)}", grid.decimal_mark)
    for cell in np.flatnonzero(np.isnan(values)).tolist():
        raise InputError(
            f"{grid.source}, {place(cell)}: the value is missing. A predictor needs every value."
        )
    return values


def read_paml_matrix(path: PathLike, num_states: int = 20) -> tuple[Floats, Floats]:
    """Symmetric exchange rates and frequencies from a lower triangle, then frequencies, then any notes."""
    num_rates = num_states * (num_states - 1) // 2
    words = read_text(path).split(None, num_rates + num_states)[: num_rates + num_states]
    values = []
    for word in words:
        try:
            values.append(float(word))
        except ValueError:
            break
    numbers = np.array(values)
    if len(numbers) < num_rates + num_states or not np.all((numbers >= 0) & (numbers < np.inf)):
        raise InputError(
            f"{label(path)} must start with the {num_rates} exchange rates of a lower triangle and then "
            f"{num_states} frequencies, none negative, as in PAML's .dat files. It has {len(numbers)} "
            "numbers."
        )
    frequencies = numbers[num_rates:]
    if abs(frequencies.sum() - 1) > 0.01 or not frequencies.all():
        raise InputError(
            f"{label(path)}: the {num_states} numbers after the lower triangle sum to {frequencies.sum():g}. "
            "They must be frequencies above zero that sum to 1."
        )
    exchange = np.zeros((num_states, num_states))
    exchange[np.tril_indices(num_states, -1)] = numbers[:num_rates]
    return exchange + exchange.T, frequencies / frequencies.sum()
