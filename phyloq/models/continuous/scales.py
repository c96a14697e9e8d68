"""The units in which the likelihood is computed, and coordinates that undo the traits' correlations."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phyloq.core.arrays import Bools, Floats
from phyloq.core.settings import Prior, Setting
from phyloq.models.covariance import Covariance
from phyloq.models.transforms import Positive, Real, Transform


@dataclass(frozen=True, eq=False)
class Scales:
    centre: Floats
    spread: Floats
    """Each trait's standard deviation."""
    height: float
    shortest: float
    """The shortest tip branch that is not zero."""
    rates: Floats
    """Roughly the Brownian diffusion, for standardised traits and a height of 1."""
    num_tips: int

    @cached_property
    def frame(self) -> Floats:
        """Maps uncorrelated traits to the standardised ones."""
        return np.asarray(np.linalg.cholesky(self.rates))

    @cached_property
    def diffusion_unit(self) -> Floats:
        return np.outer(self.spread, self.spread) / self.height

    @cached_property
    def drift_unit(self) -> Floats:
        return np.outer(self.spread, 1 / self.spread) / self.height

    @property
    def pull_range(self) -> tuple[float, float]:
        """From Brownian motion to white noise."""
        return 1e-10 / self.height, min(100 / self.shortest, 1e7 / self.height)


def in_units(setting: Setting, unit: Floats, origin: Floats | float = 0.0) -> Setting:
    """The setting, with a prior that was stated for (value - origin) / unit restated for the value."""
    if setting.prior is None:
        return setting
    arguments = dict(setting.prior.arguments)
    for key, given in arguments.items():
        if key in ("mean", "location", "lower", "upper"):
            arguments[key] = origin + unit * given
        elif key in ("sd", "scale", "rate"):
            arguments[key] = given / unit if key == "rate" else given * unit
        elif key == "log_mean":
            arguments[key] = given + np.log(unit)
    return replace(setting, prior=Prior(setting.prior.distribution, arguments))


class Locations(Real):
    """Rows of trait values, which the optimiser moves along uncorrelated directions."""

    def __init__(self, num_rows: int, scales: Scales) -> None:
        super().__init__(num_rows * len(scales.centre))
        self._scales = scales

    def for_optimiser(self) -> Transform:
        return _WhitenedLocations(self.size, self._scales)


class _WhitenedLocations(Transform):
    def __init__(self, size: int, scales: Scales) -> None:
        self.size, self._shape = size, (-1, len(scales.centre))
        self._centre, self._frame = scales.centre, scales.spread[:, None] * scales.frame

    def value(self, x: Floats) -> Floats:
        return (self._centre + x.reshape(self._shape) @ self._frame.T).ravel()

    def coordinates(self, value: Floats) -> Floats:
        return ((value.reshape(self._shape) - self._centre) @ np.linalg.inv(self._frame).T).ravel()

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return (gradient.reshape(self._shape) @ self._frame).ravel()


class Diffusion(Covariance):
    """The optimiser moves a plain triangular root, so that it reaches a singular maximum in few steps."""

    def __init__(self, frame: Floats) -> None:
        super().__init__(len(frame))
        self._frame = frame

    def for_optimiser(self) -> Transform:
        return _SquareRoot(self._frame)


class _SquareRoot(Transform):
    """frame (L L' + floor) frame'. The floor keeps the value positive definite despite rounding."""

    def __init__(self, frame: Floats) -> None:
        side = len(frame)
        self.size, self._frame, self._floor = side * (side + 1) // 2, frame, 1e-10 * frame @ frame.T
        self._places = np.flatnonzero(np.tri(side))

    def _root(self, x: Floats) -> Floats:
        lower = np.zeros(self._frame.shape)
        lower.put(self._places, x)
        return self._frame @ lower

    def value(self, x: Floats) -> Floats:
        root = self._root(x)
        return (root @ root.T + self._floor).ravel()

    def coordinates(self, value: Floats) -> Floats:
        inverse = np.linalg.inv(self._frame)
        scales, axes = np.linalg.eigh(inverse @ (value.reshape(inverse.shape) - self._floor) @ inverse.T)
        return np.linalg.qr((axes * np.sqrt(scales.clip(1e-14))).T).R.T.take(self._places)

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        gradient = gradient.reshape(self._frame.shape)
        return (self._frame.T @ (gradient + gradient.T) @ self._root(x)).take(self._places)

    def at_bound(self, x: Floats) -> Bools:
        return np.zeros(self._frame.size, np.bool_)


class Deviations(Positive):
    """Standard deviations. The optimiser may take them through 0, where they often belong."""

    def __init__(self, unit: Floats) -> None:
        super().__init__(len(unit))
        self._unit = unit

    def for_optimiser(self) -> Transform:
        return _Magnitudes(self._unit)


class _Magnitudes(Transform):
    def __init__(self, unit: Floats) -> None:
        self.size, self._unit = len(unit), unit

    def value(self, x: Floats) -> Floats:
        return np.abs(x) * self._unit

    def coordinates(self, value: Floats) -> Floats:
        return value / self._unit

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return gradient * np.sign(x) * self._unit

    def release(self, x: Floats, gradient: Floats) -> Floats | None:
        stuck = (np.abs(x) < 0.01) & (gradient * self._unit > 0.1 * np.abs(x))
        return np.where(stuck, 0.05, x) if stuck.any() else None

    def at_bound(self, x: Floats) -> Bools:
        return np.abs(x) < 1e-3
