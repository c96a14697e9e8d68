"""Choose where the two halves of a bisected tree are to meet again, guided by parsimony.

If one half keeps its place that is a subtree pruning and regrafting (SPR), and otherwise a tree bisection
and reconnection (TBR). The halves are the same before and after, so one set of weights serves both ways.
"""

import math
from typing import Any

from phyloq.kernels.draws import uniform
from phyloq.kernels.jit import subroutine
from phyloq.kernels.search.parsimony import Fitch, insertion_cost, join_sets, sibling_of
from phyloq.kernels.search.unrooted import Unrooted, branches_behind
from phyloq.kernels.simd import shifted

MOST_PAIRS = 1 << 16
NUM_LEVELS = 256
"""`Fitch.costs` holds the weight of each excess cost up to this, and then the cost of each pair of places."""
_BUDGET = 3000
_STAY = 0.1
"""A factor on the weight of staying, which makes a move likelier to be tried."""


@subroutine
def _list_places(fitch: Fitch, tree: Unrooted, end: int, start: int) -> int:
    """List the branches behind `end` in `places`, the present one first, and return where the list stops.

    Slot num_nodes + i gets the sets of the half as seen from the far end of place i.
    """
    num_nodes, count = 2 * tree.num_tips - 2, start + 1
    first, second = branches_behind(tree, end)
    fitch.places[start] = first
    fitch.previous[first // 3] = fitch.previous[second // 3] = -1
    join_sets(fitch, num_nodes + start, second // 3, second // 3)
    for index in range(start - 1, 2 * num_nodes):
        if index == count:
            break
        place, rest = (second, first // 3) if index < start else (fitch.places[index], num_nodes + index)
        if place >= 3 * tree.num_tips:
            for child in branches_behind(tree, place):
                fitch.previous[child // 3], fitch.places[count] = place, child
                join_sets(fitch, num_nodes + count, rest, sibling_of(tree, child, place) // 3)
                count += 1
    return count


@subroutine
def _weigh(fitch: Fitch, tree: Unrooted, far: int, rows: int, columns: int, guidance: float) -> None:
    """Give each pair of places a weight that falls with the changes that joining them needs."""
    num_nodes, costs, least = 2 * tree.num_tips - 2, fitch.costs, math.inf
    for column in range(columns):
        other = far // 3
        if column:
            other = 2 * num_nodes
            join_sets(fitch, other, num_nodes + rows + column, fitch.places[rows + column] // 3)
        for row in range(rows):
            cost = insertion_cost(fitch, other, num_nodes + row, fitch.places[row] // 3)
            costs[NUM_LEVELS + column * rows + row], least = cost, min(least, cost)
    # Parsimony is a worse guide across a long branch, and some moves need to be bolder than others.
    factor = math.exp(-2.5 * guidance * 0.25 ** uniform(fitch.random) / math.sqrt(1 + least / 20))
    costs[0], known = 1.0, 0
    for pair in range(NUM_LEVELS, NUM_LEVELS + rows * columns):
        level = min(int(costs[pair] - least), NUM_LEVELS - 1)
        while known < level:
            known += 1
            costs[known] = max(costs[known - 1] * factor, 1e-12)
        costs[pair] = costs[level]


@subroutine
def _pass_over(weights: Any, rows: int, columns: int, start: int, enough: float) -> tuple[float, int]:
    """Sum the weights of the pairs that a move from `start` can reach, up to the one that gives `enough`."""
    total, own_row, own_column = 0.0, start % rows, start // rows
    for column in range(columns):
        if column != own_column or columns == 1:
            for row in range(rows):
                total += weights[column * rows + row] if row != own_row else 0.0
                if total > enough:
                    return total, column * rows + row
    return total, start


@subroutine
def choose_places(
    fitch: Fitch, tree: Unrooted, end: int, both: bool, guidance: float
) -> tuple[int, int, float]:
    """Choose a new place behind `end` and, if `both`, one across from it. The sets must face that branch.

    Each is the far end of a branch, or -1 to stay. Last comes the log odds of choosing the way back.
    """
    far, rows, columns = tree.across[end], _list_places(fitch, tree, end, 0), 1
    if both:  # Large halves are tried less often, so that the mean number of pairs stays within a budget.
        columns = 2 * tree.num_tips - 6 - rows
        pairs = rows * columns
        if min(rows, columns) == 1 or pairs > MOST_PAIRS or uniform(fitch.random) * pairs > _BUDGET:
            return -1, -1, 0.0
        _list_places(fitch, tree, far, rows)
    _weigh(fitch, tree, far, rows, columns, guidance)
    weights = shifted(fitch.costs, NUM_LEVELS)
    forth = _pass_over(weights, rows, columns, 0, math.inf)[0] + _STAY * weights[0]
    chosen = _pass_over(weights, rows, columns, 0, uniform(fitch.random) * forth)[1]
    if not chosen:
        return -1, -1, 0.0
    back = _pass_over(weights, rows, columns, chosen, math.inf)[0] + _STAY * weights[chosen]
    log_odds = math.log(weights[0] / back * forth / weights[chosen])
    return fitch.places[chosen % rows], fitch.places[rows + chosen // rows] if both else -1, log_odds
