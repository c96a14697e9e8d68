"""Branches whose bursts the gene sees only as a sum.

These are the two at the root, and those above and below a node that has only one child with any sequence
data. The longest branch of such a series leads it: for the gene, it has the whole time and every burst.
"""

import numpy as np

from phyloq.core.arrays import Bools, Floats, Ints
from phyloq.core.tree import Tree
from phyloq.kernels.qt.trait import thin, thin_back


class Series:
    def __init__(self, tree: Tree, has_data: Bools) -> None:
        parents, times = tree.parent.tolist(), tree.lengths
        seen: list[list[int]] = [[] for _ in parents]
        lowest = list(range(tree.num_nodes))
        for node in range(tree.root):
            if len(seen[node]) == 1:
                lowest[node] = lowest[seen[node][0]]
            if seen[node] or (node < tree.num_tips and has_data[node]):
                seen[parents[node]].append(node)
        self.visible = np.array([*has_data, *map(bool, seen[tree.num_tips :])])
        """Whether the gene sees the branch at all."""
        series, top = np.array(lowest), tree.root
        while len(seen[top]) == 1:
            self.visible[top], series[top], top = False, top, seen[top][0]
        self.visible[top] = False
        if len(seen[top]) == 2:
            series[series == series[seen[top][1]]] = series[seen[top][0]]
        leaders = np.empty(tree.num_nodes, int)
        order = np.argsort(times, kind="stable")
        for node in order.tolist():
            leaders[series[node]] = node
        self.leader: Ints = leaders[series]
        self.times: Floats = np.bincount(self.leader, times, tree.num_nodes).astype(float)
        self.members: Ints = np.flatnonzero(np.bincount(self.leader)[self.leader] > 1)
        """The branches that are not alone in their series."""
        self._shares = times[self.members] / self.times[self.leader[self.members]].clip(1e-300)

    def totals(self, counts: np.ndarray) -> np.ndarray:
        """Each series' bursts, at its leader. Branches are the last axis."""
        totals = counts.copy()
        totals[..., self.members] = 0
        np.add.at(totals.T, self.leader[self.members], counts.T[self.members])
        return totals

    def split(self, laws: Floats) -> Floats:
        """The law of each branch's bursts, from that of each series' as [leader, n]."""
        own, weights = np.empty((len(self.members), laws.shape[1])), laws.copy()
        thin(laws[self.leader[self.members]], self._shares, own)
        weights[self.members] = own
        return weights

    def split_back(self, for_weights: Floats) -> Floats:
        own, for_laws = np.empty((len(self.members), for_weights.shape[1])), for_weights.copy()
        thin_back(for_weights[self.members], self._shares, own)
        for_laws[self.members] = 0.0
        np.add.at(for_laws, self.leader[self.members], own)
        return for_laws
