"""The compiled moves on topologies and lengths, set up for one alignment."""

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.errors import InputError
from phyloq.core.settings import Prior
from phyloq.kernels import priors
from phyloq.kernels.search.reconnection import MOST_PAIRS, NUM_LEVELS
from phyloq.kernels.search.topology_moves import LIKELIHOOD, MOST_BRANCHES, TOTAL, LengthPrior, Moves, tour
from phyloq.kernels.simd import aligned_zeros
from phyloq.models.priors import encode
from phyloq.models.sequence.component import SequenceComponent
from phyloq.search.topology import Topology
from phyloq.search.workbench import Workbench

_MOST_SITES_IN_SINGLE_PRECISION = 50_000


class Mover:
    def __init__(self, component: SequenceComponent, prior: Prior) -> None:
        num_sites = component.num_observations
        self.bench = Workbench(
            component.sites, np.float32 if num_sites <= _MOST_SITES_IN_SINGLE_PRECISION else np.float64
        )
        num_nodes, fitch = self.bench.num_nodes, self.bench.fitch
        self._prior = _length_prior(prior, num_nodes - 1)
        sets = aligned_zeros(max((2 * num_nodes + 1) * fitch.size, len(fitch.sets)), np.int64)
        sets[: len(fitch.sets)] = fitch.sets
        (places, nodes), (ends, others) = (
            np.empty((2, num_nodes), np.int64),
            np.empty((2, 2 * MOST_BRANCHES), np.int64),
        )
        self._fitch = fitch._replace(
            sets=sets, places=places, costs=np.empty(NUM_LEVELS + MOST_PAIRS + num_nodes)
        )
        self._moves = Moves(
            1.0, 1.0, np.ones(4), 1 / num_sites, ends, others, np.empty(3 * MOST_BRANCHES), nodes, np.empty(2)
        )

    def set_model(
        self,
        component: SequenceComponent,
        values: Values,
        lengths: Floats,
        power: float,
        rng: np.random.Generator,
    ) -> None:
        """Under +ASC, also draw how many constant columns went unseen on the component's tree.

        That is a negative binomial. Given those columns, the likelihood needs no correction.
        """
        data = self.bench.data
        data.set_model(component, values, lengths)
        for sites, part in zip(component.sites, data.parts, strict=True):
            if sites.model.variable_only and power:
                unseen = data.unseen[part.stop : part.stop + data.alphabet.num_states]
                unseen[:] = (
                    rng.poisson(unseen * rng.gamma(power * len(sites.columns)) / len(sites.columns)) / power
                )
                data.set_weights(data.counts)

    def move(
        self,
        topology: Topology,
        rng: np.random.Generator,
        num_tours: int,
        power: float,
        guidance: float,
        chances: Floats,
    ) -> tuple[Topology, float]:
        """Tour the tree under the likelihood to a power. Return the new tree and its log-likelihood."""
        tree, moves = (
            self.bench.tree,
            self._moves._replace(power=power, guidance=guidance, chances=chances),
        )
        tree.across[:], tree.lengths[:] = topology.across, topology.lengths
        tree.facing.fill(-1)
        self.bench.reset_sets(rng)
        moves.state[TOTAL] = topology.lengths.sum() / 2
        tour(self.bench.columns, tree, self._fitch, moves, self._prior, num_tours * (4 * tree.num_tips - 6))
        return self.bench.topology(), float(moves.state[LIKELIHOOD])


def _length_prior(prior: Prior, num_branches: int) -> LengthPrior:
    if any(np.size(argument) > 1 for argument in prior.arguments.values()):
        raise InputError("Branches come and go as the topology is sampled. Give them all one prior.")
    kind, arguments = encode(prior, 1)
    shape, rate, total_power = 1.0, 1.0, 0.0
    if kind == priors.GAMMA_DIRICHLET:
        kind, total_power = priors.GAMMA, float(arguments[2, 0] - num_branches * arguments[0, 0])
    if kind == priors.GAMMA and arguments[0, 0] > 0:
        shape, rate = arguments[:2, 0].tolist()
    return LengthPrior(kind, arguments, total_power, shape, rate, np.zeros((2, 1)))
