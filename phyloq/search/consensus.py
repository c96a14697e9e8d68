"""The tips on each side of the sampled splits, and the greedy consensus of those splits."""

from functools import lru_cache

import numpy as np

from phyloq.core.arrays import Ints
from phyloq.search.split_frequencies import SplitFrequencies
from phyloq.search.topology import Topology, turn


def split_sides(across: Ints, splits: SplitFrequencies) -> list[int]:
    """For each split, a bit for each tip on the side away from tip 0. across[draw] is a topology."""

    @lru_cache(maxsize=100)
    def of_draw(draw: int) -> list[int]:
        topology = Topology(across[draw].astype(np.int64), np.zeros(across.shape[1]))
        masks = {tip: 1 << tip for tip in range(topology.num_tips)}
        for end in topology.order[::-1].tolist():
            if end // 3 not in masks:
                masks[end // 3] = sum(masks[across[draw, turn(end, steps)] // 3] for steps in (1, 2))
        return [masks[node] for node in topology.order // 3]

    firsts = (divmod(int(places[0]), across.shape[1] // 3 - 1) for places in splits.places)
    return [of_draw(draw)[branch] for draw, branch in firsts]


def greedy_consensus(sides: list[int], num_tips: int) -> tuple[Ints, list[int]]:
    """Take each split in turn that fits those taken before. Return the parents, and each branch's split."""
    inner: list[int] = []
    for side in sides:
        if 1 < side.bit_count() < num_tips - 1 and all(side & other in (0, side, other) for other in inner):
            inner.append(side)
    inner.sort(key=int.bit_count)
    nodes = [(1 << num_tips) - 2, *(1 << tip for tip in range(1, num_tips)), *inner]
    parent = [
        next((index for index, other in enumerate(inner) if side & other == side != other), len(inner))
        for side in nodes
    ]
    index_of = {side: index for index, side in enumerate(sides)}
    return np.append(num_tips + np.array(parent), -1).astype(np.int32), [index_of[side] for side in nodes]
