"""The rooting options, for models other than clocks, which find their own best root."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from phyloq.core.rooting import inferred_outgroup_root, midpoint_root, outgroup_root, reroot, unroot
from phyloq.core.tree import Tree
from phyloq.io.matching import find_tips
from phyloq.workflows.job import Job
from phyloq.workflows.run import Run

MOST_BRANCHES_TRIED = 400
MOST_ROUNDS = 5
POSITIONS = np.linspace(0.05, 0.95, 19)
"""Along a branch. A root on a tip could explain that tip's continuous traits perfectly."""


def place_root(run: Run, job: Job) -> None:
    from phyloq.inference.maximum import maximise
    from phyloq.models.branches import LENGTHS

    options, rooting = run.options, midpoint_root
    if options.outgroup:
        tips = find_tips(job.inputs.names, options.outgroup, "--outgroup", skip_absent=True)
        rooting = partial(outgroup_root, tips=tips)
        if job.infer_topology:  # A refusal now would waste the search.
            rooting = partial(inferred_outgroup_root, tips=tips, notes=job.findings.notes)
    elif options.root in (None, "keep") or (options.root == "best" and job.has_clock):
        return
    elif not job.fix_lengths and not job.has_clock:
        model = job.build(run.threads)
        job.tree = model.fitted_tree(maximise(model, job.start, seed=run.seed).values)
    job.tree = rooting(job.tree)
    if job.start is not None:
        job.start.pop(LENGTHS, None)
    if len(job.inputs.trees) > 1:
        job.inputs = replace(job.inputs, trees=[job.tree, *map(rooting, job.inputs.trees[1:])])
    if options.root == "best" and not job.depends_on_root:
        job.findings.notes.append("Every root is as likely under this model, so the root is the midpoint.")
    elif options.root == "best":
        job.tree = _most_likely_root(run, job)


def _most_likely_root(run: Run, job: Job) -> Tree:
    """Fit the model, move the root to where those values are likeliest, and repeat until it stays."""
    from phyloq.inference.maximum import maximise
    from phyloq.models.branches import FixedBranches
    from phyloq.models.model import Model

    tree = job.tree
    for _ in range(MOST_ROUNDS):
        model = job.build(run.threads, tree)
        estimate = maximise(model, seed=run.seed)
        tree = model.fitted_tree(estimate.values)
        fixed = Model(FixedBranches(tree), model.components)

        def score(candidate: Tree, fixed: Model = fixed, values: dict = estimate.values) -> float:
            return float(np.nan_to_num(fixed.rebind(candidate).log_likelihood(values), nan=-np.inf))

        candidate = _best_candidate(unroot(tree), score)
        if not score(candidate) > estimate.log_likelihood + 1e-3:
            break
        tree = candidate
    return tree


def _best_candidate(tree: Tree, score: Callable[[Tree], float]) -> Tree:
    """Try every branch, or in a large tree a sample of them and then the neighbours of the best."""

    @cache
    def score_branch(node: int) -> float:
        return score(reroot(tree, node))

    best, previous = max(range(0, tree.root, 1 + tree.root // MOST_BRANCHES_TRIED), key=score_branch), -1
    while best != previous:
        above = int(tree.parent[best])
        near = [best, above, *tree.children_of(above).tolist(), *tree.children_of(best).tolist()]
        previous, best = best, max((node for node in near if node != tree.root), key=score_branch)
    return max((reroot(tree, best, share * tree.lengths[best]) for share in POSITIONS), key=score)
