"""The maximum of a likelihood that is estimated from draws, and the simpler fits that lead up to it."""

import math
from dataclasses import replace

import numpy as np

from phyloq.core.arrays import Values
from phyloq.core.errors import InputError
from phyloq.inference.maximum import maximise, maximise_function
from phyloq.inference.mode import find_mode
from phyloq.models.branches import FixedBranches
from phyloq.models.coordinates import Coordinates
from phyloq.models.discrete.component import RATE
from phyloq.models.model import Model
from phyloq.models.parts import Estimate
from phyloq.models.posterior import Posterior
from phyloq.models.qt.bursts import Bursts
from phyloq.models.qt.component import LAMBDA, MU, NU, Joint, P, named, scalars
from phyloq.models.qt.gene import GeneChain
from phyloq.models.qt.sampled import Sampled, distance
from phyloq.models.qt.surface import Smooth, Surface
from phyloq.workflows.logs import log

MOST_ROUNDS, MOST_ROUGH_ROUNDS = 25, 5
TOLERANCE, ROUGH_TOLERANCE = 0.01, 1.0
SECONDS_FOR_A_TILT = 0.3
"""Nominal, or those of as many walks round the tree as follow, if that is longer."""
WALKS_FOR_A_TILT = 12


def fit_clock(joint: Joint) -> Values:
    """The gene alone under a strict clock, with mu free."""
    mu = joint.default_rates()[0]

    def evaluate(values: Values) -> tuple[float, Values]:
        chain = GeneChain(joint.gene, values)
        value, gradient = chain.evaluate(values[MU] * joint.times, chain.rates)
        return value, chain.pull_back(gradient) | named({MU: gradient.lengths @ joint.times})

    parameters = [mu, *joint.gene.sequence.parameters]
    peak = maximise_function(evaluate, parameters, joint.values | {MU: mu.value})
    if peak.log_likelihood == -np.inf:
        raise InputError(
            "The gene is impossible on this tree, most likely because branches of length 0 join tips whose "
            "sequences differ. Give those branches a small length."
        )
    # On a large tree each site is sure of its class, and mu has a peak for each way of sharing them out.
    chain, clocks = (
        GeneChain(joint.gene, peak.values),
        peak.values[MU][0] * np.exp(np.linspace(-1.1, 1.1, 12)),
    )
    heights = [chain.log_likelihood(clock * joint.times, chain.rates) for clock in clocks]
    if max(heights) > peak.log_likelihood:
        peak = maximise_function(evaluate, parameters, peak.values | named({MU: clocks[np.argmax(heights)]}))
    return {parameter.name: peak.values[parameter.name] for parameter in parameters}


def fit_phenotype(joint: Joint, rng: np.random.Generator) -> Values:
    """The phenotype alone, with its rate free."""
    model = Model(FixedBranches(joint.tree), [joint.phenotype.trait])
    if joint.has_maximum:
        return maximise(model, seed=joint.seed).values
    posterior = Posterior(model)
    return posterior.values(find_mode(posterior, None, rng))


def fit_bursts(joint: Bursts, clock: Values, rng: np.random.Generator) -> Values:
    """The gene alone under algorithm 2, roughly."""
    alone, mu = joint.without_phenotype(), float(clock[MU][0])
    nu = 0.25 * joint.unit
    start = clock | named({MU: 0.85 * mu, NU: nu, P: min(max(0.2 * mu / nu, 1e-6), 0.3)})
    return approach(alone, alone.starting_at(start).values, rng, nu)


def joint_start(joint: Joint, gene: Values, phenotype: Values) -> Values:
    """From the fits of each alone. Starts that the spec gives are kept."""
    rate = max(float(phenotype[RATE][0]), 0.2 / joint.total_time)
    start = named({LAMBDA: rate / 2, NU: rate / 2}) | gene | phenotype | named({LAMBDA: rate / 2})
    chosen = {each.name: each.value for each in joint.rates if each.given and each.value[0] > 0}
    return joint.starting_at(start | chosen).values


def approach(joint: Bursts, values: Values, rng: np.random.Generator, nu: float) -> Values:
    """Climb the approximation from many starts. `nu` is a plausible rate for any size of burst."""
    for number in range(MOST_ROUGH_ROUNDS):
        expansion = joint.expand(values, rng, 0.0)
        assert isinstance(expansion.approximate, Smooth)
        bounded = joint.with_parameters(*expansion.parameters)
        start = _explore(bounded, expansion.approximate.surface, values, nu) if number < 2 else values
        peak = maximise_function(expansion, expansion.parameters, start, TOLERANCE)
        gain, values = peak.log_likelihood - expansion(values)[0], peak.values
        log.debug("Gained %.2f at %s", gain, scalars(values, MU, LAMBDA, NU, P))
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
        sizes = np.geomspace(0.3, min(1 / joint.gene.num_sites, 0.1), count) if P in free else [p]
        for p in sizes:
            rate = min(nu, 0.3 * total * surface.speed / max(p, 1e-300))
            peaks.append(climb(values, {MU: total - rate * p / surface.speed, LAMBDA: nu, NU: rate, P: p}))
        best = max(peaks, key=lambda peak: peak.log_likelihood).values
        own_rate, rate, p = scalars(best, LAMBDA, NU, P)
        for factor in (
            (1 / 3, 1 / 2, 2 / 3, 3 / 2, 2, 3) if P in free and rate * joint.total_time > 0.1 else ()
        ):
            peaks.append(
                climb(best, {LAMBDA: max(own_rate, nu / 4), NU: rate / factor, P: min(p * factor, 0.95)})
            )
    return max(peaks, key=lambda peak: peak.log_likelihood).values


def ascend(joint: Sampled, values: Values, rng: np.random.Generator) -> Estimate:
    """Climb tilted approximations, each about the last one's peak, until the gain is lost in the noise."""
    seconds = max(SECONDS_FOR_A_TILT, WALKS_FOR_A_TILT * joint.gene.columns.seconds)
    coordinates, previous, share = Coordinates(joint.parameters, values), None, 1.0
    for _ in range(MOST_ROUNDS):
        expansion = joint.expand(values, rng, seconds)
        height = expansion(values)[0]
        peak = maximise_function(expansion, expansion.parameters, values, TOLERANCE / 10)
        gain, noise = peak.log_likelihood - height, expansion.noise(peak.values)
        log.debug(
            "Gained %.3f (s.e. %.3f) at %s", gain, noise, {k: x for k, x in peak.values.items() if len(x) < 3}
        )
        if not share * gain > TOLERANCE + 2 * noise:
            return replace(peak, values=peak.values if share == 1 else values, converged=True)
        # A step that undoes the last one means that the approximation overshoots.
        step = np.concatenate([np.tanh(distance(each, values, peak.values)) for each in joint.rates])
        if previous is not None and step @ previous < -0.5 * (previous @ previous):
            share /= 2
        previous, old, new = step, coordinates.vector(values), coordinates.vector(peak.values)
        values = coordinates.values(old + share * (new - old))
    return replace(peak, converged=False)
