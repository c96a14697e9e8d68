"""The arithmetic of counting jumps."""

import math
from functools import cache

import numpy as np

from phyloq.core.arrays import Floats


def powers_of(matrix: Floats, count: int) -> Floats:
    """The first `count` powers, starting with the identity."""
    powers = np.empty((count, *matrix.shape))
    powers[0], done = np.eye(len(matrix)), 1
    while done < count:
        more = min(done, count - done)
        np.matmul(powers[:more], powers[done - 1] @ matrix, out=powers[done : done + more])
        done += more
    return powers


def powers_pull_back(powers: Floats, for_powers: Floats) -> Floats:
    """The gradient for the matrix, given at least its first two powers. It overwrites `for_powers`."""
    for n in range(len(powers) - 1, 1, -1):
        for_powers[n - 1] += powers[1].T @ for_powers[n]
    return np.tensordot(for_powers[1:], powers[:-1], ((0, 2), (0, 2)))


@cache
def _log_factorials(bits: int) -> Floats:
    return np.array([math.lgamma(n + 1) for n in range(1 << bits)])


def log_poisson(counts: np.ndarray, means: Floats) -> Floats:
    """Where the mean is 0, any other count is merely very improbable."""
    factorials = _log_factorials(int(counts.max(initial=0)).bit_length())
    return counts * np.where(means > 0, np.log(means.clip(1e-300)), -1e12) - means - factorials[counts]


def most_events(mean: float) -> int:
    """A Poisson count reaches this with a probability below 1e-15."""
    return int(mean + 9 * math.sqrt(mean)) + 12


def normalised(logits: Floats) -> Floats:
    """Each row's probabilities."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)
