"""A QT fit: each side alone, then both together, and the link test."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from phyloq.core.arrays import Values
from phyloq.models.discrete.component import RATE
from phyloq.models.parts import Estimate
from phyloq.models.qt.bursts import Bursts
from phyloq.models.qt.component import JUMPS, MU, NU, BranchJumps, Joint, named
from phyloq.models.qt.link import AtBursts, AtEvents, Null, link_test
from phyloq.models.qt.product import Product
from phyloq.models.qt.proposal import settle
from phyloq.models.qt.sampled import Estimated, Sampled
from phyloq.models.qt.scan import q_values, scan_sites
from phyloq.models.qt.single import FirstOrder, SingleJumps
from phyloq.spec.qt import QtPlan, is_ultrametric
from phyloq.workflows.job import Fit, Job
from phyloq.workflows.qt import findings, maximum
from phyloq.workflows.run import Run

MOST_DRAWS_FOR_BRANCHES = 50


def _kept(run: Run, name: str, description: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """A slow step's result, which a later invocation reads back."""
    if (state := run.load(f"qt.{name}")) is None:
        with run.progress(description), np.errstate(all="ignore"):
            run.save(f"qt.{name}", state := compute())
    return state


def _plan(job: Job) -> QtPlan:
    plan = job.plans["qt"]
    assert isinstance(plan, QtPlan)
    return plan


def prepare(run: Run, job: Job) -> None:
    plan = _plan(job)
    plan.seed = run.seed
    if not is_ultrametric(job.tree):
        job.findings.notes.append(
            "The tips are not all equally far from the root. That is right for dated samples; but if the lengths "
            "are substitutions, they absorb the gene's bursts, and qt needs a tree dated from other data."
        )
    joint = plan.build(job.tree, run.threads)
    is_free = any(not parameter.fixed for parameter in joint.parameters)
    if job.spec.mcmc.prior_only or not (is_free or plan.test):
        return
    plan.alone = _kept(run, "alone", "Gene and phenotype apart", lambda: _fit_apart(run, joint))
    if is_free:
        plan.start = job.start = _kept(
            run, "start", "Finding a start", lambda: _find_start(run, joint, plan.alone)
        )


def _fit_apart(run: Run, joint: Joint) -> dict[str, Values]:
    gene = maximum.fit_clock(joint)
    if isinstance(joint, Bursts):
        gene = maximum.fit_bursts(joint, gene, run.rng("qt", "gene"))
    return {"gene": gene, "phenotype": maximum.fit_phenotype(joint, run.rng("qt", "phenotype"))}


def _find_start(run: Run, joint: Joint, alone: dict[str, Values]) -> Values:
    start = maximum.joint_start(joint, alone["gene"], alone["phenotype"])
    if not isinstance(joint, Bursts):
        return start
    if not joint.has_maximum:
        held = (
            replace(each, value=start[each.name], fixed=True) for each in joint.phenotype.process.parameters
        )
        joint = joint.with_parameters(*held)
    rate = max(float(alone["phenotype"][RATE][0]), 1 / joint.total_time)
    return maximum.approach(joint, start, run.rng("qt", "start"), rate / 2)


def estimate(run: Run, job: Job) -> Fit | None:
    if job.method == "mcmc" or _plan(job).algorithm == "product":
        return None
    model = job.build(run.threads)
    joint = model.components[0]
    assert isinstance(joint, Sampled)

    def climb() -> dict[str, Any]:
        peak = maximum.ascend(joint, joint.values, run.rng("qt", "maximum"))
        return {"values": peak.values, "converged": peak.converged, "at_bound": peak.at_bound}

    peak = {"values": joint.values, "converged": True, "at_bound": ()}
    if any(not parameter.fixed for parameter in joint.parameters):
        peak = _kept(run, "maximum", "Maximising", climb)
    values: Any = peak["values"]
    kept = _kept(run, "likelihood", "Estimating the likelihood", lambda: {"both": joint.estimate(values)})[
        "both"
    ]
    joint.remember(values, estimated := Estimated(*kept[0]), BranchJumps(*kept[1]))
    converged = bool(peak["converged"]) and estimated.reliable
    return Fit.from_estimate(
        model, Estimate(values, estimated.log_likelihood, converged, tuple(peak["at_bound"]))
    )  # type: ignore[arg-type]


def finish(run: Run, job: Job, fit: Fit) -> None:
    joint, plan = fit.model.components[0], _plan(job)
    assert isinstance(joint, Joint)
    if job.spec.mcmc.prior_only:
        return
    with np.errstate(all="ignore"):
        found = findings.describe_branches(joint, _branch_jumps(joint, fit))
    if isinstance(joint, Sampled):
        findings.add_estimate(found, joint.estimate(fit.values)[0])
    if plan.test:
        state = _kept(
            run, "test", "Testing the link", lambda: _test(joint, plan.alone, run.rng("qt", "test"))
        )
        findings.add_test(found, joint, state["test"])
        if "sites" in state:
            findings.add_sites(found, *state["sites"])
    fit.findings.add(found)


def _branch_jumps(joint: Joint, fit: Fit) -> BranchJumps:
    if fit.draws and isinstance(joint, Sampled):
        counts = np.array([draw[JUMPS] for draw in fit.draws])
        return BranchJumps(counts.mean(axis=0), (counts > 0).mean(axis=0))
    draws = fit.draws[:: 1 + len(fit.draws) // MOST_DRAWS_FOR_BRANCHES] or [fit.values]
    return BranchJumps(*np.mean([joint.branch_jumps(values) for values in draws], axis=0))


def _test(joint: Joint, alone: dict[str, Values], rng: np.random.Generator) -> dict[str, Any]:
    null, gene = Null(joint.phenotype, alone["phenotype"]), joint.values | alone["gene"]
    if isinstance(joint, Product):
        *sites, test = scan_sites(joint, gene, null, rng)
        return {"test": test, "sites": sites}
    if isinstance(joint, Bursts):
        return {"test": link_test(null, AtBursts(settle(joint.without_phenotype(), gene)[0].weights), rng)}
    assert isinstance(joint, SingleJumps)
    first = FirstOrder(joint, gene | named({NU: 0.0}))
    return {"test": link_test(null, AtEvents(first.exposures * first.events * gene[MU]), rng)}


def intervals(run: Run, job: Job, fit: Fit) -> bool:
    """From the tilted approximation at the maximum, since they need thousands of smooth evaluations."""
    from phyloq.workflows.intervals import add_intervals

    joint = fit.model.components[0]
    if not isinstance(joint, Sampled):
        return False
    with np.errstate(all="ignore"):
        smooth = joint.expanded(fit.values, run.rng("qt", "intervals"))
    add_intervals(run, job, replace(fit, model=fit.model.replacing(joint, smooth)))
    return True


def extend_batch(rows: list[dict[str, Any]]) -> None:
    """Put each gene's q-value after its p-value."""
    key = f"{findings.LINK}.p_value"
    tested = [row for row in rows if row.get(key) is not None]
    for row, q_value in zip(tested, q_values(np.array([row[key] for row in tested])).tolist(), strict=True):
        items = list(row.items())
        items.insert(list(row).index(key) + 1, (f"{findings.LINK}.q_value", q_value))
        row.clear()
        row.update(items)
