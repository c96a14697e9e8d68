"""An alignment's distinct columns, and their graph of subtree repeats on a tree."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import count
from typing import Any

import numpy as np

from phyloq.core.alignment import Alphabet
from phyloq.core.arrays import Floats, Ints
from phyloq.core.tree import Tree
from phyloq.kernels.sequence import repeats
from phyloq.kernels.sequence.repeats import MOST_PATTERNS, Plan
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


@dataclass(frozen=True, eq=False)
class Patterns:
    alphabet: Alphabet
    codes: Any
    """[sequence, pattern], with similar patterns side by side."""
    weights: Floats
    of_site: Ints
    """Each site's pattern."""
    counts: Ints
    """[code, pattern]: how many sequences have it."""

    @classmethod
    def find(cls, codes: Any, alphabet: Alphabet) -> "Patterns":
        codes = np.ascontiguousarray(codes)
        present = np.zeros(len(alphabet.profiles), np.uint8)
        repeats.mark_codes(codes, present)
        present = np.flatnonzero(present).astype(np.uint8)
        for attempt in count():  # A second attempt takes a collision of 64-bit hashes.
            hashes = np.zeros(codes.shape[1], np.uint64)
            found = np.zeros((len(present), codes.shape[1]), np.int32)
            repeats.hash_columns(codes, attempt, hashes, found, present)
            _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
            counts = np.zeros((len(alphabet.profiles), len(first)), np.int32)
            counts[present] = found[:, first]
            states = counts[: alphabet.num_states]
            order = np.lexsort((first, np.log2(1 + states.sum(0) - states.max(0)).round(), states.argmax(0)))
            of_site, distinct = np.argsort(order)[inverse], np.empty((len(codes), len(first)), np.uint8)
            if repeats.gather_columns(codes, first[order], of_site, distinct):
                break
        return cls(alphabet, distinct, np.bincount(of_site).astype(float), of_site, counts[:, order])

    @classmethod
    def constant(cls, num_sequences: int, alphabet: Alphabet) -> "Patterns":
        """One constant column for each state, in order."""
        return cls.find(np.tile(np.arange(alphabet.num_states, dtype=np.uint8), (num_sequences, 1)), alphabet)

    def with_rows(self, rows: Ints) -> "Patterns":
        """Without sequences that are copies of the others. The counts, and so +F, are still those of all."""
        return replace(self, codes=self.codes[rows])

    def reweighted(self, weights: Floats) -> "Patterns":
        kept = np.flatnonzero(weights)
        of_site = np.repeat(np.arange(len(kept)), weights[kept].astype(int))
        return Patterns(
            self.alphabet, self.codes.take(kept, axis=1), weights[kept], of_site, self.counts[:, kept]
        )

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def num_sites(self) -> int:
        return round(self.weights.sum())

    @cached_property
    def frequencies(self) -> Floats:
        """Counted over unambiguous characters. A state that never occurs is nearly impossible."""
        totals = self.counts[: self.alphabet.num_states] @ self.weights
        totals = totals + 1e-10 * max(totals.sum(), 1)
        return totals / totals.sum()

    @cached_property
    def constant_sets(self) -> tuple[Floats, Ints]:
        """The sets of states in which a pattern could be constant, as [set, state]; and each one's set."""
        allowed = (self.counts.T > 0) @ (self.alphabet.profiles == 0) == 0
        keys = np.packbits(allowed, axis=1).copy()
        keys = keys.view(f"V{keys.shape[1]}").ravel()
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        return allowed[first].astype(float), which.astype(np.int32)

    @cached_property
    def constant_share(self) -> float:
        sets, which = self.constant_sets
        return float(sets.max(axis=1)[which] @ self.weights) / self.num_sites

    @cached_property
    def num_changes(self) -> float:
        """A guess that needs no tree, between the fewest and the most that parsimony could count."""
        states = self.counts[: self.alphabet.num_states]
        fewest, most = (np.count_nonzero(states, axis=0) - 1).clip(0), states.sum(0) - states.max(0)
        return max(float(np.sqrt(fewest * most) @ self.weights), 1.0)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key != "_graph"}

    def graph(self, tree: Tree, threads: int = 1) -> "Graph":
        """The latest graph is kept, since models are often compared on one tree."""
        latest = self.__dict__.get("_graph")
        if latest is None or not np.array_equal(latest.parent, tree.parent):
            latest = self.__dict__["_graph"] = Graph(self, tree, threads=threads)
        return latest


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
