"""Strict-clock dates for Poisson counts, by a primal-dual interior-point method.

In the nodes' positions along the clock, x = rate * date, and the rate, the log-likelihood
sum(changes log(length) - sites length) is concave and every constraint is linear. A bound on an age is one
more branch, with no changes and no sites, to a tip at that date. Each Newton step is then a weighted
regression on the tree.
"""

from dataclasses import dataclass

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.calendar import Calendar
from phyloq.kernels.clock.regression import VAGUE, pass_messages
from phyloq.models.clock.counts import Counts
from phyloq.models.clock.regression import EXACT, Messages

MAX_STEPS = 200


@dataclass(frozen=True, eq=False)
class Dating:
    counts: Counts
    rate: float
    ages: Floats
    expected: Floats
    """Each branch's expected substitutions per site."""

    @property
    def deviance(self) -> float:
        changes = self.counts.pooled(self.counts.changes)
        expected = self.counts.pooled(self.expected * self.counts.sites)
        return float(
            2 * np.sum(changes * np.log((changes + 1e-300) / (expected + 1e-300)) - changes + expected)
        )

    @property
    def excess(self) -> float:
        """By how much the deviance exceeds that of Poisson counts, in proportion."""
        return max(self.deviance / max(self.counts.tree.num_tips - 2, 1) - 1, 0.0)

    @property
    def height(self) -> float:
        return float(np.ptp(self.ages))


def date_counts(counts: Counts, calendar: Calendar, rate: float | None, barrier: float = 1e-4) -> Dating:
    """Maximise the likelihood with `barrier` changes added to each branch, at the given rate or the best."""
    tree = counts.tree
    youngest, oldest = calendar.bounds(tree)
    exact = youngest == oldest
    lower, upper = (np.flatnonzero(np.isfinite(bound) & ~exact) for bound in (youngest, oldest))
    extra = len(lower) + len(upper)
    parent = (np.concatenate((lower, upper, tree.parent)) + extra).astype(np.int32)
    parent[-1], above = -1, parent[:-1]
    signs = np.concatenate((np.ones(len(lower)), -np.ones(len(upper)), np.ones(tree.root)))
    dates = -np.concatenate((youngest[lower], oldest[upper], np.where(exact, oldest, 0.0)))
    date_variances = np.append(np.full(extra, EXACT), np.where(exact, EXACT, VAGUE))
    soft = [(node, each) for node, each in calendar.calibrated(tree) if each.density and not exact[node]]
    changes, sites = np.zeros((2, len(above)))
    changes[extra:], sites[extra:] = counts.changes[:-1], counts.sites[:-1]
    # The slacks are the branches' lengths, which agree with the positions only once a full step is taken.
    duals = np.append(np.full(extra, sites.max()), sites[extra:])
    slacks, positions = (changes + 1) / duals, np.zeros(len(parent))
    slope, added, infeasibility = rate or 0.0, 1.0, 1.0
    for _ in range(MAX_STEPS):
        changes[extra:] = counts.shared(counts.changes, np.append(slacks[extra:], 0.0))[:-1]
        for node, calibration in soft:
            dates[extra + node] = -calibration.mean
            date_variances[extra + node] = calibration.variance * slope**2 + EXACT
        wanted, variances = (changes + added) / slacks, slacks / duals
        targets = signs * (slacks + (wanted - sites) * variances)
        rows = pass_messages(
            parent, np.append(targets, 0.0), np.append(variances, 0.0), dates, date_variances, -1.0, -1, -1
        )
        total = Messages(*rows[2].T)
        best = rate or _positive_slope(total.date_squares[-1], total.products[-1], added)
        solution = best * total.date - total.length
        slack_step = signs * (solution[:-1] - solution[above]) - slacks
        dual_step = wanted - duals - slack_step / variances
        shrink = max(-(slack_step / slacks).min(), -(dual_step / duals).min())
        size = min(1.0, 0.95 / max(shrink, 1e-9))
        slacks, duals = slacks + size * slack_step, duals + size * dual_step
        infeasibility *= 1 - size
        positions, slope = positions + size * (solution - positions), slope + size * (best - slope)
        if added == barrier and not infeasibility and slack_step**2 @ (1 / variances) < 1e-3:
            break
        added = max(barrier, added * (1 - 0.8 * size))
    ages = np.where(exact, oldest, -positions[extra:] / slope)
    return Dating(counts, float(slope), ages, np.append(slacks[extra:], 0.0))


def _positive_slope(date_squares: float, products: float, barrier: float) -> float:
    """The rate that minimises (rate^2 date_squares - 2 rate products) / 2 - barrier log(rate)."""
    root = np.sqrt(products**2 + 4 * barrier * date_squares)
    return (products + root) / (2 * date_squares) if products > 0 else 2 * barrier / (root - products)
