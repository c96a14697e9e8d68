"""Felsenstein's pruning and its adjoint, on the graph of distinct subtree patterns.

The kernel knows no model: it takes a transition matrix for each branch and rate class, and returns the
log-likelihood's gradient for each. Classes are taken in planes of as many as a row has lanes.
"""

from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.elementary import LOG_2, split_log
from phyloq.kernels.jit import inline, kernel, subroutine
from phyloq.kernels.products import (
    MOST_REGISTERS,
    Layout,
    add_outer,
    hold,
    prefetch,
    put_back,
    scaled_bits,
    small_classes,
    transform_row,
)
from phyloq.kernels.sequence.repeats import Plan
from phyloq.kernels.simd import (
    fold_sum,
    full,
    largest,
    load,
    power_of_two,
    shape,
    shifted,
    size,
    store,
    tile,
    total,
    unchecked,
    where_nonzero,
)

BATCH = 16
"""Rows whose shares of a large matrix's gradient are added at once."""
# The adjoint pass walks down through memory in short upward runs, which the processor fails to foresee.
# Long rows are prefetched a few rows ahead, and short ones as one stream, some way below the current step.
_AHEAD = 4
_STREAM_LEAD, _STREAM_RATE = 1024, 3
_WINDOW = size(48)
_CACHED = 1 << 20
"""A block with fewer numbers than this in its messages gains nothing from the stream."""
_EIGHT = shape(1, 8)


class Block(NamedTuple):
    """Some columns, numbered by `repeats.number_rows`."""

    start: Ints
    pairs: Ints
    weights: Floats
    constant: Ints
    """For each column, which set of states it could be constant in."""
    log_likelihoods: Floats
    """Written for each column. It has 8 spare entries."""


class Process(NamedTuple):
    """What the model supplies. As a gradient, it has no profiles and no transposes."""

    matrices: Floats
    """[plane, branch] row matrices."""
    root: Floats
    """The root distribution, as a row."""
    class_weights: Floats
    constant: Floats
    """For each set of states, the probability of an invariant site in it."""
    transposed: Floats
    profiles: Floats
    """A row for each code."""


class Workspace(NamedTuple):
    messages: Floats
    """[plane, row]: the probability of the data below a branch, given the state at its top."""
    scalings: Ints
    adjoints: Floats
    """[plane, slot, row]: the gradient for the messages."""
    site_bits: Floats
    batch: Floats
    """2 * BATCH rows."""


@inline
def _is_large(layout: Layout) -> bool:
    """Whether a matrix must stay in memory, where it pays to touch less of it, and less often."""
    return len(layout.states) * len(layout.row[0]) > MOST_REGISTERS


@inline
def _add_outers(layout: Layout, matrix: Any, adjoints: Any, products: Any, count: int) -> None:
    """`add_outer` for `count` rows, with one column of the matrix at a time held in registers."""
    length = len(layout.length)
    for j in range(len(layout.states)):
        column = load(matrix, j * length, layout.row)
        for row in range(count):
            state = load(products, row * length + j * len(layout.lanes), layout.classes)
            column += load(adjoints, row * length, layout.row) * tile(state, layout.row[1])
        store(matrix, j * length, column)


@inline
def _fetch_ahead(
    layout: Layout, plan: Plan, block: Block, step: int, transposed: Any, scalings: Any, gradients: Any
) -> None:
    """Prefetch what `_descend` will read a few steps later, apart from the messages."""
    length = len(layout.length)
    place = max(plan.branch[max(step - _AHEAD, 0)], 0) * length * len(layout.states)
    for column in range(place, place + len(layout.states) * length, length):
        prefetch(gradients, column, layout.length)
        prefetch(transposed, column, layout.length)
    prefetch(block.pairs, block.start[step] - _STREAM_LEAD // 4, _WINDOW)
    prefetch(scalings, block.start[step] - _STREAM_LEAD // 4, _WINDOW)


@subroutine
def _climb(
    layout: Layout,
    plan: Plan,
    num_steps: int,
    block: Block,
    process: Process,
    matrices: Any,
    messages: Any,
    scalings: Any,
) -> None:
    length, start = len(layout.length), block.start
    for step in range(num_steps):
        left, branch = plan.left[step], plan.branch[step]
        place = max(branch, 0) * length * len(layout.states)
        matrix = hold(matrices, place, layout)
        if left < 0:
            for row in range(start[step], start[step + 1]):
                code = block.pairs[row]
                x = load(process.profiles, code * length, layout.row)
                if branch >= 0 and _is_large(layout) and code < len(layout.states):
                    x = load(matrices, place + code * length, layout.row)
                elif branch >= 0:
                    x = transform_row(matrix, x, layout)
                store(messages, row * length, x)
                scalings[row] = 0
            continue
        left_start, right_start = start[left], start[plan.right[step]]
        for row in range(start[step], start[step + 1]):
            pair = block.pairs[row]
            first, second = left_start + (pair & 0xFFFF), right_start + (pair >> 16)
            x = load(messages, first * length, layout.row) * load(messages, second * length, layout.row)
            count, small = scalings[first] + scalings[second], small_classes(x, layout.lanes)
            while small:
                x *= tile(power_of_two(scaled_bits(small, layout.lanes)), layout.row[1])
                count += small
                small = small_classes(x, layout.lanes)
            scalings[row] = count
            store(messages, row * length, transform_row(matrix, x, layout) if branch >= 0 else x)


@subroutine
def _descend(
    layout: Layout,
    plan: Plan,
    num_steps: int,
    block: Block,
    process: Process,
    transposed: Any,
    messages: Any,
    scalings: Any,
    adjoints: Any,
    gradients: Any,
    batch: Any,
) -> None:
    length, start, zero = len(layout.length), block.start, full(messages, 0.0, layout.row)
    slot_length = (start[num_steps] - start[num_steps - 1]) * length
    fetched = start[num_steps - 1]
    streaming = not _is_large(layout) and start[num_steps] * length > _CACHED
    for step in range(num_steps - 1, -1, -1):
        left, right, branch = plan.left[step], plan.right[step], plan.branch[step]
        if streaming:
            _fetch_ahead(layout, plan, block, step, transposed, scalings, gradients)
            fetched = min(fetched, start[step])
        place = max(branch, 0) * length * len(layout.states)
        matrix, gradient = hold(transposed, place, layout), hold(gradients, place, layout)
        mine = shifted(adjoints, plan.slot[step] * slot_length - start[step] * length)
        if left >= 0:
            for child in (left, right):
                for row in range(start[child + 1] - start[child]):
                    store(adjoints, plan.slot[child] * slot_length + row * length, zero)
            left_start, to_left = start[left], shifted(adjoints, plan.slot[left] * slot_length)
            right_start, to_right = start[right], shifted(adjoints, plan.slot[right] * slot_length)
            waiting, products = 0, shifted(batch, BATCH * length)
            for row in range(start[step], start[step + 1]):
                pair, adjoint = block.pairs[row], load(mine, row * length, layout.row)
                first, second = pair & 0xFFFF, pair >> 16
                if _is_large(layout):
                    ahead = block.pairs[min(row + _AHEAD, start[step + 1] - 1)]
                    prefetch(messages, (left_start + (ahead & 0xFFFF)) * length, layout.length)
                    prefetch(messages, (right_start + (ahead >> 16)) * length, layout.length)
                elif streaming:
                    fetched = max(fetched - _STREAM_RATE, start[step] - _STREAM_LEAD)
                    for k in range(_STREAM_RATE):
                        prefetch(messages, (fetched + k) * length, layout.length)
                scaled = scalings[row] - scalings[left_start + first] - scalings[right_start + second]
                if scaled:
                    adjoint *= tile(power_of_two(scaled_bits(scaled, layout.lanes)), layout.row[1])
                x = load(messages, (left_start + first) * length, layout.row)
                y = load(messages, (right_start + second) * length, layout.row)
                if branch >= 0:
                    if _is_large(layout):
                        store(batch, waiting * length, adjoint)
                        store(products, waiting * length, x * y)
                        waiting += 1
                    else:
                        gradient = add_outer(gradient, adjoint, x * y, layout)
                    adjoint = transform_row(matrix, adjoint, layout)
                store(to_left, first * length, adjoint * y + load(to_left, first * length, layout.row))
                store(to_right, second * length, adjoint * x + load(to_right, second * length, layout.row))
                if waiting and (waiting == BATCH or row + 1 == start[step + 1]):
                    _add_outers(layout, shifted(gradients, place), batch, products, waiting)
                    waiting = 0
        elif branch >= 0:
            for row in range(start[step], start[step + 1]):
                code, adjoint = block.pairs[row], load(mine, row * length, layout.row)
                if _is_large(layout) and code < len(layout.states):
                    column = place + code * length
                    store(gradients, column, adjoint + load(gradients, column, layout.row))
                else:
                    x = load(process.profiles, code * length, layout.row)
                    gradient = add_outer(gradient, adjoint, x, layout)
        put_back(gradients, place, gradient)


@kernel
def prune(
    layout: Layout,
    plan: Plan,
    block: Block,
    process: Process,
    workspace: Workspace,
    gradient: Process,
    differentiate: bool,
) -> float:
    """Return one block's log-likelihood and, if asked to `differentiate`, add to `gradient`."""
    length, lanes = len(layout.length), len(layout.lanes)
    num_steps, num_columns, num_planes = (
        len(plan.left),
        len(block.weights),
        len(process.class_weights) // lanes,
    )
    num_rows, matrix_plane = len(block.pairs), len(process.matrices) // num_planes
    adjoint_plane = len(workspace.adjoints) // num_planes // length * length
    steps, data, given, work = unchecked(plan), unchecked(block), unchecked(process), unchecked(workspace)
    out = unchecked(gradient)
    for plane in range(num_planes):
        messages, scalings = (
            shifted(work.messages, plane * num_rows * length),
            shifted(work.scalings, plane * num_rows),
        )
        matrices = shifted(given.matrices, plane * matrix_plane)
        _climb(layout, steps, num_steps, data, given, matrices, messages, scalings)

    root, root_gradient = load(given.root, 0, layout.row), load(out.root, 0, layout.row)
    first_row, seeds = num_rows - num_columns, steps.slot[num_steps - 1] * num_columns * length
    for column in range(num_columns):
        # Bring every class to the scale of the least scaled one that is possible at all.
        site = given.constant[data.constant[column]]
        bits = 0.0 if site > 0 else 1e9
        for plane in range(num_planes):
            row = plane * num_rows + first_row + column
            chance = fold_sum(load(work.messages, row * length, layout.row) * root, layout.lanes)
            own = where_nonzero(chance, scaled_bits(work.scalings[row], layout.lanes), 1e9)
            bits = min(bits, -largest(0.0 - own))
        for seeding in range(2 if differentiate else 1):
            share = data.weights[column] / site
            for plane in range(num_planes):
                row = plane * num_rows + first_row + column
                x = load(work.messages, row * length, layout.row)
                chance, weights = (
                    fold_sum(x * root, layout.lanes),
                    load(given.class_weights, plane * lanes, layout.classes),
                )
                scale = where_nonzero(
                    chance, power_of_two(bits - scaled_bits(work.scalings[row], layout.lanes)), 0.0
                )
                if not seeding:
                    site += total(chance * scale * weights)
                    continue
                seed = tile(scale * weights * share, layout.row[1])
                store(work.adjoints, plane * adjoint_plane + seeds + column * length, root * seed)
                root_gradient += x * seed
                so_far = load(out.class_weights, plane * lanes, layout.classes)
                store(out.class_weights, plane * lanes, so_far + chance * scale * share)
            if seeding and bits == 0:
                out.constant[data.constant[column]] += share
        data.log_likelihoods[column], work.site_bits[column] = site, bits

    for column in range(0, num_columns, 8):
        sites = load(data.log_likelihoods, column, _EIGHT)
        rest, power = split_log(sites)
        logs = rest + (power - load(work.site_bits, column, _EIGHT)) * LOG_2
        store(data.log_likelihoods, column, where_nonzero(sites, logs, -np.inf))
    log_likelihood = 0.0
    for column in range(num_columns):
        log_likelihood += data.weights[column] * data.log_likelihoods[column]

    if differentiate:
        store(out.root, 0, root_gradient)
        for plane in range(num_planes):
            _descend(
                layout,
                steps,
                num_steps,
                data,
                given,
                shifted(given.transposed, plane * matrix_plane),
                shifted(work.messages, plane * num_rows * length),
                shifted(work.scalings, plane * num_rows),
                shifted(work.adjoints, plane * adjoint_plane),
                shifted(out.matrices, plane * matrix_plane),
                work.batch,
            )
    return log_likelihood
