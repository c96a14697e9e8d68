"""Each number that an OU fit reports, as a smooth score with a gradient, so that a climb can push it."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.models.continuous.likelihood import stationary_covariance, with_margin
from phyloq.models.continuous.names import DIFFUSION, DRIFT, ERROR, FREQUENCY, HALF_LIFE, STATIONARY
from phyloq.models.landscape import Gauge

if TYPE_CHECKING:
    from phyloq.models.continuous.component import Continuous

_FAR = 1e3
"""In tree heights, or in the traits' standard deviations."""
_SMALL = 0.1
"""In those units, where a score turns from linear to logarithmic."""

_Number = Callable[[Values], tuple[float, Values]]


def gauges(component: "Continuous") -> dict[str, Gauge]:
    scales, size = component.scales, component.size
    fastest, result = 0.1 * scales.pull_range[1] * scales.height, {}

    def add(name: str, number: _Number, lowest: float, highest: float, least: float = -np.inf) -> None:
        ends = (math.asinh(end / _SMALL) for end in (lowest, highest))
        result[name] = Gauge(partial(_softened, number), next(ends), next(ends), least)

    for k in range(size // 2):
        add(f"{FREQUENCY}[{k + 1}]", partial(_squared_speed, component, k), 0.0, fastest**2, 0.0)
    for k in range(size):
        add(f"{HALF_LIFE}[{k + 1}]", partial(_real_part, component, k), -fastest, -1 / _FAR, 0.0)
    for index, pair in enumerate(component.pairs):
        (row, column), unit = divmod(index, size), scales.diffusion_unit.flat[index]
        add(f"{DRIFT}[{pair}]", partial(_drift_entry, component, index), -fastest, fastest)
        for name, entry, most in (
            (DIFFUSION, partial(_element, DIFFUSION, index, 0.0, unit), fastest),
            (STATIONARY, partial(_stationary_entry, component, index), _FAR),
        ):
            if row == column:
                add(f"{name}[{pair}]", entry, 0.1 / _FAR, most, 0.0)
            elif row < column:
                add(f"{name}[{pair}]", entry, -most, most)
            else:
                result[f"{name}[{pair}]"] = result[f"{name}[{component.pairs[column * size + row]}]"]
    for parameter in component.parameters:
        for index, name in enumerate(parameter.element_names):
            centre, spread = scales.centre[index % size], scales.spread[index % size]
            if parameter.name == ERROR:
                add(name, partial(_element, ERROR, index, 0.0, spread), 1 / _FAR, _FAR, 0.0)
            elif parameter.reported and name not in result:
                add(name, partial(_element, parameter.name, index, centre, spread), -_FAR, _FAR)
    return result


def _softened(number: _Number, values: Values) -> tuple[float, Values]:
    try:
        value, gradients = number(values)
    except np.linalg.LinAlgError:
        return math.nan, {}
    slope = 1 / math.hypot(value, _SMALL)
    return math.asinh(value / _SMALL), {name: slope * gradient for name, gradient in gradients.items()}


def _one(size: int, index: int) -> Floats:
    result = np.zeros(size)
    result[index] = 1.0
    return result


def _element(name: str, index: int, origin: float, unit: float, values: Values) -> tuple[float, Values]:
    return (values[name][index] - origin) / unit, {name: _one(len(values[name]), index) / unit}


def _drift_entry(component: "Continuous", index: int, values: Values) -> tuple[float, Values]:
    drift = component.drift.matrix(values)
    gradient = _one(drift.size, index).reshape(drift.shape)
    return drift.flat[index], component.drift.pull_back_matrix(values, gradient)


def _stationary_entry(component: "Continuous", index: int, values: Values) -> tuple[float, Values]:
    drift, unit = with_margin(component.drift.matrix(values)), component.scales.diffusion_unit
    covariance = stationary_covariance(drift, values[DIFFUSION].reshape(unit.shape) / unit)
    adjoint = stationary_covariance(drift.T, _one(drift.size, index).reshape(drift.shape))
    gradients = component.drift.pull_back_matrix(values, 2 * adjoint @ covariance)
    return covariance.flat[index], gradients | {DIFFUSION: (adjoint / unit).ravel()}


def _spectrum(component: "Continuous", values: Values) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues, and the gradient of each for the standardised drift."""
    roots, vectors = np.linalg.eig(component.drift.matrix(values))
    return roots, np.linalg.inv(vectors)[:, :, None] * vectors.T[:, None, :]


def _real_part(component: "Continuous", rank: int, values: Values) -> tuple[float, Values]:
    roots, slopes = _spectrum(component, values)
    chosen = np.argsort(-roots.real)[rank]
    return roots[chosen].real, component.drift.pull_back_matrix(values, slopes[chosen].real)


def _squared_speed(component: "Continuous", rank: int, values: Values) -> tuple[float, Values]:
    """Minus the squared half-difference of two eigenvalues, which goes on below 0 when they turn real."""
    roots, slopes = _spectrum(component, values)
    turning = np.argsort(-roots.imag)[: np.count_nonzero(roots.imag > 0)]
    if rank < len(turning):
        speed, slope = roots[turning[rank]].imag, slopes[turning[rank]].imag
        return speed**2, component.drift.pull_back_matrix(values, 2 * speed * slope)
    real = np.flatnonzero(roots.imag == 0)
    real = real[np.argsort(roots.real[real])]
    closest = np.argmin(np.diff(roots.real[real]))
    first, second = real[closest : closest + 2]
    gap, slope = (roots[second] - roots[first]).real, (slopes[second] - slopes[first]).real
    return -(gap**2) / 4, component.drift.pull_back_matrix(values, -gap / 2 * slope)
