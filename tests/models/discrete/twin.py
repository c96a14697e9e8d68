"""Discrete-trait likelihoods by definition: one matrix exponential and one Frechet derivative a branch."""

import numpy as np
from scipy.linalg import expm, expm_frechet


def generator(rates):
    rates = np.array(rates, float)
    np.fill_diagonal(rates, 0)
    return rates - np.diag(rates.sum(axis=1))


def _below(tree, allowed, transitions):
    below, log_scale = np.ones((tree.num_nodes, allowed.shape[1])), 0.0
    below[: tree.num_tips] = allowed
    for node, parent in enumerate(tree.parent[:-1]):
        below[parent] *= transitions[node] @ below[node]
        log_scale += np.log(below[parent].max())
        below[parent] /= below[parent].max()
    return below, log_scale


def log_likelihood(tree, allowed, matrix, root):
    below, log_scale = _below(tree, allowed, expm(tree.lengths[:, None, None] * matrix))
    return log_scale + np.log(root @ below[-1])


def gradients(tree, allowed, matrix, root):
    """Each branch's gradient for Q, the gradients for the root and the lengths, and the nodes' posteriors."""
    transitions = expm(tree.lengths[:, None, None] * matrix)
    below, _ = _below(tree, allowed, transitions)
    outside = np.tile(root, (tree.num_nodes, 1))
    for_matrix, for_lengths = np.zeros((tree.num_nodes, *matrix.shape)), np.zeros(tree.num_nodes)
    for node in range(tree.root - 1, -1, -1):
        above, length = outside[tree.parent[node]].copy(), tree.lengths[node]
        for sibling in tree.children_of(tree.parent[node]):
            above *= 1 if sibling == node else transitions[sibling] @ below[sibling]
        above /= above @ transitions[node] @ below[node]
        outside[node] = above @ transitions[node]
        for_matrix[node] = length * expm_frechet(length * matrix.T, np.outer(above, below[node]))[1]
        for_lengths[node] = outside[node] @ matrix @ below[node]
    posterior = outside * below
    return for_matrix, below[-1] / (root @ below[-1]), for_lengths, posterior / posterior.sum(axis=1)[:, None]


def awkward_matrix(kind, size, rng):
    """A generator whose spectrum is of the named kind."""
    forward = np.eye(size, k=1)
    rates = {
        "random": lambda: rng.exponential(size=(size, size)),
        "equal": lambda: np.ones((size, size)),
        "nearly_equal": lambda: 1 + 10 ** rng.uniform(-12, -3) * rng.normal(size=(size, size)),
        "repeated": lambda: np.tile(rng.exponential(size=size), (size, 1)),
        "cyclic": lambda: np.roll(np.eye(size), 1, axis=1),
        "defective": lambda: forward,
        "nearly_defective": lambda: forward + 10 ** rng.uniform(-12, -2) * rng.random((size, size)),
        "ordered": lambda: forward + forward.T * rng.exponential(size=(size, 1)),
        "eight_orders": lambda: 10 ** rng.uniform(-6, 2, (size, size)),
        "stiff": lambda: 10 ** rng.uniform(-6, 2, (size, 1)) * rng.random((size, size)),
    }
    return generator(rates[kind]())


KINDS = [
    "random",
    "equal",
    "nearly_equal",
    "repeated",
    "cyclic",
    "defective",
    "nearly_defective",
    "ordered",
    "eight_orders",
    "stiff",
]


def random_tips(tree, size, rng):
    """Mostly single states, with one tip missing and one ambiguous."""
    allowed = np.eye(size, dtype=bool)[rng.integers(size, size=tree.num_tips)]
    allowed[rng.integers(tree.num_tips)] = True
    allowed[rng.integers(tree.num_tips), rng.integers(size)] = True
    return allowed
