"""For a discrete trait: the tree to show a sample of trees on, and stochastic maps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from phyloq.core.findings import Table
from phyloq.io.newick import format_simmap
from phyloq.models.discrete.component import DiscreteTrait
from phyloq.models.discrete.history import History, simulate_history
from phyloq.models.discrete.tree_sample import most_credible
from phyloq.spec.discrete import DiscretePlan
from phyloq.workflows.job import Fit, Job
from phyloq.workflows.run import Run


def prepare(run: Run, job: Job) -> None:
    plan = job.plans["discrete"]
    if isinstance(plan, DiscretePlan) and plan.trees:
        plan.trees = job.inputs.trees  # They have been rooted since it was planned.
        job.tree = most_credible(plan.trees)


def finish(run: Run, job: Job, fit: Fit) -> None:
    [trait] = [part for part in fit.model.components if isinstance(part, DiscreteTrait)]
    count, draws, states = run.options.maps, fit.draws or [fit.values], trait.process.states

    def histories() -> Iterator[History]:
        """Both files are written from the same seeds, so that no more than one map is ever held."""
        reconstruction = None
        for number in range(count):
            if fit.draws or reconstruction is None:
                reconstruction = trait.reconstruct(
                    fit.model, draws[(2 * number + 1) * len(draws) // (2 * count)]
                )
            tree, matrix, root, messages, _ = reconstruction
            yield simulate_history(tree, matrix, root, run.rng("map", number), messages.below)

    def rows() -> Iterator[tuple[Any, ...]]:
        for number, history in enumerate(histories(), 1):
            tree = history.tree
            times = tree.depths()[tree.parent[history.nodes]] + history.times
            order = np.argsort(times, kind="stable")
            columns = (each[order].tolist() for each in (times, history.sources, history.targets))
            for time, source, target in zip(*columns, strict=True):
                yield number, time, states[source], states[target]

    if count:
        fit.findings.files["maps.nwk"] = (
            format_simmap(h.tree, h.segments(states)) + "\n" for h in histories()
        )
        fit.findings.tables["maps"] = Table(["map", "time_from_root", "from", "to"], rows())
