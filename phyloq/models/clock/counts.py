"""An alignment reduced to a Poisson count of substitutions on each branch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.tree import Tree
from phyloq.kernels.clock.heights import subtree_maxima

SATURATED = 3.0


@dataclass(frozen=True, eq=False)
class Counts:
    tree: Tree
    """Its lengths are the substitutions per site that the alignment gives without a clock."""
    tip_sites: Floats
    """The number of sites that each tip has."""

    @cached_property
    def sites(self) -> Floats:
        """The sites on which a change along each branch could be seen, discounted for repeated changes.

        A Poisson count over that many has the variance of a Jukes-Cantor distance.
        """
        inner = np.ones(self.tree.num_nodes - self.tree.num_tips)
        sites = subtree_maxima(self.tree.parent, np.append(self.tip_sites.clip(1), inner))
        lengths, pair = self.tree.lengths.copy(), list(self.basal_pair)
        if pair[0] >= 0:
            sites[pair], lengths[pair] = sites[pair].min(), lengths[pair].sum()
        lengths = lengths.clip(1e-12, SATURATED)
        differing = -0.75 * np.expm1(-lengths / 0.75)
        return sites * lengths * (1 - differing / 0.75) ** 2 / (differing * (1 - differing))

    @cached_property
    def changes(self) -> Floats:
        return self.tree.lengths * self.sites

    @cached_property
    def basal_pair(self) -> tuple[int, int]:
        """The root's children if it has two, whose lengths are known only in sum; or else -1 twice."""
        basal = self.tree.children_of(self.tree.root).tolist()
        return (basal[0], basal[1]) if len(basal) == 2 else (-1, -1)

    def on(self, tree: Tree) -> "Counts":
        return Counts(tree, self.tip_sites)

    def pooled(self, values: Floats) -> Floats:
        """The values with those of the basal pair summed into the first of the two."""
        left, right = self.basal_pair
        values = values.copy()
        if left >= 0:
            values[left], values[right] = values[left] + values[right], 0.0
        return values

    def shared(self, values: Floats, weights: Floats) -> Floats:
        """The values with the basal pair's sum divided in proportion to the weights."""
        pair, values = list(self.basal_pair), values.copy()
        if pair[0] >= 0:
            shares = weights[pair] + 1e-300
            values[pair] = values[pair].sum() * (shares / shares.sum())
        return values
