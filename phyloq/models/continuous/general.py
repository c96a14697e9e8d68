"""A drift whose parameters are its own entries: any stable matrix, defective ones included."""

from functools import partial
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Bools, Floats, Values
from phyloq.core.settings import Prior
from phyloq.models.continuous.drifts import Drift, Jump, Sheared
from phyloq.models.continuous.likelihood import stationary_covariance, with_margin
from phyloq.models.continuous.names import DRIFT
from phyloq.models.continuous.scales import Scales
from phyloq.models.coordinates import Coordinates
from phyloq.models.covariance import Covariance
from phyloq.models.parameters import Parameter
from phyloq.models.priors import density_of
from phyloq.models.transforms import Transform

_COUPLING = 6.0
"""The prior scale of the other traits' joint effect on one, for a tree of height 1.

It leaves room for a cycle or two. Level tips say so little that a narrower prior would rule those out.
"""
_SPEED = 7.0
"""The scale of the angular frequencies that a jump proposes, for a tree of height 1."""


class General(Drift):
    def __init__(self, scales: Scales, labels: tuple[str, ...]) -> None:
        super().__init__(scales, scales.frame)
        self._unit, transform = scales.drift_unit, Stable(scales)
        widths = np.where(np.eye(self.size), 3.0, _COUPLING / np.sqrt(max(self.size - 1, 1)))
        prior = Prior("student_t", {"degrees": 4.0, "location": 0.0, "scale": (widths * self._unit).ravel()})
        information = _InBlocks(scales).information
        self.parameters = [Parameter(DRIFT, transform, np.zeros(self.size**2), prior, labels, information)]

    def factors(self, values: Values) -> tuple[None, Floats]:
        return None, values[DRIFT].reshape(self._unit.shape) / self._unit

    def pull_back(self, values: Values, basis: Floats, for_basis: Floats, for_drift: Floats) -> Values:
        return {DRIFT: (for_drift / self._unit).ravel()}

    def nearest(self, drift: Floats) -> Values:
        return {DRIFT: (drift * self._unit).ravel()}

    def jumps(self, values: Values, diffusion: Floats, rng: np.random.Generator) -> list[Jump]:
        """New rotations, under the same diffusion D and stationary covariance C.

        In traits for which C is I and D is diagonal, the drift is A - D / 2 for a skew A. Level tips show
        A[i, j] only so far as D[i, i] and D[j, j] differ.
        """
        try:
            factor = np.linalg.cholesky(stationary_covariance(self.matrix(values), diffusion))
            inverse = np.linalg.inv(factor)
            axes = np.linalg.eigh(inverse @ diffusion @ inverse.T)[1]
        except np.linalg.LinAlgError:
            return []
        frame, inverse, prior = factor @ axes, axes.T @ inverse, self.parameters[0].prior
        log_prior = density_of(prior, self.size**2)

        def log_weight(drift: Floats) -> float:
            """The prior density of C and A, less the terms in C alone."""
            return log_prior(self.nearest(drift)[DRIFT])[0] + _log_volume(np.linalg.eigvals(drift))

        def jump(kind: str, values: Values) -> tuple[Values, float]:
            drift = self.matrix(values)
            old = inverse @ drift @ frame
            new, log_ratio = old.T if kind == "reverse" else old.copy(), 0.0
            if kind != "reverse":
                i, j = rng.permutation(self.size)[:2]
                new[i, j] = _SPEED * rng.standard_cauchy() if kind == "redraw" else -old[i, j]
                new[j, i] = -new[i, j]
                log_ratio = np.log((_SPEED**2 + new[i, j] ** 2) / (_SPEED**2 + old[i, j] ** 2))
            proposed = frame @ new @ inverse
            return self.nearest(proposed), log_ratio + log_weight(proposed) - log_weight(drift)

        kinds = ["reverse", "redraw", "redraw", "redraw"] + ["reverse one"] * (self.size > 2)
        return [partial(jump, kind) for kind in rng.permutation(kinds)]


def _log_volume(roots: np.ndarray) -> float:
    """The log of the product of |eigenvalue i + eigenvalue j| for i <= j, less a constant."""
    return 0.5 * (np.log(np.abs(roots[:, None] + roots)).sum() + np.log(np.abs(roots)).sum())


class _Factors(NamedTuple):
    skew: Floats
    positive: Floats
    pulls: Floats
    axes: Floats
    """The eigenvalues and eigenvectors of `positive`."""
    shares: Floats
    """2 / (pull i + pull j), and 0 on the diagonal."""


class Stable(Transform):
    """A bijection onto the stable matrices: (A - I / 2) P in uncorrelated traits, for skew A and positive P.

    By Lyapunov's theorem a stable S has one such pair: P^-1 solves S C + C S' + I = 0, and A is S C + I / 2.
    The coordinates are P and the skew part of S, (A P + P A) / 2. A itself would make a funnel, since it
    grows without limit as an oscillation loses its damping.
    """

    def __init__(self, scales: Scales) -> None:
        side = len(scales.spread)
        self.size, self._scales, self._positive = side * side, scales, Covariance(side)
        self._split, self._below, self._shape = self._positive.size, np.tril_indices(side, -1), (side, side)
        frame = scales.spread[:, None] * scales.frame
        self._left, self._right = frame / scales.height, np.linalg.inv(frame)
        self._off_diagonal, self._latest = 1 - np.eye(side), dict[bytes, _Factors]()

    def _factors(self, x: Floats) -> _Factors:
        if (factors := self._latest.get(key := x.tobytes())) is None:
            lower, positive = (
                np.zeros(self._shape),
                self._positive.value(x[: self._split]).reshape(self._shape),
            )
            lower[self._below] = x[self._split :]
            pulls, axes = np.linalg.eigh(positive if np.isfinite(positive.sum()) else lower * 0)
            shares = 2 * self._off_diagonal / (pulls[:, None] + pulls)
            skew = axes @ (axes.T @ (lower - lower.T) @ axes * shares) @ axes.T
            factors = _Factors(skew, positive, pulls, axes, shares)
            self._latest = {key: factors}
        return factors

    def value(self, x: Floats) -> Floats:
        skew, positive, *_ = self._factors(x)
        return (self._left @ (skew @ positive - positive / 2) @ self._right).ravel()

    def coordinates(self, value: Floats) -> Floats:
        drift = with_margin(self._right @ value.reshape(self._shape) @ self._left * self._scales.height**2)
        positive = np.linalg.inv(stationary_covariance(drift, np.eye(len(drift)))).astype(float)
        return np.append(self._positive.coordinates(positive.ravel()), (drift - drift.T)[self._below] / 2)

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return self._pull_back(x, self._left.T @ gradient.reshape(self._shape) @ self._right.T, 0.0)

    def _pull_back(self, x: Floats, for_drift: Floats, for_positive: Floats | float) -> Floats:
        skew, positive, pulls, axes, shares = self._factors(x)
        for_turn = axes @ (axes.T @ for_drift @ axes * (pulls * shares)) @ axes.T
        for_positive = for_positive + (skew @ for_turn + for_turn @ skew - for_drift) / 2 - skew @ for_drift
        first = self._positive.pull_back(x[: self._split], positive.ravel(), for_positive.ravel())
        return np.concatenate((first, (for_turn - for_turn.T)[self._below]))

    def log_jacobian(self, x: Floats, value: Floats) -> tuple[float, Floats]:
        """From (A, P), it is the product of |eigenvalue i + eigenvalue j| for i <= j, over det P."""
        skew, positive, pulls, axes, shares = self._factors(x)
        try:
            roots, vectors = np.linalg.eig(skew @ positive - positive / 2)
            weights = (1 / (roots[:, None] + roots)).sum(axis=1) + 0.5 / roots
            for_drift = (vectors * weights @ np.linalg.inv(vectors)).real.T
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(self.size)
        total, slope = self._positive.log_jacobian(x[: self._split], positive.ravel())
        total += _log_volume(roots) - np.log(pulls).sum() + np.log(shares[self._below]).sum()
        gradient = self._pull_back(x, for_drift, axes * (-1 / pulls - shares.sum(axis=1) / 2) @ axes.T)
        gradient[: self._split] += slope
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
        values = self._inner.values(x)
        gradients = self._form.pull_back_matrix(values, gradient.reshape(self._unit.shape) * self._unit)
        return self._inner.pull_back(x, values, gradients)

    def at_bound(self, x: Floats) -> Bools:
        return np.zeros(self._unit.size, np.bool_)
