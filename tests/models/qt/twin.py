"""The three forms by definition, and small models to compare with them."""

from functools import reduce
from itertools import product

import numpy as np
from scipy.linalg import expm
from scipy.special import logsumexp
from scipy.stats import poisson

from phyloq.core.alignment import DNA, Alignment
from phyloq.core.options import SimulateOptions
from phyloq.io.tables import Traits
from phyloq.spec.model_spec import read_spec
from phyloq.spec.section import Inputs

TWO_STATES = {"states": ["a", "b"]}


def joint_model(tree, sequences, states, qt, sequence="JC", discrete=None, alphabet=DNA, seed=0):
    """`sequences` is text for each tip or an array of codes, and `states` has each tip's cell."""
    if isinstance(sequences[0], str):
        sequences = np.array([alphabet.code_of[list(text.encode())] for text in sequences])
    spec = read_spec({"sequence": {"model": sequence}, "discrete": discrete or {}, "qt": qt})
    traits = Traits.from_columns(tree.names, {"trait": list(states)})
    plan = spec.plan(Inputs(tree.names, [tree], Alignment(tree.names, sequences, alphabet), traits=traits))[
        "qt"
    ]
    plan.seed = seed
    return plan.build(tree)


class Twin:
    def __init__(self, joint, values):
        gene, trait = joint.chains(values)
        self.tree, self.q, self.frequencies, self.r, self.root = (
            joint.tree,
            gene.q,
            gene.frequencies,
            trait.matrix,
            trait.root,
        )
        self.rates, self.weights = gene.rates, gene.weights
        self.j, self.h = (np.eye(len(x)) + x / np.abs(x.diagonal()).max() for x in (self.q, self.r))
        self.mu, self.own, self.nu, self.p = (
            values.get(f"qt.{key}", [0])[0] for key in ("mu", "lambda", "nu", "p")
        )
        patterns = joint.gene.sites.patterns
        self.patterns, self.pattern_weights = patterns.alphabet.profiles[patterns.codes], patterns.weights
        self.sites, self.allowed = (
            self.patterns[:, patterns.of_site],
            joint.phenotype.trait.allowed.astype(float),
        )

    def chain(self, matrix, root, tips):
        partials = [*tips, *np.ones((self.tree.num_nodes - len(tips), len(root)))]
        for node, parent in enumerate(self.tree.parent[:-1]):
            partials[parent] = partials[parent] * (expm(matrix * self.tree.lengths[node]) @ partials[node])
        return partials[-1] @ root

    def single(self, sites=None):
        """Algorithm 1, as one chain on all the sites and the phenotype."""
        sites = self.sites if sites is None else sites
        count, size, total = sites.shape[1], len(self.q), 0.0

        def on(site, matrix, trait):
            return reduce(np.kron, [matrix if site == i else np.eye(size) for i in range(count)] + [trait])

        still = np.eye(len(self.r))
        shared = self.own * on(None, None, self.r) - self.nu * on(None, None, still)
        shared += sum(on(site, self.j, self.h) for site in range(count)) * self.nu / count
        tips = [reduce(np.kron, [*own, allowed]) for own, allowed in zip(sites, self.allowed, strict=True)]
        root = reduce(np.kron, [self.frequencies] * count + [self.root])
        for classes in map(list, product(range(len(self.rates)), repeat=count)):
            alone = sum(rate * on(site, self.q, still) for site, rate in enumerate(self.rates[classes]))
            total += self.weights[classes].prod() * self.chain(self.mu * alone + shared, root, tips)
        return np.log(total)

    def product(self):
        trait = np.log(
            self.chain(self.own * self.r + self.nu * (self.h - np.eye(len(self.h))), self.root, self.allowed)
        )
        return trait + sum(self.single(self.sites[:, [site]]) - trait for site in range(self.sites.shape[1]))

    def _by_counts(self, most, jump, matrix, root, tips):
        """An axis for each branch's count, and last the columns of tips[tip, column, state]."""
        tree, powers = self.tree, np.array([np.linalg.matrix_power(jump, n) for n in range(most + 1)])
        partials = [*tips, *[1.0] * (tree.num_nodes - len(tips))]
        for node, parent in enumerate(tree.parent[:-1]):
            matrices = (powers @ expm(matrix * tree.lengths[node])).swapaxes(1, 2)
            shape = [most + 1 if axis == node else 1 for axis in range(tree.root)]
            partials[parent] = partials[parent] * (partials[node] @ matrices.reshape(*shape, *jump.shape))
        return partials[-1] @ root

    def gene_by_counts(self, most):
        burst = (1 - self.p) * np.eye(len(self.j)) + self.p * self.j
        sites = sum(
            weight * self._by_counts(most, burst, self.mu * rate * self.q, self.frequencies, self.patterns)
            for rate, weight in zip(self.rates, self.weights, strict=True)
        )
        return np.log(sites) @ self.pattern_weights

    def by_counts(self, most):
        """Algorithm 2: the log probability of the data with every vector of counts up to `most`."""
        trait = self._by_counts(most, self.h, self.own * self.r, self.root, self.allowed[:, None])[..., 0]
        priors = [poisson.logpmf(np.arange(most + 1), self.nu * time) for time in self.tree.lengths[:-1]]
        with np.errstate(divide="ignore"):
            return self.gene_by_counts(most) + np.log(trait) + reduce(np.add.outer, priors)

    def bursts(self, most):
        return logsumexp(self.by_counts(most))

    def count_laws(self, most):
        """[branch, n]: the posterior."""
        table = self.by_counts(most)
        table = np.exp(table - logsumexp(table))
        return np.array(
            [np.moveaxis(table, axis, 0).reshape(most + 1, -1).sum(axis=1) for axis in range(table.ndim)]
        )


def draw(tree, num_sites, values, qt, sequence, rng, discrete=TWO_STATES):
    """Codes for the gene, each tip's state, and each node's annotations."""
    spec = read_spec({"sequence": {"model": sequence}, "discrete": discrete, "qt": qt})
    joint = spec.plan(Inputs(tree.names, [tree], simulation=SimulateOptions(sites=num_sites)))["qt"].build(
        tree
    )
    simulated = joint.simulate(joint.values | values, tree.lengths, rng, True)
    sequences, alphabet = dict(simulated.sequences), joint.gene.sites.model.alphabet
    codes = np.array([alphabet.code_of[list(sequences[name])] for name in tree.names])
    return codes, simulated.traits["trait"], simulated.annotations


def simulated_model(tree, num_sites, values, qt, sequence, rng):
    """A model of data drawn from itself, and the true s-jumps."""
    codes, states, annotations = draw(tree, num_sites, values, qt, sequence, rng)
    return joint_model(tree, codes, states, qt, sequence, TWO_STATES), np.array(annotations["qt.jumps"][:-1])
