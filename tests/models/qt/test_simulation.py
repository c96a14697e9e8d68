"""What the simulators draw, against the likelihoods by definition."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy.stats import chisquare

from phyloq.core.options import SimulateOptions
from phyloq.models.qt.component import LAMBDA, MU, NU, P, named
from phyloq.spec.model_spec import read_spec
from phyloq.spec.section import Inputs
from tests.models.qt.twin import Twin, draw, joint_model
from tests.trees import random_tree, tree_from

PAIR = tree_from([2, 2, -1], [0.2, 0.5, 0])
SEQUENCE = "HKY{3}+F{0.4,0.1,0.2,0.3}+I{0.3}"
TRAIT = {"states": ["a", "b"], "relative_rates": {"a->b": 1, "b->a": 3}, "root": [0.3, 0.7]}
VALUES = named({MU: 0.2, LAMBDA: 0.2, NU: 1.5, P: 0.4})


@pytest.mark.parametrize(("algorithm", "num_sites"), [(1, 2), (2, 2), ("product", 3)])
def test_the_tips_follow_the_likelihood(algorithm, num_sites):
    """Of the phenotypes, and of which sites differ. Under the product form only a single site is exact."""
    qt, rng, looked_at = (
        {"algorithm": algorithm},
        np.random.default_rng(1),
        1 if algorithm == "product" else 2,
    )
    spec = read_spec({"sequence": {"model": SEQUENCE}, "discrete": TRAIT, "qt": qt})
    joint = spec.plan(Inputs(PAIR.names, [PAIR], simulation=SimulateOptions(sites=num_sites)))["qt"].build(
        PAIR
    )
    found, expected = Counter(), Counter()
    for _ in range(2000):
        simulated = joint.simulate(joint.values | VALUES, PAIR.lengths, rng, False)
        (_, first), (_, second) = simulated.sequences
        found[*simulated.traits["trait"], *(first[site] != second[site] for site in range(looked_at))] += 1
    for states in product("ab", repeat=2):
        model = joint_model(PAIR, ["AC"[:looked_at]] * 2, states, qt, SEQUENCE, TRAIT)
        twin = Twin(model, model.values | VALUES)
        # Inclusion and exclusion, from the chances that some sites are equal whatever the others are.
        for equal in product((False, True), repeat=looked_at):
            chance = 0.0
            for columns in product(*(np.eye(4) if same else [np.ones(4)] for same in equal)):
                twin.sites = twin.patterns = np.array([columns] * 2)
                twin.pattern_weights = np.ones(looked_at)
                chance += np.exp(twin.bursts(9) if algorithm == 2 else twin.single())
            for differ in product(*((False, True) if same else (True,) for same in equal)):
                expected[*states, *differ] += chance * (-1) ** sum(np.logical_and(differ, equal))
    chances = np.array(list(expected.values()))
    assert chances.sum() == pytest.approx(1, abs=1e-5)
    assert chisquare([found[key] for key in expected], 2000 * chances / chances.sum()).pvalue > 0.001


def test_the_history_shows_bursts_with_the_phenotypes_changes():
    tree, values = random_tree(20, 1), named({MU: 0.0, LAMBDA: 0.0, NU: 3.0, P: 0.2})
    _, states, history = draw(tree, 300, values, {"algorithm": 2}, "JC", np.random.default_rng(0))
    jumps, nodes = np.array(history["qt.jumps"][:-1]), np.array(history["trait"])
    assert jumps.any() and list(nodes[: tree.num_tips]) == states
    np.testing.assert_array_equal(nodes[:-1] != nodes[tree.parent[:-1]], jumps % 2 == 1)
    np.testing.assert_array_equal(np.array(history["sequence.differences"][:-1]) > 0, jumps > 0)
    segments = history["trait.history"][:-1]
    assert [len(flat) // 2 - 1 for flat in segments] == jumps.tolist()
    np.testing.assert_allclose([sum(flat[1::2]) for flat in segments], tree.lengths[:-1])
