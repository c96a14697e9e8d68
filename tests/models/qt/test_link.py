"""The link test and the scan of sites: what they find, and how often they find what is not there."""

import numpy as np
import pytest
from scipy.stats import false_discovery_control

from phyloq.core.options import SimulateOptions
from phyloq.core.random_trees import random_tree
from phyloq.models.qt.component import LAMBDA, MU, NU, P, named
from phyloq.models.qt.link import Null
from phyloq.models.qt.scan import q_values
from phyloq.workflows.qt.apart import fit_each, run_test
from tests.models.qt.twin import TWO_STATES, draw, joint_model
from tests.trees import tree_from

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TRUE_GENE, GENE = "HKY{4}+F{0.3,0.2,0.2,0.3}+G4{0.8}", "HKY+G4"
CLOCK = 0.2


def dated_tree(rng, num_tips=60):
    return random_tree(SimulateOptions(height=1.0), num_tips, rng)


def uneven(tree, rng, sd=0.3):
    return tree.with_lengths(tree.lengths * rng.lognormal(-(sd**2) / 2, sd, tree.num_nodes))


def draw_varied(tree, num_sites, rng, algorithm=2, own=0.0, linked=0.0, burst=0.0):
    """`own` and `linked` are expected changes over the tree, and `burst` is in substitutions."""
    time = tree.lengths.sum()
    values = named({MU: CLOCK, LAMBDA: own / time, NU: linked / time, P: 1.2 * burst / num_sites})
    while True:
        codes, states, _ = draw(tree, num_sites, values, {"algorithm": algorithm}, TRUE_GENE, rng)
        if len(set(states)) > 1:
            return codes, states


def unlinked(tree, gene_tree, num_sites, rng, changes=8):
    return draw_varied(gene_tree, num_sites, rng, own=changes)[0], draw_varied(tree, 1, rng, own=changes)[1]


def outcome(tree, codes, states, rng, algorithm=2):
    joint = joint_model(tree, codes, states, {"algorithm": algorithm}, GENE, TWO_STATES)
    return run_test(joint, fit_each(joint, rng), rng)


def test_a_link_is_found_with_its_size_and_a_shifted_phenotype_is_not():
    rng = np.random.default_rng(1)
    tree = dated_tree(rng, 40)
    codes, states = draw_varied(tree, 500, rng, linked=10, burst=30)
    test = outcome(tree, codes, states, rng)["test"]
    assert test["p_value"] < 0.002 and test["replicates"] > 5000
    assert test["theta_lower"] > 0.5 and test["theta_upper"] == 1 and test["linked_share"] > 0.8
    other = outcome(tree, codes, draw_varied(tree, 1, rng, own=10)[1], rng)["test"]
    assert other["p_value"] > 0.05 and other["theta_lower"] == 0 and other["replicates"] < 1000


def test_algorithm_1_finds_a_link_in_a_short_gene():
    rng = np.random.default_rng(2)
    tree = dated_tree(rng)
    assert outcome(tree, *draw_varied(tree, 5, rng, 1, linked=20), rng, 1)["test"]["p_value"] < 0.01


def scanned(rng, num_linked):
    """The q-values of 100 sites, the first of which share every jump of the phenotype."""
    tree = dated_tree(rng)
    linked, states = draw_varied(tree, 5, rng, "product", linked=12)
    others = draw_varied(uneven(tree, rng), 100 - num_linked, rng, own=5)[0]
    return q_values(
        outcome(tree, np.hstack([linked[:, :num_linked], others]), states, rng, "product")["sites"][2]
    )


def test_the_scan_finds_the_linked_sites():
    found = np.flatnonzero(scanned(np.random.default_rng(0), 5) <= 0.05)
    assert len(found) >= 4 and found.max() < 5


def test_q_values_are_those_of_benjamini_and_hochberg():
    p_values = np.random.default_rng(0).random(50).round(2) ** 3
    np.testing.assert_allclose(q_values(p_values), false_discovery_control(p_values))


@pytest.mark.parametrize(
    ("states", "expected"), [("aaaaa", 0), ("aabb?", 1), ("ababb", 2), ("ababa", 2), (["a|b", *"bbba"], 1)]
)
def test_independent_changes_are_counted_by_parsimony(states, expected):
    tree = tree_from([5, 5, 6, 6, 6, 7, 7, -1], [0.1] * 8)
    joint = joint_model(tree, ["A"] * 5, states, {}, discrete=TWO_STATES)
    assert Null(joint.phenotype, named({"discrete.rate": 1.0})).num_changes == expected


def rejection_rate(name, simulate, count=200):
    """`simulate` gives the tree to test on, the gene and the phenotype."""
    tests = [
        outcome(*simulate(dated_tree(rng), rng), rng)["test"]
        for rng in map(np.random.default_rng, range(count))
    ]
    p_values, changes = (np.array([test[key] for test in tests]) for key in ("p_value", "phenotype_changes"))
    print(f"\n{name}: of {count}, {np.sum(p_values <= 0.05)} at 5% and {np.sum(p_values <= 0.01)} at 1%")
    print(f"Parsimony counts {changes.mean():.1f} changes on average.")
    return np.mean(p_values <= 0.05)


@pytest.mark.validate
def test_uneven_rates_in_the_gene_do_not_look_like_a_link():
    assert (
        rejection_rate(
            "Uneven rates", lambda tree, rng: (tree, *unlinked(tree, uneven(tree, rng), 1000, rng))
        )
        <= 0.08
    )


@pytest.mark.validate
def test_bursts_of_thirty_substitutions_at_eight_changes_are_found():
    assert (
        rejection_rate(
            "Linked", lambda tree, rng: (tree, *draw_varied(tree, 1000, rng, linked=8, burst=30)), 100
        )
        >= 0.8
    )


@pytest.mark.validate
@pytest.mark.parametrize(("sd", "most"), [(0.3, 0.2), (1.0, 0.6)])
def test_a_misdated_tree_gives_no_more_false_links_than_the_manual_warns_of(sd, most):
    def simulate(tree, rng):
        return uneven(tree, rng, sd), *unlinked(tree, tree, 1000, rng)

    assert rejection_rate(f"Lengths misdated with s.d. {sd}", simulate, 100) <= most


@pytest.mark.validate
@pytest.mark.parametrize("num_linked", [0, 5])
def test_the_scan_controls_the_false_discovery_rate(num_linked):
    found = np.array([scanned(np.random.default_rng(seed), num_linked) <= 0.05 for seed in range(200)])
    false = found[:, num_linked:].sum(axis=1) / found.sum(axis=1).clip(1)
    print(
        f"\n{num_linked} linked sites: FDR {false.mean():.3f}, {found[:, :num_linked].sum() / 200:.2f} found"
    )
    assert false.mean() <= 0.05 + 2 * false.std() / 200**0.5
