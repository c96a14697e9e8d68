"""Resolving polytomies by date: the most likely way, or a typical one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from phyloq.core.arrays import Bools, Floats, Ints, Values
from phyloq.core.calendar import Calendar
from phyloq.core.editing import collapse
from phyloq.core.tree import Tree, postorder
from phyloq.inference.maximum import maximise_function
from phyloq.kernels.clock.polytomies import sweep
from phyloq.models.clock.ages import branch_durations
from phyloq.models.clock.counts import Counts
from phyloq.models.clock.tree_priors import TreePrior
from phyloq.models.priors import log_density
from phyloq.search.dating.poisson import Dating, date_counts

UNSUPPORTED = 0.1
"""A branch with fewer changes than this has none that the alignment can vouch for."""
LADDER_ROUNDS = 3
ROUNDS, SWEEPS, SWAPS_PER_BRANCH = 15, 10, 3


def unsupported(counts: Counts, calendar: Calendar) -> Bools:
    """The inner branches without a change, except those that meet at a calibrated node."""
    tree = counts.tree
    empty = counts.changes < UNSUPPORTED
    empty[: tree.num_tips] = empty[-1] = False
    for node, _ in calendar.calibrated(tree):
        empty[node] = empty[tree.children_of(node)] = False
    return empty


def collapsed(counts: Counts, calendar: Calendar, keep_root: bool) -> Counts:
    empty = unsupported(counts, calendar)
    if keep_root and counts.basal_pair[0] >= 0:
        empty[list(counts.basal_pair)] = False
    return counts.on(collapse(counts.tree, empty))


def _ladders(tree: Tree, preferred: Floats) -> tuple[Tree, Ints]:
    """Make each polytomy a ladder that sheds its children from the oldest preferred age to the youngest.

    Also return the new numbers of the old nodes. A polytomy's new nodes come just before it.
    """
    added = (np.diff(tree.child_start) - 2).clip(0)
    number = np.arange(tree.num_nodes) + np.cumsum(added)
    children = np.lexsort((-preferred[:-1], tree.parent[:-1]))
    above = tree.parent[children]
    rank = np.arange(tree.root) - tree.child_start[above]
    parent = np.arange(1, number[-1] + 2, dtype=np.int32)
    parent[number[children]], parent[-1] = number[above] - np.minimum(rank, added[above]), -1
    lengths, labels = np.zeros(len(parent)), np.full(len(parent), "", object)
    lengths[number], labels[number] = tree.lengths, tree.labels or ""
    return Tree(tree.names, parent, lengths, tree.labels and tuple(labels), True), number


def resolve_best(counts: Counts, calendar: Calendar, rate: float | None) -> tuple[Dating, Ints]:
    """Date the most likely resolution that is found, and say where the given nodes are in it.

    New branches have no change, so the best resolution spends the least time on them: a single lineage, which
    each child leaves at the age that its own changes suggest.
    """
    if np.diff(counts.tree.child_start).max() <= 2:
        return date_counts(counts, calendar, rate), np.arange(counts.tree.num_nodes)
    number: Ints = np.arange(counts.tree.num_nodes)
    dating, best = date_counts(counts, calendar, rate, 0.1), None
    for _ in range(LADDER_ROUNDS):
        tree, number = _ladders(counts.tree, dating.ages[number] + counts.tree.lengths / dating.rate)
        if best and np.array_equal(tree.parent, dating.counts.tree.parent):
            break
        dating = date_counts(counts.on(tree), calendar, rate)
        best = dating if best is None or dating.deviance < best.deviance else best
    return best or dating, number


def resolve_typical(
    best: Dating,
    given: Ints,
    calendar: Calendar,
    make_prior: Callable[[Tree], TreePrior],
    excess: float,
    rng: np.random.Generator,
) -> tuple[Dating, Values]:
    """Draw resolutions and ages from their posterior at the best rate, and fit the prior's parameters.

    The most likely resolution is shorter than the true one, and a chain held to it would make up for that
    with too fast a rate. `given` lists the nodes that are not free to be rearranged, and a count's variance
    is 1 + `excess` times its mean.
    """
    counts, tree = best.counts, best.counts.tree
    start = date_counts(counts, calendar, best.rate, 0.5)
    ages, parent, prior = start.ages, tree.parent.copy(), make_prior(tree)
    changes = counts.shared(counts.changes, start.expected) / (1 + excess)
    exposures = counts.sites * best.rate / (1 + excess)
    binary = np.diff(tree.child_start) == 2
    children = np.zeros((tree.num_nodes, 2), np.int32)
    children[binary] = tree.children[tree.child_start[:-1][binary, None] + np.arange(2)]
    movable = np.flatnonzero((binary & np.isinf(calendar.bounds(tree)).all(axis=0))[:-1])
    members, first, size = _polytomy_branches(tree, given)
    inner = np.arange(tree.num_tips, tree.num_nodes)
    values = {parameter.name: parameter.value for parameter in prior.parameters}
    for _ in range(ROUNDS):
        values = _fit_prior(prior, ages, values)
        for _ in range(SWEEPS):
            # A prior on ages alone is felt by one node as a potential, whose slope the other nodes show.
            order = inner[ages[inner].argsort()]
            grid, slopes = ages[order], prior.log_density(values, ages)[2][order]
            grid, slopes = np.append(ages.min(), grid), np.append(slopes[0], slopes)
            log_priors = np.append(0.0, np.cumsum(np.diff(grid) * (slopes[1:] + slopes[:-1]) / 2))
            picks = np.tile(np.arange(len(members)), SWAPS_PER_BRANCH)
            partners = first[picks] + (rng.random(len(picks)) * size[picks]).astype(int)
            swaps = members[np.column_stack((picks, partners))]
            uniforms = rng.random(2 * len(movable) + len(swaps))
            sweep(parent, children, ages, changes, exposures, movable, swaps, grid, log_priors, uniforms)
    drawn = Tree.from_parents(tree.names, parent, tree.lengths, tree.labels, True)
    ages = ages[postorder(parent, tree.num_tips)]
    expected = branch_durations(drawn, ages) * best.rate
    return replace(best, counts=counts.on(drawn), ages=ages, expected=expected), values


def _polytomy_branches(tree: Tree, given: Ints) -> tuple[Ints, Ints, Ints]:
    """The branches of resolved polytomies, grouped; and for each, its group's first index and size."""
    polytomy = np.searchsorted(given, tree.parent[:-1])
    sizes = np.bincount(polytomy)
    members = np.flatnonzero(sizes[polytomy] > 2)
    members = members[polytomy[members].argsort(kind="stable")]
    return members, np.searchsorted(polytomy[members], polytomy[members]), sizes[polytomy[members]]


def _fit_prior(prior: TreePrior, ages: Floats, start: Values) -> Values:
    def evaluate(values: Values) -> tuple[float, Values]:
        total, gradients, _ = prior.log_density(values, ages)
        for parameter in prior.parameters:
            if parameter.prior and not parameter.fixed:
                density, gradient = log_density(parameter.prior, values[parameter.name])
                total, gradients[parameter.name] = total + density, gradients[parameter.name] + gradient
        return total, gradients

    return maximise_function(evaluate, prior.parameters, start, 0.05).values
