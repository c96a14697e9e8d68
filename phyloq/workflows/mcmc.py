"""A fit by MCMC: run the chains, write their traces, and summarise the posterior."""

import math
from functools import partial
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.findings import Findings
from phyloq.inference.diagnostics import Diagnostics, diagnose, highest_density
from phyloq.inference.ensemble import R_HAT_LIMIT, Ensemble, Goal
from phyloq.inference.sampler import COORDINATES, DENSITIES, NUMBERS, Sampler
from phyloq.io.traces import trace_lines, tree_trace_lines
from phyloq.models.branches import LENGTHS
from phyloq.models.parts import Estimate
from phyloq.workflows.chains import drive, for_each_process
from phyloq.workflows.job import Fit, Job
from phyloq.workflows.run import Run, log

TARGET_ESS = 400.0
MAX_THINNED_DRAWS = 1000


def sample(run: Run, job: Job) -> Fit:
    settings, deadline = job.spec.mcmc, run.started + job.spec.mcmc.max_seconds
    samplers = for_each_process(partial(build_sampler, job, 0.0 if settings.prior_only else 1.0, None))
    sampler, target_ess = samplers(run), settings.target_ess or TARGET_ESS
    goal = Goal(settings.target_ess if settings.draws else target_ess, settings.draws)
    if stored := run.load("chains"):
        ensemble = Ensemble.restore(stored)
        log.info("Resuming the chains from iteration %d.", ensemble.num_iterations)
    else:
        with np.errstate(all="ignore"):
            ensemble = Ensemble.begin(sampler.start(job.start, run.rng("chains"), settings.chains))
    names = sampler.names(ensemble.chains[0])

    def save() -> None:
        if run.outputs is not None:
            run.save("chains", ensemble.state())
            _write_traces(run, job, sampler, ensemble, names)

    def report() -> None:
        progress.update(ensemble.num_iterations - progress.done, ensemble.status)

    with run.progress("MCMC") as progress:
        drive(run, samplers, ensemble, goal, deadline, save, report)
    save()
    with np.errstate(all="ignore"):
        diagnostics = diagnose(ensemble.draws(NUMBERS))
        fit = _summarise(job, sampler, ensemble, names, diagnostics)
    problems = _problems(sampler, ensemble, names, diagnostics, target_ess)
    fit.converged = not problems
    fit.findings.add(_run_findings(job, ensemble, diagnostics, problems))
    return fit


def build_sampler(job: Job, power: float, held: Values | None, threads: int) -> Sampler:
    if samples_topologies(job):
        from phyloq.search.sampler import TopologySampler

        return TopologySampler(job.build(threads), power, held)
    return Sampler(job.build(threads), power, held)


def samples_topologies(job: Job) -> bool:
    """Whether MCMC on this job moves the topology too."""
    is_unrooted_alignment = list(job.plans) == ["sequence"] and not job.depends_on_root
    return job.infer_topology and is_unrooted_alignment and not job.fix_lengths and len(job.inputs.names) > 3


def _write_traces(run: Run, job: Job, sampler: Sampler, ensemble: Ensemble, names: list[str]) -> None:
    count = 0 if ensemble.warming else ensemble.num_draws
    tree_varies = any(not parameter.fixed for parameter in sampler.model.provider.parameters)
    for chain in range(len(ensemble.chains)):
        rows = ensemble.rows(chain)[NUMBERS][:count] if count else np.empty((0, len(names)))
        run.write(f"trace{chain + 1}.log", trace_lines(names, rows, ensemble.spacing))
        if tree_varies:
            trees = (sampler.tree(ensemble.draw(chain, index)) for index in range(count))
            lines = tree_trace_lines(job.tree.names, trees, ensemble.spacing, job.depends_on_root)
            run.write(f"trace{chain + 1}.trees", lines)


def _summarise(
    job: Job, sampler: Sampler, ensemble: Ensemble, names: list[str], diagnostics: Diagnostics
) -> Fit:
    model, draws, findings = sampler.model, thinned_draws(sampler, ensemble), Findings()
    if samples_topologies(job):
        from phyloq.workflows.topologies import summarise_topologies

        model, values, findings = summarise_topologies(sampler, ensemble, job.inputs.options)
        draws = [{name: draw[name] for name in model.values} | {LENGTHS: values[LENGTHS]} for draw in draws]
    else:
        values = _central_values(sampler, ensemble)
        if LENGTHS in values:
            lengths = np.array([model.provider.branches(draw).durations[:-1] for draw in draws])
            findings.annotations["length_95%_HPD"] = [*np.transpose(highest_density(lengths)).tolist(), None]
        if job.infer_topology and not job.has_clock and job.tree.num_tips > 3:
            findings.notes.append("The topology was held at its maximum-likelihood estimate.")
    parameters = {name: values[name] for name in model.values}
    fit = Fit.from_estimate(model, Estimate(values, model.log_likelihood(parameters), False))
    fit.draws, fit.findings = draws, findings
    columns = _describe(ensemble.draws(NUMBERS).reshape(-1, len(names))) | diagnostics._asdict()
    for index, name in list(enumerate(names))[len(DENSITIES) :]:
        fit.parameters[name] |= {key: float(column[index]) for key, column in columns.items()}
    return fit


def _describe(numbers: Floats) -> dict[str, Floats]:
    """Summarise each column, leaving out the draws in which it is undefined."""
    lower, upper = highest_density(numbers)
    columns = {"estimate": np.median(numbers, 0), "lower": lower, "upper": upper}
    columns |= {"mean": numbers.mean(0), "sd": numbers.std(0, ddof=min(1, len(numbers) - 1))}
    undefined = np.isnan(numbers)
    for index in np.flatnonzero(undefined.any(0) & ~undefined.all(0)):
        for key, value in _describe(numbers[~undefined[:, index], index, None]).items():
            columns[key][index] = value[0]
    return columns


def _central_values(sampler: Sampler, ensemble: Ensemble) -> Values:
    """The coordinates' medians; or where those fall between peaks, the best draw on the median tree."""
    densities = ensemble.draws(NUMBERS)[:, :, 0]
    best = ensemble.draw(*map(int, np.unravel_index(densities.argmax(), densities.shape)))
    median, mixed = np.median(np.concatenate(ensemble.draws(COORDINATES)), 0), best[COORDINATES].copy()
    of_tree = {parameter.name for parameter in sampler.model.provider.parameters}
    for parameter, _, place in sampler.posterior.coordinates.blocks:
        if parameter.name in of_tree:
            mixed[place] = median[place]
    for x in (median, mixed, best[COORDINATES]):
        values = sampler.values(best | {COORDINATES: x})
        if sampler.posterior(x)[0] >= np.median(densities):
            break
    return values


def thinned_draws(sampler: Sampler, ensemble: Ensemble) -> list[Values]:
    num_chains = len(ensemble.chains)
    step = math.ceil(ensemble.num_draws * num_chains / MAX_THINNED_DRAWS)
    indices = range(0, ensemble.num_draws, step)
    return [sampler.values(ensemble.draw(chain, index)) for chain in range(num_chains) for index in indices]


def _problems(
    sampler: Sampler, ensemble: Ensemble, names: list[str], diagnostics: Diagnostics, target_ess: float
) -> list[str]:
    """Why the run has not converged."""
    if ensemble.warming:
        return ["Time ran out during warm-up, so these are not posterior draws. Run again to go on."]
    problems, (ess, r_hat) = [], diagnostics
    if not r_hat.max() < R_HAT_LIMIT:
        problems.append(f"R-hat is {r_hat.max():.3f} for {names[r_hat.argmax()]}, not below {R_HAT_LIMIT}.")
    if ess.min() < target_ess:
        problems.append(f"ESS is {ess.min():.0f} for {names[ess.argmin()]}, short of {target_ess:g}.")
    if sampler.shortfall(ensemble.draws, target_ess) > 1:
        problems.append("The chains do not yet agree on the frequencies of splits.")
    if problems:
        problems.append("Run again with higher limits to extend the chains.")
    if ensemble.num_divergences:
        problems.append(
            f"{ensemble.num_divergences} trajectories diverged even with steps a thousand times shorter, "
            "so part of the posterior may be missing. Give firmer priors, or fix what the data leave free."
        )
    return problems


def _run_findings(job: Job, ensemble: Ensemble, diagnostics: Diagnostics, problems: list[str]) -> Findings:
    results: dict[str, Any] = {
        "chains": len(ensemble.chains),
        "draws": ensemble.num_draws,
        "thinning": ensemble.spacing,
        "warm_up": ensemble.num_warm_up,
        "divergences": ensemble.num_divergences,
        "least_ess": float(diagnostics.ess.min()),
        "largest_r_hat": float(diagnostics.r_hat.max()),
        "step_size": ensemble.chains[0].step_size,
        "gradients": sum(chain.num_gradients for chain in ensemble.chains),
        "prior_only": job.spec.mcmc.prior_only,
    }
    summary = (
        "{chains} chains of {draws} draws: least ESS {least_ess:.0f}, largest R-hat {largest_r_hat:.3f}, "
        "{divergences} divergences."
    )
    ignored = ["These are draws from the prior; the data were ignored."] * job.spec.mcmc.prior_only
    return Findings({"mcmc": results}, notes=[*ignored, summary.format_map(results), *problems])
