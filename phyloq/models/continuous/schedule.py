"""A tree as batches of independent steps for the Gaussian kernels."""

import heapq
from collections import defaultdict

import numpy as np

from phyloq.core.arrays import Ints
from phyloq.core.tree import Tree
from phyloq.kernels.continuous.gaussian import Schedule
from phyloq.kernels.continuous.lanes import LANES
from phyloq.models.continuous.regimes import Painting

_Branch = tuple[int, int, float, int]
"""Its source, node, share and regime."""
_EMPTY: _Branch = (-1, 0, 0.0, 0)


def make_schedule(tree: Tree, painting: Painting | None, unit: float) -> tuple[Schedule, Ints]:
    """The schedule, for times measured in `unit`, and each node's source in it.

    A polytomy becomes steps joined by zero lengths. A one-child node, or a change of regime along a branch,
    becomes a step whose other message is empty.
    """
    num_tips, cells = tree.num_tips, list[float]()
    sources, waiting = list(range(tree.num_nodes)), defaultdict[int, list[_Branch]](list)

    def join(first: _Branch, second: _Branch) -> int:
        cells.extend(first + second)
        return num_tips + len(cells) // 8 - 1

    for node, parent in enumerate(tree.parent.tolist()):
        if branches := waiting.pop(node, None):
            for index in range(0, 2 * len(branches) - 4, 2):
                branches.append((join(branches[index], branches[index + 1]), 0, 0.0, 0))
            sources[node] = join(branches[-1], branches[-2] if len(branches) > 1 else _EMPTY)
        if parent < 0:
            join(_EMPTY, (sources[node], 0, 0.0, -1))
            break
        source, (oldest, *younger) = sources[node], painting[node] if painting else [(0, 1.0)]
        for regime, share in reversed(younger):
            source = join((source, node, share / unit, regime), _EMPTY)
        waiting[parent].append((source, node, oldest[1] / unit, oldest[0]))

    table = np.array(cells, float).reshape(-1, 2, 4)
    order, starts = _batches(table[:, :, 0].astype(np.int64) - num_tips)
    renumber = np.append(np.arange(num_tips + len(table)), -1)
    renumber[num_tips + np.array(order)] = num_tips + np.arange(len(table))
    below, nodes, shares, regimes = np.ascontiguousarray(table[order].transpose(2, 0, 1))
    below, nodes, regimes = (array.astype(np.int64) for array in (below, nodes, regimes))
    return Schedule(np.array(starts), renumber[below], nodes, shares, regimes), renumber[sources]


def _batches(inputs: Ints) -> tuple[list[int], list[int]]:
    """Hu's rule, for the fewest batches: of the steps that are ready, take the furthest from the root."""
    num_steps, needed = len(inputs), (inputs >= 0).sum(axis=1).tolist()
    after = np.full(num_steps, -1)
    after[inputs[inputs >= 0]] = np.nonzero(inputs >= 0)[0]
    following, priority = after.tolist(), [0] * num_steps
    for step in range(num_steps - 2, -1, -1):
        priority[step] = priority[following[step]] - 1
    ready = sorted((priority[step], step) for step in range(num_steps) if not needed[step])
    order, starts = list[int](), [0]
    while ready:
        order += [heapq.heappop(ready)[1] for _ in range(min(LANES, len(ready)))]
        for step in order[starts[-1] :]:
            if (later := following[step]) >= 0:
                needed[later] -= 1
                if not needed[later]:
                    heapq.heappush(ready, (priority[later], later))
        starts.append(len(order))
    return order, starts
