"""Prior densities of natural values.

`arguments` has a column for each element. Its rows are up to three arguments of the distribution, the log
of its normalising constant, and the ends of its support.
"""

import math

from phyloq.core.arrays import Floats
from phyloq.kernels.jit import kernel

FLAT, NORMAL, LOGNORMAL, GAMMA, INVERSE_GAMMA, BETA, STUDENT, LAPLACE, GAMMA_DIRICHLET, LKJ = range(10)
CONSTANT, LOWER, UPPER = 3, 4, 5


@kernel
def add_prior(kind: int, start: int, stop: int, value: Floats, arguments: Floats, gradient: Floats) -> float:
    """The log-density of value[start:stop]. Its gradient is added to `gradient`."""
    total = 0.0
    for i in range(start, stop):
        x, first, second = value[i], arguments[0, i], arguments[1, i]
        if not arguments[LOWER, i] <= x <= arguments[UPPER, i]:
            return -math.inf
        total += arguments[CONSTANT, i]
        if kind in (GAMMA, GAMMA_DIRICHLET, BETA) and first != 1:
            total += (first - 1) * math.log(x)
            gradient[i] += (first - 1) / x
        if kind == GAMMA:
            total -= second * x
            gradient[i] -= second
        elif kind == NORMAL:
            z = (x - first) / second
            total -= 0.5 * z * z
            gradient[i] -= z / second
        elif kind == LOGNORMAL:
            z = (math.log(x) - first) / second
            total -= 0.5 * z * z + math.log(x)
            gradient[i] -= (z / second + 1) / x
        elif kind == INVERSE_GAMMA:
            total -= (first + 1) * math.log(x) + second / x
            gradient[i] += (second / x - first - 1) / x
        elif kind == BETA and second != 1:
            total += (second - 1) * math.log1p(-x)
            gradient[i] -= (second - 1) / (1 - x)
        elif kind == STUDENT:
            z, degrees = (x - first) / second, arguments[2, i]
            total -= 0.5 * (degrees + 1) * math.log1p(z * z / degrees)
            gradient[i] -= (degrees + 1) * z / (second * (degrees + z * z))
        elif kind == LAPLACE:
            total -= abs(x - first) / second
            gradient[i] -= math.copysign(1 / second, x - first)
    if (
        kind == GAMMA_DIRICHLET
    ):  # Rannala, Zhu and Yang (2012): concentrations, then the total's rate and shape.
        length, power, rate = 0.0, arguments[2, start], arguments[1, start]
        for i in range(start, stop):
            length += value[i]
            power -= arguments[0, i]
        total += power * math.log(length) - rate * length
        for i in range(start, stop):
            gradient[i] += power / length - rate
    return total
