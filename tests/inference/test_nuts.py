import numpy as np
import pytest
from scipy import stats

from phyloq.core.settings import Prior
from phyloq.inference.diagnostics import diagnose
from phyloq.inference.ensemble import Ensemble, Goal
from phyloq.inference.metric import Metric
from phyloq.inference.nuts import Point, transition
from phyloq.inference.sampler import NUMBERS, Sampler
from phyloq.io.checkpoint import load_checkpoint, save_checkpoint
from phyloq.models.parameters import Parameter
from phyloq.models.transforms import Real
from tests.toy_models import Thinned, Toy, posterior_draws, run_chains

STANDARD = Prior("normal", {"mean": 0, "sd": 1})


def vector(size, prior=None):
    return Parameter("x", Real(size), np.full(size, 0.1), prior, tuple(map(str, range(size))))


def assert_mean(draws, expected):
    error = draws.std() / diagnose(draws[:, :, None].astype(float)).ess[0] ** 0.5
    assert abs(draws.mean() - expected) < 4 * error


def funnel(x):
    """x[0] ~ Normal(0, 2), and the rest ~ Normal(0, exp(x[0]))."""
    precision = np.exp(-2 * x[0])
    gradient, squares = -x * precision, x[1:] @ x[1:] * precision
    gradient[0] = -x[0] / 4 + squares - (len(x) - 1)
    return -(x[0] ** 2) / 8 - squares / 2 - (len(x) - 1) * x[0], gradient


def test_transitions_keep_a_funnel_exactly_with_a_step_too_long_for_its_neck():
    rng, metric, ends = np.random.default_rng(0), Metric.diagonal(np.ones(3)), []
    for log_sd in 2 * rng.standard_normal(1500).clip(-3):
        x = np.append(log_sd, np.exp(log_sd) * rng.standard_normal(2))
        point = Point(x, *funnel(x))
        with np.errstate(all="ignore"):
            for _ in range(2):
                point, _ = transition(rng, point, funnel, metric, 0.9)
        ends.append([point.x[0] / 2, point.x[1] / np.exp(point.x[0]), point.x[0] != log_sd, log_sd])
    ends = np.array(ends)
    assert min(stats.kstest(column, "norm").pvalue for column in ends.T[:2]) > 1e-3
    assert ends[ends[:, 3] < -2, 2].mean() > 0.7


def test_a_wall_is_reported_as_divergences():
    model = Toy([vector(1, STANDARD)], lambda values: (0.0 if values["x"][0] > -0.5 else -np.inf, {})).model
    draws, ensemble = posterior_draws(model, 30)
    assert ensemble.num_divergences and draws.min() > -0.5


@pytest.mark.parametrize("size", [30, 400])
def test_the_metric_finds_scales_and_correlated_directions(size):
    rng = np.random.default_rng(size)
    directions, units = np.linalg.qr(rng.normal(size=(size, 4)))[0].T, np.exp(rng.uniform(-6, 6, size))
    spreads = np.array([0.03, 0.1, 10, 30])

    def likelihood(values):
        x = values["x"] / units
        slope = -x - (spreads**-2 - 1) * (directions @ x) @ directions
        return 0.5 * slope @ x, {"x": slope / units}

    draws, ensemble = posterior_draws(Toy([vector(size)], likelihood).model, 150)
    white = draws / units @ directions.T / spreads
    assert white.std(axis=(0, 1)) == pytest.approx(1, abs=0.2)
    assert diagnose(white).ess.min() > 200
    assert sum(chain.num_gradients for chain in ensemble.chains) / 600 < (16 if size < 100 else 40)


def test_a_wrong_gradient_steers_without_bias():
    class Steered(Toy):
        def steering(self):
            return Toy(
                self.parameters, lambda values: (self.likelihood(values)[0], {"x": 0.3 - 0.7 * values["x"]})
            )

    model = Steered([vector(3)], lambda values: (-0.5 * values["x"] @ values["x"], {"x": -values["x"]})).model
    draws, ensemble = posterior_draws(model, 1000)
    assert ensemble.chains[0].step_size > 0.3
    assert_mean(draws[:, :, 0], 0)
    assert_mean(draws[:, :, 1] ** 2, 1)


def test_gibbs_steps_alternate_with_nuts():
    draws, ensemble = posterior_draws(Thinned().model, 1000)
    assert_mean(draws[:, :, 0], 5 / 1.5)
    assert_mean(ensemble.draws("count")[:, :, 0], 3 + 5 / 3)


def test_pauses_and_checkpoints_change_no_draw(tmp_path):
    def through_disk(ensemble):
        save_checkpoint(tmp_path / "state", ensemble.state())
        return Ensemble.restore(load_checkpoint(tmp_path / "state"))

    rng, goal = np.random.default_rng(0), Goal(ess=200)
    whole = run_chains(Sampler(Thinned().model), goal)
    broken = run_chains(Sampler(Thinned().model), goal, 0, 4, lambda: rng.random() < 0.1, through_disk)
    assert np.array_equal(whole.draws(NUMBERS), broken.draws(NUMBERS))
    diagnostics = diagnose(whole.draws(NUMBERS))
    assert diagnostics.ess.min() >= 200 and diagnostics.r_hat.max() < 1.01
