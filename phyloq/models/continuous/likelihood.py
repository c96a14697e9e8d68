"""The Gaussian likelihood on one tree, for standardised traits and a tree of height 1."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.tree import Tree
from phyloq.kernels.continuous.blocks import is_damped, solve_lyapunov
from phyloq.kernels.continuous.gaussian import Process, allocate, draw, sweep_down, sweep_up
from phyloq.models.continuous.regimes import Painting
from phyloq.models.continuous.schedule import make_schedule

FLAT = 1e12
"""The variance of a root that is integrated out. The log-likelihood is off by about its reciprocal."""
_NO_MOMENTS = np.empty((0, 0, 0))


class Dynamics(NamedTuple):
    """The process, or the gradients for it. The drift is basis @ drift @ basis^-1."""

    basis: Floats | None
    """None unless `drift` is in blocks."""
    drift: Floats
    diffusion: Floats
    optima: Floats
    """A row for each regime, and last the root's mean."""
    errors: Floats
    """Variances."""


def with_margin(drift: Floats) -> Floats:
    """The drift, shifted just enough to stay stable under rounding if it lies at the edge of stability."""
    shortfall = np.linalg.eigvals(drift).real.max() + 1e-11 * np.abs(drift).max() + 1e-100
    return drift - shortfall * np.eye(len(drift)) if shortfall > 0 else drift


def stationary_covariance(drift: Floats, diffusion: Floats) -> Floats:
    """C with S C + C S' + diffusion = 0."""
    size = len(drift)
    if size > 10:
        from scipy.linalg import solve_continuous_lyapunov

        result = solve_continuous_lyapunov(drift, -diffusion)
    else:  # Quicker than SciPy, and than importing it.
        half = drift[:, None, :, None] * np.eye(size)[:, None, :]
        operator = (half + half.transpose(1, 0, 3, 2)).reshape(size**2, -1)
        result = np.linalg.solve(operator, -diffusion.ravel()).reshape(size, size)
    return 0.5 * (result + result.T)


class Likelihood:
    """`root` is stationary, conjugate or integrated; anything else is a point. Lengths are the tree's."""

    least_damping = 1e-3
    """Below this, a drift in blocks takes the slower series, in which nothing cancels."""

    def __init__(
        self, tree: Tree, values: Floats, known: Floats, painting: Painting | None, root: str, height: float
    ) -> None:
        self.values, self.known = np.ascontiguousarray(values), np.ascontiguousarray(known)
        self.height, self.size = height, values.shape[1]
        self.schedule, self.sources = make_schedule(tree, painting, height)
        self._identity, self._buffers = np.eye(self.size), allocate(self.size, len(self.schedule.nodes))
        self._set_root(root)

    def with_root(self, root: str) -> "Likelihood":
        other = copy.copy(self)
        other._set_root(root)
        return other

    def _set_root(self, root: str) -> None:
        self.root = root
        self._constant = -0.5 * math.log(2 * math.pi) * int(np.count_nonzero(~np.isnan(self.values)))
        self._root_covariance = self._identity * (FLAT if root == "integrated" else 0.0)
        if root == "integrated":
            self._constant += 0.5 * self.size * math.log(2 * math.pi * FLAT)

    def _process(
        self, dynamics: Dynamics, lengths: Floats, in_blocks: bool, inverse: Floats | None
    ) -> Process:
        basis, drift, noise, optima, errors = dynamics
        if inverse is not None:
            noise, optima = inverse @ noise @ inverse.T, optima @ inverse.T
        covariance = noise / self.height if self.root == "conjugate" else self._root_covariance
        if in_blocks:
            noise = solve_lyapunov(drift, -noise)
        if self.root == "stationary":
            covariance = -noise if in_blocks else stationary_covariance(drift, noise)
        basis = self._identity if basis is None else basis
        return Process(drift, noise, basis, optima, covariance, errors, lengths)

    def _sweep(self, process: Process, in_blocks: bool, moments: Floats | None) -> tuple[float, Process]:
        """Upwards, and unless `moments` is None back down."""
        buffers = self._buffers
        value, terms, norm = sweep_up(self.schedule, self.values, self.known, process, in_blocks, *buffers)
        if not math.isfinite(value):
            return -math.inf, process
        if moments is not None:
            process = sweep_down(
                self.schedule, self.values, process, in_blocks, terms, norm, *buffers, moments
            )
        return value + self._constant, process

    def evaluate(
        self, dynamics: Dynamics, lengths: Floats, gradients: bool = True
    ) -> tuple[float, Dynamics, Floats]:
        """The log-likelihood and, if asked for and if it is finite, the gradients for both arguments."""
        basis, drift, diffusion, optima, _ = dynamics
        in_blocks = basis is not None and is_damped(drift, self.least_damping)
        try:
            inverse: Any = None if basis is None else np.linalg.inv(basis)
            process = self._process(dynamics, lengths, in_blocks, inverse)
            value, gradient = self._sweep(process, in_blocks, _NO_MOMENTS if gradients else None)
        except np.linalg.LinAlgError:
            value = -math.inf
        if not gradients or value == -math.inf:
            return value, dynamics, lengths
        for_drift, for_noise, for_basis, for_optima, for_root, for_errors, for_lengths = gradient
        if in_blocks:
            for_noise = solve_lyapunov(drift.T.copy(), for_root * (self.root == "stationary") - for_noise)
            for_drift -= 2 * for_noise @ process.noise
        elif self.root == "stationary":
            adjoint = stationary_covariance(drift.T, for_root)
            for_noise += adjoint
            for_drift += 2 * adjoint @ process.root_covariance
        if self.root == "conjugate":
            for_noise += for_root / self.height
        if inverse is not None:
            for_noise, for_optima = inverse.T @ for_noise @ inverse, for_optima @ inverse
            for_basis -= (2 * for_noise @ diffusion + for_optima.T @ optima) @ inverse.T
        return value, Dynamics(for_basis, for_drift, for_noise, for_optima, for_errors), for_lengths

    def reconstruct(self, dynamics: Dynamics, lengths: Floats, free_root: bool) -> tuple[Floats, Floats]:
        """Each node's mean and variances given the data, for a dense drift. A `free_root` has no prior."""
        process = self._process(dynamics, lengths, False, None)
        if free_root:  # Wider than this, and rounding would spoil the root's own variance.
            process = process._replace(root_covariance=1e7 * self._identity)
        moments = np.zeros((len(self.values) + len(self.schedule.nodes), self.size + 1, self.size))
        self._sweep(process, False, moments)
        return moments[self.sources, 0], moments[:, 1:].diagonal(0, 1, 2)[self.sources].clip(0)

    def draw(self, dynamics: Dynamics, lengths: Floats, rng: np.random.Generator) -> Floats:
        """Each node's value, for a dense drift. An integrated root starts at its mean."""
        process = self._process(dynamics, lengths, False, None)
        if self.root == "integrated":
            process = process._replace(root_covariance=0 * self._identity)
        states = rng.standard_normal((len(self.values) + len(self.schedule.nodes), self.size))
        states[-1] = 0.0
        draw(self.schedule, process, self._buffers[0], states)
        return states[self.sources]
