"""The two sweeps of Gaussian messages over a tree, and simulation in the same order.

A step takes two messages up their branches and merges them. A batch is up to eight independent steps, one
in each lane. The last batch is one step, whose second branch leads from the root's distribution to the root.
"""

import math
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.continuous.blocks import block_transition, expand_blocks, reverse_block_transition
from phyloq.kernels.continuous.contrasts import ascend, descend, descend_covariance, merge, split
from phyloq.kernels.continuous.lanes import (
    LANES,
    Matrix,
    add_lanes,
    broadcast,
    cholesky,
    corner,
    fill,
    take,
    view,
)
from phyloq.kernels.continuous.series import (
    MAX_DOUBLINGS,
    expand_series,
    norm_bound,
    reverse_expansion,
    reverse_series_transition,
    series_transition,
    time_gradient,
)
from phyloq.kernels.jit import inline, kernel, subroutine
from phyloq.kernels.simd import aligned_zeros


class Schedule(NamedTuple):
    """All but `starts` have a row for each step, and a column for each of its two branches."""

    starts: Ints
    """The first step of each batch, and then the number of steps."""
    sources: Ints
    """The message at the foot of the branch: a tip, the number of tips plus a step, or -1 for none."""
    nodes: Ints
    shares: Floats
    """The branch takes this multiple of that node's length."""
    regimes: Ints
    """Its row of the optima: -1 for the root."""


class Process(NamedTuple):
    """dx = drift (x - optimum) dt + noise, seen as basis x plus error. Also used for the gradients."""

    drift: Floats
    noise: Floats
    """The diffusion; or for a drift in blocks, minus the stationary covariance."""
    basis: Floats
    optima: Floats
    """A row for each regime, and last the root's mean."""
    root_covariance: Floats
    errors: Floats
    """Each trait's error variance, beyond the known ones."""
    lengths: Floats


def allocate(size: int, num_steps: int) -> tuple[Floats, Floats, Floats]:
    """The workspace, the messages and the tape that the sweeps need for this many traits."""
    return (
        aligned_zeros(_workspace_length(size)),
        np.empty((num_steps, 2 * size * (size + 1))),
        np.empty(num_steps * (6 * size + 1) * size + LANES),
    )


def _workspace_length(size: int) -> int:
    return LANES * ((2 * MAX_DOUBLINGS + 40) * size * size + 40 * size + 100)


@subroutine
def _load_tip(message: Matrix, lane: int, values: Floats, known: Floats, tip: int, process: Process) -> None:
    """A missing value becomes a unit normal that was seen to be 0."""
    size = values.shape[1]
    for i in range(size):
        if math.isnan(values[tip, i]):
            continue
        for j in range(size):
            message[i, j, lane] = process.basis[i, j]
        message[size + i, i, lane] = known[tip, i] + process.errors[i]
        message[2 * size, i, lane] = values[tip, i]


@inline
def _to_lane(out: Matrix, lane: int, messages: Floats, step: int, count: int) -> None:
    for entry in range(count):
        out[0, entry, lane] = messages[step, entry]


@inline
def _from_lane(messages: Floats, step: int, source: Matrix, lane: int, count: int) -> None:
    for entry in range(count):
        messages[step, entry] = source[0, entry, lane]


@subroutine
def _record(tape: Floats, position: int, source: Matrix, count: int, used: int) -> int:
    """Keep only the lanes in use, so that a ladder takes no more memory than a balanced tree."""
    out = view(tape, position, 0, used)
    for entry in range(count):
        out[0, entry] = source[0, entry]
    return position + count * used


@subroutine
def _replay(out: Matrix, tape: Floats, position: int, count: int, used: int) -> int:
    """Undo `_record`, leaving zeros in the idle lanes."""
    for lane in range(LANES):
        out[0, 0, lane] = 1.0 if lane < used else 0.0
    mask, source = out[0, 0], view(tape, position - count * used, 0, used)
    for entry in range(count):
        out[0, entry] = source[0, entry] * mask
    return position - count * used


@subroutine
def _branch(
    branch: Matrix,
    schedule: Schedule,
    batch: int,
    side: int,
    process: Process,
    in_blocks: bool,
    terms: Floats,
    norm: float,
    noise: Matrix,
    saved: Matrix,
) -> int:
    """Fill the rows of `branch` with E - I, the variance, the optimum and the time. Gives E's block width."""
    size, first = len(process.drift), schedule.starts[batch]
    change, variance, rest = branch, corner(branch, size, 0), corner(branch, 2 * size, 0)
    fill(rest, 0.0, 2, size)
    for step in range(first, schedule.starts[batch + 1]):
        rest[1, 0, step - first] = schedule.shares[step, side] * process.lengths[schedule.nodes[step, side]]
        for i in range(size):
            rest[0, i, step - first] = process.optima[schedule.regimes[step, side], i]
    if batch == len(schedule.starts) - 2:
        fill(change, 0.0, size, size)
        for i in range(size):
            change[i, i] = -1.0
        broadcast(variance, process.root_covariance)
        return size
    if in_blocks:
        block_transition(change, variance, rest[1, 0], process.drift, terms, noise, saved)
        return min(size, 2)
    series_transition(change, variance, rest[1, 0], norm, terms, size, saved)
    return size if norm else 0


@subroutine
def _add_tip_gradients(gradient: Process, message: Matrix, lane: int, values: Floats, tip: int) -> None:
    size = values.shape[1]
    for i in range(size):
        if not math.isnan(values[tip, i]):
            residual = message[2 * size, i, lane]
            gradient.errors[i] += 0.5 * (residual * residual - message[size + i, i, lane])
            for j in range(size):
                gradient.basis[i, j] += residual * message[2 * size + 1, j, lane] - message[i, j, lane]


@subroutine
def _prepare(process: Process, in_blocks: bool, longest: float) -> tuple[Floats, float]:
    if in_blocks:
        return expand_blocks(process.drift), 0.0
    norm = norm_bound(process.drift)
    return expand_series(process.drift, process.noise, norm * longest), norm


@kernel
def sweep_up(
    schedule: Schedule,
    values: Floats,
    known: Floats,
    process: Process,
    in_blocks: bool,
    workspace: Floats,
    messages: Floats,
    tape: Floats,
) -> tuple[float, Floats, float]:
    """The log-likelihood without its 2 pi terms; and the series' terms and norm, for `sweep_down`.

    `values` has a row for each tip, with NaN where missing, and `known` has their error variances.
    """
    num_tips, size = values.shape
    rows, result, position = 2 * size + 1, 0.0, 0
    terms, norm = _prepare(process, in_blocks, _longest(schedule, process.lengths))
    noise, free = take(view(workspace, 0, 0, 0), size, size)
    pair, free = take(free, 2 * rows, size)
    merged, free = take(free, rows, size)
    gains, free = take(free, rows, 2 * size)
    branch, free = take(free, rows + 1, size)
    broadcast(noise, process.noise)
    for batch in range(len(schedule.starts) - 1):
        first, used = schedule.starts[batch], schedule.starts[batch + 1] - schedule.starts[batch]
        fill(pair, 0.0, 2 * rows, size)
        for side in range(2):
            message = corner(pair, side * rows, 0)
            for i in range(size):
                message[size + i, i] = 1.0
            for lane in range(used):
                source = schedule.sources[first + lane, side]
                if source >= num_tips:
                    _to_lane(message, lane, messages, source - num_tips, rows * size)
                elif source >= 0:
                    _load_tip(message, lane, values, known, source, process)
            position = _record(tape, position, message, size * size, used)
            width = _branch(branch, schedule, batch, side, process, in_blocks, terms, norm, noise, free)
            ascend(message, branch, size, width, free)
        result += merge(merged, gains, pair, size, free)
        position = _record(tape, position, gains, (4 * size + 1) * size, used)
        for lane in range(used):
            _from_lane(messages, first + lane, merged, lane, rows * size)
    return -0.5 * result, terms, norm


@subroutine
def _longest(schedule: Schedule, lengths: Floats) -> float:
    longest = 0.0
    for step in range(len(schedule.nodes)):
        for side in range(2):
            longest = max(longest, schedule.shares[step, side] * lengths[schedule.nodes[step, side]])
    return longest


@kernel
def sweep_down(
    schedule: Schedule,
    values: Floats,
    process: Process,
    in_blocks: bool,
    terms: Floats,
    norm: float,
    workspace: Floats,
    messages: Floats,
    tape: Floats,
    moments: Floats,
) -> Process:
    """The gradients, after `sweep_up`. That for a drift of exactly 0 is left incomplete.

    Unless `moments` is empty, it gets the posterior mean and covariance (in rows) at the foot of each source.
    """
    num_tips, size = values.shape
    double, num_batches = 2 * size, len(schedule.starts) - 1
    position, count = len(schedule.nodes) * (6 * size + 1) * size, (double + 2) * size
    noise, free = take(view(workspace, 0, 0, 0), size, size)
    sums, free = take(free, double, size)
    merged, free = take(free, double + 2, size)
    message, free = take(free, double + 2, size)
    gains, free = take(free, double + 1, double)
    loadings, free = take(free, double, size)
    branch, free = take(free, double + 2, size)
    for_branch, free = take(free, double + 2, size)
    covariance, free = take(free, size, size)
    free, saved = take(free, 3 * size + 2, size)
    square = size, size
    gradient = Process(
        np.zeros(square),
        np.zeros(square),
        np.zeros(square),
        np.zeros(process.optima.shape),
        np.zeros(square),
        np.zeros(size),
        np.zeros(len(process.lengths)),
    )
    for_terms, for_noise = np.zeros(terms.shape), corner(sums, size, 0)
    broadcast(noise, process.noise)
    fill(sums, 0.0, double, size)
    for batch in range(num_batches - 1, -1, -1):
        first, used = schedule.starts[batch], schedule.starts[batch + 1] - schedule.starts[batch]
        is_root = batch == num_batches - 1
        fill(merged, 0.0, double + 2, size)
        for lane in range(0 if is_root else used):
            _to_lane(merged, lane, messages, first + lane, count)
        position = _replay(gains, tape, position, (4 * size + 1) * size, used)
        position = _replay(loadings, tape, position, double * size, used)
        for side in range(1 if is_root else 0, 2):
            loading = corner(loadings, side * size, 0)
            split(message, merged, gains, side, size, free)
            width = _branch(branch, schedule, batch, side, process, in_blocks, terms, norm, noise, saved)
            if len(moments):
                fill(covariance, 0.0, size, size)
                for lane in range(0 if is_root else used):
                    for i in range(size):
                        for j in range(size):
                            covariance[i, j, lane] = moments[num_tips + first + lane, i + 1, j]
                descend_covariance(covariance, message, loading, branch, size, width, free)
            descend(message, for_branch, loading, branch, size, width, free)
            time, for_variance = branch[double + 1, 0], corner(for_branch, size, 0)
            if is_root:
                add_lanes(gradient.root_covariance, for_variance)
            elif in_blocks:
                for_branch[double + 1, 0] = reverse_block_transition(
                    sums, for_noise, for_branch, for_variance, branch, time, process.drift, saved
                )
            else:
                for_branch[double + 1, 0] = time_gradient(
                    for_branch, for_variance, branch, corner(branch, size, 0), process.drift, process.noise
                )
                reverse_series_transition(for_terms, for_branch, for_variance, time, norm, size, saved)
            for lane in range(used):
                step = first + lane
                source, share = schedule.sources[step, side], schedule.shares[step, side]
                if share:
                    gradient.lengths[schedule.nodes[step, side]] += share * for_branch[double + 1, 0, lane]
                for i in range(size):
                    gradient.optima[schedule.regimes[step, side], i] += for_branch[double, i, lane]
                if source >= num_tips:
                    _from_lane(messages, source - num_tips, message, lane, count)
                elif source >= 0:
                    _add_tip_gradients(gradient, message, lane, values, source)
                if source >= 0 and len(moments):
                    for i in range(size):
                        moments[source, 0, i] = message[double + 1, i, lane]
                        for j in range(size):
                            moments[source, i + 1, j] = covariance[i, j, lane]
    if in_blocks:
        add_lanes(gradient.drift, sums)
        add_lanes(gradient.noise, for_noise)
    else:
        reach = norm * _longest(schedule, process.lengths)
        reverse_expansion(gradient.drift, gradient.noise, for_terms, process.drift, terms, reach)
    return gradient


@kernel
def draw(schedule: Schedule, process: Process, workspace: Floats, states: Floats) -> None:
    """Turn standard normals, in a row for each source, into the process's values there."""
    size, num_steps = len(process.drift), len(schedule.nodes)
    terms, norm = _prepare(process, False, _longest(schedule, process.lengths))
    branch, free = take(view(workspace, 0, 0, 0), 2 * size + 2, size)
    variance, num_tips = corner(branch, size, 0), len(states) - num_steps
    for batch in range(len(schedule.starts) - 2, -1, -1):
        first = schedule.starts[batch]
        for side in range(2):
            _branch(branch, schedule, batch, side, process, False, terms, norm, free, free)
            for i in range(size):  # So that a singular variance has a factor too.
                variance[i, i] = variance[i, i] * (1 + 1e-12) + 1e-200
            cholesky(variance, free, size)
            for lane in range(schedule.starts[batch + 1] - first):
                source, top = schedule.sources[first + lane, side], num_tips + first + lane
                for i in range(size - 1 if source >= 0 else -1, -1, -1):
                    value = states[top, i]
                    for j in range(size):
                        value += branch[i, j, lane] * (states[top, j] - branch[2 * size, j, lane])
                    for j in range(i + 1):
                        value += variance[i, j, lane] * states[source, j]
                    states[source, i] = value
