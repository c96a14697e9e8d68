"""Distinct columns of an alignment, and the graph of their distinct patterns below each node."""

from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Ints
from phyloq.kernels.jit import kernel
from phyloq.kernels.simd import unchecked

MOST_PATTERNS = 4096
"""In one block."""
TABLE_SIZE = 1 << 14


class Plan(NamedTuple):
    """A tree as binary steps, children first. Nodes of other degrees are split or padded to fit."""

    left: Ints
    """The step that it joins with `right`; or -1 for a tip, whose `right` is its sequence, or -1 for none."""
    right: Ints
    branch: Ints
    """The branch that the step then climbs, or -1."""
    slot: Ints
    """Where its adjoints lie. Steps share a slot if they are never needed at once."""


@kernel
def mark_codes(codes: Any, present: Any) -> None:
    for row in range(codes.shape[0]):
        for column in range(codes.shape[1]):
            present[codes[row, column]] = 1


@kernel
def hash_columns(codes: Any, seed: int, hashes: Any, counts: Any, counted: Any) -> None:
    """Add each column's hash to `hashes`, and its count of the code counted[k] to counts[k, column]."""
    multiplier = np.uint64(seed + 1)
    for row in range(codes.shape[0]):
        multiplier = (multiplier ^ multiplier >> np.uint64(29)) * np.uint64(0xD1342543DE82EF95) + np.uint64(1)
        for column in range(codes.shape[1]):
            hashes[column] += multiplier * np.uint64(codes[row, column])
        for k in range(len(counted)):
            code = counted[k]
            for column in range(codes.shape[1]):
                counts[k, column] += codes[row, column] == code


@kernel
def gather_columns(codes: Any, first: Ints, pattern: Ints, distinct: Any) -> bool:
    """Copy the columns `first` into `distinct`; return whether every column equals its `pattern`."""
    differences = 0
    for row in range(codes.shape[0]):
        source, target = unchecked(codes[row]), unchecked(distinct[row])
        for index in range(len(first)):
            target[index] = source[first[index]]
        for column in range(codes.shape[1]):
            differences |= source[column] ^ target[pattern[column]]
    return differences == 0


@kernel
def number_rows(
    plan: Plan,
    codes: Any,
    first: int,
    last: int,
    missing: int,
    merge: bool,
    scratch: Any,
    start: Ints,
    pairs: Any,
) -> None:
    """Number the rows of one block, columns first to last.

    Step s gets rows start[s] to start[s + 1]. A row's pair is a row of each child step, counted from that
    step's start; a tip's is its code. With `merge`, equal pairs share a row, except at the last step.
    `scratch` holds the hash table, and then each column's row for each slot.
    """
    table, out = unchecked(scratch), unchecked(pairs)
    num_steps, width, mask = len(plan.left), last - first, TABLE_SIZE - 1
    start[0] = 0
    for place in range(TABLE_SIZE):
        table[place] = 0
    for step in range(num_steps):
        left, right, base = plan.left[step], plan.right[step], start[step]
        mine = mask + 1 + plan.slot[step] * width
        if left >= 0:
            from_left = mask + 1 + plan.slot[left] * width
            from_right = mask + 1 + plan.slot[right] * width
            for column in range(width):
                table[mine + column] = table[from_left + column] | table[from_right + column] << 16
        else:
            for column in range(width):
                table[mine + column] = codes[right, first + column] if right >= 0 else missing
        count, merging = 0, merge and step < num_steps - 1
        for column in range(width):
            key, row = table[mine + column], count
            if merging:
                # An entry is a row number plus 1, and entries from before `base` count as empty.
                place = (key * 0x9E3779B1 >> 16) & mask
                while table[place] > base and out[table[place] - 1] != key:
                    place = (place + 1) & mask
                if table[place] <= base:
                    table[place] = base + count + 1
                row = table[place] - 1 - base
            if row == count:
                out[base + count] = key
                count += 1
            table[mine + column] = row
        start[step + 1] = base + count
