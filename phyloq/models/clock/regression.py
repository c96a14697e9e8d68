"""Generalised least squares of root-to-node distance on date, which allows for the branches that tips share.

It takes time in proportion to the number of nodes, and gives standard errors for the rate and every date, and
the fit of every possible root.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.calendar import Calendar
from phyloq.kernels.clock.regression import VAGUE, pass_messages
from phyloq.models.clock.counts import Counts

EXACT = 1e-24
"""The variance of an exact observation."""


class Messages(NamedTuple):
    """Each puts a node `rate * date - length` along the clock, and has a quadratic cost for the rate."""

    variance: Floats
    date: Floats
    length: Floats
    date_squares: Floats
    products: Floats
    length_squares: Floats


def branch_variances(counts: Counts) -> Floats:
    """These are nil on an inner branch without a change, so it does not matter how a polytomy is resolved."""
    added = np.minimum(counts.changes, 1.0)
    added[: counts.tree.num_tips] = 1.0
    return (counts.changes + added) / counts.sites**2


@dataclass(frozen=True, eq=False)
class Regression:
    counts: Counts
    variances: Floats
    inside: Messages
    """About each node, from below it."""
    outside: Messages
    """About each node's parent, from everywhere but the node's own subtree."""
    total: Messages

    @classmethod
    def of(
        cls,
        counts: Counts,
        ages: Floats,
        age_variances: Floats,
        rate: float,
        rooted: bool = True,
        variances: Floats | None = None,
    ) -> "Regression":
        """`rate` need only be rough: it weighs the uncertain dates. `variances` are the branches'."""
        tree, variances = counts.tree, branch_variances(counts) if variances is None else variances
        stated = np.where(np.isfinite(age_variances), age_variances, 0.0) * rate**2 + EXACT
        stated[np.isinf(age_variances)] = VAGUE
        basal = counts.basal_pair if rooted else (-1, -1)
        direction = -1.0 if rooted else 1.0
        messages = pass_messages(tree.parent, tree.lengths, variances, -ages, stated, direction, *basal)
        return cls(counts, variances, *(Messages(*rows.T) for rows in messages))

    @classmethod
    def on(cls, counts: Counts, calendar: Calendar, rate: float) -> "Regression":
        return cls.of(counts, *calendar.moments(counts.tree), rate)

    @classmethod
    def ordinary(cls, counts: Counts, calendar: Calendar, rooted: bool = True) -> "Regression":
        """Root-to-tip regression, which is what is left when only the tips' own branches vary."""
        on_tips = np.where(np.arange(counts.tree.num_nodes) < counts.tree.num_tips, 1.0, 0.0)
        return cls.of(counts, *calendar.moments(counts.tree), 0.0, rooted, on_tips)

    @property
    def rate_variance(self) -> float:
        return float(1 / max(self.total.date_squares[-1], 1e-300))

    @property
    def weights(self) -> Floats:
        """The weight of each branch's length in the estimate of the rate."""
        inside, outside = self.inside, self.outside
        spread = inside.variance + self.variances + outside.variance
        return (inside.date - outside.date) / spread * self.rate_variance

    def age_variances(self, rate: float) -> Floats:
        """Of each node's age at a known rate, under Poisson counts."""
        variances, pair = self.total.variance.copy(), list(self.counts.basal_pair)
        if pair[0] >= 0:  # Even with no date on one side, the root lies somewhere on its branch.
            variances[-1] = min(
                variances[-1], variances[pair].min() + self.counts.tree.lengths[pair].sum() ** 2
            )
        return variances / rate**2

    def root_costs(self, rate: float | None) -> tuple[Floats, Floats]:
        """For an unrooted regression, the least sum of squares with the root on each branch, and its rate."""
        below, above, lengths = self.inside, self.outside, self.counts.tree.lengths
        date_squares, products, length_squares = (a + b for a, b in zip(below[3:], above[3:], strict=True))
        weight = 1 / (below.variance + self.variances + above.variance)
        date_gap, length_gap = below.date - above.date, below.length - above.length
        rates = np.full(len(lengths), rate or 0.0)
        if rate is None:
            rates = (products / date_squares.clip(1e-300)).clip(0)
        # Sliding the root along the branch takes up any gap between the two sides that is within its length.
        length_gap = length_gap + (rates * date_gap - length_gap).clip(-lengths, lengths)
        if rate is None:
            rates = products + weight * date_gap * length_gap
            rates = (rates / (date_squares + weight * date_gap**2).clip(1e-300)).clip(0)
        costs = rates * (rates * date_squares - 2 * products) + length_squares
        return (costs + weight * (rates * date_gap - length_gap) ** 2)[:-1], rates[:-1]
