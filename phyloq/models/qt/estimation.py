"""Algorithm 2's likelihood, and draws of its counts, at given values.

Importance sampling from the product over branches serves wherever its weights are even and it misses no
nearby mode. Otherwise an exact chain draws from the posterior, and runs of annealing in both directions
between the two give the likelihood by Bennett's (1976) ratio, which needs only that they overlap.
"""

import math
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.models.qt.component import BranchJumps
from phyloq.models.qt.counts import Counts, State
from phyloq.models.qt.draws import (
    FEWEST_DRAWS,
    MOST_SECONDS,
    Average,
    Estimated,
    Journal,
    JumpAverage,
    exactly,
    in_batches,
    is_degenerate,
    more_draws,
)
from phyloq.models.qt.proposal import Proposal, Reference, settle
from phyloq.models.threads import thread_map

if TYPE_CHECKING:
    from phyloq.models.qt.bursts import Bursts

MOST_CELLS = 2_000_000
MOST_MISSED = 0.005
"""The weight of misjudged neighbours, relative to a draw's own, that importance sampling may miss."""
WARM_UP, STEPS_TO_RESETTLE = 4, 30
GOOD_GAP, WIDEST_GAP = 2.0, 6.0
"""Between the median log weights of backward and forward runs."""
FEWEST_RUNS, DRAWS_FOR_BRANCHES = 8, 100


class Draws(NamedTuple):
    counts: Ints
    """[draw, branch]."""
    log_weights: Floats
    log_starts: Floats
    """The weights that make the same counts draws at power 0; or -inf, if they are from the chain."""


class Estimator:
    def __init__(self, joint: "Bursts", values: Values, rng: np.random.Generator) -> None:
        self._values, self._rng = values, rng
        self._begin(*settle(joint, values))

    def _begin(self, proposal: Proposal, reference: Reference) -> None:
        self.proposal, self.reference, self.space = proposal, reference, Counts(proposal, self._values)
        pilot = Average(proposal.log_mismatch(proposal.pruned.sample(self._rng, 50)[0]))
        self._typical_mismatch = pilot.log_mean + math.log(50 / pilot.effective) if pilot.effective else -50.0

    def starts(self, least: int) -> tuple[Ints, Floats]:
        """Weighted draws at power 0. Most that split a series badly get no weight, by Russian roulette."""
        batches, log_weights, typical = [], [], self._typical_mismatch
        for attempt in range(30):
            batches.append(self.proposal.pruned.sample(self._rng, least + attempt**2)[0])
            self.space.seconds += 1e-7 * batches[-1].size
            mismatch = self.proposal.log_mismatch(batches[-1])
            survives = mismatch - typical > -self._rng.exponential(size=len(mismatch))
            log_weights.append(np.where(survives, np.maximum(mismatch, typical), -np.inf))
            if (least := least - int(survives.sum())) <= 0:
                break
        return np.concatenate(batches), np.concatenate(log_weights)

    def _importance(self, least: int) -> tuple[Draws, Floats]:
        """And the part of the survivors' log weights that is the gene's."""
        counts, log_starts = self.starts(least)
        survivors, log_weights = np.flatnonzero(log_starts > -np.inf), log_starts.copy()
        rows = counts[survivors].astype(np.int16).view(f"V{2 * counts.shape[1]}").ravel()
        _, first, which = np.unique(rows, return_index=True, return_inverse=True)
        distinct = [self.space.excess(self.space.state(counts[draw])) for draw in survivors[first]]
        excesses = np.array(distinct)[which]
        log_weights[survivors] += excesses
        return Draws(counts, log_weights, log_starts), excesses

    def _pilot(self, count: int) -> tuple[Draws, Floats, State | None]:
        """Importance draws; and if they will not do, the state of a chain that has warmed up."""
        draws, excesses = self._importance(2 * FEWEST_DRAWS)
        if count > len(excesses) and np.ptp(np.quantile(excesses, [0.2, 0.8])) < 4:
            draws, excesses = self._importance(count)
        state = self.space.state(draws.counts[draws.log_weights.argmax()])
        if self.space.discover(state) < MOST_MISSED and not is_degenerate(excesses):
            return draws, excesses, None
        return draws, excesses, self.warm_up(state.counts)

    def warm_up(self, counts: Ints | None = None) -> State:
        """Take a chain's first steps, and learn which exchanges it needs."""
        if counts is None:
            counts, log_weights = self.starts(1)
            counts = counts[log_weights.argmax()]
        state = self.space.state(counts)
        for _ in range(WARM_UP):
            state = self.space.step(state, self._rng)[0]
            self.space.discover(state)
        return state

    def posterior_draws(self, count: int, seconds: float) -> Draws:
        """That many importance draws, or a chain that takes that long."""
        draws, _, state = self._pilot(count)
        if state is None:
            kept = draws.log_weights > -np.inf
            return Draws(draws.counts[kept], draws.log_weights[kept], draws.log_starts[kept])
        length, visited = int(np.clip(seconds / self.space.step_seconds, FEWEST_DRAWS, count)), []
        for _ in range(length):
            visited.append(state := self.space.step(state, self._rng)[0])
        return Draws(np.array([each.counts for each in visited]), np.zeros(length), np.full(length, -np.inf))

    def estimate(self, journal: Journal) -> tuple[Estimated, BranchJumps]:
        average, num_nodes = JumpAverage(), len(self.space.lengths)
        if self.proposal.log_sum == -np.inf:
            return exactly(-np.inf, num_nodes)
        draws, excesses, state = self._pilot(int(np.clip(1 / self.space.joint.gene.seconds, 100, 1000)))
        while state is None:
            shares = Average(draws.log_weights).shares
            average.add_batch(
                draws.log_weights, np.array([shares @ draws.counts, shares @ (draws.counts > 0)])
            )
            # Even if all the draws are alike, rarer counts may have been missed.
            error = max(average.standard_error, 0.5 / len(excesses) * bool(self.proposal.nu))
            if not (wanted := more_draws(len(excesses), error, self.space.seconds)):
                log_likelihood = self.proposal.log_sum + average.log_mean
                estimated = Estimated(
                    log_likelihood, error, "importance sampling", len(excesses), average.effective
                )
                return estimated, average.jumps
            draws, more = self._importance(min(wanted, MOST_CELLS // num_nodes + 1))
            if is_degenerate(excesses := np.append(excesses, more)):
                state = self.warm_up(draws.counts[draws.log_weights.argmax()])
        # The proposal may have settled on the lesser of two rivals, so let it start again from the chain's.
        old, visited = self.space, []
        for _ in range(STEPS_TO_RESETTLE):
            old.discover(state := old.step(state, self._rng)[0])
            visited.append(state.counts)
        self._begin(*settle(old.joint, self._values, np.mean(visited, axis=0)))
        self.space.exchanges, self.space.seconds = old.exchanges, old.seconds
        return self._bridge(state, journal)

    def _bridge(self, state: State, journal: Journal) -> tuple[Estimated, BranchJumps]:
        """Anneal in as few steps as make the two directions overlap, from a state of the posterior."""
        space, steps, wanted, jumps = self.space, 1, FEWEST_RUNS, JumpAverage()
        runs, start = np.zeros((2, 0)), Average()
        while wanted:
            counts, log_starts = self.starts(4 * wanted)
            start.add(log_starts)
            for number in in_batches(wanted, (2 * (steps - 1) + _spacing(steps)) * space.step_seconds):
                starts = counts[self._rng.choice(len(counts), number, p=Average(log_starts).shares)]
                work = partial(_run_both_ways, space.fork(), state, starts, steps, self._rng.spawn(1)[0])
                more, last, branches, seconds = journal(work)
                runs, state = np.hstack([runs, more]), State(*last)
                jumps.add_batch(np.zeros(number * _spacing(steps)), branches)
                space.seconds += seconds
            gap = np.nan_to_num(np.median(runs[1]) - np.median(runs[0]), nan=1e3, posinf=1e3)
            if gap > (1.5 * GOOD_GAP if steps == 1 else WIDEST_GAP) and space.seconds < MOST_SECONDS / 4:
                most = max(2, MOST_SECONDS / (5 * FEWEST_RUNS * steps * space.step_seconds))
                steps = math.ceil(steps * min(gap / GOOD_GAP, most, 50))
                wanted, runs = FEWEST_RUNS, runs[:, :0]
                continue
            log_ratio, error, effective = bennett(*runs)
            error = math.hypot(error, start.standard_error)
            wanted = min(
                more_draws(runs.shape[1], error, space.seconds), MOST_CELLS // (4 * len(counts[0])) + 1
            )
        while len(jumps) < DRAWS_FOR_BRANCHES:
            state, branches = space.step(state, self._rng)
            jumps.add_batch(np.zeros(1), np.array(branches))
        log_likelihood = self.proposal.log_sum + start.log_mean + log_ratio
        method = "bridge sampling" + f" with {steps} steps of annealing" * (steps > 1)
        estimated = Estimated(
            log_likelihood, error, method, runs.size, effective, bool(effective >= FEWEST_RUNS)
        )
        return estimated, jumps.jumps


def _spacing(steps: int) -> int:
    """The chain's steps between the starts of two backward runs."""
    return 2 + steps // 4


def _run_both_ways(
    space: Counts, state: State, starts: Ints, steps: int, rng: np.random.Generator
) -> tuple[Floats, State, Floats, float]:
    """Anneal forward from each of `starts`, and as often backward from a chain that goes on from `state`.

    Return the log weights as [direction, run], the chain's last state and mean s-jumps, and the nominal time.
    """
    powers, joint = np.arange(1, steps) / steps, space.joint
    tasks, jumps = (
        [
            (space.state(counts), powers, own)
            for counts, own in zip(starts, rng.spawn(len(starts)), strict=True)
        ],
        [],
    )
    for own in rng.spawn(len(starts)):
        for _ in range(_spacing(steps)):
            state, branches = space.step(state, rng)
            jumps.append(branches)
        tasks.append((state, powers[::-1], own))
    threads = min(joint.gene.sequence.threads, joint.most_walks) if steps > 1 and space.is_slow else 1
    log_weights, seconds = np.transpose(
        [*thread_map(lambda task: _anneal(space.fork(), *task), tasks, threads)]
    )
    return log_weights.reshape(2, -1), state, np.mean(jumps, axis=0), space.seconds + float(seconds.sum())


def _anneal(space: Counts, state: State, powers: Floats, rng: np.random.Generator) -> tuple[float, float]:
    """The mean of log(L / G) along a run that takes one step at each power, and its nominal time."""
    excesses = [space.excess(state)]
    with np.errstate(all="ignore"):
        for power in powers:
            if np.isfinite(excesses[-1]):
                state = space.step(state, rng, power)[0]
                excesses.append(space.excess(state))
    return float(np.mean(excesses)), space.seconds


def bennett(forward: Floats, backward: Floats) -> tuple[float, float, float]:
    """From as many log weights in each direction: the log ratio of the two normalising constants, its
    standard error, and the effective number of runs."""
    finite = np.nan_to_num(np.append(forward, backward), posinf=forward.max(), neginf=backward.min())
    low, high = finite.min(), finite.max()
    for _ in range(60):
        middle = (low + high) / 2
        ahead, behind = (Average(-np.logaddexp(0, x)) for x in (middle - forward, backward - middle))
        low, high = (middle, high) if ahead.log_mean > behind.log_mean else (low, middle)
    # The backward runs start from one chain, so each may resemble the last.
    gaps = behind.shares - behind.shares.mean()
    correlation = np.clip(gaps[1:] @ gaps[:-1] / (gaps @ gaps or 1), 0, 0.9)
    variance = ahead.standard_error**2 + behind.standard_error**2 * (1 + correlation) / (1 - correlation)
    # Few runs may by chance agree too well, so the variance is at least what their overlap implies.
    implied = (math.exp(min(-ahead.log_mean, 50)) - 2) / len(forward)
    return middle, math.sqrt(max(variance, implied)), ahead.effective + behind.effective
