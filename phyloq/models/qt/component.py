"""What the three forms share: the parameters, and the gene and the phenotype that they join."""

from abc import abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.core.settings import Prior, Setting
from phyloq.core.tree import Tree
from phyloq.models.discrete.component import DiscreteTrait
from phyloq.models.parameters import Parameter
from phyloq.models.parts import Branches, Component, Simulated
from phyloq.models.qt.gene import Gene, GeneChain
from phyloq.models.qt.phenotype import Phenotype, TraitChain
from phyloq.models.sequence.component import SequenceComponent
from phyloq.models.transforms import Interval, Positive

MU, LAMBDA, NU, P = "qt.mu", "qt.lambda", "qt.nu", "qt.p"
JUMPS = "qt.jumps"
"""The latent number of s-jumps on each branch."""
PRIOR_EVENTS = 0.25
"""The prior mean of each rate, times the mean branch length."""


class BranchJumps(NamedTuple):
    """The posterior of the s-jumps on each branch."""

    mean: Floats
    probability: Floats
    """Of at least one."""


class Joint(Component):
    """The tree and its lengths are fixed, so the lengths that methods are passed are the tree's own."""

    section = "qt"
    algorithm: ClassVar[int | str]
    most_walks = 1
    """As many threads may each hold every column's messages."""

    def __init__(
        self,
        sequence: SequenceComponent,
        trait: DiscreteTrait,
        settings: Mapping[str, Setting],
        seed: int = 0,
    ) -> None:
        self.gene, self.phenotype, self.tree, self.seed = Gene(sequence), Phenotype(trait), trait.tree, seed
        self.times, self.total_time = self.tree.lengths, float(self.tree.lengths.sum())
        self.unit = self.tree.root / self.total_time
        """The rate of one event on the mean branch."""
        self.num_observations = sequence.num_observations + trait.num_observations
        self.has_maximum = trait.has_maximum
        self.rates = [each.configured(settings.get(each.name, Setting())) for each in self.default_rates()]
        self.parameters = [*self.rates, *sequence.parameters, *trait.process.parameters]

    def default_rates(self) -> list[Parameter]:
        patterns, unit = self.gene.sites.patterns, self.unit
        changes = patterns.num_changes if patterns else 0.05 * self.gene.num_sites * self.tree.root
        prior, least = Prior("exponential", {"rate": 1 / (PRIOR_EVENTS * unit)}), 1e-6 / self.total_time
        clock, rare = np.array([changes / self.gene.num_sites / self.total_time]), np.array([0.05 * unit])
        information = 1 + 0.02 * self.tree.root
        rates = [
            Parameter(
                MU, Positive(1, least / self.gene.num_sites, 100 * unit), clock, prior, None, changes / 2
            ),
            Parameter(LAMBDA, Positive(1, least, 1000 * unit), rare, prior, information=information),
            Parameter(NU, Positive(1, least, 30 * unit), rare, prior, information=information),
        ]
        share = Prior("beta", {"alpha": 0.5, "beta": 0.5})
        burst = Parameter(P, Interval(), np.array([0.05]), share, information=1 + changes / 50)
        return rates + [burst] * (self.algorithm == 2)

    @property
    def values(self) -> Values:
        return {parameter.name: parameter.value for parameter in self.parameters}

    def with_parameters(self, *changed: Parameter) -> Self:
        other, by_name = copy(self), {parameter.name: parameter for parameter in changed}
        other.parameters = [by_name.get(parameter.name, parameter) for parameter in self.parameters]
        other.rates = other.parameters[: len(self.rates)]
        return other

    def starting_at(self, values: Values) -> Self:
        free = (each for each in self.parameters if not each.fixed and each.name in values)
        return self.with_parameters(*(replace(each, value=values[each.name]) for each in free))

    def chains(self, values: Values) -> tuple[GeneChain, TraitChain]:
        return GeneChain(self.gene, values), TraitChain(self.phenotype, values)

    def rebind(self, tree: Tree) -> Self:
        raise TypeError("QT needs a fixed tree")

    def log_prior(self, values: Values) -> tuple[float, Values]:
        return self.phenotype.process.log_prior(values)

    def summarise(self, values: Values, branches: Branches) -> dict[str, float]:
        numbers = {parameter.name: float(values[parameter.name][0]) for parameter in self.rates}
        numbers |= self.gene.sequence.summarise(values, branches)
        return numbers | self.phenotype.process.summarise(values, numbers[LAMBDA])

    def spec(self, values: Values) -> dict[str, Any]:
        rates = {each.name.removeprefix("qt."): float(values[each.name][0]) for each in self.rates}
        others = {
            "sequence": self.gene.sequence.spec(values),
            "discrete": self.phenotype.process.spec(values),
        }
        return {"algorithm": self.algorithm} | rates | others

    def simulate(self, values: Values, lengths: Floats, rng: np.random.Generator, history: bool) -> Simulated:
        from phyloq.models.qt.simulation import simulate

        return simulate(self, values, rng, history)

    @abstractmethod
    def branch_jumps(self, values: Values) -> BranchJumps: ...


def scalars(values: Values, *names: str) -> list[float]:
    return [float(values[name][0]) for name in names]


def named(numbers: Mapping[str, Any]) -> Values:
    return {name: np.array([number]) for name, number in numbers.items()}


def counts_of(values: Values) -> Ints:
    return values[JUMPS].astype(int)
