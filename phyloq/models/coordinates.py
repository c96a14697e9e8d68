"""A model's free parameters as one unconstrained vector."""

from collections.abc import Sequence

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.models.parameters import Parameter
from phyloq.models.transforms import Transform


class Coordinates:
    """The sampler's coordinates, a bijection; or the optimiser's, which may be redundant.

    Fixed parameters, and anything else in `base`, are passed through unchanged.
    """

    def __init__(self, parameters: Sequence[Parameter], base: Values, for_optimiser: bool = False) -> None:
        self.base = base
        self.blocks: list[tuple[Parameter, Transform, slice]] = []
        self.size = 0
        for parameter in parameters:
            if not parameter.fixed and parameter.transform.size:
                transform = parameter.transform.for_optimiser() if for_optimiser else parameter.transform
                self.blocks.append((parameter, transform, slice(self.size, self.size + transform.size)))
                self.size += transform.size

    def values(self, x: Floats) -> Values:
        values = self.base.copy()
        for parameter, transform, place in self.blocks:
            values[parameter.name] = transform.value(x[place])
        return values

    def vector(self, values: Values) -> Floats:
        x = np.empty(self.size)
        for parameter, transform, place in self.blocks:
            x[place] = transform.coordinates(values[parameter.name])
        return x

    def pull_back(self, x: Floats, values: Values, gradients: Values) -> Floats:
        """A parameter that has no gradient is taken to have no effect."""
        gradient = np.zeros(self.size)
        for parameter, transform, place in self.blocks:
            if (name := parameter.name) in gradients:
                gradient[place] = transform.pull_back(x[place], values[name], gradients[name])
        return gradient
