import numpy as np
import pytest
from scipy.stats import norm

from phyloq.io.tables import Traits
from phyloq.models.branches import FixedBranches
from phyloq.models.coordinates import Coordinates
from phyloq.models.discrete.gaussian_process import KERNELS, WEIGHTS, frequencies
from phyloq.models.model import Model
from phyloq.models.parts import Branches
from phyloq.models.posterior import Posterior
from phyloq.spec.model_spec import read_spec
from phyloq.spec.section import Inputs
from tests.models.discrete import twin
from tests.trees import differences, random_tree

TREE = random_tree(40, 1, max_degree=3)
PAIR = ["place", "size"]


@pytest.fixture
def build(tmp_path):
    rng = np.random.default_rng(0)
    columns = {"place": rng.choice(["a", "b", "c", "d", "a|c", "?"], 40), "size": rng.choice(["S", "L"], 40)}
    rows = (",".join([state, *map(str, rng.random(4))]) for state in "abcd")
    (tmp_path / "near.csv").write_text("\n".join([",a,b,c,d", *rows]))
    (tmp_path / "people.csv").write_text("d,3\nb,20\nc,7\na,100\n")
    files = {
        "near": tmp_path / "near.csv",
        "people": {"file": tmp_path / "people.csv", "as": "origin", "transform": "log"},
    }

    def built(**keys):
        predictors = {"predictors": files} if keys.get("model") in ("log-linear", "gp") else {}
        inputs = Inputs(TREE.names, [TREE], traits=Traits.from_columns(TREE.names, columns))
        return (
            read_spec({"discrete": {"column": "place", **predictors, **keys}})
            .plan(inputs)["discrete"]
            .build(TREE)
        )

    return built


MODELS = [
    {"model": "ER", "root": "estimate"},
    {"model": "SYM", "forbidden": ["a<->d", "b->c"]},
    {"model": "ARD", "root": "stationary", "tied": [["a->b", "c->d"]]},
    {"model": "log-linear", "root": [0.1, 0.2, 0.3, 0.4], "forbidden": ["a->b"]},
    {"model": "log-linear", "random_effects": True},
    {"model": "gp"},
    {"model": "gp", "kernel": "matern32", "random_effects": 0.01},
    {"model": "ER", "column": PAIR, "dependence": "independent"},
    {"model": "SYM", "column": PAIR, "forbidden": ["place:a->b"]},
    {"model": "ARD", "column": PAIR, "dependence": "simultaneous"},
]


@pytest.mark.parametrize("keys", MODELS, ids=str)
def test_gradients_and_the_fixed_spec(build, keys):
    trait, rng = build(**keys), np.random.default_rng(1)
    posterior = Posterior(Model(FixedBranches(TREE), [trait]))
    x = rng.normal(0, 0.5, posterior.size)
    np.testing.assert_allclose(
        posterior(x)[1], differences(lambda y: posterior(y)[0], x), atol=1e-6, rtol=1e-6
    )
    values = posterior.values(x)
    chain, found = trait.process.chain(values), trait.log_likelihood(values, TREE.lengths)
    assert np.trace(chain.matrix) == pytest.approx(-len(chain.root))
    matrix = values["discrete.rate"] * chain.matrix
    assert found == pytest.approx(twin.log_likelihood(TREE, trait.allowed, matrix, chain.root))
    fixed = Model(FixedBranches(TREE), [build(**trait.spec(values))])
    assert fixed.num_estimated == 0
    assert fixed.log_likelihood(fixed.values) == pytest.approx(found)


def test_the_optimisers_coordinates(build):
    model = Model(FixedBranches(TREE), [build(model="ARD", root="estimate")])
    coordinates = Coordinates(model.parameters, model.values, for_optimiser=True)
    x = np.random.default_rng(2).normal(size=coordinates.size)
    values = coordinates.values(x)
    expected = differences(lambda y: model.log_likelihood(coordinates.values(y)), x)
    np.testing.assert_allclose(
        coordinates.pull_back(x, values, model.evaluate(values)[1]), expected, atol=1e-6
    )


def test_forbidden_and_tied_rates(build):
    trait = build(model="ARD", forbidden=["a<->d"], tied=[["a->b", "c->d"], ["c->d", "b->a"]])
    values = {"discrete.rate": np.ones(1), **trait.process.random_start(np.random.default_rng(3))}
    rates = trait.summarise(values, Branches(TREE.lengths, TREE.lengths))
    assert trait.num_estimated == 8
    assert rates["discrete.rates[a->b]"] == rates["discrete.rates[c->d]"] == rates["discrete.rates[b->a]"]
    assert len(set(rates.values())) == 9 and "discrete.rates[d->a]" not in rates


def test_independent_traits_multiply(build):
    pair = build(column=PAIR, dependence="independent", rate=5, shares=[3, 2])
    models = [
        Model(FixedBranches(TREE), [part]) for part in (pair, build(rate=3), build(column="size", rate=2))
    ]
    both, first, second = (model.log_likelihood(model.values) for model in models)
    assert both == pytest.approx(first + second)


def test_simultaneous_jumps_move_both_traits(build):
    trait = build(column=PAIR, dependence="simultaneous", shares=[0.5, 0.2, 0.3])
    first, second = twin.generator(np.ones((4, 4))) / 3, twin.generator(np.ones((2, 2)))
    expected = 0.5 * np.kron(first, np.eye(2)) + 0.2 * np.kron(np.eye(4), second)
    expected += 0.3 * (np.kron(first + np.eye(4), second + np.eye(2)) - np.eye(8))
    np.testing.assert_allclose(
        trait.process.chain({p.name: p.value for p in trait.parameters}).matrix, expected
    )


@pytest.mark.parametrize("dependence", ["dependent", "simultaneous"])
def test_independence_is_nested(build, dependence):
    rates = build(model="ARD", column=PAIR, dependence=dependence).process.rates
    matrix = rates.simpler.matrix(rates.simpler.random_start(np.random.default_rng(4)))[0]
    np.testing.assert_allclose(rates.matrix(rates.start_from(matrix))[0], matrix, atol=1e-10)


def test_only_the_steering_copy_is_approximate(build):
    trait, exact = build(model="ARD", gradient="approximate"), build(model="ARD")
    values = {parameter.name: parameter.value for parameter in trait.parameters}
    own, steered, expected = (
        part.evaluate(values, TREE.lengths).gradients["discrete.relative_rates"]
        for part in (trait, trait.steering(), exact)
    )
    assert np.array_equal(own, expected) and not np.allclose(steered, expected)
    assert exact.steering() is exact


CORRELATIONS = {
    "squared-exponential": lambda r: np.exp(-r * r / 2),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r * r / 3) * np.exp(-(5**0.5) * r),
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("span", [2.0, 10.0])
def test_the_features_give_the_kernel(name, span):
    (points, widths), distances = frequencies(span, 1.0, KERNELS[name]), np.linspace(0, span, 50)
    for scale in (1.0, 2.5, 10.0):
        variances = np.exp(KERNELS[name].log_density(points * scale)[0]) * scale * widths
        found = (1 - np.cos(np.outer(distances, points))) @ variances
        np.testing.assert_allclose(found, 1 - CORRELATIONS[name](distances / scale), atol=1e-3)


def test_adapted_coordinates_keep_the_gaussian_process_prior(build):
    """The prior of the white weights is normal, so the covariance that it gives the log rates is exact."""
    trait = build(model="gp", variance=[2.0, 0.5], length_scale=[1.0, 3.0])
    rates, values = trait.process.rates, {parameter.name: parameter.value for parameter in trait.parameters}
    units = np.eye(len(values[WEIGHTS]))

    def change(function):
        return np.array([function(values | {WEIGHTS: unit}) - function(values) for unit in units])

    precision = -change(lambda point: rates.log_prior(point)[1][WEIGHTS])
    effects = change(lambda point: np.log(rates.matrix(point)[0].take(rates.cells)))
    assert not np.allclose(precision, units, atol=0.01)
    distances, centre = np.abs(rates.standardised[:, None] - rates.standardised), np.eye(12) - 1 / 12
    expected = CORRELATIONS["squared-exponential"](distances / [1.0, 3.0]) @ [2.0, 0.5]
    found = effects.T @ np.linalg.solve(precision, effects)
    np.testing.assert_allclose(centre @ found @ centre, centre @ expected @ centre, atol=2e-4)
    mean = np.linalg.solve(precision, rates.log_prior(values)[1][WEIGHTS])
    at_mean = values | {WEIGHTS: mean}
    np.testing.assert_allclose(rates.matrix(at_mean)[0].take(rates.cells), 1 / 3)
    height = len(units) * norm.logpdf(0) + 0.5 * np.linalg.slogdet(precision)[1]
    assert rates.log_prior(at_mean)[0] == pytest.approx(height)
