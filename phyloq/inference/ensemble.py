"""Several chains that warm up together, and then draw until they agree.

The chains meet at iterations that depend on the draws alone, so a run gives the same draws however it is
paused or spread over processes.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.inference.diagnostics import Diagnostics, diagnose
from phyloq.inference.metric import Metric, num_points_wanted
from phyloq.inference.sampler import (
    DENSITIES,
    LIKELIHOOD,
    NUMBERS,
    POINTS_FROM_EACH_TRAJECTORY,
    Chain,
    Leg,
    Records,
    Sampler,
    Start,
    Travelled,
)

R_HAT_LIMIT = 1.01
WINDOWS = (8, 16, 32, 64, 128, 256, 512)
"""Iterations of each of four chains between refits of the metric. Warm-up ends early if it has settled."""
LAST_WINDOW = 16

_FIRST_CHECK = 100
_NUM_WATCHED = 32
_MAX_STORED_BYTES = 2**25


@dataclass(frozen=True)
class Goal:
    """Stop when converged with `ess` effective draws, or at `draws` draws from each chain, if sooner."""

    ess: float | None = None
    draws: int | None = None
    likelihood_only: bool = False
    """Whether the log-likelihood's effective draws are all that matter."""
    least_windows: int = 3


@dataclass(eq=False)
class Ensemble:
    chains: list[Chain]
    metric: Metric
    points: Floats
    """The latest centred positions and gradients, for the metric."""
    window: int = 0
    settled: bool = False
    """Whether the metric is final, so that this window tunes the step size alone."""
    warming: bool = True
    num_warm_up: int = 0
    cost: float = math.inf
    """Gradients for each iteration in the previous window."""
    spacing: int = 1
    next_check: int = _FIRST_CHECK
    watched: list[int] = field(default_factory=list)
    """The columns that were furthest from convergence when all were last checked."""
    status: str = "warming up"
    records: list[list[Records]] = field(default_factory=list)
    visited: list[list[Floats]] = field(default_factory=list)

    @classmethod
    def begin(cls, start: Start) -> Self:
        ensemble = cls(*start)
        ensemble._clear()
        return ensemble

    def state(self) -> dict[str, Any]:
        return vars(self) | {"chains": [vars(chain) for chain in self.chains]}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        ensemble = cls(**state)
        ensemble.chains, ensemble.metric = (
            [Chain(**chain) for chain in state["chains"]],
            Metric(*state["metric"]),
        )
        return ensemble

    @property
    def num_draws(self) -> int:
        """The draws that every chain has kept, in warm-up's current window or since its end."""
        return min(chain.iteration for chain in self.chains) // self.spacing

    @property
    def num_iterations(self) -> int:
        return self.num_warm_up + min(chain.iteration for chain in self.chains)

    @property
    def num_divergences(self) -> int:
        return sum(chain.num_divergences for chain in self.chains)

    def legs(self, goal: Goal) -> dict[int, Leg]:
        """The work that each chain has to do before the next meeting."""
        if self.warming:
            length = LAST_WINDOW if self.settled else WINDOWS[self.window]
            until = length * max(1, 4 // len(self.chains))
            offered = until * len(self.chains) * POINTS_FROM_EACH_TRAJECTORY
            stride = math.ceil(offered / num_points_wanted(len(self.metric.scale)))
        else:
            limits = [goal.draws, self.next_check if goal.ess else None]
            until, stride = min(limit for limit in limits if limit) * self.spacing, 0
        return {
            index: Leg(chain, self.metric, until, self.spacing, stride)
            for index, chain in enumerate(self.chains)
            if chain.iteration < until
        }

    def absorb(self, index: int, travelled: Travelled) -> None:
        self.chains[index] = travelled.chain
        if travelled.records:
            self.records[index].append(travelled.records)
        if self.warming:
            self.visited[index].append(travelled.points)

    def meet(self, sampler: Sampler, goal: Goal) -> bool:
        """With no leg left, adapt or check the chains. Return whether the run is over."""
        if self.warming:
            self._adapt(sampler, goal)
            return False
        if not goal.ess or self.num_draws >= (goal.draws or math.inf):
            return True
        shortfall = self._shortfall(sampler, goal.ess, goal.likelihood_only)
        if shortfall <= 1:
            return True
        self.status = f"roughly {1 / shortfall:.0%} of the way to convergence"
        if goal.draws is None:
            self._trim(sampler, goal, shortfall)
        self.next_check = 2 * math.ceil(self.num_draws * min(max(shortfall, 1.15), 1.5) / 2)
        return False

    def draws(self, key: str) -> np.ndarray:
        """One recorded array as [chain, draw, ...], as far as every chain has come."""
        count = self.num_draws
        return np.array([self.rows(index)[key][:count] for index in range(len(self.chains))])

    def draw(self, chain: int, index: int) -> Records:
        return {key: rows[index] for key, rows in self.rows(chain).items()}

    def rows(self, index: int) -> Records:
        """All that one chain has recorded."""
        pieces = self.records[index]
        if len(pieces) > 1:
            pieces[:] = [{key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}]
        return pieces[0]

    def _shortfall(self, sampler: Sampler, target_ess: float, likelihood_only: bool, first: int = 0) -> float:
        """Roughly the factor by which the draws from `first` on must grow. Converged ones give at most 1."""

        def draws(key: str) -> np.ndarray:
            return self.draws(key)[:, first:]

        def factors(diagnostics: Diagnostics) -> Floats:
            excess = (diagnostics.r_hat - 1) / (R_HAT_LIMIT - 1)
            return np.maximum(target_ess / np.maximum(diagnostics.ess, 1e-3), np.nextafter(excess, np.inf))

        numbers = draws(NUMBERS)
        if likelihood_only:
            return target_ess / diagnose(numbers[:, :, [LIKELIHOOD]]).ess[0]
        if not self.watched or (worst := factors(diagnose(numbers[:, :, self.watched])).max()) <= 1:
            needed = factors(diagnose(numbers))
            self.watched = (
                np.argsort(-needed)[:_NUM_WATCHED].tolist() if len(needed) > 2 * _NUM_WATCHED else []
            )
            worst = needed.max()
        return max(worst, sampler.shortfall(draws, target_ess))

    def _trim(self, sampler: Sampler, goal: Goal, shortfall: float) -> None:
        """Drop the first half of the draws if it was still warm-up, or every other draw if they are many."""
        count, target_ess = self.num_draws, goal.ess or 0.0
        row_bytes = sum(array[0].nbytes for array in self.records[0][0].values())
        half = count // 2
        if (
            count >= 400
            and shortfall > 4
            and 2 * self._shortfall(sampler, target_ess, goal.likelihood_only, half) < shortfall
        ):
            kept = slice(half, None)
            self.num_warm_up += half * self.spacing
            for chain in self.chains:
                chain.iteration -= half * self.spacing
        elif count >= max(
            2000, min(10_000, _MAX_STORED_BYTES // row_bytes), 8 * target_ess / len(self.chains)
        ):
            kept = slice(1, None, 2)
            self.spacing *= 2
        else:
            return
        for index, pieces in enumerate(self.records):
            pieces[:] = [{key: rows[kept].copy() for key, rows in self.rows(index).items()}]

    def _adapt(self, sampler: Sampler, goal: Goal) -> None:
        length = self.num_draws
        self.num_warm_up += length
        late = [size for chain in self.chains for size in chain.step_sizes[length // 2 :]]
        step_size = float(np.exp(np.mean(np.log(late)))) if late else 1.0
        if self.settled:
            self.warming, self.points, self.status = False, self.points[:0], "sampling"
        else:
            visited = [np.concatenate(pieces) for pieces in self.visited]
            fresh = np.concatenate(
                [points - points.mean(axis=0) if len(points) else points for points in visited]
            )
            wanted = num_points_wanted(len(self.metric.scale))
            enough = max(len(fresh), min(wanted, 100 + 4 * len(self.metric.scale)))
            self.points = np.concatenate((self.points, fresh))[-enough:]
            self.metric = sampler.refit(self.points, self.metric)
            cost = sum(chain.num_gradients for chain in self.chains) / (length * len(self.chains))
            self.window += 1
            self.settled = self.window == len(WINDOWS) or (
                self.window >= goal.least_windows and self._has_settled(cost)
            )
            self.cost = cost
        self.chains = [Chain(chain.x, chain.latent, chain.rng, step_size) for chain in self.chains]
        self._clear()

    def _has_settled(self, cost: float) -> bool:
        """Whether the chains agree, and more tuning is unlikely to repay its cost."""
        r_hat = diagnose(self.draws(NUMBERS)).r_hat
        agreed = bool(max(r_hat[: len(DENSITIES)].max(), np.quantile(r_hat, 0.9)) < 1.2)
        return agreed and (cost < 20 or (self.window >= 4 and cost > 0.8 * self.cost))

    def _clear(self) -> None:
        self.records, self.visited = [[] for _ in self.chains], [[] for _ in self.chains]
