"""What a model has to say about a finished fit, beyond its parameters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Table:
    """Rows may be produced lazily, and are then read once."""

    columns: Sequence[str]
    rows: Iterable[Sequence[Any]]


@dataclass
class Findings:
    results: dict[str, Any] = field(default_factory=dict)
    """Further top-level entries of the JSON result, as plain data, keyed by section."""
    tests: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each has at least `statistic` and `p_value`."""
    tables: dict[str, Table] = field(default_factory=dict)
    """Written to PREFIX.KEY.tsv."""
    files: dict[str, Iterable[str]] = field(default_factory=dict)
    """Pieces of text, written to PREFIX.KEY."""
    annotations: dict[str, Sequence[Any]] = field(default_factory=dict)
    """For the annotated tree. Each node has text, a number, a list of either, or None."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the summary."""

    def add(self, other: "Findings") -> None:
        self.results |= other.results
        self.tests |= other.tests
        self.tables |= other.tables
        self.files |= other.files
        self.annotations |= other.annotations
        self.notes += other.notes
