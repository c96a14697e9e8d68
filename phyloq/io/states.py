"""The cells of a categorical trait."""

from collections.abc import Callable, Sequence
from unicodedata import normalize

import numpy as np

from phyloq.core.arrays import Bools
from phyloq.core.errors import InputError
from phyloq.io.names import listing, loose, show
from phyloq.io.numbers import MISSING, is_number

MAX_STATES = 2000
_UNKNOWN = {"", "?", "n/a", "#n/a", "nan"}
_DOUBTFUL = {"NA", "NULL", "null", "-", "."}


def parse_states(
    cells: Sequence[str],
    where: Callable[[int], str],
    states: Sequence[str] | None,
    missing: Sequence[str] | None,
) -> tuple[tuple[str, ...], Bools]:
    cells = [normalize("NFC", cell) for cell in cells]
    listed, declared = ({normalize("NFC", word) for word in words or ()} for words in (states, missing))
    first_row = {cell: row for row, cell in reversed(list(enumerate(cells)))}
    options = {
        cell: [cell] if cell in listed or cell in declared else [part.strip() for part in cell.split("|")]
        for cell in sorted(first_row, key=first_row.__getitem__)
    }
    words: dict[str, int] = {}
    for cell, parts in options.items():
        for part in parts:
            words.setdefault(part, first_row[cell])
    unknown = declared | {word for word in words if word.lower() in _UNKNOWN and word not in listed}
    doubtful = [word for word in words if word in _DOUBTFUL and word not in listed and word not in unknown]
    if states is not None or all(is_number(word) or word.lower() in MISSING for word in words):
        unknown.update(doubtful)
    for word in doubtful:
        if word not in unknown and not (word == "-" and "+" in words):
            example = ", such as North America," if word == "NA" else ""
            raise InputError(
                f"{where(words[word])}: {show(word)} could be a state{example} or a missing value. Replace "
                f"it with '?' if it is missing, or in a spec say 'missing: [\"{word}\"]' or list it under "
                "'states'."
            )
    found = {word: row for word, row in words.items() if word not in unknown}
    if states is None:
        states = _distinct_states(found, where)
    if not states:
        raise InputError(f"{where(0)}: this and every other value is missing. Choose another column.")
    index = {normalize("NFC", state): code for code, state in enumerate(states)}
    for word, row in found.items():
        if word not in index:
            raise InputError(
                f"{where(row)}: {listing([word], states)} is not among the states "
                f"({listing(states, limit=20)}). Correct it, or add it to 'states' or 'missing'."
            )
    patterns = np.zeros((len(options), len(states)), bool)
    for pattern, parts in zip(patterns, options.values(), strict=True):
        parts = [part for part in parts if part]
        pattern[
            slice(None) if not parts or unknown.intersection(parts) else [index[part] for part in parts]
        ] = True
    number = {cell: row for row, cell in enumerate(options)}
    return tuple(states), patterns[[number[cell] for cell in cells]]


def _distinct_states(found: dict[str, int], where: Callable[[int], str]) -> list[str]:
    """Sort the states, and refuse two spellings of one."""
    spellings: dict[str | float, str] = {}
    for word, row in found.items():
        if len(spellings) == MAX_STATES:
            raise InputError(f"{where(row)}: more than {MAX_STATES:,} states. Choose a categorical column.")
        other = spellings.setdefault(_meaning(word), word)
        if other != word:
            raise InputError(
                f"{where(row)}: {show(word)} looks like another spelling of {show(other)}. Use one spelling, "
                "or list both under 'states' in a spec."
            )
    if all(isinstance(key, float) for key in spellings):
        return [spellings[key] for key in sorted(spellings)]
    return sorted(found)


def _meaning(word: str) -> str | float:
    """Binary codes such as '01' are text, but '1.0' is the number 1."""
    if word.isascii() and word.replace(".", "", 1).isdigit() and (word[0] != "0" or not word[1:2].isdigit()):
        return float(word)
    return loose(normalize("NFKC", word)).casefold().rstrip(".")
