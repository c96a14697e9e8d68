"""The steps of a fit under a clock."""

from dataclasses import replace
from typing import cast

import numpy as np

from phyloq.core.arrays import Values
from phyloq.core.editing import suppress_unary
from phyloq.core.rooting import unroot
from phyloq.core.settings import Prior
from phyloq.core.tree import Tree
from phyloq.inference.maximum import maximise
from phyloq.models.branches import LENGTHS, FixedBranches, FreeBranches
from phyloq.models.clock.ages import branch_durations
from phyloq.models.clock.counts import Counts
from phyloq.models.clock.provider import LEAST_EXCESS, StrictClock
from phyloq.models.clock.setup import DISPERSION, RATE, Start
from phyloq.models.clock.tree_priors import TREE_PRIORS, TreePrior
from phyloq.models.model import Model
from phyloq.models.priors import log_density
from phyloq.search.dating.bias import rate_correction, towards_trend
from phyloq.search.dating.poisson import Dating, date_counts
from phyloq.search.dating.polytomies import resolve_typical
from phyloq.search.dating.preparation import Prepared, prepare_dating, prepare_fixed
from phyloq.spec.clock import ClockPlan
from phyloq.workflows.dating_findings import describe_dating, describe_preparation
from phyloq.workflows.dating_intervals import add_clock_intervals, add_other_intervals
from phyloq.workflows.job import Fit, Job
from phyloq.workflows.run import Run, log

COUNT_TOLERANCE = 1e-2


def prepare(run: Run, job: Job) -> None:
    plan = cast(ClockPlan, job.plans["clock"])
    setup, sampling = plan.setup, job.method == "mcmc"
    rate = float(setup.rate.value[0]) if setup.rate.fixed and setup.rate.value is not None else None
    if job.fix_lengths:
        counts, values = _count_changes(run, job, job.tree)
        prepared = prepare_fixed(counts, setup.calendar, job.tree)
    else:
        find_root = run.options.root in (None, "best") and not run.options.outgroup
        counts, values = _count_changes(run, job, unroot(job.tree) if find_root else suppress_unary(job.tree))
        prepared = prepare_dating(
            counts,
            setup.calendar,
            rate,
            _prior_median(setup.rate.prior) if sampling and setup.rate.prior else None,
            find_root=find_root,
            resolving=plan.section.polytomies == "resolve",
            trust_outliers=plan.section.outliers == "keep",
        )
        job.findings.add(describe_preparation(job, plan, prepared, find_root))
    reversible = not job.plans["sequence"].depends_on_root
    setup = replace(
        setup,
        calendar=prepared.calendar,
        sampling=sampling,
        fixed_ages=job.fix_lengths,
        reversible=reversible,
    )
    plan = job.plans["clock"] = replace(plan, setup=setup, prepared=prepared)
    samples_ages = sampling and not job.fix_lengths
    dating, prior_values = _typical(run, plan, prepared) if samples_ages else (prepared.dating, {})
    _start_from(job, dating, _excess(plan, prepared), prior_values)
    job.start = values if sampling else values | _fit_traits(run, job)


def _count_changes(run: Run, job: Job, tree: Tree) -> tuple[Counts, Values]:
    """Fit the alignment without a clock."""
    alignment, plan = job.inputs.alignment, job.plans["sequence"]
    assert alignment is not None
    provider = FreeBranches(tree, alignment.num_sites, not plan.depends_on_root)
    model = Model(provider, [plan.build(tree, run.threads)])
    start = {name: value for name, value in (job.start or {}).items() if name != LENGTHS}
    values = maximise(model, start, tolerance=COUNT_TOLERANCE).values
    tip_sites = np.array(
        [np.count_nonzero(row != alignment.alphabet.missing_code) for row in alignment.codes]
    )
    counts = Counts(model.fitted_tree(values), tip_sites.astype(float))
    return counts, {name: value for name, value in values.items() if name != LENGTHS}


def _prior_median(prior: Prior) -> float:
    """Of a positive parameter, roughly."""
    low, high = max(prior.arguments.get("lower", 0.0), 1e-16), prior.arguments.get("upper", 1e6)
    for _ in range(2):
        grid = np.geomspace(low, high, 402)
        logs = np.array([log_density(prior, point)[0] for point in grid[1:-1, None]]) + np.log(grid[1:-1])
        masses = np.cumsum(np.exp(logs - logs.max()))
        index = 1 + np.searchsorted(masses, masses[-1] / 2)
        low, high = grid[index - 1], grid[index + 1]
    return float(grid[index])


def _excess(plan: ClockPlan, prepared: Prepared) -> float:
    """A count's variance over its mean, less 1, as the model has it before it is fitted."""
    if plan.setup.dispersion.fixed and plan.setup.dispersion.value is not None:
        return float(plan.setup.dispersion.value[0] * prepared.dating.counts.sites.mean())
    return prepared.excess if plan.setup.relaxed else 0.0


def _typical(run: Run, plan: ClockPlan, prepared: Prepared) -> tuple[Dating, Values]:
    setup, best = plan.setup, prepared.dating

    def make_prior(tree: Tree) -> TreePrior:
        return TREE_PRIORS[setup.tree_prior](tree, best.height, setup.calendar.is_serial, setup.tree_settings)

    rng = run.rng("polytomies")
    return resolve_typical(best, prepared.given, setup.calendar, make_prior, _excess(plan, prepared), rng)


def _start_from(job: Job, dating: Dating, excess: float, values: Values) -> None:
    """Make this dating the job's tree and its clock's start."""
    plan = cast(ClockPlan, job.plans["clock"])
    setup, counts = plan.setup, dating.counts
    if not setup.fixed_ages:
        if not setup.sampling and len(job.plans) > 2:  # A trait may need time on a branch without a change.
            dating = date_counts(counts, setup.calendar, dating.rate, 0.1)
        job.tree = replace(
            counts.tree, lengths=branch_durations(counts.tree, dating.ages).clip(0), rooted=True
        )
    least = LEAST_EXCESS if DISPERSION in setup.corrected else 0.1
    values = values | {
        RATE: np.array([dating.rate]),
        DISPERSION: np.array([max(excess, least) / counts.sites.mean()]),
    }
    plan.start = Start(dating.ages, counts.shared(counts.changes, dating.expected), counts.sites, values)


def _fit_traits(run: Run, job: Job) -> Values:
    """On the starting time tree, where trying each of their own starts is cheap."""
    plans = [plan for name, plan in job.plans.items() if name not in ("sequence", "clock")]
    if not plans:
        return {}
    model = Model(FixedBranches(job.tree), [plan.build(job.tree, run.threads) for plan in plans])
    return maximise(model, seed=run.seed, tolerance=COUNT_TOLERANCE).values


def estimate(run: Run, job: Job) -> Fit | None:
    plan = cast(ClockPlan, job.plans["clock"])
    setup, prepared = plan.setup, plan.prepared
    assert prepared is not None
    corrects_rate = not setup.rate.fixed and not setup.calendar.calibrations and not prepared.lacks_signal
    corrects_dispersion = setup.relaxed and not setup.dispersion.fixed
    wanted = plan.section.bias_correction and (corrects_rate or corrects_dispersion)
    if setup.sampling or setup.fixed_ages or not wanted:
        return None
    best, excess = prepared.dating, _excess(plan, prepared)
    plan.setup = replace(setup, corrected=(DISPERSION,) * corrects_dispersion)
    _start_from(job, best, excess, {})
    model = job.build(run.threads)
    found = maximise(model, job.start)
    if not corrects_rate:
        return Fit.from_estimate(model, found)
    uncorrected = float(found.values[RATE][0])
    # The bias grows with the scatter that the counts have, whether or not the clock allows for it.
    resolving = plan.section.polytomies == "resolve"
    factor = rate_correction(best, prepared.given, setup.calendar, prepared.excess, resolving)
    # That is the bias of a strict clock's rate. A relaxed clock's maximum has another, of either sign.
    unbiased = factor * (best.rate if setup.relaxed else uncorrected)
    rate, trend = towards_trend(best.counts, setup.calendar, unbiased, prepared.excess)
    log.info("The rate of joint ML, %.4g, is corrected to %.4g for its bias.", uncorrected, rate)
    plan.setup = replace(setup, corrected=(*plan.setup.corrected, RATE))
    _start_from(job, date_counts(best.counts, setup.calendar, rate), excess, {})
    model = Model(plan.build(job.tree), model.components)
    fit = Fit.from_estimate(model, maximise(model, _without_clock(model, found.values)))
    fit.converged &= found.converged
    fit.parameters[RATE] |= {"uncorrected": uncorrected, "uncorrected_log_likelihood": found.log_likelihood}
    fit.parameters[RATE]["trend"] = trend
    if rate > unbiased:
        fit.findings.notes.append(
            f"Close relatives suggest a rate of {unbiased:.3g}, but the root-to-tip trend {trend:.3g}, which "
            "is more than chance explains. Small errors in dates or topology slow the first, so the rate "
            "was raised towards the second; `bias_correction: false` gives the likelihood's own maximum."
        )
    return fit


def _without_clock(model: Model, values: Values) -> Values:
    return {each.name: values[each.name] for part in model.components for each in part.parameters}


def finish(run: Run, job: Job, fit: Fit) -> None:
    plan, clock = cast(ClockPlan, job.plans["clock"]), cast(StrictClock, fit.model.provider)
    ages, rates, limits = clock.ages(fit.values), clock.branch_rates(fit.values), None
    if fit.draws:
        from phyloq.inference.diagnostics import highest_density

        rates = np.mean([clock.branch_rates(draw) for draw in fit.draws], 0)
        if not job.fix_lengths:
            drawn = np.array([clock.ages(draw) for draw in fit.draws])
            ages, limits = np.median(drawn, 0), highest_density(drawn)
            fit.tree = fit.tree.with_lengths(branch_durations(fit.tree, ages))
        held, values = clock.held_at(ages, fit.values)  # As the written tree and model will give it.
        fit.log_likelihood = Model(held, fit.model.components).log_likelihood(values)
    elif not job.fix_lengths:
        limits = add_clock_intervals(plan, fit)
    fit.findings.add(describe_dating(plan, fit.tree, ages, rates, limits))


def intervals(run: Run, job: Job, fit: Fit) -> bool:
    if not job.fix_lengths:
        add_other_intervals(run, job, fit)
    return not job.fix_lengths
