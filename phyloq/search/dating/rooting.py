"""The root that suits a clock best, and whether the dates have any bearing on it."""

from dataclasses import replace
from functools import cache

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.core.calendar import Calendar
from phyloq.core.rooting import reroot
from phyloq.core.tree import Tree
from phyloq.kernels.clock.heights import subtree_maxima
from phyloq.models.clock.counts import Counts
from phyloq.models.clock.regression import Regression
from phyloq.search.dating.poisson import Dating, date_counts
from phyloq.search.dating.polytomies import collapsed, resolve_best, unsupported

FEWEST, MOST, TIPS_IN_ALL = 6, 12, 5000
"""Roots to try by likelihood, of which a small tree can afford more."""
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
    """Try by likelihood the roots of an unrooted tree that least squares ranks best, and then climb."""
    tree, calendar = counts.tree, replace(calendar, calibrations=())

    @cache
    def date(node: int) -> tuple[Dating, Counts]:
        rooted = counts.on(reroot(tree, node))
        if not resolving:
            return date_counts(rooted, calendar, rate), rooted
        return resolve_best(collapsed(rooted, calendar, keep_root=True), calendar, rate)[0], rooted

    # Nodes that no change separates are one place.
    empty, places = unsupported(counts, calendar) & resolving, np.arange(tree.num_nodes)
    for node in np.flatnonzero(empty)[::-1]:
        places[node] = places[tree.parent[node]]
    costs = np.where(empty[:-1], np.inf, root_costs(counts, calendar, rate)[0])
    ranked = np.argsort(costs, kind="stable")[: tree.root - empty.sum()]
    close = ranked[costs[ranked] <= costs.min() + MARGIN * max(costs.min() / tree.num_tips, 1.0)]
    candidates = close[: min(max(TIPS_IN_ALL // tree.num_tips, FEWEST), MOST)].tolist()
    candidates.append(int(Regression.ordinary(counts, calendar, rooted=False).root_costs(rate)[0].argmin()))
    best, ends = -1, np.column_stack((places[ranked], places[tree.parent[ranked]]))
    while (better := min(candidates, key=lambda node: date(node)[0].deviance)) != best:
        best = better
        adjacent = ranked[np.isin(ends, places[[best, tree.parent[best]]]).any(axis=1)]
        candidates = [best, *adjacent[:FEWEST].tolist()]
    dating, rooted = date(best)
    shares = np.zeros(rooted.tree.num_nodes)
    shares[list(rooted.basal_pair)] = dating.expected[list(dating.counts.basal_pair)]
    return rooted.on(rooted.tree.with_lengths(rooted.shared(rooted.tree.lengths, shares)))


def temporal_signal(counts: Counts, calendar: Calendar) -> tuple[float, float]:
    """The share of the sum of squares that the dates explain, and its p-value when they are shuffled.

    The root is chosen afresh for each shuffle, since choosing it can make a trend by itself. A clade with one
    date is shuffled as one, since its tips share the branch that sets them apart.
    """
    ages, variances = replace(calendar, calibrations=()).moments(counts.tree)
    variances[np.isfinite(variances)] = 0.0
    rng, tips = np.random.default_rng(0), np.flatnonzero(calendar.dated)
    without = Regression.of(counts, ages * 0, variances, 0.0, rooted=False).root_costs(0.0)[0].min()
    explained, firsts = np.empty(PERMUTATIONS + 1), _first_of_same_date(counts.tree, ages, tips)
    leaders, clade = np.unique(firsts, return_inverse=True)
    for index in range(len(explained)):
        cost = Regression.of(counts, ages, variances, 0.0, rooted=False).root_costs(None)[0].min()
        explained[index] = 1 - cost / without if without > 0 else 0.0
        ages[tips] = rng.permutation(ages[leaders])[clade]
    return float(max(explained[0], 0.0)), float(np.mean(explained >= explained[0] - 1e-12))


def _first_of_same_date(tree: Tree, ages: Floats, tips: Ints) -> Ints:
    """For each of these tips, the first in its largest clade of one date, wherever the root may be."""
    firsts = tips.copy()
    # Such a clade lacks the oldest tip or the youngest, so it shows whole with the root at one of them.
    for far in tips[[ages[tips].argmin(), ages[tips].argmax()]]:
        parent = reroot(tree, far).parent
        signed = np.full((2, len(parent)), -np.inf)
        signed[:, tips] = ages[tips], -ages[tips]
        spans = subtree_maxima(parent, signed[0]) + subtree_maxima(parent, signed[1])
        tops = np.arange(len(parent))
        for node in np.flatnonzero(spans[parent[:-1]] == 0)[::-1]:
            tops[node] = tops[parent[node]]
        _, first, clade = np.unique(tops[tips], return_index=True, return_inverse=True)
        firsts = np.minimum(firsts, tips[first][clade])
    return firsts
