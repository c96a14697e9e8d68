"""`--alrt`, `-B` and `--standard-bootstrap`: support values as the tree's labels."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.core.editing import collapse, prune
from phyloq.io.newick import format_newick
from phyloq.search import support
from phyloq.search.problem import Problem, restore_duplicates
from phyloq.search.strategy import FAST, REPLICATE, Searcher, Strategy
from phyloq.search.support import Replicate
from phyloq.search.topology import Topology
from phyloq.workflows.job import Job
from phyloq.workflows.run import Run
from phyloq.workflows.search import call_searcher, known_values
from phyloq.workflows.workers import PerProcess

SCOUTS, FAST_SCOUTS = 32, 2
REPLICATES_PER_CHECKPOINT = 16


def add_support(run: Run, job: Job, problem: Problem, original: Ints) -> None:
    """Labels are SH-aLRT/fast bootstrap/standard bootstrap in percent, as far as they were asked for."""
    options, shared = run.options, PerProcess(partial(Searcher, problem))
    best = problem.fit(Topology.from_tree(prune(job.tree, problem.names)), known_values(job), run.threads)
    topology, columns = best.topology, {}

    def tally(replicates: Iterable[Replicate], suffix: str) -> list[str]:
        held, count, lines = np.zeros(len(topology.hashes)), 0, []
        for replicate in replicates:
            held, count = held + support.holds(topology, replicate), count + 1
            if options.bootstrap_trees:
                tree = replicate.topology.to_tree(
                    problem.names, np.where(replicate.unresolved, "x", "").tolist()
                )
                tree = replace(collapse(tree, np.array(tree.labels) == "x"), labels=None)
                lines.append(
                    format_newick(restore_duplicates(tree, job.inputs.names, original), digits=6) + "\n"
                )
        if lines:
            job.findings.files[suffix] = lines
        return _percent(held / count, "{:.0f}")

    if options.alrt or options.bootstrap:
        seed, count = int(run.rng("scouts").integers(2**63)), FAST_SCOUTS if options.fast else SCOUTS
        tasks = [(best, (seed, index)) for index in range(count if options.bootstrap else 0)]
        scouted = list(run.map(partial(call_searcher, shared, _scout), tasks)) if tasks else []
        rivals = support.find_rivals(shared.get(), best, scouted)
    if options.alrt:
        shares = np.zeros(len(topology.hashes))
        shares[rivals.branches] = support.sh_alrt(shared.get(), rivals, options.alrt, run.rng("alrt"))
        columns["SH-aLRT"] = [text.removesuffix(".0") for text in _percent(shares, "{:.1f}")]
    if options.bootstrap:
        replicates = support.fast_bootstrap(
            shared.get(), best, rivals, options.bootstrap, run.rng("bootstrap")
        )
        columns["bootstrap"] = tally(replicates, "bootstrap.nwk")
    if options.standard_bootstrap:
        columns["standard bootstrap"] = tally(_standard_replicates(run, problem), "standard_bootstrap.nwk")
    labels = ["/".join(values) for values in zip(*columns.values(), strict=True)]
    nodes = topology.nodes_for(job.tree, np.unique(original)).tolist()
    job.tree = replace(job.tree, labels=tuple(labels[node] if node >= 0 else "" for node in nodes))
    job.findings.results["support"] = {"kinds": list(columns)}


def _percent(shares: Floats, form: str) -> list[str]:
    return [form.format(100 * share) for share in shares.tolist()]


def _scout(searcher: Searcher, task: Any) -> Topology:
    return support.scout(searcher, *task)


def _standard_replicate(problem: Problem, strategy: Strategy, _: Run, seed: tuple[int, int]) -> Replicate:
    return support.standard_replicate(problem, strategy, seed)


def _standard_replicates(run: Run, problem: Problem) -> Iterator[Replicate]:
    """Each depends on the seed and its number alone, so a run can be resumed or given more."""
    count, seed = run.options.standard_bootstrap, int(run.rng("standard bootstrap").integers(2**63))
    done = (run.load("standard_bootstrap") or {"replicates": []})["replicates"]
    work = partial(_standard_replicate, problem, FAST if run.options.fast else REPLICATE)
    with run.progress("Bootstrap", count) as progress:
        progress.update(len(done))
        try:
            for topology, unresolved in run.map(work, [(seed, index) for index in range(len(done), count)]):
                done.append([topology.across, topology.lengths, unresolved])
                progress.update()
                if len(done) % REPLICATES_PER_CHECKPOINT == 0:
                    run.save("standard_bootstrap", {"replicates": done})
        finally:
            run.save("standard_bootstrap", {"replicates": done})
    return (Replicate(Topology(across, lengths), unresolved) for across, lengths, unresolved in done[:count])
