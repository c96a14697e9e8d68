"""A binary unrooted tree that is edited in place.

Node v has the ends 3v, 3v + 1 and 3v + 2, of which a tip uses the first, and a branch joins two ends. An
end also stands for the subtree that lies behind it, away from its branch.

Each inner node stores one summary of a subtree, for the end that it is `facing`. All face the place where
work was last done, so a change there spoils none of the others, and moving on turns only those on the way.
"""

from typing import Any, NamedTuple

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.jit import inline, kernel, subroutine
from phyloq.kernels.simd import unchecked


class Unrooted(NamedTuple):
    num_tips: int
    across: Ints
    """For each end, the other end of its branch."""
    lengths: Floats
    """For each end."""
    facing: Ints
    """For each node, the end that its partial likelihoods are for, or -1."""
    queue: Ints
    """Scratch space, with one entry for each node."""


@inline
def turn(end: int) -> int:
    """The next end of the same node."""
    return end - 2 if end % 3 == 2 else end + 1


@inline
def branches_behind(tree: Unrooted, end: int) -> tuple[int, int]:
    """The far ends of an inner node's other two branches."""
    return tree.across[turn(end)], tree.across[turn(turn(end))]


@inline
def link(tree: Unrooted, first: int, second: int, length: float) -> None:
    tree.across[first], tree.across[second] = second, first
    tree.lengths[first] = tree.lengths[second] = length


@subroutine
def face(tree: Unrooted, facing: Any, end: int) -> int:
    """Turn the nodes on both sides towards a branch. Those that turned are left in the queue, as ends, and
    their summaries must be made again from last to first. Return how many there are."""
    count = 0
    for index in range(-1, 2 * tree.num_tips):
        if index == count:
            break
        pair = (end, tree.across[end]) if index < 0 else branches_behind(tree, tree.queue[index])
        for behind in pair:
            if behind >= 3 * tree.num_tips and facing[behind // 3] != behind:
                facing[behind // 3], tree.queue[count] = behind, behind
                count += 1
    return count


@subroutine
def walk(tree: Unrooted, order: Any) -> int:
    """List the end that leads towards tip 0 for every other node, depth first; return how many."""
    tree.queue[0], waiting, count = tree.across[0], 1, 0
    while waiting:
        waiting -= 1
        order[count] = end = tree.queue[waiting]
        count += 1
        if end >= 3 * tree.num_tips:
            tree.queue[waiting], tree.queue[waiting + 1] = branches_behind(tree, end)
            waiting += 2
    return count


@kernel
def hash_clades(arrays: Unrooted, order: Ints, hashes: Any) -> None:
    """Fill `order` as `walk` does, and give each inner node the sum of the hashes of the tips below it."""
    tree = unchecked(arrays)
    for index in range(walk(tree, unchecked(order)) - 1, -1, -1):
        if order[index] >= 3 * tree.num_tips:
            first, second = branches_behind(tree, order[index])
            hashes[order[index] // 3] = hashes[first // 3] + hashes[second // 3]
