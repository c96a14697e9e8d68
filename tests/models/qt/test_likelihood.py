"""Each form's likelihood and gradient against its definition."""

import numpy as np
import pytest

from phyloq.models.coordinates import Coordinates
from phyloq.models.qt import draws, estimation
from phyloq.models.qt.columns import Walk
from phyloq.models.qt.component import JUMPS, LAMBDA, MU, NU, P, named
from phyloq.models.qt.gene import GeneChain
from phyloq.models.qt.proposal import Proposal
from phyloq.models.qt.single import Filter, FirstOrder
from tests.models.qt.twin import Twin, joint_model
from tests.models.sequence.twin import random_alignment
from tests.trees import AWKWARD_TREES, differences, random_tree, tree_from

BALANCED = tree_from([4, 4, 5, 5, 6, 6, -1], [0.3, 0.3, 0.2, 0.2, 0.2, 0.3, 0])
ARD = {"model": "ARD", "root": "estimate", "states": ["a", "b"]}
RATES = {MU: 0.4, LAMBDA: 0.3, NU: 0.5, P: 0.15}


@pytest.fixture
def few_draws(monkeypatch):
    monkeypatch.setattr(draws, "SMALLEST_ERROR", 0.012)


def model_on(tree, algorithm, num_sites, sequence="GTR+G4", seed=0, missing=(), discrete=ARD):
    """With every parameter away from its default."""
    rng, codes = np.random.default_rng(seed), random_alignment(tree.names, num_sites, seed=seed).codes
    codes[list(missing)] = 4
    states = ["a", "b", *rng.choice([*discrete["states"], "?"], tree.num_tips - 2)]
    joint = joint_model(tree, codes, states, {"algorithm": algorithm}, sequence, discrete)
    coordinates = Coordinates(joint.parameters, joint.values)
    values = coordinates.values(
        coordinates.vector(joint.values) + 0.4 * rng.standard_normal(coordinates.size)
    )
    return joint, values | named({name: x for name, x in RATES.items() if name in values})


def gradient_and_differences(joint, values, evaluate, function=None):
    coordinates = Coordinates(joint.parameters, values)
    x, function = coordinates.vector(values), function or (lambda at: evaluate(at)[0])
    gradient = coordinates.pull_back(x, values, evaluate(values)[1])
    return gradient, differences(lambda at: function(coordinates.values(at)), x)


@pytest.mark.parametrize("algorithm", [1, 2, "product"])
@pytest.mark.parametrize("name", ["polytomies", "one_child_nodes", "zero_lengths"])
def test_without_s_jumps_each_form_is_the_two_separate_likelihoods(algorithm, name):
    tree = AWKWARD_TREES[name]
    joint, values = model_on(tree, algorithm, 30, "GTR+I+G4")
    values |= named({NU: 0.0, "discrete.rate": RATES[LAMBDA]})
    gene = joint.gene.sequence.log_likelihood(values, RATES[MU] * tree.lengths)
    expected = gene + joint.phenotype.trait.log_likelihood(values, tree.lengths)
    assert joint.log_likelihood(values, tree.lengths) == pytest.approx(expected, abs=1e-8)
    assert joint.standard_error(values, tree.lengths) < 1e-6


@pytest.mark.parametrize("name", ["polytomies", "one_child_nodes", "saturated"])
def test_the_product_form_is_exact(name):
    tree = AWKWARD_TREES[name]
    joint, values = model_on(tree, "product", 3, "GTR+I+G2")
    assert joint.log_likelihood(values, tree.lengths) == pytest.approx(
        Twin(joint, values).product(), abs=1e-9
    )
    gradient, expected = gradient_and_differences(joint, values, lambda at: joint.evaluate(at, tree.lengths))
    np.testing.assert_allclose(gradient, expected, atol=1e-6)


def test_with_one_site_the_three_forms_agree_on_each_branch(few_draws):
    results = []
    for algorithm in ("product", 1, 2):
        joint, values = model_on(AWKWARD_TREES["binary"], algorithm, 1, seed=2)
        if results:
            values |= results[0][0]
        values |= named({P: 1.0, NU: 2.0})
        results.append((values, joint.log_likelihood(values, joint.times), joint.branch_jumps(values)))
    for _, log_likelihood, jumps in results[1:]:
        assert log_likelihood == pytest.approx(results[0][1], abs=0.04)
        np.testing.assert_allclose(jumps, results[0][2], atol=0.1)


@pytest.mark.parametrize(
    ("tree", "num_sites", "sequence", "rates"),
    [
        (BALANCED, 2, "GTR+G2", {NU: 2.0}),
        (AWKWARD_TREES["one_child_nodes"], 2, "HKY+I", {}),
        (random_tree(30, 1, max_degree=3), 3, "GTR", {LAMBDA: 0.2, NU: 4.0}),
    ],
)
def test_algorithm_1_matches_the_chain_on_all_sites(few_draws, tree, num_sites, sequence, rates):
    joint, values = model_on(tree, 1, num_sites, sequence, seed=1)
    estimated = joint.estimate(values := values | named(rates))[0]
    assert estimated.reliable and 0 < estimated.standard_error < 0.02
    assert estimated.log_likelihood == pytest.approx(
        Twin(joint, values).single(), abs=4 * estimated.standard_error
    )


def test_the_filter_is_unbiased_however_few_its_particles():
    joint, values = model_on(AWKWARD_TREES["binary"], 1, 2, "GTR", seed=3)
    first, rng = FirstOrder(joint, values := values | named({NU: 3.0})), np.random.default_rng(0)
    particles = Filter(first)
    weights = np.exp([run.excess for run in particles.runs(5, rng, 3000)])
    expected = np.exp(Twin(joint, values).single() - first.log_likelihood)
    assert weights.mean() == pytest.approx(expected, abs=4 * weights.std() / len(weights) ** 0.5)


def test_the_first_order_form_has_an_exact_gradient_and_suits_long_genes(few_draws):
    joint, values = model_on(AWKWARD_TREES["polytomies"], 1, 5, "GTR+I+G4")
    np.testing.assert_allclose(*gradient_and_differences(joint, values, joint.approximate), atol=2e-5)
    joint, values = model_on(AWKWARD_TREES["binary"], 1, 1000)
    assert joint.approximate(values)[0] == pytest.approx(joint.log_likelihood(values, joint.times), abs=0.04)


TINY = {
    "balanced": (BALANCED, (), 4),
    "a sequence missing": (BALANCED, (1,), 4),
    "a stem and a chain": (tree_from([3, 2, 3, 4, -1], [0.4, 0.1, 0.3, 0.2, 0]), (), 6),
    "triple": (AWKWARD_TREES["triple"], (), 7),
}


@pytest.mark.parametrize("name", TINY)
def test_algorithm_2_matches_the_sum_over_all_counts(name):
    tree, missing, most = TINY[name]
    joint, values = model_on(tree, 2, 12, "GTR+G2", missing=missing)
    (estimated, jumps), twin = joint.estimate(values), Twin(joint, values)
    assert estimated.reliable and estimated.standard_error < 0.01
    assert estimated.log_likelihood == pytest.approx(
        twin.bursts(most), abs=0.002 + 4 * estimated.standard_error
    )
    laws = twin.count_laws(most)
    np.testing.assert_allclose(jumps.mean[:-1], laws @ np.arange(most + 1), atol=0.03)
    np.testing.assert_allclose(jumps.probability[:-1], 1 - laws[:, 0], atol=0.03)


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("runs", [40, pytest.param(600, marks=pytest.mark.validate)])
def test_annealing_corrects_a_proposal_too_poor_for_importance_sampling(monkeypatch, runs):
    joint, values = model_on(BALANCED, 2, 12, "GTR+G2")
    poor = Proposal(
        joint, values, lambda width: np.outer(joint.series.times > 0, 2.5 * np.arange(width)), 8, 64
    )
    monkeypatch.setattr(estimation, "settle", lambda *_: (poor, None))
    monkeypatch.setattr(estimation, "more_draws", lambda count, *_: max(0, runs - count))
    estimated = joint.estimate(values)[0]
    assert (
        "annealing" in estimated.method and estimated.reliable and estimated.standard_error < 2.2 / runs**0.5
    )
    assert estimated.log_likelihood == pytest.approx(
        Twin(joint, values).bursts(4), abs=3 * estimated.standard_error
    )


def test_a_burst_that_either_of_two_branches_could_have_is_counted_on_both(monkeypatch):
    """The third sequence is almost empty, so only the sum on its sister and its parent is clear."""
    sequences = ["A" * 120, "A" * 120, "A" + "-" * 119, "A" * 80 + "CGTC" * 10]
    rates = {"algorithm": 2, "mu": 0.002, "lambda": 1, "nu": 0.2, "p": 0.33}
    joint = joint_model(BALANCED, sequences, "aabb", rates)
    monkeypatch.setattr(estimation, "more_draws", lambda count, *_: max(0, 100 - count))
    (estimated, jumps), twin = joint.estimate(joint.values), Twin(joint, joint.values)
    assert "bridge" in estimated.method and estimated.standard_error < 0.15
    assert estimated.log_likelihood == pytest.approx(twin.bursts(2), abs=3 * estimated.standard_error)
    np.testing.assert_allclose(jumps.probability[:-1], 1 - twin.count_laws(2)[:, 0], atol=0.15)


@pytest.mark.parametrize("name", AWKWARD_TREES)
def test_one_walk_gives_the_likelihood_of_every_change_to_one_branch(name):
    tree = AWKWARD_TREES[name]
    joint, values = model_on(tree, 2, 21, "GTR+I+G4")
    chain, counts = GeneChain(joint.gene, values), np.arange(tree.num_nodes) % 2 * (tree.lengths > 0)
    spectra, speeds = chain.burst_spectra(0.2, 3), np.array([1.0, 2.5])
    table = Walk(chain, tree.lengths, chain.rates, spectra[counts]).table(speeds, spectra)

    def log_likelihood(branch, speed, count):
        here = np.arange(tree.num_nodes) == branch
        bursts = chain.bursts(0.2, np.where(here, count, counts))
        return chain.log_likelihood(tree.lengths * np.where(here, speed, 1), chain.rates, bursts)

    for branch in np.flatnonzero(tree.lengths):
        expected = np.array(
            [[log_likelihood(branch, speed, count) for count in range(3)] for speed in speeds]
        )
        np.testing.assert_allclose(table[branch], expected - log_likelihood(-1, 1, 0), atol=1e-7)


def test_a_walk_is_exact_where_a_product_of_ratios_would_overflow():
    """With next to no clock, only a burst can explain the differences among the sequences."""
    joint, values = model_on(random_tree(6, 1), 2, 300, "GTR")
    chain, lengths = GeneChain(joint.gene, values), 1e-45 * joint.times
    spectra, none = chain.burst_spectra(0.2, 2), np.zeros(len(lengths), int)
    table = Walk(chain, lengths, chain.rates).table(np.ones(1), spectra, threads=2)[:-1, 0, 1]
    heights = [
        chain.log_likelihood(lengths, chain.rates, chain.bursts(0.2, counts))
        for counts in (none, *np.eye(len(lengths), dtype=int)[:-1])
    ]
    np.testing.assert_allclose(table, np.subtract(heights[1:], heights[0]), rtol=1e-9)


@pytest.mark.parametrize("name", ["polytomies", "one_child_nodes"])
def test_gradients_given_the_counts_and_of_the_smooth_approximation(name):
    tree, rng = AWKWARD_TREES[name], np.random.default_rng(0)
    joint, values = model_on(tree, 2, 40, "GTR+I+G4", missing=[2])
    given = values | {JUMPS: rng.poisson(4 * tree.lengths).astype(float)}
    np.testing.assert_allclose(*gradient_and_differences(joint, given, joint.conditional), atol=1e-6)
    elsewhere = values | named({MU: 0.43, P: 0.12})
    expansion = joint.expand(values, rng, 0.01)
    np.testing.assert_allclose(*gradient_and_differences(joint, elsewhere, expansion), atol=1e-4)


@pytest.mark.parametrize("algorithm", [1, 2])
def test_the_estimated_gradient_matches_that_of_the_exact_likelihood(algorithm):
    joint, values = model_on(AWKWARD_TREES["triple"], algorithm, 2 if algorithm == 1 else 12, "HKY", seed=1)

    def exact(at):
        return Twin(joint, at).single() if algorithm == 1 else Twin(joint, at).bursts(6)

    gradient, expected = gradient_and_differences(
        joint, values, lambda at: joint.evaluate(at, joint.times), exact
    )
    np.testing.assert_allclose(gradient, expected, atol=0.05)
