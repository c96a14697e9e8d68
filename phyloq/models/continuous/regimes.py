"""Which optimum holds along each branch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from phyloq.core.arrays import Bools, Ints
from phyloq.core.errors import InputError
from phyloq.core.tree import Tree

Painting: TypeAlias = list[list[tuple[int, float]]]
"""For each node, the regimes on its branch and their shares of it, oldest first. The root has one."""


@dataclass(frozen=True, eq=False)
class Regimes(ABC):
    names: tuple[str, ...]

    @abstractmethod
    def paint(self, tree: Tree) -> Painting: ...

    @abstractmethod
    def of_tips(self, tips: Ints) -> "Regimes":
        """For a tree that is pruned to these tips."""


@dataclass(frozen=True, eq=False)
class TipRegimes(Regimes):
    """Each branch takes the regime of the node at its foot, by parsimony with changes as late as possible."""

    allowed: Bools
    """For each tip, the regimes that it may be in."""

    def of_tips(self, tips: Ints) -> Regimes:
        return replace(self, allowed=self.allowed[tips])

    def paint(self, tree: Tree) -> Painting:
        costs, parents = np.zeros((tree.num_nodes, len(self.names))), tree.parent.tolist()
        costs[: tree.num_tips] = ~self.allowed * 2.0
        for node in range(tree.root):
            costs[node] -= costs[node].min()
            costs[parents[node]] += np.minimum(costs[node], 1)
        # A tie goes to the regime with most tips, so that the regimes' names do not settle it.
        states = (costs - 0.5 * self.allowed.mean(axis=0)).argmin(axis=1).tolist()
        for node in range(tree.root - 1, -1, -1):
            if costs[node, states[parents[node]]] <= 1:
                states[node] = states[parents[node]]
        return [[(state, 1.0)] for state in states]


@dataclass(frozen=True, eq=False)
class MappedRegimes(Regimes):
    """Histories on a tree of their own, which may have more tips and another unit of time."""

    source: Tree
    histories: list[list[tuple[int, float]]]
    tips: list[int]
    """The source's tip for each of ours."""

    def of_tips(self, tips: Ints) -> Regimes:
        return replace(self, tips=[self.tips[tip] for tip in tips])

    def paint(self, tree: Tree) -> Painting:
        above, parents = self.source.parent.tolist(), tree.parent.tolist()
        images = self.tips + [-1] * (tree.num_nodes - tree.num_tips)
        for node in range(tree.root):
            first, second = sorted((images[node], images[parents[node]]))
            while 0 <= first < second:
                first, second = sorted((above[first], second))
            images[parents[node]] = second
        painting, passed = [], set()
        for node in range(tree.root):
            history, image = list[tuple[int, float]](), images[node]
            while image != images[parents[node]]:
                if image in passed:
                    raise InputError(
                        "the SIMMAP tree has another topology or root than the tree being fitted. "
                        "Give the SIMMAP file as -t too."
                    )
                passed.add(image)
                history, image = self.histories[image] + history, above[image]
            length = sum(duration for _, duration in history)
            pieces = [(regime, duration / length) for regime, duration in history if duration]
            painting.append(pieces or self._regime_at(images[node]))
        return [*painting, self._regime_at(images[-1])]

    def _regime_at(self, node: int) -> list[tuple[int, float]]:
        regime, _ = self.histories[node][-1] if node < self.source.root else self.histories[node - 1][0]
        return [(regime, 1.0)]
