"""`--marginal-likelihood`: a ladder of short runs from the posterior down to the prior."""

import time
from functools import partial

import numpy as np

from phyloq.core.arrays import Values
from phyloq.inference.ensemble import Ensemble, Goal
from phyloq.inference.sampler import LIKELIHOOD, NUMBERS
from phyloq.inference.stones import Stone, marginal_likelihood, next_power
from phyloq.workflows.chains import drive, for_each_process
from phyloq.workflows.job import Fit, Job
from phyloq.workflows.mcmc import TARGET_ESS, build_sampler
from phyloq.workflows.run import Run


def add_marginal_likelihood(run: Run, job: Job, fit: Fit) -> None:
    settings, deadline = job.spec.mcmc, time.monotonic() + job.spec.mcmc.max_seconds
    stored = run.load("stones") or {"stones": [], "draws": [], "ensemble": None, "divergences": 0}
    stones = stored["stones"] = [Stone(*stone) for stone in stored["stones"]]
    ensemble = stored["ensemble"] and Ensemble.restore(stored["ensemble"])
    target_ess = 1.5 * (settings.target_ess or TARGET_ESS)

    def save() -> None:
        run.save("stones", stored | {"ensemble": ensemble and ensemble.state()})

    with run.progress("Stepping stones") as progress, np.errstate(all="ignore"):
        while not stones or stones[-1].power:
            power = next_power(stones[-1]) if stones else 1.0
            samplers = for_each_process(partial(build_sampler, job, power, True))
            sampler, rng = samplers(run), run.rng("stone", len(stones))
            goal = Goal(target_ess, likelihood_only=True, least_windows=1 if stones else 3)
            if not ensemble:
                draws: list[Values] = stored["draws"]
                start = sampler.adopt(draws, rng) if draws else sampler.start(job.start, rng, settings.chains)
                ensemble = Ensemble.begin(start)
            if not drive(run, samplers, ensemble, goal, deadline, save, lambda: progress.update(0)):
                save()
                fit.converged = False
                fit.findings.notes.append("Time ran out during the stepping stones. Run again to go on.")
                return
            stones.append(Stone(power, ensemble.draws(NUMBERS)[:, :, LIKELIHOOD].copy()))
            stored["draws"] = [sampler.values(ensemble.draw(index, -1)) for index in range(settings.chains)]
            stored["divergences"] += ensemble.num_divergences
            ensemble = None
            save()
            progress.update(1, f"power {power:.2g}")
        log_value, error = marginal_likelihood(stones)
    fit.findings.results["marginal_likelihood"] = {
        "log_value": log_value,
        "standard_error": error,
        "stones": len(stones),
        "divergences": stored["divergences"],
    }
    fit.findings.notes.append(f"Log marginal likelihood {log_value:.2f}, with standard error {error:.2f}.")
    if stored["divergences"]:
        fit.findings.notes.append(
            f"{stored['divergences']} trajectories diverged on the stepping stones, so that may be biased. "
            "Give firmer priors."
        )
