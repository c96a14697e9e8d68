"""Where a value stands in a spec, and the checks that can point there."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.errors import InputError
from phyloq.core.settings import Setting
from phyloq.core.spelling import did_you_mean

Keys: TypeAlias = tuple[str | int, ...]
Domain: TypeAlias = Literal["real", "positive", "nonnegative", "probability", "simplex"]


@dataclass(frozen=True)
class Place:
    """`place["rate"]` is the place of a key below this one, whether or not the spec has it."""

    source: Path | None = None
    """The spec file, or None for a model string or a Python mapping."""
    lines: Mapping[Keys, int] = field(default_factory=dict)
    keys: Keys = ()
    free: bool = False
    """Whether fixed values are only starts."""

    def __getitem__(self, key: str | int) -> "Place":
        return replace(self, keys=(*self.keys, key))

    def error(self, message: str) -> InputError:
        """An error that starts with the file, the line and the key."""
        where = [] if self.source is None else [str(self.source)]
        known = (self.keys[:length] for length in range(len(self.keys), 0, -1))
        where += [f"line {self.lines[keys]}" for keys in known if keys in self.lines][:1]
        name = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in self.keys)[1:]
        return InputError(": ".join(filter(None, [", ".join(where), name, message])))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Say that any InputError raised in this block comes from here."""
        try:
            yield
        except InputError as error:
            raise self.error(str(error)) from None

    def file(self, name: str) -> Path:
        """The file that the spec names here, relative to the spec."""
        path = (Path() if self.source is None else self.source.parent) / Path(name).expanduser()
        if not path.is_file():
            raise self.error(f"there is no file {path}. Paths are relative to the spec.")
        return path

    def convert(self, given: Any, kind: Any) -> Any:
        """Check a raw value against any type that msgspec knows, such as a Struct or `list[float]`."""
        from phyloq.spec.convert import convert

        return convert(self, given, kind)

    def number(self, given: Any) -> float:
        try:
            if math.isfinite(value := float(given)):
                return value
        except (TypeError, ValueError):
            pass
        raise self.error(f"expected a number, not {str(given)[:40]!r}.")

    def numbers(
        self,
        given: Any,
        labels: Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        domain: Domain = "real",
    ) -> Floats:
        """A flat array: one number, one for each label, or a row of `columns` for each label.

        Vectors and rows are lists or tables keyed by label. One number stands for a whole vector.
        """
        value = np.array(self._flatten(given, labels, columns))
        if domain != "real" and (value < 0).any():
            raise self.error(f"must not be negative, but has {value.min():g}.")
        if domain == "positive" and (value == 0).any():
            raise self.error("must be above 0.")
        if domain == "probability" and (value > 1).any():
            raise self.error(f"must be between 0 and 1, but has {value.max():g}.")
        if domain == "simplex" and abs(value.sum() - 1) > 0.02:
            raise self.error(f"must sum to 1, but sums to {value.sum():g}.")
        return value / value.sum() if domain == "simplex" else value

    def _flatten(
        self, given: Any, labels: Sequence[str] | None, columns: Sequence[str] | None
    ) -> list[float]:
        if labels is None:
            return [self.number(given[0] if isinstance(given, list) and len(given) == 1 else given)]
        listed = ", ".join(labels[:12]) + ", ..." * (len(labels) > 12)
        if isinstance(given, Mapping):
            for key in given.keys() - set(labels):
                raise self[key].error(f"unknown key. {did_you_mean(key, labels)}")
            if absent := [label for label in labels if label not in given]:
                raise self.error(f"has no value for {absent[0]}. Give one for each of {listed}.")
            return [x for label in labels for x in self[label]._flatten(given[label], columns, None)]
        if not isinstance(given, list):
            if columns is not None and len(labels) * len(columns) > 1:
                raise self.error(f"expected a matrix, with one row for each of {listed}.")
            return [self.number(given)] * len(labels)
        if len(given) != len(labels):
            raise self.error(f"has {len(given)} entries, but needs {len(labels)}: one for each of {listed}.")
        return [x for index, item in enumerate(given) for x in self[index]._flatten(item, columns, None)]

    def setting(
        self,
        given: Any,
        labels: Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        domain: Domain = "real",
    ) -> Setting:
        """The one rule for parameters: left out is estimated, numbers are fixed, or {start, prior}."""
        if given is None:
            return Setting()
        if not is_estimated(given, labels):
            return Setting(self.numbers(given, labels, columns, domain), fixed=not self.free)
        for key in given.keys() - {"start", "prior"}:
            raise self[key].error(f"unknown key. {did_you_mean(key, ['start', 'prior'])}")
        start, prior = given.get("start"), given.get("prior")
        if start is not None:
            start = self["start"].numbers(start, labels, columns, domain)
        if prior is not None:
            from phyloq.spec.priors import read_prior

            size = (1 if labels is None else len(labels)) * (1 if columns is None else len(columns))
            with self["prior"].blamed():
                prior = read_prior(prior, size)
        return Setting(start, prior=prior)


def is_estimated(given: Any, labels: Sequence[str] | None = None) -> bool:
    """Whether a parameter is written as {start, prior} rather than as its value."""
    if not isinstance(given, Mapping):
        return False
    return labels is None or not given or bool(given.keys() & {"start", "prior"} - set(labels))
