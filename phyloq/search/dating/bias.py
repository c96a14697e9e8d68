"""The bias of joint maximum likelihood, measured by dating simulated counts.

There is a node age for every second branch, so maximising over them biases the rate and the dispersion by
an amount that more tips do not reduce. Choosing the best resolution of each polytomy adds to that.
"""

from dataclasses import replace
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
LARGE, LARGEST_FACTOR = 0.1, 2.0


class Correction(NamedTuple):
    rate_factor: float
    excess: float
    """A count's variance over its mean, less 1."""


def measure_bias(
    best: Dating, given: Ints, calendar: Calendar, fixed_rate: bool, excess: float, resolving: bool
) -> Correction:
    """`excess` is a guess. A large bias depends on the rate, so it is measured again at the new one."""
    factor, truth = 1.0, best
    for _ in range(2):
        rate, deviance = _simulate(truth, given, calendar, fixed_rate, excess, resolving)
        factor = float(np.clip(factor + 1 - rate / best.rate, 1 / LARGEST_FACTOR, LARGEST_FACTOR))
        corrected = max((1 + excess) * best.deviance / (deviance + 1e-9) - 1, 0.0)
        if fixed_rate or abs(factor - 1) < LARGE:
            break
        truth = replace(best, rate=factor * best.rate)
    return Correction(factor, corrected)


def _simulate(
    start: Dating, given: Ints, calendar: Calendar, fixed_rate: bool, excess: float, resolving: bool
) -> tuple[float, float]:
    """The mean rate and deviance of fits to counts that are drawn on a typical tree at the start's rate."""
    rng, num_tips = np.random.default_rng(0), start.counts.tree.num_tips
    prior = partial(Exponential, height=start.height, serial=calendar.is_serial, settings={})
    truth = resolve_typical(start, given, calendar, prior, excess, rng)[0]
    tree, sites, rate = truth.counts.tree, truth.counts.sites, truth.rate if fixed_rate else None
    # A linear estimate with fixed weights has no bias and shares most of the noise, so it is subtracted.
    weights = Regression.on(truth.counts.on(tree.with_lengths(truth.expected)), calendar, truth.rate).weights
    means, results = truth.expected * sites, []
    for _ in range(min(max(TIPS_IN_ALL // num_tips, FEWEST), MOST)):
        lengths = rng.poisson(rng.gamma(means / excess, excess) if excess > 0 else means) / sites
        counts = truth.counts.on(tree.with_lengths(lengths))
        if resolving:
            dating = resolve_best(collapsed(counts, calendar, keep_root=False), calendar, rate)[0]
        else:
            dating = date_counts(counts, calendar, rate)
        results.append((dating.rate - float(weights @ (lengths - truth.expected)), dating.deviance))
    mean_rate, mean_deviance = np.mean(results, 0).tolist()
    return mean_rate, mean_deviance
