"""The transform for a covariance matrix."""

import numpy as np

from phyloq.core.arrays import Bools, Floats
from phyloq.kernels.covariance import covariance, pull_back_covariance
from phyloq.models.transforms import Transform


class Covariance(Transform):
    """A flat K x K matrix, as K log variances and then atanh of the partial correlations.

    `smallest` and `largest` bound the variances for the optimiser.
    """

    def __init__(self, side: int, smallest: float | Floats = 1e-100, largest: float | Floats = 1e100) -> None:
        self.side, self.size = side, side * (side + 1) // 2
        self._below = np.tril_indices(side, -1)
        limit = np.full(self.size - side, 9.0)
        self.lower = np.append(np.broadcast_to(np.log(smallest), side), -limit)
        self.upper = np.append(np.broadcast_to(np.log(largest), side), limit)

    def value(self, x: Floats) -> Floats:
        value = np.empty(self.side**2)
        covariance(x, value)
        return value

    def coordinates(self, value: Floats) -> Floats:
        matrix = value.reshape(self.side, self.side)
        factor = np.linalg.cholesky(matrix)
        remaining = np.sqrt(np.cumsum(factor[:, ::-1] ** 2, axis=1))[:, ::-1]
        rows, columns = self._below
        partial = np.arcsinh(factor[rows, columns] / remaining[rows, columns + 1])
        return np.append(np.log(matrix.diagonal()), partial)

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        result = np.empty(self.size)
        pull_back_covariance(x, np.ascontiguousarray(gradient), result)
        return result

    def log_jacobian(self, x: Floats, value: Floats) -> tuple[float, Floats]:
        """For the entries on and below the diagonal."""
        side, powers = self.side, self.side - self._below[1]
        total = 0.5 * (side + 1) * x[:side].sum() - powers @ np.log(np.cosh(x[side:]))
        return float(total), np.append(np.full(side, 0.5 * (side + 1)), -powers * np.tanh(x[side:]))

    def at_bound(self, x: Floats) -> Bools:
        edge = super().at_bound(x)
        flags = np.diag(edge[: self.side])
        flags[self._below] = edge[self.side :]
        return (flags | flags.T).ravel()
