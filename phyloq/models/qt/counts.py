"""Exact moves on algorithm 2's counts, at given values.

With L the gene's likelihood and G the product that stands in for it, the moves keep the distribution that
has L^power G^(1 - power) in its place. Power 0 can be drawn from directly, and power 1 is the posterior.
"""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.kernels.qt.sweep import Choice
from phyloq.models.qt.columns import Walk
from phyloq.models.qt.component import MU, BranchJumps, P, scalars
from phyloq.models.qt.gene import GeneChain
from phyloq.models.qt.jumps import log_poisson, normalised, powers_of
from phyloq.models.qt.phenotype import certain
from phyloq.models.qt.proposal import Proposal

Exchange: TypeAlias = tuple[tuple[int, int], ...]
"""Neighbouring branches, each with a change to its count. The first change is +1."""

WINDOW = 8
"""A sweep offers each branch this many consecutive counts."""
BARRIER, LEAST_LOG_RATIO = 2.0, -6.0
"""An exchange is worth keeping if the product misjudges it by the first, and it gains at least the second."""
MOST_NEIGHBOURS = 6
LEAST_ACTIVITY = 0.08


class State(NamedTuple):
    counts: Ints
    log_likelihood: float
    """The gene's."""


class Counts:
    def __init__(self, proposal: Proposal, values: Values, exchanges: list[Exchange] | None = None) -> None:
        self.proposal, self.joint, self.series = proposal, proposal.joint, proposal.joint.series
        self.chain, (mu, self.p) = GeneChain(self.joint.gene, values), scalars(values, MU, P)
        self.lengths, self.exchanges = max(mu, 1e-200) * self.series.times, exchanges or []
        self.seconds = 0.0
        """The nominal time that it has spent."""
        self._known: dict[bytes, float] = {}
        self._tried: set[Exchange] = set()
        self._walk: Walk | None = None
        self._walked = np.zeros(0, int)

    def fork(self) -> Self:
        """A copy that has spent no time and remembers nothing, so it does the same on any thread."""
        other = copy(self)
        other.seconds, other._known, other._walk = 0.0, {}, None
        return other

    @property
    def is_slow(self) -> bool:
        """Whether the walk round the tree is most of a step's work."""
        return self.joint.gene.columns.seconds >= 2e-3

    @cached_property
    def _activity(self) -> Floats:
        """The chance that a sweep visits each branch. On a large tree most counts are nearly certain."""
        if not self.is_slow:
            return np.ones(len(self.lengths))
        doubt = 1 - self.proposal.pruned.posterior().max(axis=1)
        return np.nan_to_num(20 * doubt, nan=1).clip(LEAST_ACTIVITY, 1)

    @property
    def step_seconds(self) -> float:
        gene = self.joint.gene
        return gene.columns.seconds * self._activity.mean() ** 0.7 + gene.seconds + 3e-3

    def _walk_at(self, counts: Ints) -> Walk:
        totals = self.series.totals(counts)
        spectra = self.chain.burst_spectra(self.p, totals.max() + 1)
        if self._walk is None or not self._walk.is_latest:
            self._walk = Walk(self.chain, self.lengths, self.chain.rates, spectra[totals])
        else:
            changed = np.flatnonzero(totals != self._walked)
            self._walk.change(changed, spectra[totals[changed]])
        self._walked = totals
        return self._walk

    def state(self, counts: Ints) -> State:
        totals = self.series.totals(counts)
        if (key := totals.astype(np.int16).tobytes()) not in self._known:
            bursts = self.chain.bursts(self.p, totals)
            self._known[key] = self.chain.log_likelihood(self.lengths, self.chain.rates, bursts)
            self.seconds += self.joint.gene.seconds
        return State(counts, self._known[key])

    def excess(self, state: State) -> float:
        """log(L / G)."""
        totals = self.series.totals(state.counts)
        return (
            state.log_likelihood - float(self.proposal.gain(totals))
            if self.proposal.holds(totals)
            else np.inf
        )

    def log_weight(self, state: State, power: float = 1.0) -> float:
        """Of a draw from the proposal."""
        if not self.proposal.holds(self.series.totals(state.counts)):
            return np.nan
        return power * self.excess(state) + float(self.proposal.log_mismatch(state.counts))

    def step(self, state: State, rng: np.random.Generator, power: float = 1.0) -> tuple[State, BranchJumps]:
        """All the moves, and the posterior of each branch given the others in the sweep."""
        self.seconds += self.step_seconds - self.joint.gene.seconds
        share = self.joint.tree.num_tips ** -(0.6 * rng.random()) if rng.random() < 0.6 else 1.0
        state, jumps = self._sweep(self._redraw(state, share, rng, power), rng, power)
        return self._exchange(state, rng, power), jumps

    def _redraw(self, state: State, share: float, rng: np.random.Generator, power: float) -> State:
        """Propose new counts round a random share of the nodes, summing over the phenotype's states."""
        proposal, leader = self.proposal, self.series.leader
        if np.isnan(old := self.log_weight(state, power)):
            return state
        free = rng.random(len(leader)) < share
        free |= free[self.joint.tree.parent]
        free = np.bincount(leader, free, len(leader))[leader] > 0
        weights = np.where(free[:, None], proposal.weights, certain(state.counts, proposal.width))
        counts = proposal.trait.prune(proposal.matrices, weights).sample(rng)[0][0]
        if np.array_equal(counts, state.counts):
            return state
        self.seconds += self.joint.gene.seconds
        new = State(counts, self._walk_at(counts).climb())
        return new if self.log_weight(new, power) - old > -rng.exponential() else state

    def _sweep(self, state: State, rng: np.random.Generator, power: float) -> tuple[State, BranchJumps]:
        """Draw the phenotype's states, and then counts of leading branches, each given the rest."""
        proposal, joint, counts = self.proposal, self.joint, state.counts
        states = proposal.trait.prune(proposal.matrices, certain(counts)).sample(rng)[1][0]
        nodes, totals = np.arange(len(counts)), self.series.totals(counts)
        active = rng.random(len(counts)) < self._activity
        active[[self.series.leader[branch] for exchange in self.exchanges for branch, _ in exchange]] = True
        active &= self.series.times > 0
        place = rng.integers(WINDOW, size=len(counts)) * active
        changes = np.arange(WINDOW) - place[:, None]
        window, new_totals = (counts[:, None] + changes).clip(0), (totals[:, None] + changes).clip(0)
        rows = powers_of(proposal.trait.jump, window.max() + 1)[window, states[joint.tree.parent, None]]
        chances = np.einsum("bki,bi->bk", rows, proposal.matrices[nodes, :, states]) * (
            changes >= -counts[:, None]
        )
        scores = log_poisson(window, proposal.nu * joint.times[:, None]) + np.log(chances)
        if power < 1:
            gains = np.take_along_axis(proposal.gains, new_totals.clip(max=proposal.width - 1), 1)
            scores += np.where(new_totals < proposal.width, (1 - power) * gains, -np.inf)
        choice = Choice(scores + rng.gumbel(size=scores.shape), float(power), place.copy(), False)
        # A window may start below 0, where its scores rule it out.
        spectra = np.pad(self.chain.burst_spectra(self.p, new_totals.max() + 1), ((WINDOW, 0), (0, 0)))
        table = self._walk_at(counts).choose(spectra, WINDOW + totals - place, choice, active)
        self._walked = new_totals[nodes, choice.chosen]
        counts, laws = counts + changes[nodes, choice.chosen], normalised(scores + power * table)
        mean = np.where(active, (laws * window).sum(axis=1), counts)
        jumps = BranchJumps(mean, np.where(active, (laws * (window > 0)).sum(axis=1), counts > 0))
        return State(counts, state.log_likelihood + float(table[nodes, choice.chosen].sum())), jumps

    def _log_rest(self, counts: Ints) -> float:
        """The probability of the counts and the phenotype."""
        proposal = self.proposal
        log_prior = log_poisson(counts, proposal.nu * self.joint.times).sum()
        return log_prior + proposal.trait.prune(proposal.matrices, certain(counts)).log_likelihood

    def _moved(self, state: State, exchange: Exchange, sign: int) -> State | None:
        if any(state.counts[branch] + sign * change < 0 for branch, change in exchange):
            return None
        (branches, changes), counts = np.transpose(exchange), state.counts.copy()
        counts[branches] += sign * changes
        self.seconds += 3e-4 + self.joint.gene.columns.seconds * 5 / len(counts)
        return State(counts, self._walk_at(counts).climb())

    def _exchange(self, state: State, rng: np.random.Generator, power: float) -> State:
        """Hand bursts between rivals and within series, which one branch at a time would hardly ever do."""

        def log_density(state: State) -> float:
            lacking = (1 - power) * self.excess(state) if power < 1 else 0.0
            return self._log_rest(state.counts) + state.log_likelihood - lacking

        leaders = self.series.leader
        splits = [((each, 1), (leaders[each], -1)) for each in self.series.members if each != leaders[each]]
        density, exchanges = log_density(state), [*self.exchanges, *splits]
        for exchange, sign in zip(exchanges, 2 * rng.integers(2, size=len(exchanges)) - 1, strict=True):
            if (new := self._moved(state, exchange, sign)) is None:
                continue
            if (trial := log_density(new)) - density > -rng.exponential():
                state, density = new, trial
        return state

    def _candidates(self, counts: Ints) -> Iterator[tuple[Exchange, int]]:
        """The ways to take a burst that the gene needs from its branch, and change one or two neighbours."""
        tree, leader, gains = self.joint.tree, self.series.leader, self.proposal.gains
        totals = self.series.totals(counts)[leader].clip(1, self.proposal.width - 1)
        needed = (counts > 0) & (gains[leader, totals] - gains[leader, totals - 1] > BARRIER)
        for source in np.flatnonzero(needed).tolist():
            series = np.flatnonzero(leader == leader[source])
            for node in np.union1d(series, tree.parent[series]).tolist():
                around = [node, *tree.children_of(node).tolist()]
                others = [each for each in around if each != source and tree.lengths[each]][:MOST_NEIGHBOURS]
                for group in (*combinations(others, 1), *combinations(others, 2)):
                    for changes in product((-1, 1), repeat=len(group)):
                        pairs = sorted([(source, -1), *zip(group, changes, strict=True)])
                        yield tuple((branch, change * pairs[0][1]) for branch, change in pairs), pairs[0][1]

    def discover(self, state: State) -> float:
        """Add to `exchanges` those from this state that have not been tried, and that the product misjudges.

        Return the posterior weight of the underrated states that they lead to, relative to this one's.
        """
        rest, excess, found = self._log_rest(state.counts), self.excess(state), 0.0
        for exchange, sign in self._candidates(state.counts):
            if exchange in self._tried or (new := self._moved(state, exchange, sign)) is None:
                continue
            self._tried.add(exchange)
            log_ratio = self._log_rest(new.counts) - rest + new.log_likelihood - state.log_likelihood
            if log_ratio > LEAST_LOG_RATIO and abs(self.excess(new) - excess) > BARRIER:
                self.exchanges.append(exchange)
                found += np.exp(min(log_ratio, 50)) * (self.excess(new) > excess)
        return found
