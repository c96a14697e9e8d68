"""The gains of algorithm 2 as a smooth function of mu and p, from one walk round the tree."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.models.qt.columns import Walk
from phyloq.models.qt.component import MU, NU, P, named, scalars
from phyloq.models.qt.proposal import Proposal, Reference

if TYPE_CHECKING:
    from phyloq.models.qt.bursts import Bursts

WIDEST = 256
SPACING, STENCIL = 0.4, 6
"""The grid in log mu and in the log length of bursts, and how many of its points are interpolated."""
_LAGRANGE = np.linalg.inv(np.vander(np.arange(STENCIL), increasing=True))
_LAGRANGE_SLOPES = _LAGRANGE[1:] * np.arange(1, STENCIL)[:, None]


def _interpolation(positions: Floats, count: int) -> tuple[Floats, Floats]:
    """[position, node]: Lagrange's weights on the nodes 0 to count - 1, and their slopes."""
    inside = positions.clip(0, count - 1)
    first = (inside.astype(int) - (STENCIL // 2 - 1)).clip(0, count - STENCIL)
    powers = (inside - first)[:, None] ** np.arange(STENCIL)
    weights, slopes = np.zeros((2, len(positions), count))
    cells = np.arange(len(positions))[:, None], first[:, None] + np.arange(STENCIL)
    weights[cells], slopes[cells] = powers @ _LAGRANGE, powers[:, :-1] @ _LAGRANGE_SLOPES
    return weights, slopes * (inside == positions)[:, None]


class Surface:
    """Each branch's gains for any mu and p, with the rest of the tree and of the gene's model held.

    Bursts are treated as the extra length, equal for all classes, that changes as many sites.
    """

    def __init__(self, joint: "Bursts", values: Values, reference: Reference) -> None:
        chain, (mu, nu, p) = reference.chain, scalars(values, MU, NU, P)
        self.speed, self._ceiling = chain.speed, 1 - chain.frequencies @ chain.frequencies
        self._shortest = 0.02 / joint.gene.num_sites
        self._num_lengths = math.ceil(math.log(8 / self._shortest) / SPACING)
        lengths = np.append(0.0, self._shortest * np.exp(SPACING * np.arange(self._num_lengths)))
        speeds = np.ones(1)
        if mu and not joint.rates[0].fixed:
            above = min(math.log(2 + 2 * nu * p / chain.speed / mu) / SPACING, 10)
            speeds = np.exp(SPACING * np.arange(-4.5, above + 1.5))
        self.clocks = (mu or 1.0) * speeds
        others = np.expm1(np.outer(lengths, chain.eigen[0]))
        table = Walk(chain, reference.lengths, chain.rates, reference.bursts).table(speeds, others)
        self._table = np.ascontiguousarray(table.swapaxes(0, 1))
        self._latest_clock: tuple[float, Any] = math.nan, None
        self._latest_bursts: tuple[float, Any] = math.nan, None

    def length(self, p: float) -> tuple[float, float]:
        """Of one burst, and its slope."""
        share = p / self.speed / self._ceiling
        if share < 0.8:
            return -self._ceiling * math.log1p(-share), 1 / (self.speed * (1 - share))
        return self._ceiling * (math.log(5) + 5 * (share - 0.8)), 5 / self.speed

    def _at_clock(self, mu: float) -> tuple[Floats, Floats]:
        """[branch, length], and its slope in mu."""
        if len(self.clocks) == 1:
            return self._table[0], np.zeros(self._table.shape[1:])
        if mu != self._latest_clock[0]:
            position = np.array([math.log(max(mu, 1e-300) / self.clocks[0]) / SPACING])
            weights, slopes = _interpolation(position, len(self.clocks))
            both = np.vstack([weights, slopes / (SPACING * mu)]) @ self._table.reshape(len(self.clocks), -1)
            self._latest_clock = mu, both.reshape(2, *self._table.shape[1:])
        return self._latest_clock[1]

    def _at_bursts(self, p: float, width: int) -> tuple[Floats, Floats]:
        """[count, length], and its slope in p. Below the grid, the gain is linear."""
        if p != self._latest_bursts[0] or width > len(self._latest_bursts[1][0]):
            (length, slope), counts = self.length(p), np.arange(max(width, 32))
            ratios = counts * length / self._shortest
            weights, slopes = both = np.zeros((2, len(counts), 1 + self._num_lengths))
            both[:, :, 1:] = _interpolation(np.log(ratios.clip(0.5)) / SPACING, self._num_lengths)
            slopes *= slope / (SPACING * max(length, 1e-300))
            short = ratios < 1
            weights[short, 0], weights[short, 1] = 1 - ratios[short], ratios[short]
            slopes[short, :2] = np.outer(counts[short] * slope / self._shortest, (-1, 1))
            self._latest_bursts = p, both
        return self._latest_bursts[1][:, :width]

    def gains(self, mu: float, p: float, width: int) -> Floats:
        """[branch, count]."""
        return self._at_clock(mu)[0] @ self._at_bursts(p, width)[0].T

    def slopes(self, values: Values, width: int) -> Values:
        """Of the gains, in mu and in p."""
        mu, p = scalars(values, MU, P)
        (table, by_mu), (weights, by_p) = self._at_clock(mu), self._at_bursts(p, width)
        return {MU: by_mu @ weights.T, P: table @ by_p.T}

    def proposal(self, joint: "Bursts", values: Values, lean: float = 0.0) -> Proposal:
        gains = partial(self.gains, *scalars(values, MU, P))
        return Proposal(joint, values, gains, joint.least_width, WIDEST, lean)

    def evaluate(self, joint: "Bursts", values: Values, lean: float = 0.0) -> tuple[float, Values, float]:
        """The log-likelihood up to a constant, its gradients for all but the gene's own parameters, and
        the expected number of bursts that the gene sees. `lean` is added to the first for each of those."""
        proposal = self.proposal(joint, values, lean)
        gradients, posterior = proposal.gradients()
        gradients |= named(
            {name: np.vdot(posterior, x) for name, x in self.slopes(values, proposal.width).items()}
        )
        return (
            proposal.log_sum,
            gradients,
            float(joint.series.visible @ posterior @ np.arange(proposal.width)),
        )
