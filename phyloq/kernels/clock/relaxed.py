"""A branch's substitutions b as a gamma variable with mean `expected` and variance `expected * dispersion`.

The alignment's likelihood for one branch is near b^changes exp(-sites b), so given the data b is near a gamma
with shape a = expected / dispersion + changes and rate 1 / dispersion + sites. Both kernels lean on that.

If `left` is not negative, the alignment sees only the sum of that branch and `right`. A sum of gammas is
gamma, so the two are treated as one, which is then shared out in proportion to their expectations.

Each kernel returns a log-density term and a table with one column for each node and the rows named here.
"""

import math

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels.elementary import digamma
from phyloq.kernels.jit import inline, kernel

LENGTH, LENGTH_BY_EXPECTED, LENGTH_BY_DISPERSION, LENGTH_BY_SCORE = 0, 1, 2, 3
TERM_BY_EXPECTED, TERM_BY_DISPERSION, TERM_BY_SCORE = 4, 5, 6


@inline
def _share_out(table: Floats, expected: Floats, left: int, right: int) -> None:
    if left >= 0:
        total = expected[left] + expected[right]
        table[LENGTH, right] = table[LENGTH, left] * (expected[right] / total if total > 0 else 0.5)
        table[LENGTH, left] = max(table[LENGTH, left] - table[LENGTH, right], 0.0)
        table[LENGTH_BY_EXPECTED, right] = table[LENGTH_BY_EXPECTED, left]
        table[TERM_BY_EXPECTED, right] = table[TERM_BY_EXPECTED, left]


@kernel
def integrate_lengths(
    expected: Floats, dispersion: float, changes: Floats, sites: Floats, left: int, right: int
) -> tuple[float, Floats]:
    """Lengths m and a term c such that log L(m) + c is the log of the likelihood's mean over the gammas.

    That is exact where L is b^changes exp(-sites b) times any function linear in each b.
    """
    table, term = np.zeros((7, len(expected))), 0.0
    for node in range(len(expected) - 1):
        if node == right:
            continue
        shape = (expected[node] + (expected[right] if node == left else 0.0)) / dispersion
        count, exposure = changes[node], sites[node] * dispersion
        scale, decay = dispersion / (1 + exposure), math.log1p(exposure)
        length = (shape + count) * scale
        term += sites[node] * length - shape * decay
        by_shape = sites[node] * scale - decay
        if count > 0:
            term += math.lgamma(shape + count) - math.lgamma(shape) - count * math.log(shape + count)
            by_shape += digamma(shape + count) - digamma(shape) - count / (shape + count)
        table[LENGTH, node] = length
        table[LENGTH_BY_EXPECTED, node] = 1 / (1 + exposure)
        table[LENGTH_BY_DISPERSION, node] = (count - shape * exposure) / (1 + exposure) ** 2
        table[TERM_BY_EXPECTED, node] = by_shape / dispersion
        table[TERM_BY_DISPERSION, node] = (
            sites[node] * table[LENGTH_BY_DISPERSION, node] - by_shape * shape / dispersion
        )
    _share_out(table, expected, left, right)
    return term, table


@kernel
def standardised_lengths(
    scores: Floats, expected: Floats, dispersion: float, changes: Floats, sites: Floats, left: int, right: int
) -> tuple[float, Floats]:
    """Lengths from scores whose posterior hardly depends on the other parameters, and the scores' log prior.

    With u = 1 - exp(-exp(score)) and E = -log(1 - u^(1 + 1/a)), b = (1 + a) E^(1/sqrt(1 + a)) / rate.
    That follows the gamma's quantiles from shapes near 0 to large ones. The Jacobian makes it exact.
    """
    table, term, log_dispersion = np.zeros((7, len(expected))), 0.0, math.log(dispersion)
    index = 0
    for node in range(len(expected) - 1):
        if node == right:
            continue
        score = scores[index]
        index += 1
        shape = (expected[node] + (expected[right] if node == left else 0.0)) / dispersion
        a, rate = shape + changes[node], 1 / dispersion + sites[node]
        exponent, power, x = 1 + 1 / a, 1 / math.sqrt(1 + a), math.exp(score)
        log_u = -_minus_log_complement(-x)
        log_y = exponent * log_u
        e = _minus_log_complement(log_y)
        log_e = log_y if log_y < -36 else math.log(e)
        log_e_slope, log_u_slope = math.exp(log_y - log_e + e), math.exp(score - x - log_u)
        log_length = math.log((1 + a) / rate) + power * log_e
        length = math.exp(log_length)
        term += shape * (log_length - log_dispersion) - length / dispersion - math.lgamma(shape)
        term += math.log(power * exponent) + (log_y - log_e) + e + score - x - log_u

        log_y_by_a, log_y_by_score = -log_u / (a * a), exponent * log_u_slope
        log_by_score = power * log_e_slope * log_y_by_score
        log_by_a = (1 - 0.5 * power * log_e) / (1 + a) + power * log_e_slope * log_y_by_a
        log_by_dispersion = (1 / (rate * dispersion) - log_by_a * shape) / dispersion
        by_log_length, by_log_y = shape - length / dispersion, 1 + log_e_slope * (e - 1)
        by_shape = log_length - log_dispersion - digamma(shape)
        by_shape += by_log_y * log_y_by_a - (0.5 + 1 / a) / (1 + a)
        table[LENGTH, node] = length
        table[LENGTH_BY_EXPECTED, node] = length * log_by_a / dispersion
        table[LENGTH_BY_DISPERSION, node] = length * log_by_dispersion
        table[LENGTH_BY_SCORE, node] = length * log_by_score
        table[TERM_BY_EXPECTED, node] = (by_shape + by_log_length * log_by_a) / dispersion
        table[TERM_BY_DISPERSION, node] = (
            by_log_length * (log_by_dispersion - 1 / dispersion) - by_shape * shape / dispersion
        )
        table[TERM_BY_SCORE, node] = (
            by_log_length * log_by_score + by_log_y * log_y_by_score + 1 - x - log_u_slope
        )
    _share_out(table, expected, left, right)
    return term, table


@inline
def _minus_log_complement(log_value: float) -> float:
    """-log(1 - exp(log_value)), with all its digits at both ends."""
    return -math.log(-math.expm1(log_value)) if log_value > -0.7 else -math.log1p(-math.exp(log_value))
