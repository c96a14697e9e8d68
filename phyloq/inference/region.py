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
from phyloq.inference.curvature import MAX_PROFILES_FOR_LAPLACE, Bounds, Curvature, Surface
from phyloq.inference.maximum import maximise
from phyloq.inference.profile import push
from phyloq.models.confidence import DROP
from phyloq.models.coordinates import Coordinates
from phyloq.models.landscape import Gauge, Rival, Rugged
from phyloq.models.model import Model

_TOLERANCE = 0.02
"""In log units, which is 0.5% of an interval's reach."""
_MOST_PEAKS, _MOST_CLIMBS = 8, 3
"""Peaks to weigh as starts for each end of an interval, and those to climb from."""


def region_intervals(
    model: Model,
    values: Values,
    names: Collection[str],
    profile: bool,
    narrowest: dict[str, Bounds],
    done: Callable[[], None],
) -> dict[str, Bounds]:
    """For a model of one rugged component. Unless `profile`, a Laplace end stands where it proves right.

    The intervals also hold any that `narrowest` has.
    """
    (component,) = model.components
    assert isinstance(component, Rugged)
    rivals = component.rivals(values, maximise)
    region = _Region(model, [Rival(values), *rivals], component.margin, not profile)
    gauges = {name: gauge for name, gauge in component.gauges().items() if name in names}
    for name, (lower, upper, _) in narrowest.items():
        region.extend({name: -np.inf if lower is None else lower}, {name: np.inf if upper is None else upper})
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
        self._ascents: dict[Gauge, tuple[float, Floats]] = {}

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature(Surface(self.model, self.values))

    def numbers(self, z: Floats | None) -> dict[str, float]:
        values = self.values if z is None else self._coordinates.values(self.curvature.point(z))
        return self.model.summarise(values)

    @property
    def _coordinates(self) -> Coordinates:
        return self.curvature.surface.coordinates

    def _score(self, gauge: Gauge, sign: int, x: Floats) -> tuple[float, Floats]:
        values = self._coordinates.values(x)
        score, gradients = gauge.score(values)
        return sign * score, sign * self._coordinates.pull_back(x, values, gradients)

    def ascent(self, gauge: Gauge, sign: int) -> tuple[float, Floats]:
        """The signed score at the peak, and a vector towards higher ones as long as its standard error."""
        if gauge not in self._ascents:
            score, gradient = self._score(gauge, 1, self.curvature.surface.peak)
            self._ascents[gauge] = score, np.nan_to_num(self.curvature.whiten(gradient), posinf=0, neginf=0)
        score, ascent = self._ascents[gauge]
        return sign * score, sign * ascent

    def laplace_end(self, gauge: Gauge, sign: int) -> tuple[Floats, bool]:
        """Where a Gaussian would put the end, and whether a Newton step from there finds the level near."""
        curvature, ascent = self.curvature, self.ascent(gauge, sign)[1]
        z = self.radius * ascent / max(float(np.linalg.norm(ascent)), 1e-300)
        height, gradient = curvature.surface(x := curvature.point(z))
        if not (z.any() and math.isfinite(height)):
            return z, False
        gradient, normal = curvature.whiten(gradient), curvature.whiten(self._score(gauge, sign, x)[1])
        gain = (gradient @ gradient - (gradient @ normal) ** 2 / (normal @ normal)) / 2
        return z, bool(gain < 0.5 and abs(height + gain - self.level) < 0.3)

    def push(self, gauge: Gauge, sign: int, z: Floats) -> tuple[Floats, bool]:
        """The furthest point that a climb from z finds in the region, and whether that is out of range."""
        limit, score = gauge.highest if sign > 0 else -gauge.lowest, partial(self._score, gauge, sign)
        price = np.clip(np.linalg.norm(self.ascent(gauge, sign)[1]), 0.02, 1) / max(self.radius, 0.5)
        end = push(self.curvature, self.level, score, z, price, _TOLERANCE, limit)
        return end.z, end.score >= limit


class _Extreme(NamedTuple):
    reach: float
    """The number, negated for a lower end."""
    peak: _Peak | None = None
    z: Floats | None = None
    """Where to climb on from, if that may take it further."""


class _Region:
    def __init__(self, model: Model, rivals: list[Rival], margin: float, laplace: bool) -> None:
        self._laplace = laplace
        self._extremes: dict[tuple[str, int], _Extreme] = {}
        self._peaks: list[_Peak] = []
        heights = np.nan_to_num([model.log_likelihood(rival.values) for rival in rivals], nan=-np.inf)
        floor = min(heights.max() - margin, heights[0] - DROP)
        for index in 0, *(1 + np.argsort(-heights[1:])):
            if (height := heights[index]) > floor:
                peak = _Peak(model, rivals[index].values, height, max(height - DROP, floor))
                self._note(peak.numbers(None), peak, None)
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
            score, ascent = peak.ascent(gauge, sign)
            return score + peak.radius * min(float(np.linalg.norm(ascent)), 1)

        if self._is_open(name, gauge, sign):
            return
        first, *others = self._peaks[:_MOST_PEAKS]
        for peak in first, *sorted(others, key=promise, reverse=True)[: _MOST_CLIMBS - 1]:
            z, is_right = peak.laplace_end(gauge, sign)
            if is_right and self._laplace:
                self.extend({name: peak.numbers(z)[name]})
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
        end, is_out_of_range = peak.push(gauge, sign, z)
        before = self._extremes[name, sign]
        self._note(peak.numbers(end), peak, end)
        after = self._extremes[name, sign]
        if is_out_of_range or after is not before or before.peak is peak:
            self._extremes[name, sign] = _Extreme(np.inf if is_out_of_range else after.reach)

    def _note(self, numbers: dict[str, float], peak: _Peak | None, z: Floats | None) -> None:
        for name, number in numbers.items():
            for sign in -1, 1:
                if sign * number > self._extremes.setdefault((name, sign), _Extreme(-np.inf)).reach:
                    self._extremes[name, sign] = _Extreme(sign * number, peak, z)
