from pathlib import Path

import numpy as np
import pytest

import phyloq
from phyloq.core.options import SimulateOptions
from phyloq.core.random_trees import random_tree
from phyloq.inference.intervals import intervals
from phyloq.inference.maximum import maximise
from phyloq.io.newick import format_newick
from phyloq.io.tables import read_table
from tests.commands import command, result  # noqa: F401
from tests.models.continuous import dense

OSCILLATING = {
    "model": "OU",
    "drift": [[-2.0, -4.0], [9.0, -1.0]],
    "optimum": [1.0, -3.0],
    "diffusion": [[1.0, 0.4], [0.4, 2.0]],
}
UNSEEN = {"model": "OU", "drift": [[-3, -6], [6, -3]], "optimum": [0, 0], "diffusion": [[1, 0], [0, 1]]}
BROWNIAN = {"diffusion": [[1.0, 0.6], [0.6, 2.0]], "root": [3.0, 0.0]}


def grown(num_tips, seed=0, span=0.0):
    return random_tree(SimulateOptions(height=1.0, sampling_span=span), num_tips, np.random.default_rng(seed))


def write(folder, tree, values, **others):
    """The inputs of a fit, as its keywords."""
    columns = {f"x{index}": column for index, column in enumerate(values.T)} | others
    rows = [["name", *columns], *zip(tree.names, *columns.values(), strict=True)]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    (folder / "traits.csv").write_text(text.replace("nan", "NA"))
    (folder / "tree.nwk").write_text(format_newick(tree))
    return {"traits": folder / "traits.csv", "tree": folder / "tree.nwk", "seed": 1, "threads": 1}


def fit(folder, tree, values, options=None, **section):
    spec = {"continuous": {"columns": [f"x{index}" for index in range(values.shape[1])], **section}}
    return phyloq.fit(**write(folder, tree, values), model=spec, **options or {})


def test_the_anolis_references(shared_data):
    inputs = {"traits": shared_data / "anolis/traits.csv", "tree": shared_data / "anolis/tree.nwk"}
    section = {
        "columns": ["SVL", "HL", "LAM"],
        "model": "OU",
        "drift": [[-1, 0.8, 0], [-0.6, -0.5, 0.2], [0.1, 0, -2]],
        "optimum": [4.05, 2.9, 3.0],
        "diffusion": [[0.2, 0.18, 0.05], [0.18, 0.2, 0.05], [0.05, 0.05, 0.1]],
    }
    fixed = phyloq.fit(**inputs, model={"continuous": section})
    assert fixed.log_likelihood == pytest.approx(134.516521, abs=1e-6)
    brownian = phyloq.fit(**inputs, model="BM", columns=["SVL", "HL", "HLL", "FLL", "LAM", "TL"])
    assert (brownian.log_likelihood, brownian.num_parameters) == (pytest.approx(553.85087, abs=1e-5), 27)


@pytest.mark.parametrize("root", ["estimate", "integrated"])
def test_brownian_estimates_and_ancestors_are_those_of_least_squares(tmp_path, root):
    tree = grown(30)
    values = dense.simulate(tree, **BROWNIAN)
    unit = dense.build(tree, values[:, :1], diffusion=1, root=0)
    precision = np.linalg.inv(dense.joint(unit.components[0], unit.values, tree.lengths)[1][:30, :30])
    mean = precision.sum(axis=0) @ values / precision.sum()
    rates = (values - mean).T @ precision @ (values - mean) / (30 if root == "estimate" else 29)
    found = fit(tmp_path, tree, values, {"ancestral": True}, root=root)
    np.testing.assert_allclose(found.continuous["diffusion"], rates, rtol=2e-3)
    *_, (_, _, estimate, lower, upper) = found.findings.tables["continuous.ancestral"].rows
    assert estimate == pytest.approx(mean[1], abs=1e-5)
    assert upper - lower == pytest.approx(2 * 1.96 * np.sqrt(rates[1, 1] / precision.sum()), rel=2e-3)


def test_each_form_scores_at_least_as_its_submodels():
    tree = grown(40, 1)
    values = dense.simulate(tree, 1, **BROWNIAN) * [1, 30]
    forms = ["diagonal", "symmetric", "orthogonal", "general"]
    models = [
        dense.build(tree, values),
        *(dense.build(tree, values, model="OU", drift_form=form) for form in forms),
    ]
    assert [model.num_estimated for model in models] == [5, 7, 8, 9, 9]
    assert np.diff([maximise(model).log_likelihood for model in models]).min() > -1e-4


def test_an_oscillation_is_recovered_in_any_units(tmp_path):
    tree, scale = grown(200, span=0.3), np.array([1e-6, 1e5])
    values = dense.simulate(tree, **OSCILLATING)
    plain = fit(tmp_path, tree, values, {"intervals": "laplace"}, model="OU")
    np.testing.assert_allclose(plain.continuous["drift"], OSCILLATING["drift"], rtol=0.3, atol=1)
    assert not any("peaks" in note or "AIC" in note for note in plain.notes)
    assert plain.continuous["periods"] == [pytest.approx(2 * np.pi / 6, rel=0.2)]
    longer = tree.with_lengths(tree.lengths * 1e7)
    scaled = fit(tmp_path, longer, (values + 1e3) * scale, {"intervals": "laplace"}, model="OU")
    assert scaled.log_likelihood == pytest.approx(plain.log_likelihood - 200 * np.log(scale).sum(), abs=1e-3)
    for key in "estimate", "lower", "upper":
        entry = "continuous.drift[x1,x0]"
        assert scaled.parameters[entry][key] == pytest.approx(plain.parameters[entry][key] * 1e4, rel=0.01)


def test_the_limits_are_named(tmp_path):
    tree = grown(60, 2)
    noise = fit(tmp_path, tree, np.cos(np.pi * np.arange(60.0) + np.arange(60) ** 2)[:, None], model="OU")
    assert any("white-noise limit" in note for note in noise.notes)
    early = dense.simulate(
        tree.with_lengths(tree.lengths * np.exp(-4 * tree.depths())), diffusion=[[1]], root=0
    )
    burst = fit(tmp_path, tree, early, model="OU")
    assert any("Brownian limit" in note for note in burst.notes)
    assert any("Brownian motion has the better AIC" in note for note in burst.notes)
    assert burst.log_likelihood == pytest.approx(fit(tmp_path, tree, early).log_likelihood, abs=1e-4)
    few = fit(tmp_path, grown(12), dense.simulate(grown(12), **BROWNIAN), model="OU", drift_form="diagonal")
    assert any("7 parameters are too many for 12 tips" in note for note in few.notes)


def test_intervals_hold_a_rival_peak(tmp_path):
    """On these level tips, the highest peak has the wrong sense and the true one is 1.8 below it."""
    tree = grown(300, 28)
    found = fit(tmp_path, tree, dense.simulate(tree, 28, **OSCILLATING), {"intervals": "laplace"}, model="OU")
    entry = found.parameters["continuous.drift[x1,x0]"]
    assert entry["lower"] < entry["estimate"] < 0 < 9 < entry["upper"]
    assert any("tips are level" in note for note in found.notes)


def test_an_unseen_rotation_has_no_limits(tmp_path):
    tree = grown(100, 1)
    found = fit(tmp_path, tree, dense.simulate(tree, 1, **UNSEEN), {"intervals": "profile"}, model="OU")
    assert {"continuous.drift[x0,x1]", "continuous.frequency[1]"} <= set(found["intervals"]["unidentified"])
    half_life = found.parameters["continuous.half_life[2]"]
    assert 0.1 < half_life["lower"] < np.log(2) / 3 < half_life["upper"] < 1


@pytest.mark.parametrize("span", [0.0, 0.3])
def test_only_dated_tips_show_a_rotation_under_round_noise(span):
    tree = grown(30, span=span)
    values = dense.simulate(tree, **UNSEEN)
    models = [dense.build(tree, values, **UNSEEN | {"drift": [[-3, -w], [w, -3]]}) for w in (-6, 0, 6, 50)]
    spread = np.ptp([model.log_likelihood(model.values) for model in models])
    assert spread > 1 if span else spread < 1e-9


def test_a_profile_ends_where_a_refit_has_fallen_by_1_92(tmp_path):
    tree = grown(60, 5)
    values = dense.simulate(tree, 5, model="OU", drift=[[-4]], optimum=[0], diffusion=[[1]])
    found = fit(tmp_path, tree, values, {"intervals": "profile"}, model="OU")
    for key, name in ("drift", "drift[x0,x0]"), ("diffusion", "diffusion[x0,x0]"), ("optimum", "optimum[x0]"):
        for end in "lower", "upper":
            held = dense.build(tree, values, model="OU", **{key: found.parameters[f"continuous.{name}"][end]})
            assert found.log_likelihood - maximise(held).log_likelihood == pytest.approx(1.92, abs=0.04)


def test_many_peaks_are_owned_up_to(tmp_path):
    tree = grown(20, 4)
    values = dense.simulate(tree, diffusion=np.eye(3).tolist(), root=0)
    found = fit(tmp_path, tree, values, {"allow_unconverged": True}, model="OU", drift_form="orthogonal")
    assert any("many peaks" in note for note in found.notes)
    assert found.log_likelihood >= found.continuous["peaks"][0] - 1e-4


def test_a_large_tree_is_explored_on_a_sample(tmp_path):
    tree = grown(2500, span=0.3)
    found = fit(tmp_path, tree, dense.simulate(tree, **OSCILLATING), model="OU")
    np.testing.assert_allclose(found.continuous["drift"], OSCILLATING["drift"], rtol=0.1, atol=0.4)


def test_the_written_model_reproduces_and_simulates(command):  # noqa: F811
    tree, rng = grown(60, 3, span=0.3), np.random.default_rng(0)
    diet = np.where(np.arange(60) < 30, "NO", "007")
    values = dense.simulate(tree, **OSCILLATING) + 2 * (diet == "NO")[:, None] + rng.normal(0, 0.2, (60, 2))
    values[4, 1] = np.nan
    write(Path(), tree, values, diet=diet, e0=0.1 * rng.random(60), e1=0.1 * rng.random(60))
    Path("spec.yaml").write_text(
        "continuous: {columns: [x0, x1], model: OU, drift_form: orthogonal, regimes: {column: diet},\n"
        "  measurement_error: {columns: [e0, e1], extra: estimate}}"
    )
    command("fit --traits traits.csv -t tree.nwk -m spec.yaml --seed 1 --ancestral --prefix first")
    imputed = read_table("first.imputed.tsv")
    assert (imputed.names, imputed.cells("trait")) == ((tree.names[4],), ("x1",))
    command("fit --traits traits.csv -t first.nwk -m first.model.yaml --prefix again")
    assert result("again")["log_likelihood"] == pytest.approx(result("first")["log_likelihood"], abs=1e-6)
    command("fit --traits traits.csv -t first.nwk -m first.model.yaml --free --seed 1 --prefix free")
    assert result("free")["num_parameters"] == result("first")["num_parameters"] == 13
    assert result("free")["log_likelihood"] > result("first")["log_likelihood"] - 1e-3
    command("simulate -m first.model.yaml -t first.nwk --history --prefix drawn")
    command("fit --traits drawn.traits.tsv -t first.nwk -m first.model.yaml --prefix last")


def test_the_posterior_of_a_brownian_rate(tmp_path):
    """With the root integrated out, a gamma prior times the likelihood is one-dimensional."""
    tree = grown(8)
    values = dense.simulate(tree, diffusion=[[1]], root=0)
    model, grid = dense.build(tree, values, root="integrated"), np.linspace(0.01, 12, 600)
    weights = (
        np.exp([model.log_likelihood({"continuous.diffusion": np.array([x])}) for x in grid])
        * grid
        * np.exp(-grid)
    )
    prior = {"prior": {"distribution": "lkj", "concentration": 1, "shape": 2, "rate": 1}}
    found = fit(tmp_path, tree, values, {"method": "mcmc"}, root="integrated", diffusion=prior)
    rate = found.parameters["continuous.diffusion[x0,x0]"]
    assert rate["mean"] == pytest.approx(
        weights @ grid / weights.sum(), abs=4 * rate["sd"] / rate["ess"] ** 0.5
    )


@pytest.mark.validate
@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"intervals": "laplace"}, 100),
        ({"method": "mcmc", "draws": 200}, 40),
    ],
)
def test_intervals_for_an_oscillating_drift_are_calibrated(tmp_path, options, count):
    truth = {f"drift[x{i},x{j}]": OSCILLATING["drift"][i][j] for i, j in np.ndindex(2, 2)}
    truth |= {"frequency[1]": np.sqrt(35.75) / (2 * np.pi), "half_life[1]": np.log(2) / 1.5}
    covered, ratios = [], []
    for seed in range(count):
        tree = grown(300, seed, 0.3)
        found = fit(tmp_path, tree, dense.simulate(tree, seed, **OSCILLATING), options, model="OU")
        entries = [(found.parameters[f"continuous.{name}"], true) for name, true in truth.items()]
        covered.append(
            [(entry["lower"] or -np.inf) <= true <= (entry["upper"] or np.inf) for entry, true in entries]
        )
        ratios.append([entry["estimate"] / true for entry, true in entries])
    print("coverage", np.mean(covered, axis=0), np.mean(covered), "median ratio", np.median(ratios, axis=0))
    assert 0.9 <= np.mean(covered) <= 0.99
    np.testing.assert_allclose(np.median(ratios, axis=0), 1, atol=0.25)


LEVEL = {
    "two": (300, 0.0, OSCILLATING),
    "quicker": (
        300,
        0.0,
        {
            "model": "OU",
            "drift": [[-0.5, 7], [-10, -1.5]],
            "optimum": [0, 5],
            "diffusion": [[3, -1], [-1, 0.6]],
        },
    ),
    "real": (
        200,
        0.0,
        {"model": "OU", "drift": [[-1, 0], [2, -5]], "optimum": [0, 0], "diffusion": [[1, 0.3], [0.3, 1]]},
    ),
    "three": (
        150,
        0.1,
        {
            "model": "OU",
            "drift": [[-1, 0.5, 2.5], [-1, -4, 0], [-4, 1, -1.5]],
            "optimum": [2, 0, -1],
            "diffusion": [[2, 0.3, 0.4], [0.3, 1, 0], [0.4, 0, 0.3]],
        },
    ),
}
"""The number of level tips, the share of values that are missing, and the truth."""


def level_data(design, count):
    num_tips, missing, section = LEVEL[design]
    for seed in range(1000, 1000 + count):
        tree = grown(num_tips, seed)
        values = dense.simulate(tree, seed, **section)
        values[np.random.default_rng(seed).random(values.shape) < missing] = np.nan
        model = dense.build(tree, values, **section)
        yield tree, values, model.summarise(model.values)


def assert_calibrated(label, truth, found):
    """`found` has each fit's intervals. Where the data set no limit, coverage is rightly above 95%."""
    for kind in "drift", "half_life", "frequency", "diffusion", "optimum", "stationary":
        names = [name for name in truth if name.startswith(f"continuous.{kind}")]
        ends = np.array([[each[name][:2] for name in names] for each in found], float)
        lower, upper = np.where(np.isnan(ends), [-np.inf, np.inf], ends).transpose(2, 0, 1)
        true = np.array([truth[name] for name in names])
        covered, widths = (lower <= true) & (true <= upper), upper - lower
        error = covered.mean(axis=1).std(ddof=1) / len(found) ** 0.5
        print(
            f"{label} {kind}: {covered.mean():.3f} +- {error:.3f} {covered.mean(axis=0).round(2)}, "
            f"median widths {np.median(widths, axis=0).round(2)}, unlimited {np.isinf(widths).mean():.2f}"
        )
        assert covered.mean() > 0.95 - 2.5 * (0.95 * 0.05 / len(found)) ** 0.5


@pytest.mark.validate
@pytest.mark.parametrize(("design", "count"), [("two", 100), ("quicker", 60), ("real", 30), ("three", 40)])
def test_likelihood_intervals_are_calibrated_on_level_tips(design, count):
    found = {False: [], True: []}
    for tree, values, truth in level_data(design, count):
        model = dense.build(tree, values, model="OU")
        estimate = maximise(model, seed=1).values
        for profile, fits in found.items():
            fits.append(intervals(model, estimate, truth, profile))
    assert_calibrated("laplace", truth, found[False])
    assert_calibrated("profile", truth, found[True])


@pytest.mark.validate
@pytest.mark.parametrize(("design", "count"), [("two", 60), ("quicker", 30), ("real", 30), ("three", 30)])
def test_posterior_intervals_are_calibrated_on_level_tips(tmp_path, design, count):
    found = []
    for tree, values, truth in level_data(design, count):
        entries = fit(tmp_path, tree, values, {"method": "mcmc", "draws": 200}, model="OU").parameters
        found.append({name: (entries[name].get("lower"), entries[name].get("upper")) for name in truth})
    assert_calibrated("mcmc", truth, found)
