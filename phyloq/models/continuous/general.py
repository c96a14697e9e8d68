"""A drift whose parameters are its own entries: any stable matrix, defective ones included."""

import numpy as np

from phyloq.core.arrays import Bools, Floats, Values
from phyloq.core.settings import Prior
from phyloq.models.continuous.drifts import DRIFT, Drift, Sheared
from phyloq.models.continuous.likelihood import stationary_covariance, with_margin
from phyloq.models.continuous.scales import Scales
from phyloq.models.coordinates import Coordinates
from phyloq.models.covariance import Covariance
from phyloq.models.parameters import Parameter
from phyloq.models.transforms import Transform


class General(Drift):
    def __init__(self, scales: Scales, labels: tuple[str, ...]) -> None:
        super().__init__(scales, scales.frame)
        self._unit, transform = scales.drift_unit, Stable(scales)
        prior = Prior("student_t", {"degrees": 4.0, "location": 0.0, "scale": 3 * self._unit.ravel()})
        information = _InBlocks(scales).information
        self.parameters = [Parameter(DRIFT, transform, np.zeros(self.size**2), prior, labels, information)]

    def factors(self, values: Values) -> tuple[None, Floats]:
        return None, values[DRIFT].reshape(self._unit.shape) / self._unit

    def pull_back(self, values: Values, basis: Floats, for_basis: Floats, for_drift: Floats) -> Values:
        return {DRIFT: (for_drift / self._unit).ravel()}

    def nearest(self, drift: Floats) -> Values:
        return {DRIFT: (drift * self._unit).ravel()}


class Stable(Transform):
    """A bijection onto the stable matrices: (A - I / 2) P in uncorrelated traits, for skew A and positive P.

    By Lyapunov's theorem a stable S has one such pair: P^-1 solves S C + C S' + I = 0, and A is S C + I / 2.
    """

    def __init__(self, scales: Scales) -> None:
        side = len(scales.spread)
        self.size, self._scales, self._positive = side * side, scales, Covariance(side)
        self._split, self._below, self._shape = self._positive.size, np.tril_indices(side, -1), (side, side)
        frame = scales.spread[:, None] * scales.frame
        self._left, self._right, self._half = frame / scales.height, np.linalg.inv(frame), np.eye(side) / 2

    def _factors(self, x: Floats) -> tuple[Floats, Floats]:
        lower = np.zeros(self._shape)
        lower[self._below] = x[self._split :]
        return lower - lower.T - self._half, self._positive.value(x[: self._split]).reshape(self._shape)

    def _whitened(self, value: Floats) -> Floats:
        return self._right @ value.reshape(self._shape) @ self._left * self._scales.height**2

    def value(self, x: Floats) -> Floats:
        turn, positive = self._factors(x)
        return (self._left @ turn @ positive @ self._right).ravel()

    def coordinates(self, value: Floats) -> Floats:
        drift = with_margin(self._whitened(value))
        covariance = stationary_covariance(drift, 2 * self._half)
        positive = self._positive.coordinates(np.ravel(np.linalg.inv(covariance)).astype(float))
        return np.append(positive, (drift @ covariance)[self._below])

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        turn, positive = self._factors(x)
        gradient = self._left.T @ gradient.reshape(self._shape) @ self._right.T
        for_turn = gradient @ positive
        for_positive = self._positive.pull_back(
            x[: self._split], positive.ravel(), (turn.T @ gradient).ravel()
        )
        return np.append(for_positive, (for_turn - for_turn.T)[self._below])

    def log_jacobian(self, x: Floats, value: Floats) -> tuple[float, Floats]:
        """From (A, P), it is the product of |eigenvalue i + eigenvalue j| for i <= j, over det P."""
        positive = self._factors(x)[1]
        try:
            roots, vectors = np.linalg.eig(self._whitened(value))
            sums = roots[:, None] + roots
            slope = (vectors * ((1 / sums).sum(axis=1) + 0.5 / roots) @ np.linalg.inv(vectors)).real.T
            inverse = np.linalg.inv(positive).astype(float)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(self.size)
        total, for_positive = self._positive.log_jacobian(x[: self._split], positive.ravel())
        total += (
            0.5 * (np.log(np.abs(sums)).sum() + np.log(np.abs(roots)).sum()) - np.linalg.slogdet(positive)[1]
        )
        gradient = self.pull_back(x, value, self._right.T @ slope @ self._left.T * self._scales.height**2)
        gradient[: self._split] += for_positive - self._positive.pull_back(
            x[: self._split], positive.ravel(), inverse.ravel()
        )
        return float(total), gradient

    def for_optimiser(self) -> Transform:
        return _InBlocks(self._scales)


class _InBlocks(Transform):
    """The same matrices by their H-SSBP coordinates, in which the edge of stability is easy to follow."""

    def __init__(self, scales: Scales) -> None:
        self._form, self._unit = Sheared(scales, scales.frame), scales.drift_unit
        empty = {parameter.name: parameter.value for parameter in self._form.parameters}
        self._inner = Coordinates(self._form.parameters, empty, for_optimiser=True)
        self.size = self._inner.size
        self.lower, self.upper, self.information = limits = np.empty((3, self.size))
        for parameter, transform, place in self._inner.blocks:
            limits[0, place], limits[1, place] = transform.lower, transform.upper
            limits[2, place] = parameter.information

    def value(self, x: Floats) -> Floats:
        return (self._form.matrix(self._inner.values(x)) * self._unit).ravel()

    def coordinates(self, value: Floats) -> Floats:
        return self._inner.vector(self._form.nearest(value.reshape(self._unit.shape) / self._unit))

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        values, drift = self._inner.values(x), value.reshape(self._unit.shape) / self._unit
        basis, gradient = self._form.factors(values)[0], gradient.reshape(drift.shape) * self._unit
        inverse = np.linalg.inv(basis).T
        for_basis, for_blocks = (
            (gradient @ drift.T - drift.T @ gradient) @ inverse,
            basis.T @ gradient @ inverse,
        )
        return self._inner.pull_back(x, values, self._form.pull_back(values, basis, for_basis, for_blocks))

    def at_bound(self, x: Floats) -> Bools:
        return np.zeros(self._unit.size, np.bool_)
