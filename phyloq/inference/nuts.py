"""One transition of the No-U-Turn sampler.

Where a leapfrog step is too long for the local curvature, as in the neck of a funnel, it is halved until it
is not. The trajectory ends there unless the way back needs just as many halvings, which keeps it reversible.
The idea is that of WALNUTS (Bou-Rabee, Carpenter, Kleppe and Liu 2025).
"""

import math
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.inference.lbfgs import Function
from phyloq.inference.metric import Metric
from phyloq.kernels import nuts as kernels
from phyloq.kernels.nuts import CHOSEN, END, GRADIENT, MAX_DEPTH, MOMENTUM, POSITION, TRIAL

MAX_HALVINGS = 10


class Point(NamedTuple):
    x: Floats
    log_density: float
    gradient: Floats


class Report(NamedTuple):
    acceptance: float
    """The mean of exp(-|energy error|) over the steps, a subdivided one counting as 0."""
    num_gradients: int
    divergent: bool
    """Whether a step failed however finely it was divided."""


def transition(
    rng: np.random.Generator,
    point: Point,
    density: Function,
    metric: Metric,
    step_size: float,
    approximate: bool = False,
    visited: list[tuple[Floats, Floats]] | None = None,
) -> tuple[Point, Report]:
    """Move from a point. Each position on the way is appended to `visited`, with its gradient.

    If `approximate`, the density's gradient may be any function of the position. Its value must be exact.
    """
    size, (scale, directions, stretch) = len(point.x), metric
    points, stack = np.empty((5, 4, size)), np.empty((MAX_DEPTH + 1, 3, size))
    state, uniforms = np.zeros(kernels.STATE_SIZE), rng.random(2**MAX_DEPTH + 2 * MAX_DEPTH)
    state[kernels.STEP], state[kernels.APPROXIMATE] = step_size, approximate
    x = points[TRIAL, POSITION]
    x[:], points[TRIAL, MOMENTUM] = point.x, rng.standard_normal(size)
    value, gradient, subdivided = point.log_density, point.gradient, False
    advance, divider = kernels.advance, _Divider(density, metric, approximate)
    while True:
        status = advance(
            value, gradient, subdivided, points, stack, state, uniforms, scale, directions, stretch
        )
        if status == kernels.GO_ON:
            if visited is not None:
                visited.append((points[END, POSITION].copy(), gradient))
            (value, gradient), subdivided = density(x), False
        elif status == kernels.SUBDIVIDE and (
            end := divider.step(points[END], state[END], state[kernels.STEP])
        ):
            points[TRIAL], value = end
            gradient, subdivided = end[0][GRADIENT], True
        else:
            break
    num_steps = int(state[kernels.NUM_STEPS])
    chosen = Point(points[CHOSEN, POSITION].copy(), float(state[CHOSEN]), points[CHOSEN, GRADIENT].copy())
    acceptance = float(state[kernels.ACCEPTANCE]) / num_steps
    return chosen, Report(acceptance, num_steps + divider.num_gradients, divider.divergent)


class _Divider:
    def __init__(self, density: Function, metric: Metric, approximate: bool) -> None:
        self._density, self._metric, self._approximate = density, metric, approximate
        self.num_gradients, self.divergent = 0, False

    def step(self, start: Floats, value: float, step: float) -> tuple[Floats, float] | None:
        """The end of a step that has failed when taken whole, and its log-density."""
        for halvings in range(1, MAX_HALVINGS + 1):
            if end := self._integrate(start, value, step, halvings):
                coarser = (self._integrate(*end, -step, fewer) for fewer in range(halvings))
                return None if any(coarser) else end
        self.divergent = True
        return None

    def _integrate(
        self, start: Floats, value: float, step: float, halvings: int
    ) -> tuple[Floats, float] | None:
        """Take a step in 2^halvings parts, unless one of them or the whole errs too much."""
        point, end_value, step = start, value, step / 2**halvings
        for _ in range(2**halvings):
            previous, previous_value, point = point, end_value, point.copy()
            kernels.open_step(point, step, *self._metric)
            end_value, gradient = self._density(point[POSITION])
            kernels.close_step(point, gradient, step, *self._metric)
            self.num_gradients += 1
            if not self._accurate(previous, point, end_value - previous_value, step):
                return None
        return (point, end_value) if self._accurate(start, point, end_value - value, step) else None

    def _accurate(self, start: Floats, end: Floats, gain: float, step: float) -> bool:
        return (
            math.fabs(kernels.step_error(start, end, gain, step, self._approximate)) <= kernels.STEP_TOLERANCE
        )
