"""Intervals for an OU fit whose likelihood has several peaks of nearly the same height."""

import math

from phyloq.inference.intervals import QUANTILE
from phyloq.models.continuous.component import Continuous
from phyloq.workflows.intervals import add_intervals
from phyloq.workflows.job import Fit, Job
from phyloq.workflows.run import Run

_DROP = QUANTILE**2 / 2


def intervals(run: Run, job: Job, fit: Fit) -> bool:
    """A 95% region has every point within 1.92 log units of the maximum, those round other peaks too.

    Each of those is taken to be as sharp as the highest.
    """
    component, *others = fit.model.components
    if others or not isinstance(component, Continuous) or component.survey is None:
        return False
    add_intervals(run, job, fit)
    found = {name: dict(entry) for name, entry in fit.parameters.items() if "lower" in entry}
    widened = False
    for height, values in component.survey.rivals:
        share = math.sqrt(max(0.0, 1 - max(0.0, fit.log_likelihood - height) / _DROP))
        numbers = fit.model.summarise(fit.values | values) if share else {}
        inside = (_contains(entry, numbers[name]) for name, entry in found.items() if ".drift[" in name)
        if not share or all(inside):
            continue
        widened = True
        for name, entry in found.items():
            for end, outermost in ("lower", min), ("upper", max):
                if entry[end] is not None:
                    reach = numbers[name] + share * (entry[end] - entry["estimate"])
                    reach = max(reach, 0.0) if _is_positive(name, component) else reach
                    fit.parameters[name][end] = outermost(fit.parameters[name][end], reach)
    if widened:
        fit.findings.notes.append(
            "Other drifts fit nearly as well, at peaks of their own, and the intervals were widened to hold "
            "them. They are rough: prefer --method mcmc."
        )
    return True


def _contains(entry: dict[str, float | None], number: float) -> bool:
    lower, upper = entry["lower"], entry["upper"]
    return (lower is None or lower <= number) and (upper is None or number <= upper)


def _is_positive(name: str, component: Continuous) -> bool:
    kind, _, label = name.removeprefix("continuous.").partition("[")
    if kind in ("diffusion", "stationary_covariance"):
        return label[:-1] in component.pairs[:: component.size + 1]
    return kind in ("half_life", "frequency", "measurement_error")
