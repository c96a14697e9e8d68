"""What the gene's likelihood would be if one branch changed, for every branch in one walk round the tree.

Every matrix is a function of a reversible Q, so it is I + V diag(spectrum) V^-1 for one basis V. With u the
message from above a branch and x that from below, a column's likelihood is u'x plus the sum over j of
(V'u)[j] (V^-1 x)[j] spectrum[j]. Each further candidate for the branch therefore costs O(K) a column.

A message holds eight columns of one rate class: a vector for each state, and one of binary exponents.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.elementary import LOG_2, split_log
from phyloq.kernels.jit import inline, kernel, subroutine
from phyloq.kernels.products import transform_bundle
from phyloq.kernels.simd import (
    Shape,
    exponent,
    fold_max,
    fold_sum,
    full,
    load,
    maximum,
    power_of_two,
    shape,
    shifted,
    store,
    total,
    unchecked,
)

LANES = 8
_ONE = shape(1, LANES)


class Tour(NamedTuple):
    """A binary tree of steps. Counting down from the last goes depth first, the right child first."""

    left: Ints
    """-1 for a tip."""
    right: Ints
    parent: Ints
    """The last step is its own."""
    branch: Ints
    """The root stands for no branch."""
    slot: Ints
    """A left child takes over its parent's."""
    place: Ints
    """Of its messages from below, as [class, bundle]. A tip has one class, which serves for all."""
    stride: Ints
    """From one class to the next."""


class Gene(NamedTuple):
    num_classes: int
    num_bundles: int
    weights: Floats
    """Of the columns."""
    basis: Floats
    """V, V', V^-1 and its transpose."""
    exponents: Floats
    """[class, j]: the class's rate times Q's eigenvalue."""
    root: Floats
    """[class, state]."""
    spectra: Floats
    """[branch, class, j]."""


class Candidates(NamedTuple):
    """Branch b tries each of its clock lengths times[b] speeds[m] with each of `width` bursts."""

    times: Floats
    speeds: Floats
    bursts: Floats
    """[burst, j]: their spectra."""
    first: Ints
    """Each branch's first burst."""
    width: int
    table: Floats
    """[branch, m, burst]: the change in log-likelihood. It is written for branches with a time."""


class Choice(NamedTuple):
    """Each branch in turn takes the burst with the highest score plus `power` times its table entry. Or, to
    `blend`, it takes the mean of the bursts, with those sums as log weights."""

    scores: Floats
    power: float
    chosen: Ints
    """It starts as the burst that `spectra` has."""
    blend: bool


class Workspace(NamedTuple):
    below: Floats
    above: Floats
    """[slot, class, bundle]."""
    matrices: Floats
    """Two of them."""
    terms: Floats
    """classes + 1 messages."""
    clocks: Floats
    """[m, class, j]."""
    sums: Floats
    """[m, burst] vectors."""
    stale: Ints
    """For each step, whether its messages from below are out of date. That implies the same above it."""


@subroutine
def _matrix(form: Shape, gene: Gene, branch: int, c: int, transposed: int, out: Any) -> None:
    """Lay out a branch's matrix, or its transpose, for `transform_bundle`."""
    size = len(form[0])
    spectrum = shifted(gene.spectra, (branch * gene.num_classes + c) * size)
    outer = shifted(gene.basis, (3 - 3 * transposed) * size * size)
    inner = shifted(gene.basis, (1 + transposed) * size * size)
    row = (form[1][:1], form[0])
    for j in range(size):
        column = full(out, 0.0, row)
        for k in range(size):
            column += load(inner, k * size, row) * (outer[j * size + k] * spectrum[k])
        store(out, j * size, column)
        out[j * size + j] += 1.0
    for cell in range(size * size):
        out[cell] = max(out[cell], 0.0)


@inline
def _put(form: Shape, messages: Any, place: int, x: Any, bits: Any) -> None:
    shift = exponent(fold_max(x, form[1]))
    store(messages, place, x * power_of_two(0.0 - shift))
    store(messages, place + len(form[0]) * LANES, bits + shift)


@subroutine
def _join(form: Shape, tour: Tour, gene: Gene, work: Workspace, step: int) -> None:
    size, left, right = len(form[0]), tour.left[step], tour.right[step]
    tail, length = size * LANES, (size + 1) * LANES
    for c in range(gene.num_classes):
        _matrix(form, gene, tour.branch[left], c, 0, work.matrices)
        _matrix(form, gene, tour.branch[right], c, 0, shifted(work.matrices, size * size))
        first = shifted(work.below, tour.place[left] + c * tour.stride[left])
        second = shifted(work.below, tour.place[right] + c * tour.stride[right])
        joined = shifted(work.below, tour.place[step] + c * tour.stride[step])
        for bundle in range(gene.num_bundles):
            at = bundle * length
            store(joined, at, transform_bundle(work.matrices, 0, load(first, at, form)))
            x = transform_bundle(work.matrices, size * size, load(second, at, form)) * load(joined, at, form)
            _put(form, joined, at, x, load(first, at + tail, _ONE) + load(second, at + tail, _ONE))


@subroutine
def _enter(form: Shape, tour: Tour, gene: Gene, work: Workspace, step: int) -> None:
    """Find the message from above, at the top of the step's branch."""
    parent, tail = tour.parent[step], len(form[0]) * LANES
    sibling, length = tour.left[parent] + tour.right[parent] - step, tail + LANES
    for c in range(gene.num_classes):
        _matrix(form, gene, tour.branch[sibling], c, 0, work.matrices)
        beside = shifted(work.below, tour.place[sibling] + c * tour.stride[sibling])
        source = shifted(work.above, (tour.slot[parent] * gene.num_classes + c) * gene.num_bundles * length)
        target = shifted(work.above, (tour.slot[step] * gene.num_classes + c) * gene.num_bundles * length)
        for bundle in range(gene.num_bundles):
            at = bundle * length
            x = transform_bundle(work.matrices, 0, load(beside, at, form)) * load(source, at, form)
            _put(form, target, at, x, load(beside, at + tail, _ONE) + load(source, at + tail, _ONE))


@subroutine
def _cross(form: Shape, tour: Tour, gene: Gene, work: Workspace, step: int) -> None:
    """Carry the message from above to the bottom of the step's branch."""
    length = (len(form[0]) + 1) * LANES
    for c in range(gene.num_classes):
        _matrix(form, gene, tour.branch[step], c, 1, work.matrices)
        above = shifted(work.above, (tour.slot[step] * gene.num_classes + c) * gene.num_bundles * length)
        for bundle in range(gene.num_bundles):
            store(
                above, bundle * length, transform_bundle(work.matrices, 0, load(above, bundle * length, form))
            )


@inline
def _weighted(form: Shape, start: Any, vectors: Any, factors: Any) -> Any:
    for j in range(len(form[0])):
        start += load(vectors, j * LANES, _ONE) * factors[j]
    return start


@subroutine
def _tabulate(
    form: Shape, tour: Tour, gene: Gene, work: Workspace, options: Candidates, num_speeds: int, step: int
) -> None:
    size, branch, classes, width = len(form[0]), tour.branch[step], gene.num_classes, options.width
    tail, length, zero = size * LANES, (size + 1) * LANES, full(work.sums, 0.0, _ONE)
    for m in range(num_speeds):
        for cell in range(classes * size):
            scaled = options.times[branch] * options.speeds[m] * gene.exponents[cell]
            work.clocks[m * classes * size + cell] = math.expm1(scaled)
    for cell in range(num_speeds * width):
        store(work.sums, cell * LANES, zero)
    plane, merged = gene.num_bundles * length, shifted(work.terms, classes * tail)
    for bundle in range(gene.num_bundles):
        above = shifted(work.above, tour.slot[step] * classes * plane + bundle * length)
        below, stride = shifted(work.below, tour.place[step] + bundle * length), tour.stride[step]
        most, still, present = zero - 1e18, zero, zero
        for c in range(classes):
            most = maximum(most, load(above, c * plane + tail, _ONE) + load(below, c * stride + tail, _ONE))
        for c in range(classes):
            bits = load(above, c * plane + tail, _ONE) + load(below, c * stride + tail, _ONE)
            scale, terms = power_of_two(bits - most), shifted(work.terms, c * tail)
            still += fold_sum(load(above, c * plane, form) * load(below, c * stride, form), form[1]) * scale
            store(terms, 0, transform_bundle(gene.basis, 0, load(above, c * plane, form)) * scale)
            x = transform_bundle(gene.basis, 3 * size * size, load(below, c * stride, form))
            store(terms, 0, x * load(terms, 0, form))
            present += _weighted(form, zero, terms, shifted(gene.spectra, (branch * classes + c) * size))
        inverse, weights = 1.0 / (still + present), load(gene.weights, bundle * LANES, _ONE)
        for m in range(num_speeds):
            plain = still
            for j in range(size):
                whole, change = zero, zero
                for c in range(classes):
                    term = load(work.terms, c * tail + j * LANES, _ONE)
                    whole += term
                    change += term * work.clocks[(m * classes + c) * size + j]
                store(merged, j * LANES, whole + change)
                plain += change
            for k in range(width):
                burst = shifted(options.bursts, (options.first[branch] + k) * size)
                rest, power = split_log(maximum(_weighted(form, plain, merged, burst) * inverse, 1e-300))
                place = (m * width + k) * LANES
                store(work.sums, place, load(work.sums, place, _ONE) + weights * (rest + power * LOG_2))
    for cell in range(num_speeds * width):
        options.table[branch * num_speeds * width + cell] = total(load(work.sums, cell * LANES, _ONE))


@subroutine
def _choose(size: int, gene: Gene, work: Workspace, options: Candidates, choice: Choice, branch: int) -> bool:
    """Return whether the branch has changed."""
    best, highest, scores = choice.chosen[branch], -math.inf, work.sums
    for k in range(options.width):
        cell = branch * options.width + k
        scores[k] = choice.scores[cell] + choice.power * options.table[cell]
        if scores[k] > highest:
            best, highest = k, scores[k]
    if best == choice.chosen[branch] and not choice.blend:
        return False
    choice.chosen[branch], mean, whole = best, work.terms, 0.0
    for j in range(size):
        mean[j] = 0.0
    for k in range(options.width):
        if k == best or (choice.blend and scores[k] > highest - 40):
            weight = math.exp(scores[k] - highest)
            whole += weight
            for j in range(size):
                mean[j] += weight * options.bursts[(options.first[branch] + k) * size + j]
    for cell in range(gene.num_classes * size):
        clock, burst = work.clocks[cell], mean[cell % size] / whole
        gene.spectra[branch * gene.num_classes * size + cell] = clock + burst + clock * burst
    return True


@subroutine
def _refresh(form: Shape, tour: Tour, gene: Gene, work: Workspace, step: int) -> None:
    if work.stale[step]:
        _join(form, tour, gene, work, step)
        work.stale[tour.parent[step]] = 1
        work.stale[step] = 0


@kernel
def sweep(
    form: Shape, steps: Tour, model: Gene, space: Workspace, candidates: Candidates, choices: Choice
) -> None:
    """Fill the table; and given scores, also choose. Clades without candidates are passed over."""
    tour, gene, work = unchecked(steps), unchecked(model), unchecked(space)
    options, choice = unchecked(candidates), unchecked(choices)
    size, last, is_needed = len(form[0]), len(steps.left) - 1, np.zeros(len(steps.left), np.bool_)
    for step in range(last):
        _refresh(form, tour, gene, work, step)
        is_needed[tour.parent[step]] |= is_needed[step] or options.times[tour.branch[step]] > 0
    for row in range(gene.num_classes * gene.num_bundles):
        for i in range(size + 1):
            value = gene.root[row // gene.num_bundles * size + i] if i < size else 0.0
            store(work.above, (row * (size + 1) + i) * LANES, full(work.above, value, _ONE))
    for step in range(last - 1, -1, -1):
        branch = tour.branch[step]
        if is_needed[step] or options.times[branch] > 0:
            _enter(form, tour, gene, work, step)
        if options.times[branch] > 0:
            _tabulate(form, tour, gene, work, options, len(candidates.speeds), step)
            if len(choices.scores) and _choose(size, gene, work, options, choice, branch):
                work.stale[tour.parent[step]] = 1
        if is_needed[step]:
            _cross(form, tour, gene, work, step)
        done = step
        while tour.left[step] < 0 and tour.left[tour.parent[done]] == done and tour.parent[done] != last:
            done = tour.parent[done]
            _refresh(form, tour, gene, work, done)


@kernel
def climb(form: Shape, steps: Tour, model: Gene, space: Workspace) -> float:
    """Bring the messages from below up to date, and return the log-likelihood."""
    tour, gene, work = unchecked(steps), unchecked(model), unchecked(space)
    size, last = len(form[0]), len(steps.left) - 1
    for step in range(last + 1):
        _refresh(form, tour, gene, work, step)
    sums = zero = full(work.sums, 0.0, _ONE)
    for bundle in range(gene.num_bundles):
        below, stride = shifted(work.below, tour.place[last] + bundle * (size + 1) * LANES), tour.stride[last]
        most, chance = zero - 1e18, zero
        for c in range(gene.num_classes):
            most = maximum(most, load(below, c * stride + size * LANES, _ONE))
        for c in range(gene.num_classes):
            scale = power_of_two(load(below, c * stride + size * LANES, _ONE) - most)
            chance += scale * _weighted(form, zero, shifted(below, c * stride), shifted(gene.root, c * size))
        rest, power = split_log(maximum(chance, 1e-300))
        sums += load(gene.weights, bundle * LANES, _ONE) * (rest + (power + most) * LOG_2)
    return total(sums)
