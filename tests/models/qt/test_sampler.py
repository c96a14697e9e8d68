"""The samplers against posteriors that are known: by enumeration, and by calibration on the prior."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import chisquare

from phyloq.inference.diagnostics import diagnose
from phyloq.inference.ensemble import Goal
from phyloq.inference.sampler import NUMBERS, Sampler
from phyloq.models.branches import FixedBranches
from phyloq.models.model import Model
from phyloq.models.qt.component import JUMPS, LAMBDA, MU, NU, P, named
from tests.models.qt.twin import Twin, joint_model, simulated_model
from tests.toy_models import run_chains
from tests.trees import random_tree, tree_from

pytestmark = pytest.mark.filterwarnings("ignore:divide by zero")

TREE = tree_from([3, 3, 4, 4, -1], [0.5, 0.5, 0.9, 0.4, 0])
PRIOR = {"prior": {"distribution": "gamma", "shape": 2, "rate": 4}}
NODES, WEIGHTS = np.polynomial.legendre.leggauss(12)


def sample(joint, draws, seed=0, num_chains=2):
    sampler = Sampler(Model(FixedBranches(joint.tree), [joint]))
    ensemble = run_chains(sampler, Goal(draws=draws), seed, num_chains)
    numbers = dict(
        zip(sampler.names(ensemble.chains[0]), np.moveaxis(ensemble.draws(NUMBERS), 2, 0), strict=True)
    )
    return numbers, ensemble


def assert_means(draws, expected):
    """draws[chain, draw, number]."""
    errors = draws.std(axis=(0, 1)) / np.sqrt(diagnose(draws).ess)
    assert (np.abs(draws.mean(axis=(0, 1)) - expected) < 4 * errors + 4 / draws[:, :, 0].size).all()


def check_algorithm_2(draws):
    sequences = ["AAAAAAAAAAAACCCC", "AAAAAAAACGTGCCCA", "AAAAAAACAAAACCCC"]
    share = {"prior": {"distribution": "beta", "alpha": 1, "beta": 3}}
    joint = joint_model(
        TREE, sequences, "aba", {"algorithm": 2, "mu": 0.05, "lambda": 0.2, "nu": PRIOR, "p": share}
    )
    logs, means = [], []
    for nu, first in zip(1.5 * (NODES + 1), WEIGHTS, strict=True):
        for p, second in zip(((NODES + 1) / 2) ** 2, WEIGHTS * (NODES + 1), strict=True):
            table = Twin(joint, joint.values | named({NU: nu, P: p})).by_counts(6)
            logs.append(logsumexp(table) + np.log(first * second * nu * np.exp(-4 * nu) * (1 - p) ** 2))
            means.append([nu, p, *np.tensordot(np.indices(table.shape), softmax(table), 4)])
    numbers, ensemble = sample(joint, draws)
    found = np.dstack([numbers[NU], numbers[P], ensemble.draws(JUMPS)[:, :, :-1]])
    assert_means(found, softmax(logs) @ means)


def check_algorithm_1(draws):
    joint = joint_model(
        TREE, ["AC", "GC", "AC"], "aba", {"algorithm": 1, "mu": 0.03, "lambda": PRIOR, "nu": PRIOR}
    )
    grid = [(own, nu) for own in 1.5 * (NODES + 1) for nu in 1.5 * (NODES + 1)]
    logs = [Twin(joint, joint.values | named({LAMBDA: own, NU: nu})).single() for own, nu in grid]
    logs += np.log(np.outer(WEIGHTS, WEIGHTS).ravel() * np.prod(grid * np.exp(-4 * np.array(grid)), axis=1))
    numbers, _ = sample(joint, draws)
    assert_means(np.dstack([numbers[LAMBDA], numbers[NU]]), softmax(logs) @ grid)


@pytest.mark.parametrize("check", [check_algorithm_1, check_algorithm_2])
@pytest.mark.parametrize("draws", [150, pytest.param(3000, marks=pytest.mark.validate)])
def test_on_a_tiny_tree_the_sampler_matches_the_enumerated_posterior(check, draws):
    check(draws)


@pytest.mark.validate
@pytest.mark.parametrize(("algorithm", "num_sites"), [(2, 60), (1, 8), ("product", 1)])
def test_simulation_based_calibration(algorithm, num_sites):
    """With the truth drawn from the prior, its rank among the posterior draws is uniform."""
    priors = {MU: (4, 20), LAMBDA: (2, 4), NU: (3, 3), P: (2, 12)}
    names = [name for name in priors if name != P or algorithm == 2]
    settings = {
        name.removeprefix("qt."): {
            "prior": dict(zip(("distribution", "shape", "rate"), ("gamma", *priors[name]), strict=True))
        }
        for name in names
    }
    if algorithm == 2:
        settings["p"] = {"prior": {"distribution": "beta", "alpha": priors[P][0], "beta": priors[P][1]}}
    ranks = []
    for seed in range(100):
        rng, tree = np.random.default_rng(seed), random_tree(8, seed, mean_length=0.3)
        truth = {
            name: rng.beta(*priors[P]) if name == P else rng.gamma(priors[name][0]) / priors[name][1]
            for name in names
        }
        qt = {"algorithm": algorithm, **settings}
        joint, jumps = simulated_model(tree, num_sites, named(truth), qt, "JC+G2{0.7}", rng)
        numbers, ensemble = sample(joint, 60, seed, 1)
        ranks.append([np.sum(numbers[name][0, 3::3] < truth[name]) for name in names])
        if algorithm != "product":
            totals = ensemble.draws(JUMPS)[0, 3::3].sum(axis=1)
            ranks[-1].append(np.sum(totals < jumps.sum()) + rng.integers(np.sum(totals == jumps.sum()) + 1))
    counts = [np.bincount(column // 4, minlength=5) for column in np.transpose(ranks)]
    p_values = chisquare(counts, axis=1).pvalue
    print(f"\nAlgorithm {algorithm}: ranks in fifths {np.array(counts).tolist()}, p = {p_values.round(3)}")
    assert p_values.min() > 0.002
