"""A tree held in arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phyloq.core.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Tree:
    """A tree whose nodes may have any number of children.

    Tips are nodes 0 to num_tips - 1, every node is numbered below its parent, and the root is last. So
    `range(num_nodes)` visits children before parents. A branch is numbered as the node below it.
    """

    names: tuple[str, ...]
    parent: Ints
    """int32, and -1 for the root."""
    lengths: Floats
    """One for each node: 0 for the root, and NaN where the file gave none."""
    labels: tuple[str, ...] | None = None
    """One for each node: the support on the branch above it, or ''."""
    rooted: bool | None = None
    """What the file declared with [&R] or [&U], or True once a root has been chosen."""

    @classmethod
    def from_parents(
        cls,
        names: Sequence[str],
        parent: Ints,
        lengths: Floats,
        labels: Sequence[str] | None = None,
        rooted: bool | None = None,
    ) -> "Tree":
        """Build a tree whose tips come first but whose inner nodes may be in any order."""
        order = postorder(parent, len(names))
        number = np.full(len(order) + 1, -1, np.int32)
        number[order] = np.arange(len(order))
        ordered_lengths = np.asarray(lengths, np.float64)[order]
        ordered_lengths[-1] = 0.0
        ordered_labels = None if labels is None else tuple(labels[node] for node in order)
        return cls(tuple(names), number[np.asarray(parent)[order]], ordered_lengths, ordered_labels, rooted)

    @property
    def num_tips(self) -> int:
        return len(self.names)

    @property
    def num_nodes(self) -> int:
        return len(self.parent)

    @property
    def root(self) -> int:
        return len(self.parent) - 1

    @cached_property
    def node_names(self) -> tuple[str, ...]:
        """What the outputs call each node: an inner one is nodeN, or _nodeN if tips have those names."""
        inner, tips = [f"node{node}" for node in range(self.num_tips, self.num_nodes)], set(self.names)
        while not tips.isdisjoint(inner):
            inner = [f"_{name}" for name in inner]
        return (*self.names, *inner)

    @cached_property
    def child_start(self) -> Ints:
        """The children of v are children[child_start[v]:child_start[v + 1]]."""
        counts = np.bincount(self.parent[:-1] + 1, minlength=self.num_nodes + 1)
        return np.cumsum(counts).astype(np.int32)

    @cached_property
    def children(self) -> Ints:
        return np.argsort(self.parent[:-1], kind="stable").astype(np.int32)

    def children_of(self, node: int) -> Ints:
        return self.children[self.child_start[node] : self.child_start[node + 1]]

    def children_in_tip_order(self) -> list[list[int]]:
        """Each node's children, sorted by their lowest tips: the order of the file, for a tree just read."""
        parent = self.parent.tolist()
        children: list[list[int]] = [[] for _ in parent]
        for node in range(self.num_tips):
            while (above := parent[node]) >= 0:
                children[above].append(node)
                if len(children[above]) > 1:
                    break
                node = above
        return children

    def depths(self) -> Floats:
        """Each node's distance from the root."""
        parent, depths = self.parent.tolist(), self.lengths.tolist()
        for node in range(self.root - 1, -1, -1):
            depths[node] += depths[parent[node]]
        return np.array(depths)

    def with_lengths(self, lengths: Floats) -> "Tree":
        return replace(self, lengths=lengths)


def postorder(parent: Ints, num_tips: int) -> list[int]:
    """List the tips, and then the inner nodes depth first, each after all of its descendants."""
    inner_children: list[list[int]] = [[] for _ in range(len(parent) + 1)]
    for node, above in enumerate(np.asarray(parent)[num_tips:].tolist(), num_tips):
        inner_children[above].append(node)
    stack, preorder = inner_children[-1], []
    while stack:
        preorder.append(stack.pop())
        stack.extend(inner_children[preorder[-1]])
    return [*range(num_tips), *reversed(preorder)]
