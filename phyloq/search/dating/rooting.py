"""The root that suits a clock best, and whether the dates have any bearing on it."""

from dataclasses import replace

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.calendar import Calendar
from phyloq.core.rooting import reroot
from phyloq.models.clock.counts import Counts
from phyloq.models.clock.regression import Regression
from phyloq.search.dating.poisson import Dating, date_counts
from phyloq.search.dating.polytomies import collapsed, resolve_best

MOST_CANDIDATES = 8
MARGIN = 15.0
"""How much worse than the best a root's sum of squares may be, for it to be tried by likelihood."""
PERMUTATIONS = 199


def root_costs(counts: Counts, calendar: Calendar, rate: float | None) -> tuple[Floats, Floats]:
    """The tips' least sum of squares with the root on each branch, and its rate."""
    ages, variances = replace(calendar, calibrations=()).moments(counts.tree)
    costs, rates = Regression.of(counts, ages, variances, rate or 0.0, rooted=False).root_costs(rate)
    if rate is None and variances[np.isfinite(variances)].any():
        return Regression.of(counts, ages, variances, rates[costs.argmin()], rooted=False).root_costs(None)
    return costs, rates


def best_root(counts: Counts, calendar: Calendar, rate: float | None, resolving: bool) -> Counts:
    """Rank every root of an unrooted tree by least squares, and choose among the best by likelihood."""
    calendar = replace(calendar, calibrations=())
    costs = root_costs(counts, calendar, rate)[0]
    nodes = np.argsort(costs, kind="stable")[:MOST_CANDIDATES]
    margin = MARGIN * max(costs.min() / counts.tree.num_tips, 1.0)

    def date(node: int) -> tuple[Dating, Counts]:
        rooted = counts.on(reroot(counts.tree, node))
        if not resolving:
            return date_counts(rooted, calendar, rate), rooted
        return resolve_best(collapsed(rooted, calendar, keep_root=True), calendar, rate)[0], rooted

    candidates = nodes[costs[nodes] <= costs.min() + margin].tolist()
    dating, rooted = min(map(date, candidates), key=lambda pair: pair[0].deviance)
    shares = np.zeros(rooted.tree.num_nodes)
    shares[list(rooted.basal_pair)] = dating.expected[list(dating.counts.basal_pair)]
    return rooted.on(rooted.tree.with_lengths(rooted.shared(rooted.tree.lengths, shares)))


def temporal_signal(counts: Counts, calendar: Calendar) -> tuple[float, float]:
    """The share of the sum of squares that the dates explain, and its p-value when they are shuffled.

    The root is chosen afresh for each shuffle, since choosing it can make a trend by itself.
    """
    ages, variances = replace(calendar, calibrations=()).moments(counts.tree)
    variances[np.isfinite(variances)] = 0.0
    rng, tips = np.random.default_rng(0), np.flatnonzero(calendar.dated)
    without = Regression.of(counts, ages * 0, variances, 0.0, rooted=False).root_costs(0.0)[0].min()
    explained = np.empty(PERMUTATIONS + 1)
    for index in range(len(explained)):
        cost = Regression.of(counts, ages, variances, 0.0, rooted=False).root_costs(None)[0].min()
        explained[index] = 1 - cost / without if without > 0 else 0.0
        ages[tips] = rng.permutation(ages[tips])
    return float(max(explained[0], 0.0)), float(np.mean(explained >= explained[0] - 1e-12))
