import numpy as np
import pytest
from scipy.optimize import minimize, rosen, rosen_der

from phyloq.inference.lbfgs import climb


@pytest.mark.parametrize("upper", [5.0, 0.5])
def test_rosenbrock_in_a_box_matches_scipy(upper):
    start, bounds = np.zeros(10), (np.full(10, -5.0), np.full(10, upper))
    peak = climb(lambda x: (-rosen(x), -rosen_der(x)), start, *bounds, np.ones(10), 1e-8)
    expected = minimize(rosen, start, jac=rosen_der, bounds=np.transpose(bounds), tol=1e-14)
    assert peak.converged
    assert peak.x == pytest.approx(expected.x, abs=1e-3)


def test_it_backs_away_from_impossible_points():
    def function(x):
        return (np.log(x[0]) - 100 * x[0], 1 / x - 100) if x[0] > 0 else (-np.inf, np.zeros(1))

    peak = climb(function, np.ones(1), np.full(1, -np.inf), np.full(1, np.inf), np.ones(1), 1e-10)
    assert peak.converged
    assert peak.x == pytest.approx([0.01], rel=1e-3)


def test_running_out_of_iterations_is_not_convergence():
    box = np.full(10, 5.0)
    assert not climb(
        lambda x: (-rosen(x), -rosen_der(x)), -box, -box, box, np.ones(10), max_iterations=5
    ).converged
