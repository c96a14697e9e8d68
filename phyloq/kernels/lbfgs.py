"""The two-loop recursion of L-BFGS (Nocedal 1980), on the coordinates that no bound holds."""

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels.jit import kernel, summing_kernel


@summing_kernel
def ascent_direction(
    x: Floats,
    gradient: Floats,
    lower: Floats,
    upper: Floats,
    variance: Floats,
    steps: Floats,
    changes: Floats,
    num_pairs: int,
) -> tuple[Floats, float]:
    """Return a direction and the slope along it. Pair k is row k % memory, scaled so that s'y = 1."""
    memory, size = steps.shape
    free, direction, weights = np.empty(size), np.empty(size), np.empty(memory)
    for i in range(size):
        held = (x[i] <= lower[i] and gradient[i] < 0) or (x[i] >= upper[i] and gradient[i] > 0)
        free[i] = 0.0 if held else 1.0
        direction[i] = free[i] * gradient[i]
    oldest = max(num_pairs - memory, 0)
    for pair in range(num_pairs - 1, oldest - 1, -1):
        row, total = pair % memory, 0.0
        for i in range(size):
            total += steps[row, i] * direction[i]
        weights[row] = total
        for i in range(size):
            direction[i] -= total * changes[row, i]
    curvature = 1.0
    if num_pairs:
        row, curvature = (num_pairs - 1) % memory, 0.0
        for i in range(size):
            curvature += changes[row, i] ** 2 * variance[i]
    for i in range(size):
        direction[i] *= variance[i] / curvature
    for pair in range(oldest, num_pairs):
        row, total = pair % memory, 0.0
        for i in range(size):
            total += changes[row, i] * direction[i]
        total = weights[row] - total
        for i in range(size):
            direction[i] += total * steps[row, i]
    slope = 0.0
    for i in range(size):
        direction[i] *= free[i]
        slope += direction[i] * gradient[i]
    return direction, slope


@kernel
def remember(
    x: Floats,
    new_x: Floats,
    gradient: Floats,
    new_gradient: Floats,
    lower: Floats,
    upper: Floats,
    variance: Floats,
    steps: Floats,
    changes: Floats,
    num_pairs: int,
) -> int:
    """Store a step and its change of gradient if they show a peak's curvature; return the new count."""
    product = 0.0
    for i in range(len(x)):
        product += (new_x[i] - x[i]) * (gradient[i] - new_gradient[i])
    if not product > 1e-200:
        return num_pairs
    row, scale = num_pairs % len(steps), product**-0.5
    for i in range(len(x)):
        held = new_x[i] == x[i] and (x[i] <= lower[i] or x[i] >= upper[i])
        steps[row, i] = (new_x[i] - x[i]) * scale
        changes[row, i] = 0.0 if held else (gradient[i] - new_gradient[i]) * scale
    # Learn each coordinate's scale from the diagonal of the BFGS update (Gilbert and Lemarechal 1989).
    along_change = along_step = 0.0
    for i in range(len(x)):
        along_change += changes[row, i] ** 2 * variance[i]
        along_step += steps[row, i] ** 2 / variance[i]
    for i in range(len(x)):
        kept = max(1 - steps[row, i] ** 2 / (variance[i] * along_step), 0.1)
        variance[i] = 1 / (along_change * kept / variance[i] + changes[row, i] ** 2)
    return num_pairs + 1
