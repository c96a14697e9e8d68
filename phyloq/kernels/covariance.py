"""Covariance matrices from log variances and partial correlations (Lewandowski, Kurowicka and Joe 2009).

The first K coordinates are log variances. The rest are atanh of the partial correlations, row by row below
the diagonal. Matrices are flat.
"""

import math

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels.jit import kernel, subroutine


@subroutine
def _factor(x: Floats, side: int) -> Floats:
    """The lower Cholesky factor."""
    factor, k = np.zeros((side, side)), side
    for i in range(side):
        remaining = math.exp(0.5 * x[i])
        for j in range(i):
            factor[i, j] = remaining * math.tanh(x[k])
            remaining /= math.cosh(x[k])
            k += 1
        factor[i, i] = remaining
    return factor


@kernel
def covariance(x: Floats, value: Floats) -> None:
    side = round(math.sqrt(len(value)))
    factor = _factor(x, side)
    for i in range(side):
        for j in range(i + 1):
            total = 0.0
            for k in range(j + 1):
                total += factor[i, k] * factor[j, k]
            value[i * side + j] = value[j * side + i] = total


@kernel
def pull_back_covariance(x: Floats, gradient: Floats, result: Floats) -> None:
    side = round(math.sqrt(len(gradient)))
    factor = _factor(x, side)
    for i in range(side):
        later = 0.0  # The derivative for the log of a factor on the row's entries after column j.
        for j in range(i, -1, -1):
            entry = 0.0
            for m in range(j, side):
                entry += (gradient[i * side + m] + gradient[m * side + i]) * factor[m, j]
            if j < i:
                k = side + i * (i - 1) // 2 + j
                remaining = 0.0
                for m in range(j + 1, i + 1):
                    remaining += factor[i, m] ** 2
                result[k] = entry * math.sqrt(remaining) / math.cosh(x[k]) - later * math.tanh(x[k])
            later += entry * factor[i, j]
        result[i] = 0.5 * later


@subroutine
def log_lkj(x: Floats, side: int, concentration: float, shape: Floats, rate: Floats, result: Floats) -> float:
    """The density of the coordinates under LKJ correlations and gamma variances. Adds its gradient.

    The partial correlations are independent, each a symmetric beta on (-1, 1).
    """
    total, k = 0.0, side
    for i in range(side):
        scaled = rate[i] * math.exp(x[i])
        total += shape[i] * (x[i] + math.log(rate[i])) - scaled - math.lgamma(shape[i])
        result[i] += shape[i] - scaled
        for j in range(i):
            power = concentration + 0.5 * (side - 2 - j)
            total += math.lgamma(power + 0.5) - math.lgamma(power) - 0.5 * math.log(math.pi)
            total -= 2 * power * math.log(math.cosh(x[k]))
            result[k] -= 2 * power * math.tanh(x[k])
            k += 1
    return total
