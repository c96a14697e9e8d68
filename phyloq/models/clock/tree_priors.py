"""Laws of the node ages, for MCMC."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.settings import Prior, Setting
from phyloq.core.tree import Tree
from phyloq.kernels.clock.tree_priors import birth_death, coalescent
from phyloq.models.parameters import Parameter
from phyloq.models.transforms import Interval, Positive, Real

SIZE, GROWTH = "tree.population_size", "tree.growth_rate"
DEATH, PROPORTION = "tree.death_rate", "tree.sampling_proportion"


def vague(name: str, centre: float, log_sd: float = 3.0) -> Parameter:
    """A positive parameter whose prior spreads over some orders of magnitude on each side of a guess."""
    prior = Prior("lognormal", {"log_mean": float(np.log(centre)), "log_sd": log_sd})
    return Parameter(name, Positive(1, centre * 1e-8, centre * 1e8), np.array([centre]), prior)


class TreePrior(ABC):
    def __init__(self, tree: Tree, height: float, serial: bool, settings: Mapping[str, Setting]) -> None:
        self._splits, self._serial = np.diff(tree.child_start) - 1.0, serial
        self.parameters = [
            parameter.configured(settings.get(parameter.name.removeprefix("tree."), Setting()))
            for parameter in self._defaults(height)
        ]

    @abstractmethod
    def _defaults(self, height: float) -> list[Parameter]: ...

    @abstractmethod
    def log_density(self, values: Values, ages: Floats) -> tuple[float, Values, Floats]:
        """And the gradients for its parameters and for the ages of all nodes."""

    def derived(self, values: Values) -> dict[str, float]:
        return {}


def _growth(height: float, start: float) -> Parameter:
    prior = Prior("laplace", {"location": 0.0, "scale": 10 / height})
    return Parameter(GROWTH, Real(), np.array([start / height]), prior, information=height**2)


class Coalescent(TreePrior):
    def _defaults(self, height: float) -> list[Parameter]:
        return [vague(SIZE, height)]

    def log_density(self, values: Values, ages: Floats) -> tuple[float, Values, Floats]:
        order = ages.argsort(kind="stable")
        value, gradient, for_ages = coalescent(ages, order, self._splits, values[SIZE][0], 0.0)
        return value, {SIZE: gradient[:1]}, for_ages


class Exponential(TreePrior):
    def _defaults(self, height: float) -> list[Parameter]:
        return [vague(SIZE, height, 4.0), _growth(height, 0.1)]

    def log_density(self, values: Values, ages: Floats) -> tuple[float, Values, Floats]:
        order = ages.argsort(kind="stable")
        value, gradient, for_ages = coalescent(ages, order, self._splits, values[SIZE][0], values[GROWTH][0])
        return value, {SIZE: gradient[:1], GROWTH: gradient[1:]}, for_ages


class BirthDeath(TreePrior):
    """Stated by growth, birth less death, because that is what a tree tells best."""

    def _defaults(self, height: float) -> list[Parameter]:
        flat = Prior("beta", {"alpha": 1.0, "beta": 1.0})
        proportion = Parameter(PROPORTION, Interval(), np.array([0.5]), flat)
        return [_growth(height, 2.0), vague(DEATH, 3 / height, 2.0), proportion]

    def log_density(self, values: Values, ages: Floats) -> tuple[float, Values, Floats]:
        names = (GROWTH, DEATH, PROPORTION)
        parameters = np.concatenate([values[name] for name in names])
        if parameters[0] + parameters[1] <= 0:
            return -np.inf, dict.fromkeys(names, np.zeros(1)), np.zeros(len(ages))
        value, gradient, for_ages = birth_death(ages, self._splits, parameters, self._serial)
        return value, dict(zip(names, gradient[:, None], strict=True)), for_ages

    def derived(self, values: Values) -> dict[str, float]:
        death = float(values[DEATH][0])
        birth = float(values[GROWTH][0]) + death
        return {"tree.birth_rate": birth} | ({"tree.reproductive_number": birth / death} if death else {})


TREE_PRIORS: dict[str, type[TreePrior]] = {
    "coalescent": Coalescent,
    "exponential": Exponential,
    "birth-death": BirthDeath,
}
