"""Pruning of a phenotype that jumps an uncertain number of times on each branch.

Branch b has the matrix T = sum over n of weights[b, n] H^n matrices[b], where H is one jump.
"""

import math
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.draws import choose
from phyloq.kernels.jit import kernel, subroutine

NEGLIGIBLE = 1e-30


class Trait(NamedTuple):
    """As a gradient, it has no parents."""

    parent: Ints
    root: Floats
    jump: Floats
    matrices: Floats
    weights: Floats


class Messages(NamedTuple):
    below: Floats
    """[node, state]: in proportion to the probability of the data below. It starts as the tips' data."""
    trail: Floats
    """[node, n, state]: H^n matrices[node] below[node], as far as n = limits[node] - 1."""
    top: Floats
    """T below."""
    elder: Floats
    """The product of the tops of the siblings that are numbered lower."""
    limits: Ints


@subroutine
def normalise(rows: Floats, row: int) -> float:
    """Make a row sum to 1 if it can, and return its sum."""
    total = 0.0
    for i in range(rows.shape[1]):
        total += rows[row, i]
    for i in range(rows.shape[1] if total > 0 else 0):
        rows[row, i] /= total
    return total


@kernel
def climb(trait: Trait, messages: Messages) -> float:
    """Fill the messages, and return the log-likelihood."""
    parent, root, jump, matrices, weights = trait
    below, trail, top, elder, limits = messages
    size, log_likelihood, scale = len(root), 0.0, 1.0
    for node in range(len(parent) - 1):
        limit = weights.shape[1]
        while limit > size + 1 and weights[node, limit - 1] < NEGLIGIBLE:
            limit -= 1
        limits[node] = limit
        for n in range(limit):
            for i in range(size):
                total = 0.0
                for j in range(size):
                    total += (
                        jump[i, j] * trail[node, n - 1, j] if n else matrices[node, i, j] * below[node, j]
                    )
                trail[node, n, i] = total
        for i in range(size):
            total = 0.0
            for n in range(limit):
                total += weights[node, n] * trail[node, n, i]
            top[node, i], elder[node, i] = total, below[parent[node], i]
            below[parent[node], i] *= total
        total = normalise(below, parent[node])
        if min(scale, total) < 1e-100 or scale > 1e100:
            log_likelihood, scale = log_likelihood + np.log(scale) + np.log(total), 1.0
        else:
            scale *= total
    total = 0.0
    for i in range(size):
        total += root[i] * below[-1, i]
    return log_likelihood + math.log(scale) + np.log(total)


@kernel
def descend(trait: Trait, messages: Messages, gradient: Trait, above: Floats) -> None:
    """Add to `gradient`. `above` is scratch space, with a row for each node and two more."""
    parent, root, jump, matrices, weights = trait
    below, trail, top, elder, limits = messages
    _, for_root, for_jump, for_matrices, for_weights = gradient
    size, last, total = len(root), len(parent) - 1, 0.0
    outside, carried = last + 1, last + 2
    for i in range(size):
        above[last, i] = root[i]
        total += root[i] * below[last, i]
    for i in range(size):
        for_root[i] += below[last, i] / total
    for node in range(last - 1, -1, -1):
        total = 0.0
        for i in range(size):
            above[outside, i] = above[parent[node], i] * elder[node, i]
            total += above[outside, i] * top[node, i]
            above[parent[node], i] *= top[node, i]
        normalise(above, parent[node])
        for i in range(size):
            above[outside, i] /= total
            above[carried, i] = 0.0
        for n in range(limits[node] - 1, -1, -1):
            for j in range(size):
                for_weights[node, n] += above[outside, j] * trail[node, n, j]
                total = weights[node, n] * above[outside, j]
                for i in range(size):
                    total += above[carried, i] * jump[i, j]
                    for_jump[i, j] += above[carried, i] * trail[node, n, j]
                above[node, j] = total
            for j in range(size):
                above[carried, j] = above[node, j]
        for j in range(size):
            total = 0.0
            for i in range(size):
                total += above[carried, i] * matrices[node, i, j]
                for_matrices[node, i, j] += above[carried, i] * below[node, j]
            above[node, j] = total
        normalise(above, node)


@kernel
def sample(
    trait: Trait,
    messages: Messages,
    powers: Floats,
    uniforms: Floats,
    chances: Floats,
    counts: Ints,
    states: Ints,
) -> None:
    """Draw counts[draw, node] and states[draw, node], given H's powers and uniforms[draw, node, 2]."""
    parent, root, _, matrices, weights = trait
    below, trail, _, _, limits = messages
    size, last = len(root), len(parent) - 1
    for draw in range(len(counts)):
        for i in range(size):
            chances[i] = root[i] * below[last, i]
        counts[draw, last], states[draw, last] = 0, choose(chances, size, uniforms[draw, last, 0])
        for node in range(last - 1, -1, -1):
            start = states[draw, parent[node]]
            for n in range(limits[node]):
                chances[n] = weights[node, n] * trail[node, n, start]
            count = counts[draw, node] = choose(chances, limits[node], uniforms[draw, node, 0])
            for j in range(size):
                chances[j] = 0.0
                for i in range(size):
                    chances[j] += powers[count, start, i] * matrices[node, i, j] * below[node, j]
            states[draw, node] = choose(chances, size, uniforms[draw, node, 1])


@subroutine
def _add_trial(weights: Floats, row: int, chance: float) -> None:
    for n in range(weights.shape[1] - 1, 0, -1):
        weights[row, n] += chance * (weights[row, n - 1] - weights[row, n])
    weights[row, 0] *= 1 - chance


@kernel
def successes(trials: Ints, chances: Floats, weights: Floats) -> None:
    """Fill weights[row] with the law of the successes among trials[row, c] that each have chances[c]."""
    for row in range(len(trials)):
        for n in range(weights.shape[1]):
            weights[row, n] = n == 0
        for c in range(len(chances)):
            for _ in range(trials[row, c]):
                _add_trial(weights, row, chances[c])


@kernel
def thin(totals: Floats, shares: Floats, weights: Floats) -> None:
    """Fill weights[row] with the law of what is left of a count of law totals[row], at shares[row] each."""
    for row in range(len(shares)):
        for n in range(weights.shape[1]):
            weights[row, n] = 0.0
        for total in range(weights.shape[1] - 1, -1, -1):
            _add_trial(weights, row, shares[row])
            weights[row, 0] += totals[row, total]


@kernel
def thin_back(for_weights: Floats, shares: Floats, for_totals: Floats) -> None:
    """The adjoint of `thin`. It overwrites `for_weights`."""
    for row in range(len(shares)):
        for total in range(for_weights.shape[1]):
            for_totals[row, total] = for_weights[row, 0]
            for n in range(for_weights.shape[1] - 1 - total):
                for_weights[row, n] += shares[row] * (for_weights[row, n + 1] - for_weights[row, n])
