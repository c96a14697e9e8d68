"""Which tips lie below each node."""

from collections.abc import Iterable

import numpy as np

from phyloq.core.arrays import Ints
from phyloq.core.tree import Tree


def sum_below(tree: Tree, at_tips: Iterable[int]) -> list[int]:
    """For each node, the sum over the tips that it leads to."""
    sums = [*at_tips] + [0] * (tree.num_nodes - tree.num_tips)
    for node, above in enumerate(tree.parent[:-1].tolist()):
        sums[above] += sums[node]
    return sums


def count_below(tree: Tree, tips: Iterable[int] | None = None) -> Ints:
    """For each node, how many of the given tips, or of all tips, it leads to."""
    counted = np.zeros(tree.num_tips, int)
    counted[slice(None) if tips is None else list(tips)] = 1
    return np.array(sum_below(tree, counted.tolist()))


def mrca(tree: Tree, tips: Iterable[int]) -> int:
    """The most recent common ancestor of the tips."""
    return int(count_below(tree, tips).argmax())


def clades(tree: Tree) -> list[int]:
    """For each node, a number with bit i set if tip i is below it. They take num_tips squared bits in all."""
    return sum_below(tree, (1 << tip for tip in range(tree.num_tips)))


def splits(tree: Tree) -> dict[int, int]:
    """Each split with two or more tips on both sides, as the side without tip 0, and a node below it."""
    masks = clades(tree)
    sides = ((mask ^ masks[-1] if mask & 1 else mask, node) for node, mask in enumerate(masks))
    return {side: node for side, node in sides if 1 < side.bit_count() < tree.num_tips - 1}
