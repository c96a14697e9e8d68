"""A normal vector as a function of white noise and of the diagonal of its precision matrix."""

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels.jit import summing_kernel


@summing_kernel
def colour(
    information: Floats,
    pull: Floats,
    precisions: Floats,
    white: Floats,
    factor: Floats,
    mean: Floats,
    out: Floats,
) -> None:
    """With information + diag(precisions) = C C': factor = W = C^-1, mean = W'W pull, out = mean + W' white.

    `factor` must come in as zeros.
    """
    size = len(pull)
    lower = np.empty((size, size))
    mean.fill(0.0)
    out.fill(0.0)
    for i in range(size):
        for j in range(i + 1):
            entry = information[i, j] + (precisions[i] if i == j else 0.0)
            for k in range(j):
                entry -= lower[i, k] * lower[j, k]
            lower[i, j] = np.sqrt(entry) if i == j else entry * factor[j, j]
        factor[i, i] = 1 / lower[i, i]
        for k in range(i):
            weight = lower[i, k] * factor[i, i]
            for j in range(k + 1):
                factor[i, j] -= weight * factor[k, j]
        centre = 0.0
        for j in range(i + 1):
            centre += factor[i, j] * pull[j]
        for j in range(i + 1):
            mean[j] += factor[i, j] * centre
            out[j] += factor[i, j] * (centre + white[i])


@summing_kernel
def colour_back(
    factor: Floats, mean: Floats, white: Floats, gradient: Floats, for_white: Floats, for_precisions: Floats
) -> None:
    """Turn a gradient for `colour`'s `out` into gradients for `white` and `precisions`.

    A change dA in the precision changes W by -T W, where T is the lower triangle of W dA W' with half its
    diagonal.
    """
    size = len(mean)
    running = np.zeros(size)
    for_precisions.fill(0.0)
    for i in range(size):
        slope = 0.0
        for j in range(i + 1):
            slope += factor[i, j] * gradient[j]
        for_white[i] = slope
        for j in range(i + 1):
            term = factor[i, j] * slope
            for_precisions[j] -= term * mean[j] + white[i] * factor[i, j] * (running[j] + 0.5 * term)
            running[j] += term
