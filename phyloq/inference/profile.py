"""One end of a profile interval: the highest that a score can be while the likelihood keeps above a level."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.inference.curvature import Curvature
from phyloq.inference.lbfgs import Function, climb

_WALLS = (2.0, 4.0, 8.0, 8.0, 8.0, 16.0, 16.0, 16.0, 32.0, 32.0)
"""For each climb, the rate at which the wall grows with the log-likelihood's fall below the level."""
_STEEPEST = 3.0
"""The logarithm of the slope at which a wall goes on straight."""


class End(NamedTuple):
    z: Floats
    score: float
    is_held: bool
    """Whether it is the likelihood that stops the score there."""


class _OutOfRange(Exception):
    """Ends a climb early."""


def push(
    curvature: Curvature,
    level: float,
    score: Function,
    z: Floats,
    price: float,
    tolerance: float,
    limit: float = np.inf,
) -> End:
    """Climb from the whitened point z, and stop early if the score reaches `limit`.

    Each climb is of the score less an exponential wall. `price` guesses the score that the last log unit
    buys, and is corrected after each: this is the exponential method of multipliers.
    """
    surface, size, patience = curvature.surface, len(z), 100 + 5 * len(curvature.axes)
    best, free = End(0 * z, score(surface.peak)[0], False), np.full(size, np.inf)

    def objective(wall: float, z: Floats) -> tuple[float, Floats]:
        nonlocal best
        x = curvature.point(z)
        height, gradient = surface(x)
        if not math.isfinite(height):
            return -np.inf, z
        (value, slope), below = score(x), level - height
        if below < tolerance and best.score < value < np.inf:
            best = End(z, value, False)
            if value >= limit:
                raise _OutOfRange
        if value > limit + 0.1:
            value, slope = limit + 0.1, 0 * slope
        force = math.exp(min(wall * below, _STEEPEST))
        cost = force * (1 / wall + max(below - _STEEPEST / wall, 0))
        return value / price - cost, curvature.whiten_at(z, slope / price + force * gradient)

    nudge = np.cos(np.arange(size) ** 2)  # At the edge of a range, a coordinate may have no slope.
    z = z + 0.1 * nudge / np.linalg.norm(nudge)
    negligible = tolerance * price / 10
    for wall in _WALLS:
        before = best.score
        try:
            z = climb(partial(objective, wall), z, -free, free, np.ones(size), tolerance / 2, patience).x
        except _OutOfRange:
            return best
        below = level - surface(curvature.point(z))[0]
        if abs(below) < tolerance or (below < -0.5 and best.score - before < negligible):
            break
        price *= math.exp(np.clip(wall * below, -2, _STEEPEST))
        z = z if below < 0.5 else best.z
    return best._replace(is_held=not below < -0.5)
