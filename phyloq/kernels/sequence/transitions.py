"""Transition matrices for every branch and rate class, and their adjoint, for any rate matrix.

With J = I + Q / m and m at least the largest rate of leaving a state, exp(tQ) is the sum over n of
Poisson(n; mt) J^n. No term is negative, so tiny probabilities keep their digits, and complex, repeated and
defective spectra need no care. The powers are shared by all branches, which leaves O(K^2) for each term.
Long branches are halved until the series is short, and then squared back.
"""

from typing import Any, NamedTuple

from phyloq.core.arrays import Floats
from phyloq.kernels.elementary import expm1
from phyloq.kernels.jit import kernel, subroutine
from phyloq.kernels.products import Layout, add_outer, hold, put_back, transform_row
from phyloq.kernels.simd import fold_sum, full, largest, load, shifted, store, tile, total, unchecked

MOST_EVENTS = 2.0
MOST_TERMS = 26
MOST_SQUARINGS = 40


class Series(NamedTuple):
    """Scratch space. `exponentiate` leaves the powers in it for `pull_back`."""

    powers: Floats
    """MOST_TERMS + 1 matrices."""
    adjoints: Floats
    """MOST_TERMS + 3 matrices."""
    squares: Floats
    """MOST_SQUARINGS + 1 matrices."""
    weights: Floats
    """MOST_TERMS vectors."""


@subroutine
def _multiply(layout: Layout, a: Any, b: Any, product: Any) -> None:
    matrix, length = hold(a, 0, layout), len(layout.length)
    for j in range(len(layout.states)):
        store(product, j * length, transform_row(matrix, load(b, j * length, layout.row), layout))


@subroutine
def _transpose(layout: Layout, matrix: Any, transposed: Any) -> None:
    length, lanes = len(layout.length), len(layout.lanes)
    for j in range(len(layout.states)):
        for i in range(len(layout.states)):
            store(transposed, i * length + j * lanes, load(matrix, j * length + i * lanes, layout.classes))


@subroutine
def _multiply_back(layout: Layout, a_transposed: Any, b: Any, adjoint: Any, for_a: Any, for_b: Any) -> None:
    """Add the gradients for a and b, given that for their product."""
    length, matrix, gradient = len(layout.length), hold(a_transposed, 0, layout), hold(for_a, 0, layout)
    for j in range(len(layout.states)):
        column = load(adjoint, j * length, layout.row)
        gradient = add_outer(gradient, column, load(b, j * length, layout.row), layout)
    put_back(for_a, 0, gradient)
    for j in range(len(layout.states)):
        column = transform_row(matrix, load(adjoint, j * length, layout.row), layout)
        store(for_b, j * length, column + load(for_b, j * length, layout.row))


@subroutine
def _poisson_weights(layout: Layout, events: Any, weights: Any) -> tuple[int, int]:
    """Fill `weights` for the classes' expected events; return the numbers of terms and of squarings."""
    most, squarings = largest(events), 0
    while most > MOST_EVENTS and squarings < MOST_SQUARINGS:
        most, events, squarings = most / 2, events * 0.5, squarings + 1
    weight, terms, bound = 1.0 + expm1(0.0 - events), 0, 1.0
    while terms < 4 or (bound > 1e-16 * most and terms < MOST_TERMS):
        store(weights, terms * len(layout.row[1]), weight)
        terms += 1
        weight *= events * (1 / terms)
        bound *= most * (1 / terms)
    return terms, squarings


@subroutine
def _sum_series(layout: Layout, series: Series, terms: int, matrix: Any) -> None:
    length, width = len(layout.length), len(layout.row[1])
    for j in range(len(layout.states)):
        column = full(matrix, 0.0, layout.row)
        for n in range(terms - 1, -1, -1):
            power = load(series.powers, (n * len(layout.states) + j) * length, layout.row)
            column += load(series.weights, n * width, layout.vector) * power
        store(matrix, j * length, column)


@kernel
def exponentiate(
    layout: Layout,
    q: Floats,
    lengths: Floats,
    rates: Floats,
    scratch: Series,
    matrices: Floats,
    transposed: Floats,
) -> float:
    """Fill matrices[plane, branch] with exp(length rate q), and their transposes; return m."""
    num_states, lanes, length = len(layout.states), len(layout.lanes), len(layout.length)
    size, series, speed = num_states * length, unchecked(scratch), 1e-300
    for i in range(num_states):
        speed = max(speed, -q[i, i])
    for j in range(num_states):
        for i in range(num_states):
            for lane in range(lanes):
                series.powers[j * length + i * lanes + lane] = 1.0 if i == j else 0.0
                series.powers[size + j * length + i * lanes + lane] = (i == j) + q[i, j] / speed
    jump = shifted(series.powers, size)
    for n in range(1, MOST_TERMS):
        _multiply(layout, jump, shifted(series.powers, n * size), shifted(series.powers, (n + 1) * size))
    for plane in range(len(rates) // lanes):
        speeds = tile(load(rates, plane * lanes, layout.classes) * speed, layout.row[1])
        for branch in range(len(lengths)):
            place = (plane * len(lengths) + branch) * size
            matrix = shifted(matrices, place)
            terms, squarings = _poisson_weights(layout, speeds * lengths[branch], series.weights)
            _sum_series(layout, series, terms, series.squares if squarings else matrix)
            for k in range(1, squarings + 1):
                half = shifted(series.squares, (k - 1) * size)
                _multiply(layout, half, half, shifted(half, size) if k < squarings else matrix)
            _transpose(layout, matrix, shifted(transposed, place))
    return speed


@kernel
def pull_back(
    layout: Layout,
    speed: float,
    lengths: Floats,
    rates: Floats,
    scratch: Series,
    gradients: Floats,
    for_q: Floats,
    for_lengths: Floats,
    for_rates: Floats,
) -> None:
    """Turn the matrices' gradients into those for q, the lengths and the rates. It overwrites them.

    With an empty `for_q` it leaves that one out, which is half the work.
    """
    num_states, lanes, length = len(layout.states), len(layout.lanes), len(layout.length)
    size, width, series = num_states * length, len(layout.row[1]), unchecked(scratch)
    zero = full(gradients, 0.0, layout.row)
    for column in range((MOST_TERMS + 3) * num_states):
        store(series.adjoints, column * length, zero)
    flipped, spare = (
        shifted(series.adjoints, MOST_TERMS * size),
        shifted(series.adjoints, (MOST_TERMS + 1) * size),
    )
    for plane in range(len(rates) // lanes):
        classes = load(rates, plane * lanes, layout.classes)
        speeds, for_classes = tile(classes * speed, layout.row[1]), classes * 0.0
        for branch in range(len(lengths)):
            adjoint = shifted(gradients, (plane * len(lengths) + branch) * size)
            terms, squarings = _poisson_weights(layout, speeds * lengths[branch], series.weights)
            if squarings:
                _sum_series(layout, series, terms, series.squares)
            for k in range(1, squarings):
                half = shifted(series.squares, (k - 1) * size)
                _multiply(layout, half, half, shifted(half, size))
            for k in range(squarings - 1, -1, -1):
                half = shifted(series.squares, k * size)
                for j in range(num_states):
                    store(spare, j * length, load(adjoint, j * length, layout.row))
                    store(adjoint, j * length, zero)
                _transpose(layout, half, flipped)
                _multiply_back(layout, flipped, half, spare, adjoint, adjoint)
            for_events = zero
            for j in range(num_states):
                column, slope = load(adjoint, j * length, layout.row), zero
                power = load(series.powers, j * length, layout.row)
                for n in range(terms):
                    weight, place = load(series.weights, n * width, layout.vector), n * size + j * length
                    if len(for_q):
                        so_far = load(series.adjoints, place, layout.row)
                        store(series.adjoints, place, so_far + weight * column)
                    following = load(series.powers, place + size, layout.row)
                    slope += weight * (following - power)
                    power = following
                for_events += slope * column
            for_times = fold_sum(for_events, layout.lanes) * (speed / (1 << squarings))
            for_lengths[branch] += total(for_times * classes)
            for_classes += for_times * lengths[branch]
        store(for_rates, plane * lanes, for_classes)
    if not len(for_q):
        return
    for_jump = shifted(series.adjoints, (MOST_TERMS + 2) * size)
    _transpose(layout, shifted(series.powers, size), flipped)
    for n in range(MOST_TERMS - 1, 0, -1):
        lower = shifted(series.adjoints, (n - 1) * size)
        _multiply_back(
            layout, flipped, shifted(series.powers, (n - 1) * size), shifted(lower, size), for_jump, lower
        )
    for i in range(num_states):
        for j in range(num_states):
            for_q[i, j] = total(load(for_jump, j * length + i * lanes, layout.classes)) / speed
