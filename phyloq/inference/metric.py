"""The sampler's metric: a scale for each coordinate, and a stretch along a few directions.

It is fitted to positions and their gradients together, by least Fisher divergence from a standard Gaussian
(Seyboldt, Carlson and Carpenter). That is exact for a Gaussian target wherever the points lie, so it needs
far fewer of them than a sample covariance does.
"""

from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.inference.lbfgs import Function

_LEAST_STRETCH = 1.2
_MAX_ENTRIES = 500_000
_HELD_OUT_RUN = 8


class Metric(NamedTuple):
    scale: Floats
    directions: Floats
    """Orthonormal rows."""
    stretch: Floats

    @classmethod
    def diagonal(cls, scale: Floats) -> "Metric":
        return cls(scale, np.empty((0, len(scale))), np.empty(0))

    def colour(self, white: Floats) -> Floats:
        """Turn rows of standard Gaussian noise into displacements."""
        return self.scale * (white + (white @ self.directions.T * (self.stretch - 1)) @ self.directions)


def num_points_wanted(size: int) -> int:
    """How many points a fit can use before its cost or its memory outgrows the gain."""
    return min(2000, 200 + 12 * size) if size <= 600 else min(600, max(100, 4_000_000 // size))


def fit_metric(points: Floats, previous: Metric) -> Metric:
    """Fit points[n, 0] = centred positions and points[n, 1] = their centred gradients.

    The directions come from three quarters of the points. The rest measure the stretch along each, which
    rejects the directions that only fitted noise.
    """
    scale = _balance(points[:, 0], points[:, 1], previous.scale)
    x, gradients = points[:, 0] / scale, points[:, 1] * scale
    held_out = np.arange(len(points)) // _HELD_OUT_RUN % 4 == 3
    if held_out.sum() < _HELD_OUT_RUN or len(scale) == 1:
        return Metric.diagonal(scale)
    directions = _principal_directions(x[~held_out], gradients[~held_out])
    stretch = _balance(
        x[held_out] @ directions.T, gradients[held_out] @ directions.T, np.ones(len(directions))
    )
    strength = np.abs(np.log(stretch))
    best = np.argsort(-strength)[: max(10, _MAX_ENTRIES // len(scale))]
    best = best[strength[best] > np.log(_LEAST_STRETCH)]
    return Metric(scale, np.ascontiguousarray(directions[best]), stretch[best])


def probe_scales(density: Function, centre: Floats, rng: np.random.Generator) -> Metric:
    """A diagonal metric from the gradients at random points round a centre, whatever the units."""
    scale = np.full(len(centre), 1e-3)
    for iteration in range(12):
        points = probe(density, centre, Metric.diagonal(scale), 8, rng)
        factor = _balance(points[:, 0], points[:, 1], scale * (10 if len(points) else 0.01)) / scale
        scale = scale * factor.clip(0.01, 30) ** (1 if iteration < 6 else 0.5)
        if np.abs(np.log(factor)).max() < 0.7:
            break
    return Metric.diagonal(scale)


def probe(density: Function, centre: Floats, metric: Metric, count: int, rng: np.random.Generator) -> Floats:
    """Points for `fit_metric`, extrapolated from half a standard deviation away from the centre."""
    points, at_centre = np.empty((count, 2, len(centre))), density(centre)[1]
    points[:, 0] = metric.colour(rng.choice([-1.0, 1.0], (count, len(centre))))
    for point in points:
        value, gradient = density(centre + point[0] / 2)
        point[1] = 2 * (gradient - at_centre) if np.isfinite(value) else np.nan
    return points[np.isfinite(points).all(axis=(1, 2))]


def _balance(x: Floats, gradients: Floats, fallback: Floats) -> Floats:
    """For each column, the unit in which positions and gradients have the same spread."""
    with np.errstate(all="ignore"):
        scale = (np.einsum("ij,ij->j", x, x) / np.einsum("ij,ij->j", gradients, gradients)) ** 0.25
    return np.where(np.isfinite(scale) & (scale > 0), scale, fallback)


def _principal_directions(x: Floats, gradients: Floats) -> Floats:
    """Eigenvectors, as rows, of the S that solves S cov(gradients) S = cov(x)."""
    count, size = x.shape
    basis = None
    if 2 * count < size:
        basis = np.linalg.qr(np.concatenate((x, gradients)).T)[0]
        x, gradients = x @ basis, gradients @ basis
    ridge = 0.05 * min(1, size / count) * np.eye(x.shape[1])
    of_x, of_gradients = x.T @ x / count, gradients.T @ gradients / count
    values, vectors = np.linalg.eigh(of_gradients + ridge)
    roots = np.sqrt(values.clip(ridge[0, 0]))
    factor = vectors * roots
    inner_values, inner_vectors = np.linalg.eigh(factor.T @ (of_x + ridge) @ factor)
    half = (vectors / roots) @ inner_vectors * inner_values.clip(0) ** 0.25
    directions = np.linalg.eigh(half @ half.T)[1].T
    return directions if basis is None else directions @ basis.T
