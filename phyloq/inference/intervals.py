"""95% intervals for the numbers that a maximum-likelihood fit reports."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.inference.curvature import MAX_PROFILES_FOR_LAPLACE, QUANTILE, Bounds, Curvature, Surface
from phyloq.inference.lbfgs import climb
from phyloq.inference.region import region_intervals
from phyloq.models.branches import FixedBranches
from phyloq.models.landscape import Rugged
from phyloq.models.model import Model

_TOLERANCE = 2e-3
_MOST_FALL = 8.0


def intervals(
    model: Model,
    values: Values,
    names: Collection[str],
    profile: bool,
    done: Callable[[], None] = lambda: None,
) -> dict[str, Bounds]:
    """Laplace or profile intervals at the maximum `values`, for the named numbers that are not fixed.

    The numbers of a component that may have several peaks get room for those too, on the fitted tree.
    """
    wide, tree = dict[str, Bounds](), model.fitted_tree(values)
    is_held = all(each.fixed or not each.transform.size for each in model.provider.parameters)
    with np.errstate(all="ignore"):
        for component in model.components:
            if isinstance(component, Rugged) and component.margin:
                alone = Model(FixedBranches(tree), [component if is_held else component.rebind(tree)])
                own = alone.values | {each.name: values[each.name] for each in component.parameters}
                wide |= region_intervals(alone, own, names, profile, done if is_held else lambda: None)
        rest = [name for name in names if not (is_held and name in wide)]
        result = _round_one_peak(model, values, rest, profile, done) if rest else {}
    return result | {name: bounds.joined(result.get(name, bounds)) for name, bounds in wide.items()}


def _round_one_peak(
    model: Model, values: Values, names: Collection[str], profile: bool, done: Callable[[], None]
) -> dict[str, Bounds]:
    """A Laplace interval is symmetric in the coordinates, so it keeps within the number's range.

    Where the likelihood is too flat for one, as at the edge of that range, the profile takes its place.
    """
    surface = Surface(model, values)
    curvature, estimates = Curvature(surface), surface.numbers(surface.peak)
    wanted = [index for index, name in enumerate(surface.names) if name in names]
    result, awkward = {}, []
    for index, gradient in zip(wanted, curvature.jacobian(surface.peak, wanted), strict=True):
        if not gradient.any() or not np.isfinite(gradient).all() or not np.isfinite(estimates[index]):
            continue
        if not profile and (bounds := _laplace(curvature, index, estimates[index], gradient)):
            result[surface.names[index]] = bounds
            done()
        else:
            awkward.append(index)
    affordable = profile or len(awkward) <= MAX_PROFILES_FOR_LAPLACE
    for index in awkward:
        bounds = _profile(curvature, index, estimates[index]) if affordable else Bounds(None, None, False)
        result[surface.names[index]] = bounds
        done()
    return result


def _laplace(curvature: Curvature, index: int, estimate: float, gradient: Floats) -> Bounds | None:
    surface, count = curvature.surface, len(curvature.axes)
    loadings = curvature.axes @ gradient
    shift = loadings @ curvature.axes
    shift[count:] += curvature.solve(gradient[count:])
    variance = shift @ gradient
    if not np.sum(loadings[curvature.flat] ** 2) < 0.01 * variance:
        return None
    shift *= QUANTILE / math.sqrt(variance)
    if np.abs(shift[count:] / curvature.steps[count:]).max(initial=0) > 1e5:
        return None
    lower, upper = (float(surface.numbers(surface.peak + sign * shift)[index]) for sign in (-1, 1))
    reach = np.array([estimate - lower, upper - estimate]) / (QUANTILE * math.sqrt(variance))
    return Bounds(lower, upper) if reach.min() > 0.1 and reach.max() < 100 else None


def _profile(curvature: Curvature, index: int, estimate: float) -> Bounds:
    profile = _Profile(curvature, index)
    if not profile.is_smooth():
        return Bounds(None, None, False)
    ends = [profile.end(-1.0), profile.end(1.0)]
    size = max(abs(estimate), *(abs(value) for value, closed in ends if closed), 1e-300)

    def bound(value: float, closed: bool) -> float | None:
        if closed:
            return value
        return 0.0 if abs(value) <= 1e-3 * size else 1.0 if abs(value - 1) < 1e-3 else None

    return Bounds(bound(*ends[0]), bound(*ends[1]), ends[0][1] or ends[1][1])


class _Station(NamedTuple):
    z: Floats
    root: float
    """The square root of twice the fall in log-likelihood."""
    number: float


class _Profile:
    """Follows the ridge on which the likelihood is highest for each value of one number."""

    def __init__(self, curvature: Curvature, index: int) -> None:
        self._curvature, self._surface, self._index = curvature, curvature.surface, index
        self._point = curvature.point_in_range
        self._top = self._surface(self._surface.peak)[0]

    def is_smooth(self) -> bool:
        """False where the number changes wildly within a fraction of a standard error, as near a pole."""
        normal = self._normal(np.zeros(len(self._surface.peak)))
        near, far = (
            (self._number(step * normal) - self._number(-step * normal)) / step for step in (1e-3, 1e-2)
        )
        return 0.5 * far < near < 2 * far

    def end(self, sign: float) -> tuple[float, bool]:
        """The number's furthest value on one side, and whether it is the likelihood that stops it there."""
        origin = np.zeros(len(self._surface.peak))
        inner = start = _Station(origin, 0.0, self._number(origin))
        step = QUANTILE
        for _ in range(60):
            trial, step = self._advance(inner, sign, step)
            if trial is None:
                break
            outer = self._settle(trial)
            if outer.root > QUANTILE - _TOLERANCE:
                z = self._close_in(inner, outer)
                return self._number(z), not self._blocked(z, start.number)
            if abs(outer.number - inner.number) < 1e-6 * abs(outer.number - start.number):
                break
            rise = (outer.root - inner.root) / step
            inner, step = outer, min(2 * step, 1.2 * (QUANTILE - outer.root) / rise if rise > 0 else np.inf)
        return inner.number, False

    def _advance(self, inner: _Station, sign: float, step: float) -> tuple[Floats | None, float]:
        """Shorten a step until it takes the number further, and keeps near enough to the ridge to find it."""
        direction, floor = sign * self._normal(inner.z), self._top - inner.root**2 / 2 - _MOST_FALL
        for _ in range(20):
            z = inner.z + step * direction
            if (
                0 < sign * (self._number(z) - inner.number) < np.inf
                and self._surface(self._point(z))[0] > floor
            ):
                return z, step
            step /= 2
        return None, step

    def _close_in(self, inner: _Station, outer: _Station) -> Floats:
        for iteration in range(60):
            share = (QUANTILE - inner.root) / (outer.root - inner.root)
            if min(QUANTILE - inner.root, outer.root - QUANTILE) < _TOLERANCE:
                break
            if iteration % 3 == 2:
                share = 0.5
            middle = self._settle(inner.z + share * (outer.z - inner.z))
            inner, outer = (middle, outer) if middle.root < QUANTILE else (inner, middle)
        return inner.z + share * (outer.z - inner.z)

    def _blocked(self, z: Floats, estimate: float) -> bool:
        """Whether the ridge has only fallen because it ran into a distant bound of the optimiser's."""
        surface, x = self._surface, self._point(z)
        at_bound = (np.abs(x - surface.peak) > 3) & ((x < surface.lower + 0.1) | (x > surface.upper - 0.1))
        if not at_bound.any():
            return False
        sways = np.abs(self._curvature.jacobian(x, [self._index])[0] * x) > 0.1 * abs(
            self._number(z) - estimate
        )
        return bool((at_bound & (sways | (np.abs(surface(x)[1]) * surface.units > 0.1))).any())

    def _number(self, z: Floats) -> float:
        return float(self._surface.numbers(self._point(z))[self._index])

    def _normal(self, z: Floats) -> Floats:
        """The unit vector in which the number rises fastest."""
        gradient = self._curvature.whiten(self._curvature.jacobian(self._point(z), [self._index])[0])
        gradient = np.nan_to_num(gradient / np.abs(gradient).max(), posinf=0, neginf=0)
        return gradient / max(1, np.linalg.norm(gradient))

    def _settle(self, z: Floats) -> _Station:
        """Climb along the number's contour: in the plane that touches it, and then back onto it."""
        curvature, surface, free = self._curvature, self._surface, np.full(len(z), np.inf)

        def across(z: Floats) -> tuple[float, Floats]:
            x = self._point(z)
            value, gradient = surface(x)
            gradient = curvature.whiten(np.where(x == curvature.point(z), gradient, 0))
            return value, gradient - normal * (normal @ gradient)

        number, value = self._number(z), surface(self._point(z))[0]
        for _ in range(20):
            normal, before = self._normal(z), value
            peak = climb(across, z, -free, free, np.ones(len(z)), 1e-4, max_iterations=100)
            move = peak.x - z
            for share in 0.5 ** np.arange(6):
                trial = self._restore(z + share * move, normal, number)
                if trial is not None and (trial_value := surface(self._point(trial))[0]) > value:
                    z, value = trial, trial_value
                    break
            exact = abs(peak.value - value) < _TOLERANCE and np.linalg.norm(move) < 0.2
            if exact or not value - before > _TOLERANCE / 4:
                break
        return _Station(z, math.sqrt(2 * max(self._top - value, 0)), number)

    def _restore(self, z: Floats, normal: Floats, number: float) -> Floats | None:
        """Move along the normal to where the number has this value, by the secant method."""
        previous, at_previous, offset = 0.0, self._number(z) - number, 1e-3
        for _ in range(12):
            at_offset = self._number(z + offset * normal) - number
            if at_offset == at_previous:
                return None if at_offset else z
            step = np.clip(at_offset * (offset - previous) / (at_previous - at_offset), -3, 3)
            previous, at_previous, offset = offset, at_offset, offset + step
            if abs(step) < 1e-5:
                return z + offset * normal
        return None
