"""A model's posterior density, as a function of one unconstrained vector."""

import math
from dataclasses import replace

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.errors import InputError
from phyloq.kernels import posterior as kernels
from phyloq.kernels.priors import LKJ, LOWER, UPPER
from phyloq.models.coordinates import Coordinates
from phyloq.models.covariance import Covariance
from phyloq.models.model import Model
from phyloq.models.parameters import Parameter
from phyloq.models.parts import Part
from phyloq.models.priors import encode
from phyloq.models.transforms import HalfLine, Interval, Positive, Real, Simplex, SoftRoots, Transform

_KINDS = {
    Real.value: kernels.REAL,
    Positive.value: kernels.HALF_LINE,
    HalfLine.value: kernels.HALF_LINE,
    Interval.value: kernels.INTERVAL,
    SoftRoots.value: kernels.SOFT_ROOTS,
    Simplex.value: kernels.SIMPLEX,
    Covariance.value: kernels.COVARIANCE,
}
_ELEMENTWISE = (kernels.REAL, kernels.HALF_LINE, kernels.INTERVAL, kernels.SOFT_ROOTS)


class Posterior:
    """The prior times the likelihood to the given power, with the Jacobian of the coordinates.

    `base` has the values that are not coordinates: fixed parameters and latent arrays.
    """

    def __init__(self, model: Model, power: float = 1.0) -> None:
        self.power, self.base = power, model.values
        self.bind(model)
        free = [parameter for parameter in model.parameters if not parameter.fixed]
        self.parameters = [_for_sampler(parameter, power) for parameter in free if parameter.transform.size]
        self.coordinates = Coordinates(self.parameters, {})
        self.size = self.coordinates.size
        self._num_values = sum(len(parameter.value) for parameter in self.parameters)
        self._blocks = np.empty((len(self.parameters), 5), np.int64)
        self._maps, self._arguments = np.zeros((2, self._num_values)), np.empty((6, self._num_values))
        self._local = np.empty((2, self.size))
        self._places: dict[str, slice] = {}
        self._others: list[tuple[Transform, slice, slice]] = []
        start = 0
        for row, (parameter, transform, place) in enumerate(self.coordinates.blocks):
            elements = self._places[parameter.name] = slice(start, start + len(parameter.value))
            prior, self._arguments[:, elements] = encode(parameter.prior, len(parameter.value))
            kind = _kind(transform)
            if kind == kernels.COVARIANCE and prior != LKJ:
                kind = kernels.OTHER
            if kind == kernels.OTHER:
                self._others.append((transform, place, elements))
            self._maps[0, elements], self._maps[1, elements] = _map_arguments(transform)
            self._blocks[row] = kind, prior, place.start, start, elements.stop
            start = elements.stop

    def bind(self, model: Model) -> None:
        """Go on with the same parameters and priors on another tree."""
        steering = [component.steering() for component in model.components]
        self.model, self._steering = model, Model(model.provider, steering)
        self.approximate = steering != model.components and self.power > 0
        self._joint = [part for part in model.parts if type(part).log_prior is not Part.log_prior]

    def values(self, x: Floats) -> Values:
        return self._constrain(x)[0]

    def vector(self, values: Values) -> Floats:
        return self.coordinates.vector(values)

    def start(self, values: Values) -> Floats:
        """Coordinates near these values. Those at the edge of their range give way to the defaults."""
        defaults = {parameter.name: parameter.value for parameter in self.parameters}
        x, fallback = self.vector(defaults | values), self.vector(defaults)
        for _, transform, place in self.coordinates.blocks:
            if isinstance(transform, SoftRoots):
                x[place] = x[place].clip(0)
            elif _kind(transform) != kernels.REAL:
                x[place] = np.where(np.abs(x[place]) < 30, x[place], fallback[place])
        return x

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        """The log-density, and a gradient for the sampler: approximate, if `approximate` is set."""
        return self._density(x, self._steering, self.power)

    def exact(self, x: Floats) -> tuple[float, Floats]:
        return self._density(x, self.model, self.power)

    def log_prior(self, x: Floats) -> float:
        """The prior density of the coordinates."""
        return self._density(x, self.model, 0.0)[0]

    def _constrain(self, x: Floats) -> tuple[Values, Floats, float]:
        flat, values = np.empty(self._num_values), self.base.copy()
        log_jacobian = kernels.constrain(x, self._blocks, self._maps, flat, self._local)
        for transform, place, elements in self._others:
            flat[elements] = transform.value(x[place])
        for name, elements in self._places.items():
            values[name] = flat[elements]
        return values, flat, log_jacobian

    def _density(self, x: Floats, model: Model, power: float) -> tuple[float, Floats]:
        values, flat, total = self._constrain(x)
        gradient, result = np.zeros(self._num_values), np.zeros(self.size)
        if not math.isfinite(total):
            return -math.inf, result
        if power:
            log_likelihood, gradients = model.evaluate(values)
            if not math.isfinite(log_likelihood):
                return -math.inf, result
            total += power * log_likelihood
            for name, elements in self._places.items():
                if name in gradients:
                    gradient[elements] = gradients[name]
            if power != 1:
                gradient *= power
        for part in self._joint:
            log_prior, gradients = part.log_prior(values)
            total += log_prior
            for name in gradients.keys() & self._places.keys():
                gradient[self._places[name]] += gradients[name]
        total += kernels.pull_back(x, self._blocks, self._arguments, flat, self._local, gradient, result)
        for transform, place, elements in self._others:
            log_jacobian, slope = transform.log_jacobian(x[place], flat[elements])
            result[place] = transform.pull_back(x[place], flat[elements], gradient[elements]) + slope
            total += log_jacobian
        return total if math.isfinite(total) else -math.inf, result


def _kind(transform: Transform) -> int:
    """A subclass keeps the compiled form of its base unless it has a map of its own."""
    return _KINDS.get(type(transform).value, kernels.OTHER)


def _map_arguments(transform: Transform) -> tuple[float | Floats, float | Floats]:
    if isinstance(transform, HalfLine):
        return transform.end, transform.sign
    if isinstance(transform, Interval):
        return transform.low, transform.width
    if isinstance(transform, SoftRoots):
        return transform.saturation, transform.slope
    return 0.0, 1.0


def _for_sampler(parameter: Parameter, power: float) -> Parameter:
    """The parameter with a transform onto just its prior's support, and a start inside that."""
    transform, size = parameter.transform.for_sampler(), len(parameter.value)
    if isinstance(transform, SoftRoots):
        num_sites = transform.num_sites * power
        transform = SoftRoots(size, num_sites) if num_sites > 10 else Positive(size)
    if parameter.prior is None:
        return replace(parameter, transform=transform)
    _check_distribution(parameter, parameter.prior.distribution, _kind(transform))
    arguments, (low, high) = encode(parameter.prior, size)[1], transform.support
    lower, upper = np.maximum(arguments[LOWER], low), np.minimum(arguments[UPPER], high)
    if (lower >= upper).any():
        raise InputError(
            f"The prior of {parameter.name} allows none of its possible values. Change its limits."
        )
    if ((lower == low) & (upper == high)).all():
        return replace(parameter, transform=transform)
    if _kind(transform) not in _ELEMENTWISE:
        if {"lower", "upper"} & parameter.prior.arguments.keys():
            raise InputError(f"The prior of {parameter.name} cannot have limits. Remove lower and upper.")
        return replace(parameter, transform=transform)
    if np.isfinite(upper - lower).all():
        transform = Interval(size, lower, upper)
    elif np.isfinite(lower).all():
        transform = HalfLine(size, lower)
    else:
        transform = HalfLine(size, upper, -1.0)
    inside = (lower < parameter.value) & (parameter.value < upper)
    start = np.where(inside, parameter.value, transform.value(np.zeros(size)))
    return replace(parameter, transform=transform, value=start)


def _check_distribution(parameter: Parameter, distribution: str, kind: int) -> None:
    needed = {kernels.SIMPLEX: "dirichlet", kernels.COVARIANCE: "lkj"}.get(kind)
    if needed and distribution != needed:
        raise InputError(f"{parameter.name} cannot have a {distribution} prior. Use {needed}.")
    if not needed and distribution in ("dirichlet", "lkj") and kind != kernels.OTHER:
        subject = "shares that sum to 1" if distribution == "dirichlet" else "a covariance matrix"
        raise InputError(f"{parameter.name} cannot have a {distribution} prior, which is for {subject}.")
