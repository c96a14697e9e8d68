"""Intervals from a likelihood that may have several peaks: how far each number can go near any of them.

Which of many peaks is highest is partly chance, so the truth may lie much more than 1.92 below the maximum,
and yet within 1.92 of its own peak. The region therefore has the points that are within 1.92 of their peak,
and within the component's wider margin of the highest.
"""

import math
from collections.abc import Callable, Collection
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.inference.curvature import DROP, MAX_PROFILES_FOR_LAPLACE, Bounds, Curvature, Surface
from phyloq.inference.lbfgs import climb
from phyloq.inference.maximum import maximise
from phyloq.models.landscape import Gauge, Rival, Rugged
from phyloq.models.model import Model

_TOLERANCE = 0.02
"""In log units, which is 0.5% of an interval's reach."""
_MOST_PEAKS, _MOST_CLIMBS = 8, 3
"""Peaks to weigh as starts for each end of an interval, and those to climb from."""
_WALLS = (2.0, 4.0, 8.0, 8.0, 16.0, 16.0)


def region_intervals(
    model: Model, values: Values, names: Collection[str], profile: bool, done: Callable[[], None]
) -> dict[str, Bounds]:
    """For a model of one rugged component. Unless `profile`, a Laplace end stands where it proves right."""
    (component,) = model.components
    assert isinstance(component, Rugged)
    rivals = component.rivals(values, partial(maximise, seed=0), np.random.default_rng(0))
    region = _Region(model, [Rival(values), *rivals], component.margin, not profile)
    gauges = {name: gauge for name, gauge in component.gauges().items() if name in names}
    distinct = {gauge: name for name, gauge in gauges.items()}
    if not profile and len(distinct) > MAX_PROFILES_FOR_LAPLACE:
        awkward = [name for gauge, name in distinct.items() if not region.is_gaussian(gauge)]
        if len(awkward) > MAX_PROFILES_FOR_LAPLACE:
            region.extend(dict.fromkeys(awkward, -np.inf), dict.fromkeys(awkward, np.inf))
    for name, gauge in gauges.items():
        for sign in (-1, 1) if distinct[gauge] == name else ():
            region.push_from_peaks(name, gauge, sign)
        done()
    for (gauge, name), sign in product(distinct.items(), (-1, 1)):
        region.push_further(name, gauge, sign)
    return {name: region.bounds(distinct[gauge], gauge) for name, gauge in gauges.items()}


class _Peak:
    """A peak, and the part of the region that is round it."""

    def __init__(self, model: Model, values: Values, height: float, level: float) -> None:
        self.model, self.values, self.height, self.level = model, values, height, level
        self.radius = math.sqrt(2 * (height - level))

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature(Surface(self.model, self.values))

    def values_at(self, z: Floats) -> Values:
        return self.curvature.surface.coordinates.values(self.curvature.point_in_range(z))

    def slope(self, z: Floats, values: Values, gradients: Values) -> Floats:
        """Gradients for some of the values, as one for the whitened coordinates."""
        curvature = self.curvature
        x, zeros = curvature.point_in_range(z), {name: 0 * value for name, value in values.items()}
        gradient = curvature.surface.coordinates.pull_back(x, values, zeros | gradients)
        return curvature.whiten(np.where(x == curvature.point(z), gradient, 0))

    def ascent(self, gauge: Gauge) -> tuple[float, Floats]:
        """The score at the peak, and a vector towards higher ones whose length is its standard error."""
        origin = np.zeros(len(self.curvature.axes))
        values = self.values_at(origin)
        score, gradients = gauge.score(values)
        return score, np.nan_to_num(self.slope(origin, values, gradients), posinf=0, neginf=0)

    def laplace_end(self, gauge: Gauge, sign: int) -> tuple[Floats, bool]:
        """Where a Gaussian would put the end, and whether the likelihood there bears it out."""
        ascent = self.ascent(gauge)[1]
        z = sign * self.radius * ascent / max(float(np.linalg.norm(ascent)), 1e-300)
        values = self.values_at(z)
        height, gradients = self.model.evaluate(values)
        if not (z.any() and math.isfinite(height)):
            return z, False
        gradient, normal = self.slope(z, values, gradients), self.slope(z, values, gauge.score(values)[1])
        gain = (gradient @ gradient - (gradient @ normal) ** 2 / (normal @ normal)) / 2
        return z, bool(gain < 0.5 and abs(height + gain - self.level) < 0.3)

    def push(self, gauge: Gauge, sign: int, z: Floats) -> tuple[Floats | None, bool]:
        """The furthest point that a climb from z finds in the region, and whether that is out of range.

        The climb is of the score, less a wall that rises exponentially where the likelihood falls below the
        level. After each, the wall is made steeper and the score's price is corrected.
        """
        limit, size = sign * (gauge.highest if sign > 0 else gauge.lowest), len(z)
        best, furthest, free = None, -np.inf, np.full(size, np.inf)
        price = np.clip(np.linalg.norm(self.ascent(gauge)[1]), 0.02, 1) / max(self.radius, 0.5)

        def objective(z: Floats) -> tuple[float, Floats]:
            nonlocal best, furthest
            values = self.values_at(z)
            height, gradients = self.model.evaluate(values)
            if not math.isfinite(height):
                return -np.inf, z
            score, of_score = gauge.score(values)
            score, below = sign * score, self.level - height
            if below < _TOLERANCE and score > furthest:
                best, furthest = z, score
                if furthest >= limit:
                    raise _OutOfRange
            force = math.exp(min(wall * below, 3.0))
            gradients = {name: force * gradient for name, gradient in gradients.items()}
            for name, gradient in of_score.items() if score < limit + 0.1 else ():
                gradients[name] = gradients[name] + sign / price * gradient
            cost = force * (1 / wall + max(below - 3 / wall, 0))
            return min(score, limit + 0.1) / price - cost, self.slope(z, values, gradients)

        for wall in _WALLS:
            try:
                z = climb(objective, z, -free, free, np.ones(size), _TOLERANCE / 2, 50 + 5 * size).x
            except _OutOfRange:
                return best, True
            below = self.level - self.model.log_likelihood(self.values_at(z))
            if abs(below) < _TOLERANCE:
                break
            price *= math.exp(np.clip(wall * below, -2, 3))
            if not below < 0.5:
                z = 0 * z if best is None else best
        return best, False


class _OutOfRange(Exception):
    """Ends a climb early."""


class _Extreme(NamedTuple):
    reach: float
    """The number, negated for a lower end."""
    peak: _Peak | None = None
    z: Floats | None = None
    """Where to climb on from, if that may take it further."""


class _Region:
    def __init__(self, model: Model, rivals: list[Rival], margin: float, laplace: bool) -> None:
        self._model, self._laplace = model, laplace
        self._extremes: dict[tuple[str, int], _Extreme] = {}
        self._peaks: list[_Peak] = []
        heights = np.nan_to_num([model.log_likelihood(rival.values) for rival in rivals], nan=-np.inf)
        floor = min(heights.max() - margin, heights[0] - DROP)
        for index in 0, *(1 + np.argsort(-heights[1:])):
            if (height := heights[index]) > floor:
                peak = _Peak(model, rivals[index].values, height, max(height - DROP, floor))
                self._visit(peak, None)
                self.extend(*rivals[index].along)
                if all(abs(height - other.height) > _TOLERANCE for other in self._peaks):
                    self._peaks.append(peak)

    def extend(self, *numbers: dict[str, float]) -> None:
        for each in numbers:
            self._note(each, None, None)

    def is_gaussian(self, gauge: Gauge) -> bool:
        return all(self._peaks[0].laplace_end(gauge, sign)[1] for sign in (-1, 1))

    def push_from_peaks(self, name: str, gauge: Gauge, sign: int) -> None:
        """Start at the estimate, and at the other peaks whose curvature promises most."""

        def promise(peak: _Peak) -> float:
            score, ascent = peak.ascent(gauge)
            return sign * score + peak.radius * min(float(np.linalg.norm(ascent)), 1)

        if self._is_open(name, gauge, sign):
            return
        first, *others = self._peaks[:_MOST_PEAKS]
        for peak in first, *sorted(others, key=promise, reverse=True)[: _MOST_CLIMBS - 1]:
            z, is_right = peak.laplace_end(gauge, sign)
            if is_right and self._laplace:
                self.extend({name: self._model.summarise(peak.values_at(z))[name]})
            elif not self._is_open(name, gauge, sign):
                self._push(name, gauge, sign, peak, z if is_right else z / 2)

    def push_further(self, name: str, gauge: Gauge, sign: int) -> None:
        """Go on from any point, found for another number, that takes this one further."""
        _, peak, z = self._extremes[name, sign]
        if peak is not None and not self._is_open(name, gauge, sign):
            self._push(name, gauge, sign, peak, np.zeros(len(peak.curvature.axes)) if z is None else z)

    def bounds(self, name: str, gauge: Gauge) -> Bounds:
        lower, upper = max(-self._extremes[name, -1].reach, gauge.least), self._extremes[name, 1].reach
        is_limited = lower > gauge.least or upper < np.inf
        return Bounds(lower + 0.0 if lower > -np.inf else None, upper if upper < np.inf else None, is_limited)

    def _is_open(self, name: str, gauge: Gauge, sign: int) -> bool:
        return self._extremes[name, sign].reach >= (np.inf if sign > 0 else -gauge.least)

    def _push(self, name: str, gauge: Gauge, sign: int, peak: _Peak, z: Floats) -> None:
        nudge = 0.02 * np.cos(np.arange(len(z)) ** 2)  # A score may be level at the edge of a range.
        end, is_out_of_range = peak.push(gauge, sign, z + nudge)
        before = self._extremes[name, sign]
        if end is not None:
            self._visit(peak, end)
        if self._extremes[name, sign] is not before or before.peak is peak:
            reach = np.inf if is_out_of_range else self._extremes[name, sign].reach
            self._extremes[name, sign] = _Extreme(reach)

    def _visit(self, peak: _Peak, z: Floats | None) -> None:
        self._note(self._model.summarise(peak.values if z is None else peak.values_at(z)), peak, z)

    def _note(self, numbers: dict[str, float], peak: _Peak | None, z: Floats | None) -> None:
        for name, number in numbers.items():
            for sign in -1, 1:
                if sign * number > self._extremes.setdefault((name, sign), _Extreme(-np.inf)).reach:
                    self._extremes[name, sign] = _Extreme(sign * number, peak, z)
