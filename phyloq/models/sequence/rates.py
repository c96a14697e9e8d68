"""How the rate varies among sites: invariant sites, and gamma or free rate classes. The mean rate is 1."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.settings import Prior
from phyloq.core.site_model import SiteModel
from phyloq.kernels.sequence.substitution import gamma_rates
from phyloq.models.parameters import Parameter
from phyloq.models.sequence.patterns import Patterns
from phyloq.models.sequence.substitution import FLAT
from phyloq.models.transforms import Interval, Positive, Simplex

LARGEST_SHAPE = 1e4
WIDE_GAP = 3.0
NEAR_SATURATION = 0.3
"""Substitutions per site on a branch of mean length."""


class Classes(NamedTuple):
    rates: Floats
    weights: Floats
    """They sum to 1 - invariant."""
    invariant: float
    slopes: Floats
    """Of the gamma rates in their shape, before invariant sites speed them up."""


def gamma_classes(shape: float, count: int) -> tuple[Floats, Floats]:
    rates, slopes = np.empty(count), np.empty(count)
    gamma_rates(shape, count, rates, slopes)
    return rates, slopes


class SiteRates:
    def __init__(self, model: SiteModel, patterns: Patterns | None, prefix: str = "sequence") -> None:
        self.model, self.count = model, model.num_classes
        self.shape_name, self.invariant_name = f"{prefix}.gamma_shape", f"{prefix}.invariant_proportion"
        self.rate_name, self.weight_name = f"{prefix}.class_rates", f"{prefix}.class_weights"
        self._equal = np.full(self.count, 1 / self.count)
        self._constant_share = patterns.constant_share if patterns else 0.4
        sites, changes = (patterns.num_sites, patterns.num_changes) if patterns else (1, 1)
        # Rate variation shows only in sites that changed more than once.
        information = 1 + sites * changes / (4 * sites + changes)
        parameters = []
        if model.rates == "G":
            shape, prior = (
                Positive(1, 0.01, LARGEST_SHAPE),
                Prior("lognormal", {"log_mean": 0.0, "log_sd": 1.5}),
            )
            start = np.array([1.0 if model.invariant else 0.6])
            # Where sites change many times, each one's class is plain, and every change shows its rate.
            for_shape = information / 2 + changes * changes / (32 * sites)
            parameters.append(Parameter(self.shape_name, shape, start, prior, information=for_shape))
        if model.rates == "R":
            labels, shares = model.class_labels, Simplex(self.count)
            start = gamma_classes(0.7, self.count)[0] / self.count
            for_rates = 1 + np.minimum(start * changes / 2, 4 * sites / self.count)
            parameters.append(Parameter(self.rate_name, shares, start, FLAT, labels, for_rates))
            parameters.append(
                Parameter(self.weight_name, shares, self._equal, FLAT, labels, information / self.count)
            )
        if model.invariant:
            start, prior = (
                np.array([0.01 + self._constant_share / 2]),
                Prior("beta", {"alpha": 1.0, "beta": 1.0}),
            )
            information = 1 + sites * self._constant_share / 8
            parameters.append(
                Parameter(self.invariant_name, Interval(), start, prior, information=information)
            )
        self.parameters = [
            each.configured(model.setting(each.name.rpartition(".")[2])) for each in parameters
        ]

    def classes(self, values: Values) -> Classes:
        rates = weights = slopes = self._equal
        if self.model.rates == "G":
            rates, slopes = gamma_classes(values[self.shape_name][0], self.count)
        elif self.model.rates == "R":
            weights = values[self.weight_name]
            rates = values[self.rate_name] / (values[self.rate_name] @ weights)
        if not self.model.invariant:
            return Classes(rates, weights, 0.0, slopes)
        variable = 1 - values[self.invariant_name][0]
        return Classes(rates / variable, weights * variable, 1 - variable, slopes)

    def pull_back(
        self, values: Values, classes: Classes, for_rates: Floats, for_weights: Floats, for_invariant: float
    ) -> Values:
        gradients, variable = {}, 1 - classes.invariant
        if self.model.rates == "G":
            gradients[self.shape_name] = np.array([for_rates @ classes.slopes / variable])
        elif self.model.rates == "R":
            relative, weights = values[self.rate_name], values[self.weight_name]
            mean, for_scale = relative @ weights, for_rates @ classes.rates
            gradients[self.rate_name] = (for_rates / variable - for_scale * weights) / mean
            gradients[self.weight_name] = for_weights * variable - for_scale * relative / mean
        if self.model.invariant:
            through_classes = (for_rates @ classes.rates - for_weights @ classes.weights) / variable
            gradients[self.invariant_name] = np.array([for_invariant + through_classes])
        return gradients

    def starts(self) -> Iterator[Values]:
        """Invariant sites and a slow class can stand in for each other, and free rates have many optima."""
        if self.model.rates == "G" and self.model.invariant:
            for share, shape in ((0.02, 0.4), (0.95, 2.0)):
                proportion = np.array([1e-3 + share * self._constant_share])
                yield {self.invariant_name: proportion, self.shape_name: np.array([shape])}
        if self.model.rates == "R":
            falling = 0.5 ** np.arange(self.count)
            for shape, weights in ((0.3, self._equal), (2.0, self._equal), (0.5, falling / falling.sum())):
                rates = gamma_classes(shape, self.count)[0] / self.count + 1e-4
                yield {self.rate_name: rates / rates.sum(), self.weight_name: weights}

    def gap(self, values: Values, length: float) -> float:
        """The ratio of the two highest rates, if it is wide and the highest nears saturation; or else 1."""
        if self.count == 1:
            return 1.0
        second, first = np.sort(self.classes(values).rates)[-2:]
        if first > WIDE_GAP * second and first * length > NEAR_SATURATION:
            return float(first / max(second, first / 100))
        return 1.0

    def with_fewer_invariant(self, values: Values) -> Values:
        """On a shorter tree the slowest class takes over its share of the invariant sites."""
        if not self.model.invariant:
            return {}
        variable = (1 - values[self.invariant_name]) * self.count / (self.count - 1)
        return {self.invariant_name: (1 - variable).clip(0.01)}

    def named(self, values: Values) -> dict[str, Any]:
        """Its keys of the spec. Free classes are sorted by rate, with a mean of 1 over the variable sites."""
        named: dict[str, Any] = {}
        if self.model.invariant:
            named["invariant_proportion"] = float(values[self.invariant_name][0])
        if self.model.rates == "G":
            named["gamma_shape"] = float(values[self.shape_name][0])
        if self.model.rates == "R":
            rates, weights = values[self.rate_name], values[self.weight_name]
            for key, array in (("class_rates", rates / (rates @ weights)), ("class_weights", weights)):
                named[key] = dict(zip(self.model.class_labels, array[rates.argsort()].tolist(), strict=True))
        return named
