"""Models with no tree to speak of, whose posteriors are known."""

import numpy as np

from phyloq.core.settings import Prior
from phyloq.inference.ensemble import Ensemble, Goal
from phyloq.inference.sampler import NUMBERS, Sampler
from phyloq.models.branches import FixedBranches
from phyloq.models.model import Model
from phyloq.models.parameters import Parameter
from phyloq.models.parts import Component, Evaluation
from phyloq.models.transforms import Positive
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


class Thinned(Toy):
    """Three events were seen of count ~ Poisson(rate), each with probability 1/2."""

    def __init__(self):
        rate = Parameter("rate", Positive(), np.ones(1), Prior("gamma", {"shape": 2, "rate": 1}))
        super().__init__([rate], self.complete)

    @staticmethod
    def complete(values):
        rate, count = values["rate"], values.get("count")
        if count is None:
            return float(3 * np.log(rate[0] / 2) - rate[0] / 2 - np.log(6)), {"rate": 3 / rate - 0.5}
        return float(count[0] * np.log(rate[0]) - rate[0]), {"rate": count / rate - 1}

    def update(self, values, lengths, rng):
        return {"count": 3 + rng.poisson(values["rate"] / 2)}

    initial_latent = update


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
