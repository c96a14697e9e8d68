"""What a component tells the search for intervals when its likelihood may have several peaks."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from phyloq.core.arrays import Values
from phyloq.models.parts import Maximiser


class Rival(NamedTuple):
    """A peak of the likelihood, or a point on a flat ridge."""

    values: Values
    along: Sequence[dict[str, float]] = ()
    """Values that reported numbers take elsewhere on the ridge. They may be infinite."""


class Gauge(NamedTuple):
    """A smooth score that rises with one reported number, in log-like units."""

    score: Callable[[Values], tuple[float, Values]]
    """With its gradient for the parameters that it depends on."""
    lowest: float
    highest: float
    """No data could tell scores beyond these from the ends of the number's range."""
    least: float = -np.inf
    """The lower end of that range. The upper end is infinite."""


@runtime_checkable
class Rugged(Protocol):
    @property
    def margin(self) -> float:
        """How far below the highest peak chance may leave the truth, or 0 to be treated as any component."""

    def rivals(self, values: Values, maximise: Maximiser) -> Iterable[Rival]:
        """The other peaks and ridges that may lie within the margin of the maximum `values`."""

    def gauges(self) -> dict[str, Gauge]:
        """One for each reported number. Numbers that are always equal share theirs."""
