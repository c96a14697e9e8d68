"""The likelihood of the sites that share one substitution model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.core.site_model import SiteModel
from phyloq.core.tree import Tree
from phyloq.models.parts import Evaluation
from phyloq.models.sequence.patterns import Patterns
from phyloq.models.sequence.pruner import Mixture, Pruner
from phyloq.models.sequence.rates import Classes, SiteRates
from phyloq.models.sequence.substitution import Matrix, Substitution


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


class PartitionLikelihood:
    def __init__(self, sites: Sites, tree: Tree) -> None:
        self.sites, self.tree = sites, tree
        self.substitution = Substitution(sites.model, sites.patterns, sites.prefix)
        self.rates = SiteRates(sites.model, sites.patterns, sites.prefix)
        self.parameters = self.substitution.parameters + self.rates.parameters

    @cached_property
    def pruner(self) -> Pruner:
        return Pruner(self.sites.patterns, self.tree, self.sites.model.num_classes)

    @cached_property
    def _constant_pruner(self) -> Pruner:
        constant = Patterns.constant(self.tree.num_tips, self.sites.model.alphabet)
        return Pruner(constant, self.tree, self.sites.model.num_classes)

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
        named = self.substitution.pull_back(values, matrix, for_q, for_root)
        named.update(self.rates.pull_back(values, classes, for_rates, for_weights, for_proportion))
        return Evaluation(log_likelihood, named, for_lengths)

    def unseen_columns(self, values: Values, lengths: Floats) -> tuple[float, Floats]:
        """The log probability that a site varies, and the constant ones expected in each state."""
        matrix, classes = self.substitution.matrix(values), self.rates.classes(values)
        self._prune(self._constant_pruner, matrix, classes, lengths, False)
        chances = np.exp(self._constant_pruner.pattern_log_likelihoods())
        variable = 1 - chances.sum()
        if not variable > 1e-9:  # Rounding has swamped it.
            return -np.inf, chances
        return float(np.log(variable)), self.sites.patterns.num_sites * chances / variable

    @staticmethod
    def _prune(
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
        return log_likelihood, (*transitions.pull_back(for_matrices), *for_mixture)

    def named(self, values: Values) -> dict[str, Any]:
        return self.substitution.named(values) | self.rates.named(values)
