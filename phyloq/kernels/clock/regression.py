"""Weighted least squares for a clock, by passing Gaussian messages along the tree.

Node v lies x[v] substitutions along the clock. A branch observes x[v] - x[parent] = length, and a dated
node x[v] = rate * date, each with a variance. A message about a node is a row of six numbers (V, A, B, Caa,
Cab, Cbb). It stands for the sum of squares (x - rate A + B)^2 / V + rate^2 Caa - 2 rate Cab + Cbb.
"""

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.jit import inline, kernel

VAGUE = 1e30
"""The variance of a message that says nothing."""

Message = tuple[float, float, float, float, float, float]


@inline
def _load(rows: Floats, row: int, length: float, variance: float) -> Message:
    """A message as it arrives at the far end of a branch."""
    return (
        rows[row, 0] + variance,
        rows[row, 1],
        rows[row, 2] + length,
        rows[row, 3],
        rows[row, 4],
        rows[row, 5],
    )


@inline
def _store(rows: Floats, row: int, message: Message) -> None:
    for column in range(6):
        rows[row, column] = message[column]


@inline
def _join(first: Message, second: Message) -> Message:
    if second[0] < first[0]:  # Starting from the sharper one keeps its digits.
        first, second = second, first
    weight = 1 / (first[0] + second[0])
    date_gap, length_gap = second[1] - first[1], second[2] - first[2]
    return (
        first[0] * (second[0] * weight),
        first[1] + date_gap * first[0] * weight,
        first[2] + length_gap * first[0] * weight,
        first[3] + second[3] + date_gap * date_gap * weight,
        first[4] + second[4] + date_gap * length_gap * weight,
        first[5] + second[5] + length_gap * length_gap * weight,
    )


@inline
def _mix(first: Message, p: float, second: Message, q: float) -> Message:
    """The message about p x1 + q x2."""
    return (
        p * p * first[0] + q * q * second[0],
        p * first[1] + q * second[1],
        p * first[2] + q * second[2],
        first[3] + second[3],
        first[4] + second[4],
        first[5] + second[5],
    )


@kernel
def pass_messages(
    parent: Ints,
    lengths: Floats,
    variances: Floats,
    dates: Floats,
    date_variances: Floats,
    direction: float,
    left: int,
    right: int,
) -> Floats:
    """Return [3, node, 6]: from inside about the node; from outside about its parent; from all about it.

    `direction` is -1 to keep the root, or 1 to hear the outside as if the tree were rooted at the receiver.
    If `left` is not negative, it and `right` are the root's children, and only their summed length is known.
    """
    root = len(parent) - 1
    messages = np.empty((3, root + 1, 6))
    inside, outside, total = messages[0], messages[1], messages[2]
    for node in range(root + 1):
        _store(inside, node, (date_variances[node], dates[node], 0.0, 0.0, 0.0, 0.0))
    own = _load(inside, root, 0.0, 0.0)
    for node in range(root):
        earlier = _load(inside, parent[node], 0.0, 0.0)
        _store(outside, node, earlier)
        _store(inside, parent[node], _join(earlier, _load(inside, node, lengths[node], variances[node])))
    if left >= 0:
        first = _load(inside, left, lengths[left], variances[left])
        second = _load(inside, right, lengths[right], variances[right])
        _store(inside, root, _join(own, _mix(first, 0.5, second, 0.5)))
        _store(outside, left, _mix(own, 2.0, second, -1.0))
        _store(outside, right, _mix(own, 2.0, first, -1.0))
    # Until its last child has been visited, a node's total lacks the children numbered below that one.
    _store(outside, root, (VAGUE, 0.0, 0.0, 0.0, 0.0, 0.0))
    _store(total, root, (VAGUE, 0.0, 0.0, 0.0, 0.0, 0.0))
    for node in range(root - 1, -1, -1):
        later = _load(total, parent[node], 0.0, 0.0)
        if node != left and node != right:
            _store(outside, node, _join(later, _load(outside, node, 0.0, 0.0)))
        _store(total, parent[node], _join(later, _load(inside, node, lengths[node], variances[node])))
        _store(total, node, _load(outside, node, direction * lengths[node], variances[node]))
    for node in range(root + 1):
        above = _load(outside, node, direction * lengths[node], variances[node])
        _store(total, node, _join(above, _load(inside, node, 0.0, 0.0)))
    return messages
