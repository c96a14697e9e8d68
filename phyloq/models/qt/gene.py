"""The gene's likelihood, with any further matrix on each branch."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.kernels.qt import factors
from phyloq.models.discrete.jump import jump_pull_back, uniformise
from phyloq.models.qt.columns import Columns
from phyloq.models.qt.jumps import powers_of, powers_pull_back
from phyloq.models.sequence.component import SequenceComponent
from phyloq.models.sequence.pruner import Mixture, Pruner
from phyloq.models.sequence.transitions import Transitions
from phyloq.models.threads import scratch

_NOTHING = np.zeros(0)


class GeneGradient(NamedTuple):
    q: Floats
    lengths: Floats
    rates: Floats
    root: Floats
    weights: Floats
    table: Floats


class Factors(NamedTuple):
    """Branch branches[i] also moves every site by table[entries[i]], which commutes with Q."""

    branches: Ints
    entries: Ints
    table: Floats


class Gene:
    def __init__(self, sequence: SequenceComponent) -> None:
        self.sequence, self.partition, self.tree = sequence, sequence.partitions[0], sequence.tree
        self.sites = self.partition.sites
        self.num_sites, self.num_states = len(self.sites.columns), self.sites.model.alphabet.num_states
        self.num_classes = self.sites.model.num_classes + self.sites.model.invariant

    @cached_property
    def pruner(self) -> Pruner:
        return Pruner(self.sites.patterns, self.tree, self.num_classes)

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.sites.patterns, self.tree, self.num_classes)

    @property
    def seconds(self) -> float:
        """A guess at the time for one likelihood, which sets how many draws can be afforded."""
        work = self.pruner.work + 15 * self.tree.num_nodes * self.num_states**2
        return 1e-4 + work * self.num_classes * (0.03e-9 + 0.3e-9 / self.num_states)


class GeneChain:
    """The gene's model at some values. Invariant sites are a last class, of rate 0."""

    def __init__(self, gene: Gene, values: Values) -> None:
        self.gene, self._values = gene, values
        self._matrix = gene.partition.substitution.matrix(values)
        self._classes = classes = gene.partition.rates.classes(values)
        self.q, self.frequencies = self._matrix.q, self._matrix.frequencies
        self.rates, self.weights = classes.rates, classes.weights
        if gene.sites.model.invariant:
            self.rates, self.weights = np.append(self.rates, 0.0), np.append(self.weights, classes.invariant)
        self.speed, self.jump = uniformise(self.q)

    @cached_property
    def eigen(self) -> tuple[Floats, Floats]:
        """Q's eigenvalues; and its basis V, V', V^-1 and the transpose of that."""
        symmetric, roots = np.sqrt(self.q * self.q.T), np.sqrt(self.frequencies.clip(1e-14))
        np.fill_diagonal(symmetric, self.q.diagonal())
        values, vectors = np.linalg.eigh(symmetric)
        basis, inverse = vectors / roots[:, None], vectors.T * roots
        return values.clip(max=0), np.array([basis, basis.T, inverse, inverse.T])

    def burst(self, p: float) -> Floats:
        """One jump at each site with probability p."""
        return p * self.jump + (1 - p) * np.eye(len(self.q))

    def burst_spectra(self, p: float, count: int) -> Floats:
        """[n, j]: the eigenvalues, less 1, of n bursts."""
        return (1 + p / self.speed * self.eigen[0]) ** np.arange(count)[:, None] - 1

    def log_likelihood(self, lengths: Floats, rates: Floats, extra: Factors | None = None) -> float:
        pruner = self.gene.pruner
        transitions = pruner.transitions
        transitions.exponentiate(self.q, lengths, rates)
        if extra is not None:
            self._multiply(transitions, extra, _pack(transitions, extra.table), transitions.matrices)
        return pruner.prune(self._mixture, False, self.gene.sequence.threads)

    def evaluate(
        self, lengths: Floats, rates: Floats, extra: Factors | None = None
    ) -> tuple[float, GeneGradient]:
        """Class c has the matrix exp(lengths[b] rates[c] Q) on branch b, times any factor."""
        pruner, for_table = self.gene.pruner, _NOTHING
        transitions, num_nodes = pruner.transitions, len(lengths)
        transitions.exponentiate(self.q, lengths, rates)
        if extra is not None:
            saved = scratch("without factors", len(transitions.matrices) // num_nodes * len(extra.branches))
            flipped = _pack(transitions, extra.table.swapaxes(1, 2))
            self._multiply(transitions, extra, _pack(transitions, extra.table), transitions.matrices, saved)
            self._multiply(transitions, extra, flipped, transitions.transposed)
        log_likelihood = pruner.prune(self._mixture, True, self.gene.sequence.threads)
        for_matrices, for_mixture = pruner.gradients()
        if extra is not None:
            packed = np.zeros(len(flipped))
            factors.add_gradients(transitions.layout, num_nodes, *extra[:2], saved, for_matrices, packed)
            for_table = _cells(transitions, packed) @ np.ones(transitions.lanes)
            for_table = for_table.swapaxes(1, 2)
            self._multiply(transitions, extra, flipped, for_matrices)
        return log_likelihood, GeneGradient(*transitions.pull_back(for_matrices), *for_mixture[:2], for_table)

    def with_bursts(self, lengths: Floats, p: float, counts: Ints) -> tuple[float, Values, float, float]:
        """The log-likelihood given each branch's bursts, and its gradients: for the gene's own parameters,
        for a common factor on the lengths at 1, and for p."""
        extra = self.bursts(p, counts)
        log_likelihood, gradient = self.evaluate(lengths, self.rates, extra)
        for_burst = powers_pull_back(extra.table, gradient.table)
        for_p = np.vdot(for_burst, self.q) / self.speed
        gradients = self.pull_back(gradient, p * for_burst)
        return log_likelihood, gradients, float(gradient.lengths @ lengths), float(for_p)

    def bursts(self, p: float, counts: Ints) -> Factors:
        branches = np.flatnonzero(counts)
        return Factors(branches, counts[branches], powers_of(self.burst(p), max(counts.max() + 1, 2)))

    def pull_back(
        self, gradient: GeneGradient, for_jump: Floats | None = None, for_speed: float = 0.0
    ) -> Values:
        """The gradients for the gene's own parameters. `gradient.rates` is for the class rates."""
        partition, count = self.gene.partition, self.gene.sites.model.num_classes
        for_jump = np.zeros(self.q.shape) if for_jump is None else for_jump
        for_q = gradient.q + jump_pull_back(self.q, for_jump, for_speed)
        named = partition.substitution.pull_back(self._values, self._matrix, for_q, gradient.root.copy())
        for_classes = gradient.rates[:count], gradient.weights[:count], float(gradient.weights[count:].sum())
        return named | partition.rates.pull_back(self._values, self._classes, *for_classes)

    @property
    def _mixture(self) -> Mixture:
        return Mixture(self.frequencies, self.weights, np.zeros(len(self.q)))

    def _multiply(
        self,
        transitions: Transitions,
        extra: Factors,
        table: Floats,
        matrices: Floats,
        saved: Floats = _NOTHING,
    ) -> None:
        factors.multiply(transitions.layout, self.gene.tree.num_nodes, *extra[:2], table, matrices, saved)


def _cells(transitions: Transitions, packed: Floats) -> Floats:
    """A view as [entry, to, from, lane]."""
    size, lanes = transitions.num_states, transitions.lanes
    rows = packed.reshape(-1, size, len(transitions.layout.length))[..., : size * lanes]
    return rows.reshape(-1, size, size, lanes)


def _pack(transitions: Transitions, table: Floats) -> Floats:
    packed = np.zeros(len(table) * transitions.num_states * len(transitions.layout.length))
    _cells(transitions, packed)[...] = table.swapaxes(1, 2)[..., None]
    return packed
