"""Pruning and its adjoint by uniformisation, for any Q. Nothing is subtracted, so nothing cancels.

With R = I + Q / speed and x = speed t, exp(tQ) is the sum of Poisson(k; x) R^k. That series covers what is
left of x after whole multiples of `span`, and repeated squares of the matrix for `span` cover the rest.
"""

from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels.discrete.layout import Layout
from phyloq.kernels.jit import kernel, subroutine, summing_kernel

LARGEST_LOG = 600.0


class Series(NamedTuple):
    span: float
    matrices: Floats
    """R, and then the transition matrices for x = span, 2 span, 4 span, ..."""
    adjoints: Floats
    """A gradient for each of those."""
    trail: Floats
    """The vectors that one branch passes through: first one for each square, then the series' terms."""


@summing_kernel
def multiply(matrix: Floats, factor: float, trail: Floats, source: int, target: int) -> None:
    """Set one row of `trail` to the matrix times another, times `factor`."""
    for i in range(trail.shape[1]):
        entry = 0.0
        for j in range(trail.shape[1]):
            entry += matrix[i, j] * trail[source, j]
        trail[target, i] = factor * entry


@subroutine
def _multiply_back(series: Series, which: int, factor: float, source: int, u: Floats, out: Floats) -> None:
    """The adjoint of `multiply`: add to the matrix's gradient, and to `out`."""
    matrices, adjoints, trail = series.matrices, series.adjoints, series.trail
    for i in range(len(u)):
        weight = factor * u[i]
        for j in range(len(u)):
            adjoints[which, i, j] += weight * trail[source, j]
        for j in range(len(u)):
            out[j] += weight * matrices[which, i, j]


@subroutine
def _forward(series: Series, whole: int, rest: float, p: Floats, out: Floats) -> tuple[int, int]:
    """out = exp(tQ) p for x = whole span + rest. Return the trail's rows for the first and last terms."""
    trail, first = series.trail, 0
    for i in range(len(p)):
        trail[0, i] = p[i] * np.exp(-rest)
    for level in range(1, len(series.matrices)):
        if whole >> (level - 1) & 1:
            multiply(series.matrices[level], 1.0, trail, first, first + 1)
            first += 1
    for i in range(len(p)):
        out[i] = trail[first, i]
    last, weight, settled = first, 1.0, False
    # Every entry must settle by itself, since the smallest may be the only one that the data allow. So must
    # the Poisson weights, since the adjoint needs terms that are 0 here.
    while not settled and last + 1 < len(trail):
        multiply(series.matrices[0], rest / (last + 1 - first), trail, last, last + 1)
        weight *= rest / (last + 1 - first)
        last, settled = last + 1, weight < 1e-16
        for i in range(len(p)):
            out[i] += trail[last, i]
            settled &= trail[last, i] <= 1e-16 * out[i]
    return first, last


@subroutine
def _backward(series: Series, whole: int, rest: float, p: Floats, u: Floats, out: Floats) -> None:
    """out = exp(tQ)' u, adding the gradient of u' exp(tQ) p to the adjoints."""
    first, last = _forward(series, whole, rest, p, out)
    current = u.copy()
    for row in range(last - 1, first - 1, -1):
        for i in range(len(u)):
            out[i] = u[i]
        _multiply_back(series, 0, rest / (row + 1 - first), row, current, out)
        for i in range(len(u)):
            current[i] = out[i]
    for level in range(len(series.matrices) - 1, 0, -1):
        if whole >> (level - 1) & 1:
            first -= 1
            out.fill(0.0)
            _multiply_back(series, level, 1.0, first, current, out)
            for i in range(len(u)):
                current[i] = out[i]
    for i in range(len(u)):
        out[i] = current[i] * np.exp(-rest)


@kernel
def first_square(series: Series) -> None:
    """Fill in the transition matrix for x = span."""
    size = series.trail.shape[1]
    unit, column = np.zeros(size), np.zeros(size)
    for j in range(size):
        unit[j] = 1.0
        _forward(series, 0, series.span, unit, column)
        unit[j] = 0.0
        for i in range(size):
            series.matrices[1, i, j] = column[i]


@kernel
def first_square_back(series: Series) -> None:
    """Pass the gradient for that matrix on to R."""
    size = series.trail.shape[1]
    unit, column, unused = np.zeros(size), np.zeros(size), np.zeros(size)
    for j in range(size):
        unit[j] = 1.0
        for i in range(size):
            column[i] = series.adjoints[1, i, j]
        _backward(series, 0, series.span, unit, column, unused)
        unit[j] = 0.0


@kernel
def branch_gradients(series: Series, steps: Floats, above: Floats, below: Floats, out: Floats) -> None:
    """out[b] = the gradient of u' exp(tQ) p for R, on each branch whose x is within the span."""
    size = above.shape[1]
    unused = np.zeros(size)
    for branch in range(len(steps)):
        series.adjoints[0].fill(0.0)
        _backward(series, 0, steps[branch], below[branch], above[branch], unused)
        for i in range(size):
            for j in range(size):
                out[branch, i, j] = series.adjoints[0, i, j]


@subroutine
def _normalised(logs: Floats, out: Floats) -> float:
    """out = exp(logs - largest), and return the largest."""
    largest = -np.inf
    for entry in logs:
        largest = max(largest, entry)
    for i in range(len(logs)):
        logs[i] -= largest
        out[i] = np.exp(logs[i])
    return largest


@kernel
def prune(
    layout: Layout,
    series: Series,
    steps: Floats,
    root: Floats,
    below: Floats,
    above: Floats,
    carried: Floats,
    posterior: Floats,
) -> float:
    """The log-likelihood. `steps` has each row's x, and `below` the tips' data by slot.

    It fills the other slots of `below`, the adjoints, and each row's u, m and posterior probabilities.
    Messages are multiplied as logarithms, so that a state can come back from any depth.
    """
    num_rows, size = above.shape
    logs, outside, log_likelihood = np.empty((num_rows, size)), np.empty(size), 0.0
    for row in range(num_rows):
        left, right, p = layout.left[row], layout.right[row], below[layout.slot[row]]
        for i in range(size):
            logs[row, i] = np.log(p[i]) if left < 0 else logs[left, i] + logs[right, i]
        log_likelihood += _normalised(logs[row], p)
        if not log_likelihood > -np.inf:
            return -np.inf
        whole = int(steps[row] / series.span)
        _forward(series, whole, steps[row] - whole * series.span, p, carried[row])
        if steps[row] > 0:
            for i in range(size):
                logs[row, i] = np.log(carried[row, i])
    for i in range(size):
        above[-1, i] = np.log(root[i])
    for row in range(num_rows - 1, -1, -1):
        left, right, p, u = layout.left[row], layout.right[row], below[layout.slot[row]], above[row]
        for i in range(size):
            outside[i] = u[i] + logs[row, i]
        norm, total = _normalised(outside, posterior[row]), 0.0
        for i in range(size):
            total += posterior[row, i]
        norm += np.log(total)
        if not norm > -np.inf:
            return -np.inf
        if row == num_rows - 1:
            log_likelihood += norm
        for i in range(size):
            posterior[row, i] /= total
            outside[i] = u[i] - norm
            u[i] = np.exp(min(outside[i], LARGEST_LOG))
        if steps[row] > 0:
            whole = int(steps[row] / series.span)
            _backward(series, whole, steps[row] - whole * series.span, p, u, outside)
            for i in range(size):
                posterior[row, i] = outside[i] * p[i]
                outside[i] = np.log(outside[i])
        if left >= 0:
            for i in range(size):
                above[left, i], above[right, i] = outside[i] + logs[right, i], outside[i] + logs[left, i]
    return log_likelihood
