"""Tips whose dates are far off the clock."""

from dataclasses import replace

import numpy as np

from phyloq.core.arrays import Bools, Floats
from phyloq.core.calendar import Calendar
from phyloq.core.rooting import reroot
from phyloq.models.clock.counts import Counts
from phyloq.models.clock.regression import Regression
from phyloq.search.dating.poisson import date_counts
from phyloq.search.dating.rooting import root_costs

FEWEST_TIPS = 8
LARGEST_SHARE = 0.25
MAX_ROUNDS = 20
APPEALS = 10
RATE_DOUBT = 0.1
"""How far the rate may be off over a long stretch of the tree, in proportion, beyond its standard error."""


def find_outliers(counts: Counts, calendar: Calendar, find_root: bool) -> Bools:
    """Mark the dates that the other tips contradict, allowing for how noisy the clock is."""
    calendar, dated = replace(calendar, calibrations=()), calendar.dated
    if dated.sum() < FEWEST_TIPS or not calendar.is_serial:
        return np.zeros(len(dated), bool)
    limit = 1 + np.sqrt(2 * np.log(dated.sum()))
    suspects, cleared = _unlike_neighbours(counts, calendar), np.zeros(len(dated), bool)
    for _ in range(MAX_ROUNDS):
        trusted = calendar.undating(suspects)
        rooted = counts
        if find_root:
            rooted = counts.on(reroot(counts.tree, int(root_costs(counts, trusted, None)[0].argmin())))
        scores = np.abs(_residuals(rooted, calendar, trusted))
        bound = limit * _spread(scores[trusted.dated])
        failing = (scores > bound) & ~cleared
        if find_root:
            cleared |= _explained_by_root(counts, rooted, calendar, suspects, suspects & failing, bound)
        # A bad date drags its neighbours' residuals along, so only the worst are added at a time.
        worst = failing & ~suspects
        worst &= scores >= 0.7 * scores[worst].max(initial=0.0)
        revised = (suspects & failing & ~cleared) | worst
        if revised.sum() > LARGEST_SHARE * dated.sum() or not calendar.undating(revised).is_serial:
            return suspects & failing & ~cleared
        if np.array_equal(revised, suspects):
            break
        suspects = revised
    return suspects


def _unlike_neighbours(counts: Counts, calendar: Calendar) -> Bools:
    """Dates to leave out at first: a few wild ones would pull the rate and the root their way, and so hide."""
    ages, variances = calendar.moments(counts.tree)
    regression = Regression.of(counts, ages, variances, 0.0, rooted=False)
    gaps = np.where(calendar.dated, np.abs(ages + regression.outside.date)[: counts.tree.num_tips], 0.0)
    typical, large = np.quantile(gaps[calendar.dated], [0.5, 1 - LARGEST_SHARE / 2])
    unlike = gaps > max(5 * typical, large)
    return unlike & calendar.undating(unlike).is_serial


def _residuals(counts: Counts, calendar: Calendar, trusted: Calendar) -> Floats:
    """Each tip's changes less those that its date predicts, in standard errors under Poisson counts."""
    tips, rate = np.flatnonzero(calendar.dated), date_counts(counts, trusted, None, 0.01).rate
    regression = Regression.on(counts, trusted, rate)
    above, lengths, sites = regression.outside, counts.tree.lengths[tips], counts.sites[tips]
    implied = (above.length[tips] - lengths) / rate - above.date[tips]
    elapsed = -implied.clip(calendar.youngest[tips], calendar.oldest[tips]) - above.date[tips]
    expected = rate * elapsed + above.length[tips]
    variances = above.variance[tips] + ((lengths + expected.clip(0)) / 2 + 1 / sites) / sites
    variances += elapsed**2 * (regression.rate_variance + (RATE_DOUBT * rate) ** 2)
    scores = np.zeros(counts.tree.num_tips)
    scores[tips] = (lengths - expected) / np.sqrt(variances)
    return scores


def _spread(scores: Floats) -> float:
    """A standard deviation that a few outliers do not inflate, and that heavy tails do."""
    robust = max(1.4826 * float(np.median(scores)), 1.0)
    return max(robust, float(np.sqrt(np.mean(np.minimum(scores, 3 * robust) ** 2))))


def _explained_by_root(
    counts: Counts, rooted: Counts, calendar: Calendar, suspects: Bools, failing: Bools, bound: float
) -> Bools:
    """The failing tips that fit once the root may move for them, as an outgroup or an early sample does."""
    explained, tips = np.zeros(len(suspects), bool), np.flatnonzero(failing)
    if len(tips):
        least = root_costs(counts, calendar.undating(suspects), None)[0].min()
        from_root = rooted.tree.depths()[rooted.tree.parent[tips]]
        for tip in tips[from_root.argsort(kind="stable")[:APPEALS]]:
            admitted = calendar.undating(suspects & (np.arange(len(suspects)) != tip))
            explained[tip] = root_costs(counts, admitted, None)[0].min() - least < bound**2
    return explained
