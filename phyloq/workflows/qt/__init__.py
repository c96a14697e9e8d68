"""A QT fit: each side alone, then both together, and the link test."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from phyloq.models.discrete.findings import thinned
from phyloq.models.parts import Estimate
from phyloq.models.qt.component import JUMPS, BranchJumps, Joint
from phyloq.models.qt.draws import Estimated, Journal
from phyloq.models.qt.sampled import Sampled
from phyloq.models.qt.scan import q_values
from phyloq.spec.qt import QtPlan, is_ultrametric
from phyloq.workflows.allotment import allotted_memory
from phyloq.workflows.job import Fit, Job
from phyloq.workflows.qt import apart, findings, maximum
from phyloq.workflows.run import Run

MOST_DRAWS_FOR_BRANCHES = 50


def _kept(run: Run, name: str, description: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """A slow step's result, which a later invocation reads back."""
    if (state := run.load(f"qt.{name}")) is None:
        with run.progress(description), np.errstate(all="ignore"):
            run.save(f"qt.{name}", state := compute())
    return state


def _journal(run: Run, name: str) -> Journal:
    """Checkpoints within a slow step."""
    results, numbers = (run.load(f"qt.{name}.pieces") or {"results": []})["results"], count()

    def piece(work: Callable[[], Any]) -> Any:
        if (number := next(numbers)) == len(results):
            results.append(work())
            run.save(f"qt.{name}.pieces", {"results": results})
        return results[number]

    return piece


def _plan(job: Job) -> QtPlan:
    plan = job.plans["qt"]
    assert isinstance(plan, QtPlan)
    return plan


def prepare(run: Run, job: Job) -> None:
    plan = _plan(job)
    plan.seed, plan.most_walks = run.seed, max(1, allotted_memory() // (2 * job.memory()))
    if not is_ultrametric(job.tree):
        job.findings.notes.append(
            "The tips are not all equally far from the root. That is right for dated samples; but if the "
            "lengths are substitutions, they absorb the gene's bursts. Use a tree dated from other data."
        )
    joint = plan.build(job.tree, run.threads)
    is_free = any(not parameter.fixed for parameter in joint.parameters)
    if job.spec.mcmc.prior_only or not (is_free or plan.test):
        return
    plan.alone = _kept(
        run, "alone", "Gene and phenotype apart", lambda: apart.fit_each(joint, run.rng("qt", "alone"))
    )
    if is_free:
        plan.start = job.start = _kept(
            run,
            "start",
            "Finding a start",
            lambda: maximum.find_start(joint, plan.alone, run.rng("qt", "start")),
        )


def estimate(run: Run, job: Job) -> Fit | None:
    if job.method == "mcmc" or _plan(job).algorithm == "product":
        return None
    model = job.build(run.threads)
    joint = model.components[0]
    assert isinstance(joint, Sampled)

    peak = Estimate(joint.values, np.nan, True)
    if any(not parameter.fixed for parameter in joint.parameters):
        rng, journal = run.rng("qt", "maximum"), _journal(run, "maximum")
        peak = Estimate(
            **_kept(
                run, "maximum", "Maximising", lambda: vars(maximum.ascend(joint, joint.values, rng, journal))
            )
        )
    journal = _journal(run, "likelihood")
    kept = _kept(
        run, "likelihood", "Estimating the likelihood", lambda: {"both": joint.estimate(peak.values, journal)}
    )
    estimated, jumps = Estimated(*kept["both"][0]), BranchJumps(*kept["both"][1])
    joint.remember(peak.values, estimated, jumps)
    converged = peak.converged and estimated.reliable
    return Fit.from_estimate(
        model, replace(peak, log_likelihood=estimated.log_likelihood, converged=converged)
    )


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
            run, "test", "Testing the link", lambda: apart.run_test(joint, plan.alone, run.rng("qt", "test"))
        )
        findings.add_test(found, joint, state["test"])
        if "sites" in state:
            findings.add_sites(found, *state["sites"])
    fit.findings.add(found)


def _branch_jumps(joint: Joint, fit: Fit) -> BranchJumps:
    if fit.draws and isinstance(joint, Sampled):
        counts = np.array([draw[JUMPS] for draw in fit.draws])
        return BranchJumps(counts.mean(axis=0), (counts > 0).mean(axis=0))
    draws = thinned(fit.draws or [fit.values], MOST_DRAWS_FOR_BRANCHES)
    return BranchJumps(*np.mean([joint.branch_jumps(values) for values in draws], axis=0))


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
