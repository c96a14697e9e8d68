"""95% intervals for an ML fit under a clock."""

from dataclasses import replace
from typing import cast

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.inference.maximum import maximise
from phyloq.models.branches import FixedBranches
from phyloq.models.clock.intervals import clock_intervals, excess_interval
from phyloq.models.clock.provider import StrictClock
from phyloq.models.clock.setup import DISPERSION, RATE
from phyloq.models.confidence import QUANTILE
from phyloq.models.model import Model
from phyloq.search.dating.poisson import date_counts
from phyloq.spec.clock import ClockPlan
from phyloq.workflows.job import Fit, Job
from phyloq.workflows.run import Run

LARGEST_STRETCH = 10.0


def add_clock_intervals(plan: ClockPlan, fit: Fit) -> tuple[Floats, Floats]:
    """Give the clock's own numbers their intervals, and return each node's youngest and oldest age."""
    assert plan.prepared is not None
    setup, prepared = plan.setup, plan.prepared
    counts, calendar = prepared.dating.counts, setup.calendar
    ages, rate = cast(StrictClock, fit.model.provider).ages(fit.values), float(fit.values[RATE][0])
    # A strict clock's intervals also widen with the scatter that the data show.
    excess = float(fit.values[DISPERSION][0] * counts.sites.mean()) if setup.relaxed else prepared.excess
    doubts = None if setup.rate.fixed else _doubts(fit.parameters[RATE])
    factors, youngest, oldest = clock_intervals(counts, calendar, ages, rate, excess, doubts)
    root = np.array([youngest[-1], oldest[-1]])
    spreads = np.hypot(np.log(factors), QUANTILE * np.sqrt((1 + excess) / (counts.changes.sum() + 1)))
    ends = {
        f"tree.root_{calendar.unit}": calendar.reported(root),
        "tree.height": root - ages.min(),
        "tree.length": fit.parameters["tree.length"]["estimate"] * np.exp(spreads * [1, -1]),
    }
    if not setup.rate.fixed:
        ends[RATE] = rate * factors
    if setup.relaxed and not setup.dispersion.fixed:
        ends[DISPERSION] = np.array(excess_interval(excess, counts.tree.num_tips)) / counts.sites.mean()
    for name, pair in ends.items():
        estimate = fit.parameters[name]["estimate"]
        fit.parameters[name] |= {
            "lower": min(*pair.tolist(), estimate),
            "upper": max(*pair.tolist(), estimate),
        }
    return youngest, oldest


def _doubts(rate: dict[str, float]) -> Floats:
    """A correction may be off by half of itself, and a steeper root-to-tip slope may be the truth."""
    estimate = rate["estimate"]
    half = abs(np.log(rate.get("uncorrected", estimate) / estimate)) / 2
    return np.array([half, half + np.log(max(rate.get("trend", estimate) / estimate, 1.0))])


def add_other_intervals(run: Run, job: Job, fit: Fit) -> None:
    """Find them at the fitted ages, and widen the traits' by refitting at each end of the rate's."""
    from phyloq.workflows.intervals import add_intervals

    clock = cast(StrictClock, fit.model.provider)
    held, values = clock.held_at(clock.ages(fit.values), fit.values)
    add_intervals(run, job, replace(fit, model=Model(held, fit.model.components), values=values))
    traits, rate = [part for part in fit.model.components if not part.in_substitutions], fit.parameters[RATE]
    if not traits or "lower" not in rate:
        return
    prepared, ends = cast(ClockPlan, job.plans["clock"]).prepared, []
    assert prepared is not None
    rates = np.array([rate["lower"], rate["estimate"], rate["upper"]])
    for end in rates.clip(rates[1] / LARGEST_STRETCH, rates[1] * LARGEST_STRETCH).tolist():
        durations = date_counts(prepared.dating.counts, clock.setup.calendar, end, 0.1).expected / end
        model = Model(FixedBranches(clock.tree.with_lengths(durations)), traits)
        ends.append(model.summarise(maximise(model, fit.values).values))
    for name in ends[0].keys() - {"tree.length"}:
        entry = fit.parameters[name]
        if entry.get("lower") is not None and entry.get("upper") is not None:
            _widen(entry, np.array([end[name] for end in ends]))


def _widen(entry: dict[str, float], refitted: Floats) -> None:
    """Add the refitted values' shifts from the middle one in quadrature, in logs if all is positive."""
    numbers = np.array([entry["lower"], entry["estimate"], entry["upper"], *refitted])
    positive = numbers.min() > 0
    lower, estimate, upper, first, middle, last = np.log(numbers) if positive else numbers
    down, up = max(middle - min(first, last), 0), max(max(first, last) - middle, 0)
    ends = np.array([estimate - np.hypot(estimate - lower, down), estimate + np.hypot(upper - estimate, up)])
    if entry["lower"] == 0:  # The edge of its range.
        ends[0] = 0.0
    entry["lower"], entry["upper"] = (np.exp(ends) if positive else ends).tolist()
