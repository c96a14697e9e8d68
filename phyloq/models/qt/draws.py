"""Estimates from weighted draws: their errors, and how many draws they need."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.models.qt.component import BranchJumps

Journal: TypeAlias = Callable[[Callable[[], Any]], Any]
"""Gives the result of the next piece of work, as plain data; in a resumed run, without doing it again. Each
piece must therefore have its own generator and change nothing else."""

SMALLEST_ERROR, LARGEST_ERROR = 0.003, 0.5
MOST_SECONDS = 1200.0
LEAST_EFFICIENCY = 0.2
FEWEST_DRAWS = 12
BATCH_SECONDS, SMALLEST_BATCH = 10.0, 8


class Estimated(NamedTuple):
    log_likelihood: float
    standard_error: float
    method: str
    num_draws: int
    effective_draws: float
    is_even: bool = True
    """Whether the weights were even enough for the standard error to be trusted."""

    @property
    def reliable(self) -> bool:
        return self.is_even and self.standard_error <= LARGEST_ERROR


def exactly(log_likelihood: float, num_nodes: int) -> tuple[Estimated, BranchJumps]:
    """Where there are no s-jumps, or the data are impossible."""
    return Estimated(log_likelihood, 0.0, "exact", 0, 0.0), BranchJumps(*np.zeros((2, num_nodes)))


@dataclass
class Average:
    """Of independent weights."""

    log_weights: Floats = field(default_factory=lambda: np.zeros(0))

    def __len__(self) -> int:
        return len(self.log_weights)

    def add(self, log_weights: Floats) -> None:
        self.log_weights = np.append(self.log_weights, log_weights)

    @property
    def shares(self) -> Floats:
        if self.log_weights.max() == -np.inf:
            return np.zeros(len(self.log_weights))
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()

    @property
    def effective(self) -> float:
        shares = self.shares
        return float(shares.any() and 1 / (shares @ shares))

    @property
    def log_mean(self) -> float:
        return float(np.logaddexp.reduce(self.log_weights) - math.log(len(self.log_weights)))

    @property
    def standard_error(self) -> float:
        count = len(self.log_weights)
        return math.sqrt(max(count / max(self.effective, 1) - 1, 0) / max(count - 1, 1))


class JumpAverage(Average):
    """Also of the s-jumps that came with the weights."""

    _mean: Any = 0.0

    def add_batch(self, log_weights: Floats, jumps: Floats) -> None:
        """`jumps` is the batch's own weighted mean."""
        self.add(log_weights)
        self._mean += self.shares[-len(log_weights) :].sum() * (jumps - self._mean)

    @property
    def jumps(self) -> BranchJumps:
        return BranchJumps(*self._mean)


def in_batches(count: int, seconds: float) -> Iterator[int]:
    """Sizes for a journal's pieces, given the time for one draw."""
    size = max(SMALLEST_BATCH, int(BATCH_SECONDS / seconds))
    return (min(size, count - done) for done in range(0, count, size))


def more_draws(count: int, error: float, seconds: float) -> int:
    """How many to add before looking again. The standard error that is good enough rises with the work done.

    All times here are nominal, counted from the size of the data, so a run does not depend on the machine.
    """
    goal = min(max(min(0.01 * seconds, 0.03 * math.sqrt(seconds)), SMALLEST_ERROR), LARGEST_ERROR)
    if error <= goal or seconds > MOST_SECONDS:
        return 0
    return math.ceil(count * min(max(math.sqrt(error / goal) - 1, 0.2), 3))


def is_degenerate(log_weights: Floats) -> bool:
    """Whether a few weights dominate, or would if there were more: then their mean and its error mislead."""
    finite = log_weights[np.isfinite(log_weights)]
    upper_spread = np.quantile(finite, 0.9) - np.median(finite) if len(finite) else np.inf
    return Average(log_weights).effective < LEAST_EFFICIENCY * len(log_weights) or upper_spread > 1.7
