"""The product form: each site with the phenotype is one Markov chain on pairs of states.

Sites are taken as independent given the phenotype at the tips. The likelihood is therefore the phenotype's,
times each site's given the phenotype.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.models.discrete.jump import jump_pull_back
from phyloq.models.parts import Evaluation
from phyloq.models.qt.component import LAMBDA, MU, NU, BranchJumps, Joint, named, scalars
from phyloq.models.qt.gene import GeneChain, GeneGradient
from phyloq.models.qt.phenotype import TraitChain
from phyloq.models.qt.state_sets import StateSets, paired

_ONE = np.ones(1)


class PairChain:
    def __init__(self, gene: GeneChain, trait: TraitChain, mu: float, own_rate: float, nu: float) -> None:
        self.gene, self.mu, self.root = gene, mu, np.outer(gene.frequencies, trait.root).ravel()
        self.jump = np.kron(gene.jump, trait.jump)
        self._alone = np.kron(gene.q, np.eye(len(trait.root)))
        self._shared = own_rate * np.kron(np.eye(len(gene.q)), trait.matrix) + nu * (
            self.jump - np.eye(len(self.root))
        )

    def matrix(self, rate: float) -> Floats:
        return self.mu * rate * self._alone + self._shared

    def by_class(self, columns: StateSets) -> Floats:
        """[class, distinct column]: the log-likelihoods."""
        rows, sequence = [], self.gene.gene.sequence
        for rate in self.gene.rates:
            columns.pruner.transitions.exponentiate(self.matrix(rate), sequence.tree.lengths, _ONE)
            rows.append(columns.log_likelihoods(self.root, threads=sequence.threads))
        return np.array(rows)

    def mixed(self, by_class: Floats) -> Floats:
        peak = by_class.max(axis=0).clip(-1e300)
        return peak + np.log(self.gene.weights @ np.exp(by_class - peak))


class Product(Joint):
    algorithm = "product"

    @cached_property
    def _columns(self) -> tuple[StateSets, Floats]:
        """And the number of sites that each distinct one stands for."""
        sets, codes = np.unique(self.phenotype.trait.allowed, axis=0, return_inverse=True)
        columns = paired(self, sets, codes.reshape(-1, 1))
        return columns, np.bincount(columns.patterns.of_site, self.gene.sites.patterns.weights).astype(float)

    def _classes(self, chain: PairChain) -> Iterator[tuple[float, Floats, Floats, Floats]]:
        """For each class in turn: the log-likelihood of all pairs, and the gradients for the class's weight,
        its root and its matrices, which the pruner's transitions hold."""
        columns, weights = self._columns
        pruner, by_class = columns.pruner, chain.by_class(columns)
        mixed = chain.mixed(by_class)
        shares = np.exp(by_class - mixed) * weights
        for rate, weight, own in zip(chain.gene.rates, chain.gene.weights, shares, strict=True):
            pruner.weights[:] = own * weight
            pruner.transitions.exponentiate(chain.matrix(rate), self.times, _ONE)
            columns.log_likelihoods(chain.root, True, self.gene.sequence.threads)
            for_matrices, for_mixture = pruner.gradients()
            yield float(mixed @ weights), own.sum(), for_mixture.root, for_matrices

    def evaluate(self, values: Values, lengths: Floats) -> Evaluation:
        (gene, trait), (mu, own_rate, nu) = self.chains(values), scalars(values, MU, LAMBDA, NU)
        chain, shape = PairChain(gene, trait, mu, own_rate, nu), (len(gene.q), len(trait.root))
        transitions = self._columns[0].pruner.transitions
        with np.errstate(all="ignore"):
            rows = [
                (*numbers, transitions.pull_back(matrices)[0]) for *numbers, matrices in self._classes(chain)
            ]
        pairs, for_weights, for_roots, for_matrices = map(np.array, zip(*rows, strict=True))
        for_matrices, for_root = (
            for_matrices.reshape(-1, *shape, *shape),
            for_roots.sum(axis=0).reshape(shape),
        )
        for_q, for_all = np.einsum("ciaja->cij", for_matrices), for_matrices.sum(axis=0)
        for_rates, for_trait = np.tensordot(for_q, gene.q), np.einsum("iaib->ab", for_all)
        for_gene_jump = np.einsum("iajb,ab->ij", for_all, trait.jump)
        for_trait_jump = np.einsum("iajb,ij->ab", for_all, gene.jump)
        for_q = mu * np.tensordot(gene.rates, for_q, 1)
        own = GeneGradient(for_q, lengths, mu * for_rates, for_root @ trait.root, for_weights, _ONE)

        # Every pair has counted the phenotype once.
        surplus, rate = self.gene.num_sites - 1, own_rate + nu / trait.speed
        pruned = trait.prune(trait.matrices(rate * self.times))
        alone = pruned.gradient(rate * self.times)
        for_rate = -surplus * float(alone.lengths @ self.times)
        for_nu = np.vdot(for_gene_jump, gene.jump) - for_trait.trace() + for_rate / trait.speed
        gradients = named(
            {MU: for_rates @ gene.rates, LAMBDA: np.vdot(for_trait, trait.matrix) + for_rate, NU: for_nu}
        )
        for_trait = (
            own_rate * for_trait + jump_pull_back(trait.matrix, nu * for_trait_jump) - surplus * alone.matrix
        )
        for_root = gene.frequencies @ for_root - surplus * alone.root
        gradients |= trait.pull_back(for_trait, for_root, -for_rate * nu / trait.speed**2)
        log_likelihood = pairs[0] - surplus * pruned.log_likelihood if np.isfinite(pairs[0]) else -np.inf
        return Evaluation(
            log_likelihood, gradients | gene.pull_back(own, nu * for_gene_jump), np.zeros(len(lengths))
        )

    def branch_jumps(self, values: Values) -> BranchJumps:
        """The mean over the sites."""
        (gene, trait), (mu, own_rate, nu) = self.chains(values), scalars(values, MU, LAMBDA, NU)
        chain, apart = PairChain(gene, trait, mu, own_rate, nu), PairChain(gene, trait, mu, own_rate, 0.0)
        transitions, (mean, none) = self._columns[0].pruner.transitions, np.zeros((2, len(self.times)))
        for rate, (*_, packed) in zip(gene.rates, self._classes(chain), strict=True):
            gradient = transitions.unpack(packed)[0]
            mean += np.einsum(
                "bij,bij->b", gradient, chain.jump @ transitions.unpack(transitions.matrices)[0]
            )
            transitions.exponentiate(apart.matrix(rate), self.times, _ONE)
            none += np.einsum("bij,bij->b", gradient, transitions.unpack(transitions.matrices)[0])
        means, num_sites = nu * self.times, self.gene.num_sites
        return BranchJumps(
            means * mean / num_sites, (1 - np.exp(-means) * none / num_sites).clip(0, 1) * (means > 0)
        )
