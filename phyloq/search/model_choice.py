"""Choose a substitution model by BIC on one tree, in stages, each fit starting from an earlier one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from math import log
from typing import Any

import numpy as np

from phyloq.core import protein_matrices
from phyloq.core.alignment import DNA, PROTEIN
from phyloq.core.arrays import Floats, Values
from phyloq.core.site_model import SiteModel
from phyloq.inference.maximum import maximise
from phyloq.models.model import Model
from phyloq.models.parts import Provider
from phyloq.models.sequence.component import SequenceComponent
from phyloq.models.sequence.partition import PartitionLikelihood, Sites
from phyloq.models.sequence.rates import LARGEST_SHAPE

TOLERANCE = 2e-3
MOST_CLASSES = 10
MOST_GTR_STATES = 8
MATRIX_WINDOW, RATES_WINDOW = 20.0, 10.0
"""A matrix and a rate model are tried together if each came this close in BIC to the best of its kind."""
DNA_MATRICES = """
    JC F81 K80 HKY TNe TN93 K81 K81+FO TPM2 TPM2+FO TPM3 TPM3+FO
    TIMe TIM TIM2e TIM2 TIM3e TIM3 TVMe TVM SYM GTR
"""


@dataclass(frozen=True, eq=False)
class Candidate:
    model: SiteModel
    values: Values
    log_likelihood: float
    num_parameters: int
    bic: float

    def row(self) -> dict[str, Any]:
        aic = 2 * (self.num_parameters - self.log_likelihood)
        scores = {"log_likelihood": self.log_likelihood, "num_parameters": self.num_parameters}
        return {"model": str(self.model), **scores, "aic": aic, "bic": self.bic}


def stand_in(auto: SiteModel) -> SiteModel:
    """A model that serves until one is chosen."""
    family = "LG" if auto.alphabet == PROTEIN else "GTR" if auto.alphabet == DNA else "MK"
    model = replace(auto, family=family).expanded()
    return model if auto.rates else _with_rates(model, "G", 4, auto.invariant)


def _with_rates(model: SiteModel, rates: str, num_classes: int, invariant: bool) -> SiteModel:
    return replace(model, rates=rates, num_classes=num_classes, invariant=invariant)


def _matrices(auto: SiteModel) -> list[SiteModel]:
    """Simplest first. Unequal frequencies are estimated, which takes as many parameters as counting."""
    if auto.alphabet == DNA:
        names = DNA_MATRICES.split()
    elif auto.alphabet == PROTEIN:
        names = [name + suffix for name in protein_matrices.NAMES for suffix in ("", "+FO")]
    else:
        names = ["MK", "MK+FO"] + ["GTR"] * (2 < auto.alphabet.num_states <= MOST_GTR_STATES)
    parts = (name.partition("+") for name in names)
    models = [replace(auto, family=family, frequencies=own).expanded() for family, _, own in parts]
    if not auto.frequencies:
        return models
    # Each matrix is listed both with and without frequencies of its own, and one of the two is enough.
    unequal = auto.frequencies != "FQ"
    return [
        replace(model, frequencies=auto.frequencies)
        for model in models
        if (model.frequency_source == "FO") == unequal or (model.family == "GTR" and auto.alphabet != DNA)
    ]


def is_nested(inner: SiteModel, outer: SiteModel) -> bool:
    if inner.empirical or outer.empirical:
        matrix = inner.family == outer.family
    else:
        matrix = len(set(zip(inner.ties, outer.ties, strict=True))) == len(set(outer.ties))
    frequencies = outer.frequency_source in ("FO", inner.frequency_source)
    if outer.rates == "R":
        rates = inner.num_classes + (inner.invariant > outer.invariant) <= outer.num_classes
    else:
        same = (inner.rates, inner.num_classes) == (outer.rates, outer.num_classes)
        rates = (same or not inner.rates) and inner.invariant <= outer.invariant
    return matrix and frequencies and rates


class Chooser:
    """`sites.model` is `auto`. Any suffix that it has is kept, and the rest is chosen."""

    def __init__(
        self, sites: Sites, provider: Provider, threads: int = 1, tick: Callable[[], None] | None = None
    ) -> None:
        self.sites, self.provider, self.threads, self.tick = sites, provider, threads, tick
        self.fitted: dict[str, Candidate] = {}

    def rank(self) -> list[Candidate]:
        """Every model that was tried, best first."""
        auto = self.sites.model
        rates = stand_in(auto)
        matrices = [self._fit(_with_rates(each, *_rates_of(rates))) for each in _matrices(auto)]
        best = min(matrices, key=lambda each: each.bic)
        if not auto.rates:
            rate_models = list(self._rate_models(best.model))
            least = min(each.bic for each in rate_models)
            for rival in sorted(rate_models, key=lambda each: each.bic):
                for matrix in matrices:
                    if rival.bic < least + RATES_WINDOW and matrix.bic < best.bic + MATRIX_WINDOW:
                        self._fit(_with_rates(matrix.model, *_rates_of(rival.model)), matrix, rival)
        self._respect_nesting()
        return sorted(self.fitted.values(), key=lambda each: each.bic)

    def _rate_models(self, matrix: SiteModel) -> Iterator[Candidate]:
        gamma = self.fitted[str(matrix)]
        yield gamma
        yield self._fit(_with_rates(matrix, "", 1, matrix.invariant), gamma)
        if not matrix.variable_only:
            yield self._fit(_with_rates(matrix, "", 1, True), gamma)
            yield self._fit(_with_rates(matrix, "G", 4, True), gamma, explore=2)
        free = [self._fit(_with_rates(matrix, "R", 2, matrix.invariant), gamma)]
        for count in range(3, MOST_CLASSES + 1):
            free.append(self._fit(replace(free[-1].model, num_classes=count), free[-1], explore=1))
            if len(free) > 2 and min(free[-1].bic, free[-2].bic) > free[-3].bic:
                break
        yield from free
        if not matrix.variable_only:
            best = min(range(len(free)), key=lambda index: free[index].bic)
            for each in free[max(best - 1, 0) : best + 1]:
                yield self._fit(replace(each.model, invariant=True), each)

    def _respect_nesting(self) -> None:
        """Fit again, from the simpler model's own estimate, any model that fell below one nested in it."""
        for name in sorted(self.fitted, key=lambda name: self.fitted[name].num_parameters):
            outer = self.fitted[name]
            inner = self._best_nested(outer.model)
            if inner and inner.log_likelihood > outer.log_likelihood:
                self._climb(outer.model, lambda part, inner=inner: [self._carry(part, inner, inner, 0.0)])  # type: ignore[misc]

    def _best_nested(self, model: SiteModel) -> Candidate | None:
        nested = (each for each in self.fitted.values() if is_nested(each.model, model))
        return max(nested, key=lambda each: each.log_likelihood, default=None)

    def _fit(
        self,
        model: SiteModel,
        matrix: Candidate | None = None,
        rates: Candidate | None = None,
        explore: int = 0,
    ) -> Candidate:
        """Start from one fit's matrix and another's rates and lengths: by default, the best nested one's.

        `explore` is how many of the rate model's own starts to try as well.
        """
        if str(model) in self.fitted:
            return self.fitted[str(model)]
        matrix = matrix or self._best_nested(model) or next(iter(self.fitted.values()), None)

        def starts(part: PartitionLikelihood) -> list[Values]:
            if matrix is None:
                return [{}]
            start = self._carry(part, matrix, rates or matrix, 0.3)
            return [start, *(start | other for other in islice(part.rates.starts(), explore))]

        return self._climb(model, starts)

    def _climb(self, model: SiteModel, starts: Callable[[PartitionLikelihood], list[Values]]) -> Candidate:
        component = SequenceComponent([replace(self.sites, model=model)], self.provider.tree, self.threads)
        whole = Model(self.provider, [component])
        estimates = [maximise(whole, start, tolerance=TOLERANCE) for start in starts(component.partitions[0])]
        best = max(estimates, key=lambda each: each.log_likelihood)
        for start in component.regrouped(whole, best.values):
            best = max(
                best, maximise(whole, start, tolerance=TOLERANCE), key=lambda each: each.log_likelihood
            )
        bic = whole.num_estimated * log(component.num_observations) - 2 * best.log_likelihood
        self.fitted[str(model)] = Candidate(model, best.values, best.log_likelihood, whole.num_estimated, bic)
        if self.tick:
            self.tick()
        return self.fitted[str(model)]

    def _carry(
        self, target: PartitionLikelihood, matrix: Candidate, rates: Candidate, nudge: float
    ) -> Values:
        """Earlier estimates in the target's terms. With no `nudge`, a nested model's likelihood is kept."""
        model, names = target.sites.model, target.substitution
        values = {each.name: rates.values[each.name] for each in self.provider.parameters}
        exchange = matrix.values[names.exchange_name][matrix.model.ties]
        exchange = np.bincount(model.ties, exchange) / np.bincount(model.ties)
        values[names.exchange_name] = exchange / exchange.sum()
        if not nudge or matrix.model.frequency_source == "FO":
            values[names.frequency_name] = matrix.values[names.frequency_name]
        source = PartitionLikelihood(replace(self.sites, model=rates.model), self.provider.tree).rates
        classes, own = source.classes(rates.values), target.rates
        if rates.model.invariant or not nudge:
            values[own.invariant_name] = np.array([max(classes.invariant, 1e-8)])
        elif model.rates:
            values[own.invariant_name] = np.array([0.05])
        if rates.model.rates == "G" or not nudge:
            values[own.shape_name] = rates.values.get(own.shape_name, np.array([LARGEST_SHAPE]))
        speeds, weights = classes.rates, classes.weights
        if rates.model.invariant > model.invariant:
            speeds, weights = np.append(speeds, 1e-9), np.append(weights, classes.invariant)
        if model.rates == "R" and len(speeds) <= model.num_classes:
            values[own.rate_name], values[own.weight_name] = _split(speeds, weights, model.num_classes, nudge)
        return values


def _rates_of(model: SiteModel) -> tuple[str, int, bool]:
    return model.rates, model.num_classes, model.invariant


def _split(rates: Floats, weights: Floats, count: int, nudge: float) -> tuple[Floats, Floats]:
    """Halve the classes that hold the most change, until there are `count`."""
    while len(rates) < count:
        chosen = np.argmax(rates * weights)
        rates, weights = (
            np.append(rates, rates[chosen] * (1 + nudge)),
            np.append(weights, weights[chosen] / 2),
        )
        rates[chosen], weights[chosen] = rates[chosen] * (1 - nudge), weights[-1]
    return rates / rates.sum(), weights / weights.sum()
