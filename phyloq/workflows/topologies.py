"""Summaries of sampled topologies: split frequencies, and the consensus tree."""

from functools import lru_cache

import numpy as np

from phyloq.core.arrays import Ints, Values
from phyloq.core.findings import Findings, Table
from phyloq.core.tree import Tree
from phyloq.inference.diagnostics import highest_density
from phyloq.inference.ensemble import Ensemble
from phyloq.inference.sampler import COORDINATES, Sampler
from phyloq.io.newick import quote
from phyloq.models.branches import LENGTHS
from phyloq.models.model import Model
from phyloq.search.sampler import ACROSS, SPLITS
from phyloq.search.split_frequencies import SplitFrequencies
from phyloq.search.topology import Topology, turn


def summarise_topologies(sampler: Sampler, ensemble: Ensemble) -> tuple[Model, Values, Findings]:
    """The model on the consensus tree, whose labels are posterior probabilities, and its central values."""
    names, splits = sampler.model.tree.names, SplitFrequencies(ensemble.draws(SPLITS))
    coordinates = ensemble.draws(COORDINATES).reshape(-1, sampler.posterior.size)
    _, transform, place = sampler.posterior.coordinates.blocks[-1]
    all_lengths = transform.value(coordinates[:, place]).ravel()
    lengths = [(np.median(each), *highest_density(each)) for each in map(all_lengths.take, splits.places)]
    sides = _sides(ensemble.draws(ACROSS).reshape(len(coordinates), -1), splits)
    parent, chosen = _consensus(sides, len(names))
    support, median = splits.frequencies[chosen], np.array([lengths[split][0] for split in chosen])
    labels = [""] * len(names) + [f"{frequency:.3g}" for frequency in support[len(names) :]] + [""]
    tree = Tree(names, parent, np.append(median, 0.0), tuple(labels))
    values = sampler.posterior.values(np.median(coordinates, axis=0)) | {LENGTHS: median}

    def taxa(side: int) -> str:
        side = min(side, side ^ ((1 << len(names)) - 1), key=int.bit_count)
        return ",".join(quote(name) for tip, name in enumerate(names) if side >> tip & 1)

    rows = (
        (splits.frequencies[split], splits.errors[split], min(each), max(each), lengths[split][0], taxa(side))
        for split, side in enumerate(sides)
        if 1 < side.bit_count() < len(names) - 1
        for each in [splits.by_chain(split)]
    )
    columns = ("frequency", "standard_error", "least_in_a_chain", "most_in_a_chain", "length", "taxa")
    findings = Findings(tables={"splits": Table(columns, list(rows))})
    findings.results["splits"] = {
        "largest_error": float(splits.errors.max()),
        "mean_error": splits.mean_error,
    }
    findings.results["support"] = {"kinds": ["posterior"]}
    findings.annotations["posterior"] = [None] * len(names) + support[len(names) :].tolist() + [None]
    findings.annotations["length_95%_HPD"] = [lengths[split][1:] for split in chosen] + [None]
    findings.notes.append(
        f"The tree is a consensus. Split frequencies have standard errors up to {splits.errors.max():.3f}."
    )
    return sampler.model.rebind(tree), values, findings


def _sides(across: Ints, splits: SplitFrequencies) -> list[int]:
    """For each split, a bit for each tip on the side away from tip 0. across[draw] is a topology."""

    @lru_cache(maxsize=100)
    def of_draw(draw: int) -> list[int]:
        topology = Topology(across[draw].astype(np.int64), np.zeros(across.shape[1]))
        masks = {tip: 1 << tip for tip in range(topology.num_tips)}
        for end in topology.order[::-1].tolist():
            if end // 3 not in masks:
                masks[end // 3] = sum(masks[across[draw, turn(end, steps)] // 3] for steps in (1, 2))
        return [masks[node] for node in topology.order // 3]

    firsts = (divmod(int(places[0]), across.shape[1] // 3 - 1) for places in splits.places)
    return [of_draw(draw)[branch] for draw, branch in firsts]


def _consensus(sides: list[int], num_tips: int) -> tuple[Ints, list[int]]:
    """Take each split in turn that fits those taken before. Return the parents, and each branch's split."""
    inner: list[int] = []
    for side in sides:
        if 1 < side.bit_count() < num_tips - 1 and all(side & other in (0, side, other) for other in inner):
            inner.append(side)
    inner.sort(key=int.bit_count)
    nodes = [(1 << num_tips) - 2, *(1 << tip for tip in range(1, num_tips)), *inner]
    parent = [
        next((index for index, other in enumerate(inner) if side & other == side != other), len(inner))
        for side in nodes
    ]
    index_of = {side: index for index, side in enumerate(sides)}
    return np.append(num_tips + np.array(parent), -1).astype(np.int32), [index_of[side] for side in nodes]
