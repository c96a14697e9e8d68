import pytest

from phyloq.core.errors import InputError
from phyloq.spec.priors import read_prior


def test_a_scale_or_a_mean_stands_for_the_rate():
    prior = read_prior({"distribution": "Gamma", "shape": ["1", "2"], "scale": "5e-1", "lower": "-1"}, 2)
    assert prior.distribution == "gamma" and list(prior.arguments["shape"]) == [1, 2]
    assert (prior.arguments["rate"], prior.arguments["lower"]) == (2, -1)
    assert read_prior({"distribution": "exponential", "mean": 0.1}).arguments == {"rate": 10}


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("gamma", "needs a distribution"),
        ({"distribution": "gama"}, "Did you mean gamma"),
        ({"distribution": "gamma", "shape": 1}, "needs 'rate'"),
        ({"distribution": "gamma", "shape": 1, "rate": 1, "scale": 1}, "remove one"),
        ({"distribution": "normal", "mean": 0, "std": 1}, "Did you mean sd"),
        ({"distribution": "normal", "mean": 0, "sd": 0}, "above 0"),
        ({"distribution": "normal", "mean": "zero", "sd": 1}, "must be a number"),
        ({"distribution": "uniform", "lower": 0, "upper": "inf"}, "finite"),
        ({"distribution": "uniform", "lower": 1, "upper": 1}, "below its 'upper'"),
        ({"distribution": "dirichlet", "concentration": [1, 2]}, "2 numbers for 3 elements"),
    ],
)
def test_faults_are_named(written, message):
    with pytest.raises(InputError, match=message):
        read_prior(written, 3)
