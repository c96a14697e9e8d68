"""What the forms whose likelihood is estimated from draws have in common."""

import math
import operator
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.models.parameters import Parameter
from phyloq.models.parts import Evaluation
from phyloq.models.qt.component import JUMPS, BranchJumps, Joint
from phyloq.models.qt.draws import Estimated, Journal

Function: TypeAlias = Callable[[Values], tuple[float, Values]]


@dataclass(frozen=True, eq=False)
class Expansion:
    """A smooth approximation, tilted to have the likelihood's own gradient at `centre`.

    The tilt is bounded, and is in the logarithms of the parameters that must be positive.
    """

    centre: Values
    approximate: Function
    parameters: list[Parameter]
    """With bounds where the approximation has any."""
    tilt: Values
    errors: Values
    """The tilt's standard errors."""
    offset: float = 0.0

    def steps(self, values: Values) -> Values:
        """The coordinates in which the tilt is linear."""
        return {
            each.name: np.tanh(distance(each, self.centre, values))
            for each in self.parameters
            if each.name in self.tilt
        }

    def __call__(self, values: Values) -> tuple[float, Values]:
        value, gradients = self.approximate(values)
        positive = {each.name for each in self.parameters if _is_positive(each)}
        for name, step in self.steps(values).items():
            slope = self.tilt[name] * (1 - step**2) / (values[name].clip(1e-300) if name in positive else 1)
            value, gradients[name] = value + float(self.tilt[name] @ step), gradients[name] + slope
        return value + self.offset, gradients

    def noise(self, values: Values) -> float:
        """The standard error of the gain from the centre to `values`."""
        terms = [self.errors[name] * step for name, step in self.steps(values).items()]
        return math.sqrt(sum(term @ term for term in terms))


def _is_positive(parameter: Parameter) -> bool:
    return bool(np.all(np.asarray(parameter.transform.support[0]) >= 0))


def distance(parameter: Parameter, origin: Values, values: Values) -> Floats:
    old, new = origin[parameter.name], values[parameter.name]
    return np.log(new.clip(1e-300) / old.clip(1e-300)) if _is_positive(parameter) else new - old


def in_tilt_units(parameter: Parameter, value: Floats, gradient: Floats) -> Floats:
    """Gradients, in the last axis, for the logarithms if there are any, and within a simplex."""
    if not _is_positive(parameter):
        return gradient
    if parameter.transform.size < len(value):
        gradient = gradient - (gradient @ value)[..., None]
    return gradient * value


class Sampled(Joint):
    """Without latent arrays among the values, the likelihood is an estimate from seeded draws."""

    _estimate: tuple[bytes, Estimated, BranchJumps] | None = None
    _expansion: Expansion | None = None
    _reach = 1e-3
    """The expansion stands for the likelihood itself within this relative distance of its centre."""

    @abstractmethod
    def conditional(self, values: Values) -> tuple[float, Values]:
        """What the sampler's own steps see, given the latent arrays."""

    @abstractmethod
    def draw_estimate(
        self, values: Values, rng: np.random.Generator, journal: Journal
    ) -> tuple[Estimated, BranchJumps]: ...

    @abstractmethod
    def expand(self, values: Values, rng: np.random.Generator, seconds: float) -> Expansion:
        """Spend about that long on the tilt, or with 0 leave it out."""

    def _key(self, values: Values) -> bytes:
        return b"".join(values[parameter.name].tobytes() for parameter in self.parameters)

    def remember(self, values: Values, estimated: Estimated, jumps: BranchJumps) -> None:
        self._estimate = self._key(values), estimated, jumps

    def estimate(self, values: Values, journal: Journal = operator.call) -> tuple[Estimated, BranchJumps]:
        if self._estimate is None or self._estimate[0] != self._key(values):
            with np.errstate(all="ignore"):
                self.remember(
                    values, *self.draw_estimate(values, np.random.default_rng([self.seed, 1]), journal)
                )
        assert self._estimate is not None
        return self._estimate[1:]

    def branch_jumps(self, values: Values) -> BranchJumps:
        return self.estimate(values)[1]

    def standard_error(self, values: Values, lengths: Floats) -> float:
        return self.estimate(values)[0].standard_error

    def _expand_exactly(self, values: Values, rng: np.random.Generator) -> Expansion:
        expansion = self.expand(values, rng, 1.0)
        return replace(expansion, offset=self.estimate(values)[0].log_likelihood - expansion(values)[0])

    def expanded(self, values: Values, rng: np.random.Generator) -> Self:
        """A copy whose likelihood is everywhere the expansion about these values."""
        expansion = self._expand_exactly(values, rng)
        other = self.with_parameters(*expansion.parameters)
        other._expansion, other._reach = expansion, np.inf
        return other

    def _is_near(self, values: Values) -> bool:
        return self._expansion is not None and not any(
            np.abs(distance(each, self._expansion.centre, values)).max() > self._reach
            for each in self.parameters
        )

    def log_likelihood(self, values: Values, lengths: Floats) -> float:
        if JUMPS in values or self._is_near(values):
            return self.evaluate(values, lengths).log_likelihood
        return self.estimate(values)[0].log_likelihood

    def evaluate(self, values: Values, lengths: Floats) -> Evaluation:
        with np.errstate(all="ignore"):
            if JUMPS in values:
                return Evaluation(*self.conditional(values), np.zeros(len(lengths)))
            if not self._is_near(values):
                log_likelihood = self.estimate(values)[0].log_likelihood
                if log_likelihood == -np.inf:
                    return Evaluation(log_likelihood, {}, np.zeros(len(lengths)))
                self._expansion = self._expand_exactly(values, np.random.default_rng([self.seed, 2]))
            assert self._expansion is not None
            return Evaluation(*self._expansion(values), np.zeros(len(lengths)))
