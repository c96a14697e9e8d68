"""A rate matrix as Q = V L V^-1 in real arithmetic: products with it, its accuracy, and the way back to Q.

Conjugate pairs come first, each in two neighbouring lanes that hold a real and an imaginary part. Rows are
padded to `width`, a multiple of LANES, and every array of rows has LANES spare ones to run into.
"""

from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels import simd
from phyloq.kernels.jit import inline, subroutine
from phyloq.kernels.simd import full, load, shifted, store

LANES = 8
FORM = simd.shape(1, LANES)
TERMS, RADIUS = 12, 0.25
"""The series for expm1 is exact to rounding within this radius."""
CLOSE = 1e-5
"""The relative gap at which the quotient and the trapezoid rule are equally accurate."""
EPSILON = 2.2e-16


class Basis(NamedTuple):
    size: int
    width: int
    vectors: Floats
    transposed: Floats
    inverse: Floats
    inverse_transposed: Floats
    series: Floats
    """L^k / k! in units of the largest eigenvalue, for k = 1 to TERMS."""
    lanes: Floats
    """Rows that mark the first of a pair, the second of a pair and the real states; then the eigenvalues."""
    sums: Floats
    """Three matrices: the quotients' numerators, the trapezoid sums, and scratch space."""
    apart: Ints
    close: Ints
    """For each tile of LANES x LANES pairs of eigenvalues, whether it needs the first sum, and the second."""


def empty_basis(size: int) -> Basis:
    count = -(-size // LANES)
    width = count * LANES
    rows = (simd.aligned_zeros(height * width) for height in (*[width] * 4, TERMS, 4, 3 * width))
    return Basis(size, width, *rows, *np.zeros((2, count * count), int))  # type: ignore[call-arg, arg-type]


@simd.operation
def swap(_: Any, value: Any) -> Any:
    """Exchange the lanes of each pair."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        swapped = simd.shuffle(builder, builder.extract_value(args[0], 0), (i ^ 1 for i in range(LANES)))
        return builder.insert_value(args[0], swapped, 0)

    return value(value), emit


@inline
def split(z: Any, first: Any, second: Any) -> Any:
    """(x, y) such that z times w is x w + y swap(w), and the conjugate of z times w is x w - y swap(w)."""
    other = swap(z)
    return (1.0 - second) * z + second * other, second * z - first * other


@inline
def marks(basis: Basis, c: int) -> tuple[Any, Any]:
    return load(basis.lanes, c, FORM), load(basis.lanes, basis.width + c, FORM)


@inline
def eigenvalues_at(basis: Basis, c: int) -> tuple[Any, Any]:
    """As `split` gives them."""
    return split(load(basis.lanes, 3 * basis.width + c, FORM), *marks(basis, c))


@inline
def expm1(basis: Basis, c: int, x: float, doublings: int) -> Any:
    """Of one vector of eigenvalues, in units of the largest, times x 2^doublings."""
    even = odd = full(basis.series, 0.0, FORM)
    for k in range(TERMS - 2, -1, -2):
        odd = odd * (x * x) + load(basis.series, k * basis.width + c, FORM)
        even = even * (x * x) + load(basis.series, (k + 1) * basis.width + c, FORM)
    e, (first, second) = (even * x + odd) * x, marks(basis, c)
    for _ in range(doublings):
        real, imaginary = split(e, first, second)
        e = (real + 2.0) * e + imaginary * swap(e)
    return e


@inline
def _tile(x: Any, down: int, along: int, inner: int, y: Any, out: Any, width: int, add: bool) -> None:
    """Eight rows and one vector of out = X y, or of out += X y, for X[r, k] = x[r down + k along]."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = full(y, 0.0, FORM)
    if add:
        s0, s1 = load(out, 0, FORM), load(out, width, FORM)
        s2, s3 = load(out, 2 * width, FORM), load(out, 3 * width, FORM)
        s4, s5 = load(out, 4 * width, FORM), load(out, 5 * width, FORM)
        s6, s7 = load(out, 6 * width, FORM), load(out, 7 * width, FORM)
    for k in range(inner):
        row, column = load(y, k * width, FORM), shifted(x, k * along)
        s0 += row * column[0]
        s1 += row * column[down]
        s2 += row * column[2 * down]
        s3 += row * column[3 * down]
        s4 += row * column[4 * down]
        s5 += row * column[5 * down]
        s6 += row * column[6 * down]
        s7 += row * column[7 * down]
    store(out, 0, s0)
    store(out, width, s1)
    store(out, 2 * width, s2)
    store(out, 3 * width, s3)
    store(out, 4 * width, s4)
    store(out, 5 * width, s5)
    store(out, 6 * width, s6)
    store(out, 7 * width, s7)


@subroutine
def multiply(x: Any, count: int, matrix: Any, out: Any, size: int, width: int) -> None:
    """`count` rows of x times the matrix."""
    for c in range(0, width, LANES):
        for at in range(0, count * width, LANES * width):
            _tile(shifted(x, at), width, 1, size, shifted(matrix, c), shifted(out, at + c), width, False)


@subroutine
def accumulate(x: Any, y: Any, count: int, out: Any, wanted: Any, width: int) -> None:
    """Add x'y, over `count` rows, to the wanted tiles of `out`."""
    for r in range(0, width, LANES):
        for c in range(0, width, LANES):
            if wanted[(r * (width // LANES) + c) // LANES]:
                _tile(shifted(x, r), 1, width, count, shifted(y, c), shifted(out, r * width + c), width, True)


@subroutine
def prepare(basis: Basis, values: Any, vectors: Any, inverse: Any) -> float:
    """Lay out the decomposition, and return the largest eigenvalue's modulus."""
    size, width, speed = basis.size, basis.width, 1e-300
    for i in range(size):
        speed = max(speed, np.sqrt(values[i].real ** 2 + values[i].imag ** 2))
        for j in range(size):
            basis.vectors[i * width + j] = basis.transposed[j * width + i] = vectors[i * size + j]
            basis.inverse[i * width + j] = basis.inverse_transposed[j * width + i] = inverse[i * size + j]
    for i in range(size):
        value = values[i]
        is_second = value.imag < 0
        basis.lanes[i], basis.lanes[width + i], basis.lanes[2 * width + i] = value.imag > 0, is_second, 1.0
        basis.lanes[3 * width + i] = -value.imag if is_second else value.real
        term = 1.0 + 0j
        for k in range(TERMS):
            term *= value * (1 / (speed * (k + 1)))
            basis.series[k * width + i] = -term.imag if is_second else term.real
    return speed


@inline
def _relative_gap(x: complex, y: complex, longest: float) -> float:
    """|x - y| against the larger of the two, or against the slowest decay that any branch can tell from 0."""
    scale = max(x.real**2 + x.imag**2, y.real**2 + y.imag**2) * longest**2
    return np.sqrt(((x - y).real ** 2 + (x - y).imag ** 2) * longest**2 / max(scale, 1.0))


@subroutine
def amplification(basis: Basis, values: Any, longest: float, exact: bool) -> tuple[float, bool]:
    """How much the adjoint can magnify rounding, and whether it needs trapezoid sums off the diagonal.

    It also marks the tiles that each sum is needed for.
    """
    conditions, largest, any_close, count = basis.sums, 0.0, not exact, basis.width // LANES
    for tile in range(count * count):
        basis.apart[tile], basis.close[tile] = False, not exact or tile % (count + 1) == 0
    for i in range(basis.size):
        squares = 0.0
        for j in range(basis.size):
            squares += basis.inverse[i * basis.width + j] ** 2
        conditions[i] = np.sqrt(squares)
        largest = max(largest, squares)
        for j in range(i):
            gap = _relative_gap(values[i], values[j], longest)
            any_close |= gap < CLOSE
            loss = 1 + gap * gap / (12 * EPSILON) if gap < CLOSE else 1 / gap
            largest = max(largest, conditions[i] * conditions[j] * loss)
            tiles = basis.apart if exact and gap >= CLOSE else basis.close
            tiles[i // LANES * count + j // LANES] = tiles[j // LANES * count + i // LANES] = True
    return largest, any_close


@subroutine
def residual(basis: Basis, matrix: Any) -> float:
    """The largest entry of V L V^-1 - Q, which shows the rounding that the basis brings."""
    size, width = basis.size, basis.width
    for i in range(size):
        for c in range(0, width, LANES):
            (real, imaginary), row = eigenvalues_at(basis, c), load(basis.vectors, i * width + c, FORM)
            store(basis.sums, i * width + c, real * row - imaginary * swap(row))
    rebuilt, largest = shifted(basis.sums, width * width), 0.0
    multiply(basis.sums, size, basis.inverse, rebuilt, size, width)
    for i in range(size):
        for j in range(size):
            largest = max(largest, abs(rebuilt[i * width + j] - matrix[i * size + j]))
    return largest


@inline
def _entry(basis: Basis, values: Any, i: int, j: int, longest: float, exact: bool) -> complex:
    """A[i,j] in the complex eigenbasis, whose coordinates are b + i swap(b) and a - i swap(a)."""
    k, n, width = i ^ (values[i].imag != 0), j ^ (values[j].imag != 0), basis.width
    apart = exact and _relative_gap(values[i], values[j], longest) >= CLOSE
    sums = shifted(basis.sums, 0 if apart else width * width)
    entry = complex(sums[i * width + j] + sums[k * width + n], sums[i * width + n] - sums[k * width + j])
    gap = values[i] - values[j]
    return entry * gap.conjugate() * (1 / (gap.real**2 + gap.imag**2)) if apart else entry


@subroutine
def pull_back(basis: Basis, values: Any, longest: float, exact: bool, gradient: Any) -> float:
    """Turn the sums into the gradient V^-T A V' for Q, and return the sum of its entries' sizes."""
    size, width, sensitivity = basis.size, basis.width, 0.0
    adjoint, halfway = shifted(basis.sums, 2 * width * width), shifted(basis.sums, width * width)
    for i in range(size):
        for j in range(size):
            entry = _entry(basis, values, i, j, longest, exact)
            if values[j].imag == 0:
                adjoint[i * width + j] = 0.5 * (entry.real + entry.imag)
            elif j % 2 == 0:
                adjoint[i * width + j], adjoint[i * width + j + 1] = 0.5 * entry.real, 0.5 * entry.imag
            else:
                adjoint[i * width + j] += 0.5 * entry.real
                adjoint[i * width + j - 1] += 0.5 * entry.imag
    multiply(adjoint, size, basis.transposed, halfway, size, width)
    multiply(basis.inverse_transposed, size, halfway, basis.sums, size, width)
    for i in range(size):
        for j in range(size):
            gradient[i * size + j] = basis.sums[i * width + j]
            sensitivity += abs(basis.sums[i * width + j])
    return sensitivity
