"""Functions that `math` lacks: digamma, and logarithms and exponentials of explicit vectors."""

import math
from typing import Any

from phyloq.kernels.jit import inline, subroutine
from phyloq.kernels.simd import exponent, maximum, nearest_whole, polynomial, power_of_two

LOG_2 = math.log(2)
_ATANH = tuple(2 / (2 * term + 1) for term in range(10))
_EXPM1 = tuple(1 / math.factorial(term + 1) for term in range(14))


@inline
def split_log(x: Any) -> tuple[Any, Any]:
    """For positive x, return (r, n) with log(x) = r + n log(2), n whole and r small."""
    power = exponent(x * math.sqrt(2))
    mantissa = x * power_of_two(0.0 - power)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    return z * polynomial(z * z, _ATANH), power


@inline
def expm1(x: Any) -> Any:
    """exp(x) - 1 for x <= 0."""
    x = maximum(x, -750.0)
    power = nearest_whole(x * (1 / LOG_2))
    rest, scale = x - power * LOG_2, power_of_two(power)
    return scale * (rest * polynomial(rest, _EXPM1)) + (scale - 1.0)


@subroutine
def digamma(x: float) -> float:
    shift = 0.0
    while x < 12:
        shift, x = shift - 1 / x, x + 1
    y = 1 / (x * x)
    return (
        shift + math.log(x) - 0.5 / x - y * (1 / 12 - y * (1 / 120 - y * (1 / 252 - y * (1 / 240 - y / 132))))
    )
