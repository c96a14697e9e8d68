"""Limited-memory BFGS inside a box."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels.lbfgs import ascent_direction, remember

Function = Callable[[Floats], tuple[float, Floats]]

MEMORY, SMALL_MEMORY, SMALL = 20, 60, 300
"""Pairs to keep; and for problems of up to SMALL coordinates, where more cost little."""
WINDOW = 5


@dataclass(frozen=True)
class Peak:
    x: Floats
    value: float
    converged: bool
    num_evaluations: int


def climb(
    function: Function,
    x: Floats,
    lower: Floats,
    upper: Floats,
    information: Floats,
    tolerance: float = 1e-4,
    max_iterations: int = 10_000,
) -> Peak:
    """Maximise a function, given a rough guess at the diagonal of its negated Hessian.

    It has converged when the last few iterations together gained less than `tolerance`, and the gradient
    predicts no more than that from the next.
    """
    x = x.clip(lower, upper)
    value, gradient = function(x)
    if not np.isfinite(value):
        return Peak(x, -np.inf, False, 1)
    steps, changes = np.empty((2, SMALL_MEMORY if len(x) <= SMALL else MEMORY, len(x)))
    variance, history, num_pairs, num_evaluations = 1 / information, [value], 0, 1
    for _ in range(max_iterations):
        direction, slope = ascent_direction(x, gradient, lower, upper, variance, steps, changes, num_pairs)
        stalled = len(history) > WINDOW and value - history[-1 - WINDOW] < tolerance
        if slope < (tolerance if stalled else 1e-6 * tolerance):
            return Peak(x, value, True, num_evaluations)
        # Without curvature to go by, move no coordinate further than a few standard errors.
        size = 1.0 if num_pairs else min(1.0, 2 / float(np.abs(direction * information**0.5).max()))
        point, count = _search_line(function, x, value, gradient, direction, slope, size, lower, upper)
        num_evaluations += count
        if point is None:
            if not num_pairs:  # Rounding hides any further gain.
                return Peak(x, value, slope < 100 * tolerance, num_evaluations)
            variance, num_pairs = 1 / information, 0
            continue
        num_pairs = remember(
            x, point[0], gradient, point[2], lower, upper, variance, steps, changes, num_pairs
        )
        x, value, gradient = point
        history.append(value)
    return Peak(x, value, False, num_evaluations)


def _search_line(
    function: Function,
    x: Floats,
    value: float,
    gradient: Floats,
    direction: Floats,
    slope: float,
    size: float,
    lower: Floats,
    upper: Floats,
) -> tuple[tuple[Floats, float, Floats] | None, int]:
    """Find a point on the projected ray that meets the weak Wolfe conditions, or failing that gains."""
    best, too_long = None, False
    for count in range(1, 31):
        trial = np.minimum(np.maximum(x + size * direction, lower), upper)
        trial_value, trial_gradient = function(trial)
        step = trial - x
        expected, remaining = float(gradient @ step), float(trial_gradient @ step)
        gained = trial_value > (best[1] if best else value + 1e-4 * max(expected, 0))
        if gained and np.isfinite(trial_value + remaining):
            best = trial, trial_value, trial_gradient
            if too_long or remaining < 0.9 * expected:
                return best, count
            size *= 4
        elif best or size * slope < 1e-15 * abs(value):
            return best, count
        else:
            too_long, shortfall = True, expected - (trial_value - value)
            size *= min(max(0.5 * expected / shortfall, 0.1), 0.5) if 0 < shortfall < np.inf else 0.1
    return best, count
