"""Time trees and Poisson counts for the tests of dating."""

import numpy as np

from phyloq.core.calendar import Calendar
from phyloq.core.random_trees import coalescent, named_tree
from phyloq.models.clock.counts import Counts

SITES = 1000.0


def ages_of(tree):
    depths = tree.depths()
    return depths.max() - depths


def dated_counts(num_tips, per_branch, seed=0, span=10.0, size=5.0, noisy=True, excess=0.0):
    """Counts on a coalescent tree, its calendar, the true ages and the true rate."""
    rng = np.random.default_rng(seed)
    tip_ages = rng.uniform(0, span, num_tips)
    tree = named_tree(*coalescent(tip_ages - tip_ages.min(), size, rng))
    ages, rate = ages_of(tree), per_branch / SITES / tree.lengths[:-1].mean()
    means = rate * SITES * tree.lengths
    means = rng.gamma(means / excess, excess) if excess else means
    lengths = rng.poisson(means) / SITES if noisy else rate * tree.lengths
    calendar = Calendar(ages[:num_tips].copy(), ages[:num_tips].copy(), 2020.0)
    return Counts(tree.with_lengths(lengths), np.full(num_tips, SITES)), calendar, ages, rate
