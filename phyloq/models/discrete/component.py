"""One discrete trait, or a pair of them, as a component of a model."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from phyloq.core.arrays import Bools, Floats, Ints, Values
from phyloq.core.findings import Findings
from phyloq.core.settings import Prior, Setting
from phyloq.core.tree import Tree
from phyloq.models.discrete.gaussian_process import GaussianProcess
from phyloq.models.discrete.likelihood import Messages, Pruning
from phyloq.models.discrete.process import RATE, Process
from phyloq.models.discrete.rates import CHANGES_PER_BRANCH, typical_changes
from phyloq.models.model import Model
from phyloq.models.parameters import Parameter
from phyloq.models.parts import Branches, Component, Evaluation, Maximiser, Outcome, Simulated
from phyloq.models.transforms import Positive


class Reconstruction(NamedTuple):
    """What the data say at each node, for one set of values."""

    tree: Tree
    matrix: Floats
    root: Floats
    messages: Messages
    nodes: Ints
    """For each node of the trait's own tree, the same clade's node in this one, or -1."""


class DiscreteTrait(Component):
    """`allowed[tip, state]` has the data. If `approximate`, a first-order gradient steers the sampler."""

    section = "discrete"

    def __init__(
        self,
        tree: Tree,
        allowed: Bools,
        process: Process,
        rate: Setting | None = None,
        approximate: bool = False,
    ) -> None:
        self.tree, self.allowed, self.process = tree, allowed, process
        self.pruning = Pruning(tree, allowed)
        self._approximate, self._exact = approximate, True
        self.has_maximum = process.has_maximum
        self.num_observations = max(1, int(np.count_nonzero(~allowed.all(axis=1))))
        start = _typical_rate(tree)
        overall = Parameter(
            RATE,
            Positive(1, 1e-6 * start / tree.root, 1e4 * start),
            np.array([start]),
            Prior("lognormal", {"log_mean": float(np.log(start)), "log_sd": 2.0}),
            information=typical_changes(tree.num_tips),
        )
        self.parameters = [overall.configured(rate or Setting()), *process.parameters]

    def rebind(self, tree: Tree) -> Self:
        """The default prior for the rate stays as the first tree set it."""
        other = copy(self)
        other.tree, other.pruning = tree, Pruning(tree, self.allowed)
        return other

    def with_process(self, process: Process) -> Self:
        other = copy(self)
        other.process, other.parameters = process, [self.parameters[0], *process.parameters]
        return other

    def adapted(self, rates: GaussianProcess) -> Self:
        """With coordinates for its Gaussian process that suit these data."""
        lengths = _usable_lengths(self.tree)

        def likelihood(matrix: Floats) -> tuple[float, Floats]:
            return self.pruning.evaluate(matrix, np.full(rates.size, 1 / rates.size), lengths)[:2]

        rates = rates.adapted(likelihood, _typical_rate(self.tree))
        return self.with_process(replace(self.process, rates=rates))

    def steering(self) -> Self:
        if not self._approximate:
            return self
        other = copy(self)
        other._exact = False
        return other

    def _on_tree(self, values: Values, lengths: Floats) -> tuple[Pruning, Floats]:
        return self.pruning, lengths

    def evaluate(self, values: Values, lengths: Floats) -> Evaluation:
        pruning, lengths = self._on_tree(values, lengths)
        chain, rate = self.process.chain(values), values[RATE]
        result = pruning.evaluate(rate * chain.matrix, chain.root, lengths, self._exact)
        gradients = chain.pull_back(rate * result.matrix, result.root)
        gradients[RATE] = np.array([np.vdot(result.matrix, chain.matrix)])
        return Evaluation(result.log_likelihood, gradients, result.lengths)

    def reconstruct(self, model: Model, values: Values) -> Reconstruction:
        pruning, lengths = self._on_tree(values, self.lengths(model.provider.branches(values)))
        chain = self.process.chain(values)
        matrix = values[RATE] * chain.matrix
        tree = pruning.tree.with_lengths(lengths)
        return Reconstruction(
            tree,
            matrix,
            chain.root,
            pruning.messages(matrix, chain.root, lengths),
            self._matching_nodes(values),
        )

    def _matching_nodes(self, values: Values) -> Ints:
        return np.arange(self.tree.num_nodes)

    def simulate(self, values: Values, lengths: Floats, rng: np.random.Generator, history: bool) -> Simulated:
        from phyloq.models.discrete.history import simulate_history

        process, chain = self.process, self.process.chain(values)
        drawn = simulate_history(
            self.tree.with_lengths(lengths), values[RATE] * chain.matrix, chain.root, rng
        )
        simulated = Simulated(traits=dict(process.columns_of(drawn.states[: self.tree.num_tips])))
        if history:
            flat = [
                [item for segment in branch for item in segment] or None
                for branch in drawn.segments(process.states)
            ]
            simulated.annotations = {
                process.column: [process.states[state] for state in drawn.states],
                f"{process.column}.history": flat,
            }
        return simulated

    def starts(self, model: Model, maximise: Maximiser, rng: np.random.Generator) -> Iterator[Values]:
        from phyloq.models.discrete.maxima import search

        if self.has_maximum:
            tree = self.tree.with_lengths(self.lengths(model.provider.branches(model.values)))
            yield search(self, tree, maximise, rng).values

    def log_prior(self, values: Values) -> tuple[float, Values]:
        return self.process.log_prior(values)

    def summarise(self, values: Values, branches: Branches) -> dict[str, float]:
        rate = float(values[RATE][0])
        return {RATE: rate} | self.process.summarise(values, rate)

    def spec(self, values: Values) -> dict[str, Any]:
        return self.process.spec(values) | {"rate": float(values[RATE][0])}

    def findings(self, outcome: Outcome) -> Findings:
        from phyloq.models.discrete.findings import describe

        return describe(self, outcome)


def _usable_lengths(tree: Tree) -> Floats:
    """Where lengths are only a start, some may be missing or negative."""
    return np.nan_to_num(tree.lengths, nan=0.05).clip(0)


def _typical_rate(tree: Tree) -> float:
    return CHANGES_PER_BRANCH / (float(_usable_lengths(tree)[:-1].mean()) or 1.0)
