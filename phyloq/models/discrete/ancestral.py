"""The state at each node, and the jumps and the time in each state on each branch."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from phyloq.core.arrays import Bools, Floats, Ints, Values
from phyloq.core.findings import Findings, Table
from phyloq.models.discrete.component import DiscreteTrait
from phyloq.models.discrete.findings import thinned
from phyloq.models.discrete.uniformised import branch_gradients
from phyloq.models.model import Model

LEAST_LISTED = 1e-3
"""Smaller probabilities are left out of the annotations, and smaller counts out of the table of jumps."""
FEWEST_DRAWS, WORK = 20, 3e8
"""Branches are averaged over as many draws as keep nodes times states squared below WORK in all."""
BLOCK = 500
"""As many rows become Python's numbers at once."""


def describe_nodes(trait: DiscreteTrait, model: Model, draws: Sequence[Values]) -> Findings:
    tree, column, states = trait.tree, trait.process.column, trait.process.states
    names = list(tree.node_names)
    probabilities, support = _probabilities(trait, model, draws)
    draws = thinned(draws, max(FEWEST_DRAWS, WORK / (tree.num_nodes * (len(states) + 4) ** 2)))
    totals, times, pairs, counts = _branches(trait, model, draws)
    order = np.argsort(-probabilities, axis=1, kind="stable")
    ordered = np.take_along_axis(probabilities, order, axis=1)
    listed = ordered >= LEAST_LISTED
    sets = _ragged(np.array(states, object)[order], listed)
    best = [each and each[0] for each in sets]
    annotations: dict[str, Sequence[Any]] = {
        "node": [None] * tree.num_tips + names[tree.num_tips :],
        column: best,
        f"{column}.prob": _rounded(ordered[:, 0]),
        f"{column}.set": sets,
        f"{column}.set.prob": _ragged(ordered.round(5), listed),
        f"{column}.jumps": [*_rounded(totals[:-1]), None],
    }
    if support.min() < 1:
        annotations["posterior"] = [None] * tree.num_tips + _rounded(support[tree.num_tips :])
    parents = [names[parent] for parent in tree.parent[:-1].tolist()]
    nodes, sources, targets = (each.tolist() for each in np.unravel_index(pairs, (*times.shape, len(states))))
    tables = {
        "discrete.ancestral": Table(
            ["node", "state", *(f"p_{state}" for state in states)], _rows(names, best, probabilities.round(8))
        ),
        "discrete.branches": Table(
            ["node", "parent", "jumps", *(f"time_{state}" for state in states)],
            _rows(names, parents, np.column_stack([totals, times])),
        ),
        "discrete.branch_jumps": Table(
            ["node", "from", "to", "jumps"],
            (
                (names[n], states[i], states[j], x)
                for n, i, j, x in zip(nodes, sources, targets, counts.tolist(), strict=True)
            ),
        ),
    }
    return Findings(tables=tables, annotations=annotations)


def _rounded(numbers: Floats) -> list[float | None]:
    return [number if number == number else None for number in numbers.round(5).tolist()]


def _ragged(table: np.ndarray, listed: Bools) -> list[Any]:
    """Each row's listed cells, or None."""
    cells, ends = table[listed].tolist(), listed.sum(axis=1).cumsum().tolist()
    return [cells[start:end] or None for start, end in pairwise([0, *ends])]


def _rows(names: Sequence[str], texts: Sequence[str | None], numbers: Floats) -> Iterator[tuple[Any, ...]]:
    for start in range(0, len(numbers), BLOCK):
        block = slice(start, start + BLOCK)
        yield from zip(names[block], texts[block], *numbers[block].T.tolist(), strict=False)


def _probabilities(trait: DiscreteTrait, model: Model, draws: Sequence[Values]) -> tuple[Floats, Floats]:
    """Each node's posterior among the draws that have its clade (or NaN), and the share of draws that do."""
    sums = np.zeros((trait.tree.num_nodes, len(trait.process.states)))
    found = np.zeros(len(sums))
    for values in draws:
        *_, messages, nodes = trait.reconstruct(model, values)
        sums += messages.posterior[nodes] * (nodes >= 0)[:, None]
        found += nodes >= 0
    return sums / np.where(found, found, np.nan)[:, None], found / len(draws)


def _branches(
    trait: DiscreteTrait, model: Model, draws: Sequence[Values]
) -> tuple[Floats, Floats, Ints, Floats]:
    """Each branch's expected jumps and times, and the larger counts with their flat (node, from, to)."""
    num_nodes, size = trait.tree.num_nodes, len(trait.process.states)
    totals, times, found = np.zeros(num_nodes), np.zeros((num_nodes, size)), np.zeros(num_nodes)
    pairs, counts = np.empty(0, np.int64), np.empty(0)
    for values in draws:
        tree, matrix, _, messages, nodes = trait.reconstruct(model, values)
        new_pairs, new_counts = [pairs], [counts]
        present = np.flatnonzero(nodes >= 0)
        found[present] += 1
        for block in np.array_split(present, 1 + len(present) * size * size // 100_000):
            rows = nodes[block]
            jumps = branch_gradients(matrix, tree.lengths[rows], messages.above[rows], messages.below[rows])
            times[block] += jumps.diagonal(axis1=1, axis2=2)
            jumps *= matrix.clip(0)
            totals[block] += jumps.sum(axis=(1, 2))
            kept = np.flatnonzero(jumps > LEAST_LISTED / 20)
            new_pairs.append(block[kept // size**2] * size**2 + kept % size**2)
            new_counts.append(jumps.take(kept))
        pairs, places = np.unique(np.concatenate(new_pairs), return_inverse=True)
        counts = np.bincount(places, np.concatenate(new_counts)).astype(float)
    found[found == 0] = np.nan
    counts = counts / found[pairs // size**2]
    return (
        totals / found,
        times / found[:, None],
        pairs[counts >= LEAST_LISTED],
        counts[counts >= LEAST_LISTED],
    )
