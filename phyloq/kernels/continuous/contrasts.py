"""The likelihood of a Gaussian process on a tree, by generalised independent contrasts, and its reverse pass.

A message sums up a subtree's data as z = H x + e, where x is the value at its top and e ~ Normal(0, P). Both
H and P may be singular and neither is ever inverted, so exact and missing observations, zero lengths and
any strength of pull need no special case. A branch changes z, H and P by products alone. Two messages merge
by a rotation that frees half of their rows from x. Those rows are contrasts: they add to the likelihood,
and the other half is conditioned on them.

The reverse pass is a smoother. With W the covariance of z under the whole model, each message receives
N = W^-1, u = N (z - E z), M = N Cov(z, x) and the posterior mean of x. Every gradient follows from those.
"""

import math

from phyloq.kernels.continuous.lanes import (
    LANES,
    Matrix,
    add_block_products,
    add_spread,
    add_times_blocks,
    apply,
    cholesky,
    copy,
    corner,
    fill,
    multiply,
    multiply_symmetric,
    solve,
    splat,
    take,
    transposed,
    triangularise,
)
from phyloq.kernels.jit import inline, subroutine
from phyloq.kernels.simd import total


@subroutine
def ascend(message: Matrix, branch: Matrix, size: int, width: int, free: Matrix) -> None:
    """Take a message, whose rows are H, P and z, to the top of its branch."""
    loading, free = take(free, size, size)
    product = take(free, size, size)[0]
    copy(loading, message, size, size)
    multiply(product, 0.0, 1.0, loading, corner(branch, size, 0), size, size, size)
    multiply_symmetric(corner(message, size, 0), 1.0, 1.0, product, transposed(loading), size, size)
    if width:
        fill(product, 0.0, size, size)
        add_times_blocks(product, loading, branch, size, width)
        for i in range(size):
            seen = message[2 * size, i]
            for j in range(size):
                seen += product[i, j] * branch[2 * size, j]
                message[i, j] += product[i, j]
            message[2 * size, i] = seen


@subroutine
def merge(out: Matrix, gains: Matrix, pair: Matrix, size: int, free: Matrix) -> float:
    """Merge the two messages in `pair`, and give twice the contrasts' negated log density, less its constant.

    The rows of `gains` map the pair's z to the merged z, and then to whitened contrasts. Those follow it.
    """
    double, rows = 2 * size, 2 * size + 1
    stacked, free = take(free, double, size)
    seen, free = take(free, double, 1)
    product, free = take(free, size, double)
    factor, free = take(free, size, size)
    reciprocals, free = take(free, 1, size)
    null, contrasts = corner(gains, size, 0), transposed(corner(gains, double, 0))
    for side in range(2):
        copy(corner(stacked, side * size, 0), corner(pair, side * rows, 0), size, size)
        for i in range(size):
            seen[side * size + i, 0] = pair[side * rows + double, i]
    triangularise(stacked, transposed(gains), out, double, size, free)

    _times_noise(product, null, pair, size)
    multiply_symmetric(factor, 0.0, 1.0, product, transposed(null), size, double)
    cholesky(factor, reciprocals, size)
    solve(factor, reciprocals, null, size, double)
    multiply(stacked, 0.0, 1.0, gains, transposed(product), size, size, double)
    solve(factor, reciprocals, transposed(stacked), size, size)
    multiply(gains, 1.0, -1.0, stacked, null, size, double, size)
    _times_noise(product, gains, pair, size)
    multiply_symmetric(corner(out, size, 0), 0.0, 1.0, product, transposed(gains), size, double)
    apply(transposed(corner(out, double, 0)), 0.0, 1.0, gains, seen, size, double)
    apply(contrasts, 0.0, 1.0, null, seen, size, double)

    result, pivots = 0.0, splat(1.0)
    for i in range(size):
        result += total(contrasts[i, 0] * contrasts[i, 0])
        pivots *= reciprocals[0, i]
        if i % 8 == 7 or i == size - 1:
            reciprocals[0, i], pivots = pivots, splat(1.0)
            for lane in range(LANES):
                result -= 2 * math.log(reciprocals[0, i, lane])
    return result


@inline
def _times_noise(out: Matrix, a: Matrix, pair: Matrix, size: int) -> None:
    for side in range(2):
        noise, column = corner(pair, side * (2 * size + 1) + size, 0), side * size
        multiply(corner(out, 0, column), 0.0, 1.0, corner(a, 0, column), noise, size, size, size)


@subroutine
def split(out: Matrix, merged: Matrix, gains: Matrix, side: int, size: int, free: Matrix) -> None:
    """Undo `merge` for one side. The rows of `merged` and of `out` are M, N, u and the posterior mean."""
    double, product = 2 * size, take(free, size, size)[0]
    kept, null = corner(gains, 0, side * size), corner(gains, size, side * size)
    precision, residual = corner(out, size, 0), transposed(corner(out, double, 0))
    multiply(out, 0.0, 1.0, transposed(kept), merged, size, size, size)
    multiply(product, 0.0, 1.0, corner(merged, size, 0), kept, size, size, size)
    multiply_symmetric(precision, 0.0, 1.0, transposed(kept), product, size, size)
    multiply_symmetric(precision, 1.0, 1.0, transposed(null), null, size, size)
    apply(residual, 0.0, 1.0, transposed(kept), transposed(corner(merged, double, 0)), size, size)
    apply(residual, 1.0, 1.0, transposed(null), transposed(corner(gains, double, 0)), size, size)
    for i in range(size):
        out[double + 1, i] = merged[double + 1, i]


@subroutine
def descend(
    message: Matrix, for_branch: Matrix, loading: Matrix, branch: Matrix, size: int, width: int, free: Matrix
) -> None:
    """Undo `ascend`: take M, N, u and the mean to the foot of the branch, and give the branch's gradients."""
    double = 2 * size
    product, free = take(free, size, size)
    before, free = take(free, size, size)
    pull, free = take(free, size, 1)
    offset = take(free, size, 1)[0]
    variance, for_variance = corner(branch, size, 0), corner(for_branch, size, 0)
    apply(pull, 0.0, 1.0, transposed(loading), transposed(corner(message, double, 0)), size, size)
    for i in range(size):
        offset[i, 0] = message[double + 1, i] - branch[double, i]
    for i in range(size):
        mean, for_optimum = message[double + 1, i], splat(0.0)
        for j in range(size):
            for_branch[i, j], for_variance[i, j] = pull[i, 0] * offset[j, 0], 0.5 * pull[i, 0] * pull[j, 0]
            mean += variance[i, j] * pull[j, 0]
        for j in range(0 if width > 2 else i & ~1, size if width > 2 else min((i & ~1) + width, size)):
            mean += branch[i, j] * offset[j, 0]
            for_optimum -= branch[j, i] * pull[j, 0]
        message[double + 1, i], for_branch[double, i] = mean, for_optimum
    add_block_products(for_branch, -1.0, transposed(loading), message, size, width)
    multiply(product, 0.0, 1.0, corner(message, size, 0), loading, size, size, size)
    multiply_symmetric(for_variance, 1.0, -0.5, transposed(loading), product, size, size)
    if width:
        copy(before, message, size, size)
        add_times_blocks(message, before, transposed(branch), size, width)
    multiply(message, 1.0, 1.0, product, variance, size, size, size)


@subroutine
def descend_covariance(
    covariance: Matrix, message: Matrix, loading: Matrix, branch: Matrix, size: int, width: int, free: Matrix
) -> None:
    """The posterior covariance at the foot of a branch, from that and the message at its top."""
    reach, free = take(free, size, size)
    first, free = take(free, size, size)
    second, variance = take(free, size, size)[0], corner(branch, size, 0)
    copy(first, covariance, size, size)
    add_spread(covariance, branch, first, second, size, width)
    multiply(reach, 0.0, 1.0, loading, variance, size, size, size)
    copy(first, message, size, size)
    add_times_blocks(first, message, transposed(branch), size, width)
    multiply(first, 1.0, 0.5, corner(message, size, 0), reach, size, size, size)
    multiply(second, 0.0, 1.0, transposed(reach), first, size, size, size)
    for i in range(size):
        for j in range(size):
            covariance[i, j] += variance[i, j] - second[i, j] - second[j, i]
