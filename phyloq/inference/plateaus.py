"""Where a climb may have stopped only because its coordinates are flat, and where it was nearing a bound.

Logarithms and logits flatten the likelihood far from the start, so a long step can overshoot a peak and
find no slope to come back by.
"""

from collections.abc import Callable, Iterator

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.models.coordinates import Coordinates
from phyloq.models.parameters import Parameter
from phyloq.models.transforms import Interval, Positive, Simplex

FAR = 2.5
"""From the default start, in logarithms or logits."""
MOST_PROBES = 24

Evaluate = Callable[[Values], tuple[float, Values]]


def _far_coordinates(coordinates: Coordinates, x: Floats) -> Iterator[tuple[Parameter, int, int, float]]:
    """Each one's parameter, its place in that and in x, and how far it went."""
    for parameter, transform, place in coordinates.blocks:
        if type(parameter.transform) in (Positive, Interval, Simplex):
            travel = transform.coordinates(transform.value(x[place])) - transform.coordinates(parameter.value)
            for index in np.flatnonzero(np.abs(travel) > FAR).tolist():
                yield parameter, index, place.start + index, float(travel[index])


def _moved(x: Floats, index: int, step: float) -> Floats:
    moved = x.copy()
    moved[index] += step
    return moved


def release(coordinates: Coordinates, x: Floats, evaluate: Evaluate, tolerance: float) -> Floats | None:
    """Coordinates to climb from again, if there is reason to."""
    values, released = coordinates.values(x), x.copy()
    value, gradients = evaluate(values)
    for parameter, transform, place in coordinates.blocks:
        moved = transform.release(x[place], gradients[parameter.name])
        if moved is not None:
            released[place] = moved
    gradient = coordinates.pull_back(x, values, gradients)
    inward = [
        (index, travel)
        for _, _, index, travel in _far_coordinates(coordinates, x)
        if gradient[index] * travel <= 0
    ]
    for index, travel in sorted(inward, key=lambda pair: -abs(pair[1]))[:MOST_PROBES]:
        best = value + tolerance
        for share in (0.3, 0.5, 0.7, 0.9):
            probed = evaluate(coordinates.values(_moved(x, index, -share * travel)))[0]
            if probed > best:
                best, released[index] = probed, x[index] - share * travel
            elif not probed > value - 10 * tolerance:
                break
    return None if np.array_equal(released, x) else released


def at_bounds(
    coordinates: Coordinates, values: Values, log_likelihood: Callable[[Values], float], least: float
) -> Iterator[str]:
    """Name the estimates that could go much further the way they went, and still score `least`."""
    x = coordinates.vector(values)
    for parameter, element, index, travel in _far_coordinates(coordinates, x):
        further = _moved(x, index, 2 * FAR * np.sign(travel))
        if (
            parameter.reported
            and abs(travel) > 2 * FAR
            and log_likelihood(coordinates.values(further)) > least
        ):
            yield parameter.element_names[element]
