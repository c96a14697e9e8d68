"""The bias of joint maximum likelihood, measured by dating simulated counts.

There is a node age for every second branch, so maximising over them biases the rate and the dispersion by
an amount that more tips do not reduce. Choosing the best resolution of each polytomy adds to that.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Ints
from phyloq.core.calendar import Calendar
from phyloq.models.clock.regression import Regression
from phyloq.models.clock.tree_priors import Exponential
from phyloq.search.dating.poisson import Dating, date_counts
from phyloq.search.dating.polytomies import collapsed, resolve_best, resolve_typical

TIPS_IN_ALL = 4000
FEWEST, MOST = 3, 30
"""Replicates. A large tree needs few, because each of its estimates varies less."""
LARGEST_FACTOR = 1.5


class Correction(NamedTuple):
    rate_factor: float
    excess: float
    """A count's variance over its mean, less 1."""


def measure_bias(
    best: Dating, given: Ints, calendar: Calendar, fixed_rate: bool, excess: float, resolving: bool
) -> Correction:
    """Simulate on a typical tree, with counts of the given excess variance, and date them as the data were."""
    rng, num_tips = np.random.default_rng(0), best.counts.tree.num_tips
    prior = partial(Exponential, height=best.height, serial=calendar.is_serial, settings={})
    truth = resolve_typical(best, given, calendar, prior, excess, rng)[0]
    tree, sites, rate = truth.counts.tree, truth.counts.sites, best.rate if fixed_rate else None
    # A linear estimate with fixed weights has no bias and shares most of the noise, so it is subtracted.
    weights = Regression.on(truth.counts.on(tree.with_lengths(truth.expected)), calendar, best.rate).weights
    rates, deviances = [], []
    for _ in range(min(max(TIPS_IN_ALL // num_tips, FEWEST), MOST)):
        means = truth.expected * sites
        lengths = rng.poisson(rng.gamma(means / excess, excess) if excess > 0 else means) / sites
        counts = truth.counts.on(tree.with_lengths(lengths))
        if resolving:
            dating = resolve_best(collapsed(counts, calendar, keep_root=False), calendar, rate)[0]
        else:
            dating = date_counts(counts, calendar, rate)
        rates.append(dating.rate - weights @ (lengths - truth.expected))
        deviances.append(dating.deviance)
    factor = 1 / np.clip(np.mean(rates) / best.rate, 1 / LARGEST_FACTOR, LARGEST_FACTOR)
    return Correction(float(factor), max((1 + excess) * best.deviance / (np.mean(deviances) + 1e-9) - 1, 0.0))
