"""The two kinds of part that a model is made of: components, and a provider of branch lengths."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.findings import Findings
from phyloq.core.tree import Tree
from phyloq.models.parameters import Parameter

if TYPE_CHECKING:
    from phyloq.models.model import Model


class Branches(NamedTuple):
    """Two measures of the branch above each node, or gradients for them. The root's entry is unused."""

    durations: Floats
    substitutions: Floats


class Evaluation(NamedTuple):
    log_likelihood: float
    gradients: Values
    """For at least the free parameters."""
    length_gradient: Floats


@dataclass(frozen=True, eq=False)
class Estimate:
    """A maximum of the likelihood."""

    values: Values
    log_likelihood: float
    converged: bool
    at_bound: tuple[str, ...] = ()
    num_evaluations: int = 0


class Maximiser(Protocol):
    """Lets a part fit related models, such as those nested in it, without importing the optimiser."""

    def __call__(self, model: "Model", start: Values | None = None, *, tolerance: float = ...) -> Estimate:
        """Climb from `start`, or without it from each of the model's own starts."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """A finished fit, as its parts see it when asked for their findings."""

    model: "Model"
    values: Values
    """The ML estimate, or the draw of highest posterior density."""
    rng: np.random.Generator
    maximise: Maximiser
    draws: Sequence[Values] = ()
    """Evenly thinned posterior draws, latent arrays included. Empty under ML."""
    ancestral: bool = False
    num_maps: int = 0


@dataclass
class Simulated:
    """One draw from a component."""

    traits: dict[str, Sequence[Any]] = field(default_factory=dict)
    """Columns for the table of tips."""
    sequences: Iterator[tuple[str, bytes]] | None = None
    """Each tip's name and sequence, produced as they are read."""
    annotations: dict[str, Sequence[Any]] = field(default_factory=dict)
    """The true history at each node, complete once `sequences` has been read."""


class Part(ABC):
    section: str
    """Its section of the spec."""
    tree: Tree
    parameters: list[Parameter]
    has_own_start = False
    """Whether its `starts` are better than its defaults, so that a climb from those would be wasted."""

    @abstractmethod
    def rebind(self, tree: Tree) -> Self:
        """A copy on another tree that has the same tips in the same order."""

    @abstractmethod
    def spec(self, values: Values) -> dict[str, Any]:
        """Its section of the spec as plain data, with `values` as fixed values."""

    def starts(self, model: "Model", maximise: Maximiser, rng: np.random.Generator) -> Iterator[Values]:
        """Values of its parameters to climb from, where the defaults alone could miss the maximum."""
        return iter(())

    def hops(self, model: "Model", values: Values) -> Iterator[Values]:
        """Given a maximum, points from which a climb may reach a higher one."""
        return iter(())

    def log_prior(self, values: Values) -> tuple[float, Values]:
        """Any joint prior density that single parameters' priors cannot state, and its gradient."""
        return 0.0, {}

    def summarise(self, values: Values, branches: Branches) -> dict[str, float]:
        """The numbers to report, by name. Intervals and traces cover each of them."""
        return {
            name: element
            for parameter in self.parameters
            if parameter.reported
            for name, element in zip(parameter.element_names, values[parameter.name].tolist(), strict=True)
        }

    def findings(self, outcome: Outcome) -> Findings:
        return Findings()

    @property
    def num_estimated(self) -> int:
        """Its number of parameters for AIC and BIC."""
        return sum(parameter.num_estimated for parameter in self.parameters)


class Component(Part):
    """A Markov process down the tree, and the data at its tips."""

    in_substitutions = False
    """Whether its `lengths` are the branches' substitutions rather than their durations."""
    depends_on_root = True
    has_maximum = True
    """False for a model that has no ML form."""
    num_observations: int
    """The sample size for BIC."""

    @abstractmethod
    def evaluate(self, values: Values, lengths: Floats) -> Evaluation:
        """The log-likelihood and its gradients. Impossible values give -inf rather than an exception."""

    @abstractmethod
    def simulate(self, values: Values, lengths: Floats, rng: np.random.Generator, history: bool) -> Simulated:
        """Draw data for the tips and, if `history`, say what happened at each node."""

    def log_likelihood(self, values: Values, lengths: Floats) -> float:
        return self.evaluate(values, lengths).log_likelihood

    def steering(self) -> Self:
        """Itself, or a copy whose gradient is approximate and may only steer the sampler."""
        return self

    def standard_error(self, values: Values, lengths: Floats) -> float:
        """Of a log-likelihood that is estimated from draws, which the optimiser holds fixed."""
        return 0.0

    def initial_latent(self, values: Values, lengths: Floats, rng: np.random.Generator) -> Values:
        """Latent arrays for the sampler. They travel among the values, and `evaluate` conditions on them."""
        return {}

    def update(self, values: Values, lengths: Floats, rng: np.random.Generator) -> Values:
        """New latent arrays or parameter values, from a step that leaves the posterior unchanged."""
        return {}

    def lengths(self, branches: Branches) -> Floats:
        return branches.substitutions if self.in_substitutions else branches.durations


class Provider(Part):
    """The source of branch lengths: free, fixed, or a clock. Its own log-density is its `log_prior`."""

    @abstractmethod
    def branches(self, values: Values) -> Branches: ...

    @abstractmethod
    def pull_back(self, values: Values, branches: Branches, gradient: Branches) -> Values:
        """Turn gradients for the branches into gradients for its parameters."""

    def tempered(self, power: float) -> Self:
        """Itself, or a copy whose coordinates suit the likelihood raised to this power."""
        return self

    def rescaled(self, model: "Model", values: Values) -> Values:
        """Better starts for its parameters, where those that came with the tree may be in any unit."""
        return {}

    def log_likelihood(self, values: Values, branches: Branches) -> float:
        """Its own share of the log-likelihood, whose gradient `pull_back` includes."""
        return 0.0
