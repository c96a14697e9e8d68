"""Tree search: climb from a parsimony tree, then breed better trees from the best so far.

An attempt perturbs the best tree, or starts afresh, and climbs again. Its result differs from the best tree
in several separate patches, and each is kept or dropped by itself. So one attempt can gain in one clade
though it loses in others, and a generation of independent attempts adds up.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Values
from phyloq.kernels.search.regrafting import Effort
from phyloq.search.problem import Problem, Scored
from phyloq.search.topology import Topology
from phyloq.search.workbench import Workbench

USUAL = Effort()
WIDE = Effort(radius=20, places=16, slack=3.0)
SHAKE = Effort(places=4, passes=1)
MOST_GENERATIONS = 100


class Strategy(NamedTuple):
    width: int
    """Attempts in a generation. It is fixed, so that the result does not depend on the threads."""
    patience: int
    """The search stops after this many generations in a row without a gain."""


FAST = Strategy(0, 0)
REPLICATE = Strategy(3, 1)
DEFAULT = Strategy(8, 2)
THOROUGH = Strategy(24, 4)


class Attempt(NamedTuple):
    best: Scored
    kind: int
    seed: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class State:
    """All that a search needs to go on."""

    best: Scored
    generation: int = 0
    idle: int = 0
    """Generations since the last gain."""
    finished: bool = False


Attempts = Callable[[Sequence[Attempt]], Iterable[tuple[Topology, float]]]


class Searcher:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.bench = problem, Workbench(problem.sites)

    def load(self, scored: Scored) -> None:
        tree = scored.topology.to_tree(self.problem.names)
        self.bench.data.set_model(self.problem.component(tree), scored.values, tree.lengths)
        self.bench.load(scored.topology)

    def begin(self, start: Topology | None, values: Values, seed: int, threads: int = 1) -> State:
        rng = np.random.default_rng([seed, 0])
        best = self.problem.fit(start or self.bench.parsimony_tree(rng), values, threads)
        return State(self._improve(best, USUAL, rng, threads))

    def _improve(self, best: Scored, effort: Effort, rng: np.random.Generator, threads: int) -> Scored:
        self.load(best)
        self.bench.climb(effort, rng)
        return _better(self.problem.fit(self.bench.topology(), best.values, threads), best)

    def attempt(self, attempt: Attempt) -> tuple[Topology, float]:
        """A local optimum and its log-likelihood."""
        bench, rng = self.bench, np.random.default_rng(attempt.seed)
        self.load(attempt.best)
        if attempt.kind % 4 == 0:
            bench.load(bench.parsimony_tree(rng))
            bench.fit_lengths(1)
        elif attempt.kind % 4 == 2:
            bench.climb(SHAKE._replace(temperature=rng.uniform(2, 6)), rng)
        else:  # The ratchet: sites get random weights for one pass.
            spread = attempt.kind % 4
            bench.data.set_weights(rng.gamma(bench.data.counts / spread, spread))
            bench.climb(SHAKE, rng)
            bench.data.set_weights(bench.data.counts)
        bench.fit_lengths(1)
        bench.climb(WIDE if attempt.kind % 8 == 7 else USUAL, rng)
        log_likelihood = bench.fit_lengths(1)
        return bench.topology(), log_likelihood

    def run(
        self, state: State, strategy: Strategy, seed: int, attempts: Attempts | None = None, threads: int = 1
    ) -> Iterator[State]:
        """Yield the state after each generation. `attempts` may spread them over workers."""
        while not state.finished:
            generation, best = state.generation + 1, state.best
            rng = np.random.default_rng([seed, generation])
            if state.idle >= strategy.patience or generation > MOST_GENERATIONS:
                state = replace(state, best=self._finish(best, rng, threads), finished=True)
            else:
                tasks = [Attempt(best, kind, (seed, generation, kind + 1)) for kind in range(strategy.width)]
                results = list(attempts(tasks) if attempts else map(self.attempt, tasks))
                bred = _better(self.problem.fit(self._breed(best, results, rng), best.values, threads), best)
                gained = bred.log_likelihood - best.log_likelihood > max(0.1, 2e-6 * -best.log_likelihood)
                state = State(bred, generation, 0 if gained else state.idle + 1)
            yield state

    def search(self, strategy: Strategy, seed: int) -> Scored:
        """A whole search in this process."""
        *_, state = self.run(self.begin(None, {}, seed), strategy, seed)
        return state.best

    def _breed(
        self, best: Scored, results: list[tuple[Topology, float]], rng: np.random.Generator
    ) -> Topology:
        """Start from the best of all, and let it borrow from each of the others."""
        bench = self.bench
        self.load(best)
        results.append((best.topology, bench.fit_lengths(0)))
        first, *donors = (topology for topology, _ in sorted(results, key=lambda result: -result[1]))
        bench.load(first)
        bench.climb(USUAL, rng, [node for donor in donors for node in bench.borrow(donor)])
        return bench.topology()

    def _finish(self, best: Scored, rng: np.random.Generator, threads: int) -> Scored:
        if any(each.model.rates == "R" or each.model.invariant for each in self.problem.sites):
            best = _better(self.problem.fit(best.topology, None, threads), best)
        return self._improve(best, WIDE, rng, threads)


def _better(first: Scored, second: Scored) -> Scored:
    return second if second.log_likelihood > first.log_likelihood else first
