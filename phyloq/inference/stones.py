"""The marginal likelihood, by stepping stones from the posterior down to the prior (Xie et al. 2011).

Each stone is the prior times the likelihood to a power. The ratio of two neighbours' normalising constants
is estimated from the draws on both, through the density halfway between them.
"""

import math
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.inference.diagnostics import effective_size


class Stone(NamedTuple):
    power: float
    log_likelihoods: Floats
    """[chain, draw]"""


def next_power(stone: Stone) -> float:
    """A lower power whose draws will overlap this one's, and at last 0."""
    spread = stone.log_likelihoods.std()
    if stone.power * spread < 0.3:
        return 0.0
    return stone.power * math.exp(-min(1 / (stone.power * spread), 1.0))


def marginal_likelihood(stones: list[Stone]) -> tuple[float, float]:
    """Its logarithm and the standard error of that, from stones that fall in power from 1 to 0."""
    total = variance = 0.0
    for index, (power, log_likelihoods) in enumerate(stones):
        influence = np.zeros(log_likelihoods.shape)
        for neighbour in stones[max(index - 1, 0) : index + 2]:
            if neighbour.power != power:
                log_weights = (neighbour.power - power) / 2 * log_likelihoods
                weights, sign = np.exp(log_weights - log_weights.max()), 1 if neighbour.power > power else -1
                total += sign * (log_weights.max() + math.log(weights.mean()))
                influence += sign * weights / weights.mean()
        variance += influence.var() / effective_size(influence[None])[0]
    return float(total), math.sqrt(variance)
