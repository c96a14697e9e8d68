"""The test of whether the phenotype changes where the gene does, calibrated by simulating phenotypes.

The gene's side is fitted to the gene alone. Each of its bursts, or under algorithm 1 each of its events,
then moves the phenotype with probability theta. Under the null, theta = 0, the phenotype is an ordinary
chain, so nothing that the gene does alone can make the test reject too often.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from phyloq.core.arrays import Bools, Floats, Values
from phyloq.models.confidence import DROP
from phyloq.models.discrete.process import RATE
from phyloq.models.qt.jumps import powers_of
from phyloq.models.qt.phenotype import Phenotype, TraitChain
from phyloq.models.qt.state_sets import StateSets
from phyloq.models.sequence.simulation import descend

SHARES = np.array([0, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.98])
"""Of the phenotype's jumps, those that come with the gene's."""
BATCHES = (199, 800, 3000, 6000, 10_000)
ENOUGH_EXCEEDANCES = 40
MOST_WORK = 4e8
"""Replicates times nodes times squared states, beyond which no further batch is started."""


class Null:
    """The phenotype as an ordinary chain at its own best values. Tips of uncertain state count as missing."""

    def __init__(self, phenotype: Phenotype, values: Values) -> None:
        self.tree, self.chain, self.size = phenotype.tree, TraitChain(phenotype, values), phenotype.num_states
        self.own_rate, allowed = float(values[RATE][0]), phenotype.trait.allowed
        self._known = allowed.sum(axis=1) == 1
        self.observed = np.where(self._known, allowed.argmax(axis=1), self.size).astype(np.uint8)[:, None]
        self.sets: Bools = np.vstack([np.eye(self.size, dtype=bool), np.ones(self.size, bool)])
        """What each code allows."""
        self.num_changes = self._fewest_changes()

    def _fewest_changes(self) -> int:
        costs = np.zeros((self.tree.num_nodes, self.size), int)
        costs[: self.tree.num_tips] = ~self.sets[self.observed[:, 0]]
        for node, parent in enumerate(self.tree.parent[:-1].tolist()):
            costs[parent] += np.minimum(costs[node], costs[node].min() + 1)
        return int(costs[-1].min())

    def draw(self, count: int, rng: np.random.Generator) -> Any:
        """Codes [tip, replicate] of phenotypes that, like any worth testing, vary among the known tips."""
        matrices = np.ascontiguousarray(self.chain.matrices(self.own_rate * self.tree.lengths)[:, None])
        kept = np.empty((self.tree.num_tips, 0), np.uint8)
        for _ in range(100):
            root = rng.choice(self.size, count, p=self.chain.root).astype(np.uint8)
            codes = np.full((self.tree.num_tips, count), self.size, np.uint8)
            for node, states in descend(self.tree, root, np.zeros(count, int), matrices, rng):
                if node < self.tree.num_tips and self._known[node]:
                    codes[node] = states
            kept = np.hstack([kept, codes[:, np.ptp(codes[self._known], axis=0) > 0]])
            if kept.shape[1] >= count:
                break
        return kept[:, :count]


class Alternative(ABC):
    """What the gene alone says about when it would have moved the phenotype."""

    total: float
    """The expected number of such occasions."""

    @abstractmethod
    def matrices(self, chain: TraitChain, own_lengths: Floats, theta: float) -> Floats: ...


class AtBursts(Alternative):
    def __init__(self, weights: Floats) -> None:
        """weights[branch, n] is the probability of n bursts."""
        self._weights, self.total = weights, float(weights.sum(axis=0) @ np.arange(weights.shape[1]))

    def matrices(self, chain: TraitChain, own_lengths: Floats, theta: float) -> Floats:
        powers = powers_of(theta * chain.jump + (1 - theta) * np.eye(len(chain.jump)), self._weights.shape[1])
        return np.tensordot(self._weights, powers, 1) @ chain.matrices(own_lengths)


class AtEvents(Alternative):
    def __init__(self, events: Floats) -> None:
        """Each branch's expected number."""
        self._events, self.total = events, float(events.sum())

    def matrices(self, chain: TraitChain, own_lengths: Floats, theta: float) -> Floats:
        return chain.matrices(own_lengths + theta / chain.speed * self._events)


def _grid(null: Null, alternative: Alternative, codes: Any, shares: Floats, count: int) -> tuple[Floats, ...]:
    """Over [share, rate]: theta, the share that it comes to, and each column's log-likelihood."""
    columns, times, chain = StateSets(null.tree, null.sets, codes), null.tree.lengths, null.chain
    spread = 4 / math.sqrt(1 + null.num_changes)
    jumps = null.own_rate * chain.speed * times.sum() * np.exp(np.linspace(-spread, spread, count))
    linked = np.minimum(np.outer(shares, jumps), alternative.total)
    thetas, own_rates = linked / (alternative.total or 1), (jumps - linked) / (chain.speed * times.sum())
    table = np.empty((*linked.shape, len(columns.patterns)))
    for cell in np.ndindex(linked.shape):
        if cell[0] and linked[cell] == linked[cell[0] - 1, cell[1]]:
            table[cell] = table[cell[0] - 1, cell[1]]
            continue
        columns.pruner.transitions.assign(
            alternative.matrices(chain, own_rates[cell] * times, thetas[cell])[None]
        )
        table[cell] = columns.log_likelihoods(chain.root)
    return thetas, linked / jumps, table[:, :, columns.patterns.of_site]


def _statistics(null: Null, alternative: Alternative, codes: Any) -> Floats:
    """Twice the log likelihood ratio, with the phenotype's overall rate averaged out on both sides."""
    by_share = np.logaddexp.reduce(_grid(null, alternative, codes, SHARES, 9)[2], axis=1)
    return 2 * (by_share.max(axis=0) - by_share[0])


def _effect(null: Null, alternative: Alternative) -> dict[str, float]:
    """The best theta, with its 95% likelihood interval, and the share of the jumps that it comes to."""
    thetas, shares, table = _grid(null, alternative, null.observed, np.linspace(0, 1, 25) ** 1.5, 15)
    margins = (table[:, :, 0] - table.max() + DROP).clip(-1e3)
    # Besides the points inside the interval, those where it ends between one share and the next.
    crosses = (margins[:-1] > 0) != (margins[1:] > 0)
    steps = np.diff(thetas, axis=0)[crosses] / np.diff(margins, axis=0)[crosses]
    plausible = np.append(thetas[margins > 0], thetas[:-1][crosses] - margins[:-1][crosses] * steps)
    best = table.argmax()
    interval = {"theta_lower": plausible.min(), "theta_upper": plausible.max()}
    return {"theta": thetas.flat[best], **interval, "linked_share": shares.flat[best]}


def replicate_counts(batches: tuple[int, ...], work: float, most: float) -> Iterator[int]:
    """The first batch, and as many more as keep the total `work` for each replicate below `most`."""
    for number, count in enumerate(batches):
        if not number or sum(batches[: number + 1]) * work < most:
            yield count


def link_test(null: Null, alternative: Alternative, rng: np.random.Generator) -> dict[str, Any]:
    """Replicates are added while few exceed the data's statistic (Besag and Clifford 1991)."""
    statistic, exceeding, count = 0.0, 0, 0
    effect = dict.fromkeys(("theta", "theta_lower", "linked_share"), 0.0) | {"theta_upper": 1.0}
    if null.num_changes:
        statistic = float(_statistics(null, alternative, null.observed)[0])
        effect = _effect(null, alternative)
    work = null.tree.num_nodes * null.size**2
    for batch in replicate_counts(BATCHES, work, MOST_WORK) if statistic > 1e-9 else ():
        replicates = _statistics(null, alternative, null.draw(batch, rng))
        exceeding, count = exceeding + int(np.sum(replicates >= statistic - 1e-9)), count + len(replicates)
        if exceeding >= ENOUGH_EXCEEDANCES:
            break
    test = {"statistic": statistic, "p_value": (1 + exceeding) / (1 + count)}
    test |= {key: float(number) for key, number in effect.items()}
    return test | {"phenotype_changes": null.num_changes, "replicates": count}
