from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp

import phyloq
from phyloq.io.newick import format_newick
from phyloq.io.tables import read_table
from phyloq.io.trees import read_annotated_tree, read_simmap, read_tree
from tests.models.discrete import twin
from tests.trees import random_tree

ROOT = Path(__file__).parents[2]
ISLANDS = ROOT / "data" / "islands"
fit = partial(phyloq.fit, seed=1, threads=1, quiet=True)
simulate = partial(phyloq.simulate, threads=1, quiet=True)
fit_islands = partial(fit, traits=ISLANDS / "traits.tsv", tree=ISLANDS / "tree.nwk")


def estimate(result, name):
    return result.parameters[name]["estimate"]


def test_public_data(shared_data):
    for name, column, predictor, fixed, expected, tolerance in (
        ("rabies", "host", "host_distance", {"coefficients": -1, "rate": 0.02}, -474.919556, 1e-6),
        ("rabies", "host", "host_distance", {}, -367.297, 0.001),
        ("rabies", "host", None, {}, -395.816, 0.001),
        ("flu", "location", "air_seats", {}, -2168.913, 0.001),
    ):
        folder = shared_data / name
        section = {"column": column, "predictors": predictor and {"x": folder / f"{predictor}.csv"}, **fixed}
        result = fit(traits=folder / "traits.tsv", tree=folder / "tree.nwk", model={"discrete": section})
        assert result.log_likelihood == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(("model", "best_known"), [("ER", -79.8378), ("SYM", -72.86), ("ARD", -66.7986)])
def test_anolis_reaches_the_highest_known_peak(shared_data, model, best_known):
    """phytools stops at -73.8393 for SYM and -67.3937 for ARD."""
    traits, tree = shared_data / "anolis/ecomorph82.tsv", read_tree(shared_data / "anolis/tree82.nwk")
    result = fit(traits=traits, tree=shared_data / "anolis/tree82.nwk", model=model)
    allowed = read_table(traits).rows(tree.names).states("ecomorph")[1]
    confirmed = twin.log_likelihood(tree, allowed, np.array(result.discrete["rate_matrix"]), np.ones(6) / 6)
    assert result.log_likelihood == pytest.approx(confirmed, abs=1e-8)
    assert confirmed > best_known - 0.005


def test_the_files_agree_with_each_other(tmp_path):
    result = fit_islands(model=ROOT / "configs/discrete.yaml", ancestral=True, maps=1, prefix=tmp_path / "p")
    jumps, length = np.sum(result.discrete["expected_jumps"]), estimate(result, "tree.length")
    branches, nodes = (read_table(tmp_path / f"p.discrete.{name}.tsv") for name in ("branches", "ancestral"))
    assert branches.numbers("jumps").sum() == pytest.approx(jumps)
    assert sum(result.discrete["time_in_state"]) == pytest.approx(length)
    for index, state in enumerate(result.discrete["states"]):
        assert branches.numbers(f"time_{state}").sum() == pytest.approx(
            result.discrete["time_in_state"][index]
        )
        assert nodes.numbers(f"p_{state}")[-1] == pytest.approx(
            result.discrete["root_probabilities"][index], abs=1e-7
        )
    listed = np.loadtxt(tmp_path / "p.discrete.branch_jumps.tsv", skiprows=1, usecols=3).sum()
    assert 0.95 * jumps < listed <= jumps
    tree, histories = read_simmap(tmp_path / "p.maps.nwk")
    observed = read_table(ISLANDS / "traits.tsv").rows(tree.names).cells("island")
    assert tuple(history[-1][0] for history in histories[: tree.num_tips]) == observed
    assert sum(map(len, histories)) - tree.root == len((tmp_path / "p.maps.tsv").read_text().splitlines()) - 1
    again = fit_islands(model=tmp_path / "p.model.yaml")
    assert (again.num_parameters, again.log_likelihood) == (0, pytest.approx(result.log_likelihood, abs=1e-9))


def test_rates_and_jumps_are_recovered(tmp_path):
    rates = [[0, 2, 0], [0.5, 0, 1], [2, 0.5, 0]]
    section = {"states": ["a", "b", "c"], "relative_rates": rates, "rate": 2}
    simulate({"discrete": section}, taxa=4000, seed=1, history=True, prefix=tmp_path / "s")
    result = fit(traits=tmp_path / "s.traits.tsv", tree=tmp_path / "s.true.nwk", model="ARD")
    np.testing.assert_allclose(result.discrete["rate_matrix"], twin.generator(rates), atol=0.35)
    histories = read_annotated_tree(tmp_path / "s.true.nex")[1]["trait.history"][:-1]
    true_jumps = sum(len(history) // 2 - 1 for history in histories)
    assert np.sum(result.discrete["expected_jumps"]) == pytest.approx(true_jumps, rel=0.05)


def test_two_traits():
    """The two log-likelihoods are those of fitPagel in phytools."""
    result = fit_islands(traits=ISLANDS / "pair.tsv", model=ROOT / "configs/discrete_pair.yaml")
    ranking = {row["model"]: (row["num_parameters"], row["log_likelihood"]) for row in result.model_ranking}
    assert ranking["independent"] == (4, pytest.approx(-189.2059, abs=0.001))
    assert ranking["dependent"] == (8, pytest.approx(-175.0227, abs=0.001))
    assert result.tests["discrete.dependent"]["p_value"] == pytest.approx(1.05e-5, rel=0.01)
    assert result.tests["discrete.simultaneous"]["p_value"] > 0.05


def test_simultaneous_jumps_are_found(tmp_path):
    section = {"column": ["x", "y"], "states": ["0", "1"], "dependence": "simultaneous"}
    simulate(
        {"discrete": section | {"shares": [1, 1, 2], "rate": 2}}, taxa=400, seed=1, prefix=tmp_path / "s"
    )
    result = fit(traits=tmp_path / "s.traits.tsv", tree=tmp_path / "s.true.nwk", model={"discrete": section})
    assert result.tests["discrete.simultaneous"]["p_value"] < 1e-6
    assert result.model_ranking[0]["model"] == "simultaneous"


@pytest.mark.parametrize("gradient", ["exact", "approximate"])
def test_a_sample_of_trees_against_quadrature(tmp_path, gradient):
    trees = [random_tree(6, seed, mean_length=0.3) for seed in range(12)]
    allowed = np.eye(3, dtype=bool)[[0, 0, 1, 1, 2, 0]]
    (tmp_path / "trees.nwk").write_text("\n".join(map(format_newick, trees)))
    (tmp_path / "t.tsv").write_text("name\tx\n" + "".join(f"t{i}\t{'aabbca'[i]}\n" for i in range(6)))
    prior = {"distribution": "exponential", "rate": 1}
    model = {"discrete": {"rate": {"prior": prior}, "gradient": gradient}, "method": "mcmc"}
    result = fit(
        traits=tmp_path / "t.tsv",
        tree=tmp_path / "trees.nwk",
        model=model,
        chains=2,
        draws=500,
        marginal_likelihood=gradient == "exact",
        ancestral=True,
    )
    rates, matrix = np.arange(0.1, 10, 0.2), twin.generator(np.ones((3, 3))) / 2
    logs = np.array(
        [[twin.log_likelihood(t, allowed, r * matrix, np.ones(3) / 3) - r for r in rates] for t in trees]
    )
    weights = np.exp(logs - logsumexp(logs))
    assert result.parameters["discrete.rate"]["mean"] == pytest.approx(weights.sum(axis=0) @ rates, abs=0.2)
    np.testing.assert_allclose(result.discrete["tree_probabilities"], weights.sum(axis=1), atol=0.06)
    if gradient == "exact":
        evidence = logsumexp(logs) + np.log(0.2 / len(trees))
        assert result.marginal_likelihood["log_value"] == pytest.approx(evidence, abs=0.2)
    assert (
        result.findings.annotations["posterior"][-1] == 1 > min(result.findings.annotations["posterior"][6:])
    )


def fit_u_shape(folder, seed, size, num_tips, draws):
    """The true centred curve, the GP's table of it, and the log-linear model's line."""
    rng, states, off_diagonal = (
        np.random.default_rng(seed),
        [f"s{i}" for i in range(size)],
        ~np.eye(size, dtype=bool),
    )
    predictor = rng.uniform(-2, 2, (size, size))
    rows = [["", *states], *([state, *map(str, row)] for state, row in zip(states, predictor, strict=True))]
    (folder / "z.csv").write_text("\n".join(map(",".join, rows)))
    truth = {"states": states, "relative_rates": np.exp(0.7 * predictor**2), "rate": 4}
    simulate({"discrete": truth}, taxa=num_tips, seed=seed, prefix=folder / "u", redo=True)
    inputs = {"traits": folder / "u.traits.tsv", "tree": folder / "u.true.nwk"}
    section, cells = {"states": states, "predictors": {"z": folder / "z.csv"}}, predictor[off_diagonal]
    smooth = fit(**inputs, model={"discrete": section | {"model": "gp"}}, chains=2, draws=draws)
    curve = {key: np.array(column) for key, column in smooth.discrete["curves"][0].items()}
    slope = estimate(fit(**inputs, model={"discrete": section}), "discrete.coefficients[z]") / cells.std(
        ddof=1
    )
    return 0.7 * (curve["x"] ** 2 - np.mean(cells**2)), curve, slope * (curve["x"] - cells.mean())


def test_a_gaussian_process_follows_a_u_shape(tmp_path):
    truth, curve, line = fit_u_shape(tmp_path, 1, 8, 800, 100)
    assert np.std(curve["median"] - truth) < 0.5 * np.std(line - truth)


@pytest.mark.validate
def test_the_band_covers_a_u_shape(tmp_path):
    covered, errors = [], []
    for seed in range(30):
        truth, curve, line = fit_u_shape(tmp_path, seed, 12, 1000, 250)
        covered.append(np.mean((curve["lower"] <= truth) & (truth <= curve["upper"])))
        errors.append([np.sqrt(np.mean((found - truth) ** 2)) for found in (curve["median"], line)])
    smooth, straight = np.mean(errors, axis=0)
    print(f"coverage {np.mean(covered):.3f}; RMS error {smooth:.3f} for gp and {straight:.3f} for log-linear")
    assert np.mean(covered) >= 0.88
    assert smooth < 0.4 * straight


@pytest.mark.validate
def test_rabies_spreads_less_between_distant_hosts(shared_data):
    folder = shared_data / "rabies"
    section = {"column": "host", "model": "gp", "predictors": {"distance": folder / "host_distance.csv"}}
    [curve] = fit(
        traits=folder / "traits.tsv", tree=folder / "tree.nwk", model={"discrete": section}
    ).discrete["curves"]
    assert curve["lower"][0] > 1 and curve["upper"][-1] < 0
