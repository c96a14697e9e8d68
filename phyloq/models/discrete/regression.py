"""Log rates that depend on predictors, such as the distance or the traffic between two places."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Bools, Floats, Values
from phyloq.core.settings import Prior, Setting
from phyloq.models.discrete.rates import PullBack, Rates
from phyloq.models.parameters import Parameter
from phyloq.models.transforms import Positive, Real

COEFFICIENTS, EFFECTS, EFFECT_SD = "discrete.coefficients", "discrete.effects", "discrete.random_effects"


class Design(NamedTuple):
    possible: Bools
    transitions: Sequence[str]
    """The names of the possible ones."""
    predictors: Mapping[str, Floats]
    """Matrices, which are standardised over all cells off the diagonal."""
    effects: Setting | None
    """For the standard deviation of the random effects, if there are any."""


class Regression(Rates):
    """Log rates that are a function of the predictors, plus perhaps a normal effect for each transition."""

    def __init__(self, design: Design) -> None:
        possible, transitions, predictors, effects = design
        super().__init__(possible)
        self.predictor_names, self._transitions = tuple(predictors), tuple(transitions)
        stacked = np.array(list(predictors.values()))
        off_diagonal = stacked[:, ~np.eye(self.size, dtype=bool)]
        self.means, self.deviations = off_diagonal.mean(axis=1), off_diagonal.std(axis=1, ddof=1)
        self.standardised = (stacked[:, possible].T - self.means) / self.deviations
        """A row for each cell, and a column for each predictor."""
        self.parameters, self._has_effects = [], effects is not None
        if effects is not None:
            count, standard = len(self.cells), Prior("normal", {"mean": 0.0, "sd": 1.0})
            deviation = Parameter(EFFECT_SD, Positive(), np.full(1, 0.5), standard, hierarchical=True)
            self.parameters += [
                deviation.configured(effects),
                Parameter(EFFECTS, Real(count), np.zeros(count), standard, self._transitions, reported=False),
            ]
            self.has_maximum = False

    @abstractmethod
    def _log_rates(self, values: Values) -> tuple[Floats, PullBack]:
        """The function's value in each cell, and its pull-back."""

    def matrix(self, values: Values) -> tuple[Floats, PullBack]:
        logs, to_parameters = self._log_rates(values)
        if self._has_effects:
            logs = logs + values[EFFECT_SD] * values[EFFECTS]
        weights = np.exp(logs - logs.max())
        matrix, to_weights = self._normalised(weights)

        def pull_back(gradient: Floats) -> Values:
            for_logs = to_weights(gradient) * weights
            gradients = to_parameters(for_logs)
            if self._has_effects:
                gradients[EFFECTS] = for_logs * values[EFFECT_SD]
                gradients[EFFECT_SD] = np.array([for_logs @ values[EFFECTS]])
            return gradients

        return matrix, pull_back

    def spec(self, values: Values) -> dict[str, Any]:
        """Rates that were drawn at random can be fixed only one by one."""
        rates = self.matrix(values)[0].take(self.cells) / self.size
        relative = dict(zip(self._transitions, rates.tolist(), strict=True))
        return {"model": "ARD", "predictors": None, "relative_rates": relative}


class LogLinear(Regression):
    name = "log-linear"

    def __init__(self, design: Design, num_changes: float, coefficients: Setting) -> None:
        super().__init__(design)
        count, prior = len(design.predictors), Prior("normal", {"mean": 0.0, "sd": 2.0})
        transform, labels = Real(count, -50.0, 50.0), self.predictor_names
        parameter = Parameter(COEFFICIENTS, transform, np.zeros(count), prior, labels, num_changes)
        self.parameters.insert(0, parameter.configured(coefficients))

    def _log_rates(self, values: Values) -> tuple[Floats, PullBack]:
        columns = self.standardised
        return columns @ values[COEFFICIENTS], lambda gradient: {COEFFICIENTS: gradient @ columns}

    def random_start(self, rng: np.random.Generator) -> Values:
        count = len(self.predictor_names)
        return {COEFFICIENTS: rng.normal(0, 1 / np.sqrt(count), count)}

    def spec(self, values: Values) -> dict[str, Any]:
        if self._has_effects:
            return super().spec(values)
        return {"coefficients": dict(zip(self.predictor_names, values[COEFFICIENTS].tolist(), strict=True))}
