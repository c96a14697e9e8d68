"""Run an ensemble of chains on the workers, with checkpoints."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from phyloq.inference.ensemble import Ensemble, Goal
from phyloq.inference.sampler import Leg, Sampler, Travelled
from phyloq.workflows.run import Run
from phyloq.workflows.workers import PerProcess

SECONDS_BETWEEN_CHECKPOINTS = 5.0
"""Or more, so that saving takes no more than its share of the time."""
_SAVING_SHARE = 0.02
_SECONDS_FOR_EACH_LEG = 2.0

Samplers = Callable[[Run], Sampler]
"""Gives the sampler of the process that calls it. It can be pickled."""


def for_each_process(build: Callable[[int], Sampler]) -> Samplers:
    """`build` takes the number of threads."""
    return partial(_get, PerProcess(build))


def _get(kept: PerProcess[Sampler], run: Run) -> Sampler:
    return kept.get(run.threads)


def drive(
    run: Run,
    samplers: Samplers,
    ensemble: Ensemble,
    goal: Goal,
    deadline: float,
    save: Callable[[], None],
    report: Callable[[], None],
) -> bool:
    """Advance the chains to their goal, and return True; or to the monotonic time `deadline`.

    `save` is called at intervals, and before a signal ends the run. `report` is called every few seconds.
    """
    due, has_moved = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS, False
    with run.deferred_stop(), np.errstate(all="ignore"):
        while not run.stopping:
            legs = ensemble.legs(goal)
            if not legs:
                if ensemble.meet(samplers(run), goal):
                    return True
                continue
            if time.monotonic() > deadline and has_moved and ensemble.num_draws:
                return False
            seconds = min(_SECONDS_FOR_EACH_LEG, (deadline - time.monotonic()) / len(legs))
            for index, travelled in zip(
                legs, run.map(partial(_travel, samplers, seconds), legs.values()), strict=True
            ):
                ensemble.absorb(index, travelled)
            has_moved = True
            report()
            if (started := time.monotonic()) > due and not run.stopping:
                save()
                due = started + max(SECONDS_BETWEEN_CHECKPOINTS, (time.monotonic() - started) / _SAVING_SHARE)
        save()
    return False


def _travel(samplers: Samplers, seconds: float, run: Run, leg: Leg) -> Travelled:
    sampler = samplers(run)
    end = time.monotonic() + seconds
    with np.errstate(all="ignore"):
        return sampler.travel(leg, lambda: run.stopping or time.monotonic() > end)
