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

QUANTILE = 1.959964
WIDEST = 10.0
"""The log of the largest factor by which a rate that the data leave free is said to be uncertain."""


class ClockIntervals(NamedTuple):
    rate_factor: float
    """The rate's interval runs from the rate over this to the rate times this."""
    youngest: Floats
    oldest: Floats


def clock_intervals(
    counts: Counts, calendar: Calendar, ages: Floats, rate: float, excess: float, doubt: float | None
) -> ClockIntervals:
    """For counts whose variance is 1 + `excess` times their mean.

    `doubt` widens the interval of the rate's logarithm, in quadrature. It is None if the rate is known.
    """
    means, variances = calendar.moments(counts.tree)
    # A branch without a change may still have taken some time.
    lengths = np.maximum(counts.tree.lengths, 0.5 / counts.sites)
    regression = Regression.of(
        counts.on(counts.tree.with_lengths(lengths)), means, variances / (1 + excess), rate
    )
    quantile = QUANTILE * np.sqrt(1 + excess)
    sampling = quantile * np.sqrt(regression.rate_variance) / rate
    factor = 1.0 if doubt is None else np.exp(min(np.hypot(sampling, doubt), WIDEST))
    own = quantile * np.sqrt(regression.age_variances(rate))
    # A change of rate stretches each age about that of the dated nodes which it is reckoned from.
    shifts = np.multiply.outer([factor - 1, 1 / factor - 1], ages + regression.total.date)
    least, greatest = age_limits(counts.tree, calendar)
    youngest = np.maximum(ages - np.hypot(own, shifts.min(0)), least)
    oldest = np.minimum(ages + np.hypot(own, shifts.max(0)), greatest)
    return ClockIntervals(float(factor), np.minimum(youngest, ages), np.maximum(oldest, ages))


def excess_interval(excess: float, num_tips: int) -> tuple[float, float]:
    """From the chi-square law of the deviance, by its cube root."""
    ninth = 2 / (9 * max(num_tips - 2, 2))
    quantiles = (1 - ninth + QUANTILE * np.sqrt(ninth) * np.array([1, -1])) ** 3
    lower, upper = ((1 + excess) / quantiles - 1).clip(0).tolist()
    return lower, upper
