from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate

from phyloq.kernels.clock.tree_priors import birth_death, coalescent
from tests.clocks import ages_of, dated_counts
from tests.trees import AWKWARD_TREES


def splits_of(tree):
    return np.diff(tree.child_start) - 1.0


@pytest.mark.parametrize("growth", [0.0, 1e-6, 2.0, -1.0])
@pytest.mark.parametrize("name", ["pair", "binary", "polytomies", "zero_lengths"])
def test_the_coalescent_matches_its_definition(name, growth):
    tree, size = AWKWARD_TREES[name], 0.7
    ages, expected = ages_of(tree), 0.0
    times = np.unique(ages)
    for start, end in pairwise(times):
        lineages = np.sum((ages[:-1] <= start) & (ages[tree.parent[:-1]] >= end))
        expected -= (
            lineages * (lineages - 1) / 2 * integrate.quad(lambda t: np.exp(growth * t) / size, start, end)[0]
        )
    expected += splits_of(tree).clip(0) @ (growth * ages - np.log(size))
    found = coalescent(ages, ages.argsort(kind="stable"), splits_of(tree), size, growth)[0]
    assert found == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("serial", [True, False])
@pytest.mark.parametrize("growth", [0.4, -0.1])
def test_birth_death_matches_its_differential_equations(serial, growth):
    counts, _, ages, _ = dated_counts(7, 1, span=3.0 * serial, size=1.0)
    tree, death, proportion = counts.tree, 0.8, 0.3
    birth, sampling = growth + death, death * proportion * serial

    def slopes(_, state):  # The chance of leaving no sample, and the log-density of one unbranched lineage.
        unseen = state[0]
        return [
            death - sampling - (birth + death) * unseen + birth * unseen**2,
            2 * birth * unseen - birth - death,
        ]

    start = [1.0 if serial else 1 - proportion, 0.0]
    unseen, along = integrate.solve_ivp(
        slopes, (0, ages[-1]), start, dense_output=True, rtol=1e-11, atol=1e-12
    ).sol(ages)
    expected = (
        np.sum(along[tree.parent[:-1]] - along[:-1]) + 5 * np.log(birth) + 7 * np.log(sampling or proportion)
    )
    found = birth_death(ages, splits_of(tree), np.array([growth, death, proportion]), serial)[0]
    assert found == pytest.approx(expected - 2 * np.log(1 - unseen[-1]), rel=1e-7)
