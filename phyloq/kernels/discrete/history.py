"""Whole histories of a trait down a tree, given the data at the tips or not."""

import math

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.draws import choose
from phyloq.kernels.jit import kernel, subroutine


@subroutine
def _draw_count(jump: Floats, x: float, state: int, ahead: Floats, weights: Floats) -> int:
    """The number of events on a branch, given its first state. It fills ahead[k] = R^k ahead[0]."""
    total, count = 0.0, 0
    while True:
        poisson = np.exp(count * np.log(x) - x - math.lgamma(count + 1.0))
        weights[count] = poisson * ahead[count, state]
        total += weights[count]
        count += 1
        if count == len(ahead) or (count > x and poisson < 1e-14 * total):
            return choose(weights, count, np.random.random())
        for i in range(len(jump)):
            entry = 0.0
            for j in range(len(jump)):
                entry += jump[i, j] * ahead[count - 1, j]
            ahead[count, i] = entry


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
