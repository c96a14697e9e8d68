"""The gains of algorithm 2 as a smooth function of mu and p, from one walk round the tree."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.models.qt.columns import Walk
from phyloq.models.qt.component import MU, NU, P, named, scalars
from phyloq.models.qt.proposal import Proposal, Reference

if TYPE_CHECKING:
    from phyloq.models.qt.bursts import Bursts

WIDEST = 256
SPACING, STENCIL = 0.4, 6
"""The grid in log mu and in the log length of bursts, and how many of its points are interpolated."""
LARGEST_LOG_FACTOR = 0.3
"""The correction for a common factor on the lengths holds for small ones only, so it levels off here."""
LEAN = 1e-5
"""The step of the difference that gives the gradient of the expected number of bursts."""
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
        self.speed, self._ceiling = chain.speed, 1 - float(chain.frequencies @ chain.frequencies)
        self._shortest = 0.02 / joint.gene.num_sites
        self._num_lengths = math.ceil(math.log(8 / self._shortest) / SPACING)
        lengths = np.append(0.0, self._shortest * np.exp(SPACING * np.arange(self._num_lengths)))
        speeds = np.ones(1)
        if mu and not joint.rates[0].fixed:
            above = min(math.log(2 + 2 * nu * p / chain.speed / mu) / SPACING, 10)
            speeds = np.exp(SPACING * np.arange(-4.5, above + 1.5))
        self.clocks = (mu or 1.0) * speeds
        others = np.expm1(np.outer(lengths, chain.eigen[0]))
        walk = Walk(chain, reference.lengths, chain.rates, reference.bursts)
        table = walk.table(speeds, others, joint.gene.sequence.threads)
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
        mu, p = scalars(values, MU, P)
        return Proposal(joint, values, partial(self.gains, mu, p), joint.least_width, WIDEST, lean)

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


class Smooth:
    """The surface's likelihood, plus what it leaves out: the gene's own parameters, and how far a common
    factor on all lengths is made up for by moving sites between rate classes.

    Both come from the exact likelihood less the surface's, for one draw of the counts, at the factor by
    which the expected length of the tree has changed.
    """

    def __init__(self, joint: "Bursts", centre: Values, surface: Surface, counts: Ints) -> None:
        self.joint, self.surface, self._totals = joint, surface, joint.series.totals(counts)
        self._mu, self._p = scalars(centre, MU, P)
        self._time = float(joint.series.visible @ joint.series.times)
        self._length = self._mu * self._time + surface.length(self._p)[0] * surface.evaluate(joint, centre)[2]
        self._follows = len(surface.clocks) > 1 and joint.gene.num_classes > 1 and self._length > 0
        self._slope = self._left_out(centre, 0.0)[2]

    def _left_out(self, values: Values, log_factor: float) -> tuple[float, Values, float]:
        """And its gradients for the gene's own parameters, and for `log_factor`."""
        mu, p = self._mu * math.exp(log_factor), 1 - (1 - self._p) ** math.exp(log_factor)
        scaled, width = values | named({MU: mu, P: p}), self._totals.max() + 1
        value, gradients = self.joint.gene_given(scaled, self._totals)
        cells, slopes = (np.arange(len(self._totals)), self._totals), self.surface.slopes(scaled, width)
        by_mu, by_p = (gradients.pop(name)[0] - slopes[name][cells].sum() for name in (MU, P))
        slope = by_mu * mu - by_p * (1 - p) * math.log(max(1 - p, 1e-300))
        return value - self.surface.gains(mu, p, width)[cells].sum(), gradients, float(slope)

    def __call__(self, values: Values) -> tuple[float, Values]:
        value, gradients, num_bursts = self.surface.evaluate(self.joint, values)
        if not self._follows:
            gene, for_gene, _ = self._left_out(values, 0.0)
            return value + gene, gradients | for_gene
        (mu, p), leaning = scalars(values, MU, P), self.surface.evaluate(self.joint, values, LEAN)[1]
        burst, burst_slope = self.surface.length(p)
        length = mu * self._time + burst * num_bursts
        bent = math.tanh(math.log(length / self._length) / LARGEST_LOG_FACTOR)
        gene, for_gene, slope = self._left_out(values, LARGEST_LOG_FACTOR * bent)
        for_length = (slope - self._slope) * (1 - bent**2) / length
        for name, gradient in leaning.items():
            gradients[name] = gradients[name] + (gradient - gradients[name]) * (for_length * burst / LEAN)
        gradients[MU] += for_length * self._time
        gradients[P] += for_length * burst_slope * num_bursts
        return value + gene - self._slope * LARGEST_LOG_FACTOR * bent, gradients | for_gene
