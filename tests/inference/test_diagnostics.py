import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from phyloq.inference.diagnostics import diagnose, highest_density


def test_diagnostics_match_arviz():
    rng = np.random.default_rng(0)
    columns = [lfilter([1], [1, -memory], rng.normal(size=(4, 601))) for memory in (-0.3, 0, 0.6, 0.95)]
    columns += [np.exp(3 * columns[2]), np.round(columns[2]), columns[1] * np.arange(1, 5)[:, None]]
    diagnostics = diagnose(np.stack(columns, axis=2))
    assert diagnostics.ess == pytest.approx(array_stats.ess(np.array(columns)), rel=0.03)
    assert diagnostics.r_hat == pytest.approx(array_stats.rhat(np.array(columns)), abs=2e-4)


def test_constants_agree_unless_chains_are_stuck_apart():
    draws = np.zeros((4, 50, 3))
    draws[0, :, 1], draws[:, :, 2] = 1, np.nan
    with np.errstate(all="ignore"):
        ess, r_hat = diagnose(draws)
    assert (r_hat[[0, 2]] == 1).all() and (ess[[0, 2]] == 200).all()
    assert r_hat[1] > 2 and ess[1] < 20


def test_highest_density_is_the_shortest_interval():
    draws = np.random.default_rng(0).exponential(size=(40_000, 2)) * [1, -1]
    assert np.array(highest_density(draws)) == pytest.approx(np.array([[0, -3], [3, 0]]), abs=0.08)
