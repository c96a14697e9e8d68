"""The phenotype's likelihood, given the law of the number of s-jumps on each branch."""

from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.kernels.qt import trait as kernels
from phyloq.kernels.qt.trait import Messages, Trait
from phyloq.models.discrete.component import DiscreteTrait
from phyloq.models.discrete.jump import jump_pull_back, uniformise
from phyloq.models.qt.jumps import powers_of
from phyloq.models.sequence.transitions import Transitions

_ONE = np.ones(1)


class TraitGradient(NamedTuple):
    matrix: Floats
    root: Floats
    lengths: Floats
    weights: Floats


class Phenotype:
    def __init__(self, trait: DiscreteTrait) -> None:
        self.trait, self.tree, self.process = trait, trait.tree, trait.process
        self.num_states = len(self.process.states)
        self.profiles = np.ones((self.tree.num_nodes, self.num_states))
        self.profiles[: self.tree.num_tips] = trait.allowed
        self.transitions = Transitions(self.num_states, 1, self.tree.num_nodes)


class TraitChain:
    """The phenotype's model at some values."""

    def __init__(self, phenotype: Phenotype, values: Values) -> None:
        self.phenotype = phenotype
        self.matrix, self.root, self._pull_back = phenotype.process.chain(values)
        self.speed, self.jump = uniformise(self.matrix)

    def matrices(self, lengths: Floats) -> Floats:
        """exp(lengths[b] R) for each branch."""
        transitions = self.phenotype.transitions
        transitions.exponentiate(self.matrix, lengths, _ONE)
        return transitions.unpack(transitions.matrices)[0]

    def prune(self, matrices: Floats, weights: Floats | None = None) -> "Pruned":
        """Branch b also has n jumps with probability weights[b, n]."""
        return Pruned(self, matrices, np.ones((len(matrices), 1)) if weights is None else weights)

    def pull_back(self, for_matrix: Floats, for_root: Floats, for_speed: float = 0.0) -> Values:
        if for_speed:
            for_matrix = for_matrix + jump_pull_back(self.matrix, np.zeros(for_matrix.shape), for_speed)
        return self._pull_back(for_matrix, for_root)


class Pruned:
    def __init__(self, chain: TraitChain, matrices: Floats, weights: Floats) -> None:
        self.chain, self.weights, below = chain, weights, chain.phenotype.profiles.copy()
        self._trait = Trait(chain.phenotype.tree.parent, chain.root, chain.jump, matrices, weights)
        trail, limits = np.empty((*weights.shape, below.shape[1])), np.empty(len(below), int)
        self.messages = Messages(below, trail, np.ones(below.shape), np.empty(below.shape), limits)
        self.log_likelihood = kernels.climb(self._trait, self.messages)

    def _descend(self) -> Trait:
        parent, *arrays = self._trait
        gradient = Trait(parent, *(np.zeros(array.shape) for array in arrays))
        if self.log_likelihood > -np.inf:
            kernels.descend(self._trait, self.messages, gradient, np.empty((len(parent) + 2, len(arrays[0]))))
        return gradient

    def posterior(self) -> Floats:
        """[branch, n]."""
        posterior = self.weights * self._descend().weights
        posterior[-1, 0] = 1.0
        return posterior

    def gradient(self, lengths: Floats) -> TraitGradient:
        """`lengths` are those that the matrices came from."""
        gradient, chain, transitions = self._descend(), self.chain, self.chain.phenotype.transitions
        transitions.exponentiate(chain.matrix, lengths, _ONE)
        transitions.assign(gradient.matrices[None])
        for_matrix, for_lengths, _ = transitions.pull_back(transitions.matrices)
        for_matrix += jump_pull_back(chain.matrix, gradient.jump)
        return TraitGradient(for_matrix, gradient.root, for_lengths, gradient.weights)

    def sample(self, rng: np.random.Generator, count: int = 1) -> tuple[Ints, Ints]:
        """Each branch's jumps and each node's state, as [draw, node]."""
        num_nodes, width = self.weights.shape
        counts, states = np.empty((2, count, num_nodes), int)
        powers, chances = powers_of(self.chain.jump, width), np.empty(width + len(self.chain.root))
        uniforms = rng.random((count, num_nodes, 2))
        kernels.sample(self._trait, self.messages, powers, uniforms, chances, counts, states)
        return counts, states


def certain(counts: Ints, width: int = 0) -> Floats:
    """The weights of known counts."""
    return (counts[:, None] == np.arange(max(width, counts.max() + 1))).astype(float)
