"""Trees with fewer, more or renumbered nodes."""

from collections.abc import Collection, Sequence

import numpy as np

from phyloq.core.arrays import Bools
from phyloq.core.tree import Tree


def reorder_tips(tree: Tree, names: Sequence[str]) -> Tree:
    """Number the tips in the order of `names`. Inner nodes keep their numbers."""
    if tuple(names) == tree.names:
        return tree
    index = {name: tip for tip, name in enumerate(tree.names)}
    order = np.arange(tree.num_nodes)
    order[: tree.num_tips] = [index[name] for name in names]
    labels = tree.labels and tuple(tree.labels[node] for node in order.tolist())
    return Tree(tuple(names), tree.parent[order], tree.lengths[order], labels, tree.rooted)


def prune(tree: Tree, names: Collection[str]) -> Tree:
    """The tree of the named tips, at least two, with the distances among them kept and no one-child node."""
    wanted, parent = set(names), tree.parent.tolist()
    degree = [2 * (name in wanted) for name in tree.names] + [0] * (tree.num_nodes - tree.num_tips)
    for node in range(tree.root):
        degree[parent[node]] += degree[node] > 0
    return _keep(tree, np.array(degree) > 1, join=True)


def suppress_unary(tree: Tree) -> Tree:
    """Join the branches at each one-child node."""
    keep = np.diff(tree.child_start) != 1
    return tree if keep.all() else _keep(tree, keep, join=True)


def collapse(tree: Tree, unwanted: Bools) -> Tree:
    """Remove the inner branches above the marked nodes, and their lengths."""
    keep = ~unwanted
    keep[: tree.num_tips] = keep[-1] = True
    return _keep(tree, keep, join=False)


def _keep(tree: Tree, keep: Bools, join: bool) -> Tree:
    """Hang each kept node from its nearest kept ancestor. With `join`, it takes over the branches between."""
    parent, lengths, kept = tree.parent.tolist(), tree.lengths.tolist(), keep.tolist()
    labels = list(tree.labels or [""] * tree.num_nodes)
    for node in range(tree.root - 1, -1, -1):
        above = parent[node]
        if not kept[above]:
            parent[node] = parent[above]
            if join:
                lengths[node] += lengths[above]
                if node >= tree.num_tips:
                    labels[node] = labels[node] or labels[above]
    nodes = np.flatnonzero(keep).tolist()
    number = np.append(np.cumsum(keep) - 1, -1).astype(np.int32)
    lengths[nodes[-1]] = 0.0
    if nodes[-1] != tree.root:
        labels[nodes[-1]] = ""
    return Tree(
        tuple(name for name, stays in zip(tree.names, kept, strict=False) if stays),
        number[np.array(parent)[keep]],
        np.array(lengths)[keep],
        tree.labels and tuple(labels[node] for node in nodes),
        tree.rooted,
    )


def resolve(tree: Tree, root_degree: int = 2) -> Tree:
    """Add zero-length branches until each node has two children, and the root up to `root_degree`."""
    tree = suppress_unary(tree)
    parent = tree.parent.tolist()
    for node in np.flatnonzero(np.diff(tree.child_start) > 2).tolist():
        queue = tree.children_of(node).tolist()
        # Pairing from the front of a queue keeps the new subtree shallow.
        for pair in range(len(queue) - (root_degree if node == tree.root else 2)):
            parent[queue[2 * pair]] = parent[queue[2 * pair + 1]] = len(parent)
            queue.append(len(parent))
            parent.append(node)
    added = len(parent) - tree.num_nodes
    if not added:
        return tree
    labels = tree.labels and tree.labels + ("",) * added
    lengths = np.append(tree.lengths, np.zeros(added))
    return Tree.from_parents(tree.names, np.array(parent), lengths, labels, tree.rooted)
