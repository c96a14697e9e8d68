"""The forms that a drift may take: their parameters, and the matrix that those give.

Parameters are in the user's units. `factors` and `pull_back` face the likelihood, so their matrices are for
standardised traits and a height of 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.settings import Prior
from phyloq.kernels.continuous.rotations import pull_back_angles, pull_back_blocks, rotate, stable_blocks
from phyloq.models.continuous.names import ANGLES, BASIS, ENTRIES, PULL, SPIN, TILT
from phyloq.models.continuous.scales import Diffusion, Scales
from phyloq.models.parameters import Parameter
from phyloq.models.transforms import Interval, Positive, Real, Transform

Jump = Callable[[Values], tuple[Values, float]]
"""Gives new values for the drift, and the log of all the acceptance ratio but the likelihood's part."""
_EIGHTH_TURN = np.array([[1.0, 1.0], [-1.0, 1.0]]) / np.sqrt(2)


class _Pulls(Positive):
    def __init__(self, size: int, scales: Scales) -> None:
        super().__init__(size)
        self._scales = scales

    def for_optimiser(self) -> Transform:
        return _SquaredSinh(self.size, self._scales)


class _SquaredSinh(Transform):
    """Like a logarithm for strong pull, and like a square root near 0, which it can therefore reach."""

    def __init__(self, size: int, scales: Scales) -> None:
        self.size, self._height, (self._least, most) = size, scales.height, scales.pull_range
        self.upper = np.arcsinh(np.sqrt(most * self._height))
        self.lower = -self.upper

    def value(self, x: Floats) -> Floats:
        return np.sinh(x) ** 2 / self._height + self._least

    def coordinates(self, value: Floats) -> Floats:
        return np.arcsinh(np.sqrt((value - self._least).clip(0) * self._height))

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return gradient * np.sinh(2 * x) / self._height

    def release(self, x: Floats, gradient: Floats) -> Floats | None:
        stuck = (np.abs(x) < 0.02) & (gradient > 0.05 * self._height)
        return np.where(stuck, 0.1, x) if stuck.any() else None


class _Tilts(Interval):
    def __init__(self, size: int) -> None:
        super().__init__(size, -np.pi / 4, np.pi / 4)

    def for_optimiser(self) -> Transform:
        return _Sines(self.size)


class _Sines(Transform):
    """Reaches a tilt of 45 degrees, where one eigenvalue may be 0, at a finite coordinate."""

    _MOST = np.pi / 4 - 1e-10

    def __init__(self, size: int) -> None:
        self.size = size

    def value(self, x: Floats) -> Floats:
        return self._MOST * np.sin(x)

    def coordinates(self, value: Floats) -> Floats:
        return np.arcsin((value / self._MOST).clip(-1, 1))

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return gradient * self._MOST * np.cos(x)


class Drift(ABC):
    """The first parameter is the one that takes the spec's prior."""

    parameters: list[Parameter]
    can_oscillate = True

    def __init__(self, scales: Scales, frame: Floats) -> None:
        """`frame` maps the traits in which the form holds to the standardised ones."""
        self.scales, self.frame, self.size = scales, frame, len(frame)
        self._inverse = np.linalg.inv(frame)

    @abstractmethod
    def factors(self, values: Values) -> tuple[Floats | None, Floats]:
        """A basis and blocks, or None and a dense matrix."""

    @abstractmethod
    def pull_back(self, values: Values, basis: Any, for_basis: Any, for_drift: Floats) -> Values:
        """The parameters' gradients, from those for the two `factors`."""

    @abstractmethod
    def nearest(self, drift: Floats) -> Values:
        """Values that give this standardised drift if the form has it, and otherwise one like it."""

    def matrix(self, values: Values) -> Floats:
        basis, drift = self.factors(values)
        return drift if basis is None else basis @ drift @ np.linalg.inv(basis)

    def pull_back_matrix(self, values: Values, gradient: Floats) -> Values:
        """The parameters' gradients, from that for `matrix`."""
        basis, drift = self.factors(values)
        if basis is None:
            return self.pull_back(values, None, None, gradient)
        inverse = np.linalg.inv(basis).T
        for_drift = basis.T @ gradient @ inverse
        return self.pull_back(values, basis, inverse @ (for_drift @ drift.T - drift.T @ for_drift), for_drift)

    def jumps(self, values: Values, diffusion: Floats, rng: np.random.Generator) -> list[Jump]:
        """Metropolis proposals, to be tried in turn."""
        return []

    def start_at(self, drift: Floats, given: bool) -> None:
        values = self.nearest(drift)
        self.parameters = [replace(part, value=values[part.name], given=given) for part in self.parameters]

    def _hidden(self, name: str, transform: Transform, prior: Prior | None, per_tip: float) -> Parameter:
        labels = tuple(str(index + 1) for index in range(transform.size))
        information = per_tip * self.scales.num_tips
        return Parameter(
            name, transform, np.zeros(transform.size), prior, labels, information, reported=False
        )

    def _pulls(self, count: int) -> Parameter:
        prior = Prior("lognormal", {"log_mean": -np.log(self.scales.height), "log_sd": 1.5})
        return self._hidden(PULL, _Pulls(count, self.scales), prior, 0.3)

    def _clipped(self, pull: Floats) -> Floats:
        return (pull / self.scales.height).clip(*self.scales.pull_range)


class NoDrift(Drift):
    def __init__(self, scales: Scales, frame: Floats) -> None:
        super().__init__(scales, frame)
        self.parameters, self._zero = [], np.zeros(frame.shape)

    def factors(self, values: Values) -> tuple[None, Floats]:
        return None, self._zero

    def pull_back(self, values: Values, basis: Any, for_basis: Any, for_drift: Floats) -> Values:
        return {}

    def nearest(self, drift: Floats) -> Values:
        return {}


class Entries(Drift):
    """Any matrix, stable or not. Unlike blocks, it lets any two real eigenvalues meet and turn complex."""

    def __init__(self, scales: Scales, frame: Floats) -> None:
        super().__init__(scales, frame)
        self.parameters = [self._hidden(ENTRIES, Real(self.size**2), None, 0.05)]

    def factors(self, values: Values) -> tuple[None, Floats]:
        return None, self.frame @ values[ENTRIES].reshape(self.frame.shape) @ self._inverse

    def pull_back(self, values: Values, basis: Any, for_basis: Any, for_drift: Floats) -> Values:
        return {ENTRIES: (self.frame.T @ for_drift @ self._inverse.T).ravel()}

    def nearest(self, drift: Floats) -> Values:
        return {ENTRIES: (self._inverse @ drift @ self.frame).ravel()}


class Diagonal(Drift):
    can_oscillate = False

    def __init__(self, scales: Scales, frame: Floats) -> None:
        super().__init__(scales, frame)
        self.parameters = [self._pulls(self.size)]

    def factors(self, values: Values) -> tuple[None, Floats]:
        return None, np.diag(-self.scales.height * values[PULL])

    def pull_back(self, values: Values, basis: Any, for_basis: Any, for_drift: Floats) -> Values:
        return {PULL: -self.scales.height * for_drift.diagonal()}

    def nearest(self, drift: Floats) -> Values:
        return {PULL: self._clipped(np.abs(drift.diagonal()))}


class Symmetric(Drift):
    """Minus a positive definite matrix."""

    can_oscillate = False

    def __init__(self, scales: Scales, frame: Floats) -> None:
        super().__init__(scales, frame)
        prior = Prior("lkj", {"concentration": 1.0, "shape": 0.5, "rate": 0.1 * scales.height})
        labels = tuple(f"{i + 1},{j + 1}" for i, j in np.ndindex(frame.shape))
        transform, information = Diffusion(np.eye(self.size) / np.sqrt(scales.height)), 0.2 * scales.num_tips
        self.parameters = [
            Parameter(PULL, transform, frame.ravel(), prior, labels, information, reported=False)
        ]

    def factors(self, values: Values) -> tuple[None, Floats]:
        return None, -self.scales.height * self.frame @ values[PULL].reshape(self.frame.shape) @ self._inverse

    def pull_back(self, values: Values, basis: Any, for_basis: Any, for_drift: Floats) -> Values:
        gradient = -self.scales.height * self.frame.T @ for_drift @ self._inverse.T
        return {PULL: 0.5 * (gradient + gradient.T).ravel()}

    def nearest(self, drift: Floats) -> Values:
        drift = self._inverse @ drift @ self.frame
        pulls, axes = np.linalg.eigh(-0.5 * (drift + drift.T))
        return {PULL: (axes * self._clipped(np.abs(pulls)) @ axes.T).ravel()}


class _Blocks(Drift):
    """H-SSBP: R B R^-1, where each 2 x 2 block of B has a pull -rho, a tilt phi and a spin w."""

    def __init__(self, scales: Scales, frame: Floats) -> None:
        super().__init__(scales, frame)
        pairs, flat = self.size // 2, Prior("uniform", {"lower": -np.pi / 4, "upper": np.pi / 4})
        spin_prior = Prior("student_t", {"degrees": 4.0, "location": 0.0, "scale": 1.0})
        self.parameters = [
            self._pulls(self.size - pairs),
            self._hidden(TILT, _Tilts(pairs), flat, 0.1),
            self._hidden(SPIN, Real(pairs), spin_prior, 0.05),
        ]

    def _blocks(self, values: Values) -> Floats:
        return stable_blocks(values[PULL], values[TILT], values[SPIN], self.scales.height)

    def _pull_back_blocks(self, values: Values, gradient: Floats) -> Values:
        for_pull, for_tilt, for_spin = pull_back_blocks(
            values[PULL], values[TILT], self.scales.height, gradient
        )
        return {PULL: for_pull, TILT: for_tilt, SPIN: for_spin}

    def _from_axes(self, axes: Floats, pulls: Floats, spins: Floats) -> tuple[Values, Floats]:
        """Restate blocks [[-p, w], [-w, -q]] in the basis `axes`, by turning each pair of axes 45 degrees."""
        pairs, basis = len(spins), axes.copy()
        first, second = pulls[0 : 2 * pairs : 2], pulls[1 : 2 * pairs : 2]
        for i in range(0, 2 * pairs, 2):
            basis[:, i : i + 2] = axes[:, i : i + 2] @ _EIGHTH_TURN
        radii = np.append(np.hypot(first, second) / np.sqrt(2), pulls[2 * pairs :])
        return {
            PULL: self._clipped(radii),
            TILT: np.arctan2(first - second, first + second),
            SPIN: spins,
        }, basis


class Orthogonal(_Blocks):
    """R is a product of Givens rotations of the traits' principal axes.

    Starting from those axes, rather than the traits' own, frees the prior from the order of the columns, and
    straightens the narrow ridges that strongly correlated traits give the posterior.
    """

    def __init__(self, scales: Scales, frame: Floats) -> None:
        inverse = np.linalg.inv(frame)
        axes = np.linalg.eigh(inverse @ scales.rates @ inverse.T)[1][:, ::-1]
        axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])
        super().__init__(scales, frame @ axes)
        widths = np.array([0.6 if i // 2 == j // 2 else 0.2 for i, j in combinations(range(self.size), 2)])
        prior = Prior("student_t", {"degrees": 6.0, "location": 0.0, "scale": widths})
        self.parameters.append(self._hidden(ANGLES, Real(len(widths)), prior, 0.5))

    def factors(self, values: Values) -> tuple[Floats, Floats]:
        return rotate(self.frame, values[ANGLES]), self._blocks(values)

    def pull_back(self, values: Values, basis: Any, for_basis: Any, for_drift: Floats) -> Values:
        gradients = self._pull_back_blocks(values, for_drift)
        gradients[ANGLES] = pull_back_angles(basis, values[ANGLES], for_basis)
        return gradients

    def jumps(self, values: Values, diffusion: Floats, rng: np.random.Generator) -> list[Jump]:
        """Reverse one block's spin, whose prior is symmetric."""
        signs = np.ones(self.size // 2)
        signs[rng.integers(len(signs))] = -1
        return [lambda values: ({SPIN: signs * values[SPIN]}, 0.0)]

    def nearest(self, drift: Floats) -> Values:
        """The symmetric part's eigenvectors span the blocks, and the skew part says which belong together."""
        drift = self._inverse @ drift @ self.frame
        pulls, axes = np.linalg.eigh(-0.5 * (drift + drift.T))
        skew, order = axes.T @ (drift - drift.T) @ axes / 2, list[int]()
        for pair in sorted(combinations(range(self.size), 2), key=lambda pair: -abs(skew[pair])):
            order += [] if set(pair) & set(order) else pair
        order += set(range(self.size)) - set(order)
        axes[:, order[0]] *= np.sign(np.linalg.det(axes[:, order]))
        skew = axes.T @ (drift - drift.T) @ axes / 2
        spins = skew[order[0:-1:2], order[1::2]]
        values, basis = self._from_axes(axes[:, order], np.abs(pulls[order]), spins)
        return values | {ANGLES: _givens_angles(basis)}


def _givens_angles(rotation: Floats) -> Floats:
    """The inverse of `rotate`."""
    rest, angles = rotation.copy(), []
    for i, j in combinations(range(len(rest)), 2):
        angles.append(np.arctan2(rest[j, i], rest[i, i]))
        cos, sin = np.cos(angles[-1]), np.sin(angles[-1])
        rest[[i, j]] = cos * rest[i] + sin * rest[j], cos * rest[j] - sin * rest[i]
    return np.array(angles)


class Sheared(_Blocks):
    """R is dense. That reaches almost every stable matrix, with redundancy that suits only an optimiser."""

    def __init__(self, scales: Scales, frame: Floats) -> None:
        super().__init__(scales, frame)
        self.parameters.append(self._hidden(BASIS, Real(self.size**2), None, 0.3))

    def factors(self, values: Values) -> tuple[Floats, Floats]:
        return self.frame @ values[BASIS].reshape(self.frame.shape), self._blocks(values)

    def pull_back(self, values: Values, basis: Any, for_basis: Any, for_drift: Floats) -> Values:
        gradients = self._pull_back_blocks(values, for_drift)
        gradients[BASIS] = (self.frame.T @ for_basis).ravel()
        return gradients

    def nearest(self, drift: Floats) -> Values:
        """From eigenvectors. A defective drift has too few of those, so it is nudged until it has enough."""
        drift = self._inverse @ drift @ self.frame
        nudge = np.abs(drift).max() * np.cos(np.arange(drift.size) ** 2).reshape(drift.shape)
        for share in 0.0, 1e-9, 1e-6, 1e-3:
            roots, vectors = np.linalg.eig(drift + share * nudge)
            if np.linalg.cond(vectors) < 1e5:
                break
        turning, real = np.flatnonzero(roots.imag > 0), np.flatnonzero(roots.imag == 0)
        real = real[np.argsort(roots.real[real])]
        planes = np.sqrt(2) * np.stack([vectors.real[:, turning], vectors.imag[:, turning]], axis=2)
        axes = np.hstack([planes.reshape(self.size, -1), vectors.real[:, real]])
        pulls = np.abs(roots.real[np.append(turning.repeat(2), real)])
        values, basis = self._from_axes(axes, pulls, np.append(roots.imag[turning], np.zeros(len(real) // 2)))
        return values | {BASIS: basis.ravel()}
