"""`-m auto`: a model for each partition, and the ranking of those that were tried."""

from dataclasses import replace
from functools import partial
from typing import Any

from phyloq.core.findings import Table
from phyloq.core.tree import Tree
from phyloq.inference.maximum import maximise
from phyloq.models.branches import LENGTHS, FixedBranches, FreeBranches, ScaledBranches
from phyloq.models.model import Model
from phyloq.models.parts import Provider
from phyloq.models.sequence.partition import Sites
from phyloq.search.model_choice import TOLERANCE, Chooser
from phyloq.spec.model_string import read_model
from phyloq.spec.place import Place
from phyloq.spec.sequence import SequencePlan
from phyloq.workflows.job import Job
from phyloq.workflows.run import Run

MISSING_CONSTANT_SITES = 10.0
"""Where a model expects this many constant sites and there are none, they have been filtered out."""


def choose_models(run: Run, job: Job, plan: SequencePlan, provisional: SequencePlan) -> SequencePlan:
    """Also leaves the chosen models' estimates in `job.start`."""
    saved = run.load("models")
    if saved is None:
        run.save("models", saved := _choose(run, job, plan, provisional))
    models, rows = list(plan.models), []
    for index, ranking in zip(saved["partitions"], saved["rankings"], strict=True):
        models[index] = read_model(ranking[0]["model"], models[index].alphabet, Place())
        name = {"partition": plan.partitions[index].name} if len(models) > 1 else {}
        rows += [name | row for row in ranking]
        if models[index].variable_only > plan.models[index].variable_only:
            where = f"Partition {name['partition']}" if name else "The alignment"
            job.findings.notes.append(f"{where} has no constant site, so +ASC corrects for their removal.")
    job.findings.results["model_ranking"] = rows
    job.findings.tables["models"] = Table(list(rows[0]), [list(row.values()) for row in rows])
    job.start = saved["values"]
    if not job.fix_lengths and not job.has_clock:
        job.tree = job.tree.with_lengths(saved["lengths"])
    return plan.with_models(models)


def _choose(run: Run, job: Job, plan: SequencePlan, provisional: SequencePlan) -> dict[str, Any]:
    """One alignment gets free branch lengths under each model. Partitions share theirs up to a factor."""
    component = provisional.build(job.tree, run.threads)
    num_sites, held = component.num_observations, job.fix_lengths and not job.has_clock

    def provider_on(tree: Tree) -> Provider:
        return FixedBranches(tree) if held else FreeBranches(tree, num_sites, not component.depends_on_root)

    model = Model(provider_on(job.tree), [component])
    values = maximise(model, job.start or {}, tolerance=TOLERANCE).values
    tree, tasks = model.fitted_tree(values), {}
    for index, (sites, speed) in enumerate(zip(plan.sites, component.speeds(values), strict=True)):
        if sites.model.family != "auto":
            continue
        if not sites.patterns.constant_share and not sites.model.invariant:
            unseen = component.partitions[index].unseen_columns(values, tree.lengths * speed)[1].sum()
            filtered = bool(sites.model.variable_only or unseen > MISSING_CONSTANT_SITES)
            sites = replace(sites, model=replace(sites.model, variable_only=filtered))
        scaled = ScaledBranches(tree.with_lengths(tree.lengths * speed), sites.patterns.num_changes)
        tasks[index] = sites, scaled if sites.name else provider_on(tree)
    rankings = []
    with run.progress("Choosing a model", len(tasks) if len(tasks) > 1 else None) as progress:
        for ranking in run.map(partial(_rank, progress.update if len(tasks) == 1 else None), tasks.values()):
            rankings.append([candidate.row() for candidate in ranking])
            values = values | ranking[0].values
            progress.update()
    lengths = model.fitted_tree(values).lengths
    values.pop(LENGTHS, None)
    return {"partitions": list(tasks), "rankings": rankings, "values": values, "lengths": lengths}


def _rank(tick: Any, run: Run, task: tuple[Sites, Provider]) -> Any:
    return Chooser(*task, run.threads, tick).rank()
