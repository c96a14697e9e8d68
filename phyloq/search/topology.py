"""Binary unrooted trees in the form that the search kernels edit, and how two of them differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.core.editing import resolve, suppress_unary
from phyloq.core.rooting import unroot
from phyloq.core.splits import sum_below
from phyloq.core.tree import Tree
from phyloq.kernels.search.unrooted import Unrooted, hash_clades


def turn(ends: Any, steps: int = 1) -> Any:
    """Other ends of the same nodes."""
    return ends - ends % 3 + (ends + steps) % 3


@cache
def _tip_hashes(num_tips: int) -> Any:
    return np.random.default_rng(0).integers(2**63, size=num_tips, dtype=np.uint64)


class Patch(NamedTuple):
    """Another way to join up a connected set of nodes, which leaves the rest of the tree as it is."""

    nodes: Ints
    """The first is the one nearest to tip 0, and stays so."""
    ends: Ints
    """For every branch that touches the nodes, its end on the side away from tip 0, depth first."""
    others: Ints
    """The ends that those are to be joined to. The first is filled in when the patch is applied."""
    lengths: Floats
    key: int
    """A hash of the splits that it makes."""


@dataclass(frozen=True, eq=False)
class Topology:
    """See `kernels.search.unrooted`. It has at least three tips."""

    across: Ints
    lengths: Floats

    @classmethod
    def from_tree(cls, tree: Tree) -> "Topology":
        """Polytomies are resolved arbitrarily."""
        tree = resolve(unroot(suppress_unary(tree)), root_degree=3)
        across, lengths = np.zeros(3 * tree.num_nodes, np.int64), np.zeros(3 * tree.num_nodes)
        children, parents = tree.children.astype(np.int64), tree.parent[tree.children].astype(np.int64)
        above = 3 * parents + 2 - (np.arange(len(children)) - tree.child_start[parents])
        across[3 * children], across[above] = above, 3 * children
        lengths[3 * children] = lengths[above] = tree.lengths[children]
        return cls(across, lengths)

    @classmethod
    def from_draw(cls, across: Any, lengths: Floats) -> "Topology":
        """With one length for each branch, as `order` lists them."""
        topology = cls(across.astype(np.int64), np.zeros(len(across)))
        topology.lengths[topology.order] = topology.lengths[across[topology.order]] = lengths
        return topology

    def to_tree(self, names: tuple[str, ...], labels: Any = None) -> Tree:
        """Rooted at tip 0's neighbour. Each label is for the branch from its node towards tip 0."""
        parent, lengths = np.empty(len(self.across) // 3, np.int32), np.empty(len(self.across) // 3)
        ends = np.append(self.order, 0)
        parent[ends // 3], lengths[ends // 3] = self.across[ends] // 3, self.lengths[ends]
        parent[self.order[0] // 3] = -1
        return Tree.from_parents(names, parent, lengths, labels)

    @property
    def num_tips(self) -> int:
        return len(self.across) // 6 + 1

    @property
    def order(self) -> Ints:
        """The end that leads towards tip 0 for every other node, depth first."""
        return self._clades[0]

    @property
    def inner_ends(self) -> Ints:
        """Those of `order` whose branches join two inner nodes."""
        return self.order[1:][self.order[1:] >= 3 * self.num_tips]

    @cached_property
    def upward(self) -> Ints:
        """The ends of `order`, by node."""
        ends = np.zeros(len(self.across) // 3, np.int64)
        ends[self.order // 3] = self.order
        return ends

    @property
    def hashes(self) -> Any:
        """For each node, a hash of the tips that lie beyond it from tip 0."""
        return self._clades[1]

    @cached_property
    def _clades(self) -> tuple[Ints, Any]:
        num_nodes = len(self.across) // 3
        order, queue = np.empty(num_nodes - 1, np.int64), np.empty(num_nodes, np.int64)
        hashes = np.resize(_tip_hashes(self.num_tips), num_nodes)
        hash_clades(Unrooted(self.num_tips, self.across, self.lengths, queue, queue), order, hashes)
        return order, hashes

    def matches(self, other: "Topology") -> Ints:
        """For each node, the other's node with the same clade, or -1."""
        sorter = np.argsort(other.hashes)
        found = sorter[np.searchsorted(other.hashes, self.hashes, sorter=sorter).clip(max=len(sorter) - 1)]
        return np.where(other.hashes[found] == self.hashes, found, -1)

    def nodes_for(self, tree: Tree, tips: Ints) -> Ints:
        """For each of a tree's nodes, the inner node here whose branch makes the same split, or -1.

        Tip k here is the tree's tips[k], and its other tips are ignored.
        """
        at_tips = np.zeros(tree.num_tips, np.uint64)
        at_tips[tips] = _tip_hashes(self.num_tips)
        sums, inner = sum_below(tree, at_tips.tolist()), self.inner_ends // 3
        by_hash = dict(zip(self.hashes[inner].tolist(), inner.tolist(), strict=True))
        return np.array([by_hash.get(own % 2**64, by_hash.get((sums[-1] - own) % 2**64, -1)) for own in sums])

    def patches(self, donor: "Topology") -> Iterator[Patch]:
        """The parts in which the donor differs. Any of them can be taken without the others."""
        mine, theirs = self.matches(donor), donor.matches(self)
        upward, tops = self.upward, np.zeros(len(mine), bool)
        tops[donor.across[donor.upward[theirs < 0]] // 3] = True
        for top in donor.order[(tops & (theirs >= 0))[donor.order // 3]].tolist():
            nodes = [theirs[top // 3]]
            for node in nodes:
                children = self.across[turn(upward[node])] // 3, self.across[turn(upward[node], 2)] // 3
                nodes += [child for child in children if mine[child] < 0]
            unused, links, stack, key = iter(nodes), [], [(top, 0)], 0
            while stack:
                end, above = stack.pop()
                if end != top and theirs[end // 3] >= 0:
                    links.append((upward[theirs[end // 3]], above, end))
                    continue
                own, key = upward[next(unused)], key ^ int(donor.hashes[end // 3])
                links.append((own, above, end))
                stack += [(donor.across[turn(end, k)], turn(own, k)) for k in (1, 2)]
            ends, others, sources = np.array(links).T.copy()
            yield Patch(np.array(nodes), ends, others, donor.lengths[sources], key)
