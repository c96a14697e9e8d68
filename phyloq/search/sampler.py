"""A chain over unrooted topologies: compiled moves on the tree, between NUTS transitions on the rest.

A chain's latent array ACROSS is its topology. The coordinates of its lengths follow `Topology.order`.
"""

from collections.abc import Callable

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.core.tree import Tree
from phyloq.inference.metric import Metric, fit_metric
from phyloq.inference.nuts import Point
from phyloq.inference.sampler import Chain, Records, Sampler, Start
from phyloq.models.branches import DEFAULT_PRIOR, LENGTHS
from phyloq.models.model import Model
from phyloq.models.sequence.component import SequenceComponent
from phyloq.search.mover import Mover
from phyloq.search.split_frequencies import SplitFrequencies
from phyloq.search.topology import Topology

ACROSS, SPLITS = "tree.across", "tree.splits"
"""A draw's SPLITS has a hash for each branch."""

_HEAT = "tree.heat"
_FIRST_HEAT, _COOLING = 0.6, 0.025
"""A new chain's likelihood has the power 1 - heat, and the heat falls by this much in each iteration."""
_CHANCES, _STONE_CHANCES = np.array([[0.15, 0.25, 0.3, 1.0], [1.0, 0.2, 0.5, 0.5]])
"""Of a length, NNI, SPR and TBR at each step. A stone needs its log-likelihood to mix, and so its lengths."""
_ITERATIONS_FOR_EACH_NUTS = 8
"""Where there are only lengths for it to move."""


class TopologySampler(Sampler):
    """For one reversible sequence component with free branch lengths, on four tips or more."""

    def __init__(self, model: Model, power: float = 1.0, held: Values | None = None) -> None:
        self._names = model.tree.names
        super().__init__(model.rebind(Topology.from_tree(model.tree).to_tree(self._names)), power, held)
        lengths, self._transform, self._lengths = self.posterior.coordinates.blocks[-1]
        self._mover = Mover(self._sequence, lengths.prior or DEFAULT_PRIOR)
        self._corrected = any(sites.model.variable_only for sites in self._sequence.sites)
        self._only_lengths = not self._lengths.start and not self._corrected
        self._model_is_set, self._log_likelihood_of_tree = False, 0.0

    def start(self, values: Values | None, rng: np.random.Generator, num_chains: int) -> Start:
        """Each chain has a parsimony tree of its own, which heat then scatters further."""
        start = super().start(
            {key: x for key, x in (values or {}).items() if key != LENGTHS} or None, rng, num_chains
        )
        for chain in start.chains:
            topology = self._mover.bench.parsimony_tree(chain.rng, radius=1)
            values = self.posterior.values(chain.x) | {LENGTHS: topology.lengths[topology.order]}
            chain.x = self.posterior.start(values)
            chain.latent = {ACROSS: topology.across.astype(np.int32), _HEAT: np.array(_FIRST_HEAT)}
        return start

    def adopt(self, draws: list[Values], rng: np.random.Generator) -> Start:
        chains = [
            self._new_chain(self.posterior.vector(draw), {ACROSS: draw[ACROSS], _HEAT: np.array(0.0)}, own)
            for draw, own in zip(draws, rng.spawn(len(draws)), strict=True)
        ]
        return Start(chains, *self._curvature(chains[0].x[self._bind(chains[0])], rng))

    def refit(self, points: Floats, previous: Metric) -> Metric:
        """A metric that treats all branches alike, since they come and go."""
        first, count = self._lengths.start, self._lengths.stop - self._lengths.start
        lengths = points[:, :, first:]
        of_positions, of_gradients = np.einsum("nij,nij->i", lengths, lengths)
        scale = (of_positions / of_gradients) ** 0.25 if of_gradients > 0 else previous.scale[-1]
        together = fit_metric(lengths.sum(axis=2, keepdims=True), Metric.diagonal(np.array([scale])))
        rest = Metric.diagonal(previous.scale[:first])
        rest = fit_metric(points[:, :, :first], rest) if first else rest
        directions = np.zeros((len(rest.stretch) + 1, first + count))
        directions[:-1, :first], directions[-1, first:] = rest.directions, count**-0.5
        return Metric(
            np.append(rest.scale, np.full(count, scale)),
            directions,
            np.append(rest.stretch, together.scale / scale),
        )

    def shortfall(self, draws: Callable[[str], np.ndarray], target_ess: float) -> float:
        return SplitFrequencies(draws(SPLITS)).shortfall(target_ess)

    def tree(self, draw: Records) -> Tree:
        return Topology.from_draw(draw[ACROSS], self.values(draw)[LENGTHS]).to_tree(self._names)

    @property
    def _sequence(self) -> SequenceComponent:
        (component,) = self.posterior.model.components
        assert isinstance(component, SequenceComponent)
        return component

    def _bind(self, chain: Chain) -> Ints:
        """Put the model on the chain's topology. Return the order in which it takes the coordinates."""
        indices = np.arange(self.posterior.size)
        tree = Topology.from_draw(chain.latent[ACROSS], indices[self._lengths].astype(float)).to_tree(
            self._names
        )
        indices[self._lengths] = tree.lengths[:-1]
        self.posterior.bind(self.model.rebind(tree))
        return indices

    def _resume(self, chain: Chain) -> Point:
        """Each step finds the density afresh."""
        return Point(chain.x, np.nan, chain.x)

    def _step(self, chain: Chain, point: Point, metric: Metric, visited: list | None) -> Point:
        posterior, heat = self.posterior, float(chain.latent[_HEAT])
        if visited is not None or not self._only_lengths or chain.iteration % _ITERATIONS_FOR_EACH_NUTS == 0:
            order = self._bind(chain)
            x = self._transition(chain, Point(chain.x[order], *posterior(chain.x[order])), metric, visited).x
            chain.x = np.empty(len(x))
            chain.x[order] = x
            self._set_model(x, chain.rng, posterior.power * (1 - heat))
        elif not self._model_is_set:
            self._set_model(chain.x, chain.rng, posterior.power)
        topology = Topology.from_draw(chain.latent[ACROSS], posterior.values(chain.x)[LENGTHS])
        num_tours, chances = (1, _STONE_CHANCES) if self.stone else (4 if self._only_lengths else 2, _CHANCES)
        power = posterior.power * (1 - heat)
        topology, self._log_likelihood_of_tree = self._mover.move(
            topology, chain.rng, num_tours, power, power, chances
        )
        self._hashes = topology.hashes[topology.order // 3]
        chain.x = np.append(
            chain.x[: self._lengths.start], self._transform.coordinates(topology.lengths[topology.order])
        )
        chain.latent = {ACROSS: topology.across.astype(np.int32), _HEAT: np.array(max(heat - _COOLING, 0.0))}
        return self._resume(chain)

    def _set_model(self, x: Floats, rng: np.random.Generator, power: float) -> None:
        values = self.posterior.values(x)
        self._mover.set_model(self._sequence, values, np.append(values[LENGTHS], 0.0), power, rng)
        self._model_is_set = True

    def _log_likelihood(self, chain: Chain, point: Point, log_prior: float) -> float:
        if not self._corrected:
            return self._log_likelihood_of_tree
        values = self.posterior.values(chain.x[self._bind(chain)])
        return self.posterior.model.log_likelihood(values)

    def _record(self, chain: Chain, point: Point) -> Records:
        record = super()._record(chain, point) | {SPLITS: self._hashes}
        del record[_HEAT]
        return record
