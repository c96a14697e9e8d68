"""`--marginal-likelihood`: a ladder of short runs from the posterior down to the prior.

Latent arrays are held at one posterior draw all the way down. One more step, at the top, goes from the
likelihood given those to the likelihood itself.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.errors import InputError
from phyloq.inference.ensemble import Ensemble, Goal
from phyloq.inference.sampler import LIKELIHOOD, NUMBERS
from phyloq.inference.stones import Stone, marginal_likelihood, next_power
from phyloq.models.model import Model
from phyloq.models.parts import Component
from phyloq.workflows.chains import drive, for_each_process
from phyloq.workflows.job import Fit, Job
from phyloq.workflows.mcmc import TARGET_ESS, build_sampler, sample, thinned_draws
from phyloq.workflows.run import Run

_DRAWS_FOR_LATENT = 100


def add_marginal_likelihood(run: Run, job: Job, fit: Fit) -> None:
    state = run.load("stones") or _first_state(run, job, fit)
    with np.errstate(all="ignore"):
        if not _descend(run, job, state):
            fit.converged = False
            fit.findings.notes.append("Time ran out during the stepping stones. Run again to go on.")
            return
        log_value, error = marginal_likelihood([Stone(*stone) for stone in state["stones"]])
        if state["held"]:
            gain, its_error = marginal_likelihood(
                [Stone(1.0, state["gains"][0]), Stone(0.0, state["gains"][1])]
            )
            log_value, error = log_value + gain, float(np.hypot(error, its_error))
    fit.findings.results["marginal_likelihood"] = {
        "log_value": log_value,
        "standard_error": error,
        "stones": len(state["stones"]),
        "divergences": state["divergences"],
    }
    fit.findings.notes.append(f"Log marginal likelihood {log_value:.2f}, with standard error {error:.2f}.")
    if state["divergences"]:
        fit.converged = False
        fit.findings.notes.append(
            f"{state['divergences']} trajectories diverged on the stepping stones, so that may be biased. "
            "Give firmer priors."
        )


def _first_state(run: Run, job: Job, fit: Fit) -> dict[str, Any]:
    state: dict[str, Any] = {"stones": [], "last_draws": [], "ensemble": None, "divergences": 0, "held": {}}
    if any(type(each).initial_latent is not Component.initial_latent for each in fit.model.components):
        if job.spec.mcmc.prior_only:
            raise InputError("This model's marginal likelihood needs its posterior. Remove prior_only.")
        fit = fit if fit.draws else sample(run, job)
        state["held"] = {key: array for key, array in fit.draws[-1].items() if key not in fit.model.values}
        state["gains"] = [_gains(fit.model, fit.draws, state["held"])]
    return state


def _gains(model: Model, draws: Sequence[Values], held: Values) -> Floats:
    """For some of the draws, the log-likelihood less that given the held arrays."""
    chosen = (
        {name: draw[name] for name in model.values}
        for draw in draws[:: max(1, len(draws) // _DRAWS_FOR_LATENT)]
    )
    return np.array(
        [[model.log_likelihood(values) - model.log_likelihood(values | held) for values in chosen]]
    )


def _descend(run: Run, job: Job, state: dict[str, Any]) -> bool:
    """Add stones to the state until the last is the prior. Return False if time runs out first."""
    settings, stones = job.spec.mcmc, state["stones"]
    ensemble, deadline = (
        state["ensemble"] and Ensemble.restore(state["ensemble"]),
        run.started + settings.max_seconds,
    )

    def save() -> None:
        run.save("stones", state | {"ensemble": ensemble and ensemble.state()})

    with run.progress("Stepping stones") as progress:
        while not stones or Stone(*stones[-1]).power:
            power = next_power(Stone(*stones[-1])) if stones else 1.0
            samplers = for_each_process(partial(build_sampler, job, power, state["held"]))
            sampler, rng = samplers(run), run.rng("stone", len(stones))
            if not ensemble and stones:
                ensemble = Ensemble.begin(sampler.adopt(state["last_draws"], rng))
            ensemble = ensemble or Ensemble.begin(sampler.start(job.start, rng, settings.chains))
            goal = Goal(
                1.5 * (settings.target_ess or TARGET_ESS),
                likelihood_only=True,
                least_windows=1 if stones else 3,
            )
            if not drive(run, samplers, ensemble, goal, deadline, save, lambda: progress.update(0)):
                save()
                return False
            if state["held"] and not stones:
                state["gains"].append(_gains(sampler.model, thinned_draws(sampler, ensemble), state["held"]))
            stones.append(Stone(power, ensemble.draws(NUMBERS)[:, :, LIKELIHOOD].copy()))
            state["last_draws"] = [
                sampler.values(ensemble.draw(index, -1)) for index in range(settings.chains)
            ]
            state["divergences"] += ensemble.num_divergences
            ensemble = None
            save()
            progress.update(1, f"power {power:.2g}")
    return True
