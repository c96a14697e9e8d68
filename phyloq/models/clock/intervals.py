"""95% intervals for the rate and the node ages of an ML fit, in time linear in the number of nodes.

A Hessian over the node ages would be too large, and wrong wherever the maximum has a branch of length zero.
"""

from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.calendar import Calendar
from phyloq.models.clock.ages import age_limits
from phyloq.models.clock.counts import Counts
from phyloq.models.clock.regression import Regression
from phyloq.models.confidence import QUANTILE

WIDEST = 10.0
"""The log of the largest factor by which a rate that the data leave free is said to be uncertain."""


class ClockIntervals(NamedTuple):
    rate_factors: Floats
    """The ends of the rate's interval, over the rate."""
    youngest: Floats
    oldest: Floats


def clock_intervals(
    counts: Counts, calendar: Calendar, ages: Floats, rate: float, excess: float, doubts: Floats | None
) -> ClockIntervals:
    """For counts whose variance is 1 + `excess` times their mean.

    `doubts` widen the lower and upper half of the log rate's interval, in quadrature. A known rate has None.
    """
    means, variances = calendar.moments(counts.tree)
    # A branch without a change may still have taken some time.
    lengths = np.maximum(counts.tree.lengths, 0.5 / counts.sites)
    regression = Regression.of(
        counts.on(counts.tree.with_lengths(lengths)), means, variances / (1 + excess), rate
    )
    quantile = QUANTILE * np.sqrt(1 + excess)
    sampling = quantile * np.sqrt(regression.rate_variance) / rate
    factors = np.ones(2) if doubts is None else np.exp(np.hypot(sampling, doubts).clip(max=WIDEST) * [-1, 1])
    own = quantile * np.sqrt(regression.age_variances(rate))
    # A change of rate stretches each age about that of the dated nodes which it is reckoned from.
    shifts = np.multiply.outer(1 / factors - 1, ages + regression.total.date)
    least, greatest = age_limits(counts.tree, calendar)
    youngest = np.maximum(ages - np.hypot(own, shifts.min(0)), least)
    oldest = np.minimum(ages + np.hypot(own, shifts.max(0)), greatest)
    return ClockIntervals(factors, np.minimum(youngest, ages), np.maximum(oldest, ages))


def excess_interval(excess: float, num_tips: int) -> tuple[float, float]:
    """From the chi-square law of the deviance, by its cube root."""
    ninth = 2 / (9 * max(num_tips - 2, 2))
    quantiles = (1 - ninth + QUANTILE * np.sqrt(ninth) * np.array([1, -1])) ** 3
    lower, upper = ((1 + excess) / quantiles - 1).clip(0).tolist()
    return lower, upper
