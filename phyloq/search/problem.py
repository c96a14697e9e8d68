"""What a search works on: the distinct sequences and a reversible model for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phyloq.core.arrays import Bools, Floats, Ints, Values
from phyloq.core.settings import Setting
from phyloq.core.tree import Tree
from phyloq.inference.maximum import maximise
from phyloq.models.branches import LENGTHS, FreeBranches
from phyloq.models.model import Model
from phyloq.models.sequence.component import SequenceComponent
from phyloq.models.sequence.partition import RAREST_VARIATION, Sites
from phyloq.search.columns import LEAST_VARIABLE
from phyloq.search.topology import Topology

FEWEST_TIPS = 4
TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class Scored:
    topology: Topology
    values: Values
    """The model's parameters, without the branch lengths."""
    log_likelihood: float


@dataclass(frozen=True, eq=False)
class Problem:
    sites: Sequence[Sites]
    partition_rates: Setting
    names: tuple[str, ...]

    def reversible(self) -> "Problem":
        """GTR stands in for UNREST, which the kernels for local moves cannot take."""
        sites = list(self.sites)
        for index, each in enumerate(sites):
            if not each.model.reversible:
                settings = {key: x for key, x in each.model.settings.items() if key != "exchange_rates"}
                sites[index] = replace(each, model=replace(each.model, family="GTR", settings=settings))
        return replace(self, sites=sites)

    def originals(self) -> Ints:
        """For each sequence, the first that is identical to it. Enough are told apart to make a tree.

        One without data would fit anywhere, and take the support from every branch near it. It counts as a
        copy of the first that has some.
        """
        first: dict[bytes, int] = {}
        rows = zip(*(each.patterns.codes for each in self.sites), strict=True)
        original = np.array([first.setdefault(b"".join(row), tip) for tip, row in enumerate(rows)])
        empty = without_data(self.sites)
        original[empty] = empty.argmin()
        copies = np.flatnonzero(original != np.arange(len(original)))
        spared = copies[: max(FEWEST_TIPS - len(original) + len(copies), 0)]
        original[spared] = spared
        return original

    def with_tips(self, tips: Ints) -> "Problem":
        if len(tips) == len(self.names):
            return self
        sites = [replace(each, patterns=each.patterns.with_rows(tips)) for each in self.sites]
        return Problem(sites, self.partition_rates, tuple(self.names[tip] for tip in tips))

    def resampled(self, rng: np.random.Generator) -> "Problem":
        """A bootstrap replicate, drawn within each partition."""
        sites = [replace(each, patterns=each.patterns.reweighted(resample(each, rng))) for each in self.sites]
        return replace(self, sites=sites)

    def component(self, tree: Tree, threads: int = 1) -> SequenceComponent:
        return SequenceComponent(self.sites, tree, threads, self.partition_rates)

    def model(self, tree: Tree, threads: int = 1) -> Model:
        component = self.component(tree, threads)
        return Model(
            FreeBranches(tree, component.num_observations, not component.depends_on_root), [component]
        )

    def fit(self, topology: Topology, start: Values | None, threads: int = 1) -> Scored:
        """Fit the lengths and the model together, from `start` or else from the model's own starts."""
        model = self.model(topology.to_tree(self.names), threads)
        estimate = maximise(model, start, tolerance=TOLERANCE)
        values = {name: value for name, value in estimate.values.items() if name != LENGTHS}
        tree, values = _stretched(model.components[0], model.fitted_tree(estimate.values), values)  # type: ignore[arg-type]
        return Scored(Topology.from_tree(tree), values, estimate.log_likelihood)


def _stretched(component: SequenceComponent, tree: Tree, values: Values) -> tuple[Tree, Values]:
    """Under +ASC, a tree with few repeated changes shrinks towards 0, where its scale hardly matters."""
    factors = LEAST_VARIABLE / component.variable_shares(values, tree.lengths).clip(
        RAREST_VARIATION, LEAST_VARIABLE
    )
    if factors.max() == 1:
        return tree, values
    values, factor = component.sped_up(values, factors)
    return tree.with_lengths(tree.lengths * factor), values


def without_data(sites: Sequence[Sites]) -> Bools:
    """For each sequence, whether all of it is missing."""
    missing = sites[0].model.alphabet.missing_code
    return np.logical_and.reduce([(each.patterns.codes == missing).all(axis=1) for each in sites])


def resample(sites: Sites, rng: np.random.Generator, size: Any = None, depth: int = 1) -> Floats:
    """Each pattern's weight in bootstrap replicates of one partition, which draw `depth` times its sites."""
    patterns = sites.patterns
    return rng.multinomial(depth * patterns.num_sites, patterns.weights / patterns.num_sites, size) / depth


def restore_duplicates(tree: Tree, names: tuple[str, ...], original: Ints) -> Tree:
    """Given a tree of the distinct sequences, hang each copy beside its original on branches of length 0."""
    distinct, num_tips = np.unique(original), len(names)
    number = np.concatenate([distinct, np.arange(tree.num_nodes - len(distinct)) + num_tips, [-1]])
    parent, lengths = np.full(number[-2] + 1, -1), np.zeros(number[-2] + 1)
    parent[number[:-1]], lengths[number[:-1]] = number[tree.parent], tree.lengths
    parents, all_lengths, labels = parent.tolist(), lengths.tolist(), [""] * num_tips
    labels += (tree.labels or [""] * tree.num_nodes)[len(distinct) :]
    for copy in np.flatnonzero(original != np.arange(num_tips)).tolist():
        first = original[copy]
        parents.append(parents[first])
        all_lengths.append(all_lengths[first])
        labels.append("")
        parents[copy] = parents[first] = len(parents) - 1
        all_lengths[first] = 0.0
    return Tree.from_parents(names, np.array(parents), np.array(all_lengths), tree.labels and labels)
