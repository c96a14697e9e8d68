"""Bring a tree, an alignment and tables to the same names in the same order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from phyloq.core import editing
from phyloq.core.alignment import Alignment
from phyloq.core.errors import InputError
from phyloq.core.tree import Tree
from phyloq.io.names import listing, loose, pair_names, require_distinct, show
from phyloq.io.tables import Traits


@dataclass(frozen=True, eq=False)
class Matched:
    tree: Tree | None
    alignment: Alignment | None
    traits: Traits | None
    notes: list[str]


def match_inputs(
    tree: Tree | None,
    alignment: Alignment | None,
    tables: Sequence[Traits] = (),
    prune: bool = False,
    tree_source: str = "the tree",
    alignment_source: str = "the alignment",
) -> Matched:
    """Names are spelled and ordered as in the tree, or else as in the alignment. Sources are file names."""
    if tree is not None:
        names, owner = tree.names, tree_source
    elif alignment is not None:
        names, owner = _sequence_names(alignment, tables), alignment_source
    elif tables:
        names, owner = tables[0].names, tables[0].source
    else:
        return Matched(None, None, None, [])
    matcher = _Matcher(names, owner, prune)
    if alignment is not None:
        spellings = [alignment.headers, alignment.names] if alignment.headers else [alignment.names]
        sequence_rows = matcher.match(spellings, alignment_source, "sequence")
    tables = [_with_tip_names(table, names, owner) for table in tables]
    table_rows = [matcher.match([table.names], table.source, "row") for table in tables]

    kept = [tip for tip in range(len(names)) if tip not in matcher.dropped]
    if len(kept) < 2:
        raise InputError(f"Fewer than two tips of {owner} are in every input. Check that the names agree.")
    names = tuple(names[tip] for tip in kept)
    if tree is not None and matcher.dropped:
        tree = editing.prune(tree, names)
    if alignment is not None:
        rows = [sequence_rows[tip] for tip in kept]
        in_order = rows == list(range(len(alignment.names)))
        alignment = Alignment(
            names, alignment.codes if in_order else alignment.codes[rows], alignment.alphabet
        )
    taken = [table.take([rows[tip] for tip in kept]) for table, rows in zip(tables, table_rows, strict=True)]
    return Matched(tree, alignment, _join(names, taken) if taken else None, matcher.notes)


class _Matcher:
    def __init__(self, names: Sequence[str], owner: str, prune: bool) -> None:
        self.names, self.owner, self.prune = names, owner, prune
        self.dropped: set[int] = set()
        self.notes: list[str] = []

    def match(self, spellings: Sequence[Sequence[str]], source: str, what: str) -> list[int]:
        """The row of one input for each tip."""
        rows = pair_names(self.names, *spellings)
        used = set(rows)
        absent = [name for name, row in zip(self.names, rows, strict=True) if row < 0]
        extra = [name for row, name in enumerate(spellings[-1]) if row not in used]
        if absent and (not self.prune or len(absent) == len(rows)):
            remedy = "Correct the names, or drop these tips with --prune."
            if len(absent) == len(rows):
                remedy = (
                    f"No name matches; its own are {listing(extra, limit=3)}. Use the same names in both."
                )
                remedy += " A table must have them in its first column." * (what == "row")
            raise InputError(
                f"{source} has no {what} for {_count(absent, 'tip')} of {self.owner}: "
                f"{listing(absent, extra)}. {remedy}"
            )
        if extra and what == "sequence" and not self.prune:
            raise InputError(
                f"{self.owner} has no tip for {_count(extra, what)} of {source}: {listing(extra)}. Add the "
                "tips, or drop these sequences with --prune."
            )
        if absent:
            self.dropped.update(tip for tip, row in enumerate(rows) if row < 0)
            self.notes.append(
                f"Dropped {_count(absent, 'tip')} with no {what} in {source}: {listing(absent, extra)}."
            )
        if extra:
            self.notes.append(
                f"Left out {_count(extra, what)} of {source} not in {self.owner}: {listing(extra)}."
            )
        respelled = [
            name
            for name, row in zip(self.names, rows, strict=True)
            if row >= 0 and name != spellings[0][row] and name != spellings[-1][row]
        ]
        if respelled:
            self.notes.append(
                f"Matched {_count(respelled, 'name')} that {source} spells with other spaces, underscores or "
                f"accents: {listing(respelled, limit=3)}."
            )
        return rows


def _count(items: Sequence[str], noun: str) -> str:
    return f"{len(items):,} {noun}{'s' * (len(items) != 1)}"


def _sequence_names(alignment: Alignment, tables: Sequence[Traits]) -> tuple[str, ...]:
    """The ids, or the whole headers where a table uses those."""
    if not alignment.headers:
        return alignment.names
    used = {loose(name) for table in tables for name in table.names} - set(alignment.names)
    return tuple(
        header if loose(header) in used else name
        for name, header in zip(alignment.names, alignment.headers, strict=True)
    )


def _with_tip_names(table: Traits, names: Sequence[str], owner: str) -> Traits:
    """R and pandas may save row numbers in an unnamed first column, and the names in the second."""
    if table.name_heading in names and table.name_heading not in table.names:
        raise InputError(
            f"{table.source}: the header starts with {show(table.name_heading)}, which is a tip of {owner}. "
            "Add a first row that names the columns."
        )
    if table.name_heading or len(table.columns) < 2 or not all(name.isdigit() for name in table.names):
        return table
    (heading, cells), *others = table.columns.items()
    if pair_names(names, cells).count(-1) > min(pair_names(names, table.names).count(-1), len(names) - 1):
        return table
    require_distinct([cell for cell in cells if cell], table.source, "row")
    return replace(table, names=cells, columns=dict(others), name_heading=heading)


def _join(names: tuple[str, ...], tables: Sequence[Traits]) -> Traits:
    columns: dict[str, tuple[str, ...]] = {}
    for table in tables:
        for heading, cells in table.columns.items():
            if columns.setdefault(heading, cells) is not cells and columns[heading] != cells:
                first = next(other for other in tables if heading in other.columns)
                raise InputError(
                    f"{first.source} and {table.source} both have a column {show(heading)}, with different "
                    "values. Rename or remove one."
                )
    return Traits(
        names, columns, {heading: origin for table in tables for heading, origin in table.origins.items()}
    )


def find_tips(names: Sequence[str], wanted: Sequence[str], what: str, skip_absent: bool = False) -> list[int]:
    """The numbers of the wanted tips. With `skip_absent`, one of them is enough. `what` says who asks."""
    wanted = list(dict.fromkeys(wanted))
    tips = pair_names(wanted, names)
    absent = [name for name, tip in zip(wanted, tips, strict=True) if tip < 0]
    if absent and (not skip_absent or len(absent) == len(wanted)):
        raise InputError(
            f"{what} names {listing(absent, names)}, but there is no such tip. Correct the name."
        )
    return [tip for tip in tips if tip >= 0]
