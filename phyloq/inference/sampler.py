"""One chain: NUTS on the coordinates, then each component's own update."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.tree import Tree
from phyloq.inference.metric import Metric, fit_metric, num_points_wanted, probe, probe_scales
from phyloq.inference.mode import find_mode
from phyloq.inference.nuts import Point, transition
from phyloq.models.model import Model
from phyloq.models.parts import Component
from phyloq.models.posterior import Posterior

DENSITIES = ("posterior", "likelihood", "prior")
"""The first columns of a draw's numbers. They are logarithms, and include the coordinates' Jacobian."""
LIKELIHOOD = 1
NUMBERS, COORDINATES = "numbers", "coordinates"

_TARGET_ACCEPTANCE = 0.7
POINTS_FROM_EACH_TRAJECTORY = 4

Records = dict[str, np.ndarray]
"""A row for each draw: NUMBERS, COORDINATES, and each latent array."""


@dataclass(eq=False)
class Chain:
    """All that a chain's future depends on, and its counts since the last window of warm-up."""

    x: Floats
    latent: Values
    rng: np.random.Generator
    step_size: float
    iteration: int = 0
    num_gradients: int = 0
    num_divergences: int = 0
    acceptance_gaps: list[float] = field(default_factory=list)
    step_sizes: list[float] = field(default_factory=list)


class Leg(NamedTuple):
    """A request to take a chain as far as an iteration."""

    chain: Chain
    metric: Metric
    until: int
    spacing: int
    stride: int
    """In warm-up, the iterations from one trajectory that the metric learns from to the next. Later, 0."""


class Travelled(NamedTuple):
    chain: Chain
    records: Records
    points: Floats
    """During warm-up, positions and their gradients."""


class Start(NamedTuple):
    chains: list[Chain]
    metric: Metric
    points: Floats


class Sampler:
    """Samples the prior times the likelihood to a power.

    A stepping stone gives `held`, the latent arrays, if any. It runs no updates, and records only densities.
    """

    def __init__(self, model: Model, power: float = 1.0, held: Values | None = None) -> None:
        self.model = Model(model.provider.tempered(power), model.components)
        self.posterior, self.stone = Posterior(self.model, power), held is not None
        self._base = self.model.values | (held or {})
        updating = [each for each in model.components if type(each).update is not Component.update]
        self._updating = updating if power == 1 and not self.stone else []

    def start(self, values: Values | None, rng: np.random.Generator, num_chains: int) -> Start:
        """Chains scattered round a mode, with a metric from the curvature there."""
        posterior = self.posterior
        self._condition(self._initial_latent(posterior.start(values or {}), rng))
        mode = find_mode(posterior, values, rng)
        metric, points = self._curvature(mode, rng)
        chains = []
        for own in rng.spawn(num_chains):
            self._condition(latent := self._initial_latent(mode, own))
            shift, floor = metric.colour(own.standard_normal(len(mode))), posterior(mode)[0] - len(mode) - 10
            while posterior(mode + shift)[0] < floor:
                shift /= 2
            chains.append(self._new_chain(mode + shift, latent, own))
        return Start(chains, metric, points)

    def adopt(self, draws: list[Values], rng: np.random.Generator) -> Start:
        """Chains that go on from draws of a similar distribution."""
        chains = [self._new_chain(self.posterior.vector(draw), {}, rng.spawn(1)[0]) for draw in draws]
        return Start(chains, *self._curvature(self._resume(chains[0]).x, rng))

    def refit(self, points: Floats, previous: Metric) -> Metric:
        return fit_metric(points, previous) if self.posterior.size else previous

    def shortfall(self, draws: Callable[[str], np.ndarray], target_ess: float) -> float:
        """The factor by which a run must grow for anything that its numbers do not show."""
        return 0.0

    def travel(self, leg: Leg, should_pause: Callable[[], bool]) -> Travelled:
        """Advance a chain. Where it pauses makes no difference to where it goes."""
        chain, rows, points = leg.chain, defaultdict(list), []
        point = self._resume(chain)
        while chain.iteration < leg.until:
            visited: list[tuple[Floats, Floats]] = []
            point = self._step(chain, point, leg.metric, visited if leg.stride else None)
            if visited and chain.iteration % leg.stride == 0:
                points += visited[:: -math.ceil(len(visited) / POINTS_FROM_EACH_TRAJECTORY)]
            chain.iteration += 1
            if chain.iteration % leg.spacing == 0:
                for key, row in self._record(chain, point).items():
                    rows[key].append(row)
            if should_pause():
                break
        records = {key: np.array(row) for key, row in rows.items()}
        return Travelled(chain, records, np.array(points).reshape(len(points), 2, len(chain.x)))

    def values(self, draw: Records) -> Values:
        """The parameters and latent arrays of one recorded draw."""
        self._condition({key: row for key, row in draw.items() if key not in (NUMBERS, COORDINATES)})
        return self.posterior.values(draw[COORDINATES])

    def tree(self, draw: Records) -> Tree:
        return self.model.fitted_tree(self.values(draw))

    def names(self, chain: Chain) -> list[str]:
        """The columns of a draw's numbers."""
        self._condition(chain.latent)
        return [*DENSITIES, *self.posterior.model.summarise(self.posterior.values(chain.x))]

    @staticmethod
    def _new_chain(x: Floats, latent: Values, rng: np.random.Generator) -> Chain:
        return Chain(x, latent, rng, (1 + len(x)) ** -0.25)

    def _curvature(self, mode: Floats, rng: np.random.Generator) -> tuple[Metric, Floats]:
        if not len(mode):
            return Metric.diagonal(mode), np.empty((0, 2, 0))
        metric = probe_scales(self.posterior, mode, rng)
        points = probe(
            self.posterior, mode, metric, min(2 * len(mode) + 32, num_points_wanted(len(mode))), rng
        )
        return self.refit(points, metric), points

    def _initial_latent(self, x: Floats, rng: np.random.Generator) -> Values:
        self._condition({})
        values, latent = self.posterior.values(x), dict[str, Floats]()
        branches = self.model.provider.branches(values)
        for component in () if self.stone else self.model.components:
            latent |= component.initial_latent(values, component.lengths(branches), rng)
        return latent

    def _condition(self, latent: Values) -> None:
        self.posterior.base = self._base | latent

    def _resume(self, chain: Chain) -> Point:
        self._condition(chain.latent)
        return Point(chain.x, *self.posterior(chain.x))

    def _step(self, chain: Chain, point: Point, metric: Metric, visited: list | None) -> Point:
        if self.posterior.size:
            point = self._transition(chain, point, metric, visited)
            chain.x = point.x
        return self._resume(chain) if self._updating and self._update(chain) else point

    def _transition(self, chain: Chain, point: Point, metric: Metric, visited: list | None) -> Point:
        posterior = self.posterior
        point, report = transition(
            chain.rng, point, posterior, metric, chain.step_size, posterior.approximate, visited
        )
        chain.num_gradients += report.num_gradients
        chain.num_divergences += report.divergent
        if visited is not None:
            _tune_step_size(chain, report.acceptance)
        return point

    def _update(self, chain: Chain) -> bool:
        """Run the components' own steps, and say whether they changed anything."""
        values, changed = self.posterior.values(chain.x), dict[str, Floats]()
        branches = self.model.provider.branches(values)
        for component in self._updating:
            changed |= component.update(values | changed, component.lengths(branches), chain.rng)
        chain.x = chain.x.copy()
        for parameter, transform, place in self.posterior.coordinates.blocks:
            if parameter.name in changed:
                chain.x[place] = transform.coordinates(changed[parameter.name])
        chain.latent = {key: np.array(changed.get(key, array)) for key, array in chain.latent.items()}
        return bool(changed)

    def _log_likelihood(self, chain: Chain, point: Point, log_prior: float) -> float:
        if self.posterior.power > 1e-4:
            return (point.log_density - log_prior) / self.posterior.power
        return self.model.log_likelihood(self.posterior.values(chain.x))

    def _record(self, chain: Chain, point: Point) -> Records:
        posterior, power = self.posterior, self.posterior.power
        values, log_prior = posterior.values(chain.x), posterior.log_prior(chain.x)
        log_likelihood = self._log_likelihood(chain, point, log_prior) if power or self.stone else 0.0
        numbers = [log_prior + (power and power * log_likelihood), log_likelihood, log_prior]
        if not self.stone:
            numbers += posterior.model.summarise(values).values()
        return {NUMBERS: np.array(numbers), COORDINATES: chain.x, **chain.latent}


def _tune_step_size(chain: Chain, acceptance: float) -> None:
    """A Robbins-Monro step, whose gain falls each time that the acceptance crosses its target."""
    gaps = chain.acceptance_gaps
    gaps.append(acceptance - _TARGET_ACCEPTANCE)
    num_crossings = sum(first * second < 0 for first, second in pairwise(gaps))
    chain.step_size *= math.exp(gaps[-1] * 3 / (2 + num_crossings))
    chain.step_sizes.append(chain.step_size)
