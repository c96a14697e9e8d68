"""One tree with its partial likelihoods and parsimony sets, for the kernels to work on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.search.columns import LONGEST
from phyloq.kernels.search.local import fit_branches, relink
from phyloq.kernels.search.parsimony import Fitch, parsimony_tree
from phyloq.kernels.search.regrafting import MOST_RADIUS, Effort, climb
from phyloq.kernels.search.unrooted import Unrooted
from phyloq.kernels.simd import aligned_zeros, shape
from phyloq.models.sequence.partition import Sites
from phyloq.search.columns import ColumnData
from phyloq.search.topology import Patch, Topology

MOST_PLACES = 64
MOST_DEPTH = 1000
"""Of the search for a new tip's place."""


class Workbench:
    """Set the model through `data`, and then `load` a tree."""

    def __init__(self, sites: Sequence[Sites], dtype: Any = np.float32) -> None:
        self.data = ColumnData(sites, MOST_RADIUS + 1, dtype)
        self.columns, self.num_tips = self.data.arrays, self.data.arrays.num_tips
        self.num_nodes = num_nodes = 2 * self.num_tips - 2
        facing, queue, self._order = np.full((3, num_nodes + 2), -1)
        self.tree = Unrooted(
            self.num_tips, np.zeros(3 * num_nodes, np.int64), np.zeros(3 * num_nodes), facing, queue
        )
        self.fitch = _fitch_sets(self.data)
        self._rounding = 2 * float(np.finfo(dtype).eps)

    @property
    def tolerance(self) -> float:
        """Single precision blurs the log-likelihood in proportion to the number of sites."""
        return 0.01 + self._rounding * self.data.num_sites

    def load(self, topology: Topology) -> None:
        self.tree.across[:] = topology.across
        self.tree.lengths[:] = topology.lengths.clip(self.columns.shortest, LONGEST)
        self.tree.facing.fill(-1)

    def topology(self) -> Topology:
        return Topology(self.tree.across.copy(), self.tree.lengths.copy())

    def reset_sets(self, rng: np.random.Generator) -> None:
        """Forget the parsimony sets, and seed the kernels' random draws."""
        self.fitch.facing.fill(-1)
        self.fitch.random[0] = rng.integers(2**63)

    def parsimony_tree(self, rng: np.random.Generator, radius: int = 8) -> Topology:
        """It needs no model, and leaves no tree loaded."""
        self.reset_sets(rng)
        parsimony_tree(self.fitch, self.tree, rng.permutation(self.num_tips), self._order, radius, MOST_DEPTH)
        return Topology(self.tree.across.copy(), (self.tree.lengths + 0.5) / self.data.num_sites)

    def fit_lengths(self, passes: int, ends: Ints | None = None, floor: float = -np.inf) -> float:
        """Return the log-likelihood, and leave each column's in `columns.sites`."""
        ends = self.topology().order if ends is None else ends
        return fit_branches(self.columns, self.tree, ends, floor, self.tolerance, passes)

    def climb(self, effort: Effort, rng: np.random.Generator, nodes: Any = slice(None)) -> None:
        """Move subtrees, starting with those at `nodes`."""
        awake = np.zeros(self.num_nodes, np.uint8)
        awake[nodes] = 1
        self.reset_sets(rng)
        effort = effort._replace(tolerance=self.tolerance)
        climb(
            self.columns,
            self.tree,
            self.fitch,
            effort,
            awake,
            self._order,
            np.empty(MOST_RADIUS + 1, np.int64),
        )

    def try_patch(self, patch: Patch, hopeless: float) -> tuple[float, Floats, Patch]:
        """Apply a patch and fit its branches, unless it stays more than `hopeless` behind.

        Return its gain in log-likelihood, each column's share of that, and the patch that undoes it.
        """
        before, sites = self.fit_lengths(0, patch.ends), self.columns.sites.copy()
        undo = self.apply(patch)
        return self.fit_lengths(4, patch.ends, before - hopeless) - before, self.columns.sites - sites, undo

    def borrow(self, donor: Topology) -> list[int]:
        """Take each part of another tree that is better than this one's; return the nodes that changed."""
        changed = []
        for patch in self.topology().patches(donor):
            gain, _, undo = self.try_patch(patch, 0.0)
            if gain > 2 * self.tolerance:
                changed += patch.nodes.tolist()
            else:
                self.apply(undo)
        return changed

    def apply(self, patch: Patch) -> Patch:
        """Return the patch that undoes it. The partials must be facing one of its branches."""
        patch.others[0] = self.tree.across[patch.ends[0]]
        undo = patch._replace(others=self.tree.across[patch.ends], lengths=self.tree.lengths[patch.ends])
        relink(self.tree, patch.ends, patch.others, patch.lengths, patch.nodes)
        return undo


def _fitch_sets(data: ColumnData) -> Fitch:
    """One bit for each site at which the tips can have no state in common."""
    profiles, (num_tips, _) = data.alphabet.profiles > 0, data.codes.shape
    shared = np.array([allowed[data.codes].all(axis=0) for allowed in profiles.T]).any(axis=0)
    sites = np.repeat(np.arange(len(data.counts)), np.where(shared, 0, data.counts).astype(int))
    num_chunks, states, num_nodes = len(sites) // 512 + 1, profiles.shape[1], 2 * num_tips - 2
    codes = np.full((num_tips, 512 * num_chunks), data.alphabet.missing_code, np.uint8)
    codes[:, : len(sites)] = data.codes[:, sites]
    size = num_chunks * states * 8
    sets = aligned_zeros((num_nodes + min(num_tips, MOST_DEPTH) + 1) * size, np.int64)
    tips = sets[: num_tips * size].view(np.uint8).reshape(num_tips, num_chunks, states, 64)
    for state, allowed in enumerate(profiles.T):
        tips[:, :, state] = np.packbits(allowed[codes], axis=1).reshape(num_tips, num_chunks, 64)
    facing, previous = np.full((2, num_nodes), -1)
    stack, places, costs = (
        np.empty(2 * num_nodes + 4, np.int64),
        np.empty(MOST_PLACES, np.int64),
        np.empty(MOST_PLACES),
    )
    return Fitch(shape(states, 8), size, sets, facing, previous, stack, places, costs, np.zeros(1, np.uint64))
