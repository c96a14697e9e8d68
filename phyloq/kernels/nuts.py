"""A No-U-Turn trajectory (Hoffman and Gelman 2014; Betancourt 2017), advanced one gradient at a time.

The density is Python's to evaluate, so the trajectory is a state machine. Momenta are whitened: a position
moves by A p, where A = diag(scale) (I + directions' diag(stretch - 1) directions).

`points` holds points of the rows POSITION to FORCE. `stack` holds unmerged subtrees, each as the sum of its
momenta, its first momentum and its last. Its bottom is the trajectory so far, which is extended at its last.
"""

import math

from phyloq.core.arrays import Floats
from phyloq.kernels.jit import kernel, subroutine, summing_kernel

MAX_DEPTH = 10
STEP_TOLERANCE = 2.0
"""A step whose energy error is larger must be subdivided."""

POSITION, GRADIENT, MOMENTUM, FORCE = range(4)
TRIAL, END, OTHER_END, CANDIDATE, CHOSEN = range(5)
# The entries of `state`. The first five are the log-densities of the points.
STEP, ENERGY, WEIGHT, SUBTREE_WEIGHT, DEPTH, LEAVES, NUM_STEPS, ACCEPTANCE, APPROXIMATE = range(5, 14)
STATE_SIZE = 14
GO_ON, DONE, SUBDIVIDE = range(3)


@summing_kernel
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@subroutine
def _add(source: Floats, factor: float, target: Floats) -> None:
    for i in range(len(source)):
        target[i] += factor * source[i]


@subroutine
def _copy(source: Floats, target: Floats) -> None:
    for row in range(len(source)):
        for i in range(source.shape[1]):
            target[row, i] = source[row, i]


@subroutine
def _stretch(vector: Floats, directions: Floats, stretch: Floats) -> None:
    for k in range(len(stretch)):
        _add(directions[k], (stretch[k] - 1) * _dot(directions[k], vector), vector)


@kernel
def open_step(point: Floats, step: float, scale: Floats, directions: Floats, stretch: Floats) -> None:
    """The first half kick of a leapfrog step, and its drift."""
    velocity = point[FORCE]
    for i in range(len(scale)):
        point[MOMENTUM, i] += 0.5 * step * point[FORCE, i]
        velocity[i] = point[MOMENTUM, i]
    _stretch(velocity, directions, stretch)
    for i in range(len(scale)):
        point[POSITION, i] += step * scale[i] * velocity[i]


@kernel
def close_step(
    point: Floats, gradient: Floats, step: float, scale: Floats, directions: Floats, stretch: Floats
) -> None:
    """The second half kick, from the gradient at the new position."""
    for i in range(len(scale)):
        point[GRADIENT, i], point[FORCE, i] = gradient[i], scale[i] * gradient[i]
    _stretch(point[FORCE], directions, stretch)
    _add(point[FORCE], 0.5 * step, point[MOMENTUM])


@kernel
def step_error(start: Floats, end: Floats, gain: float, step: float, approximate: bool) -> float:
    """The change in energy between two points whose log-densities differ by `gain`.

    With an approximate gradient, it is only the part that shorter steps would remove.
    """
    if approximate and math.isfinite(gain):
        return step * step / 8 * (_dot(end[FORCE], end[FORCE]) - _dot(start[FORCE], start[FORCE]))
    return 0.5 * (_dot(end[MOMENTUM], end[MOMENTUM]) - _dot(start[MOMENTUM], start[MOMENTUM])) - gain


@subroutine
def _merge(left: Floats, right: Floats) -> bool:
    """Join a subtree to the one before it. Return whether the whole turns back, or does across the seam."""
    whole_first = whole_last = left_first = left_last = right_first = right_last = 0.0
    for i in range(left.shape[1]):
        whole, longer_left, longer_right = (
            left[0, i] + right[0, i],
            left[0, i] + right[1, i],
            right[0, i] + left[2, i],
        )
        whole_first += whole * left[1, i]
        whole_last += whole * right[2, i]
        left_first += longer_left * left[1, i]
        left_last += longer_left * right[1, i]
        right_first += longer_right * left[2, i]
        right_last += longer_right * right[2, i]
        left[0, i], left[2, i] = whole, right[2, i]
    return (
        min(min(min(whole_first, whole_last), min(left_first, left_last)), min(right_first, right_last)) <= 0
    )


@subroutine
def _log_sum(first: float, second: float) -> float:
    return max(first, second) + math.log1p(math.exp(-abs(first - second)))


@subroutine
def _move(points: Floats, state: Floats, source: int, target: int) -> None:
    _copy(points[source], points[target])
    state[target] = state[source]


@kernel
def advance(
    value: float,
    gradient: Floats,
    subdivided: bool,
    points: Floats,
    stack: Floats,
    state: Floats,
    uniforms: Floats,
    scale: Floats,
    directions: Floats,
    stretch: Floats,
) -> int:
    """Take the density at the trial point, and move that to where the density is needed next.

    To begin, give the start and its momentum as the trial point, and zero for all of `state` but STEP and
    APPROXIMATE. After SUBDIVIDE, give the whole trial point that shorter steps reach, and set `subdivided`.
    `uniforms` has 2^MAX_DEPTH + 2 MAX_DEPTH entries.
    """
    trial, step, beginning = points[TRIAL], state[STEP], state[DEPTH] == 0
    depth, leaves, approximate = int(state[DEPTH]), int(state[LEAVES]), state[APPROXIMATE] > 0
    state[TRIAL] = value
    if not subdivided:
        close_step(trial, gradient, 0.0 if beginning else step, scale, directions, stretch)
    energy = 0.5 * _dot(trial[MOMENTUM], trial[MOMENTUM]) - value
    top = 0
    if beginning:
        state[ENERGY] = energy
        for target in (OTHER_END, CHOSEN):
            _move(points, state, TRIAL, target)
    else:
        if not subdivided:
            state[NUM_STEPS] += 1
            error = step_error(points[END], trial, value - state[END], step, approximate)
            if not abs(error) <= STEP_TOLERANCE:
                return SUBDIVIDE
            if approximate:
                error = step_error(points[CHOSEN], trial, 0.0, step, approximate)
            state[ACCEPTANCE] += math.exp(-abs(error if approximate else energy - state[ENERGY]))
        weight = state[ENERGY] - energy
        state[SUBTREE_WEIGHT] = _log_sum(state[SUBTREE_WEIGHT], weight) if leaves else weight
        if uniforms[2 * MAX_DEPTH + int(state[NUM_STEPS])] < math.exp(weight - state[SUBTREE_WEIGHT]):
            _move(points, state, TRIAL, CANDIDATE)
        top = 1
        for bit in range(depth):
            top += leaves >> bit & 1
    _move(points, state, TRIAL, END)
    for row in range(3):
        for i in range(len(scale)):
            stack[top, row, i] = trial[MOMENTUM, i]
    state[LEAVES] += 1
    while leaves & 1:
        if _merge(stack[top - 1], stack[top]):
            return DONE
        top, leaves = top - 1, leaves >> 1
    if beginning or state[LEAVES] == 1 << (depth - 1):
        if not beginning:
            if uniforms[MAX_DEPTH + depth - 1] < math.exp(state[SUBTREE_WEIGHT] - state[WEIGHT]):
                _move(points, state, CANDIDATE, CHOSEN)
            state[WEIGHT] = _log_sum(state[WEIGHT], state[SUBTREE_WEIGHT])
            if _merge(stack[0], stack[1]) or depth == MAX_DEPTH:
                return DONE
        state[DEPTH], state[LEAVES] = depth + 1, 0
        if uniforms[depth] < 0.5:
            state[STEP] = -step
            for source, target in ((OTHER_END, TRIAL), (END, OTHER_END), (TRIAL, END)):
                _move(points, state, source, target)
            for i in range(len(scale)):
                stack[0, 1, i], stack[0, 2, i] = stack[0, 2, i], stack[0, 1, i]
    open_step(trial, state[STEP], scale, directions, stretch)
    return GO_ON
