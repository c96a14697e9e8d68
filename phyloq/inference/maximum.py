"""Maximum likelihood for any model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.inference.lbfgs import climb
from phyloq.inference.plateaus import at_bounds, release
from phyloq.models.coordinates import Coordinates
from phyloq.models.model import Model
from phyloq.models.parameters import Parameter
from phyloq.models.parts import Estimate

TOLERANCE = 1e-4
MAX_RESTARTS = 10
MAX_HOPS = 3


def maximise(
    model: Model, start: Values | None = None, *, seed: int = 0, tolerance: float = TOLERANCE
) -> Estimate:
    """Climb from `start`, or without it from the defaults and from each start that the parts propose.

    An empty `start` means the defaults alone. Unless values are given, the parts' hops are then tried.
    """
    rng, estimates = np.random.default_rng(seed), list[Estimate]()

    def best_so_far() -> Estimate:
        return max(estimates, key=lambda estimate: estimate.log_likelihood + tolerance * estimate.converged)

    def climb_from(changes: Values) -> None:
        values = model.start(best_so_far().values | changes if estimates else changes)
        estimate = maximise_function(model.evaluate, model.parameters, values, tolerance)
        estimates.append(_past_kinks(model, estimate, tolerance))

    parts = [
        part for part in model.parts if start is None and not all(each.fixed for each in part.parameters)
    ]
    for part in sorted(parts, key=lambda part: not part.has_own_start):
        if not estimates and not part.has_own_start:
            climb_from({})
        for changes in part.starts(model, partial(maximise, seed=seed, tolerance=tolerance), rng):
            climb_from(changes)
    if not estimates:
        climb_from(start or {})
    for part in [] if start else model.parts:
        for _ in range(MAX_HOPS):
            before = best_so_far()
            for values in part.hops(model, before.values):
                climb_from(values)
            if not best_so_far().log_likelihood > before.log_likelihood + 0.1:
                break
    best, num_evaluations = best_so_far(), sum(estimate.num_evaluations for estimate in estimates)
    coordinates = Coordinates(model.parameters, best.values, for_optimiser=True)
    with np.errstate(all="ignore"):
        nearing = at_bounds(
            coordinates, best.values, model.log_likelihood, best.log_likelihood - 10 * tolerance
        )
        at_bound = tuple(dict.fromkeys([*best.at_bound, *nearing]))
    return replace(best, at_bound=at_bound, num_evaluations=num_evaluations)


def _past_kinks(model: Model, estimate: Estimate, tolerance: float) -> Estimate:
    """Finish a climb that stalled on kinks: go on beside them, then freely, until that gains no more."""
    for _ in range(MAX_RESTARTS):
        if estimate.converged:
            break
        pairs = [(each, each.transform.beside_kinks(estimate.values[each.name])) for each in model.parameters]
        if all(each.transform is piece for each, piece in pairs):
            break
        parameters = [replace(each, transform=piece) for each, piece in pairs]
        beside = maximise_function(model.evaluate, parameters, estimate.values, tolerance)
        free = maximise_function(model.evaluate, model.parameters, beside.values, tolerance)
        is_peak = beside.converged and free.log_likelihood < beside.log_likelihood + tolerance
        count = estimate.num_evaluations + beside.num_evaluations + free.num_evaluations
        estimate = replace(free, converged=free.converged or is_peak, num_evaluations=count)
    return estimate


def maximise_function(
    evaluate: Callable[[Values], tuple[float, Values]],
    parameters: Sequence[Parameter],
    start: Values,
    tolerance: float = TOLERANCE,
) -> Estimate:
    """Climb any function of named values, such as a log-likelihood or a log-posterior."""
    coordinates = Coordinates(parameters, start, for_optimiser=True)
    if not coordinates.size:
        return Estimate(start, evaluate(start)[0], True, num_evaluations=1)
    lower, upper, information = np.empty((3, coordinates.size))
    for parameter, transform, place in coordinates.blocks:
        lower[place], upper[place] = transform.lower, transform.upper
        information[place] = parameter.information

    def function(x: Floats) -> tuple[float, Floats]:
        values = coordinates.values(x)
        value, gradients = evaluate(values)
        return value, coordinates.pull_back(x, values, gradients) if np.isfinite(value) else np.zeros(len(x))

    with np.errstate(all="ignore"):
        best = climb(function, coordinates.vector(start), lower, upper, information, tolerance)
        num_evaluations = best.num_evaluations
        for _ in range(MAX_RESTARTS):
            x = release(coordinates, best.x, evaluate, tolerance) if np.isfinite(best.value) else None
            if x is None:
                break
            previous, peak = best, climb(function, x, lower, upper, information, tolerance)
            num_evaluations += peak.num_evaluations
            best = max(best, peak, key=lambda candidate: candidate.value)
            if peak.value < previous.value + tolerance:
                break
    at_bound = tuple(
        name
        for parameter, transform, place in coordinates.blocks
        for name, flagged in zip(parameter.element_names, transform.at_bound(best.x[place]), strict=False)
        if flagged
    )
    return Estimate(
        coordinates.values(best.x), float(best.value), bool(best.converged), at_bound, num_evaluations
    )
