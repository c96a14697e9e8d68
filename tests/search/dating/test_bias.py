"""The corrections of the rate."""

import numpy as np
import pytest

from phyloq.core.calendar import Calendar
from phyloq.core.splits import clades
from phyloq.models.clock.scatter import estimate_excess
from phyloq.search.dating.bias import rate_correction, towards_trend
from phyloq.search.dating.polytomies import collapsed, resolve_best
from tests.clocks import dated_counts


def dated(counts, calendar):
    best, given = resolve_best(collapsed(counts, calendar, keep_root=False), calendar, None)
    return best, given, estimate_excess(best.counts, calendar, best.rate)


def test_the_trend_is_the_root_to_tip_slope_with_an_intercept_for_each_side_of_the_root():
    counts, calendar, ages, rate = dated_counts(40, 5)
    mask = clades(counts.tree)[counts.basal_pair[1]]
    design = np.array([[-ages[tip], 1, mask >> tip & 1] for tip in range(40)])
    slope = np.linalg.lstsq(design, counts.tree.depths()[:40])[0][0]
    assert towards_trend(counts, calendar, rate, 0.0)[1] == pytest.approx(slope)


def test_only_a_rate_well_below_the_trend_is_moved_and_never_past_it():
    counts, calendar, _, rate = dated_counts(100, 10, size=1.0, noisy=False)
    for start in (0.99 * rate, rate, 2 * rate):
        assert towards_trend(counts, calendar, start, 0.0)[0] == start
    assert 0.95 * rate < towards_trend(counts, calendar, rate / 2, 0.0)[0] < rate


@pytest.mark.parametrize(("share", "ratio"), [(0.0, 1.2), (0.15, 0.75)])
def test_the_trend_undoes_the_pull_of_slightly_wrong_dates_and_spares_right_ones(share, ratio):
    errors = []
    for seed in range(12):
        counts, calendar, _, rate = dated_counts(200, 2, seed, span=20.0, size=2.0)
        rng = np.random.default_rng(seed + 100)
        ages = calendar.oldest + (rng.random(200) < share) * rng.normal(0, 1, 200)
        calendar = Calendar(ages, ages)
        best, _, excess = dated(counts, calendar)
        errors.append(
            [best.rate / rate - 1, towards_trend(best.counts, calendar, best.rate, excess)[0] / rate - 1]
        )
    before, after = np.sqrt(np.mean(np.square(errors), 0))
    assert after < ratio * before


@pytest.mark.validate
@pytest.mark.parametrize(
    ("num_tips", "per_branch", "excess", "replicates", "tolerance"),
    [(60, 1.5, 0.0, 400, 0.015), (600, 0.5, 0.7, 60, 0.12)],
)
def test_the_correction_removes_most_of_the_bias_of_the_rate(
    num_tips, per_branch, excess, replicates, tolerance
):
    """In the second case the joint maximum is about half the true rate."""
    errors = []
    for seed in range(replicates):
        counts, calendar, _, rate = dated_counts(
            num_tips, per_branch, seed, size=num_tips / 12, excess=excess
        )
        best, given, scatter = dated(counts, calendar)
        unbiased = best.rate * rate_correction(best, given, calendar, scatter, True)
        corrected = towards_trend(best.counts, calendar, unbiased, scatter)[0]
        errors.append([best.rate / rate - 1, corrected / rate - 1])
    joint, corrected = np.mean(errors, 0)
    assert joint < -tolerance
    assert abs(corrected) < tolerance
