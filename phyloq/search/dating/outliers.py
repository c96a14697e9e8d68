"""Tips whose dates are far off the clock."""

from dataclasses import replace

import numpy as np

from phyloq.core.arrays import Bools, Floats
from phyloq.core.calendar import Calendar
from phyloq.core.rooting import reroot
from phyloq.core.splits import count_below
from phyloq.core.tree import Tree
from phyloq.models.clock.counts import Counts
from phyloq.models.clock.regression import Regression
from phyloq.search.dating.poisson import date_counts
from phyloq.search.dating.polytomies import collapsed, resolve_best
from phyloq.search.dating.rooting import root_costs

FEWEST_TIPS = 8
LARGEST_SHARE, LARGEST_CLADE = 0.25, 0.1
"""Of the tips: all the outliers, and a clade of them."""
MAX_ROUNDS = 20
APPEALS = 10
"""How many tips may get a costlier second look, to clear them or to condemn them."""
NEAR_MISS = 0.6
RATE_DOUBT = 0.05
"""How far the rate may be off over a long stretch of the tree, in proportion, beyond its standard error."""


def find_outliers(counts: Counts, calendar: Calendar, find_root: bool) -> Bools:
    """Mark the dates that the other tips contradict, allowing for how noisy the clock is."""
    calendar, dated = replace(calendar, calibrations=()), calendar.dated
    if dated.sum() < FEWEST_TIPS or not calendar.is_serial:
        return np.zeros(len(dated), bool)
    limit = 1 + np.sqrt(2 * np.log(dated.sum()))
    suspects = _unlike_neighbours(counts, calendar)
    cleared, tried = np.zeros((2, len(dated)), bool)
    for _ in range(MAX_ROUNDS):
        trusted, rooted = calendar.undating(suspects), counts
        if find_root:
            rooted = counts.on(reroot(counts.tree, int(root_costs(counts, trusted, None)[0].argmin())))
        residuals = np.abs(_residuals(rooted, calendar, trusted))
        scores = residuals[: len(dated)]
        bound = limit * _spread(scores[trusted.dated])
        failing = (scores > bound) & ~cleared
        if find_root:
            cleared |= _explained_by_root(counts, rooted, calendar, suspects, suspects & failing, bound)
        guilty = suspects & failing & ~cleared
        # A bad date drags its neighbours' residuals along, so only the worst are added at a time.
        added = failing & ~suspects
        added &= scores >= 0.7 * scores[added].max(initial=0.0)
        if (
            not added.any()
        ):  # Relatives with the same wrong date vouch for each other, until all are left out.
            added = _in_small_clades(rooted.tree, residuals > bound) & dated & ~tried & ~cleared
            tried |= added
        revised = guilty | added
        if not _leaves_enough(calendar, revised) or np.array_equal(revised, suspects):
            break
        suspects = revised
    closeness = np.where(cleared, 0.0, scores / bound)
    closeness[rooted.tree.parent[: len(dated)] == rooted.tree.root] = 1.0  # The root absorbs their residuals.
    return _confirm_by_likelihood(rooted, calendar, guilty, closeness * dated, limit)


def _confirm_by_likelihood(
    counts: Counts, calendar: Calendar, guilty: Bools, closeness: Floats, limit: float
) -> Bools:
    """Add the near misses whose dates cost too much likelihood.

    Least squares overlooks that a date which is too early forces all of the tip's ancestors back with it.
    """
    nearest = np.argsort(-closeness * ~guilty, kind="stable")[:APPEALS]
    nearest = nearest[(closeness[nearest] > NEAR_MISS) & ~guilty[nearest]]
    if not len(nearest):
        return guilty
    counts = collapsed(counts, calendar, keep_root=True)
    current = resolve_best(counts, calendar.undating(guilty), None)[0]
    for tip in nearest:
        marked = guilty | (np.arange(len(guilty)) == tip)
        if not _leaves_enough(calendar, marked):
            continue
        without = resolve_best(counts, calendar.undating(marked), None)[0]
        # Overdispersed counts have heavier tails than their variance shows, so the excess counts thrice.
        if current.deviance - without.deviance > limit**2 * (1 + 3 * without.excess):
            guilty, current = marked, without
    return guilty


def _leaves_enough(calendar: Calendar, marked: Bools) -> bool:
    return bool(marked.sum() <= LARGEST_SHARE * calendar.dated.sum()) and calendar.undating(marked).is_serial


def _in_small_clades(tree: Tree, marked: Bools) -> Bools:
    """The tips below a marked inner node that has few."""
    below, parent = (
        marked & (count_below(tree) <= max(LARGEST_CLADE * tree.num_tips, 2)),
        tree.parent.tolist(),
    )
    below[: tree.num_tips] = False
    for node in range(tree.root - 1, -1, -1) if below.any() else ():
        below[node] |= below[parent[node]]
    return below[: tree.num_tips]


def _unlike_neighbours(counts: Counts, calendar: Calendar) -> Bools:
    """Dates to leave out at first: wild ones would hide by pulling the rate and the root their way."""
    ages, variances = calendar.moments(counts.tree)
    regression = Regression.of(counts, ages, variances, 0.0, rooted=False)
    gaps = np.where(calendar.dated, np.abs(ages + regression.outside.date)[: counts.tree.num_tips], 0.0)
    typical, large = np.quantile(gaps[calendar.dated], [0.5, 1 - LARGEST_SHARE / 2])
    unlike = gaps > max(5 * typical, large)
    return unlike & calendar.undating(unlike).is_serial


def _residuals(counts: Counts, calendar: Calendar, trusted: Calendar) -> Floats:
    """Each branch's changes less those that the dates predict, in standard errors under Poisson counts.

    A tip is judged by its own date against the trusted ones.
    """
    rate, tips = date_counts(counts, trusted, None, 0.01).rate, np.flatnonzero(calendar.dated)
    regression, lengths, sites = Regression.on(counts, trusted, rate), counts.tree.lengths, counts.sites
    below, above = regression.inside, regression.outside
    dates, variances = below.date.copy(), below.variance.copy()
    implied = (above.length[tips] - lengths[tips]) / rate - above.date[tips]
    dates[tips], variances[tips] = -implied.clip(calendar.youngest[tips], calendar.oldest[tips]), 0.0
    elapsed = dates - above.date
    expected = rate * elapsed + above.length - below.length
    # This blend of the observed and the expected count makes the score close to the root of the deviance.
    variances += above.variance + ((lengths + 2 * expected.clip(0)) / 3 + 1 / sites) / sites
    variances += elapsed**2 * (regression.rate_variance + (RATE_DOUBT * rate) ** 2)
    return (lengths - expected) / np.sqrt(variances)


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
        trusted = calendar.undating(suspects)
        rate = date_counts(rooted, trusted, None, 0.01).rate
        free, held = (root_costs(counts, trusted, each)[0] for each in (None, rate))
        from_root = rooted.tree.depths()[rooted.tree.parent[tips]]
        for tip in tips[from_root.argsort(kind="stable")[:APPEALS]]:
            admitted = calendar.undating(suspects & (np.arange(len(suspects)) != tip))
            added = root_costs(counts, admitted, None)[0] - free.min()
            # A tip that gains little by moving the root must also fit without bending the rate.
            explained[tip] = added.min() < bound**2 and (
                added.min() < added[free.argmin()] / 2
                or root_costs(counts, admitted, rate)[0].min() - held.min() < bound**2
            )
    return explained
