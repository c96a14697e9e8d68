from dataclasses import replace

import numpy as np
import pytest

from phyloq.core.editing import collapse, prune, reorder_tips, resolve, suppress_unary
from phyloq.core.errors import InputError
from phyloq.core.rooting import midpoint_root, outgroup_root, reroot, unroot
from phyloq.core.splits import clades, mrca, splits
from phyloq.io.newick import format_newick, parse_newick
from tests.trees import AWKWARD_TREES, robinson_foulds

every_tree = pytest.mark.parametrize("tree", AWKWARD_TREES.values(), ids=AWKWARD_TREES)


def distances(tree):
    """By definition: the branches that have one of two tips below them."""
    assert (tree.parent[:-1] > np.arange(tree.root)).all() and tree.parent[-1] == -1 and not tree.lengths[-1]
    below = np.array([[mask >> tip & 1 for tip in range(tree.num_tips)] for mask in clades(tree)])
    return np.einsum("n,nij->ij", tree.lengths, below[:, :, None] != below[:, None, :])


def labelled_by_split(tree):
    tree = unroot(tree)
    labels = {node: str(side) for side, node in splits(tree).items()}
    return replace(tree, labels=tuple(labels.get(node, "") for node in range(tree.num_nodes)))


@every_tree
def test_rerooting_keeps_distances_and_each_splits_support(tree):
    for start in (tree, labelled_by_split(tree), reroot(labelled_by_split(tree), 1)):
        for node in range(start.num_nodes):
            moved = reroot(start, node, 0.3 * start.lengths[node])
            for result in (moved, unroot(moved)):
                np.testing.assert_allclose(distances(result), distances(tree))
                assert robinson_foulds(result, tree) == 0
                if start.labels:
                    assert all(result.labels[below] == str(side) for side, below in splits(result).items())
            if clades(start)[node] != clades(start)[-1]:
                assert clades(start)[node] in [
                    clades(moved)[child] for child in moved.children_of(moved.root)
                ]


@every_tree
def test_the_midpoint_is_half_the_longest_path_from_the_deepest_tip(tree):
    assert midpoint_root(tree).depths().max() == pytest.approx(distances(tree).max() / 2)


@every_tree
def test_either_side_of_any_branch_can_be_the_outgroup(tree):
    everything = clades(tree)[-1]
    for mask in set(clades(tree)) - {everything}:
        for side in (mask, everything ^ mask):
            rooted = outgroup_root(tree, [tip for tip in range(tree.num_tips) if side >> tip & 1])
            assert {clades(rooted)[child] for child in rooted.children_of(rooted.root)} == {
                mask,
                everything ^ mask,
            }


def test_an_outgroup_may_be_part_of_a_polytomy_but_not_scattered():
    tree = parse_newick("((a:1,b:1,c:1):1,d:1,e:1);")
    assert format_newick(outgroup_root(tree, [0, 1])) == "((a:1.0,b:1.0):0.0,(c:1.0,(d:1.0,e:1.0):1.0):0.0);"
    assert 0b00011 in clades(outgroup_root(tree, [2, 3, 4]))
    with pytest.raises(InputError, match=r"No branch separates the outgroup \('a', 'd'\)"):
        outgroup_root(tree, [0, 3])


@every_tree
def test_edits_keep_distances(tree):
    order = np.random.default_rng(0).permutation(tree.num_tips)
    kept = np.sort(order[: max(2, tree.num_tips // 2)])
    for result, tips in (
        (reorder_tips(tree, [tree.names[tip] for tip in order]), order),
        (prune(tree, [tree.names[tip] for tip in kept]), kept),
        (suppress_unary(tree), np.sort(order)),
        (resolve(tree), np.sort(order)),
        (collapse(tree, tree.lengths == 0), np.sort(order)),
    ):
        np.testing.assert_allclose(distances(result), distances(tree)[np.ix_(tips, tips)])
    assert resolve(tree).num_nodes == 2 * tree.num_tips - 1


def test_splits_and_ancestors():
    tree = parse_newick("(((a,b),c),(d,e));")
    assert clades(tree)[mrca(tree, [0, 2])] == 0b00111 and mrca(tree, [3]) == 3
    assert splits(tree).keys() == {0b11100, 0b11000}
    assert robinson_foulds(tree, parse_newick("(e,d,(b,(a,c)));")) == 2
    assert format_newick(collapse(tree, np.arange(9) == 5)) == "((a,b,c),(d,e));"
