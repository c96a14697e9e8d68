"""One fit, from a checked job to its result."""

import shlex
import time
from dataclasses import replace
from functools import partial

import numpy as np

from phyloq.core.errors import InputError
from phyloq.core.findings import Findings
from phyloq.core.options import FitOptions
from phyloq.core.version import __version__
from phyloq.workflows.allotment import allotted_memory
from phyloq.workflows.job import Fit, Job, hooks
from phyloq.workflows.logs import log
from phyloq.workflows.outputs import Outputs
from phyloq.workflows.results import SUFFIXES, Result, finished_result, write_result
from phyloq.workflows.resume import Request, opened
from phyloq.workflows.rooting import place_root
from phyloq.workflows.run import Run
from phyloq.workflows.summary import describe_data, format_bytes


def run_job(run: Run, job: Job, request: Request[FitOptions], outputs: Outputs | None) -> Result:
    """Start the fit, or resume it, or read its result back."""
    needed, available = job.memory(), allotted_memory()
    if needed > available:
        raise InputError(
            f"This fit needs about {format_bytes(needed)} of memory, and the job has "
            f"{format_bytes(available)}. Ask for more, or fit fewer tips or a simpler model."
        )
    run.workers.limit(available // needed)
    if outputs is not None and (job.method == "mcmc" or job.has_clock or run.options.ancestral):
        outputs.refuse_input("nex")
    with opened(request, outputs, SUFFIXES) as state:
        if outputs is not None and state.finished is not None:
            return finished_result(state.finished, outputs)
        run = replace(run, options=state.options, seed=state.seed, outputs=outputs, started=time.monotonic())
        asked_for_less = replace(state.options, seed=None) != replace(request.options, seed=None)
        job.inputs = replace(job.inputs, options=state.options)
        if asked_for_less:  # The outputs of earlier invocations are made again, and need planning for.
            job.plans = job.spec.plan(job.inputs)
        log.info("%s", shlex.join(request.command), extra={"file_only": True})
        log.info(
            "phyloq %s, seed %d, %d thread%s", __version__, run.seed, run.threads, "s" * (run.threads > 1)
        )
        log.info("Data: %s", describe_data(job.sizes))
        for note in job.findings.notes:
            log.info("%s", note)
        models = _log_models(job, {})
        prepare(run, job)
        _log_models(job, models)
        fit = _estimate(run, job)
        findings = _gather_findings(run, job, fit)
        log.info("Log-likelihood %.4f after %.1f s", fit.log_likelihood, time.monotonic() - run.started)
        return write_result(job, fit, findings, state.provenance, outputs)


def _log_models(job: Job, known: dict[str, str]) -> dict[str, str]:
    models = job.models
    for name, description in models.items():
        if known.get(name) != description:
            log.info("Model for %s: %s", name, description)
    return models


def prepare(run: Run, job: Job) -> None:
    """Settle the model, the tree and its root."""
    first = [plan.workflow for name, plan in job.plans.items() if name == "sequence" and plan.workflow]
    for hook in hooks(first, "prepare"):
        hook(run, job)
    place_root(run, job)
    for hook in hooks([workflow for workflow in job.workflows if workflow not in first], "prepare"):
        hook(run, job)


def _estimate(run: Run, job: Job) -> Fit:
    fit = next(
        (fit for hook in hooks(job.workflows, "estimate") if (fit := hook(run, job)) is not None), None
    )
    if fit is None and job.method == "mcmc":
        from phyloq.workflows.mcmc import sample

        fit = sample(run, job)
    if fit is None:
        from phyloq.inference.maximum import maximise

        model = job.build(run.threads)
        fit = Fit.from_estimate(model, maximise(model, job.start, seed=run.seed))
    if job.method == "ml" and not np.isfinite(fit.log_likelihood):
        raise InputError(
            "The data are impossible under this model and tree. Free the fixed parameters, allow more "
            "transitions, or give branches of length zero a small positive length."
        )
    for hook in hooks(job.workflows, "finish"):
        hook(run, job, fit)
    if run.options.intervals and not any(hook(run, job, fit) for hook in hooks(job.workflows, "intervals")):
        from phyloq.workflows.intervals import add_intervals

        add_intervals(run, job, fit)
    if run.options.marginal_likelihood:
        from phyloq.workflows.marginal import add_marginal_likelihood

        add_marginal_likelihood(run, job, fit)
    return fit


def _gather_findings(run: Run, job: Job, fit: Fit) -> Findings:
    from phyloq.inference.maximum import maximise
    from phyloq.models.parts import Outcome

    findings, options = Findings(), run.options
    findings.add(job.findings)
    for part in fit.model.parts:
        rng, maximiser = run.rng("findings", part.section), partial(maximise, seed=run.seed)
        outcome = Outcome(fit.model, fit.values, rng, maximiser, fit.draws, options.ancestral, options.maps)
        findings.add(part.findings(outcome))
    findings.add(fit.findings)
    return findings
