"""Free rate classes chosen afresh from a grid of all the rates that the tree can tell apart.

A climb moves a class only a little way. It can end with two classes on one group of sites and one class on
two groups, or with a class so fast that its rate has no slope. Given the branch lengths, though, the best
mixture over a whole grid is a concave problem, and merging its classes leaves a start that has neither fault.
"""

from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.models.sequence.partition import PartitionLikelihood

STEP = 1.6
"""The ratio of neighbouring rates."""
FEWEST_CHANGES = 0.01
"""At the lowest rate, at a site in the whole tree."""
MOST_CHANGES = 4.0
"""At the highest rate, at a site on a branch of mean length."""
FIRST_ROUNDS, LATER_ROUNDS = 30, 3


class Regrouped(NamedTuple):
    values: Values
    factor: float
    """On the branch lengths."""


def regroup(partition: PartitionLikelihood, values: Values, lengths: Floats) -> Regrouped:
    """The partition's new classes; or none, if it has no free ones or they would be those that it has."""
    site_rates = partition.rates
    names = site_rates.rate_name, site_rates.weight_name
    if not lengths.any() or not set(names) <= {each.name for each in site_rates.parameters if not each.fixed}:
        return Regrouped({}, 1.0)
    lowest, highest = FEWEST_CHANGES / lengths.sum(), MOST_CHANGES / lengths.mean()
    grid = np.geomspace(
        lowest, highest, max(round(np.log(highest / lowest) / np.log(STEP)), site_rates.count)
    )
    one_rate = values | dict.fromkeys(names, np.full(site_rates.count, 1 / site_rates.count))
    logs, variable = np.empty((len(grid), len(partition.sites.patterns))), np.zeros(len(grid))
    for index, rate in enumerate(grid):
        partition.evaluate(one_rate, lengths * rate, False, partition.threads)
        if partition.sites.model.variable_only:
            variable[index] = partition.unseen_columns(one_rate, lengths * rate)[0]
        logs[index] = partition.pruner.pattern_log_likelihoods() - variable[index]
    if not np.isfinite(peaks := logs.max(axis=0)).all():
        return Regrouped({}, 1.0)
    table = np.exp((logs - peaks).clip(-300))
    kept, weights = _best_mixture(table, partition.sites.patterns.weights, site_rates.count)
    rates, weights = grid[kept], weights / np.exp(variable[kept])
    old = np.sort(values[names[0]] / (values[names[0]] @ values[names[1]]))
    if np.abs(np.log(rates / old.clip(lowest))).max() < np.log(STEP):
        return Regrouped({}, 1.0)
    weights /= weights.sum()
    return Regrouped({names[0]: rates / rates.sum(), names[1]: weights}, float(rates @ weights))


def _best_mixture(table: Floats, counts: Floats, num_classes: int) -> tuple[np.ndarray, Floats]:
    """Rows of table[rate, pattern] and their weights, by EM and by merging the neighbours that lose least."""
    kept, weights, rounds = np.arange(len(table)), np.full(len(table), 1 / len(table)), FIRST_ROUNDS
    while True:
        for _ in range(rounds):
            weights = (weights * (table @ (counts / (weights @ table))) / counts.sum()).clip(1e-6)
        if len(kept) == num_classes:
            return kept, weights
        mixed, steps = weights @ table, np.diff(table, axis=0)
        upward = np.log((mixed + weights[:-1, None] * steps).clip(1e-300)) @ counts
        downward = np.log((mixed - weights[1:, None] * steps).clip(1e-300)) @ counts
        if upward.max() > downward.max():
            dropped = upward.argmax()
            weights[dropped + 1] += weights[dropped]
        else:
            dropped = downward.argmax() + 1
            weights[dropped - 1] += weights[dropped]
        kept, weights, table = (np.delete(each, dropped, axis=0) for each in (kept, weights, table))
        rounds = LATER_ROUNDS
