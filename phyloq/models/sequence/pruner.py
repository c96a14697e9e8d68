"""The likelihood of some patterns on a tree, for any transition matrices, with its gradient for them."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.tree import Tree
from phyloq.kernels.sequence.pruning import BATCH, Block, Process, Workspace, prune
from phyloq.kernels.simd import aligned_zeros
from phyloq.models.sequence.graph import Graph, merged_graph
from phyloq.models.sequence.patterns import Patterns
from phyloq.models.sequence.transitions import Transitions
from phyloq.models.threads import PerThread, even_slices, scratch, thread_map

MOST_SHARES = 32
LEAST_SHARE = 2_000_000
"""In rows times squared states: about half a millisecond."""


class Mixture(NamedTuple):
    """What the sites are drawn from, apart from the matrices; or the gradient for it."""

    root: Floats
    class_weights: Floats
    invariant: Floats
    """For each state, the probability of a site that holds it and cannot change."""


class Messages(NamedTuple):
    """Both are [node, pattern, class, state], at the top of the node's branch. Their product is the
    posterior probability of that class and state, and each alone is known only up to a factor."""

    patterns: slice
    below: Floats
    above: Floats


class Pruner:
    """Fill `transitions`, and then call `prune`. Blocks are summed in an order that the data alone set."""

    def __init__(
        self, patterns: Patterns, tree: Tree, num_classes: int, merge: bool = True, threads: int = 1
    ) -> None:
        self.patterns, self.tree, self.num_classes = patterns, tree, num_classes
        self._graph = merged_graph(patterns, tree, threads) if merge else Graph(patterns, tree, merge=False)
        self._sets, constant = patterns.constant_sets
        self.weights = patterns.weights.copy()
        self._blocks = [
            Block(start, pairs, self.weights[part], constant[part], np.zeros(part.stop - part.start + 8))
            for part, start, pairs in self._graph.blocks
        ]
        num_rows, num_states = sum(len(block.pairs) for block in self._blocks), patterns.alphabet.num_states
        self.work = num_rows * num_states**2
        limits = MOST_SHARES, len(self._blocks), self.work // LEAST_SHARE, num_rows // (50 * tree.num_nodes)
        costs = np.array([len(block.pairs) + num_states * tree.num_nodes for block in self._blocks], float)
        self._shares = [self._blocks[part] for part in even_slices(costs, max(min(limits), 1))]
        self._sides: PerThread[_Side] = PerThread()
        self._workspaces: PerThread[Workspace] = PerThread()

    @property
    def transitions(self) -> Transitions:
        return self._sides.get(self._new_side).transitions

    def prune(self, mixture: Mixture, differentiate: bool, threads: int = 1) -> float:
        side = self._sides.get(self._new_side)
        side.set(mixture, self._sets)
        if len(self._shares) == 1:
            return self._prune_share(side, differentiate, 0)
        shares = range(len(self._shares))
        log_likelihood = 0.0
        for share, term in enumerate(
            thread_map(partial(self._prune_share, side, differentiate), shares, threads)
        ):
            log_likelihood += term
            if differentiate and share:
                side.sums[0] += side.sums[share]
        return log_likelihood

    def gradients(self) -> tuple[Floats, Mixture]:
        """From the latest `prune`: for the matrices, packed as `transitions` has them, and the mixture."""
        side = self._sides.get(self._new_side)
        gradient = side.gradients[0]
        root = side.by_state(gradient.root).sum(axis=1)
        weights = gradient.class_weights[: self.num_classes].copy()
        return gradient.matrices, Mixture(root, weights, gradient.constant @ self._sets)

    def pattern_log_likelihoods(self) -> Floats:
        """From the latest `prune`."""
        return np.concatenate([block.log_likelihoods[:-8] for block in self._blocks])

    def _prune_share(self, side: "_Side", differentiate: bool, share: int) -> float:
        workspace, log_likelihood = self._workspaces.get(partial(self._new_workspace, side)), 0.0
        if differentiate:
            side.sums[share].fill(0.0)
        layout, plan, gradient = side.transitions.layout, self._graph.plan, side.gradients[share]
        for block in self._shares[share]:
            log_likelihood += prune(layout, plan, block, side.process, workspace, gradient, differentiate)
        return log_likelihood

    def _new_side(self) -> "_Side":
        return _Side(self, len(self._sets), len(self._shares))

    def _new_workspace(self, side: "_Side") -> Workspace:
        planes, length = side.transitions.num_lanes // side.transitions.lanes, len(side.process.root)
        num_rows = planes * max(len(block.pairs) for block in self._blocks)
        width, num_slots = (
            max(len(block.weights) for block in self._blocks),
            int(self._graph.plan.slot.max()) + 1,
        )
        return Workspace(
            scratch("messages", num_rows * length),
            scratch("scalings", num_rows, np.int64),
            scratch("adjoints", planes * num_slots * width * length),
            scratch("site bits", width + 8),
            scratch("batch", 2 * BATCH * length),
        )


class ColumnPruner(Pruner):
    """The same kernel with no repeats merged and no slot reused, which leaves every column's messages."""

    def __init__(self, patterns: Patterns, tree: Tree, num_classes: int) -> None:
        super().__init__(patterns, tree, num_classes, merge=False)
        self.weights[:] = 1.0

    def messages(self, mixture: Mixture) -> Iterator[Messages]:
        """One block of patterns at a time. The root's messages are its own, as if on a branch of length 0."""
        side, plan = self._sides.get(self._new_side), self._graph.plan
        side.set(mixture, self._sets)
        workspace, layout = self._workspaces.get(partial(self._new_workspace, side)), side.transitions.layout
        planes, length = side.transitions.num_lanes // side.transitions.lanes, len(side.process.root)
        steps = np.full(self.tree.num_nodes, len(plan.left) - 1)
        steps[plan.branch[plan.branch >= 0]] = np.flatnonzero(plan.branch >= 0)

        def gather(array: Floats, places: np.ndarray, width: int) -> Floats:
            rows = array.reshape(planes, -1)[:, : len(plan.left) * width * length]
            cells = side.by_state(rows.reshape(planes, -1, width, length)[:, places]).transpose(1, 2, 0, 4, 3)
            return cells.reshape(len(places), width, -1, cells.shape[-1])[:, :, : self.num_classes]

        for block, (part, _, _) in zip(self._blocks, self._graph.blocks, strict=True):
            prune(layout, plan, block, side.process, workspace, side.gradients[0], True)
            below = gather(
                workspace.messages[: planes * len(block.pairs) * length], steps, len(block.weights)
            )
            yield Messages(part, below, gather(workspace.adjoints, plan.slot[steps], len(block.weights)))


class _Side:
    """The model's side of the kernel's arguments, for the thread that asks for a likelihood."""

    def __init__(self, pruner: Pruner, num_sets: int, num_shares: int) -> None:
        alphabet = pruner.patterns.alphabet
        self.transitions = transitions = Transitions(
            alphabet.num_states, pruner.num_classes, pruner.tree.num_nodes
        )
        length, nothing = len(transitions.layout.length), np.zeros(0)
        profiles = aligned_zeros(len(alphabet.profiles) * length)
        self.by_state(profiles.reshape(-1, length))[...] = alphabet.profiles[:, :, None]
        sizes = [len(transitions.matrices), length, transitions.num_lanes, num_sets]
        root, weights, constant = map(np.zeros, sizes[1:])
        self.process = Process(
            transitions.matrices, root, weights, constant, transitions.transposed, profiles
        )
        self._root, self._weights = self.by_state(root).T, weights[: pruner.num_classes]
        self.sums = [scratch(("gradient", share), sum(sizes)) for share in range(num_shares)]
        self.gradients = [Process(*np.split(sums, np.cumsum(sizes)), nothing) for sums in self.sums]  # type: ignore[call-arg]

    def by_state(self, rows: Floats) -> Floats:
        """A view of rows as [..., state, lane]."""
        num_states, lanes = self.transitions.num_states, self.transitions.lanes
        return rows[..., : num_states * lanes].reshape(*rows.shape[:-1], num_states, lanes)

    def set(self, mixture: Mixture, sets: Floats) -> None:
        self._root[...] = mixture.root
        self._weights[...] = mixture.class_weights
        np.dot(sets, mixture.invariant, out=self.process.constant)
