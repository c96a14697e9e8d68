import numpy as np
import pytest

from phyloq.core.calendar import Calendar
from phyloq.models.clock.scatter import estimate_excess
from phyloq.search.dating.polytomies import collapsed
from tests.clocks import dated_counts


@pytest.mark.parametrize("excess", [0.0, 0.7, 3.0])
@pytest.mark.parametrize("dates", ["exact", "years", "some missing", "alike"])
def test_the_excess_is_recovered_at_one_change_a_branch(dates, excess):
    estimates = []
    for seed in range(30):
        counts, calendar, _, rate = dated_counts(300, 1.0, seed, 10.0 * (dates != "alike"), excess=excess)
        if dates == "years":
            calendar = Calendar(np.floor(calendar.oldest), np.floor(calendar.oldest) + 1)
        if dates == "some missing":
            calendar = calendar.undating(np.arange(300) < 30)
        estimates.append(estimate_excess(counts, calendar, rate))
    assert 1 + np.mean(estimates) == pytest.approx(1 + excess, rel=0.15)


def test_it_does_not_matter_how_polytomies_are_resolved():
    counts, calendar, _, rate = dated_counts(100, 0.7, excess=1.0)
    reduced = collapsed(counts, calendar, keep_root=True)
    assert estimate_excess(reduced, calendar, rate) == pytest.approx(estimate_excess(counts, calendar, rate))


@pytest.mark.parametrize(("num_tips", "per_branch"), [(3, 10), (20, 1e-9)])
def test_counts_that_cannot_show_scatter_give_none(num_tips, per_branch):
    counts, calendar, _, rate = dated_counts(num_tips, per_branch)
    assert estimate_excess(counts, calendar, rate) == pytest.approx(0, abs=1e-6)
