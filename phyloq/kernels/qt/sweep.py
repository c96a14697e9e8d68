"""What the gene's likelihood would be if one branch changed, for every branch in one walk round the tree.

With u the message from above a branch and x that from below, a column's likelihood is u'x plus the sum over
j of (V'u)[j] (V^-1 x)[j] spectrum[j]. Each further candidate for the branch therefore costs O(K) a column.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.elementary import LOG_2, split_log
from phyloq.kernels.jit import inline, kernel, subroutine
from phyloq.kernels.products import transform_bundle
from phyloq.kernels.qt.messages import (
    LANES,
    ONE,
    Gene,
    Tour,
    Workspace,
    above_of,
    cross,
    enter,
    find_bottom,
    refresh,
    weighted,
)
from phyloq.kernels.simd import (
    Shape,
    fold_sum,
    full,
    largest,
    load,
    maximum,
    power_of_two,
    shifted,
    store,
    total,
    unchecked,
)

GROUP = 8
"""As many bundles may share one logarithm."""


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


class Scratch(NamedTuple):
    terms: Floats
    """For each bundle of a group: (V'u) (V^-1 x) for each class, then u'x and the inverse likelihood."""
    merged: Floats
    """For each bundle of a group: a vector for each j, and the ratio without bursts."""
    clocks: Floats
    """[m, class, j]."""
    sums: Floats
    """[m, burst] vectors."""


@inline
def _project(
    form: Shape, gene: Gene, above: Any, below: Any, stride: int, spectra: Any, spare: Any, terms: Any
) -> None:
    """Fill one bundle's terms. `stride` is between the classes of `below`."""
    size, classes, zero = len(form[0]), gene.num_classes, full(terms, 0.0, ONE)
    tail, plane = size * LANES, gene.num_bundles * (size + 1) * LANES
    most, still, present = zero - 1e18, zero, zero
    for c in range(classes):
        most = maximum(most, load(above, c * plane + tail, ONE) + load(below, c * stride + tail, ONE))
    for c in range(classes):
        bits = load(above, c * plane + tail, ONE) + load(below, c * stride + tail, ONE)
        scale, own = power_of_two(bits - most), shifted(terms, c * tail)
        still += fold_sum(load(above, c * plane, form) * load(below, c * stride, form), form[1]) * scale
        if stride or not c:
            store(spare, 0, transform_bundle(gene.basis, 3 * size * size, load(below, c * stride, form)))
        store(
            own,
            0,
            transform_bundle(gene.basis, 0, load(above, c * plane, form)) * scale * load(spare, 0, form),
        )
        present += weighted(form, zero, own, shifted(spectra, c * size))
    store(terms, classes * tail, still)
    store(terms, classes * tail + LANES, 1.0 / (still + present))


@inline
def _merge(form: Shape, classes: int, terms: Any, clocks: Any, merged: Any) -> None:
    """Sum one bundle's terms over the classes, for one clock length, relative to its likelihood."""
    size, tail, zero = len(form[0]), len(form[0]) * LANES, full(terms, 0.0, ONE)
    plain, inverse = load(terms, classes * tail, ONE), load(terms, classes * tail + LANES, ONE)
    for j in range(size):
        whole, change = zero, zero
        for c in range(classes):
            term = load(terms, c * tail + j * LANES, ONE)
            whole += term
            change += term * clocks[c * size + j]
        store(merged, j * LANES, (whole + change) * inverse)
        plain += change
    store(merged, tail, plain * inverse)


@inline
def _ratio(form: Shape, merged: Any, member: int, burst: Any) -> Any:
    own = shifted(merged, member * (len(form[0]) + 1) * LANES)
    return maximum(weighted(form, load(own, len(form[0]) * LANES, ONE), own, burst), 1e-300)


@inline
def _log_ratio(form: Shape, merged: Any, count: int, burst: Any) -> Any:
    """For a whole group, by one logarithm unless the product of its ratios is out of range."""
    product = full(merged, 1.0, ONE)
    for member in range(count):
        product *= _ratio(form, merged, member, burst)
    rest, power = split_log(product)
    if not largest(power * power) < 900**2:
        rest = power = full(merged, 0.0, ONE)
        for member in range(count):
            own_rest, own_power = split_log(_ratio(form, merged, member, burst))
            rest, power = rest + own_rest, power + own_power
    return rest + power * LOG_2


@subroutine
def _tabulate(
    form: Shape,
    tour: Tour,
    gene: Gene,
    work: Workspace,
    scratch: Scratch,
    options: Candidates,
    num_speeds: int,
    step: int,
) -> None:
    size, branch, classes, width = len(form[0]), tour.branch[step], gene.num_classes, options.width
    length, room, (terms, merged, clocks, sums) = (size + 1) * LANES, (classes * size + 2) * LANES, scratch
    for m in range(num_speeds):
        for cell in range(classes * size):
            scaled = options.times[branch] * options.speeds[m] * gene.exponents[cell]
            clocks[m * classes * size + cell] = math.expm1(scaled)
    for cell in range(num_speeds * width):
        store(sums, cell * LANES, full(sums, 0.0, ONE))
    stride = find_bottom(form, tour, gene, work, step)
    outside, spectra = (
        above_of(form, tour, gene, work, step, 0),
        shifted(gene.spectra, branch * classes * size),
    )
    for group in range(gene.num_groups):
        first, weights = gene.groups[group], load(gene.weights, gene.groups[group] * LANES, ONE)
        count = gene.groups[group + 1] - first
        for member in range(count):
            above, below = (
                shifted(outside, (first + member) * length),
                shifted(work.bottom, (first + member) * length),
            )
            _project(form, gene, above, below, stride, spectra, merged, shifted(terms, member * room))
        for m in range(num_speeds):
            clock = shifted(clocks, m * classes * size)
            for member in range(count):
                _merge(form, classes, shifted(terms, member * room), clock, shifted(merged, member * length))
            for k in range(width):
                burst, place = (
                    shifted(options.bursts, (options.first[branch] + k) * size),
                    (m * width + k) * LANES,
                )
                store(sums, place, load(sums, place, ONE) + weights * _log_ratio(form, merged, count, burst))
    for cell in range(num_speeds * width):
        options.table[branch * num_speeds * width + cell] = total(load(sums, cell * LANES, ONE))


@subroutine
def _choose(
    size: int, gene: Gene, scratch: Scratch, options: Candidates, choice: Choice, branch: int
) -> bool:
    """Return whether the branch has changed."""
    best, highest, scores = choice.chosen[branch], -math.inf, scratch.sums
    for k in range(options.width):
        cell = branch * options.width + k
        scores[k] = choice.scores[cell] + choice.power * options.table[cell]
        if scores[k] > highest:
            best, highest = k, scores[k]
    if best == choice.chosen[branch] and not choice.blend:
        return False
    choice.chosen[branch], mean, whole = best, scratch.terms, 0.0
    for j in range(size):
        mean[j] = 0.0
    for k in range(options.width):
        if k == best or (choice.blend and scores[k] > highest - 40):
            weight = math.exp(scores[k] - highest)
            whole += weight
            for j in range(size):
                mean[j] += weight * options.bursts[(options.first[branch] + k) * size + j]
    for cell in range(gene.num_classes * size):
        clock, burst = scratch.clocks[cell], mean[cell % size] / whole
        gene.spectra[branch * gene.num_classes * size + cell] = clock + burst + clock * burst
    return True


@kernel
def sweep(
    form: Shape,
    steps: Tour,
    model: Gene,
    space: Workspace,
    room: Scratch,
    candidates: Candidates,
    choices: Choice,
) -> None:
    """Fill the table; and given scores, also choose. Clades without candidates are passed over."""
    tour, gene, work, scratch = unchecked(steps), unchecked(model), unchecked(space), unchecked(room)
    options, choice = unchecked(candidates), unchecked(choices)
    size, last, is_needed = len(form[0]), len(steps.left) - 1, np.zeros(len(steps.left), np.bool_)
    for step in range(last):
        refresh(form, tour, gene, work, step)
        is_needed[tour.parent[step]] |= is_needed[step] or options.times[tour.branch[step]] > 0
    for row in range(gene.num_classes * gene.num_bundles):
        for i in range(size + 1):
            value = gene.root[row // gene.num_bundles * size + i] if i < size else 0.0
            store(work.above, (row * (size + 1) + i) * LANES, full(work.above, value, ONE))
    for step in range(last - 1, -1, -1):
        branch = tour.branch[step]
        if is_needed[step] or options.times[branch] > 0:
            enter(form, tour, gene, work, step)
        if options.times[branch] > 0:
            _tabulate(form, tour, gene, work, scratch, options, len(candidates.speeds), step)
            if len(choices.scores) and _choose(size, gene, scratch, options, choice, branch):
                work.stale[step] = 1
        if is_needed[step]:
            cross(form, tour, gene, work, step)
        # A tip ends the walk through itself, and through each clade that it is the leftmost of.
        done, is_over = step, tour.left[step] < 0
        while is_over and done != last:
            refresh(form, tour, gene, work, done)
            done, is_over = tour.parent[done], tour.left[tour.parent[done]] == done
