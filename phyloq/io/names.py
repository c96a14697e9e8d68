"""Checks on lists of names, and how messages show them."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from phyloq.core.errors import InputError

_SHOWN = 5


def show(name: str) -> str:
    return repr(name if len(name) <= 100 else name[:97] + "...")


def listing(names: Sequence[str], candidates: Iterable[str] = (), limit: int = _SHOWN) -> str:
    """The first few names, each with its near match among the candidates if it has one."""
    import difflib

    folded = {other[:100].casefold(): other for other in islice(candidates, 5000)}
    shown = []
    for name in names[:limit]:
        near = difflib.get_close_matches(name[:100].casefold(), folded, 1, 0.7)
        shown.append(show(name) + (f" (near {show(folded[near[0]])})" if near else ""))
    return ", ".join(shown) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def require_distinct(names: Sequence[str], source: str, what: str) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(
            f"{source}: more than one {what} is named {listing(repeated)}. Rename or remove the repeats."
        )


def loose(name: str) -> str:
    """What is left of a name when programs swap spaces for underscores or recompose its accents."""
    return "_".join(unicodedata.normalize("NFC", name).split())


def pair_names(wanted: Sequence[str], *spellings: Sequence[str]) -> list[int]:
    """For each wanted name, the row that has it, or -1.

    Each list of spellings names all the rows, and earlier lists win. A loose match must be one-to-one.
    """
    if tuple(wanted) == tuple(spellings[0]) and len(set(wanted)) == len(wanted):
        return list(range(len(wanted)))
    rows = [-1] * len(wanted)
    for names in spellings:
        for key in (str, loose):
            if -1 not in rows:
                return rows
            taken = set(rows)
            offered = _unique((key(name), row) for row, name in enumerate(names) if row not in taken)
            asked = _unique((key(name), index) for index, name in enumerate(wanted) if rows[index] < 0)
            for name, index in asked.items():
                rows[index] = offered.get(name, -1)
    return rows


def _unique(pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    found: dict[str, int] = {}
    for key, value in pairs:
        found[key] = -1 if key in found else value
    return {key: value for key, value in found.items() if value >= 0}
