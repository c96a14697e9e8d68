"""The likelihood of the sites that share one substitution model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.core.site_model import SiteModel
from phyloq.core.splits import count_below
from phyloq.core.tree import Tree
from phyloq.models.parameters import Parameter
from phyloq.models.parts import Evaluation
from phyloq.models.sequence.patterns import Patterns
from phyloq.models.sequence.pruner import Mixture, Pruner
from phyloq.models.sequence.rates import Classes, SiteRates
from phyloq.models.sequence.substitution import Matrix, Substitution
from phyloq.models.transforms import Interval, Simplex

EDGE = 1e-3
SHORT_TREE = 1e-4
RAREST_VARIATION = 1e-12


@dataclass(frozen=True, eq=False)
class Sites:
    """One partition, apart from any tree."""

    name: str
    """Empty if it is the only one."""
    model: SiteModel
    columns: Ints
    patterns: Patterns = None  # type: ignore[assignment]
    """None when simulating."""

    @property
    def prefix(self) -> str:
        return f"sequence.{self.name}" if self.name else "sequence"


def mixture_of(matrix: Matrix, classes: Classes) -> Mixture:
    return Mixture(matrix.frequencies, classes.weights, matrix.frequencies * classes.invariant)


def _off_the_edge(parameter: Parameter) -> Parameter:
    """A start at 0 has no slope in logits, so it could never leave."""
    if parameter.fixed or not parameter.given:
        return parameter
    value = parameter.value
    if isinstance(parameter.transform, Simplex) and value.min() < EDGE / len(value):
        value = value.clip(EDGE / len(value))
        return replace(parameter, value=value / value.sum())
    if isinstance(parameter.transform, Interval):
        return replace(parameter, value=value.clip(EDGE, 1 - EDGE))
    return parameter


class PartitionLikelihood:
    def __init__(self, sites: Sites, tree: Tree, threads: int = 1) -> None:
        self.sites, self.tree, self.threads = sites, tree, threads
        self.substitution = Substitution(sites.model, sites.patterns, sites.prefix)
        self.rates = SiteRates(sites.model, sites.patterns, sites.prefix)
        self.parameters = self.substitution.parameters + self.rates.parameters
        self._matrix_is_free = not all(each.fixed for each in self.substitution.parameters)
        if sites.patterns:
            self.parameters = list(map(_off_the_edge, self.parameters))

    @cached_property
    def pruner(self) -> Pruner:
        return Pruner(self.sites.patterns, self.tree, self.sites.model.num_classes, threads=self.threads)

    @cached_property
    def _constant_pruner(self) -> Pruner:
        constant = Patterns.constant(self.tree.num_tips, self.sites.model.alphabet)
        return Pruner(constant, self.tree, self.sites.model.num_classes)

    @cached_property
    def _divides_tips(self) -> Floats:
        return (count_below(self.tree) < self.tree.num_tips).astype(float)

    def evaluate(self, values: Values, lengths: Floats, differentiate: bool, threads: int = 1) -> Evaluation:
        matrix, classes = self.substitution.matrix(values), self.rates.classes(values)
        log_likelihood, gradients = self._prune(self.pruner, matrix, classes, lengths, differentiate, threads)
        if self.sites.model.variable_only:
            # Lewis' correction has the gradient of the constant columns that were not seen.
            log_variable, unseen = self.unseen_columns(values, lengths)
            log_likelihood = log_likelihood - self.sites.patterns.num_sites * log_variable
            log_likelihood = log_likelihood if np.isfinite(log_variable) else -np.inf
            if differentiate:
                self._constant_pruner.weights[:] = unseen
                _, more = self._prune(self._constant_pruner, matrix, classes, lengths, True)
                gradients = tuple(a + b for a, b in zip(gradients, more, strict=True))
        if not differentiate:
            return Evaluation(log_likelihood, {}, lengths)
        for_q, for_lengths, for_rates, for_root, for_weights, for_invariant = gradients
        for_proportion = 0.0
        if self.sites.model.invariant:
            for_root += for_invariant * classes.invariant
            for_proportion = float(for_invariant @ matrix.frequencies)
        named = self.substitution.pull_back(values, matrix, for_q, for_root) if self._matrix_is_free else {}
        named.update(self.rates.pull_back(values, classes, for_rates, for_weights, for_proportion))
        return Evaluation(log_likelihood, named, for_lengths)

    def unseen_columns(self, values: Values, lengths: Floats) -> tuple[float, Floats]:
        """The log probability that a site varies, and the constant ones expected in each state."""
        matrix, classes = self.substitution.matrix(values), self.rates.classes(values)

        def chances_at(scale: float) -> Floats:
            self._prune(self._constant_pruner, matrix, classes, lengths * scale, False)
            return np.exp(self._constant_pruner.pattern_log_likelihoods())

        chances, total = chances_at(1.0), lengths @ self._divides_tips
        variable = 1 - chances.sum()
        if 0 < (shortness := total * classes.rates.max() / SHORT_TREE) < 1:
            # Rounding swamps that difference. It is the length less a square term, which a longer tree shows.
            variable = total - shortness * (total - shortness * (1 - chances_at(1 / shortness).sum()))
        if not variable > RAREST_VARIATION:
            return -np.inf, chances
        return float(np.log(variable)), len(self.sites.columns) * chances / variable

    def _prune(
        self,
        pruner: Pruner,
        matrix: Matrix,
        classes: Classes,
        lengths: Floats,
        differentiate: bool,
        threads: int = 1,
    ) -> tuple[float, Any]:
        transitions = pruner.transitions
        transitions.exponentiate(matrix.q, lengths, classes.rates)
        log_likelihood = pruner.prune(mixture_of(matrix, classes), differentiate, threads)
        if not differentiate:
            return log_likelihood, ()
        for_matrices, for_mixture = pruner.gradients()
        return log_likelihood, (*transitions.pull_back(for_matrices, self._matrix_is_free), *for_mixture)

    def named(self, values: Values) -> dict[str, Any]:
        return self.substitution.named(values) | self.rates.named(values)
