import numpy as np
import pytest

from phyloq.core.rooting import reroot, unroot
from phyloq.models.clock.counts import Counts
from phyloq.models.clock.regression import Regression
from tests.clocks import dated_counts
from tests.trees import AWKWARD_TREES


def slope_of(regression):
    return regression.total.products[-1] * regression.rate_variance


def by_definition(regression, ages, variances):
    """Solve for every position and the rate at once. Return them, their covariance and the sum of squares."""
    counts = regression.counts
    tree, (left, right) = counts.tree, counts.basal_pair
    identity = np.eye(tree.num_nodes + 1)
    rows = identity[: tree.root] - identity[tree.parent[:-1]]
    lengths, spread = counts.pooled(tree.lengths)[:-1], counts.pooled(regression.variances)[:-1]
    if left >= 0:
        rows[left] += rows[right]
        rows, lengths, spread = (np.delete(each, right, 0) for each in (rows, lengths, spread))
    dated = np.flatnonzero(np.isfinite(variances))
    rows = np.vstack((rows, identity[dated] + np.outer(ages[dated], identity[-1])))
    scale = np.concatenate((spread, variances[dated])) ** -0.5
    rows, targets = rows * scale[:, None], np.append(lengths, np.zeros(len(dated))) * scale
    covariance = np.linalg.inv(rows.T @ rows)
    solution = covariance @ rows.T @ targets
    return solution, covariance, np.sum((rows @ solution - targets) ** 2)


@pytest.mark.parametrize("dated_root", [False, True])
@pytest.mark.parametrize("name", ["star", "binary", "ladder", "polytomies"])
def test_messages_solve_the_normal_equations(name, dated_root):
    tree, rng = AWKWARD_TREES[name], np.random.default_rng(1)
    counts = Counts(tree, rng.uniform(50, 100, tree.num_tips))
    ages, variances = rng.normal(size=tree.num_nodes), rng.uniform(1e-4, 1e-3, tree.num_nodes)
    variances[tree.num_tips : tree.num_nodes - dated_root] = variances[2] = np.inf
    regression = Regression.of(counts, ages, variances, 1.0)
    solution, covariance, squares = by_definition(regression, ages, variances)
    total, slope = regression.total, slope_of(regression)
    assert slope == pytest.approx(solution[-1])
    assert regression.rate_variance == pytest.approx(covariance[-1, -1])
    assert regression.weights @ tree.lengths == pytest.approx(slope)
    assert slope * total.date - total.length == pytest.approx(solution[:-1])
    given_rate = covariance.diagonal()[:-1] - covariance[-1, :-1] ** 2 / covariance[-1, -1]
    assert total.variance == pytest.approx(given_rate)
    assert total.length_squares - slope * total.products == pytest.approx(np.full(tree.num_nodes, squares))


def test_root_costs_match_rerooting_and_vanish_at_the_true_root():
    counts, calendar, _, rate = dated_counts(15, 10, noisy=False)
    unrooted = counts.on(unroot(counts.tree))
    costs, rates = Regression.of(unrooted, *calendar.moments(unrooted.tree), rate, rooted=False).root_costs(
        None
    )
    assert costs.min() == pytest.approx(0, abs=1e-8)
    assert rates[costs.argmin()] == pytest.approx(rate)
    for node in np.flatnonzero(costs > 1e-6):  # The best place on any other branch is one of its ends.
        ends = []
        for distance in (0, unrooted.tree.lengths[node]):
            rooted = counts.on(reroot(unrooted.tree, node, distance))
            regression = Regression.of(rooted, *calendar.moments(rooted.tree), rate, rooted=False)
            total = regression.total
            ends.append(total.length_squares[-1] - max(slope_of(regression), 0) * total.products[-1])
        assert costs[node] == pytest.approx(min(ends), rel=0.1)
