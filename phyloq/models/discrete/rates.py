"""Rate matrices up to their overall rate: what all models share, and those with free or tied rates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from phyloq.core.arrays import Bools, Floats, Ints, Values
from phyloq.core.settings import Prior, Setting
from phyloq.models.parameters import Parameter
from phyloq.models.transforms import Simplex, Transform

PullBack: TypeAlias = Callable[[Floats], Values]

CHANGES_PER_BRANCH = 0.1
"""A first guess, which sets the default start and prior of the overall rate."""


def typical_changes(num_tips: int) -> float:
    return 1 + 2 * CHANGES_PER_BRANCH * num_tips


class Rates(ABC):
    """Parameters, and the generator that they give: row = from, and the mean of its exit rates is 1."""

    name: str
    parameters: list[Parameter]
    has_maximum = True
    simpler: "Rates | None" = None
    """A model that is nested in this one."""

    def __init__(self, possible: Bools) -> None:
        self.possible, self.size = possible, len(possible)
        self.cells = np.flatnonzero(possible)
        """The flat places of the transitions that are not forbidden."""
        self._diagonals = self.cells // self.size * (self.size + 1)

    @abstractmethod
    def matrix(self, values: Values) -> tuple[Floats, PullBack]:
        """The generator, and what turns a gradient for all its entries into gradients for the parameters."""

    @abstractmethod
    def spec(self, values: Values) -> dict[str, Any]:
        """The keys of the spec that fix these values."""

    def log_prior(self, values: Values) -> tuple[float, Values]:
        return 0.0, {}

    def random_start(self, rng: np.random.Generator) -> Values:
        return {
            parameter.name: random_shares(len(parameter.value), rng)
            for parameter in self.parameters
            if isinstance(parameter.transform, Shares)
        }

    def start_from(self, matrix: Floats) -> Values:
        """The values that give a generator of the `simpler` model."""
        return {}

    def fill(self, rates: Floats) -> Floats:
        """The generator with these rates in its cells."""
        matrix = np.zeros((self.size, self.size))
        matrix.put(self.cells, rates)
        matrix.ravel()[:: self.size + 1] = -matrix.sum(axis=1)
        return matrix

    def cell_gradient(self, gradient: Floats) -> Floats:
        """The adjoint of `fill`."""
        return gradient.take(self.cells) - gradient.take(self._diagonals)

    def _normalised(self, weights: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The generator with its cells in proportion to `weights`, and the pull-back to those."""
        factor = self.size / weights.sum()
        rates = weights * factor

        def pull_back(gradient: Floats) -> Floats:
            for_rates = self.cell_gradient(gradient)
            return (for_rates - for_rates @ rates / self.size) * factor

        return self.fill(rates), pull_back


class TiedRates(Rates):
    """Transitions with the same number in `classes` share a rate, and those with -1 are forbidden."""

    def __init__(
        self,
        name: str,
        classes: Ints,
        labels: Sequence[str],
        num_changes: float,
        setting: Setting | None = None,
        key: str = "discrete.relative_rates",
    ) -> None:
        super().__init__(classes >= 0)
        self.name, self.classes, self.labels, self._key = name, classes, tuple(labels), key
        self._class_of = classes.take(self.cells)
        self.parameters = [shares(key, labels, num_changes, setting)] if len(labels) > 1 else []
        self._constant = None if self.parameters else self._normalised(np.ones(len(self.cells)))[0]

    def matrix(self, values: Values) -> tuple[Floats, PullBack]:
        if self._constant is not None:
            return self._constant, lambda gradient: {}
        matrix, pull_back = self._normalised(values[self._key].take(self._class_of))
        return matrix, lambda gradient: {self._key: self._by_class(pull_back(gradient))}

    def _by_class(self, in_cells: Floats) -> Any:
        return np.bincount(self._class_of, in_cells)

    def start_from(self, matrix: Floats) -> Values:
        means = self._by_class(matrix.take(self.cells)) / np.bincount(self._class_of)
        means += 1e-12 * means.max() + 1e-300
        return {self._key: means / means.sum()} if self.parameters else {}

    def spec(self, values: Values) -> dict[str, Any]:
        if not self.parameters:
            return {}
        return {"relative_rates": dict(zip(self.labels, values[self._key].tolist(), strict=True))}


def shares(name: str, labels: Sequence[str], num_changes: float, setting: Setting | None = None) -> Parameter:
    """Shares of about `num_changes` events, which start equal and have a flat prior."""
    start, prior = np.full(len(labels), 1 / len(labels)), Prior("dirichlet", {"concentration": 1.0})
    parameter = Parameter(
        name, Shares(len(labels)), start, prior, tuple(labels), 4 * num_changes, reported=False
    )
    return parameter.configured(setting or Setting())


def random_shares(length: int, rng: np.random.Generator) -> Floats:
    """From nearly even to mostly near 0, as the maxima of such likelihoods are."""
    weights = rng.gamma(rng.choice([0.2, 0.5, 1.0]), size=length) + 1e-3
    return weights / weights.sum()


class Shares(Simplex):
    """A simplex whose maximum often has shares of exactly 0."""

    def for_optimiser(self) -> Transform:
        return _RootShares(self.size + 1)


class _RootShares(Transform):
    """Square roots, in which counts of events are equally informative everywhere and 0 is a finite point."""

    def __init__(self, size: int) -> None:
        self.size = size

    def value(self, x: Floats) -> Floats:
        return x * x / (x @ x)

    def coordinates(self, value: Floats) -> Floats:
        return np.sqrt(value)

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return (gradient - gradient @ value) * x * (2 / (x @ x))

    def release(self, x: Floats, gradient: Floats) -> Floats | None:
        value, small = self.value(x), 1e-3 / self.size
        stuck = (value < small) & (gradient - gradient @ value > 0.1)
        return np.sqrt(np.where(stuck, 2 * small, value)) if stuck.any() else None

    def at_bound(self, x: Floats) -> Bools:
        return self.value(x) < 1e-5 / self.size
