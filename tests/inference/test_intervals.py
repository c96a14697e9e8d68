import numpy as np
import pytest
from scipy import optimize, stats

from phyloq.core.alignment import DNA, Alignment
from phyloq.inference.curvature import Surface
from phyloq.inference.intervals import intervals
from phyloq.inference.maximum import maximise
from phyloq.models.branches import FixedBranches
from phyloq.models.confidence import QUANTILE
from phyloq.models.landscape import Gauge, Rival
from phyloq.models.model import Model
from phyloq.models.parameters import Parameter
from phyloq.models.transforms import Positive, Real, Simplex, SquareRoots
from tests.models.sequence.twin import random_alignment, sequence_model
from tests.toy_models import Toy
from tests.trees import differences, random_tree


def fitted_intervals(model, profile):
    values = maximise(model).values
    return values, intervals(model, values, model.summarise(values), profile)


def poisson(counts):
    def likelihood(values):
        return counts @ np.log(values["rate"]) - values["rate"].sum(), {"rate": counts / values["rate"] - 1}

    labels = tuple(map(str, counts))
    return Toy(
        [Parameter("rate", Positive(len(counts), 1e-9), np.ones(len(counts)), None, labels)], likelihood
    )


def test_poisson_rates_and_one_at_its_boundary():
    model = poisson(np.array([9, 0])).model
    laplace, profile = fitted_intervals(model, False)[1], fitted_intervals(model, True)[1]
    assert laplace["rate[9]"][:2] == pytest.approx(9 * np.exp(np.array([-1, 1]) * QUANTILE / 3), 1e-3)
    for end in profile["rate[9]"][:2]:
        assert 2 * (9 * np.log(9 / end) - 9 + end) == pytest.approx(QUANTILE**2, abs=0.01)
    for bounds in (laplace["rate[0]"], profile["rate[0]"]):
        assert bounds == (0, pytest.approx(QUANTILE**2 / 2, 0.01), True)


def test_a_profile_frees_another_rate_that_was_estimated_at_zero():
    def likelihood(values):
        gap = values["mean"] - values["rate"] - 5
        return float(-gap @ gap / 2 - values["rate"][0] / 2), {"mean": -gap, "rate": gap - 0.5}

    parameters = [
        Parameter("mean", Real(), np.ones(1)),
        Parameter("rate", SquareRoots(1, 1, 99), np.zeros(1)),
    ]
    assert fitted_intervals(Toy(parameters, likelihood).model, True)[1]["mean"][:2] == pytest.approx(
        [5 - QUANTILE, 5.25 + QUANTILE**2], abs=0.02
    )


def test_a_rate_at_zero_with_no_upper_limit_keeps_its_lower_one():
    def likelihood(values):
        return float(1 / (1 + values["rate"][0])), {"rate": -1 / (1 + values["rate"]) ** 2}

    toy = Toy([Parameter("rate", SquareRoots(1, 1, 1e4), np.full(1, 1e-14))], likelihood)
    assert intervals(toy.model, toy.model.values, ["rate"], True)["rate"][:2] == (0, None)


def test_shares_are_profiled_over_the_others():
    counts = np.array([3.0, 10, 27])
    shares = Parameter("p", Simplex(3), np.full(3, 1 / 3), None, ("a", "b", "c"))
    toy = Toy([shares], lambda values: (counts @ np.log(values["p"]), {"p": counts / values["p"]}))
    for count, bounds in zip(counts, fitted_intervals(toy.model, True)[1].values(), strict=True):
        drops = stats.binom.logpmf(count, 40, count / 40) - stats.binom.logpmf(count, 40, bounds[:2])
        assert drops == pytest.approx(QUANTILE**2 / 2, abs=0.01)


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_units_do_not_matter(unit):
    mean = Parameter("mean", Real(), np.array([4.5 * unit]), information=unit**-2)
    toy = Toy(
        [mean], lambda v: (-0.5 * (v["mean"][0] / unit - 5) ** 2, {"mean": (5 - v["mean"] / unit) / unit})
    )
    for profile in (False, True):
        bounds = fitted_intervals(toy.model, profile)[1]["mean"]
        assert np.array(bounds[:2]) / unit == pytest.approx([5 - QUANTILE, 5 + QUANTILE], 1e-3)


@pytest.mark.parametrize("profile", [False, True])
def test_confounded_parameters_are_named_and_their_product_is_not(profile):
    class Product(Toy):
        def summarise(self, values, branches):
            return super().summarise(values, branches) | {"product": values["x"].prod()}

    def likelihood(values):
        product = values["x"].prod()
        return 100 * np.log(product) - product, {"x": (100 - product) / values["x"]}

    model = Product([Parameter("x", Positive(2), np.ones(2), None, ("a", "b"))], likelihood).model
    found = fitted_intervals(model, profile)[1]
    assert [name for name, bounds in found.items() if not bounds.identified] == ["x[a]", "x[b]"]
    assert found["x[a]"].upper is None
    assert found["product"][:2] == pytest.approx([82, 121.3], abs=0.6)


def test_branch_lengths_are_a_nuisance_as_with_the_whole_hessian():
    tree = random_tree(9, 1)
    alignment = random_alignment(tree.names, 300)
    model = sequence_model("HKY+G4", tree, alignment)
    values, laplace = fitted_intervals(model, False)
    surface = Surface(model, values)
    covariance = np.linalg.pinv(-differences(lambda x: surface(x)[1], surface.peak), 1e-6)
    jacobian = differences(surface.numbers, surface.peak)
    for name, error in zip(surface.names, np.sqrt(np.diag(jacobian.T @ covariance @ jacobian)), strict=True):
        assert laplace[name].upper - laplace[name].lower == pytest.approx(2 * QUANTILE * error, 0.04)

    profile = intervals(model, values, ["sequence.gamma_shape", "tree.length"], True)
    top = model.log_likelihood(values)
    for end in profile["sequence.gamma_shape"][:2]:
        held = maximise(sequence_model({"model": "HKY+G4", "gamma_shape": end}, tree, alignment))
        assert top - held.log_likelihood == pytest.approx(QUANTILE**2 / 2, abs=0.01)
    longest = {"type": "eq", "fun": lambda x: surface.numbers(x)[-1] - profile["tree.length"].upper}
    held = optimize.minimize(
        lambda x: [-part for part in surface(x)], surface.peak, jac=True, constraints=longest
    )
    assert top + held.fun == pytest.approx(QUANTILE**2 / 2, abs=0.02)


def test_a_slightly_convex_nuisance_spoils_no_interval():
    def likelihood(values):
        x = np.append(values["mean"], values["nuisance"])
        slope = np.array([[-4, 1, 1.001], [1, -1, -1.0001], [1.001, -1.0001, -1]]) @ x
        return x @ slope / 2, {"mean": slope[:1], "nuisance": slope[1:]}

    toy = Toy([Parameter("mean", Real(), np.zeros(1))], likelihood)
    provider = FixedBranches(toy.tree)
    provider.parameters = [Parameter("nuisance", Real(2), np.zeros(2), reported=False)]
    model = Model(provider, [toy])
    assert intervals(model, model.values, ["mean"], False)["mean"].upper == pytest.approx(
        QUANTILE / 3**0.5, 0.01
    )


@pytest.mark.parametrize("profile", [False, True])
@pytest.mark.parametrize(("depth", "reach"), [(1.0, QUANTILE), (3.5, 1.0), (4.5, -30 + QUANTILE)])
def test_each_peak_within_the_margin_has_its_own_reach(profile, depth, reach):
    def likelihood(values):
        heights = -((values["x"] - [0, 30]) ** 2) / 2 - [0, depth]
        return heights.max(), {"x": 30 * heights.argmax() - values["x"]}

    class TwoPeaks(Toy):
        margin = 4.0

        def rivals(self, values, maximise):
            return [Rival({"x": np.array([30.0])})]

        def gauges(self):
            return {"x": Gauge(lambda values: (values["x"][0], {"x": np.ones(1)}), -1e3, 1e3)}

    bounds = fitted_intervals(TwoPeaks([Parameter("x", Real(), np.ones(1))], likelihood).model, profile)[1]
    assert bounds["x"][:2] == pytest.approx([-QUANTILE, 30 + reach], abs=0.02)


def simulated_alignment(model, values, rng):
    lengths = model.provider.branches(values).substitutions
    sequences = dict(model.components[0].simulate(values, lengths, rng, False).sequences)
    codes = DNA.code_of[np.array([np.frombuffer(sequences[name], np.uint8) for name in model.tree.names])]
    return Alignment(model.tree.names, codes, DNA)


@pytest.mark.validate
def test_intervals_cover_the_truth():
    """In 200 simulations, chance alone would too often put one of the 24 rates outside 91-99%."""
    tree, rng = random_tree(12, 1), np.random.default_rng(0)
    truth = sequence_model("GTR+G4", tree, random_alignment(tree.names, 1000))
    values = truth.values | {
        "sequence.exchange_rates": np.array([1, 4, 0.7, 1.2, 5, 1]) / 12.9,
        "sequence.frequencies": np.array([0.3, 0.2, 0.15, 0.35]),
        "sequence.gamma_shape": np.array([0.6]),
    }
    expected, covered = truth.summarise(values), np.zeros((2, 12))
    for _ in range(400):
        model = sequence_model("GTR+G4", tree, simulated_alignment(truth, values, rng))
        for profile in (0, 1):
            found = fitted_intervals(model, profile)[1]
            covered[profile] += [found[name].lower < x < found[name].upper for name, x in expected.items()]
    print(covered / 400)
    assert covered / 400 == pytest.approx(0.95, abs=0.04)
