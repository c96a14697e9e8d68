"""Histories of a trait along a tree: simulated, or mapped given the data."""

from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.core.errors import InputError
from phyloq.core.tree import Tree
from phyloq.kernels.discrete.history import draw_history
from phyloq.models.discrete.jump import uniformise

MOST_EVENTS = 1e8


class History(NamedTuple):
    """Each node's state, and the changes from the root down."""

    tree: Tree
    states: Ints
    nodes: Ints
    times: Floats
    """From the old end of the branch."""
    sources: Ints
    targets: Ints

    def segments(self, names: tuple[str, ...]) -> list[list[tuple[str, float]]]:
        """For each node, the states and durations along the branch above it, oldest first."""
        segments: list[list[tuple[str, float]]] = [[] for _ in self.states]
        passed = [0.0] * len(segments)
        for node, time, source in zip(
            self.nodes.tolist(), self.times.tolist(), self.sources.tolist(), strict=True
        ):
            segments[node].append((names[source], time - passed[node]))
            passed[node] = time
        for node, (state, length) in enumerate(
            zip(self.states[:-1].tolist(), self.tree.lengths.tolist(), strict=False)
        ):
            segments[node].append((names[state], length - passed[node]))
        return segments


def simulate_history(
    tree: Tree, matrix: Floats, root: Floats, rng: np.random.Generator, below: Floats | None = None
) -> History:
    """Run the chain down the tree. Given each node's message from `below`, draw from the posterior."""
    speed, jump = uniformise(matrix)
    steps, size = speed * tree.lengths, len(root)
    longest = 0.0 if below is None else steps.max()
    if not max(steps.sum(), longest * size) < MOST_EVENTS:
        raise InputError(
            f"The fastest state changes about {steps.sum():.2g} times over the tree, too often to draw each "
            "change. Lower discrete.rate, or check the unit of the branch lengths."
        )
    ahead = np.empty((int(longest + 10 * np.sqrt(longest)) + size + 30, size))
    weights = root if below is None else root * below[-1]
    states = np.full(tree.num_nodes, rng.choice(size, p=weights / weights.sum()))
    below = np.empty((0, size)) if below is None else np.ascontiguousarray(below)
    seed, changes, count = int(rng.integers(2**32)), np.empty((0, 4)), tree.num_nodes
    while count > len(changes):  # The same seed draws the same history again, if it did not fit.
        changes = np.empty((count, 4))
        count = draw_history(tree.parent, steps, jump, below, ahead, seed, states, changes)
    nodes, _, sources, targets = changes[:count].T.astype(np.int64)
    return History(tree, states, nodes, changes[:count, 1] * tree.lengths[nodes], sources, targets)
