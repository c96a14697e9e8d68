"""Whole histories of a trait down a tree, given the data at the tips or not."""

import math

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.discrete.series import multiply
from phyloq.kernels.draws import choose
from phyloq.kernels.jit import kernel, subroutine


@subroutine
def _draw_count(jump: Floats, x: float, state: int, ahead: Floats, weights: Floats) -> int:
    """The number of events on a branch, given its first state. It fills ahead[k] = R^k ahead[0] below that.

    Terms are added only until the rest of them could not change the draw, which mostly takes one.
    """
    share, most, poisson = np.random.random(), 0.0, np.exp(-x)
    for i in range(len(jump)):
        most = max(most, ahead[0, i])
    total, chosen, passed = 0.0, 0, 0.0
    for count in range(1, len(ahead) + 1):
        weights[count - 1] = poisson * ahead[count - 1, state]
        total += weights[count - 1]
        while chosen < count - 1 and passed + weights[chosen] <= share * total:
            chosen, passed = chosen + 1, passed + weights[chosen]
        poisson = poisson * x / count if x < 500 else np.exp(count * np.log(x) - x - math.lgamma(count + 1.0))
        rest = most * poisson / (1 - x / (count + 1)) if count > x else np.inf
        if count == len(ahead) or passed + weights[chosen] > share * (total + rest):
            break
        multiply(jump, 1.0, ahead, count - 1, count)
    return chosen


@kernel
def draw_history(
    parent: Ints,
    steps: Floats,
    jump: Floats,
    below: Floats,
    ahead: Floats,
    seed: int,
    states: Ints,
    out: Floats,
) -> int:
    """Draw every node's state but the root's, by uniformisation with the matrix `jump`.

    `steps` is each branch's expected number of events, and `below` each node's message from below, or empty
    for no data. `out` gets as many changes as fit, as (node, share of the branch passed, old state, new
    state) from the root down. Their full number is returned.
    """
    np.random.seed(seed)
    size, has_data, num_changes = len(jump), len(below) > 0, 0
    weights = np.empty(max(size, len(ahead)))
    for node in range(len(parent) - 2, -1, -1):
        state, passed, count = states[parent[node]], 0.0, 0
        if has_data and steps[node] > 0:
            for i in range(size):
                ahead[0, i] = below[node, i]
            count = _draw_count(jump, steps[node], state, ahead, weights)
        elif steps[node] > 0:
            count = np.random.poisson(steps[node])
        for left in range(count - 1, -1, -1):
            passed = 1 - (1 - passed) * np.random.random() ** (1 / (left + 1))
            for i in range(size):
                weights[i] = jump[state, i] * (ahead[left, i] if has_data else 1.0)
            old, state = state, choose(weights, size, np.random.random())
            if state != old:
                if num_changes < len(out):
                    out[num_changes, 0], out[num_changes, 1] = node, passed
                    out[num_changes, 2], out[num_changes, 3] = old, state
                num_changes += 1
        states[node] = state
    return num_changes
