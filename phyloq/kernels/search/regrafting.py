"""Hill climbing by subtree pruning and regrafting (SPR), which includes nearest-neighbour interchanges.

Parsimony ranks the places for a subtree. The best few are scored by likelihood with only the subtree's own
branch fitted, and those that come close have the other two branches at the new node fitted too.
"""

import math
from typing import Any, NamedTuple

from phyloq.core.arrays import Ints
from phyloq.kernels.draws import uniform
from phyloq.kernels.jit import kernel, subroutine
from phyloq.kernels.search.columns import Columns, best_length, join, tabulate
from phyloq.kernels.search.local import fit_branch
from phyloq.kernels.search.parsimony import (
    Fitch,
    focus_sets,
    insertion_cost,
    rank_places,
    regraft,
    sibling_of,
)
from phyloq.kernels.search.unrooted import Unrooted, branches_behind, link, walk
from phyloq.kernels.simd import unchecked

MOST_RADIUS = 24


class Effort(NamedTuple):
    radius: int = 12
    """The furthest that a subtree moves, in branches."""
    places: int = 8
    """How many are scored by likelihood."""
    slack: float = 1.5
    """How much worse by parsimony they may be, in square roots of what the subtree costs now."""
    margin: float = 10.0
    """How far behind in log-likelihood a place may be, and still be fitted."""
    tolerance: float = 0.01
    temperature: float = 0.0
    """Above 0, noise on this scale lets worse places win."""
    passes: int = 50
    reach: int = 2
    """After a move, nodes within this many branches are tried again."""


@subroutine
def _fit_arm(
    columns: Columns,
    arm: int,
    length: float,
    first: int,
    first_length: float,
    second: int,
    second_length: float,
    tolerance: float,
) -> tuple[float, float]:
    """Fit one of three branches that meet, in the spare slot."""
    spare = 2 * columns.num_tips - 2
    join(columns, spare, first, first_length, second, second_length)
    tabulate(columns, spare, arm)
    return best_length(columns, length, tolerance)


@subroutine
def _wake(tree: Unrooted, awake: Any, node: int, reach: int) -> None:
    """Mark the inner nodes within `reach` branches of an inner node."""
    awake[node], first, count = 1, 0, 3
    for k in range(3):
        tree.queue[k] = tree.across[3 * node + k]
    for step in range(reach):
        last = count
        for index in range(first, last):
            end = tree.queue[index]
            if end >= 3 * tree.num_tips:
                awake[end // 3] = 1
                if step + 1 < reach:
                    tree.queue[count], tree.queue[count + 1] = branches_behind(tree, end)
                    count += 2
        first = last


@subroutine
def _move_subtree(
    columns: Columns, tree: Unrooted, fitch: Fitch, effort: Effort, end: int, awake: Any, path: Any
) -> float:
    """Move the subtree across from `end` if a better place is found; return the log-likelihood."""
    value = fit_branch(columns, tree, end, effort.tolerance)
    focus_sets(fitch, tree, end)
    subtree, scratch = tree.across[end] // 3, 2 * tree.num_tips - 2
    first, second = branches_behind(tree, end)
    cost = insertion_cost(fitch, subtree, first // 3, second // 3)
    slack = 1 + effort.slack * math.sqrt(cost + 1)
    count = rank_places(fitch, tree, end, effort.radius, cost + slack, cost + 4 * slack + 4, effort.places)
    to_beat = value + 2 * effort.tolerance - effort.temperature * math.log(-math.log(uniform(fitch.random)))
    best, best_lengths, known = -1, (0.0, 0.0, 0.0), 0
    for index in range(count):
        # Slot scratch + d holds the rest of the tree as seen from path[d], and is kept while paths agree.
        place, depth = fitch.places[index], 0
        step = place
        while fitch.previous[step // 3] >= 0:
            step, depth = fitch.previous[step // 3], depth + 1
        step, changed = place, depth + 1
        for d in range(depth, -1, -1):
            if d > known or path[d] != step:
                path[d], changed = step, max(d, 1)
            step = fitch.previous[step // 3]
        known = depth
        for d in range(changed, depth + 1):
            sibling = sibling_of(tree, path[d], path[d - 1])
            behind = scratch + d - 1 if d > 1 else (first + second - path[0]) // 3
            length = tree.lengths[path[d - 1]] if d > 1 else tree.lengths[first] + tree.lengths[second]
            join(columns, scratch + d, behind, length, sibling // 3, tree.lengths[sibling])

        rest, target = scratch + depth, place // 3
        near = far = max(tree.lengths[place] / 2, columns.shortest)
        luck = -effort.temperature * math.log(-math.log(uniform(fitch.random)))
        score, own = _fit_arm(columns, subtree, tree.lengths[end], rest, near, target, far, 0.3)
        if score + luck < to_beat - effort.margin:
            continue
        for _ in range(4):
            before, whole = score, near + far
            _, near = _fit_arm(columns, rest, near, subtree, own, target, far, effort.tolerance)
            score, far = _fit_arm(
                columns,
                target,
                max(whole - near, far / 2, columns.shortest),
                subtree,
                own,
                rest,
                near,
                effort.tolerance,
            )
            if score + luck + (score - before) + 0.1 * effort.margin < to_beat:
                break
            score, own = _fit_arm(columns, subtree, own, rest, near, target, far, effort.tolerance)
            if score - before < 10 * effort.tolerance or score + luck + (score - before) < to_beat:
                break
        if score + luck > to_beat:
            to_beat, value, best, best_lengths = score + luck, score, place, (near, far, own)
    if best >= 0:
        _wake(tree, awake, end // 3, effort.reach)
        link(tree, end, tree.across[end], best_lengths[2])
        regraft(fitch, tree, end, best, best_lengths[0], best_lengths[1])
        _wake(tree, awake, end // 3, effort.reach)
    return value


@kernel
def climb(
    data: Columns, arrays: Unrooted, sets: Fitch, effort: Effort, awake: Any, order: Ints, path: Ints
) -> None:
    """Try the three subtrees at each node that is `awake`, until none is or the passes are spent."""
    columns, tree, fitch = unchecked(data), unchecked(arrays), unchecked(sets)
    for _ in range(effort.passes):
        idle = True
        for index in range(walk(tree, unchecked(order))):
            node = order[index] // 3
            if node >= tree.num_tips and awake[node]:
                awake[node], idle = 0, False
                for end in range(3 * node, 3 * node + 3):
                    _move_subtree(columns, tree, fitch, effort, end, unchecked(awake), unchecked(path))
        if idle:
            break
