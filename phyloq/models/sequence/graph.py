"""The graph of an alignment's subtree repeats on a tree, in blocks."""

import math
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from phyloq.core.arrays import Ints
from phyloq.core.tree import Tree
from phyloq.kernels.sequence import repeats
from phyloq.kernels.sequence.repeats import MOST_PATTERNS, Plan
from phyloq.models.sequence.patterns import Patterns
from phyloq.models.threads import even_slices, scratch, thread_map

BLOCK_BYTES = 64 << 20
"""What a block's messages would take if nothing repeated."""
FEW_BLOCKS, LONG_BLOCK_BYTES = 8, 24 << 20
"""A longer alignment than this gets smaller blocks, so that several threads' blocks share the cache."""
VARIED, LEAST_SIZE = 0.4, 0.1
"""In those, a column counts in full if this share of it stands out, and never for less than that."""
MATRIX_BYTES, WIDE, WIDE_BLOCK_BYTES = 6 << 20, 640, 256 << 20
"""Every block reads all the matrices, their transposes and their gradients. Where those take more than this,
no block fits in the cache, and wide ones at least read them less often."""


class Graph:
    """Blocks of patterns, each with its rows numbered. Their sizes depend on the data alone."""

    def __init__(self, patterns: Patterns, tree: Tree, merge: bool = True, threads: int = 1) -> None:
        self.parent, self.plan = tree.parent, plan_steps(tree, share_slots=merge)
        num_steps, num_slots = len(self.plan.left), int(self.plan.slot.max()) + 1

        def number(part: slice) -> tuple[slice, Ints, Ints]:
            start, missing = np.empty(num_steps + 1, np.int64), patterns.alphabet.missing_code
            table = scratch("row table", repeats.TABLE_SIZE + num_slots * (part.stop - part.start), np.uint32)
            pairs = scratch("row pairs", num_steps * (part.stop - part.start), np.uint32)
            repeats.number_rows(
                self.plan, patterns.codes, part.start, part.stop, missing, merge, table, start, pairs
            )
            return part, start, pairs[: start[-1]].copy()

        parts = _divide(patterns, merge)
        self.blocks = list(thread_map(number, parts, threads if len(parts) > FEW_BLOCKS else 1))


_latest: WeakKeyDictionary[Patterns, Graph] = WeakKeyDictionary()


def merged_graph(patterns: Patterns, tree: Tree, threads: int = 1) -> Graph:
    """Each alignment's latest graph is kept, since models are often compared on one tree."""
    graph = _latest.get(patterns)
    if graph is None or not np.array_equal(graph.parent, tree.parent):
        graph = _latest[patterns] = Graph(patterns, tree, threads=threads)
    return graph


def _divide(patterns: Patterns, merge: bool) -> list[slice]:
    num_states, sizes = patterns.alphabet.num_states, np.ones(len(patterns))
    column_bytes = len(patterns.codes) * num_states * 32
    is_long = column_bytes * len(patterns) > FEW_BLOCKS * BLOCK_BYTES
    width = max((LONG_BLOCK_BYTES if is_long else BLOCK_BYTES) // column_bytes, 128)
    if not merge:  # Every step then keeps a row for each column, and as many adjoints.
        width = max(width // 8, 16)
    elif 6 * num_states * column_bytes > MATRIX_BYTES:
        width = max(width, min(WIDE, WIDE_BLOCK_BYTES // column_bytes))
    elif is_long:  # A nearly constant column adds few rows.
        unusual = 1 - patterns.counts.max(axis=0) / patterns.counts.sum(axis=0)
        sizes = (unusual / VARIED).clip(LEAST_SIZE, 1)
    sizes = (sizes / width).clip(1 / (MOST_PATTERNS - 2))
    return even_slices(sizes, math.ceil(sizes.sum()))


@lru_cache(maxsize=1)  # Partitions come one after another, on one tree.
def plan_steps(tree: Tree, share_slots: bool) -> Plan:
    """Order the steps depth first, the larger child first, so that few messages are awaited at once."""
    num_tips, start, children = tree.num_tips, tree.child_start.tolist(), tree.children.tolist()
    joins: list[tuple[int, int, int]] = [(-1, tip, tip) for tip in range(num_tips)]
    sizes, top = [1] * num_tips, list(range(num_tips))
    for node in range(num_tips, tree.num_nodes):
        queue = [top[child] for child in children[start[node] : start[node + 1]]]
        if len(queue) == 1:
            queue.append(len(joins))
            joins.append((-1, -1, -1))
            sizes.append(1)
        queue.sort(key=sizes.__getitem__)
        last = 2 * len(queue) - 4
        for index in range(0, last + 1, 2):
            a, b = queue[index], queue[index + 1]
            branch = node if index == last and node != tree.root else -1
            queue.append(len(joins))
            joins.append((a, b, branch) if sizes[a] >= sizes[b] else (b, a, branch))
            sizes.append(sizes[a] + sizes[b])
        top.append(queue[-1])
    # Walk down from the root, as the adjoint does, with a slot for each step on the stack.
    order, slot, stack, free = [], [0] * len(joins), [len(joins) - 1], list(range(len(joins), 0, -1))
    while stack:
        order.append(step := stack.pop())
        left, right, _ = joins[step]
        if left >= 0:
            slot[left], slot[right] = free.pop(), free.pop()
            stack += left, right
        if share_slots:
            free.append(slot[step])
    order.reverse()
    lefts, rights, branches = np.array(joins)[order].T
    number, inner = np.argsort(order), lefts >= 0
    columns = np.where(inner, number[lefts], -1), np.where(inner, number[rights], rights), branches
    return Plan(*(np.array(column, np.int32) for column in (*columns, np.array(slot)[order])))
