"""Two reasons why the rate of joint maximum likelihood is too slow, and a correction for each.

There is a node age for every second branch, so maximising over them lowers the rate by an amount that more
tips do not reduce. Choosing the best resolution of each polytomy adds to that, and so does overdispersion.
Dating simulated counts measures it. Integrating the ages out instead would need a tree prior, whose own bias
is larger where it does not hold.

The likelihood also learns the rate mostly from close relatives with different dates. Small errors in dates
or topology, which no test can pin on one tip, flatten those contrasts and leave the long-range trend.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from phyloq.core.arrays import Ints
from phyloq.core.calendar import Calendar
from phyloq.models.clock.counts import Counts
from phyloq.models.clock.regression import Regression
from phyloq.models.clock.tree_priors import Exponential
from phyloq.search.dating.poisson import Dating, date_counts
from phyloq.search.dating.polytomies import collapsed, resolve_best, resolve_typical

TIPS_IN_ALL = 10_000
FEWEST, MOST = 3, 30
"""Replicates. A large tree needs few, because each of its estimates varies less."""
LARGE, FACTOR_LIMITS = 0.1, (0.5, 4.0)
WORTH_A_PARAMETER = 2.0
"""The squared score at which AIC would let two estimates differ."""


def towards_trend(counts: Counts, calendar: Calendar, rate: float, excess: float) -> tuple[float, float]:
    """The rate raised towards the root-to-tip slope, as far as chance leaves a gap; and that slope.

    The slope is the noisier of the two, but errors in single tips hardly bias it. Their gap is Hausman's
    statistic, and the step along it is Stein's.
    """
    weights = Regression.ordinary(counts, calendar).weights
    contrast, slope = weights - Regression.on(counts, calendar, rate).weights, weights @ counts.tree.lengths
    date_variances = np.nan_to_num(calendar.moments(counts.tree)[1], posinf=0.0)
    variances = (1 + excess) * counts.changes / counts.sites**2 + rate**2 * date_variances
    chance, gap = WORTH_A_PARAMETER * (contrast**2 @ variances), slope - rate
    return float(slope - chance / gap if gap > np.sqrt(chance) else rate), float(slope)


def rate_correction(best: Dating, given: Ints, calendar: Calendar, excess: float, resolving: bool) -> float:
    """The factor that removes the bias, for counts whose variance is 1 + `excess` times their mean.

    A large bias depends on the rate, so it is measured again at the new one.
    """
    factor = 1.0
    for _ in range(2):
        rate = _mean_fitted_rate(replace(best, rate=factor * best.rate), given, calendar, excess, resolving)
        factor = float(np.clip(factor + 1 - rate / best.rate, *FACTOR_LIMITS))
        if abs(factor - 1) < LARGE:
            break
    return factor


def _mean_fitted_rate(
    start: Dating, given: Ints, calendar: Calendar, excess: float, resolving: bool
) -> float:
    """Of counts that are drawn on a typical tree at the start's rate."""
    rng, num_tips = np.random.default_rng(0), start.counts.tree.num_tips
    prior = partial(Exponential, height=start.height, serial=calendar.is_serial, settings={})
    truth = resolve_typical(start, given, calendar, prior, excess, rng)[0]
    tree, sites = truth.counts.tree, truth.counts.sites
    # A linear estimate with fixed weights has no bias and shares most of the noise, so it is subtracted.
    weights = Regression.on(truth.counts.on(tree.with_lengths(truth.expected)), calendar, truth.rate).weights
    means, rates = truth.expected * sites, []
    for _ in range(min(max(TIPS_IN_ALL // num_tips, FEWEST), MOST)):
        lengths = rng.poisson(rng.gamma(means / excess, excess) if excess > 0 else means) / sites
        counts = truth.counts.on(tree.with_lengths(lengths))
        if resolving:
            dating = resolve_best(collapsed(counts, calendar, keep_root=False), calendar, None)[0]
        else:
            dating = date_counts(counts, calendar, None)
        rates.append(dating.rate - weights @ (lengths - truth.expected))
    return float(np.mean(rates))
