"""Pruning and its exact adjoint in a real eigenbasis, in O(K^3 + N K^2).

With Q = V L V^-1, a branch of length t carries the message p from below to m = p + V (e b), where
e = expm1(t L) and b = V^-1 p. With u the message from above, scaled so that u'm = 1, and a = V'u,

    dlogL/dQ = V^-T A V',    A[i,j] = sum over branches of (e_i a_i b_j - a_i e_j b_j) / (L_i - L_j).

Where two eigenvalues nearly meet, the trapezoid rule t (exp(t L_i) + exp(t L_j)) / 2 replaces the quotient
(e_i - e_j) / (L_i - L_j). Either sum is a matrix product, so equal rates cost O(N K^2) too.
"""

from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels import simd
from phyloq.kernels.discrete import eigenbasis
from phyloq.kernels.discrete.eigenbasis import (
    EPSILON,
    FORM,
    LANES,
    RADIUS,
    Basis,
    accumulate,
    marks,
    multiply,
    split,
    swap,
)
from phyloq.kernels.discrete.layout import BATCH, Layout
from phyloq.kernels.jit import kernel, subroutine
from phyloq.kernels.simd import full, load, maximum, shifted, store, total, unchecked

FLOOR = 1e-100


class Workspace(NamedTuple):
    """Flat arrays of rows."""

    below: Floats
    """p, for each slot."""
    projected: Floats
    """b, for each slot."""
    carried: Floats
    """m for each row, and then u."""
    change: Floats
    """e, for each row."""
    posterior: Floats
    scales: Floats
    scratch: Floats
    """Three blocks of 2 BATCH rows."""


def workspace(num_rows: int, num_slots: int, width: int) -> Workspace:
    slots, rows = num_slots + LANES, num_rows + LANES
    heights = slots, slots, rows, rows, rows, rows / width, 6 * BATCH
    return Workspace(*(simd.aligned_zeros(round(height * width)) for height in heights))


@subroutine
def _ascend(tree: Layout, num_batches: int, times: Any, basis: Basis, work: Workspace, speed: float) -> float:
    """Carry the messages to the root, and return the log of the factors that were taken out of them."""
    size, width = basis.size, basis.width
    multiply(work.below, tree.num_patterns, basis.inverse_transposed, work.projected, size, width)
    changed, moved = work.scratch, shifted(work.scratch, 2 * BATCH * width)
    log_scale, scale = 0.0, 1.0
    for batch in range(num_batches):
        start, count = tree.batches[batch], tree.batches[batch + 1] - tree.batches[batch]
        if tree.left[start] >= 0:
            for row in range(start, start + count):
                left, right, here = tree.left[row] * width, tree.right[row] * width, tree.slot[row] * width
                sums = full(times, 0.0, FORM)
                for c in range(0, width, LANES):
                    sums += load(work.carried, left + c, FORM) * load(work.carried, right + c, FORM)
                norm = total(sums)
                work.scales[row] = factor = 1 / norm
                for c in range(0, width, LANES):
                    both = load(work.carried, left + c, FORM) * load(work.carried, right + c, FORM)
                    store(work.below, here + c, both * factor)
                scale *= norm
                if not FLOOR < scale < 1 / FLOOR:
                    log_scale, scale = log_scale + np.log(scale), 1.0
            here = tree.slot[start] * width
            below, projected = shifted(work.below, here), shifted(work.projected, here)
            multiply(below, count, basis.inverse_transposed, projected, size, width)
        for r in range(count):
            row = start + r
            x, halvings = times[row] * speed, 0
            while x > RADIUS:
                x, halvings = 0.5 * x, halvings + 1
            for c in range(0, width, LANES):
                e = eigenbasis.expm1(basis, c, x, halvings)
                store(work.change, row * width + c, e)
                real, imaginary = split(e, *marks(basis, c))
                b = load(work.projected, tree.slot[row] * width + c, FORM)
                store(changed, r * width + c, real * b + imaginary * swap(b))
        multiply(changed, count, basis.transposed, moved, size, width)
        for r in range(count):
            row = start + r
            # What rounding may have lost is kept at the size of the error, where its effect can be seen.
            floor = FLOOR + 0.01 * EPSILON * min(times[row] * speed, 1.0)
            for c in range(0, width, LANES):
                m = load(work.below, tree.slot[row] * width + c, FORM) + load(moved, r * width + c, FORM)
                store(
                    work.carried, row * width + c, maximum(m, load(basis.lanes, 2 * width + c, FORM) * floor)
                )
    return log_scale + np.log(scale)


@subroutine
def _descend(
    tree: Layout,
    num_batches: int,
    times: Any,
    basis: Basis,
    work: Workspace,
    quotients: bool,
    trapezoids: bool,
    keep: bool,
    time_gradient: Any,
) -> float:
    """Carry the messages from above to the tips, and return the largest entry of any.

    The first of `basis.sums` gets the quotients' numerators. The second gets the trapezoid sums, or without
    `quotients` their first-order form; if `trapezoids` is false, only its diagonal blocks are filled.
    """
    size, width = basis.size, basis.width
    area, block = width * width, 2 * BATCH * width
    lefts, rights, moved = work.scratch, shifted(work.scratch, block), shifted(work.scratch, 2 * block)
    numerators, integrals, diagonals = basis.sums, shifted(basis.sums, area), shifted(basis.sums, 2 * area)
    for cell in range(3 * area):
        basis.sums[cell] = 0.0
    largest = full(times, 0.0, FORM)
    for batch in range(num_batches - 1, -1, -1):
        start, count = tree.batches[batch], tree.batches[batch + 1] - tree.batches[batch]
        half = count * width
        # Two products become one: `lefts` stacks e a on a, and `rights` stacks b on -e b.
        above = shifted(work.carried, start * width)
        multiply(above, count, basis.vectors, shifted(lefts, half), size, width)
        for r in range(count):
            row, slope = start + r, full(times, 0.0, FORM)
            for c in range(0, width, LANES):
                at = r * width + c
                real, imaginary = split(load(work.change, row * width + c, FORM), *marks(basis, c))
                a, b = load(lefts, half + at, FORM), load(work.projected, tree.slot[row] * width + c, FORM)
                changed = real * a - imaginary * swap(a)
                store(lefts, at, changed)
                store(rights, at, b)
                store(rights, half + at, 0.0 - real * b - imaginary * swap(b))
                same, crossed = (a + changed) * b, (a + changed) * swap(b)
                store(diagonals, c, load(diagonals, c, FORM) + same * times[row])
                store(diagonals, width + c, load(diagonals, width + c, FORM) + crossed * times[row])
                real, imaginary = eigenbasis.eigenvalues_at(basis, c)
                slope += real * same + imaginary * crossed
                largest = maximum(largest, load(above, at, FORM))
            time_gradient[row] = total(slope)
        if quotients:
            accumulate(lefts, rights, 2 * count, numerators, basis.apart, width)
        if keep or tree.left[start] >= 0:
            multiply(lefts, count, basis.inverse, moved, size, width)
            for r in range(count):
                row = start + r
                left, right = tree.left[row] * width, tree.right[row] * width
                for c in range(0, width, LANES):
                    w = maximum(load(above, r * width + c, FORM) + load(moved, r * width + c, FORM), 0.0)
                    if keep:
                        p = load(work.below, tree.slot[row] * width + c, FORM)
                        store(work.posterior, row * width + c, w * p)
                    if left >= 0:
                        w *= work.scales[row]
                        for_left = w * load(work.carried, right + c, FORM)
                        store(work.carried, right + c, w * load(work.carried, left + c, FORM))
                        store(work.carried, left + c, for_left)
        if trapezoids:
            for r in range(count):
                weight = times[start + r] * (0.5 if quotients else 1.0)
                for at in range(r * width, (r + 1) * width, LANES):
                    a, b = load(lefts, half + at, FORM), load(rights, at, FORM)
                    store(lefts, at, (a + load(lefts, at, FORM)) * weight)
                    store(rights, half + at, (b - load(rights, half + at, FORM)) * weight)
            accumulate(lefts, rights, 2 * count if quotients else count, integrals, basis.close, width)
    if not trapezoids:
        for i in range(size):
            integrals[i * width + (i ^ 1)], integrals[i * width + i] = diagonals[width + i], diagonals[i]
    return simd.largest(largest)


@kernel
def prune(
    layout: Layout,
    room: Basis,
    workspace: Workspace,
    lengths: Floats,
    matrix: Floats,
    root: Floats,
    eigenvalues: Any,
    vectors: Floats,
    inverse: Floats,
    exact: bool,
    keep: bool,
    matrix_gradient: Floats,
    root_gradient: Floats,
    time_gradient: Floats,
) -> float:
    """The log-likelihood, or NaN where rounding may have spoilt it or its gradients.

    `lengths` and `time_gradient` are by row. `keep` fills `workspace.posterior`. Unless `exact`, the matrix
    gradient is the first-order one, the sum of t (P'u) p'.
    """
    tree, basis, work = unchecked(layout), unchecked(room), unchecked(workspace)
    times, values, num_batches, longest = (
        unchecked(lengths),
        unchecked(eigenvalues),
        len(layout.batches) - 1,
        0.0,
    )
    for length in lengths:
        longest = max(longest, length)
    speed = eigenbasis.prepare(basis, values, unchecked(vectors), unchecked(inverse))
    amplification, trapezoids = eigenbasis.amplification(basis, values, longest, exact)
    if not (amplification * EPSILON < 1e-7 and speed * longest < 1e9):
        return np.nan
    error = eigenbasis.residual(basis, unchecked(matrix)) + EPSILON * speed
    log_likelihood = _ascend(tree, num_batches, times, basis, work, speed)
    top, likelihood = shifted(work.carried, (len(lengths) - 1) * basis.width), 0.0
    for i in range(len(root)):
        likelihood += root[i] * top[i]
    log_likelihood += np.log(likelihood)
    for i in range(len(root)):
        root_gradient[i], top[i] = top[i] / likelihood, root[i] / likelihood
    largest = _descend(
        tree, num_batches, times, basis, work, exact, trapezoids, keep, unchecked(time_gradient)
    )
    sensitivity = eigenbasis.pull_back(basis, values, longest, exact, unchecked(matrix_gradient))
    # The result is exact for a matrix within `error` of Q, and the gradient says what that can change.
    accurate = error * sensitivity < 1e-9 * max(1.0, 0.05 * abs(log_likelihood))
    return log_likelihood if accurate and largest * FLOOR < EPSILON else np.nan
