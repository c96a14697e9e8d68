"""Ornstein-Uhlenbeck transitions for a drift B of 2 x 2 blocks a I + N, with N = [[0, u], [v, 0]].

N squared is d I with d = u v, so every function of a block is p I + q N, and is smooth in d across the
boundary between real and complex eigenvalues. An odd size ends in one scalar block. After Monti, Holbrook,
Glatt-Holtz and Suchard, "Stable Matrix Parametrizations and Structured Adjoints for Ornstein-Uhlenbeck
Processes".

Over a time t the transition is I + change = exp(t B), and the variance is C - exp(t B) C exp(t B)', where
B C + C B' + D = 0.
"""

import math

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels.continuous.lanes import (
    Matrix,
    Vector,
    add_block_products,
    add_spread,
    fill,
    splat,
    take,
    transposed,
)
from phyloq.kernels.jit import inline, kernel, subroutine
from phyloq.kernels.simd import largest

_TERMS = 15
_RADIUS = 0.6
"""That many terms of the exponential series are exact to rounding for eigenvalues within this radius."""


@inline
def _block(drift: Floats, first: int) -> tuple[float, float, float]:
    if first + 1 == len(drift):
        return drift[first, first], 0.0, 0.0
    return drift[first, first], drift[first, first + 1], drift[first + 1, first]


@kernel
def is_damped(drift: Floats, least: float) -> bool:
    """Whether C - E C E' loses no more than a factor 1 / least to rounding, on a tree of height 1."""
    slowest, fastest = math.inf, 1.0
    for first in range(0, len(drift), 2):
        a, u, v = _block(drift, first)
        slowest = min(slowest, -a - math.sqrt(max(u * v, 0.0)))
        fastest = max(fastest, abs(u), abs(v))
        for other in range(0, first, 2):  # Two blocks in resonance.
            b, x, y = _block(drift, other)
            if (a + b) ** 2 + abs(u * v - x * y) < -least * u * v:
                return False
    return slowest > least * fastest


@kernel
def solve_lyapunov(drift: Floats, noise: Floats) -> Floats:
    """C with B C + C B' + noise = 0, for symmetric noise, in O(K^2).

    On each pair of blocks the operator is alpha + P + Q, where P and Q multiply by N from the left and
    the right. Its inverse is (alpha + P - Q)(beta - 2 alpha P) / (beta^2 - 4 alpha^2 P^2).
    """
    size = len(drift)
    result = np.empty((size, size))
    for i in range(0, size, 2):
        a, u, v = _block(drift, i)
        below = min(i + 1, size - 1)
        for j in range(0, i + 1, 2):
            b, x, y = _block(drift, j)
            right = min(j + 1, size - 1)
            alpha = a + b
            p, q, r, s = noise[i, j], noise[i, right], noise[below, j], noise[below, right]
            p, q, r, s = (
                alpha * p + u * r - x * q,
                alpha * q + u * s - y * p,
                alpha * r + v * p - x * s,
                alpha * s + v * q - y * r,
            )
            beta = alpha * alpha + (u * v - x * y if i != j else 0.0)
            scale = -1 / (beta * beta - 4 * alpha * alpha * u * v)
            same, cross = beta * scale, -2 * alpha * scale
            result[i, j] = result[j, i] = same * p + cross * u * r
            result[i, right] = result[right, i] = same * q + cross * u * s
            result[below, j] = result[j, below] = same * r + cross * v * p
            result[below, right] = result[right, below] = same * s + cross * v * q
    return result


@subroutine
def expand_blocks(drift: Floats) -> Floats:
    """For each block, three rows: p, q and dq/dd of its n-th power over n!, for n from 1."""
    terms = np.empty((3 * ((len(drift) + 1) // 2), _TERMS))
    for row in range(0, len(terms), 3):
        a, u, v = _block(drift, row // 3 * 2)
        p, q, dp, dq = 1.0, 0.0, 0.0, 0.0
        for n in range(_TERMS):
            share = 1 / (n + 1)
            dp, dq = share * (a * dp + q + u * v * dq), share * (dp + a * dq)
            p, q = share * (a * p + u * v * q), share * (p + a * q)
            terms[row, n], terms[row + 1, n], terms[row + 2, n] = p, q, dq
    return terms


@subroutine
def exponentiate_blocks(change: Matrix, time: Vector, drift: Floats, terms: Floats, saved: Matrix) -> None:
    """exp(t B) - I = f I + g N on each block, by a series and doubling. Saves g and dg/dd."""
    size, longest = len(drift), largest(time)
    for first in range(0, size, 2):
        a, u, v = _block(drift, first)
        row, d = first // 2 * 3, u * v
        reach, step, doublings = (abs(a) + math.sqrt(abs(d))) * longest, time, 0
        while reach > _RADIUS and doublings < 100:
            reach, step, doublings = reach / 2, step * 0.5, doublings + 1
        f = g = h = splat(0.0)
        for n in range(_TERMS - 1, -1, -1):
            f, g, h = f * step + terms[row, n], g * step + terms[row + 1, n], h * step + terms[row + 2, n]
        f, g, h = f * step, g * step, h * step
        for _ in range(doublings):
            twice, square = 2.0 + 2.0 * f, g * g
            f, g, h = f * (2.0 + f) + d * square, g * twice, h * twice + step * square
            step = step * 2.0
        change[first, first] = f
        if first + 1 < size:
            change[first + 1, first + 1], change[first, first + 1], change[first + 1, first] = f, u * g, v * g
            saved[0, first], saved[0, first + 1] = g, h


@subroutine
def reverse_exponential(
    for_drift: Matrix, for_change: Matrix, change: Matrix, time: Vector, drift: Floats, saved: Matrix
) -> Vector:
    """Add the gradients for each block's a (at its first corner), u and v. Gives the one for the time."""
    size, for_time = len(drift), splat(0.0)
    for i in range(0, size, 2):
        a, u, v = _block(drift, i)
        diagonal = 1.0 + change[i, i]
        for_a = for_change[i, i] * diagonal
        if i + 1 < size:
            g, h = saved[0, i], saved[0, i + 1]
            for_f = for_change[i, i] + for_change[i + 1, i + 1]
            for_g = u * for_change[i, i + 1] + v * for_change[i + 1, i]
            for_a, for_d = for_f * diagonal + for_g * g, 0.5 * time * g * for_f + for_g * h
            for_drift[i, i + 1] += g * for_change[i, i + 1] + v * for_d
            for_drift[i + 1, i] += g * for_change[i + 1, i] + u * for_d
            for_time += u * v * g * for_f + diagonal * for_g
        for_drift[i, i] += time * for_a
        for_time += a * for_a
    return for_time


@subroutine
def block_transition(
    change: Matrix,
    variance: Matrix,
    time: Vector,
    drift: Floats,
    terms: Floats,
    negated: Matrix,
    saved: Matrix,
) -> None:
    """`negated` is -C. The reverse pass needs what this leaves in the workspace `saved`."""
    size = len(drift)
    moved, saved = take(saved, size, size)
    exponentiate_blocks(change, time, drift, terms, saved)
    fill(variance, 0.0, size, size)
    add_spread(variance, change, negated, moved, size, min(size, 2))


@subroutine
def reverse_block_transition(
    for_drift: Matrix,
    for_negated: Matrix,
    for_change: Matrix,
    for_variance: Matrix,
    change: Matrix,
    time: Vector,
    drift: Floats,
    saved: Matrix,
) -> Vector:
    """Add the gradients for B, with C held fixed, and for -C. Gives the one for the time."""
    size = len(drift)
    moved, saved = take(saved, size, size)
    add_block_products(for_change, 2.0, for_variance, moved, size, min(size, 2))
    add_spread(for_negated, transposed(change), for_variance, moved, size, min(size, 2))
    return reverse_exponential(for_drift, for_change, change, time, drift, saved)
