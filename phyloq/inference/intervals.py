"""95% intervals for the numbers that a maximum-likelihood fit reports."""

import math
from collections.abc import Callable, Collection

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.inference.curvature import MAX_PROFILES_FOR_LAPLACE, Bounds, Curvature, Surface
from phyloq.inference.profile import push
from phyloq.inference.region import region_intervals
from phyloq.models.branches import FixedBranches
from phyloq.models.confidence import DROP, QUANTILE
from phyloq.models.landscape import Rugged
from phyloq.models.model import Model

_TOLERANCE = 2e-3
_LINEAR = 4.0
"""The standard errors beyond which a profile is pushed in logarithms."""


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
    rugged = [each for each in model.components if isinstance(each, Rugged) and each.margin]
    is_held = all(each.fixed or not each.transform.size for each in model.provider.parameters)
    left_to_regions = {name for component in rugged if is_held for name in component.gauges()}
    rest, tree = [name for name in names if name not in left_to_regions], model.fitted_tree(values)
    with np.errstate(all="ignore"):
        result = _round_one_peak(model, values, rest, profile, done) if rest else {}
        for component in rugged:
            alone = Model(FixedBranches(tree), [component if is_held else component.rebind(tree)])
            own = {each.name: values[each.name] for each in component.parameters}
            result |= region_intervals(alone, own, names, profile, result, done if is_held else lambda: None)
    return result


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
    surface, number = curvature.surface, curvature.number(index)
    normal = np.nan_to_num(curvature.whiten(curvature.jacobian(surface.peak, [index])[0]))
    normal /= np.abs(normal).max()
    normal /= np.linalg.norm(normal)

    def change(step: float) -> float:
        return float(surface.numbers(curvature.point(step * normal))[index] - estimate)

    near, far = ((change(step) - change(-step)) / step for step in (1e-3, 1e-2))
    if not 0.5 * far < near < 2 * far:  # It changes wildly within a standard error, as near a pole.
        return Bounds(None, None, False)
    unit = max(near / 2, np.fmin(abs(change(1.0)), abs(change(-1.0))))

    def end(sign: int) -> tuple[float, bool]:
        def score(x: Floats) -> tuple[float, Floats]:
            value, gradient = number(x)
            distance = sign * (value - estimate) / (_LINEAR * unit)
            return _LINEAR * math.asinh(distance), sign * gradient / (unit * math.hypot(1, distance))

        z = sign * QUANTILE * normal
        while not surface(curvature.point(z))[0] > curvature.top - 2 * DROP:
            z /= 2
        z, _, is_held = push(curvature, curvature.top - DROP, score, z, 1 / QUANTILE, _TOLERANCE)
        value, gradient = number(x := curvature.point(z))
        return value, is_held and not _is_blocked(surface, x, gradient / (value - estimate))

    ends = [end(-1), end(1)]
    size = max(abs(estimate), unit, *(abs(value) for value, closed in ends if closed))

    def bound(value: float, closed: bool) -> float | None:
        if closed:
            return value
        return 0.0 if abs(value) <= 1e-3 * size else 1.0 if abs(value - 1) < 1e-3 else None

    return Bounds(bound(*ends[0]), bound(*ends[1]), ends[0][1] or ends[1][1])


def _is_blocked(surface: Surface, x: Floats, slope: Floats) -> bool:
    """Whether the likelihood has only fallen because its ridge ran into a distant bound of the optimiser's.

    `slope` is the gradient of the number, over its distance from the estimate.
    """
    at_bound = (np.abs(x - surface.peak) > 3) & ((x < surface.lower + 0.1) | (x > surface.upper - 0.1))
    matters = (np.abs(slope * x) > 0.1) | (np.abs(surface(x)[1]) * surface.units > 0.1)
    return bool((at_bound & matters).any())
