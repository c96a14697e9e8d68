"""One provider and its components, as one function of named values."""

from collections.abc import Sequence

import numpy as np

from phyloq.core.arrays import Values
from phyloq.core.tree import Tree
from phyloq.models.parts import Branches, Component, Part, Provider


class Model:
    def __init__(self, provider: Provider, components: Sequence[Component]) -> None:
        self.provider, self.components = provider, list(components)
        self.parts: list[Part] = [*self.components, provider]
        self.parameters = [parameter for part in self.parts for parameter in part.parameters]

    @property
    def tree(self) -> Tree:
        return self.provider.tree

    @property
    def values(self) -> Values:
        """Every parameter's start or fixed value."""
        return {parameter.name: parameter.value for parameter in self.parameters}

    @property
    def num_estimated(self) -> int:
        return sum(part.num_estimated for part in self.parts)

    def start(self, given: Values | None = None) -> Values:
        """The values to climb from: those given for free parameters, and sound defaults for the rest."""
        free = {parameter.name for parameter in self.parameters if not parameter.fixed}
        given = {name: value for name, value in (given or {}).items() if name in free}
        values = self.values | given
        if any(parameter.name in given for parameter in self.provider.parameters):
            return values
        return values | self.provider.rescaled(self, values)

    def rebind(self, tree: Tree) -> "Model":
        provider = self.provider.rebind(tree)
        return Model(provider, [component.rebind(provider.tree) for component in self.components])

    def replacing(self, old: Component, new: Component) -> "Model":
        return Model(self.provider, [new if component is old else component for component in self.components])

    def fitted_tree(self, values: Values) -> Tree:
        return self.tree.with_lengths(self.provider.branches(values).durations)

    def log_likelihood(self, values: Values) -> float:
        branches = self.provider.branches(values)
        terms = (part.log_likelihood(values, part.lengths(branches)) for part in self.components)
        return sum(terms, self.provider.log_likelihood(values, branches))

    def evaluate(self, values: Values) -> tuple[float, Values]:
        """The log-likelihood, and its gradient for at least the free parameters."""
        branches = self.provider.branches(values)
        total, gradients = self.provider.log_likelihood(values, branches), {}
        for_branches = Branches(np.zeros(len(branches.durations)), np.zeros(len(branches.durations)))
        for component in self.components:
            evaluation = component.evaluate(values, component.lengths(branches))
            total += evaluation.log_likelihood
            gradients.update(evaluation.gradients)
            for_lengths = component.lengths(for_branches)
            for_lengths += evaluation.length_gradient
        gradients.update(self.provider.pull_back(values, branches, for_branches))
        return total, gradients

    def summarise(self, values: Values) -> dict[str, float]:
        branches = self.provider.branches(values)
        return {name: x for part in self.parts for name, x in part.summarise(values, branches).items()}
