"""A model's log-likelihood as a differentiable function of one vector, for other optimisers and samplers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from phyloq.core.arrays import Floats, as_numbers
from phyloq.core.errors import InputError
from phyloq.core.options import FitOptions
from phyloq.core.spelling import did_you_mean
from phyloq.models.transforms import Positive, Simplex
from phyloq.workflows.blas import SingleThreadedBlas
from phyloq.workflows.fitting import prepare
from phyloq.workflows.loading import load_job, load_shared
from phyloq.workflows.run import open_run


class Objective:
    """The log-likelihood, without priors or Jacobians."""

    start: Floats
    """An unconstrained vector of every free parameter, branch lengths included."""
    names: list[str]
    """A label for each element of the vector."""

    def __init__(self, options: FitOptions) -> None:
        options = replace(options, threads=options.threads or 1, quiet=True, mpi=False)
        shared = load_shared(options)
        if len(shared.specs) > 1 or (len(options.alignment) > 1 and not options.concatenate):
            raise InputError("An objective is one model. Give one alignment or column, or concatenate=True.")
        job = load_job(options, shared, shared.specs[0])[0]
        with open_run(options) as run:
            assert run is not None
            prepare(replace(run, options=options, seed=options.seed or 0), job)
            self._model, self._plans = job.build(run.threads), job.plans.values()

        from phyloq.models.coordinates import Coordinates

        free = {parameter.name for parameter in self._model.parameters if not parameter.fixed}
        values = self._model.values | {name: x for name, x in (job.start or {}).items() if name in free}
        self._coordinates = Coordinates(self._model.parameters, values)
        self.start = self._coordinates.vector(values)
        self.names = []
        for parameter, transform, _ in self._coordinates.blocks:
            # A simplex has a coordinate for every share but the first.
            elements = parameter.element_names[isinstance(transform, Simplex) :]
            numbered = [f"{parameter.name}[{index}]" for index in range(transform.size)]
            self.names += elements if len(elements) == transform.size else numbered
        self._blas = SingleThreadedBlas()

    def _checked(self, x: ArrayLike) -> Floats:
        vector = as_numbers(x, "The vector")
        if vector.shape != self.start.shape:
            raise InputError(f"The vector has shape {vector.shape}, but the model needs {self.start.shape}.")
        return vector

    def value(self, x: ArrayLike) -> float:
        with self._blas:
            return float(self._model.log_likelihood(self._coordinates.values(self._checked(x))))

    def value_and_gradient(self, x: ArrayLike) -> tuple[float, Floats]:
        vector = self._checked(x)
        with self._blas:
            values = self._coordinates.values(vector)
            value, gradients = self._model.evaluate(values)
            if not np.isfinite(value):
                return -np.inf, np.zeros(len(vector))
            return float(value), self._coordinates.pull_back(vector, values, gradients)

    def parameters(self, x: ArrayLike) -> dict[str, float]:
        """Every parameter's elements in their natural units, and the numbers that a fit derives from them."""
        values = self._coordinates.values(self._checked(x))
        named = self._model.summarise(values)
        for parameter in self._model.parameters:
            named.update(zip(self._element_names(parameter), values[parameter.name].tolist(), strict=True))
        return named

    def vector(self, parameters: Mapping[str, Any]) -> Floats:
        """The inverse of `parameters`. It also takes a fit's estimates. Values left out keep their starts."""
        known = self.parameters(self.start).keys() | self._coordinates.base.keys()
        for name in parameters.keys() - known:
            raise InputError(f"The model has no parameter {name!r}. {did_you_mean(name, sorted(known))}")
        values, starts = {}, dict(self._coordinates.base)
        for plan in self._plans:
            starts |= plan.values_behind(parameters)
        for parameter, _, _ in self._coordinates.blocks:
            start = starts[parameter.name]
            whole = as_numbers(parameters.get(parameter.name, start), parameter.name).ravel()
            if len(whole) not in (1, len(start)):
                raise InputError(f"{parameter.name} needs {len(start)} values, not {len(whole)}.")
            elements = zip(self._element_names(parameter), np.resize(whole, len(start)), strict=True)
            value = as_numbers([parameters.get(name, x) for name, x in elements], parameter.name)
            if isinstance(parameter.transform, Positive | Simplex) and value.min() < 0:
                raise InputError(f"{parameter.name} must not be negative, but has {value.min():g}.")
            values[parameter.name] = value
        return self._coordinates.vector(values)

    @staticmethod
    def _element_names(parameter: Any) -> list[str]:
        names, size = parameter.element_names, len(parameter.value)
        return names if len(names) == size else [f"{parameter.name}[{index}]" for index in range(size)]
