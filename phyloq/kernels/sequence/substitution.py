"""Reversible rate matrices and discrete gamma rates, with their derivatives."""

import math

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.elementary import digamma
from phyloq.kernels.jit import kernel, subroutine


@kernel
def reversible_matrix(exchange: Floats, group: Ints, frequencies: Floats, q: Floats) -> float:
    """Fill q[i, j] with exchange[group[i, j]] frequencies[j] over the mean rate; return that rate."""
    size, mean_rate = len(frequencies), 0.0
    for i in range(size):
        q[i, i] = 0.0
        for j in range(size):
            if i != j:
                q[i, j] = exchange[group[i, j]] * frequencies[j]
                q[i, i] -= q[i, j]
        mean_rate -= frequencies[i] * q[i, i]
    for i in range(size):
        for j in range(size):
            q[i, j] /= max(mean_rate, 1e-300)
    return max(mean_rate, 1e-300)


@kernel
def reversible_pull_back(
    exchange: Floats,
    group: Ints,
    frequencies: Floats,
    q: Floats,
    mean_rate: float,
    for_q: Floats,
    for_exchange: Floats,
    for_frequencies: Floats,
) -> None:
    """Add the gradients for the exchange rates and the frequencies."""
    size, for_scale = len(frequencies), 0.0
    for i in range(size):
        for j in range(size):
            for_scale += for_q[i, j] * q[i, j]
    for i in range(size):
        for_frequencies[i] += for_scale * q[i, i]
        for j in range(size):
            if i != j:
                for_entry = (for_q[i, j] - for_q[i, i] - for_scale * frequencies[i]) / mean_rate
                for_exchange[group[i, j]] += for_entry * frequencies[j]
                for_frequencies[j] += for_entry * exchange[group[i, j]]


@subroutine
def _gamma_series(a: float, x: float) -> tuple[float, float, float]:
    """T, the sum over n >= 1 of x^n / ((a + 1) ... (a + n)), and its derivatives in a and in log x."""
    term, harmonic, series, by_a, by_log = 1.0, 0.0, 0.0, 0.0, 0.0
    for n in range(1, 100_000):
        inverse = 1 / (a + n)
        term, harmonic = term * x * inverse, harmonic + inverse
        series, by_a, by_log = series + term, by_a - term * harmonic, by_log + term * n
        if not term > 1e-17 * series:
            break
    return series, by_a, by_log


@kernel
def gamma_rates(shape: float, count: int, rates: Floats, slopes: Floats) -> None:
    """The mean rates of `count` equal gamma classes (Yang 1994), and their derivatives in the shape.

    The gamma distribution function is P(a, x) = x^a exp(-x) (1 + T) / Gamma(a + 1), and the share of the
    mean that lies below x is P(a + 1, x) = P(a, x) T / (1 + T).
    """
    a = min(max(shape, 1e-8), 1e7)
    log_gamma, psi, below, below_slope = math.lgamma(a + 1), digamma(a + 1), 0.0, 0.0
    for k in range(count):
        share, slope, p = 1.0, 0.0, (k + 1) / count
        if k + 1 < count:
            # log P is concave in log x, so Newton's method closes in from below.
            log_x = math.log(a) if a > 1 else (math.log(p) + log_gamma) / a
            for _ in range(100):
                x = math.exp(log_x)
                series, by_a, by_log = _gamma_series(a, x)
                step = (math.log(p) - (a * log_x - x - log_gamma + math.log1p(series))) * (1 + series) / a
                if not abs(step) > 4e-15 * max(abs(log_x), 1 / a, 1.0) * max(math.sqrt(a), 1.0):
                    break
                log_x += step
            log_x_slope = -((log_x - psi) * (1 + series) + by_a) / a
            share, slope = p * series / (1 + series), p * (by_a + by_log * log_x_slope) / (1 + series) ** 2
        rates[k], slopes[k] = max(count * (share - below), 1e-30), count * (slope - below_slope)
        below, below_slope = share, slope
