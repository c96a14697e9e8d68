"""Maps from unconstrained coordinates to natural parameter values."""

from abc import ABC, abstractmethod

import numpy as np

from phyloq.core.arrays import Bools, Floats


class Transform(ABC):
    """A bijection from `size` real coordinates onto a parameter's flat value."""

    size: int
    lower: float | Floats = -np.inf
    upper: float | Floats = np.inf
    """The optimiser keeps the coordinates between these. The sampler does not."""
    support: tuple[float | Floats, float | Floats] = (-np.inf, np.inf)
    """The range of each element of the value."""

    @abstractmethod
    def value(self, x: Floats) -> Floats: ...

    @abstractmethod
    def coordinates(self, value: Floats) -> Floats: ...

    @abstractmethod
    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        """Turn a gradient for the value into one for the coordinates."""

    def log_jacobian(self, x: Floats, value: Floats) -> tuple[float, Floats]:
        """log |d value / dx| and its gradient. Redundant coordinates have none."""
        raise TypeError(f"{type(self).__name__} is not a bijection")

    def for_optimiser(self) -> "Transform":
        """Coordinates that suit the optimiser better, and may be redundant."""
        return self

    def for_sampler(self) -> "Transform":
        """A bijection under which the posterior is nearer to a Gaussian."""
        return self

    def release(self, x: Floats, gradient: Floats) -> Floats | None:
        """Coordinates to go on from, if x is stationary only because the map is flat there."""
        return None

    def beside_kinks(self, value: Floats) -> "Transform":
        """A map onto one side of each kink that this one has at the value, so that those become bounds."""
        return self

    def at_bound(self, x: Floats) -> Bools:
        """For each element of the value, whether it is at the edge of its range."""
        return (x <= self.lower + 1e-6) | (x >= self.upper - 1e-6)


class Real(Transform):
    def __init__(self, size: int = 1, lower: float = -np.inf, upper: float = np.inf) -> None:
        self.size, self.lower, self.upper = size, lower, upper

    def value(self, x: Floats) -> Floats:
        return x

    def coordinates(self, value: Floats) -> Floats:
        return value

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return gradient

    def log_jacobian(self, x: Floats, value: Floats) -> tuple[float, Floats]:
        return 0.0, np.zeros(self.size)


class Positive(Transform):
    """Logarithms. `smallest` and `largest` bound the optimiser, in natural units."""

    support = (0.0, np.inf)

    def __init__(self, size: int = 1, smallest: float = 1e-100, largest: float = 1e100) -> None:
        self.size, self.lower, self.upper = size, float(np.log(smallest)), float(np.log(largest))
        self._ones = np.ones(size)

    def value(self, x: Floats) -> Floats:
        return np.exp(x)

    def coordinates(self, value: Floats) -> Floats:
        return np.log(np.maximum(value, 1e-300))

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return gradient * value

    def log_jacobian(self, x: Floats, value: Floats) -> tuple[float, Floats]:
        return float(x @ self._ones), self._ones


class Interval(Transform):
    """Logits of values between `low` and `high`."""

    lower, upper = -18.0, 18.0

    def __init__(self, size: int = 1, low: float | Floats = 0.0, high: float | Floats = 1.0) -> None:
        self.size, self.low, self.width, self.support = size, low, high - low, (low, high)

    def value(self, x: Floats) -> Floats:
        return self.low + self.width * np.exp(-np.logaddexp(0, -x))

    def coordinates(self, value: Floats) -> Floats:
        share = np.clip((value - self.low) / self.width, 1e-300, 1 - 1e-16)
        return np.log(share) - np.log1p(-share)

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return gradient * self.width / (2 * np.cosh(x / 2)) ** 2

    def log_jacobian(self, x: Floats, value: Floats) -> tuple[float, Floats]:
        return float(np.sum(np.log(self.width) - 2 * np.logaddexp(x / 2, -x / 2))), -np.tanh(x / 2)


class HalfLine(Transform):
    """Logarithms of the distance above `end`, or below it if `sign` is -1."""

    def __init__(self, size: int, end: float | Floats, sign: float = 1.0) -> None:
        self.size, self.end, self.sign = size, end, sign
        self.support = (end, np.inf) if sign > 0 else (-np.inf, end)

    def value(self, x: Floats) -> Floats:
        return self.end + self.sign * np.exp(x)

    def coordinates(self, value: Floats) -> Floats:
        return np.log(np.maximum(self.sign * (value - self.end), 1e-300))

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return gradient * self.sign * np.exp(x)

    def log_jacobian(self, x: Floats, value: Floats) -> tuple[float, Floats]:
        return float(x.sum()), np.ones(self.size)


class SoftRoots(Transform):
    """Branch lengths t = c sinh(a softplus(x))^2, in which each has a posterior s.d. near 1.

    x is 2 sqrt(sites t), except that it turns logarithmic below one substitution and above t = c.
    """

    support = (0.0, np.inf)
    saturation = 0.25

    def __init__(self, size: int, num_sites: float) -> None:
        self.size, self.num_sites = size, num_sites
        self.slope = 0.5 / np.sqrt(num_sites * self.saturation)

    def _angle(self, x: Floats) -> Floats:
        return self.slope * np.logaddexp(0, x)

    def value(self, x: Floats) -> Floats:
        return self.saturation * np.sinh(self._angle(x)) ** 2

    def coordinates(self, value: Floats) -> Floats:
        soft = np.arcsinh(np.sqrt(np.maximum(value, 1e-300) / self.saturation)) / self.slope
        return soft + np.log(-np.expm1(-soft))

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return gradient * self.saturation * self.slope * np.sinh(2 * self._angle(x)) / (1 + np.exp(-x))

    def log_jacobian(self, x: Floats, value: Floats) -> tuple[float, Floats]:
        logistic, derivative = 1 / (1 + np.exp(-x)), self.pull_back(x, value, np.ones(self.size))
        gradient = 2 * self.slope * logistic / np.tanh(2 * self._angle(x)) + 1 - logistic
        return float(np.log(derivative).sum()), gradient


class SquareRoots(Transform):
    """t = unit x^2, which is smooth through 0, and so is no bijection."""

    def __init__(self, size: int, unit: float, largest: float) -> None:
        self.size, self.unit, self.upper = size, unit, np.sqrt(largest / unit)
        self.lower = -self.upper

    def value(self, x: Floats) -> Floats:
        return self.unit * x * x

    def coordinates(self, value: Floats) -> Floats:
        return np.sqrt(value / self.unit)

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return 2 * self.unit * x * gradient


class Simplex(Transform):
    """`length` shares that sum to 1, as logits with the first one's pinned at 0."""

    support = (0.0, 1.0)

    def __init__(self, length: int) -> None:
        self.size = length - 1

    def value(self, x: Floats) -> Floats:
        return _softmax(np.concatenate(([0.0], x)))

    def coordinates(self, value: Floats) -> Floats:
        logs = np.log(np.maximum(value, 1e-300))
        return logs[1:] - logs[0]

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return (value * (gradient - gradient @ value))[1:]

    def log_jacobian(self, x: Floats, value: Floats) -> tuple[float, Floats]:
        return float(np.log(value).sum()), 1 - len(value) * value[1:]

    def for_optimiser(self) -> Transform:
        return _Shares(self.size + 1)


class _Shares(Transform):
    """A simplex with no logit pinned, so that every share is equally free."""

    lower, upper = -20.0, 20.0

    def __init__(self, size: int) -> None:
        self.size = size

    def value(self, x: Floats) -> Floats:
        return _softmax(x)

    def coordinates(self, value: Floats) -> Floats:
        return np.log(np.maximum(value, 1e-300))

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return value * (gradient - gradient @ value)

    def at_bound(self, x: Floats) -> Bools:
        return self.value(x) < 1e-6


def _softmax(x: Floats) -> Floats:
    weights = np.exp(x - x.max())
    return weights / weights.sum()
