"""Before an alignment is fitted: choose its model, infer its tree, and find the branches' support."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from phyloq.core.arrays import Ints, Values
from phyloq.core.editing import prune
from phyloq.core.tree import Tree
from phyloq.io.names import listing
from phyloq.io.newick import format_newick
from phyloq.search.model_choice import stand_in
from phyloq.search.problem import FEWEST_TIPS, Problem, Scored, restore_duplicates, without_data
from phyloq.search.strategy import DEFAULT, FAST, THOROUGH, Attempt, Searcher, State, Strategy
from phyloq.search.topology import Topology
from phyloq.spec.sequence import SequencePlan
from phyloq.workflows.job import Job
from phyloq.workflows.logs import log
from phyloq.workflows.run import Run
from phyloq.workflows.workers import PerProcess

SECONDS_BETWEEN_CHECKPOINTS = 10.0


def prepare(run: Run, job: Job) -> None:
    options, names = run.options, job.inputs.names
    plan: SequencePlan = job.plans["sequence"]  # type: ignore[assignment]
    if job.tree is None and len(names) < FEWEST_TIPS:
        job.tree = Tree.from_parents(
            names, np.array([len(names)] * len(names) + [-1]), np.full(len(names) + 1, 0.1)
        )
    infers = job.infer_topology and len(names) >= FEWEST_TIPS
    if plan.chooses_model:
        from phyloq.workflows.model_choice import choose_models

        provisional = plan.with_models(
            [stand_in(each) if each.family == "auto" else each for each in plan.models]
        )
        if infers:
            _infer(run, job, provisional, FAST, "first_tree")
        plan = job.plans["sequence"] = choose_models(run, job, plan, provisional)
    if infers:
        _infer(run, job, plan, _strategy(run, job), "search")
    if (options.bootstrap or options.alrt or options.standard_bootstrap) and len(names) >= FEWEST_TIPS:
        from phyloq.workflows.support import add_support

        add_support(run, job, *distinct_problem(job, plan, infers))


def _strategy(run: Run, job: Job) -> Strategy:
    if run.options.thorough or run.options.fast:
        return THOROUGH if run.options.thorough else FAST
    if job.method == "mcmc":
        from phyloq.workflows.mcmc import samples_topologies

        return FAST if samples_topologies(job) else DEFAULT
    return DEFAULT


def distinct_problem(job: Job, plan: SequencePlan, merge: bool = True) -> tuple[Problem, Ints]:
    """The problem without its identical sequences, if `merge`; and each sequence's original."""
    problem = Problem(plan.sites, plan.partition_rates, job.inputs.names).reversible()
    original = problem.originals() if merge else np.arange(len(problem.names))
    return problem.with_tips(np.unique(original)), original


def known_values(job: Job) -> Values:
    """Estimates to start from. Those of a non-reversible model do not fit its stand-in."""
    return {} if job.plans["sequence"].depends_on_root else job.start or {}


def call_searcher(searcher: PerProcess[Searcher], function: Callable[..., Any], _: Run, task: Any) -> Any:
    return function(searcher.get(), task)


def _infer(run: Run, job: Job, plan: SequencePlan, strategy: Strategy, name: str) -> None:
    problem, original = distinct_problem(job, plan)
    shared = PerProcess(partial(Searcher, problem))

    def whole_tree(state: State) -> Tree:
        return restore_duplicates(state.best.topology.to_tree(problem.names), job.inputs.names, original)

    def save(state: State) -> None:
        run.save(name, _pack(state))
        if not state.finished:
            run.write("best.nwk", [format_newick(whole_tree(state)), "\n"])
        elif run.outputs is not None and "best.nwk" in run.outputs.owned():
            run.outputs.path("best.nwk").unlink(missing_ok=True)

    def attempts(tasks: Sequence[Attempt]) -> Iterable[tuple[Topology, float]]:
        return run.map(partial(call_searcher, shared, Searcher.attempt), tasks)

    state = saved = _unpack(run.load(name))
    if state is None or not state.finished:
        seed, latest = int(run.rng(name).integers(2**63)), time.monotonic()
        with run.progress("Searching") as progress:
            try:
                if state is None:
                    start = Topology.from_tree(prune(job.tree, problem.names)) if job.tree else None
                    state = shared.get().begin(start, known_values(job), seed, run.threads)
                for following in shared.get().run(state, strategy, seed, attempts, run.threads):
                    state = following
                    progress.update(1, f"best log-likelihood {state.best.log_likelihood:.3f}")
                    if time.monotonic() > latest + SECONDS_BETWEEN_CHECKPOINTS and not state.finished:
                        save(state)
                        saved, latest = state, time.monotonic()
            finally:
                if state is not None and state is not saved:
                    save(state)
    job.tree = whole_tree(state)
    job.start = state.best.values if not plan.depends_on_root else None
    if name == "search":
        summary = {"generations": state.generation, "attempts": state.generation * strategy.width}
        job.findings.results["search"] = summary | {"distinct_sequences": len(problem.names)}
        if empty := list(compress(job.inputs.names, without_data(plan.sites))):
            job.findings.notes.append(
                f"There are no data for {listing(empty)}, whose place in the tree is arbitrary."
            )
        if strategy.width:
            log.info("Search: %(attempts)d attempts in %(generations)d generations", summary)


def _pack(state: State) -> dict[str, Any]:
    best = state.best
    tree = {"across": best.topology.across, "lengths": best.topology.lengths}
    progress = {"generation": state.generation, "idle": state.idle, "finished": state.finished}
    return {"tree": tree, "values": best.values, "log_likelihood": best.log_likelihood, "progress": progress}


def _unpack(saved: dict[str, Any] | None) -> State | None:
    if saved is None:
        return None
    return State(
        Scored(Topology(**saved["tree"]), saved["values"], saved["log_likelihood"]), **saved["progress"]
    )
