"""Pruning and its exact adjoint in a real eigenbasis, in O(K^3 + N K^2).

With Q = V L V^-1, a branch of length t carries the message p from below to m = p + V (e b), where
e = expm1(t L) and b = V^-1 p. With u the message from above, scaled so that u'm = 1, and a = V'u,

    dlogL/dQ = V^-T A V',    A[i,j] = sum over branches of (e_i a_i b_j - a_i e_j b_j) / (L_i - L_j).

Where two eigenvalues nearly meet, the trapezoid rule t (exp(t L_i) + exp(t L_j)) / 2 replaces the quotient
(e_i - e_j) / (L_i - L_j). Either sum is a matrix product, so equal rates cost O(N K^2) too.

Conjugate pairs come first, each in two neighbouring lanes that hold a real and an imaginary part. Vectors
are padded to `width`, a multiple of LANES.
"""

from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels import simd
from phyloq.kernels.discrete.layout import BATCH, Layout
from phyloq.kernels.jit import inline, kernel, subroutine
from phyloq.kernels.simd import full, load, maximum, shifted, store, total, unchecked

LANES = 8
FORM = simd.shape(1, LANES)
TERMS, RADIUS = 12, 0.25
"""The series for expm1 is exact to rounding within this radius."""
CLOSE = 1e-5
"""The relative gap at which the quotient and the trapezoid rule are equally accurate."""
EPSILON = 2.2e-16
FLOOR = 1e-100


class Workspace(NamedTuple):
    """Flat arrays of rows, each with LANES spare rows for `_product` to run into."""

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
    basis: Floats
    """V, V', V^-1 and V^-T."""
    sums: Floats
    """Three matrices."""
    series: Floats
    """L^k / k! in units of the largest eigenvalue, for k = 1 to TERMS."""
    lanes: Floats
    """Rows that mark the first of a pair, the second of a pair and the real states; then the eigenvalues."""


def workspace(num_rows: int, num_slots: int, width: int) -> Workspace:
    slots, rows = num_slots + LANES, num_rows + LANES
    heights = slots, slots, rows, rows, rows, rows / width, 6 * BATCH, 4 * width, 3 * width, TERMS, 4
    return Workspace(*(simd.aligned_zeros(round(height * width)) for height in heights))


@simd.operation
def _swap(_: Any, value: Any) -> Any:
    """Exchange the lanes of each pair."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        swapped = simd.shuffle(builder, builder.extract_value(args[0], 0), (i ^ 1 for i in range(LANES)))
        return builder.insert_value(args[0], swapped, 0)

    return value(value), emit


@inline
def _split(z: Any, first: Any, second: Any) -> Any:
    """(x, y) such that z times w is x w + y swap(w), and the conjugate of z times w is x w - y swap(w)."""
    other = _swap(z)
    return (1.0 - second) * z + second * other, second * z - first * other


@subroutine
def _product(
    x: Any, down: int, along: int, rows: int, inner: int, y: Any, out: Any, width: int, add: bool
) -> None:
    """out = X y, or out += X y, for X[r, k] = x[r down + k along]. Rows are done eight at a time."""
    for r in range(0, rows, 8):
        for c in range(0, width, LANES):
            tile = shifted(out, r * width + c)
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = full(y, 0.0, FORM)
            if add:
                s0, s1 = load(tile, 0, FORM), load(tile, width, FORM)
                s2, s3 = load(tile, 2 * width, FORM), load(tile, 3 * width, FORM)
                s4, s5 = load(tile, 4 * width, FORM), load(tile, 5 * width, FORM)
                s6, s7 = load(tile, 6 * width, FORM), load(tile, 7 * width, FORM)
            for k in range(inner):
                row, column = load(y, k * width + c, FORM), shifted(x, r * down + k * along)
                s0 += row * column[0]
                s1 += row * column[down]
                s2 += row * column[2 * down]
                s3 += row * column[3 * down]
                s4 += row * column[4 * down]
                s5 += row * column[5 * down]
                s6 += row * column[6 * down]
                s7 += row * column[7 * down]
            store(tile, 0, s0)
            store(tile, width, s1)
            store(tile, 2 * width, s2)
            store(tile, 3 * width, s3)
            store(tile, 4 * width, s4)
            store(tile, 5 * width, s5)
            store(tile, 6 * width, s6)
            store(tile, 7 * width, s7)


@subroutine
def _prepare(work: Any, values: Any, vectors: Any, inverse: Any, size: int, width: int) -> float:
    """Lay out the decomposition, and return the largest eigenvalue's modulus."""
    area, speed = width * width, 1e-300
    for i in range(size):
        speed = max(speed, np.sqrt(values[i].real ** 2 + values[i].imag ** 2))
        for j in range(size):
            work.basis[i * width + j] = work.basis[area + j * width + i] = vectors[i * size + j]
            work.basis[2 * area + i * width + j] = inverse[i * size + j]
            work.basis[3 * area + j * width + i] = inverse[i * size + j]
    for i in range(size):
        value = values[i]
        is_second = value.imag < 0
        work.lanes[i], work.lanes[width + i], work.lanes[2 * width + i] = value.imag > 0, is_second, 1.0
        work.lanes[3 * width + i] = -value.imag if is_second else value.real
        term = 1.0 + 0j
        for k in range(TERMS):
            term *= value * (1 / (speed * (k + 1)))
            work.series[k * width + i] = -term.imag if is_second else term.real
    return speed


@subroutine
def _ascend(tree: Any, num_batches: int, times: Any, work: Any, speed: float, size: int, width: int) -> float:
    """Carry the messages to the root, and return the log of the factors that were taken out of them."""
    transposed, inverse_transposed = (
        shifted(work.basis, width * width),
        shifted(work.basis, 3 * width * width),
    )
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
            _product(below, width, 1, count, size, inverse_transposed, projected, width, False)
        for r in range(count):
            row = start + r
            x, halvings = times[row] * speed, 0
            while x > RADIUS:
                x, halvings = 0.5 * x, halvings + 1
            for c in range(0, width, LANES):
                first, second = load(work.lanes, c, FORM), load(work.lanes, width + c, FORM)
                even, odd = full(times, 0.0, FORM), full(times, 0.0, FORM)
                for k in range(TERMS - 2, -1, -2):
                    odd = odd * (x * x) + load(work.series, k * width + c, FORM)
                    even = even * (x * x) + load(work.series, (k + 1) * width + c, FORM)
                e = (even * x + odd) * x
                real, imaginary = _split(e, first, second)
                for _ in range(halvings):
                    e = (real + 2.0) * e + imaginary * _swap(e)
                    real, imaginary = _split(e, first, second)
                store(work.change, row * width + c, e)
                b = load(work.projected, tree.slot[row] * width + c, FORM)
                store(changed, r * width + c, real * b + imaginary * _swap(b))
        _product(changed, width, 1, count, size, transposed, moved, width, False)
        for r in range(count):
            row = start + r
            # What rounding may have lost is kept at the size of the error, where its effect can be seen.
            floor = FLOOR + 0.01 * EPSILON * min(times[row] * speed, 1.0)
            for c in range(0, width, LANES):
                m = load(work.below, tree.slot[row] * width + c, FORM) + load(moved, r * width + c, FORM)
                store(
                    work.carried, row * width + c, maximum(m, load(work.lanes, 2 * width + c, FORM) * floor)
                )
    return log_scale + np.log(scale)


@subroutine
def _descend(
    tree: Any,
    num_batches: int,
    times: Any,
    work: Any,
    size: int,
    width: int,
    quotients: bool,
    trapezoids: bool,
    keep: bool,
    time_gradient: Any,
) -> float:
    """Carry the messages from above to the tips, and return the largest entry of any.

    The first of `work.sums` gets the quotients' numerators. The second gets the trapezoid sums, or without
    `quotients` their first-order form; if `trapezoids` is false, only its diagonal blocks are filled.
    """
    area, block = width * width, 2 * BATCH * width
    lefts, rights, moved = work.scratch, shifted(work.scratch, block), shifted(work.scratch, 2 * block)
    numerators, integrals, diagonals = work.sums, shifted(work.sums, area), shifted(work.sums, 2 * area)
    largest = full(times, 0.0, FORM)
    for batch in range(num_batches - 1, -1, -1):
        start, count = tree.batches[batch], tree.batches[batch + 1] - tree.batches[batch]
        half = count * width
        # Two products become one: `lefts` stacks e a on a, and `rights` stacks b on -e b.
        above = shifted(work.carried, start * width)
        _product(above, width, 1, count, size, work.basis, shifted(lefts, half), width, False)
        for r in range(count):
            row, slope = start + r, full(times, 0.0, FORM)
            for c in range(0, width, LANES):
                at = r * width + c
                first, second = load(work.lanes, c, FORM), load(work.lanes, width + c, FORM)
                real, imaginary = _split(load(work.change, row * width + c, FORM), first, second)
                a, b = load(lefts, half + at, FORM), load(work.projected, tree.slot[row] * width + c, FORM)
                changed = real * a - imaginary * _swap(a)
                store(lefts, at, changed)
                store(rights, at, b)
                store(rights, half + at, 0.0 - real * b - imaginary * _swap(b))
                same, crossed = (a + changed) * b, (a + changed) * _swap(b)
                store(diagonals, c, load(diagonals, c, FORM) + same * times[row])
                store(diagonals, width + c, load(diagonals, width + c, FORM) + crossed * times[row])
                real, imaginary = _split(load(work.lanes, 3 * width + c, FORM), first, second)
                slope += real * same + imaginary * crossed
                largest = maximum(largest, load(above, at, FORM))
            time_gradient[row] = total(slope)
        if quotients:
            _product(lefts, 1, width, size, 2 * count, rights, numerators, width, True)
        if keep or tree.left[start] >= 0:
            _product(lefts, width, 1, count, size, shifted(work.basis, 2 * area), moved, width, False)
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
            _product(lefts, 1, width, size, 2 * count if quotients else count, rights, integrals, width, True)
    if not trapezoids:
        for i in range(size):
            integrals[i * width + (i ^ 1)], integrals[i * width + i] = diagonals[width + i], diagonals[i]
    return simd.largest(largest)


@inline
def _relative_gap(x: complex, y: complex, longest: float) -> float:
    """|x - y| against the larger of the two, or against the slowest decay that any branch can tell from 0."""
    scale = max(x.real**2 + x.imag**2, y.real**2 + y.imag**2) * longest**2
    return np.sqrt(((x - y).real ** 2 + (x - y).imag ** 2) * longest**2 / max(scale, 1.0))


@inline
def _entry(work: Any, values: Any, i: int, j: int, width: int, longest: float, quotients: bool) -> complex:
    """A[i,j] in the complex eigenbasis, whose coordinates are b + i swap(b) and a - i swap(a)."""
    k, n = i ^ (values[i].imag != 0), j ^ (values[j].imag != 0)
    apart = quotients and _relative_gap(values[i], values[j], longest) >= CLOSE
    sums = shifted(work.sums, 0 if apart else width * width)
    entry = complex(sums[i * width + j] + sums[k * width + n], sums[i * width + n] - sums[k * width + j])
    gap = values[i] - values[j]
    return entry * gap.conjugate() * (1 / (gap.real**2 + gap.imag**2)) if apart else entry


@subroutine
def _residual(work: Any, matrix: Any, size: int, width: int) -> float:
    """The largest entry of V L V^-1 - Q, which shows the rounding that the basis brings."""
    area = width * width
    for i in range(size):
        for c in range(0, width, LANES):
            first, second = load(work.lanes, c, FORM), load(work.lanes, width + c, FORM)
            real, imaginary = _split(load(work.lanes, 3 * width + c, FORM), first, second)
            row = load(work.basis, i * width + c, FORM)
            store(work.sums, i * width + c, real * row - imaginary * _swap(row))
    rebuilt, largest = shifted(work.sums, area), 0.0
    _product(work.sums, width, 1, size, size, shifted(work.basis, 2 * area), rebuilt, width, False)
    for i in range(size):
        for j in range(size):
            largest = max(largest, abs(rebuilt[i * width + j] - matrix[i * size + j]))
    return largest


@subroutine
def _amplification(work: Any, values: Any, size: int, width: int, longest: float) -> tuple[float, bool]:
    """How much the adjoint can magnify rounding, and whether any two eigenvalues are close."""
    conditions, largest, any_close = work.scratch, 0.0, False
    for i in range(size):
        squares = 0.0
        for j in range(size):
            squares += work.basis[(2 * width + i) * width + j] ** 2
        conditions[i] = np.sqrt(squares)
        largest = max(largest, squares)
        for j in range(i):
            gap = _relative_gap(values[i], values[j], longest)
            any_close |= gap < CLOSE
            loss = 1 + gap * gap / (12 * EPSILON) if gap < CLOSE else 1 / gap
            largest = max(largest, conditions[i] * conditions[j] * loss)
    return largest, any_close


@kernel
def prune(
    layout: Layout,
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
    tree, work, times, values = (
        unchecked(layout),
        unchecked(workspace),
        unchecked(lengths),
        unchecked(eigenvalues),
    )
    size, width, num_batches = len(root), len(workspace.lanes) // 4, len(layout.batches) - 1
    area, longest = width * width, 0.0
    for length in lengths:
        longest = max(longest, length)
    speed = _prepare(work, values, unchecked(vectors), unchecked(inverse), size, width)
    amplification, any_close = _amplification(work, values, size, width, longest)
    if not (amplification * EPSILON < 1e-7 and speed * longest < 1e9):
        return np.nan
    error = _residual(work, unchecked(matrix), size, width) + EPSILON * speed
    _product(
        work.below,
        width,
        1,
        tree.num_patterns,
        size,
        shifted(work.basis, 3 * area),
        work.projected,
        width,
        False,
    )
    log_likelihood = _ascend(tree, num_batches, times, work, speed, size, width)
    top, likelihood = shifted(work.carried, (len(lengths) - 1) * width), 0.0
    for i in range(size):
        likelihood += root[i] * top[i]
    log_likelihood += np.log(likelihood)
    for i in range(size):
        root_gradient[i], top[i] = top[i] / likelihood, root[i] / likelihood
    for i in range(3 * area):
        work.sums[i] = 0.0
    trapezoids = any_close or not exact
    largest = _descend(
        tree, num_batches, times, work, size, width, exact, trapezoids, keep, unchecked(time_gradient)
    )
    adjoint, halfway = shifted(work.sums, 2 * area), shifted(work.sums, area)
    for i in range(size):
        for j in range(size):
            entry = _entry(work, values, i, j, width, longest, exact)
            if values[j].imag == 0:
                adjoint[i * width + j] = 0.5 * (entry.real + entry.imag)
            elif j % 2 == 0:
                adjoint[i * width + j], adjoint[i * width + j + 1] = 0.5 * entry.real, 0.5 * entry.imag
            else:
                adjoint[i * width + j] += 0.5 * entry.real
                adjoint[i * width + j - 1] += 0.5 * entry.imag
    _product(adjoint, width, 1, size, size, shifted(work.basis, area), halfway, width, False)
    _product(shifted(work.basis, 3 * area), width, 1, size, size, halfway, work.sums, width, False)
    sensitivity = 0.0
    for i in range(size):
        for j in range(size):
            matrix_gradient[i, j] = work.sums[i * width + j]
            sensitivity += abs(work.sums[i * width + j])
    # The result is exact for a matrix within `error` of Q, and the gradient says what that can change.
    accurate = error * sensitivity < 1e-9 * max(1.0, 0.05 * abs(log_likelihood))
    return log_likelihood if accurate and largest * FLOOR < EPSILON else np.nan
