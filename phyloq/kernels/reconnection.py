"""Choose where the two halves of a bisected tree are to meet again, guided by parsimony.

If one half keeps its place that is a subtree pruning and regrafting (SPR), and otherwise a tree bisection
and reconnection (TBR). The halves are the same before and after, so one set of weights serves both ways.
"""

import math

from phyloq.kernels.jit import subroutine
from phyloq.kernels.parsimony import Fitch, insertion_cost, join_sets, sibling_of
from phyloq.kernels.unrooted import Unrooted, branches_behind, uniform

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
def choose_places(fitch: Fitch, tree: Unrooted, end: int, guidance: float) -> tuple[int, int, float]:
    """Choose a place behind `end`, and perhaps one across from it; the sets must be facing that branch.

    Each is the far end of a branch, or -1 to stay. Last comes the log odds of choosing the way back. Both
    halves may move with a chance that keeps the mean number of pairs within a budget.
    """
    num_nodes, far = 2 * tree.num_tips - 2, tree.across[end]
    rows, columns = _list_places(fitch, tree, end, 0), 1
    if far >= 3 * tree.num_tips:
        pairs = rows * (num_nodes - 4 - rows)
        if pairs <= MOST_PAIRS and uniform(fitch.random) * (pairs + _BUDGET) < _BUDGET:
            columns = _list_places(fitch, tree, far, rows) - rows
    costs, least = fitch.costs, math.inf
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
    costs[0], known, elsewhere = 1.0, 0, 0.0
    for pair in range(rows * columns):
        level = min(int(costs[NUM_LEVELS + pair] - least), NUM_LEVELS - 1)
        while known < level:
            known += 1
            costs[known] = max(costs[known - 1] * factor, 1e-12)
        costs[NUM_LEVELS + pair] = costs[level]
        elsewhere += costs[level] if pair else 0.0
    here = costs[NUM_LEVELS]
    remaining, chosen, passed_over = uniform(fitch.random) * (elsewhere + _STAY * here), 0, here
    for pair in range(1, rows * columns):
        remaining -= costs[NUM_LEVELS + pair]
        if remaining < 0 and not chosen:
            chosen = pair
        else:
            passed_over += costs[NUM_LEVELS + pair]
    there, row, column = costs[NUM_LEVELS + chosen], chosen % rows, chosen // rows
    odds = here / (passed_over + _STAY * there) / (there / (elsewhere + _STAY * here))
    return fitch.places[row] if row else -1, fitch.places[rows + column] if column else -1, math.log(odds)
