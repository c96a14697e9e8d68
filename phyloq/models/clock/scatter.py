"""How much more the counts vary than a strict clock allows, estimated without fitting any node's age.

Fitted ages take up most of the scatter where branches have few changes, so their deviance understates it.
The residuals of a regression are orthogonal to the true durations, whatever its weights. And for a negative
binomial count k with mean m and variance (1 + excess) m, and any function f,

    m E[f(k)] = (1 + excess) E[k f(k - 1)] - excess E[k f(k)],

which is Hudson's (1978) identity. With a branch's weighted residual for f, the unknown means cancel from the
sum over branches. That leaves an unbiased equation for the excess.
"""

from dataclasses import replace

import numpy as np

from phyloq.core.calendar import Calendar
from phyloq.models.clock.counts import Counts
from phyloq.models.clock.regression import Regression

TIP_CHANGES = 4.0
"""Added to a tip's count for its weight. Any number leaves the equation unbiased, and a few steady it."""


def estimate_excess(counts: Counts, calendar: Calendar, rate: float) -> float:
    """A count's variance over its mean, less 1. `rate` need only be rough."""
    tree, sites = counts.tree, counts.sites
    ages, age_variances = replace(calendar, calibrations=()).moments(tree)
    added = np.where(np.arange(tree.num_nodes) < tree.num_tips, TIP_CHANGES, 0.0)
    variances = (counts.changes + added) / sites**2
    regression = Regression.of(counts, ages, age_variances, rate, variances=variances)
    inside, outside, total = regression.inside, regression.outside, regression.total
    precisions = 1 / (inside.variance + variances + outside.variance)
    partial = np.flatnonzero((age_variances > 0) & np.isfinite(age_variances))
    from_dates = np.sum(1 - total.variance[partial] / (age_variances[partial] * rate**2))
    if calendar.is_serial:
        rate = total.products[-1] * regression.rate_variance
    squares = rate * (rate * total.date_squares[-1] - 2 * total.products[-1]) + total.length_squares[-1]
    fitted = rate * (inside.date - outside.date) - (inside.length - outside.length)
    residuals = (tree.lengths - fitted) * precisions
    if calendar.is_serial:
        precisions = precisions - regression.weights**2 / regression.rate_variance
    # Each weighted residual, had its own branch one change fewer and so a smaller variance.
    fewer = (residuals - precisions / sites) / (1 - precisions * counts.changes.clip(max=1) / sites**2)
    # Poisson counts would give this much of the sum of squares. The floor is one tip with one change.
    from_poisson = tree.lengths @ (residuals - fewer)
    return float(max(squares - from_dates - from_poisson, 0.0) / max(from_poisson, 1 / (1 + TIP_CHANGES)))
