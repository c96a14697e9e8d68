"""Moving the root. Tips keep their numbers, paths their lengths, and splits their support."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from phyloq.core.editing import collapse, prune, suppress_unary
from phyloq.core.errors import InputError
from phyloq.core.splits import count_below
from phyloq.core.tree import Tree


def looks_unrooted(tree: Tree) -> bool:
    return len(tree.children_of(tree.root)) > 2 if tree.rooted is None else not tree.rooted


def unroot(tree: Tree) -> Tree:
    """Remove one-child nodes, and join the two branches at a root of degree two."""
    tree = replace(suppress_unary(tree), rooted=False)
    basal = tree.children_of(tree.root).tolist()
    if len(basal) > 2 or tree.num_tips == 2:
        return tree
    stays, goes = basal
    lengths = tree.lengths.copy()
    lengths[stays] += lengths[goes]
    labels = list(tree.labels or ())
    if labels and stays >= tree.num_tips:
        labels[stays] = labels[stays] or labels[goes]
    joined = replace(tree, lengths=lengths, labels=tuple(labels) or None)
    return collapse(joined, np.arange(tree.num_nodes) == goes)


def reroot(tree: Tree, node: int, distance: float | None = None) -> Tree:
    """Put the root `distance` above a node, by default halfway along its branch. One-child nodes go."""
    parent, lengths = [*tree.parent.tolist(), -1], [*tree.lengths.tolist(), 0.0]
    labels = [*(tree.labels or [""] * tree.num_nodes), ""]
    if count_below(tree)[node] == tree.num_tips:
        return replace(suppress_unary(tree), rooted=True)
    below = lengths[node] / 2 if distance is None else distance
    current, above, length, support = parent[node], tree.num_nodes, lengths[node] - below, labels[node]
    parent[node], lengths[node] = above, below
    while current >= 0:  # Turn each branch on the path to the old root upside down.
        following = parent[current]
        parent[current] = above
        lengths[current], length = length, lengths[current]
        labels[current], support = support, labels[current]
        above, current = current, following
    turned = Tree.from_parents(tree.names, np.array(parent), np.array(lengths), tree.labels and labels, True)
    # An old root with one child is now a dead end, which pruning removes with the one-child nodes.
    return _share_basal_support(prune(turned, turned.names))


def _share_basal_support(tree: Tree) -> Tree:
    """The two basal branches are one split, so they have one support value."""
    if not tree.labels:
        return tree
    labels, (first, second) = list(tree.labels), tree.children_of(tree.root).tolist()
    labels[first] = labels[second] = labels[first] or labels[second] if first >= tree.num_tips else ""
    return replace(tree, labels=tuple(labels))


def midpoint_root(tree: Tree) -> Tree:
    """Root halfway along the longest path between two tips."""
    tree = unroot(tree)
    if np.isnan(tree.lengths).any():
        raise InputError("A midpoint root needs every branch length. Give them, or use --outgroup.")
    parent, lengths = tree.parent.tolist(), tree.lengths.clip(0).tolist()
    height = [0.0] * tree.num_tips + [-np.inf] * (tree.num_nodes - tree.num_tips)
    farthest = list(range(tree.num_nodes))
    longest, node = -1.0, 0
    for child in range(tree.root):
        above, reach = parent[child], height[child] + lengths[child]
        if reach + height[above] > longest:
            longest, node = reach + height[above], farthest[child if reach > height[above] else above]
        if reach > height[above]:
            height[above], farthest[above] = reach, farthest[child]
    remaining = longest / 2
    while remaining > lengths[node] and parent[node] != tree.root:
        remaining, node = remaining - lengths[node], parent[node]
    return reroot(tree, node, min(remaining, lengths[node]))


def outgroup_root(tree: Tree, tips: Collection[int]) -> Tree:
    """Root halfway along the branch between the given tips and the rest, keeping a root that is there."""
    tree, size = suppress_unary(tree), len(set(tips))
    if not 0 < size < tree.num_tips:
        raise InputError("The outgroup must hold some of the tips, but not all. Change --outgroup.")
    inside = count_below(tree, tips)
    outside = count_below(tree) - inside
    separating = ((inside == size) & (outside == 0)) | ((inside == 0) & (outside == tree.num_tips - size))
    if separating.sum() == 2:
        return replace(tree, rooted=True)
    if separating.any():
        return reroot(tree, int(separating.argmax()))
    mixed = (inside > 0) & (outside > 0)
    mixed_above = (inside < size) & (outside < tree.num_tips - size)
    # A polytomy whose every branch leads to one side only can be parted in two.
    for node in np.flatnonzero(mixed & ~mixed_above).tolist():
        children = tree.children_of(node)
        if not mixed[children].any():
            side = inside if inside[node] == size else outside
            parent = np.append(tree.parent, node)
            parent[children[side[children] > 0]] = tree.num_nodes
            labels = tree.labels and (*tree.labels, "")
            parted = Tree.from_parents(tree.names, parent, np.append(tree.lengths, 0.0), labels)
            return outgroup_root(parted, tips)
    names = ", ".join(repr(tree.names[tip]) for tip in sorted(tips)[:5]) + (", ..." if size > 5 else "")
    raise InputError(f"No branch separates the outgroup ({names}) from the other tips. Name fewer tips.")


def inferred_outgroup_root(tree: Tree, tips: Collection[int], notes: list[str]) -> Tree:
    """As `outgroup_root`, or failing that on the longest of the branches that misplace the fewest tips."""
    size = len(set(tips))
    try:
        return outgroup_root(tree, tips)
    except InputError:
        if not 0 < size < tree.num_tips:
            raise
    inside = count_below(tree, tips)[:-1]
    misplaced = size - 2 * inside + count_below(tree)[:-1]
    misplaced = np.minimum(misplaced, tree.num_tips - misplaced)
    node = int(np.lexsort((-tree.lengths[:-1], misplaced))[0])
    notes.append(
        "No branch of the inferred tree separates the outgroup from the other tips. The root is on the one "
        f"that comes nearest, which leaves {misplaced[node]:,} of the tips on the wrong side."
    )
    return reroot(tree, node)
