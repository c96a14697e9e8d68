from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize

from phyloq.core.calendar import Calendar, Calibration
from phyloq.search.dating.poisson import date_counts
from tests.clocks import dated_counts


@pytest.mark.parametrize("known_rate", [False, True])
def test_exact_lengths_give_the_true_ages(known_rate):
    counts, calendar, ages, rate = dated_counts(40, 10, noisy=False)
    dating = date_counts(counts, calendar.undating(np.arange(40) < 3), rate if known_rate else None, 1e-8)
    assert dating.rate == pytest.approx(rate, rel=1e-3)
    assert dating.ages == pytest.approx(ages, abs=0.02)


def test_a_calibration_sets_the_scale():
    counts, _, ages, rate = dated_counts(12, 10, span=0, noisy=False)
    root = Calibration(tuple(range(12)), 2 * ages[-1], 2 * ages[-1], 2 * ages[-1], 0.0)
    dating = date_counts(counts, replace(Calendar.contemporary(12), calibrations=(root,)), None)
    assert dating.rate == pytest.approx(rate / 2, rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_it_reaches_the_maximum_that_a_general_solver_finds(seed):
    counts, calendar, ages, rate = dated_counts(9, 1.5, seed)
    calendar.youngest[0] -= 0.3
    calendar.oldest[0] += 0.3
    tree, changes = counts.tree, counts.pooled(counts.changes)

    def durations(x):
        all_ages = np.concatenate((x[:1], ages[1:9], x[1:-1]))
        return all_ages[tree.parent[:-1]] - all_ages[:-1]

    def cost(x):
        expected = counts.pooled(np.append(durations(x), 0) * x[-1] * counts.sites / 1000)
        return np.sum(expected - changes * np.log(expected.clip(1e-12)))

    bounds = [(calendar.youngest[0], calendar.oldest[0])] + [(0, None)] * 9
    start = np.concatenate((ages[:1], ages[9:], [rate * 1000]))
    solved = optimize.minimize(
        cost, start, bounds=bounds, constraints={"type": "ineq", "fun": durations}, tol=1e-10
    )
    dating = date_counts(counts, calendar, None)
    found = np.concatenate((dating.ages[:1], dating.ages[9:], [dating.rate * 1000]))
    assert durations(found).min() > 0
    assert cost(found) == pytest.approx(solved.fun, abs=5e-3)
