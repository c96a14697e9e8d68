"""Choose patches that do not overlap, for each bootstrap replicate."""

from typing import Any

from phyloq.core.arrays import Ints
from phyloq.kernels.jit import kernel


@kernel
def choose_patches(gains: Any, order: Ints, start: Ints, nodes: Ints, owner: Ints) -> None:
    """Give each replicate's nodes to the patches that gain, greedily in `order`.

    Patch p has nodes[start[p]:start[p + 1]]. owner[replicate, node] starts as -1.
    """
    for replicate in range(len(gains)):
        for patch in order[replicate]:
            if gains[replicate, patch] <= 0:
                break
            free = True
            for index in range(start[patch], start[patch + 1]):
                free &= owner[replicate, nodes[index]] < 0
            if free:
                for index in range(start[patch], start[patch + 1]):
                    owner[replicate, nodes[index]] = patch
