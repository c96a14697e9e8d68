"""Node heights that respect their order by construction.

A free node lies a share of the way from `low`, the least height that its descendants allow, up to its parent
or its own bound `high`, whichever is lower. A root with no bound above has its distance from `low` in place
of a share. `free` lists the free nodes in rising order, and the others stand at `low`.
"""

import math

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.jit import inline, kernel


@inline
def _room(node: int, parent: Ints, heights: Floats, low: Floats, high: Floats) -> float:
    top = high[node] if parent[node] < 0 else min(high[node], heights[parent[node]])
    return top - low[node] if top < np.inf else 1.0


@inline
def _all_heights(value: Floats, free: Ints, fixed: Floats) -> Floats:
    heights = fixed.copy()
    for index in range(len(free)):
        heights[free[index]] = value[index]
    return heights


@inline
def _is_open_root(node: int, parent: Ints, high: Floats) -> bool:
    return parent[node] < 0 and high[node] == np.inf


@kernel
def place_nodes(x: Floats, logits: bool, parent: Ints, free: Ints, low: Floats, high: Floats) -> Floats:
    """The free nodes' heights, from their shares or the logits of those."""
    heights, value = low.copy(), np.empty(len(free))
    for index in range(len(free) - 1, -1, -1):
        node, share = free[index], x[index]
        if logits:
            share = math.exp(share) if _is_open_root(node, parent, high) else 1 / (1 + math.exp(-share))
        height = low[node] + share * _room(node, parent, heights, low, high)
        if parent[node] >= 0 and (share == 1 or height > heights[parent[node]]):
            height = min(heights[parent[node]], high[node])
        heights[node] = value[index] = height
    return value


@kernel
def pull_back_heights(
    x: Floats,
    value: Floats,
    gradient: Floats,
    logits: bool,
    jacobian: bool,
    parent: Ints,
    free: Ints,
    low: Floats,
    high: Floats,
) -> tuple[float, Floats]:
    """The gradient for x of gradient . value, or if `jacobian` the log-Jacobian and its gradient."""
    heights, passed, result = _all_heights(value, free, low), np.zeros(len(parent)), np.empty(len(free))
    log_jacobian = 0.0
    for index in range(len(free)):
        node = free[index]
        share, slope, bend = x[index], 1.0, 1.0
        if logits and _is_open_root(node, parent, high):
            share = slope = math.exp(share)
        elif logits:
            odds = math.exp(-abs(share))
            larger = 1 / (1 + odds)
            share, slope = larger if share > 0 else odds * larger, odds * larger * larger
            bend = 1 - 2 * share
        room = _room(node, parent, heights, low, high)
        for_height = passed[node] if jacobian else passed[node] + gradient[index]
        result[index], for_room = for_height * room * slope, for_height * share
        if jacobian:
            log_jacobian += math.log(room * slope)
            result[index] += bend
            for_room += 1 / room
        if parent[node] >= 0 and heights[parent[node]] < high[node]:
            passed[parent[node]] += for_room
    return log_jacobian, result


@kernel
def measure_branches(
    value: Floats, rate: float, parent: Ints, free: Ints, fixed: Floats
) -> tuple[Floats, Floats]:
    """Each branch's duration, and its expected substitutions."""
    heights = _all_heights(value, free, fixed)
    durations, expected = np.zeros(len(parent)), np.zeros(len(parent))
    for node in range(len(parent) - 1):
        durations[node] = heights[parent[node]] - heights[node]
        expected[node] = rate * durations[node]
    return durations, expected


@kernel
def pull_back_branches(
    for_durations: Floats, for_expected: Floats, durations: Floats, rate: float, parent: Ints, free: Ints
) -> tuple[Floats, Floats]:
    """The adjoint of `measure_branches`: gradients for the free heights, and for the rate."""
    for_heights, for_value, for_rate = np.zeros(len(parent)), np.empty(len(free)), np.zeros(1)
    for node in range(len(parent) - 1):
        for_duration = for_durations[node] + rate * for_expected[node]
        for_heights[node] -= for_duration
        for_heights[parent[node]] += for_duration
        for_rate[0] += for_expected[node] * durations[node]
    for index in range(len(free)):
        for_value[index] = for_heights[free[index]]
    return for_value, for_rate


@kernel
def subtree_maxima(parent: Ints, values: Floats) -> Floats:
    """For each node, the largest value at it or below it."""
    result = values.copy()
    for node in range(len(parent) - 1):
        result[parent[node]] = max(result[parent[node]], result[node])
    return result


@kernel
def subtree_stiffness(parent: Ints, follows: Floats, stiffness: Floats) -> Floats:
    """The curvature of moving each node, when a node `follows` that part of its parent's movement."""
    result = np.zeros(len(parent))
    for node in range(len(parent) - 1):
        share = follows[node]
        result[parent[node]] += stiffness[node] * (1 - share) ** 2 + share * share * result[node]
        result[node] += stiffness[node]
    return result
