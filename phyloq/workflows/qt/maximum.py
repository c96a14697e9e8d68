"""The maximum of a likelihood that is estimated from draws."""

import math
import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from phyloq.core.arrays import Values
from phyloq.inference.maximum import maximise_function
from phyloq.models.coordinates import Coordinates
from phyloq.models.discrete.process import RATE
from phyloq.models.parts import Estimate
from phyloq.models.qt.bursts import Bursts
from phyloq.models.qt.component import LAMBDA, MU, NU, Joint, P, named, scalars
from phyloq.models.qt.draws import Journal
from phyloq.models.qt.sampled import Sampled, distance
from phyloq.models.qt.surface import Smooth, Surface

MOST_ROUNDS, MOST_ROUGH_ROUNDS = 25, 5
TOLERANCE, ROUGH_TOLERANCE = 0.01, 1.0
SECONDS_FOR_A_TILT = 0.3
"""Nominal, or those of as many walks round the tree as follow, if that is longer."""
WALKS_FOR_A_TILT = 12
MULTIPLES = (1 / 3, 1 / 2, 2 / 3, 3 / 2, 2, 3)


def find_start(joint: Joint, alone: dict[str, Values], rng: np.random.Generator) -> Values:
    """From the fits of the gene and the phenotype alone, and from any starts that the spec gives."""
    rate = max(float(alone["phenotype"][RATE][0]), 0.5 / joint.total_time) / 2
    # S-jumps must not start out so common that they alone would saturate the gene.
    nu = min(rate, 0.2 * alone["gene"][MU][0] * (joint.gene.num_sites if joint.algorithm == 1 else 1))
    start = named({NU: nu}) | alone["gene"] | alone["phenotype"] | named({LAMBDA: 2 * rate - nu})
    chosen = {each.name: each.value for each in joint.rates if each.given and each.value[0] > 0}
    start = joint.starting_at(start | chosen).values
    if not isinstance(joint, Bursts):
        return start
    if not joint.has_maximum:
        parameters = joint.phenotype.process.parameters
        joint = joint.with_parameters(*(replace(each, fixed=True) for each in parameters))
    return approach(joint, start, rng, rate)


def approach(joint: Bursts, values: Values, rng: np.random.Generator, nu: float) -> Values:
    """Climb the approximation from many starts. `nu` is a plausible rate for any size of burst."""
    for number in range(MOST_ROUGH_ROUNDS):
        expansion = joint.expand(values, rng, 0.0)
        assert isinstance(expansion.approximate, Smooth)
        bounded = joint.with_parameters(*expansion.parameters)
        start = _explore(bounded, expansion.approximate.surface, values, nu) if number < 2 else values
        peak = maximise_function(expansion, expansion.parameters, start, TOLERANCE)
        gain, values = peak.log_likelihood - expansion(values)[0], peak.values
        if not gain > ROUGH_TOLERANCE:
            break
    return values


def _explore(joint: Bursts, surface: Surface, values: Values, nu: float) -> Values:
    """Bursts of every size, and then of simple multiples of the best size, which are the usual rivals."""
    parameters = [*joint.rates, *joint.phenotype.process.parameters]
    free = {parameter.name for parameter in parameters if not parameter.fixed}

    def climb(base: Values, changes: dict[str, float]) -> Estimate:
        start = base | {name: x for name, x in named(changes).items() if name in free}
        return maximise_function(lambda at: surface.evaluate(joint, at)[:2], parameters, start, 0.1)

    peaks = [climb(values, {})]
    if free & {NU, P}:
        mu, old_nu, p = scalars(values, MU, NU, P)
        total, count = mu + old_nu * p / surface.speed, math.ceil(math.log(joint.gene.num_sites + 2))
        sizes = np.geomspace(0.5, min(1 / joint.gene.num_sites, 0.1), count) if P in free else [p]
        for p in sizes:
            rate = min(nu, 0.3 * total * surface.speed / max(p, 1e-300))
            peaks.append(climb(values, {MU: total - rate * p / surface.speed, LAMBDA: nu, NU: rate, P: p}))
        best = max(peaks, key=lambda peak: peak.log_likelihood).values
        own_rate, rate, p = scalars(best, LAMBDA, NU, P)
        for factor in MULTIPLES if P in free and rate * joint.total_time > 0.1 else ():
            rival = {LAMBDA: max(own_rate, nu / 4), NU: rate / factor, P: min(p * factor, 0.95)}
            peaks.append(climb(best, rival))
    return max(peaks, key=lambda peak: peak.log_likelihood).values


def _climb_expansion(
    joint: Sampled, values: Values, rng: np.random.Generator
) -> tuple[dict[str, Any], float, float]:
    """The fields of the peak, the gain to it, and that gain's standard error."""
    expansion = joint.expand(
        values, rng, max(SECONDS_FOR_A_TILT, WALKS_FOR_A_TILT * joint.gene.columns.seconds)
    )
    peak = maximise_function(expansion, expansion.parameters, values, TOLERANCE / 10)
    return vars(peak), peak.log_likelihood - expansion(values)[0], expansion.noise(peak.values)


def ascend(
    joint: Sampled, values: Values, rng: np.random.Generator, journal: Journal = operator.call
) -> Estimate:
    """Climb tilted approximations, each about the last one's peak, until the gain is lost in the noise."""
    # At 0 a rate's logarithm has no slope, so the tilt could not show that the approximation was wrong there.
    lifted = {name: values[name].clip(0.3 / joint.total_time) for name in (LAMBDA, NU)}
    values = joint.starting_at(values | lifted).values
    coordinates, previous, share = Coordinates(joint.parameters, values), None, 1.0
    for _ in range(MOST_ROUNDS):
        fields, gain, noise = journal(partial(_climb_expansion, joint, values, rng.spawn(1)[0]))
        peak = Estimate(**fields)
        if not share * gain > TOLERANCE + 2 * noise:
            return replace(peak, values=peak.values if share == 1 else values, converged=True)
        # A step that undoes the last one means that the approximation overshoots.
        step = np.concatenate([np.tanh(distance(each, values, peak.values)) for each in joint.rates])
        if previous is not None and step @ previous < -0.5 * (previous @ previous):
            share /= 2
        previous, old, new = step, coordinates.vector(values), coordinates.vector(peak.values)
        values = coordinates.values(old + share * (new - old))
    return replace(peak, converged=False)
