"""The shared pool of awkward trees, and differences to check gradients against."""

import numpy as np

from phyloq.core.editing import reorder_tips
from phyloq.core.splits import splits
from phyloq.core.tree import Tree


def random_tree(num_tips, seed=0, max_degree=2, mean_length=0.1, ladder=False):
    rng = np.random.default_rng(seed)
    parent, pool = [-1] * num_tips, list(range(num_tips))
    while len(pool) > 1:
        for _ in range(min(rng.integers(2, max_degree + 1), len(pool))):
            parent[pool.pop(-1 if ladder else rng.integers(len(pool)))] = len(parent)
        pool.append(len(parent))
        parent.append(-1)
    return tree_from(parent, rng.exponential(mean_length, len(parent)))


def tree_from(parent, lengths):
    num_tips = len(parent) - len(set(parent) - {-1})
    return Tree.from_parents([f"t{tip}" for tip in range(num_tips)], np.array(parent), np.array(lengths))


def _zero_inner_lengths(tree):
    inner = np.arange(tree.num_nodes) >= tree.num_tips
    return tree.with_lengths(np.where(inner & (np.arange(tree.num_nodes) % 2 == 0), 0.0, tree.lengths))


AWKWARD_TREES = {
    "pair": tree_from([2, 2, -1], [0.1, 0.3, 0]),
    "triple": tree_from([3, 3, 3, -1], [0.1, 0.2, 0.05, 0]),
    "star": tree_from([9] * 9 + [-1], np.linspace(0.02, 0.4, 10)),
    "one_child_nodes": tree_from([3, 4, 6, 4, 5, 6, 7, -1], [0.1, 0.2, 0.3, 0.05, 0.1, 0.2, 0.1, 0]),
    "binary": random_tree(12, 1),
    "ladder": random_tree(25, 2, ladder=True),
    "polytomies": random_tree(20, 3, max_degree=5),
    "zero_lengths": _zero_inner_lengths(random_tree(14, 4)),
    "short": random_tree(8, 5, mean_length=1e-6),
    "saturated": random_tree(8, 6, mean_length=20),
}


def differences(function, x, step=1e-5):
    """The gradient of a scalar function by central differences."""
    return np.array(
        [(function(x + move) - function(x - move)) / (2 * step) for move in step * np.eye(len(x))]
    )


def robinson_foulds(first, second):
    """The number of splits that only one of two unrooted trees has."""
    return len(splits(first).keys() ^ splits(reorder_tips(second, first.names)).keys())
