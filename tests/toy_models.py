"""Models with no tree to speak of, whose posteriors are known."""

import numpy as np

from phyloq.inference.ensemble import Ensemble, Goal
from phyloq.inference.sampler import NUMBERS, Sampler
from phyloq.models.branches import FixedBranches
from phyloq.models.model import Model
from phyloq.models.parts import Component, Evaluation
from tests.trees import AWKWARD_TREES


class Toy(Component):
    """`likelihood` maps values to a log-likelihood and its gradients."""

    section, num_observations, tree = "toy", 1, AWKWARD_TREES["pair"]

    def __init__(self, parameters, likelihood=lambda values: (0.0, {})):
        self.parameters, self.likelihood = list(parameters), likelihood

    def evaluate(self, values, lengths):
        return Evaluation(*self.likelihood(values), np.zeros(len(lengths)))

    def rebind(self, tree):
        return self

    def spec(self, values):
        return {}

    def simulate(self, values, lengths, rng, history):
        raise NotImplementedError

    @property
    def model(self):
        return Model(FixedBranches(self.tree), [self])


def run_chains(sampler, goal, seed=0, num_chains=4, should_pause=lambda: False, between=lambda state: state):
    with np.errstate(all="ignore"):
        ensemble = Ensemble.begin(sampler.start(None, np.random.default_rng(seed), num_chains))
        while (legs := ensemble.legs(goal)) or not ensemble.meet(sampler, goal):
            for index, leg in legs.items():
                ensemble.absorb(index, sampler.travel(leg, should_pause))
            ensemble = between(ensemble)
    return ensemble


def posterior_draws(model, draws=500, power=1.0, seed=0):
    """The toy's numbers as [chain, draw, number], and the ensemble."""
    ensemble = run_chains(Sampler(model, power), Goal(draws=draws), seed)
    return ensemble.draws(NUMBERS)[:, :, 3:-1], ensemble
