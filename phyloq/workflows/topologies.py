"""Summaries of sampled topologies: split frequencies, and the consensus tree."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.findings import Findings, Table
from phyloq.core.options import FitOptions
from phyloq.core.rooting import inferred_outgroup_root, midpoint_root
from phyloq.core.splits import clades
from phyloq.core.tree import Tree
from phyloq.inference.diagnostics import highest_density
from phyloq.inference.ensemble import Ensemble
from phyloq.inference.sampler import COORDINATES, Sampler
from phyloq.io.matching import find_tips
from phyloq.io.newick import quote
from phyloq.models.branches import FreeBranches
from phyloq.models.model import Model
from phyloq.search.consensus import greedy_consensus, split_sides
from phyloq.search.sampler import ACROSS, SPLITS
from phyloq.search.split_frequencies import SplitFrequencies

_COLUMNS = ("frequency", "standard_error", "least_in_a_chain", "most_in_a_chain", "length", "taxa")


def summarise_topologies(
    sampler: Sampler, ensemble: Ensemble, options: FitOptions
) -> tuple[Model, Values, Findings]:
    """The model on the consensus tree, whose labels are posterior probabilities, and its central values."""
    names, splits = sampler.model.tree.names, SplitFrequencies(ensemble.draws(SPLITS))
    coordinates = np.concatenate(ensemble.draws(COORDINATES))
    _, transform, place = sampler.posterior.coordinates.blocks[-1]
    lengths = list(map(transform.value(coordinates[:, place]).take, splits.places))
    medians = np.array([np.median(each) for each in lengths])
    sides = split_sides(np.concatenate(ensemble.draws(ACROSS)), splits)
    parent, chosen = greedy_consensus(sides, len(names))
    tree, notes = Tree(names, parent, np.append(medians[chosen], 0.0)), list[str]()
    if options.outgroup:
        tree = inferred_outgroup_root(
            tree, find_tips(names, options.outgroup, "--outgroup", skip_absent=True), notes
        )
    elif options.root in ("midpoint", "best"):
        tree = midpoint_root(tree)
    split_of, (*masks, everyone) = {side: split for split, side in enumerate(sides)}, clades(tree)
    # Rooting may part a polytomy into a split that was never sampled.
    found = [split_of.get(mask ^ everyone if mask & 1 else mask) for mask in masks]
    inner = [0.0 if split is None else float(splits.frequencies[split]) for split in found[len(names) :]]
    support = [*[None] * len(names), *inner, None]
    model = sampler.model.rebind(
        replace(tree, labels=tuple("" if x is None else f"{x:.3g}" for x in support))
    )
    values = sampler.posterior.values(np.median(coordinates, axis=0))
    values |= cast(FreeBranches, model.provider).values_of(tree.lengths)
    largest = float(splits.errors.max())
    findings = Findings(
        {
            "splits": {"largest_error": largest, "mean_error": splits.mean_error},
            "support": {"kinds": ["posterior"]},
        },
        tables={"splits": Table(_COLUMNS, list(_rows(names, sides, splits, medians)))},
        annotations={
            "posterior": support,
            "length_95%_HPD": [
                *(None if split is None else highest_density(lengths[split]) for split in found),
                None,
            ],
        },
        notes=[
            *notes,
            f"The tree is a consensus. Split frequencies have standard errors up to {largest:.3f}.",
        ],
    )
    return model, values, findings


def _rows(
    names: tuple[str, ...], sides: list[int], splits: SplitFrequencies, lengths: Floats
) -> Iterator[tuple]:
    for split, side in enumerate(sides):
        smaller = min(side, side ^ ((1 << len(names)) - 1), key=int.bit_count)
        if smaller.bit_count() > 1:
            taxa, each = (
                (quote(name) for tip, name in enumerate(names) if smaller >> tip & 1),
                splits.by_chain(split),
            )
            yield (
                splits.frequencies[split],
                splits.errors[split],
                min(each),
                max(each),
                lengths[split],
                ",".join(taxa),
            )
