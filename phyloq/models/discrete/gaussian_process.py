"""Log rates as a sum of smooth functions of the predictors, each with a Gaussian-process prior.

Each function is a sum of sines and cosines with independent normal weights, whose variances follow the
kernel's spectral density. The frequencies crowd towards 0, so that a few dozen serve all length scales.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from math import lgamma, log, pi
from typing import NamedTuple, Self

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.errors import InputError
from phyloq.core.settings import Prior, Setting
from phyloq.models.discrete.rates import PullBack
from phyloq.models.discrete.regression import Design, Regression
from phyloq.models.parameters import Parameter
from phyloq.models.transforms import Positive, Real

VARIANCE, LENGTH_SCALE, WEIGHTS = "discrete.variance", "discrete.length_scale", "discrete.weights"
LONGEST_SCALE, REACH = 20.0, 4.0
"""The longest length scale that the frequencies resolve, and the number of them that a correlation lasts."""
MOST_FREQUENCIES = 200


class Kernel(NamedTuple):
    smoothness: float
    """Matern's nu. The squared exponential is the limit of large nu."""
    highest: float
    """The frequency, in units of 1 / length scale, beyond which there is next to no variance."""

    def log_density(self, x: Floats) -> tuple[Floats, Floats]:
        """The log of the one-sided spectral density at unit length scale, and its slope against log x."""
        nu = self.smoothness
        if nu == np.inf:
            return 0.5 * log(2 / pi) - 0.5 * x * x, -x * x
        constant, ratio = lgamma(nu + 0.5) - lgamma(nu) + 0.5 * log(2 / (pi * nu)), x * x / (2 * nu)
        return constant - (nu + 0.5) * np.log1p(ratio), -(2 * nu + 1) * ratio / (1 + ratio)


KERNELS = {
    "squared-exponential": Kernel(np.inf, 6.0),
    "matern52": Kernel(2.5, 10.0),
    "matern32": Kernel(1.5, 16.0),
}


def frequencies(span: float, shortest: float, kernel: Kernel) -> tuple[Floats, Floats]:
    """Points and widths of a midpoint rule over the spectrum, for inputs that cover `span`.

    A length scale l has variance up to the frequency REACH / l, and needs a period of span + REACH l there.
    """
    stretch, highest = max(LONGEST_SCALE, shortest) / REACH, kernel.highest / shortest
    grid = np.append(0, np.geomspace(1e-5 * highest, highest, 2000))
    counts = (span * grid + REACH**2 * np.arcsinh(stretch * grid)) / (2 * pi)
    if counts[-1] > MOST_FREQUENCIES:
        raise InputError(
            f"a length scale of {shortest:g} is too short for a predictor that spans {span:.3g} standard "
            "deviations. Raise it or its prior's lower limit, or transform the predictor."
        )
    points = np.interp(np.arange(0.5, counts[-1]), counts, grid)
    return points, 2 * pi / (span + REACH**2 * stretch / np.hypot(1, stretch * points))


class GaussianProcess(Regression):
    """The sampler's `weights` are standard normal under the prior, or, in an `adapted` copy, nearly
    so under the posterior for any hyperparameters. That changes its coordinates, and not the model."""

    name = "gp"
    has_maximum = False

    def __init__(self, design: Design, kernel: str, variance: Setting, length_scale: Setting) -> None:
        super().__init__(design)
        self._kernel, count = KERNELS[kernel], len(design.predictors)

        def hyperparameter(name: str, start: float, shape: float, setting: Setting) -> Parameter:
            prior, value = Prior("gamma", {"shape": shape, "rate": 1.0}), np.full(count, start)
            parameter = Parameter(
                name, Positive(count), value, prior, self.predictor_names, hierarchical=True
            )
            return parameter.configured(setting)

        scale, shortest = _cut(hyperparameter(LENGTH_SCALE, 1.5, 2.0, length_scale))
        spans = np.ptp(self.standardised, axis=0)
        points, widths = zip(
            *(frequencies(*pair, self._kernel) for pair in zip(spans, shortest, strict=True)), strict=True
        )
        # Each frequency has a cosine and then a sine.
        self._frequency, self._log_width = (
            np.repeat(np.concatenate(points), 2),
            np.repeat(np.log(np.concatenate(widths)), 2),
        )
        self._owner = np.repeat(np.arange(count), [2 * len(each) for each in points])
        features = self._features(self.standardised)
        self._centre = features.mean(axis=0)
        self._basis = features - self._centre
        size = len(self._owner)
        self._information, self._pull = np.zeros((size, size)), np.zeros(size)
        self._last: tuple[bytes, tuple[Floats, ...]] = b"", ()
        labels = tuple(map(str, range(size)))
        weights = Parameter(WEIGHTS, Real(size), np.zeros(size), None, labels, reported=False)
        self.parameters[:0] = [hyperparameter(VARIANCE, 1.0, 1.0, variance), scale, weights]

    def _features(self, standardised: Floats) -> Floats:
        phases = np.arange(len(self._owner)) % 2 * (pi / 2)
        return np.cos(standardised[:, self._owner] * self._frequency - phases)

    def _whitened(self, values: Values) -> tuple[Floats, ...]:
        """The weights of the features, their log variances with slopes, and the tables for pulling back."""
        from phyloq.kernels.discrete.whitening import colour

        key = b"".join(values[name].tobytes() for name in (VARIANCE, LENGTH_SCALE, WEIGHTS))
        if key != self._last[0]:
            scale, size = values[LENGTH_SCALE].take(self._owner), len(self._owner)
            logs, slopes = self._kernel.log_density(self._frequency * scale)
            logs = logs + np.log(values[VARIANCE].take(self._owner) * scale) + self._log_width
            precisions = np.exp(np.minimum(-logs, 200.0))
            factor, mean, weights = np.zeros((size, size)), np.empty(size), np.empty(size)
            colour(self._information, self._pull, precisions, values[WEIGHTS], factor, mean, weights)
            self._last = key, (weights, precisions, factor, mean, slopes + 1)
        return self._last[1]

    def _pull_back(self, values: Values, for_weights: Floats, for_logs: Floats | float) -> Values:
        """From gradients for the features' weights and, directly, for their log variances."""
        from phyloq.kernels.discrete.whitening import colour_back

        weights, precisions, factor, mean, slopes = self._whitened(values)
        for_white, for_precisions = np.empty(len(weights)), np.empty(len(weights))
        colour_back(factor, mean, values[WEIGHTS], for_weights, for_white, for_precisions)
        for_logs = for_logs - for_precisions * precisions
        return {
            WEIGHTS: for_white,
            VARIANCE: np.bincount(self._owner, for_logs) / values[VARIANCE],
            LENGTH_SCALE: np.bincount(self._owner, for_logs * slopes) / values[LENGTH_SCALE],
        }

    def _log_rates(self, values: Values) -> tuple[Floats, PullBack]:
        logs = self._basis @ self._whitened(values)[0]
        return logs, lambda gradient: self._pull_back(values, gradient @ self._basis, 0.0)

    def log_prior(self, values: Values) -> tuple[float, Values]:
        """The weights' normal density, times the Jacobian of the whitening."""
        weights, precisions, factor, _, _ = self._whitened(values)
        pulls = weights * precisions
        density = 0.5 * (np.log(factor.diagonal() ** 2 * precisions).sum() - weights @ pulls)
        for_logs = 0.5 * (weights * pulls - 1 + (factor * factor).sum(axis=0) * precisions)
        return float(density) - 0.5 * len(weights) * log(2 * pi), self._pull_back(values, -pulls, for_logs)

    def adapted(self, likelihood: Callable[[Floats], tuple[float, Floats]], rate: float) -> Self:
        """Fit a quadratic to a function that gives the log-likelihood of a generator, and its gradient."""
        start = {parameter.name: parameter.value for parameter in self.parameters}
        design = np.column_stack([np.ones(len(self.cells)), self._basis])
        offset, prior = log(rate * self.size / len(self.cells)), np.append(0.25, self._whitened(start)[1])

        def evaluate(x: Floats) -> tuple[float, Floats, Floats]:
            """The log-posterior, the likelihood's gradient, and each cell's expected count."""
            rates = np.exp(offset + design @ x)
            value, gradient = likelihood(self.fill(rates))
            counts = rates * gradient.diagonal()[self.cells // self.size]
            return value - 0.5 * x @ (prior * x), (rates * self.cell_gradient(gradient)) @ design, counts

        x = np.zeros(len(prior))
        value, score, counts = evaluate(x)
        if not np.isfinite(value):
            return self
        for _ in range(60):  # Fisher scoring, as if the jumps had been seen.
            step = np.linalg.solve((design.T * counts) @ design + np.diag(prior), score - prior * x)
            if not 0.01 < step @ (score - prior * x) < np.inf:
                break
            step /= max(1.0, np.abs(design @ step).max())
            while not (trial := evaluate(x + step))[0] >= value - 1e-6:
                step /= 2
            x, (value, score, counts) = x + step, trial
        hessian = np.array([score - evaluate(x + move)[1] for move in 1e-4 * np.eye(len(x))]) / 1e-4
        sizes, directions = np.linalg.eigh((hessian + hessian.T) / 2)
        hessian = (directions * sizes.clip(0)) @ directions.T
        # The overall rate is a parameter of its own, so integrate it out.
        other = copy(self)
        other._information = hessian[1:, 1:] - np.outer(hessian[0, 1:], hessian[0, 1:]) / (
            hessian[0, 0] + prior[0]
        )
        other._pull = (other._information + np.diag(prior[1:])) @ x[1:]
        other._last = b"", ()
        return other

    def curves(self, draws: Sequence[Values], points: Floats) -> Floats:
        """[predictor, draw, point] for `points[point, predictor]` in the predictors' own units.

        Each curve averages 0 over the transitions.
        """
        features = self._features((points - self.means) / self.deviations) - self._centre
        weights = np.array([self._whitened(draw)[0] for draw in draws])
        owned = (self._owner == index for index in range(len(self.predictor_names)))
        return np.array([weights[:, own] @ features[:, own].T for own in owned])


def _cut(scale: Parameter) -> tuple[Parameter, Floats]:
    """The length scale with a lower limit on its prior, which is 1 unless stated, and its least value."""
    if scale.fixed or scale.prior is None:
        return scale, scale.value
    arguments = {"lower": np.minimum(1.0, scale.value / 1.01), **scale.prior.arguments}
    shortest = np.broadcast_to(arguments["lower"], len(scale.value)).clip(1e-9)
    start = np.where(scale.value > shortest, scale.value, 1.01 * shortest)
    return replace(scale, value=start, prior=replace(scale.prior, arguments=arguments)), shortest
