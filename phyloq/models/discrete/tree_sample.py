"""A discrete trait whose tree is unknown, but is one of a given sample."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.core.findings import Findings
from phyloq.core.splits import clades
from phyloq.core.tree import Tree
from phyloq.models.discrete.component import DiscreteTrait
from phyloq.models.discrete.likelihood import Pruning
from phyloq.models.parts import Evaluation, Outcome

TREE = "discrete.tree"
NUM_PROPOSALS = 8
CACHED_NUMBERS = 2e6
"""Trees are kept ready to prune while their nodes times the states stay below this."""


def most_credible(trees: Sequence[Tree]) -> Tree:
    """The tree whose clades have the greatest product of frequencies."""
    keys = [set(map(hash, map(hex, clades(tree)[tree.num_tips :]))) for tree in trees]
    counts = Counter(key for each in keys for key in each)
    scores = [np.log([counts[key] / len(trees) for key in each]).sum() for each in keys]
    return trees[int(np.argmax(scores))]


class AveragedTrait(DiscreteTrait):
    """The sampler draws the tree too, with each of `trees` equally likely beforehand.

    `tree` is the one that results are shown on, and that gradients use where the values name none.
    """

    def __init__(self, trees: Sequence[Tree], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._trees, self._prunings = trees, dict[int, Pruning]()
        self._clades, self._matches = clades(self.tree), dict[int, Ints]()

    def _on_tree(self, values: Values, lengths: Floats) -> tuple[Pruning, Floats]:
        if TREE not in values:
            return self.pruning, lengths
        index = int(values[TREE][0])
        if index not in self._prunings:
            if len(self._prunings) * self.tree.num_nodes * (len(self.process.states) + 8) > CACHED_NUMBERS:
                del self._prunings[next(iter(self._prunings))]
            self._prunings[index] = Pruning(self._trees[index], self.allowed)
        return self._prunings[index], self._trees[index].lengths

    def evaluate(self, values: Values, lengths: Floats) -> Evaluation:
        return super().evaluate(values, lengths)._replace(length_gradient=np.zeros(len(lengths)))

    def log_likelihood(self, values: Values, lengths: Floats) -> float:
        """Where the values name no tree, the log of the mean over them all."""
        if TREE in values:
            return super().log_likelihood(values, lengths)
        fits = self._fits(values, lengths, np.arange(len(self._trees), dtype=float))
        return float(np.logaddexp.reduce(fits) - np.log(len(fits)))

    def _fits(self, values: Values, lengths: Floats, choices: Floats) -> Floats:
        return np.array(
            [self.log_likelihood(values | {TREE: choice}, lengths) for choice in choices[:, None]]
        )

    def _matching_nodes(self, values: Values) -> Ints:
        if TREE not in values:
            return super()._matching_nodes(values)
        if (index := int(values[TREE][0])) not in self._matches:
            node_of = {clade: node for node, clade in reversed(list(enumerate(clades(self._trees[index]))))}
            self._matches[index] = np.array([node_of.get(clade, -1) for clade in self._clades], np.int32)
        return self._matches[index]

    def initial_latent(self, values: Values, lengths: Floats, rng: np.random.Generator) -> Values:
        return {TREE: rng.integers(len(self._trees), size=1).astype(float)}

    def update(self, values: Values, lengths: Floats, rng: np.random.Generator) -> Values:
        """A Gibbs step among the current tree and a few others, chosen at random."""
        count = len(self._trees)
        others = 1 + rng.choice(count - 1, min(NUM_PROPOSALS, count - 1), replace=False)
        choices = (values[TREE] + np.append(0, others)) % count
        scores = self._fits(values, lengths, choices) + rng.gumbel(size=len(choices))
        return {TREE: choices[[scores.argmax()]]}

    def findings(self, outcome: Outcome) -> Findings:
        findings = super().findings(outcome)
        visits = np.bincount(
            [int(draw[TREE][0]) for draw in outcome.draws if TREE in draw], minlength=len(self._trees)
        )
        if visits.any():
            weights = visits / visits.sum()
            findings.results["discrete"]["tree_probabilities"] = weights
            findings.notes.append(
                f"Averaged over {len(weights):,} trees, each weighted by how well it explains "
                f"{self.process.column}; in effect {1 / (weights @ weights):.3g} of them count. Nodes are "
                "shown on the tree of greatest clade credibility."
            )
        return findings
