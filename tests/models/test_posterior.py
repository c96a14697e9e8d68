import numpy as np
import pytest
from scipy import stats

from phyloq.core.errors import InputError
from phyloq.core.settings import Prior, Setting
from phyloq.inference.diagnostics import diagnose
from phyloq.models.covariance import Covariance
from phyloq.models.parameters import Parameter
from phyloq.models.posterior import Posterior
from phyloq.models.priors import log_density
from phyloq.models.transforms import HalfLine, Interval, Positive, Real, Simplex, SoftRoots
from tests.toy_models import Toy, posterior_draws
from tests.trees import differences

SCALAR_PRIORS = [
    (Real(), Prior("normal", {"mean": 3e6, "sd": 2e4}), stats.norm(3e6, 2e4)),
    (Positive(), Prior("lognormal", {"log_mean": -9, "log_sd": 2}), stats.lognorm(2, scale=np.exp(-9))),
    (Positive(), Prior("exponential", {"rate": 10}), stats.expon(scale=0.1)),
    (Real(), Prior("gamma", {"shape": 0.5, "rate": 3}), stats.gamma(0.5, scale=1 / 3)),
    (Positive(), Prior("inverse_gamma", {"shape": 3, "scale": 2}), stats.invgamma(3, scale=2)),
    (Interval(), Prior("beta", {"alpha": 0.5, "beta": 2}), stats.beta(0.5, 2)),
    (Positive(), Prior("uniform", {"lower": 2, "upper": 5}), stats.uniform(2, 3)),
    (Positive(), Prior("log_uniform", {"lower": 1e-3, "upper": 10}), stats.loguniform(1e-3, 10)),
    (Real(), Prior("student_t", {"degrees": 5, "location": 1, "scale": 2}), stats.t(5, 1, 2)),
    (Real(), Prior("laplace", {"location": 1, "scale": 2}), stats.laplace(1, 2)),
]
CUT_PRIORS = [
    (Positive(), Prior("cauchy", {"location": 0, "scale": 2}), stats.halfcauchy(0, 2)),
    (Real(), Prior("normal", {"mean": 0, "sd": 1, "upper": -1}), stats.truncnorm(-np.inf, -1)),
    (Positive(), Prior("exponential", {"rate": 2, "lower": 1}), stats.expon(1, 0.5)),
]


class Cubes(Real):
    """A transform that the kernels do not know."""

    def value(self, x):
        return x + x**3

    def coordinates(self, value):
        return np.zeros(self.size)

    def pull_back(self, x, value, gradient):
        return gradient * (1 + 3 * x**2)

    def log_jacobian(self, x, value):
        return np.log(1 + 3 * x**2).sum(), 6 * x / (1 + 3 * x**2)


def parameter(name, transform, prior):
    value = transform.value(np.full(transform.size, 0.3))
    return Parameter(name, transform, value, prior, tuple(map(str, range(len(value)))))


def assert_follows(draws, reference):
    """A Kolmogorov-Smirnov test at the draws' effective size, at the level 1e-4."""
    distance = stats.kstest(draws.ravel(), reference.cdf).statistic
    assert distance * min(diagnose(draws[:, :, None]).ess[0], draws.size / 2) ** 0.5 < 2.2


@pytest.mark.parametrize(("transform", "prior", "reference"), SCALAR_PRIORS)
def test_densities_match_scipy(transform, prior, reference):
    x = reference.ppf([0.2, 0.45, 0.9])
    value, gradient = log_density(prior, x)
    assert value == pytest.approx(reference.logpdf(x).sum())
    step = 1e-6 * x
    assert gradient == pytest.approx(
        (reference.logpdf(x + step) - reference.logpdf(x - step)) / (2 * step), 1e-5
    )


def test_joint_densities_match_scipy():
    lengths, concentration = np.array([0.2, 0.7, 0.4]), np.array([1.0, 2.0, 0.5])
    shares, total = lengths / lengths.sum(), lengths.sum()
    of_shares = stats.dirichlet(concentration).logpdf(shares)
    assert log_density(Prior("dirichlet", {"concentration": concentration}), shares)[0] == pytest.approx(
        of_shares
    )
    prior = Prior("gamma_dirichlet", {"shape": 2, "rate": 0.3, "concentration": concentration})
    expected = of_shares + stats.gamma(2, scale=1 / 0.3).logpdf(total) - 2 * np.log(total)
    assert log_density(prior, lengths)[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    "transform",
    [
        Real(3),
        Positive(3),
        Interval(3, 1, 4),
        HalfLine(3, 2.0, -1),
        SoftRoots(3, 50),
        Simplex(4),
        Covariance(4),
    ],
)
def test_transforms_invert_and_state_their_jacobians(transform):
    x = np.random.default_rng(0).normal(size=transform.size)
    value = transform.value(x)
    assert transform.coordinates(value) == pytest.approx(x)
    jacobian = differences(transform.value, x)
    weights = np.arange(1.0, len(value) + 1)
    assert transform.pull_back(x, value, weights) == pytest.approx(jacobian @ weights, abs=1e-6)
    free = np.flatnonzero(np.tri(4)) if isinstance(transform, Covariance) else np.arange(transform.size)
    log_jacobian, slope = transform.log_jacobian(x, value)
    assert log_jacobian == pytest.approx(np.linalg.slogdet(jacobian[:, free])[1], abs=1e-6)
    assert slope == pytest.approx(
        differences(lambda y: transform.log_jacobian(y, transform.value(y))[0], x), 1e-5
    )


def test_compiled_posterior_is_the_sum_of_its_definitions():
    pairs = [(transform, prior) for transform, prior, _ in SCALAR_PRIORS[1:] + CUT_PRIORS] + [
        (SoftRoots(4, 100), Prior("gamma_dirichlet", {"shape": 2, "rate": 0.5, "concentration": 0.7})),
        (Simplex(4), Prior("dirichlet", {"concentration": np.arange(1.0, 5)})),
        (Cubes(2), Prior("normal", {"mean": 0, "sd": 2})),
        (Covariance(3), None),
    ]

    def likelihood(values):
        return sum(np.sin(x).sum() for x in values.values()), {name: np.cos(x) for name, x in values.items()}

    parameters = [parameter(str(index), *pair) for index, pair in enumerate(pairs)]
    posterior = Posterior(Toy(parameters, likelihood).model, 0.5)
    x = np.random.default_rng(1).normal(size=posterior.size)
    values = posterior.coordinates.values(x)
    expected = 0.5 * likelihood(values)[0]
    for each, transform, place in posterior.coordinates.blocks:
        expected += transform.log_jacobian(x[place], values[each.name])[0]
        expected += log_density(each.prior, values[each.name])[0] if each.prior else 0
    assert posterior(x)[0] == pytest.approx(expected, abs=1e-10)
    parameters.append(
        parameter("lkj", Covariance(3), Prior("lkj", {"concentration": 2, "shape": 2, "rate": 3}))
    )
    posterior = Posterior(Toy(parameters, likelihood).model, 0.5)
    x = np.random.default_rng(1).normal(size=posterior.size)
    assert posterior(x)[1] == pytest.approx(differences(lambda y: posterior(y)[0], x), abs=1e-6)


def test_prior_only_recovers_each_scalar_prior():
    cases = SCALAR_PRIORS + CUT_PRIORS
    parameters = [parameter(str(index), *case[:2]) for index, case in enumerate(cases)]
    draws, ensemble = posterior_draws(Toy(parameters).model, 1000, power=0)
    assert not ensemble.num_divergences
    for index, case in enumerate(cases):
        assert_follows(draws[:, :, index], case[2])


def test_prior_only_recovers_each_joint_prior():
    parameters = [
        parameter("shares", Simplex(3), Prior("dirichlet", {"concentration": np.array([0.5, 1, 4])})),
        parameter(
            "matrix", Covariance(4), Prior("lkj", {"concentration": 2, "shape": 3, "rate": np.arange(1.0, 5)})
        ),
        parameter("lengths", SoftRoots(9, 1000), Prior("gamma_dirichlet", {"shape": 1, "rate": 0.1})),
    ]
    draws = posterior_draws(Toy(parameters).model, 1000, power=0)[0]
    assert_follows(draws[:, :, 0], stats.beta(0.5, 5))
    matrix, lengths = draws[:, :, 3:19].reshape(4, -1, 4, 4), draws[:, :, 19:]
    for i, j in [(1, 0), (3, 2), (3, 1)]:
        assert_follows(matrix[..., i, i], stats.gamma(3, scale=1 / (i + 1)))
        assert_follows(
            matrix[..., i, j] / np.sqrt(matrix[..., i, i] * matrix[..., j, j]), stats.beta(3, 3, -1, 2)
        )
    assert_follows(lengths.sum(axis=2), stats.expon(scale=10))
    assert_follows(lengths[..., 0] / lengths.sum(axis=2), stats.beta(1, 8))


def test_an_lkj_prior_keeps_the_default_for_its_variances():
    default = parameter("matrix", Covariance(2), Prior("lkj", {"concentration": 1, "shape": 2, "rate": 3}))
    configured = default.configured(Setting(prior=Prior("lkj", {"concentration": 4})))
    assert configured.prior.arguments == {"concentration": 4, "shape": 2, "rate": 3}


@pytest.mark.parametrize(
    ("transform", "prior", "message"),
    [
        (Simplex(3), Prior("exponential", {"rate": 1}), "Use dirichlet"),
        (Positive(2), Prior("dirichlet", {"concentration": 1}), "sum to 1"),
        (Positive(), Prior("uniform", {"lower": -2, "upper": -1}), "allows none"),
        (Cubes(), Prior("uniform", {"lower": -2, "upper": -1}), "cannot have limits"),
    ],
)
def test_priors_that_do_not_suit_their_parameter_are_refused(transform, prior, message):
    with pytest.raises(InputError, match=message):
        Posterior(Toy([parameter("a", transform, prior)]).model)
