"""Metropolis moves on the ages and resolutions of a binary tree whose branches carry Poisson counts."""

import math

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.jit import inline, kernel


@inline
def _gain(changes: float, exposure: float, old: float, new: float) -> float:
    """In one branch's log-likelihood, when its duration changes."""
    return exposure * (old - new) + (changes * math.log(new / old) if changes > 0 else 0.0)


@inline
def _interpolate(age: float, grid: Floats, values: Floats) -> float:
    low, high = 0, len(grid) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if grid[middle] <= age:
            low = middle
        else:
            high = middle
    return values[low] + (values[high] - values[low]) * (age - grid[low]) / (grid[high] - grid[low] + 1e-300)


@kernel
def sweep(
    parent: Ints,
    children: Ints,
    ages: Floats,
    changes: Floats,
    exposures: Floats,
    movable: Ints,
    swaps: Ints,
    grid: Floats,
    log_priors: Floats,
    uniforms: Floats,
) -> None:
    """Propose a new age for each movable node, and then an exchange of parents for each row of `swaps`.

    A node's age has the log prior that `log_priors` gives on `grid`. An exchange keeps every age, and so the
    prior too. `uniforms` has two numbers for each movable node and one for each swap.
    """
    for index in range(len(movable)):
        node = movable[index]
        old, top = ages[node], ages[parent[node]]
        bottom = max(ages[children[node, 0]], ages[children[node, 1]])
        new = bottom + (top - bottom) * uniforms[2 * index]
        gain = _interpolate(new, grid, log_priors) - _interpolate(old, grid, log_priors)
        gain += _gain(changes[node], exposures[node], top - old, top - new)
        for side in range(2):
            child = children[node, side]
            gain += _gain(changes[child], exposures[child], old - ages[child], new - ages[child])
        if math.log(uniforms[2 * index + 1]) < gain:
            ages[node] = new
    for index in range(len(swaps)):
        first, second = swaps[index, 0], swaps[index, 1]
        above_first, above_second = parent[first], parent[second]
        if above_first == above_second or min(ages[above_first], ages[above_second]) <= max(
            ages[first], ages[second]
        ):
            continue
        rise = ages[above_second] - ages[above_first]
        one, other = ages[above_first] - ages[first], ages[above_second] - ages[second]
        gain = _gain(changes[first], exposures[first], one, one + rise)
        gain += _gain(changes[second], exposures[second], other, other - rise)
        if math.log(uniforms[2 * len(movable) + index]) < gain:
            children[above_first, 1 if children[above_first, 1] == first else 0] = second
            children[above_second, 1 if children[above_second, 1] == second else 0] = first
            parent[first], parent[second] = above_second, above_first
