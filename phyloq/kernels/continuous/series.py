"""Ornstein-Uhlenbeck transitions for any drift S, be it defective, weak or zero.

With L(X) = S X + X S', the transition over a time t is I + change, where change = sum t^n S^n / n!, and the
variance is sum t^n L^(n-1)(D) / n!, both from n = 1. Every branch shares the matrices in these sums, so
a short branch costs O(K^2) a term. A long one is halved until it is short, and then doubled back. No step
divides by the drift, so the Brownian limit is exact.
"""

import math

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels.continuous.lanes import (
    LANES,
    Matrix,
    Vector,
    add_spread,
    copy,
    corner,
    fill,
    multiply,
    splat,
    take,
    transposed,
    view,
)
from phyloq.kernels.jit import inline, subroutine
from phyloq.kernels.simd import largest

MAX_DOUBLINGS = 60
_TERMS = 3 * LANES
_RADIUS = 1.25
"""That many terms are exact to rounding while |S| t is within this."""


@subroutine
def norm_bound(drift: Floats) -> float:
    """An upper bound on the spectral norm."""
    square = by_row = by_column = 0.0
    for i in range(len(drift)):
        row = column = 0.0
        for j in range(len(drift)):
            square += drift[i, j] * drift[i, j]
            row, column = row + abs(drift[i, j]), column + abs(drift[j, i])
        by_row, by_column = max(by_row, row), max(by_column, column)
    return math.sqrt(min(square, by_row * by_column))


@inline
def _num_terms(reach: float) -> int:
    """One more than the value needs, since the derivative for S loses one."""
    count, size = 2, reach
    while size > 1e-16 and count < _TERMS:
        size, count = size * 2 * reach / (count + 1), count + 1
    return count


@inline
def _halvings(reach: float) -> tuple[int, float]:
    count, share = 0, 1.0
    while reach * share > _RADIUS and count < MAX_DOUBLINGS:
        count, share = count + 1, share / 2
    return count, share


@subroutine
def expand_series(drift: Floats, diffusion: Floats, reach: float) -> Floats:
    """One row for each entry of the change, and then of the variance; one column for each power from 1."""
    size = len(drift)
    area = size * size
    terms = np.zeros((2 * area, _TERMS))
    for i in range(size):
        for j in range(size):
            terms[i * size + j, 0], terms[area + i * size + j, 0] = drift[i, j], diffusion[i, j]
    for n in range(1, _num_terms(min(reach, _RADIUS))):
        share = 1 / (n + 1)
        for i in range(size):
            for j in range(size):
                change = variance = 0.0
                for k in range(size):
                    change += drift[i, k] * terms[k * size + j, n - 1]
                    variance += drift[i, k] * terms[area + k * size + j, n - 1]
                terms[i * size + j, n] = share * change
                terms[area + i * size + j, n] += share * variance
                terms[area + j * size + i, n] += share * variance
    return terms


@subroutine
def reverse_expansion(
    for_drift: Floats, for_diffusion: Floats, for_terms: Floats, drift: Floats, terms: Floats, reach: float
) -> None:
    """Add the gradients for S and D. Destroys `for_terms`, whose variances are lower triangles."""
    size = len(drift)
    area = size * size
    for n in range(_num_terms(min(reach, _RADIUS)) - 1, 0, -1):
        share = 1 / (n + 1)
        for i in range(size):
            for j in range(size):
                change = share * for_terms[i * size + j, n]
                variance = share * for_terms[area + max(i, j) * size + min(i, j), n]
                for k in range(size):
                    row = k * size + j
                    for_drift[i, k] += change * terms[row, n - 1] + 2 * variance * terms[area + row, n - 1]
                    for_terms[row, n - 1] += drift[i, k] * change
                    lower = area + max(k, j) * size + min(k, j)
                    for_terms[lower, n - 1] += drift[i, k] * variance * (2.0 if k == j else 1.0)
    for i in range(size):
        for j in range(size):
            for_drift[i, j] += for_terms[i * size + j, 0]
            for_diffusion[i, j] += for_terms[area + max(i, j) * size + min(i, j), 0]


@inline
def _sum_series(terms: Floats, row: int, powers: Matrix, count: int) -> Vector:
    even = odd = splat(0.0)
    for n in range(0, count, 2):
        even += terms[row, n] * powers[0, n]
        odd += terms[row, n + 1] * powers[0, n + 1]
    return even + odd


@subroutine
def series_transition(
    change: Matrix, variance: Matrix, time: Vector, norm: float, terms: Floats, size: int, saved: Matrix
) -> None:
    """The reverse pass needs what this leaves in the workspace `saved`."""
    powers, saved = take(saved, 1, _TERMS)
    doublings, share = _halvings(norm * largest(time))
    count, step = _num_terms(norm * largest(time) * share), time * share
    fill(powers, 0.0, 1, _TERMS)
    powers[0, 0] = step
    for n in range(1, count):
        powers[0, n] = powers[0, n - 1] * step
    for i in range(size):
        for j in range(size):
            change[i, j] = _sum_series(terms, i * size + j, powers, count)
        for j in range(i + 1):
            variance[i, j] = variance[j, i] = _sum_series(terms, (size + i) * size + j, powers, count)
    for _ in range(doublings):
        half, saved = take(saved, size, size)
        moved, saved = take(saved, size, size)
        before = take(saved, size, size)[0]
        copy(half, change, size, size)
        copy(before, variance, size, size)
        for i in range(size):
            for j in range(size):
                change[i, j] *= 2.0
                variance[i, j] *= 2.0
        multiply(change, 1.0, 1.0, half, half, size, size, size)
        add_spread(variance, half, before, moved, size, size)


@inline
def _add_moments(for_terms: Floats, row: int, weights: Matrix, powers: Matrix, count: int) -> None:
    """Here the lanes hold successive powers, and each row of `powers` is one branch."""
    out = view(for_terms, row * _TERMS, 0, LANES)
    for chunk in range((count + LANES - 1) // LANES):
        value = out[0, chunk]
        for lane in range(LANES):
            value += weights[0, 0, lane] * powers[lane, chunk]
        out[0, chunk] = value


@subroutine
def time_gradient(
    for_change: Matrix,
    for_variance: Matrix,
    change: Matrix,
    variance: Matrix,
    drift: Floats,
    diffusion: Floats,
) -> Vector:
    """From d change / dt = S (I + change) and d variance / dt = D + L(variance)."""
    size, result = len(drift), splat(0.0)
    for i in range(size):
        for k in range(size):
            result += for_variance[i, k] * diffusion[i, k]
            if drift[i, k]:
                first, second = for_change[i, k], splat(0.0)
                for j in range(size):
                    first += for_change[i, j] * change[k, j]
                    second += for_variance[i, j] * variance[k, j]
                result += drift[i, k] * (first + 2.0 * second)
    return result


@subroutine
def reverse_series_transition(
    for_terms: Floats,
    for_change: Matrix,
    for_variance: Matrix,
    time: Vector,
    norm: float,
    size: int,
    saved: Matrix,
) -> None:
    """Add the gradients for the terms. Destroys those for the change and the variance."""
    powers, saved = take(saved, 1, _TERMS)
    doublings, share = _halvings(norm * largest(time))
    before, free = take(take(saved, 2 * doublings * size, size)[1], size, size)
    for level in range(doublings - 1, -1, -1):
        half, rest = take(take(saved, 2 * level * size, size)[1], size, size)
        moved = take(rest, size, size)[0]
        copy(before, for_change, size, size)
        multiply(for_change, 1.0, 0.5, before, transposed(half), size, size, size)
        multiply(for_change, 1.0, 0.5, transposed(half), before, size, size, size)
        multiply(for_change, 1.0, 1.0, for_variance, moved, size, size, size)
        copy(before, for_variance, size, size)
        for i in range(size):
            for j in range(size):
                for_change[i, j] *= 2.0
                for_variance[i, j] *= 2.0
        add_spread(for_variance, transposed(half), before, moved, size, size)
    by_branch, count = take(free, LANES, _TERMS // LANES)[0], _num_terms(norm * largest(time) * share)
    for lane in range(LANES):
        for n in range(_TERMS):
            by_branch[lane, n // LANES, n % LANES] = powers[0, n, lane]
    for i in range(size):
        for j in range(size):
            _add_moments(for_terms, i * size + j, corner(for_change, i, j), by_branch, count)
        for j in range(i + 1):
            _add_moments(for_terms, (size + i) * size + j, corner(for_variance, i, j), by_branch, count)
