"""Partial likelihoods on plain columns, for a tree that keeps changing under a fixed reversible model.

Sites lie side by side in bundles, in single or double precision. A slot holds one node's partial
likelihoods as [bundle, class, state], each class followed by its power of two. Tips' slots come first and
have one class.
"""

from typing import Any, NamedTuple

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.elementary import LOG_2, expm1, split_log
from phyloq.kernels.jit import inline, subroutine
from phyloq.kernels.products import transform_bundle
from phyloq.kernels.simd import (
    Shape,
    as_double,
    exponent,
    fold_max,
    fold_sum,
    full,
    load,
    maximum,
    power_of_two,
    shifted,
    store,
    total,
    where_nonzero,
)

LONGEST = 20.0


class Columns(NamedTuple):
    bundle: Shape
    vector: Shape
    num_tips: int
    num_partitions: int
    num_classes: int
    """The most that any partition has. The others repeat their last, with no weight."""
    shortest: float
    """The least branch length."""
    rarest: float
    """The least transition probability, which keeps products of them normal numbers."""
    first_bundle: Ints
    """For each partition, and one more."""
    partials: Any
    weights: Any
    invariant: Any
    """Each column's probability as an invariant site."""
    models: Any
    """For each partition, the parts that `_model` finds."""
    scratch: Any
    table: Any
    """What `tabulate` leaves: for each bundle its constant term, its power of two, and [class, state]."""
    sites: Floats
    """Each column's log-likelihood, from the latest `branch_likelihood`."""


@inline
def _model(columns: Columns, partition: int) -> tuple[Any, Any, Any, Any, int, int]:
    """Pointers to a partition's numbers, and two sizes rounded up to whole vectors.

    They are each class's eigenvalues, the zero one last; the identity, and the projection on each other
    eigenvector; the matrix that takes partials to the eigenbasis; and the frequencies then class weights.
    """
    states, width = len(columns.bundle[0]), len(columns.bundle[1])
    square, spectrum = -(-states * states // width) * width, -(-columns.num_classes * states // width) * width
    size = spectrum + (states + 1) * square + states * width + columns.num_classes * width
    values = shifted(columns.models, partition * size)
    basis = shifted(values, spectrum + states * square)
    return values, shifted(values, spectrum), basis, shifted(basis, square), square, spectrum


@inline
def _slot(columns: Columns, slot: int) -> tuple[Any, int, int]:
    """A slot's partials, and the strides from bundle to bundle and from class to class."""
    size = (len(columns.bundle[0]) + 1) * len(columns.bundle[1])
    tips, classes = min(slot, columns.num_tips), columns.num_classes
    first = shifted(
        columns.partials,
        (tips + (slot - tips) * classes) * columns.first_bundle[columns.num_partitions] * size,
    )
    return (first, size, 0) if slot < columns.num_tips else (first, size * classes, size)


@subroutine
def _transition_matrices(columns: Columns, partition: int, length: float, matrices: Any) -> None:
    """P = I + sum of expm1(eigenvalue t) times its projection, so that short branches keep their digits."""
    values, projections, _, _, square, spectrum = _model(columns, partition)
    states, width = len(columns.bundle[0]), len(columns.bundle[1])
    for k in range(0, spectrum, width):
        store(columns.scratch, k, expm1(load(values, k, columns.vector) * length))
    for rate_class in range(columns.num_classes):
        for cell in range(0, square, width):
            change = full(matrices, 0.0, columns.vector)
            for k in range(1, states):
                growth = columns.scratch[rate_class * states + k - 1]
                change += growth * load(projections, k * square + cell, columns.vector)
            entries = maximum(change + load(projections, cell, columns.vector), columns.rarest)
            store(matrices, rate_class * square + cell, entries)


@subroutine
def join(
    columns: Columns, target: int, first: int, first_length: float, second: int, second_length: float
) -> None:
    """One step of pruning: fill a slot from two others and the branches above them."""
    out, stride, size = _slot(columns, target)
    x, x_stride, x_size = _slot(columns, first)
    y, y_stride, y_size = _slot(columns, second)
    power = len(columns.bundle[0]) * len(columns.bundle[1])
    for partition in range(columns.num_partitions):
        _, _, _, _, square, spectrum = _model(columns, partition)
        for_x = shifted(columns.scratch, spectrum)
        for_y = shifted(for_x, columns.num_classes * square)
        _transition_matrices(columns, partition, first_length, for_x)
        _transition_matrices(columns, partition, second_length, for_y)
        for rate_class in range(columns.num_classes):
            for bundle in range(columns.first_bundle[partition], columns.first_bundle[partition + 1]):
                at_x, at_y = bundle * x_stride + rate_class * x_size, bundle * y_stride + rate_class * y_size
                product = transform_bundle(for_x, rate_class * square, load(x, at_x, columns.bundle))
                product *= transform_bundle(for_y, rate_class * square, load(y, at_y, columns.bundle))
                shift, at = (
                    exponent(fold_max(product, columns.vector[1])),
                    bundle * stride + rate_class * size,
                )
                store(out, at, product * power_of_two(0.0 - shift))
                below = load(x, at_x + power, columns.vector) + load(y, at_y + power, columns.vector)
                store(out, at + power, below + shift)


@subroutine
def tabulate(columns: Columns, first: int, second: int) -> None:
    """Prepare `branch_likelihood` for the branch between two slots."""
    x, x_stride, x_size = _slot(columns, first)
    y, y_stride, y_size = _slot(columns, second)
    width = len(columns.bundle[1])
    power = len(columns.bundle[0]) * width
    for partition in range(columns.num_partitions):
        _, _, basis, shares, _, _ = _model(columns, partition)
        for bundle in range(columns.first_bundle[partition], columns.first_bundle[partition + 1]):
            invariant = load(columns.invariant, bundle * width, columns.vector)
            top = where_nonzero(invariant, exponent(invariant), -1e9)
            for rate_class in range(columns.num_classes):
                at_x, at_y = bundle * x_stride + rate_class * x_size, bundle * y_stride + rate_class * y_size
                top = maximum(
                    top, load(x, at_x + power, columns.vector) + load(y, at_y + power, columns.vector)
                )
            constant = where_nonzero(invariant, invariant * power_of_two(0.0 - top), 0.0)
            row = shifted(columns.table, bundle * (2 * width + columns.num_classes * power))
            for rate_class in range(columns.num_classes):
                at_x, at_y = bundle * x_stride + rate_class * x_size, bundle * y_stride + rate_class * y_size
                shift = load(x, at_x + power, columns.vector) + load(y, at_y + power, columns.vector) - top
                scale = power_of_two(maximum(shift, -60.0)) * shares[power + rate_class * width]
                a, b = load(x, at_x, columns.bundle), load(y, at_y, columns.bundle)
                constant += scale * fold_sum(a * b * load(shares, 0, columns.bundle), columns.vector[1])
                terms = transform_bundle(basis, 0, a) * scale * transform_bundle(basis, 0, b)
                store(row, 2 * width + rate_class * power, terms)
            store(row, 0, constant)
            store(row, width, top)


@subroutine
def branch_likelihood(columns: Columns, length: float) -> tuple[float, float, float]:
    """The log-likelihood as a function of the tabulated branch's length, with two derivatives."""
    states, width = len(columns.bundle[0]), len(columns.bundle[1])
    zero, factors = full(columns.table, 0.0, columns.vector), columns.scratch
    value, slope, curve = as_double(zero), zero, zero
    for partition in range(columns.num_partitions):
        values, _, _, _, _, spectrum = _model(columns, partition)
        for k in range(0, spectrum, width):
            rates = load(values, k, columns.vector)
            growth = expm1(rates * length)
            store(factors, k, growth)
            store(factors, spectrum + k, rates * (growth + 1.0))
            store(factors, 2 * spectrum + k, rates * rates * (growth + 1.0))
        for bundle in range(columns.first_bundle[partition], columns.first_bundle[partition + 1]):
            row = shifted(columns.table, bundle * (2 + columns.num_classes * states) * width)
            site, first, second = load(row, 0, columns.vector), zero, zero
            for rate_class in range(columns.num_classes):
                for state in range(states - 1):
                    k = rate_class * states + state
                    term = load(row, (2 + k) * width, columns.vector)
                    site += term * factors[k]
                    first += term * factors[spectrum + k]
                    second += term * factors[2 * spectrum + k]
            site, weights = (
                maximum(site, columns.rarest * columns.rarest),
                load(columns.weights, bundle * width, columns.vector),
            )
            rest, power = split_log(site)
            logs = as_double(rest) + as_double(power + load(row, width, columns.vector)) * LOG_2
            store(columns.sites, bundle * width, logs)
            inverse = 1.0 / site
            first *= inverse
            value += as_double(weights) * logs
            slope += weights * first
            curve += weights * (second * inverse - first * first)
    return total(value), float(total(slope)), float(total(curve))


@subroutine
def best_length(columns: Columns, length: float, tolerance: float) -> tuple[float, float]:
    """Climb the tabulated branch until a step promises less than `tolerance`; return (value, length).

    The steps are Newton's on t dL/dt, which is linear in t for Poisson changes. The last is not checked.
    """
    best_value, best = -1e300, length
    for _ in range(24):
        value, slope, curve = branch_likelihood(columns, length)
        if not value > best_value - tolerance:
            length = (length * best) ** 0.5
            continue
        best_value, best, bend = value, length, slope + length * curve
        if curve < 0 and bend < 0:
            length = length * length * curve / bend
        elif curve < 0:
            length -= slope / curve
        else:
            length = 3 * length + 1e-3 if slope > 0 else 0.2 * length
        length = min(max(length, columns.shortest), 3 * best + 0.1, LONGEST)
        gain = 0.5 * slope * (length - best)
        if gain < tolerance:
            return (value + gain, length) if length > 0.3 * best else (value, best)
    return best_value, best
