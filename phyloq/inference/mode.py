"""A posterior mode for chains to start near."""

from functools import partial
from itertools import islice

import numpy as np

from phyloq.core.arrays import Bools, Floats, Values
from phyloq.core.errors import InputError
from phyloq.inference.lbfgs import climb
from phyloq.inference.maximum import maximise
from phyloq.inference.metric import probe_scales
from phyloq.models.posterior import Posterior

_STARTS_FOR_EACH_PART = 3
_TOLERANCE = 0.05


def find_mode(posterior: Posterior, start: Values | None, rng: np.random.Generator) -> Floats:
    """The highest peak reached from `start`, or without it from the defaults and the parts' first starts."""
    model = posterior.model
    x = posterior.start(model.start(start) if posterior.power else start or {})
    if not np.isfinite(posterior.exact(x)[0]):
        raise InputError(
            "The posterior density is zero where the sampler would start. Check that the fixed values and "
            "the branch lengths allow the data, and give starts that the priors allow."
        )
    if not posterior.size:
        return x
    held = _hyperparameters(posterior, x, rng)
    best = _climb(posterior, x, held, rng)
    has_latent = len(posterior.base) > len(model.parameters)
    if start is None and posterior.power and not has_latent and all(c.has_maximum for c in model.components):
        for part in model.parts:
            if any(not parameter.fixed for parameter in part.parameters):
                starts = part.starts(model, partial(maximise, tolerance=_TOLERANCE), rng)
                for changes in islice(starts, _STARTS_FOR_EACH_PART):
                    other = np.where(held, x, posterior.start(posterior.values(best[1]) | changes))
                    best = max(best, _climb(posterior, other, held, rng), key=lambda peak: peak[0])
    return best[1]


def _climb(posterior: Posterior, x: Floats, held: Bools, rng: np.random.Generator) -> tuple[float, Floats]:
    information = probe_scales(posterior.exact, x, rng).scale ** -2
    lower, upper = np.where(held, x, -np.inf), np.where(held, x, np.inf)
    peak = climb(posterior.exact, x, lower, upper, information, _TOLERANCE, max_iterations=500)
    return peak.value, peak.x


def _hyperparameters(posterior: Posterior, x: Floats, rng: np.random.Generator) -> Bools:
    """The coordinates that may set the spread of others, and so lead down a funnel to a false peak."""
    held = np.zeros(posterior.size, bool)
    gradients = posterior.model.evaluate(posterior.values(x + 1e-6 * rng.standard_normal(len(x))))[1]
    for parameter, _, place in posterior.coordinates.blocks:
        held[place] = parameter.hierarchical or not np.any(gradients.get(parameter.name, 0))
    return held
