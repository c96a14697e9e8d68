"""The posterior of algorithm 2's counts at given values: exact moves on it, and the likelihood.

With L the gene's likelihood and G the product that stands in for it, the moves keep the distribution that
has L^power G^(1 - power) in its place. Power 0 can be drawn from directly, and power 1 is the posterior.
"""

import math
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.kernels.qt.sweep import Choice
from phyloq.models.qt.component import MU, BranchJumps, P, scalars
from phyloq.models.qt.gene import GeneChain
from phyloq.models.qt.jumps import log_poisson, powers_of
from phyloq.models.qt.phenotype import certain
from phyloq.models.qt.proposal import Proposal
from phyloq.models.qt.sampled import (
    FEWEST_DRAWS,
    LARGEST_ERROR,
    MOST_SECONDS,
    Average,
    Batch,
    Estimated,
    is_degenerate,
)

WINDOW = 8
"""A sweep offers each branch this many consecutive counts."""
MOST_CELLS = 2_000_000
ENOUGH_FOR_BRANCHES = 300


class State(NamedTuple):
    counts: Ints
    log_likelihood: float
    """The gene's."""


class Draws(NamedTuple):
    counts: Ints
    """[draw, branch]."""
    log_weights: Floats


class Counts:
    def __init__(self, proposal: Proposal, values: Values) -> None:
        self.proposal, self.joint, self.series = proposal, proposal.joint, proposal.joint.series
        self.chain, (mu, self.p) = GeneChain(self.joint.gene, values), scalars(values, MU, P)
        self.lengths = max(mu, 1e-200) * self.series.times
        self.seconds = 0.0
        """The nominal time that it has spent."""
        self._known: dict[bytes, float] = {}
        self._typical_mismatch: float | None = None

    def state(self, counts: Ints) -> State:
        totals = self.series.totals(counts)
        if (key := totals.astype(np.int16).tobytes()) not in self._known:
            bursts = self.chain.bursts(self.p, totals)
            self._known[key] = self.chain.log_likelihood(self.lengths, self.chain.rates, bursts)
            self.seconds += self.joint.gene.seconds
        return State(counts, self._known[key])

    def excess(self, state: State) -> float:
        """log(L / G)."""
        return state.log_likelihood - float(self.proposal.gain(self.series.totals(state.counts)))

    def step(self, state: State, rng: np.random.Generator, power: float = 1.0) -> tuple[State, BranchJumps]:
        """All the moves, and the posterior of each branch given the others in the last of them."""
        share = 1.0
        while share * self.joint.tree.num_tips > 4 or share == 1:
            state, share = self._redraw(state, share, rng, power), share / 6
        return self._sweep(self._slide(state, rng) if power == 1 else state, rng, power)

    def _redraw(self, state: State, share: float, rng: np.random.Generator, power: float) -> State:
        """Propose new counts round a random share of the nodes, summing over the phenotype's states."""
        proposal, leader = self.proposal, self.series.leader
        if not proposal.holds(self.series.totals(state.counts)):
            return state
        free = rng.random(len(leader)) < share
        free |= free[self.joint.tree.parent]
        free = np.bincount(leader, free, len(leader))[leader] > 0
        weights = np.where(free[:, None], proposal.weights, certain(state.counts, proposal.width))
        counts = proposal.trait.prune(proposal.matrices, weights).sample(rng)[0][0]
        if np.array_equal(counts, state.counts) or (mismatch := proposal.log_mismatch(counts)) == -np.inf:
            return state
        new = self.state(counts)
        gain = (
            power * (self.excess(new) - self.excess(state)) + mismatch - proposal.log_mismatch(state.counts)
        )
        return new if gain > -rng.exponential() else state

    def _slide(self, state: State, rng: np.random.Generator) -> State:
        """Move one burst to a neighbouring branch, which the gene may hardly tell from its own."""
        if not (total := state.counts.sum()):
            return state
        tree, times, proposal = self.joint.tree, self.joint.times, self.proposal
        source = int(state.counts.cumsum().searchsorted(rng.integers(total), "right"))
        node = source if rng.random() < 0.5 else int(tree.parent[source])
        target = int(rng.choice([node, *tree.children_of(node)]))
        if target == source or not times[target]:
            return state
        counts = state.counts.copy()
        counts[[source, target]] += -1, 1
        new = self.state(counts)
        after, before = (proposal.trait.prune(proposal.matrices, certain(n)) for n in (counts, state.counts))
        gain = new.log_likelihood - state.log_likelihood + after.log_likelihood - before.log_likelihood
        return new if gain + math.log(times[target] / times[source]) > -rng.exponential() else state

    def _sweep(self, state: State, rng: np.random.Generator, power: float) -> tuple[State, BranchJumps]:
        """Draw the phenotype's states, and then each leading branch's count given everything else."""
        proposal, joint, counts = self.proposal, self.joint, state.counts
        states = proposal.trait.prune(proposal.matrices, certain(counts)).sample(rng)[1][0]
        nodes, leads = np.arange(len(counts)), self.series.times > 0
        lowest = counts - rng.integers(WINDOW, size=len(counts))
        window = lowest[:, None] + np.arange(WINDOW)
        offered, window = window >= 0, window.clip(0)
        rows = powers_of(proposal.trait.jump, window.max() + 1)[window, states[joint.tree.parent, None]]
        chances = np.einsum("bki,bi->bk", rows, proposal.matrices[nodes, :, states]) * offered
        scores = log_poisson(window, proposal.nu * joint.times[:, None]) + np.log(chances)
        others = (self.series.totals(counts) - counts) * leads
        if power < 1:
            totals = window + others[:, None]
            gains = np.take_along_axis(proposal.gains, totals.clip(max=proposal.width - 1), 1)
            scores += np.where(totals < proposal.width, (1 - power) * gains, -np.inf)
        # The spectra start with rows for the negative counts that a window may offer.
        spectra = self.chain.burst_spectra(self.p, int((window[:, -1] + others).max()) + 1)
        spectra = np.vstack([np.zeros((WINDOW, spectra.shape[1])), spectra])
        choice = Choice(scores + rng.gumbel(size=scores.shape), float(power), (counts - lowest) * leads)
        table = joint.gene.columns.choose(
            self.chain, self.lengths, spectra, (WINDOW + lowest + others) * leads, choice
        )
        self.seconds += joint.gene.columns.seconds + 1e-3
        counts = np.where(leads, lowest + choice.chosen, counts)
        laws = np.exp(scores + power * table - (scores + power * table).max(axis=1, keepdims=True))
        laws /= laws.sum(axis=1, keepdims=True)
        mean = np.where(leads, (laws * window).sum(axis=1), counts)
        jumps = BranchJumps(mean, np.where(leads, (laws * (window > 0)).sum(axis=1), counts > 0))
        return State(counts, state.log_likelihood + float(table[nodes, choice.chosen].sum())), jumps

    def _starts(self, count: int, rng: np.random.Generator) -> Draws:
        """Weighted draws at power 0. Most that split a series badly are dropped, by Russian roulette."""
        if self._typical_mismatch is None:
            pilot = Average(self.proposal.log_mismatch(self.proposal.pruned.sample(rng, 200)[0]))
            self._typical_mismatch = (
                pilot.log_mean + math.log(200 / pilot.effective) if pilot.effective else -50.0
            )
        counts = self.proposal.pruned.sample(rng, count)[0]
        self.seconds += 1e-7 * counts.size
        log_weights = self.proposal.log_mismatch(counts)
        survives = log_weights - self._typical_mismatch > -rng.exponential(size=count)
        return Draws(counts, np.where(survives, np.maximum(log_weights, self._typical_mismatch), -np.inf))

    def anneal(self, count: int, steps: int, rng: np.random.Generator) -> tuple[Draws, Floats]:
        """Weighted draws from the posterior, and the part of the survivors' log weights that is the gene's.

        One step is importance sampling. More are annealed importance sampling (Neal 2001).
        """
        counts, log_weights = self._starts(count, rng)
        survivors = np.flatnonzero(log_weights > -np.inf)
        if steps == 1:
            rows = counts[survivors].astype(np.int16).view(f"V{2 * counts.shape[1]}").ravel()
            _, first, which = np.unique(rows, return_index=True, return_inverse=True)
            excesses = np.array([self.excess(self.state(counts[draw])) for draw in survivors[first]])[which]
        else:
            excesses = np.zeros(len(survivors))
            for index, draw in enumerate(survivors):
                state = self.state(counts[draw])
                for step in range(steps):
                    if step and state.log_likelihood > -np.inf:
                        state = self.step(state, rng, step / steps)[0]
                    excesses[index] += self.excess(state) / steps
                counts[draw] = state.counts
        log_weights[survivors] += excesses
        return Draws(counts, log_weights), excesses

    def _pilot(self, steps: int, least: int, rng: np.random.Generator) -> tuple[Draws, Floats]:
        """At least that many survivors, if they can be had."""
        batches: list[tuple[Draws, Floats]] = []
        while (found := sum(len(excesses) for _, excesses in batches)) < least and len(batches) < 100:
            batches.append(self.anneal(least - found + len(batches), steps, rng))
        draws = Draws(*map(np.concatenate, zip(*(draws for draws, _ in batches), strict=True)))
        return draws, np.concatenate([excesses for _, excesses in batches])

    def posterior_draws(self, count: int, seconds: float, rng: np.random.Generator) -> Draws:
        """Importance draws; or where those degenerate, a chain that takes that long."""
        draws, excesses = self._pilot(1, count, rng)
        if len(excesses) and not is_degenerate(excesses):
            return draws
        length = int(np.clip(seconds / (self.joint.gene.columns.seconds + 3e-3), FEWEST_DRAWS, count))
        counts = np.array([state.counts for state, _ in self._chain(draws, length, rng)])
        return Draws(counts, np.zeros(length))

    def _chain(self, draws: Draws, length: int, rng: np.random.Generator) -> list[tuple[State, BranchJumps]]:
        state, visited = self.state(draws.counts[draws.log_weights.argmax()]), []
        for _ in range(3 + length):
            visited.append(self.step(state, rng))
            state = visited[-1][0]
        return visited[3:]

    def estimate(self, rng: np.random.Generator) -> tuple[Estimated, BranchJumps]:
        """Anneal in as few steps as keep the weights even, and draw until the error is small."""
        num_nodes, steps = self.joint.tree.num_nodes, 1
        sums = np.zeros((2, num_nodes))
        if self.proposal.log_sum == -np.inf:
            return Estimated(-np.inf, 0.0, "exact", 0, 0.0), BranchJumps(*sums)
        while True:
            cost = self.joint.gene.seconds + (steps - 1) * (self.joint.gene.columns.seconds + 3e-3)
            draws, excesses = self._pilot(
                steps, int(np.clip(1 / cost, FEWEST_DRAWS * (1 + (steps == 1)), 1000)), rng
            )
            average, total = Average(), -np.inf
            while True:
                average.add(Batch(draws.log_weights, self.seconds - average.seconds))
                # The sums over branches are kept relative to the total weight so far.
                total, earlier = np.logaddexp.reduce(average.log_weights), total
                shares = np.nan_to_num(np.exp(draws.log_weights - total))
                sums = sums * np.nan_to_num(np.exp(earlier - total)) + [
                    shares @ draws.counts,
                    shares @ (draws.counts > 0),
                ]
                degenerate = is_degenerate(excesses)
                if degenerate or not (wanted := average.wanted()):
                    break
                draws, more = self.anneal(min(wanted, MOST_CELLS // num_nodes + 1), steps, rng)
                excesses = np.append(excesses, more)
            finite = excesses[np.isfinite(excesses)]
            if not degenerate or not len(finite) or self.seconds > MOST_SECONDS / 2:
                break
            steps *= int(np.clip(finite.var() / 0.8, 3, 30))
        jumps = BranchJumps(*sums)
        if 0 < average.effective < ENOUGH_FOR_BRANCHES and average.standard_error > 0.003:
            length = int(np.clip(3 / (self.joint.gene.columns.seconds + 3e-3), 40, ENOUGH_FOR_BRANCHES))
            jumps = BranchJumps(*np.mean([jumps for _, jumps in self._chain(draws, length, rng)], axis=0))
        method = "importance sampling" if steps == 1 else f"annealed importance sampling in {steps} steps"
        error, log_likelihood = average.standard_error, self.proposal.log_sum + average.log_mean
        if (
            steps == 1 and self.proposal.nu
        ):  # Even if all the draws are alike, rarer counts may have been missed.
            error = max(error, 0.5 / len(average.log_weights))
        reliable = not degenerate and error <= LARGEST_ERROR
        return Estimated(log_likelihood, error, method, len(excesses), average.effective, reliable), jumps
