"""A tree as rows that can be worked on in batches."""

from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Ints
from phyloq.kernels.jit import kernel

BATCH = 32


class Layout(NamedTuple):
    """A binary tree, sorted by height so that tips come first and the root last.

    Branches of length 0 resolve polytomies, and a tip without data stands beside an only child.
    """

    left: Ints
    right: Ints
    """The rows of each row's children, or -1 for a tip."""
    slot: Ints
    """Where its message from below is kept. Tips with the same data share a slot."""
    batches: Ints
    """Rows batches[b] to batches[b + 1] have the same height, and are at most BATCH."""
    num_patterns: int
    """The number of slots that tips use. Inner rows take the rest, in order."""


@kernel
def pair_up(
    child_start: Ints, children: Ints, num_tips: int, left: Ints, right: Ints, height: Ints, row_of: Ints
) -> int:
    """Fill in an unsorted binary tree, and return its number of rows. `row_of` gets each node's row.

    Children are paired with those half a list away. If they come sorted by state, every partial product is
    then a fair sample of the whole, so no state that matters in the end underflows on the way.
    """
    num_rows = num_tips
    pending = np.empty(len(children) + 1, np.int32)
    for node in range(len(row_of)):
        count = child_start[node + 1] - child_start[node]
        if count == 0:
            row_of[node] = node
            continue
        for k in range(count):
            pending[k] = row_of[children[child_start[node] + k]]
        if count == 1:
            pending[1] = num_rows
            num_rows += 1
            count = 2
        while count > 1:
            half = (count + 1) // 2
            for k in range(count - half):
                left[num_rows], right[num_rows] = pending[k], pending[k + half]
                height[num_rows] = 1 + max(height[pending[k]], height[pending[k + half]])
                pending[k] = num_rows
                num_rows += 1
            count = half
        row_of[node] = pending[0]
    return num_rows
