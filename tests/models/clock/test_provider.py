from dataclasses import replace

import numpy as np
import pytest

from phyloq.core.calendar import Calibration
from phyloq.core.errors import InputError
from phyloq.core.settings import Prior
from phyloq.models.clock.ages import Ages
from phyloq.models.clock.provider import RelaxedClock, StrictClock
from phyloq.models.clock.setup import AGES, DISPERSION, RATE, Setup, Start
from phyloq.models.coordinates import Coordinates
from phyloq.models.model import Model
from phyloq.models.parts import Component, Evaluation
from phyloq.models.posterior import Posterior
from tests.clocks import dated_counts
from tests.trees import differences


class Poisson(Component):
    """Counts on the branches, which see only the sum of the two at the root."""

    section, parameters = "counts", ()
    rebind = spec = simulate = None

    def __init__(self, counts, in_substitutions):
        self.counts, self.in_substitutions = counts, in_substitutions

    def evaluate(self, values, lengths):
        counts, sites = self.counts, self.counts.sites if self.in_substitutions else 1.0
        changes, pooled = counts.pooled(counts.changes), counts.pooled(lengths) + 1e-300
        gradient = changes / pooled - sites
        gradient[counts.basal_pair[1]] = gradient[counts.basal_pair[0]]
        return Evaluation(np.sum(changes * np.log(pooled) - sites * pooled), {}, gradient)


def awkward_calendar(counts, calendar, ages):
    """With an interval, a missing date, and calibrations that are exact, bounded and soft."""
    tree, youngest, oldest = counts.tree, calendar.youngest.copy(), calendar.oldest.copy()
    youngest[0], oldest[0], youngest[1], oldest[1] = ages[0] - 0.5, ages[0] + 0.5, -np.inf, np.inf

    def tips_of(node):
        return (
            (node,) if node < tree.num_tips else sum((tips_of(child) for child in tree.children_of(node)), ())
        )

    exact, bounded = tree.num_tips + 1, tree.num_tips + 4
    normal = Prior("normal", {"mean": ages[-1], "sd": 2.0})
    calibrations = (
        Calibration(tips_of(exact), ages[exact], ages[exact], ages[exact], 0.0),
        Calibration(tips_of(bounded), ages[bounded] - 0.1, ages[bounded] + 0.1, ages[bounded], 0.01),
        Calibration(tips_of(tree.root), 0.0, np.inf, ages[-1], 4.0, normal),
    )
    return replace(calendar, youngest=youngest, oldest=oldest, calibrations=calibrations)


def build(relaxed, span=10.0, **options):
    counts, calendar, ages, rate = dated_counts(10, 3, span=span)
    calendar = awkward_calendar(counts, calendar, ages) if span else calendar
    start = Start(ages, counts.changes, counts.sites, {RATE: np.array([rate]), DISPERSION: np.array([2e-3])})
    clock = (RelaxedClock if relaxed else StrictClock)(
        counts.tree, Setup(calendar, relaxed, **options), start
    )
    return Model(clock, [Poisson(counts, True), Poisson(counts, False)])


@pytest.mark.parametrize("for_optimiser", [False, True])
@pytest.mark.parametrize("relaxed", [False, True])
def test_likelihood_gradients(relaxed, for_optimiser):
    model = build(relaxed)
    coordinates = Coordinates(model.parameters, model.values, for_optimiser)
    x = coordinates.vector(model.values)
    values = coordinates.values(x)
    assert values[AGES] == pytest.approx(model.values[AGES])
    expected = differences(
        lambda x: model.log_likelihood(coordinates.values(x)), x, 1e-8 if for_optimiser else 1e-6
    )
    assert coordinates.pull_back(x, values, model.evaluate(values)[1]) == pytest.approx(
        expected, rel=1e-4, abs=1e-4
    )


@pytest.mark.parametrize(
    ("tree_prior", "span"), [("coalescent", 10), ("exponential", 10), ("birth-death", 10), ("birth-death", 0)]
)
@pytest.mark.parametrize("relaxed", [False, True])
def test_posterior_gradients(relaxed, tree_prior, span):
    model = build(relaxed, span, sampling=True, tree_prior=tree_prior)
    posterior = Posterior(model)
    x = posterior.start(model.values) + np.random.default_rng(0).normal(0, 1e-3, posterior.size)
    expected = differences(lambda x: posterior(x)[0], x, 1e-7)
    assert posterior(x)[1] == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_any_coordinates_give_ordered_ages_within_their_bounds_and_the_right_jacobian():
    counts, calendar, ages, _ = dated_counts(10, 3)
    tree, calendar = counts.tree, awkward_calendar(counts, calendar, ages)
    transform, (youngest, oldest) = Ages(tree, calendar, 10.0), calendar.bounds(tree)
    for scale in (1, 50):
        for x in np.random.default_rng(scale).normal(0, scale, (20, transform.size)):
            drawn = transform.all_ages(transform.value(x))
            assert (drawn[tree.parent[:-1]] >= drawn[:-1]).all()
            assert ((youngest <= drawn) & (drawn <= oldest + 1e-12)).all()
    x = np.random.default_rng(0).normal(size=transform.size)
    expected = np.linalg.slogdet(differences(transform.value, x))[1]
    assert transform.log_jacobian(x, transform.value(x))[0] == pytest.approx(expected)


def test_a_calibration_younger_than_its_tips_is_refused():
    counts, calendar, _, _ = dated_counts(10, 3)
    calendar = replace(calendar, calibrations=(Calibration(tuple(range(10)), 1.0, 2.0, 1.5, 0.1),))
    with pytest.raises(InputError, match=r"Calibration 1 .* at most 2"):
        Ages(counts.tree, calendar, 10.0)
