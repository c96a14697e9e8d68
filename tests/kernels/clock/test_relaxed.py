import numpy as np
import pytest
from scipy import integrate, stats

from phyloq.kernels.clock.relaxed import LENGTH, integrate_lengths, standardised_lengths

SITES = np.array([500.0, 0.0])


@pytest.mark.parametrize("expected", [1e-5, 3e-3, 0.2])
@pytest.mark.parametrize("dispersion", [1e-4, 1e-2])
@pytest.mark.parametrize("changes", [0.0, 1.0, 7.0])
def test_the_integral_is_exact_for_a_count_times_a_linear_function(expected, dispersion, changes):
    term, table = integrate_lengths(
        np.array([expected, 0]), dispersion, np.array([changes, 0]), SITES, -1, -1
    )
    length = table[LENGTH, 0]
    found = np.exp(term) * length**changes * np.exp(-500 * length) * (2 + 300 * length)

    def moment(count):  # The mean of b^count exp(-500 b), from the negative binomial law.
        probability = stats.nbinom.pmf(count, expected / dispersion, 1 / (1 + 500 * dispersion))
        return probability * np.prod(np.arange(1, count + 1) / 500)

    assert found == pytest.approx(2 * moment(changes) + 300 * moment(changes + 1), rel=1e-8)


@pytest.mark.parametrize(("shape", "changes"), [(0.01, 0.0), (0.7, 0.0), (3.0, 2.0), (5000.0, 20.0)])
def test_scores_under_their_prior_give_gamma_lengths(shape, changes):
    dispersion, scores = 1e-4, np.linspace(-25, 6, 6001)
    expected, counts = np.array([shape * dispersion, 0]), np.array([changes, 0])
    pairs = [
        standardised_lengths(score, expected, dispersion, counts, SITES, -1, -1) for score in scores[:, None]
    ]
    density, lengths = np.exp([term for term, _ in pairs]), np.array([table[LENGTH, 0] for _, table in pairs])
    cumulative = integrate.cumulative_trapezoid(density, scores, initial=0)
    usable = lengths > 1e-300
    assert cumulative[usable] == pytest.approx(stats.gamma.cdf(lengths[usable] / dispersion, shape), abs=1e-4)


def test_the_two_branches_at_the_root_are_one_gamma():
    sites, changes = np.full(3, 500.0), np.array([4.0, 0, 0])
    term, table = integrate_lengths(np.array([0.002, 0.006, 0]), 1e-3, changes, sites, 0, 1)
    joined, joined_table = integrate_lengths(np.array([0.008, 0]), 1e-3, changes[:2], sites[:2], -1, -1)
    assert term == pytest.approx(joined)
    assert table[LENGTH, :2] == pytest.approx(joined_table[LENGTH, 0] * np.array([0.25, 0.75]))
