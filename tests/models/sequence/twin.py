"""The sequence likelihood by definition, and small models to compare with it."""

import numpy as np
from scipy.linalg import expm
from scipy.special import logsumexp

from phyloq.core.alignment import DNA, Alignment
from phyloq.models.branches import FreeBranches
from phyloq.models.model import Model
from phyloq.spec.model_spec import read_spec
from phyloq.spec.section import Inputs


def column_log_likelihoods(tree, lengths, tips, q, root, rates, weights):
    """tips[tip, column, state] is 1 where the state is allowed."""
    by_class = []
    for rate in rates:
        partials = [*tips, *np.ones((tree.num_nodes - tree.num_tips, *tips.shape[1:]))]
        logs = np.zeros(tips.shape[1])
        for node, matrix in enumerate(expm(q * rate * lengths[:-1, None, None])):
            product = partials[tree.parent[node]] * (partials[node] @ matrix.T)
            peak = product.max(axis=1).clip(1e-300)
            partials[tree.parent[node]], logs = product / peak[:, None], logs + np.log(peak)
        with np.errstate(divide="ignore"):
            by_class.append(logs + np.log(partials[-1] @ root))
    return logsumexp(by_class, axis=0, b=np.array(weights)[:, None])


def log_likelihood(model, values, alignment):
    component, total = model.components[0], 0.0
    lengths = model.provider.branches(values).substitutions
    for partition, speed in zip(component.partitions, component.speeds(values), strict=True):
        matrix, classes = partition.substitution.matrix(values), partition.rates.classes(values)
        process = matrix.q, matrix.frequencies, [*classes.rates, 0], [*classes.weights, classes.invariant]
        tips = alignment.alphabet.profiles[alignment.codes[:, partition.sites.columns]]
        total += column_log_likelihoods(model.tree, lengths * speed, tips, *process).sum()
        if partition.sites.model.variable_only:
            constant = np.tile(np.eye(len(matrix.q)), (model.tree.num_tips, 1, 1))
            chance = np.exp(column_log_likelihoods(model.tree, lengths * speed, constant, *process)).sum()
            total -= tips.shape[1] * np.log1p(-chance)
    return total


def random_alignment(names, num_sites, alphabet=DNA, seed=0, variable=False):
    """Columns from constant to noisy, with every ambiguity code."""
    rng = np.random.default_rng(seed)
    codes = np.tile(rng.integers(alphabet.num_states, size=num_sites), (len(names), 1))
    noisy = rng.random(codes.shape) < rng.choice([0, 0.1, 0.7], num_sites)
    codes[noisy] = rng.integers(alphabet.num_states, size=noisy.sum())
    vague = rng.random(codes.shape) < 0.05
    codes[vague] = rng.integers(len(alphabet.profiles), size=vague.sum())
    if variable:
        codes[0], codes[1] = 0, 1
    return Alignment(tuple(names), codes.astype(np.uint8), alphabet)


def sequence_plan(section, tree, alignment):
    section = {"model": section} if isinstance(section, str) else section
    return read_spec({"sequence": section}).plan(Inputs(tree.names, [tree], alignment))["sequence"]


def sequence_model(section, tree, alignment, threads=1):
    component = sequence_plan(section, tree, alignment).build(tree, threads)
    return Model(FreeBranches(tree, alignment.num_sites, not component.depends_on_root), [component])
