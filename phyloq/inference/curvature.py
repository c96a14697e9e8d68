"""The likelihood round its maximum, in coordinates that make it nearly a standard Gaussian.

The provider's unreported parameters, such as branch lengths, are a nuisance. Their Hessian is never formed:
conjugate gradients solve with it, each product costing one gradient of the likelihood.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.inference.lbfgs import Function
from phyloq.inference.metric import probe_scales
from phyloq.models.branches import LONGEST
from phyloq.models.coordinates import Coordinates
from phyloq.models.model import Model
from phyloq.models.parameters import Parameter
from phyloq.models.parts import Branches
from phyloq.models.transforms import Real, SoftRoots, SquareRoots

MAX_PROFILES_FOR_LAPLACE = 200
WIDEST = 1.5
"""A direction with a larger standard error, in log-like units, is too flat for a Gaussian to describe."""
_STEP = 1e-3


class Bounds(NamedTuple):
    lower: float | None
    upper: float | None
    """None where the data set no limit."""
    identified: bool = True
    """False if the data limit the number on neither side."""


class Surface:
    """The log-likelihood and the reported numbers as functions of coordinates, those of interest first.

    Those are the optimiser's, which suit the edges of a range. A redundant direction changes no number.
    """

    def __init__(self, model: Model, values: Values) -> None:
        nuisance = [_smooth_at_zero(each) for each in model.provider.parameters if not each.reported]
        names = {parameter.name for parameter in nuisance}
        interest = [
            replace(each, transform=each.transform.for_optimiser())
            for each in model.parameters
            if each.name not in names
        ]
        self.model, self.coordinates = model, Coordinates(interest + nuisance, values)
        self.num_interest, self.names = Coordinates(interest, values).size, list(model.summarise(values))
        self.lower, self.upper, self.units = np.ones((3, self.coordinates.size))
        self.peak = self.coordinates.vector(values)
        for _, transform, place in self.coordinates.blocks:
            self.lower[place] = np.minimum(transform.lower, self.peak[place])
            self.upper[place] = np.maximum(transform.upper, self.peak[place])
            if isinstance(transform, Real):
                self.units[place] = np.abs(self.peak[place]).clip(1)

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        values = self.coordinates.values(x)
        value, gradients = self.model.evaluate(values)
        return value, self.coordinates.pull_back(x, values, gradients if np.isfinite(value) else {})

    def numbers(self, x: Floats) -> Floats:
        try:
            return np.array([*self.model.summarise(self.coordinates.values(x)).values()], np.float64)
        except np.linalg.LinAlgError:  # A trial point may lie far from anything that the data allow.
            return np.full(len(self.names), np.nan)

    def slope(self, x: Floats, shift: Floats) -> Floats:
        """Each number's derivative along a small shift."""
        return (self.numbers(x + shift) - self.numbers(x - shift)) / 2

    def bend(self, shift: Floats) -> Floats:
        """The negated Hessian at the peak, times a small shift."""
        return (self(self.peak - shift)[1] - self(self.peak + shift)[1]) / 2

    def length_gradient(self, x: Floats) -> Floats:
        """The gradient of the tree's length."""
        values, provider = self.coordinates.values(x), self.model.provider
        ones, zeros = np.ones(provider.tree.num_nodes), np.zeros(provider.tree.num_nodes)
        gradients = provider.pull_back(values, provider.branches(values), Branches(zeros, ones))
        return self.coordinates.pull_back(x, values, gradients)


class Curvature:
    """A linear map from whitened coordinates z, whose first ones diagonalise the profiled Hessian."""

    def __init__(self, surface: Surface) -> None:
        self.surface, count, peak = surface, surface.num_interest, surface.peak
        self.steps = np.empty(len(peak))
        self.top, self._gradient = surface(peak)
        columns = np.array([self._column(index) for index in range(count)]).reshape(count, len(peak))
        self._scale = np.empty(0)
        if count < len(peak):

            def of_nuisance(x: Floats) -> tuple[float, Floats]:
                value, gradient = surface(np.append(peak[:count], x))
                return value, gradient[count:]

            scale = probe_scales(of_nuisance, peak[count:], np.random.default_rng(0)).scale
            self._scale = scale.clip(max=10 * np.median(scale))
        self.steps[count:] = _STEP * self._scale
        cross = columns[:, count:]
        regression = np.array([self.solve(row) for row in cross]).reshape(cross.shape)
        profiled = columns[:, :count] - cross @ regression.T
        units = np.minimum(surface.units[:count], 100 * self.steps[:count] / _STEP)
        precisions, axes = np.linalg.eigh((profiled + profiled.T) / 2 * np.outer(units, units))
        self.flat = precisions < WIDEST**-2
        """For each of the first whitened coordinates, whether its standard error was cut to WIDEST."""
        axes = (axes * units[:, None]).T * precisions.clip(WIDEST**-2)[:, None] ** -0.5
        self.axes = np.hstack((axes, -axes @ regression))
        """One standard error along each of them, with the nuisance at its best."""

    def _unbounded(self, z: Floats) -> Floats:
        count = len(self.axes)
        x = self.surface.peak + z[:count] @ self.axes
        x[count:] += self._scale * z[count:]
        return x

    def point(self, z: Floats) -> Floats:
        return np.minimum(np.maximum(self._unbounded(z), self.surface.lower), self.surface.upper)

    def whiten(self, gradient: Floats) -> Floats:
        return np.concatenate((self.axes @ gradient, self._scale * gradient[len(self.axes) :]))

    def whiten_at(self, z: Floats, gradient: Floats) -> Floats:
        """As `whiten`, with no slope along the coordinates that `point` holds at a bound."""
        x = self._unbounded(z)
        return self.whiten(gradient * ((self.surface.lower <= x) & (x <= self.surface.upper)))

    def solve(self, target: Floats, ridge: float = 1e-6) -> Floats:
        """The inverse of the nuisance's negated Hessian, times `target`.

        The ridge grows until it outweighs any convex direction, as two tiny branches side by side may have.
        """
        count, scale = self.surface.num_interest, self._scale
        residual, solution = scale * target, np.zeros(len(target))
        direction, first = residual.copy(), residual @ residual
        size = first
        for _ in range(500):
            if not size > 1e-8 * first:
                break
            step = _STEP / 10 / np.abs(direction).max()
            moved = self.surface.peak + np.append(np.zeros(count), step * scale * direction)
            product = scale * (self._gradient - self.surface(moved)[1])[count:] / step + ridge * direction
            bend = direction @ product / (direction @ direction)
            if bend < ridge / 2:
                return self.solve(target, 10 * (ridge - bend))
            length = size / (direction @ product)
            solution += length * direction
            residual -= length * product
            previous, size = size, residual @ residual
            direction = residual + size / previous * direction
        return scale * solution

    def jacobian(self, x: Floats, wanted: list[int]) -> Floats:
        """The gradients of the wanted numbers, as rows."""
        surface, count = self.surface, len(self.axes)
        result, differenced = np.zeros((len(wanted), len(x))), count
        if count < len(x):
            shift = (
                self.steps * np.random.default_rng(0).uniform(0.5, 1, len(x)) * (np.arange(len(x)) >= count)
            )
            slopes, of_length = surface.slope(x, shift)[wanted], surface.length_gradient(x)
            like_length = np.isclose(slopes, of_length @ shift, rtol=1e-5, atol=0)
            result[like_length, count:] = of_length[count:]
            if (np.isfinite(slopes) & (slopes != 0) & ~like_length).any():
                differenced = len(x)
        for index in range(differenced):
            shift = np.zeros(len(x))
            shift[index] = self.steps[index]
            result[:, index] = surface.slope(x, shift)[wanted] / self.steps[index]
        return result

    def number(self, index: int) -> Function:
        """One number with its gradient, by forward differences along only the coordinates that move it."""
        surface, count = self.surface, len(self.axes)
        probe = surface.peak + 100 * self.steps * np.random.default_rng(0).uniform(0.5, 1, len(self.steps))
        slopes = self.jacobian(probe, [index])[0]
        is_length = slopes[count:].any() and np.array_equal(
            slopes[count:], surface.length_gradient(probe)[count:]
        )
        moving = np.flatnonzero(slopes[: count if is_length else None]).tolist()

        def number(x: Floats) -> tuple[float, Floats]:
            value = float(surface.numbers(x)[index])
            gradient = surface.length_gradient(x) if is_length else np.zeros(len(x))
            for place in moving:
                moved, step = x.copy(), self.steps[place] / 100
                moved[place] += step
                gradient[place] = (surface.numbers(moved)[index] - value) / step
            return value, gradient

        return number

    def _column(self, index: int) -> Floats:
        """One column of the negated Hessian, by a step that suits that coordinate's standard error."""
        shift, step = np.zeros(len(self.steps)), _STEP * self.surface.units[index]
        for _ in range(6):
            shift[index] = step
            column = np.nan_to_num(self.surface.bend(shift) / step, posinf=1e200, neginf=-1e200)
            previous, step = step, min(step, _STEP * abs(column[index]) ** -0.5)
            if step > previous / 100:
                break
        self.steps[index] = step
        return column


def _smooth_at_zero(parameter: Parameter) -> Parameter:
    """In square roots, a branch whose best length is zero is at an ordinary maximum."""
    transform = parameter.transform.for_sampler()
    if isinstance(transform, SoftRoots):
        return replace(parameter, transform=SquareRoots(transform.size, 0.25 / transform.num_sites, LONGEST))
    return parameter
