"""Fitch parsimony on bit vectors: starting trees, and a quick ranking of the places for a subtree."""

from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.draws import uniform
from phyloq.kernels.jit import inline, kernel, subroutine
from phyloq.kernels.search.unrooted import Unrooted, branches_behind, face, link, turn, walk
from phyloq.kernels.simd import Shape, count_bits, fold_or, invert, load, store, unchecked


class Fitch(NamedTuple):
    chunk: Shape
    """For each state, a bit for each of 512 sites."""
    size: int
    """Words in a slot."""
    sets: Any
    """A slot for each node, then one for each step away from a pruned subtree."""
    facing: Ints
    previous: Ints
    """For each node that `rank_places` passed, the end before it on the way there, or -1."""
    stack: Ints
    places: Ints
    """The ends, on the far side, of the best branches to move to."""
    costs: Floats
    random: Any


@inline
def _combine(fitch: Fitch, a: Any, b: Any) -> Any:
    return (a & b) | (invert(fold_or(a & b, fitch.chunk[1])) & (a | b))


@subroutine
def join_sets(fitch: Fitch, target: int, first: int, second: int) -> None:
    for word in range(0, fitch.size, 8 * len(fitch.chunk[0])):
        a, b = (
            load(fitch.sets, first * fitch.size + word, fitch.chunk),
            load(fitch.sets, second * fitch.size + word, fitch.chunk),
        )
        store(fitch.sets, target * fitch.size + word, _combine(fitch, a, b))


@subroutine
def insertion_cost(fitch: Fitch, subtree: int, first: int, second: int) -> int:
    """The changes that a subtree adds on the branch between two slots."""
    cost = 0
    for word in range(0, fitch.size, 8 * len(fitch.chunk[0])):
        a, b = (
            load(fitch.sets, first * fitch.size + word, fitch.chunk),
            load(fitch.sets, second * fitch.size + word, fitch.chunk),
        )
        shared = _combine(fitch, a, b) & load(fitch.sets, subtree * fitch.size + word, fitch.chunk)
        cost += count_bits(invert(fold_or(shared, fitch.chunk[1])))
    return cost


@subroutine
def focus_sets(fitch: Fitch, tree: Unrooted, end: int) -> None:
    for index in range(face(tree, fitch.facing, end) - 1, -1, -1):
        first, second = branches_behind(tree, tree.queue[index])
        join_sets(fitch, tree.queue[index] // 3, first // 3, second // 3)


@subroutine
def rank_places(
    fitch: Fitch, tree: Unrooted, end: int, radius: int, limit: float, hopeless: float, most: int
) -> int:
    """Find other branches for the subtree across from `end`, which the sets must be facing.

    It keeps the `most` cheapest that cost less than `limit`, in depth-first order, with ties broken at
    random, and returns how many. It looks no further than `radius`, or a branch that is `hopeless`.
    """
    subtree, scratch, count, worst = tree.across[end] // 3, 2 * tree.num_tips - 2, 0, 0
    first, second = branches_behind(tree, end)
    for start, other in ((first, second), (second, first)):
        fitch.previous[start // 3], fitch.stack[0], fitch.stack[1], waiting = -1, start, 0, 2
        while waiting:
            waiting -= 2
            place, depth, cost = fitch.stack[waiting], fitch.stack[waiting + 1], 0.0
            if depth:
                sibling = sibling_of(tree, place, fitch.previous[place // 3])
                join_sets(
                    fitch, scratch + depth, scratch + depth - 1 if depth > 1 else other // 3, sibling // 3
                )
                cost = insertion_cost(fitch, subtree, scratch + depth, place // 3)
                key = cost + uniform(fitch.random)
                if key < limit:
                    if count == most:
                        count -= 1
                        for k in range(worst, count):
                            fitch.places[k], fitch.costs[k] = fitch.places[k + 1], fitch.costs[k + 1]
                    fitch.places[count], fitch.costs[count] = place, key
                    count += 1
                    if count == most:
                        worst = 0
                        for k in range(count):
                            worst = k if fitch.costs[k] > fitch.costs[worst] else worst
                        limit = fitch.costs[worst]
            if depth < radius and cost < hopeless and place >= 3 * tree.num_tips:
                for child in branches_behind(tree, place):
                    fitch.previous[child // 3], fitch.stack[waiting], fitch.stack[waiting + 1] = (
                        place,
                        child,
                        depth + 1,
                    )
                    waiting += 2
    return count


@inline
def sibling_of(tree: Unrooted, place: int, previous: int) -> int:
    first, second = branches_behind(tree, previous)
    return first + second - place


@subroutine
def regraft(fitch: Fitch, tree: Unrooted, end: int, place: int, near: float, far: float) -> None:
    """Move the node of `end`, with its subtree, onto a branch that `rank_places` found."""
    first, second = branches_behind(tree, end)
    link(tree, first, second, tree.lengths[first] + tree.lengths[second])
    link(tree, turn(end), tree.across[place], near)
    link(tree, turn(turn(end)), place, far)
    tree.facing[end // 3] = fitch.facing[end // 3] = -1
    while fitch.previous[place // 3] >= 0:
        place = fitch.previous[place // 3]
        tree.facing[place // 3] = fitch.facing[place // 3] = -1


@subroutine
def _improve_place(fitch: Fitch, tree: Unrooted, end: int, radius: int) -> int:
    """Move a subtree to its cheapest place, or half the time to one as good; return the saving."""
    focus_sets(fitch, tree, end)
    first, second = branches_behind(tree, end)
    cost = insertion_cost(fitch, tree.across[end] // 3, first // 3, second // 3)
    if not rank_places(fitch, tree, end, radius, cost + 0.5, np.inf, 1):
        return 0
    regraft(fitch, tree, end, fitch.places[0], 0.0, 0.0)
    return cost - int(fitch.costs[0])


@kernel
def parsimony_tree(sets: Fitch, arrays: Unrooted, tips: Ints, order: Ints, radius: int, deepest: int) -> None:
    """Add the tips in turn where each costs least, and then move subtrees until that saves little.

    Each branch's length is left as the number of changes that must lie on it.
    """
    fitch, tree = unchecked(sets), unchecked(arrays)
    link(tree, 3 * tips[0], 3 * tips[1], 0.0)
    for index in range(2, tree.num_tips):
        end, beside = 3 * (tree.num_tips + index - 2), 3 * tips[index - 1]
        focus_sets(fitch, tree, beside)
        link(tree, end + 1, tree.across[beside], 0.0)
        link(tree, end + 2, beside, 0.0)
        link(tree, end, 3 * tips[index], 0.0)
        fitch.facing[end // 3] = -1
        _improve_place(fitch, tree, end, deepest)
    for _ in range(20):
        saved = 0
        for index in range(walk(tree, unchecked(order))):
            for end in range(order[index] // 3 * 3, order[index] // 3 * 3 + 3):
                if end >= 3 * tree.num_tips:
                    saved += _improve_place(fitch, tree, end, radius)
        if saved <= tree.num_tips // 100:
            break
    for index in range(walk(tree, unchecked(order))):
        end = order[index]
        focus_sets(fitch, tree, end)
        link(tree, end, tree.across[end], insertion_cost(fitch, tree.across[end] // 3, end // 3, end // 3))
