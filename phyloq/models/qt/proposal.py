"""Algorithm 2 as if the gene's likelihood were a product over branches, which it nearly is.

The sum over all counts is then one pruning of the phenotype. That gives draws to weight, and a smooth
approximation to climb.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.core.errors import InputError
from phyloq.kernels.qt.sweep import Choice
from phyloq.models.qt.columns import Walk
from phyloq.models.qt.component import LAMBDA, MU, NU, P, named, scalars
from phyloq.models.qt.gene import GeneChain
from phyloq.models.qt.jumps import log_poisson, normalised
from phyloq.models.qt.phenotype import Pruned, TraitChain

if TYPE_CHECKING:
    from phyloq.models.qt.bursts import Bursts

LOG_TAIL = -23.0
WIDEST = 4096
MOST_PASSES = 5


class Proposal:
    """`gains(width)` gives the gene's log-likelihood for each series and count, up to a constant."""

    def __init__(
        self,
        joint: "Bursts",
        values: Values,
        gains: Callable[[int], Floats],
        width: int,
        widest: int,
        lean: float = 0,
    ) -> None:
        self.joint, self.trait = joint, TraitChain(joint.phenotype, values)
        self.own_rate, self.nu = scalars(values, LAMBDA, NU)
        means = self.nu * joint.series.times[:, None]
        while True:
            self.width, self.gains, counts = width, gains(width), np.arange(width)
            logits = log_poisson(counts, means) + self.gains
            if lean:
                logits += lean * joint.series.visible[:, None] * counts
            peaks = logits.max(axis=1, keepdims=True)
            self.is_cut = (logits[:, -1:] - peaks).max() > LOG_TAIL
            if not self.is_cut or width >= widest:
                break
            width *= 2
        # No possible count may underflow, since the phenotype could insist on it.
        lifts = (peaks - 600 - logits).clip(0) * (means > 0)
        self.gains, self.laws = self.gains + lifts, np.exp(logits + lifts - peaks)
        sums = self.laws.sum(axis=1, keepdims=True)
        self.laws /= sums
        self._log_sums = peaks[:, 0] + np.log(sums[:, 0])
        self.weights = joint.series.split(self.laws)
        """The law of each branch's count given the gene alone."""

    @cached_property
    def matrices(self) -> Floats:
        return self.trait.matrices(self.own_rate * self.joint.times)

    @cached_property
    def pruned(self) -> Pruned:
        return self.trait.prune(self.matrices, self.weights)

    @property
    def log_sum(self) -> float:
        """Over all counts, of their probability with the phenotype's, times the exponential of the gains."""
        return float(self._log_sums.sum() + self.pruned.log_likelihood)

    def gradients(self) -> tuple[Values, Floats]:
        """Of `log_sum`: for the phenotype's side and nu; and for the gains, which is the posterior."""
        times = self.joint.times
        gradient = self.pruned.gradient(self.own_rate * times)
        for_laws = self.laws * self.joint.series.split_back(gradient.weights)
        posterior = for_laws + self.laws * (1 - for_laws.sum(axis=1, keepdims=True))
        for_nu = posterior.sum(axis=0) @ np.arange(self.width) / (self.nu or 1) - self.joint.total_time
        gradients = named({LAMBDA: gradient.lengths @ times, NU: for_nu})
        return gradients | self.trait.pull_back(gradient.matrix, gradient.root), posterior

    def holds(self, totals: Ints) -> np.ndarray:
        return totals.max(axis=-1) < self.width

    def gain(self, totals: Ints) -> Floats:
        return self.gains[np.arange(totals.shape[-1]), totals].sum(axis=-1)

    def log_mismatch(self, counts: Ints) -> Floats:
        """The log weight that corrects for drawing the members of a series as if they were independent."""
        series = self.joint.series
        members, totals = series.members, series.totals(counts)
        own, total = (
            counts[..., members].clip(max=self.width - 1),
            totals[..., members].clip(max=self.width - 1),
        )
        terms = log_poisson(own, self.nu * self.joint.times[members]) - np.log(self.weights[members, own])
        terms += self.gains[members, total] - self._log_sums[members]
        return np.where(self.holds(totals), terms.sum(axis=-1), -np.inf)


class Reference(NamedTuple):
    """The tree on which each branch's gains are found: every other branch has its posterior mean matrix."""

    chain: GeneChain
    lengths: Floats
    bursts: Floats


def settle(joint: "Bursts", values: Values, counts: Floats | None = None) -> tuple[Proposal, Reference]:
    """Exact gains, and their reference. It starts from the prior, or from these mean counts.

    Branches take their means one at a time, or two that can stand in for each other would swap for ever.
    """
    chain, (mu, nu, p) = GeneChain(joint.gene, values), scalars(values, MU, NU, P)
    lengths, means = max(mu, 1e-200) * joint.series.times, nu * joint.series.times
    bursts, width = np.expm1(np.outer(means * p / chain.speed, chain.eigen[0])), joint.least_width
    if counts is not None:
        totals = joint.series.totals(counts).round().astype(int)
        bursts = chain.burst_spectra(p, totals.max() + 1)[totals]
    from_phenotype, previous, num_passes = np.zeros((len(means), 1)), np.full(len(means), np.inf), 0
    while num_passes < MOST_PASSES:
        from_phenotype = np.pad(from_phenotype, ((0, 0), (0, width - from_phenotype.shape[1])), "edge")
        scores, spectra = (
            log_poisson(np.arange(width), means[:, None]) + from_phenotype,
            chain.burst_spectra(p, width),
        )
        choice = Choice(scores, 1.0, np.zeros(len(means), int), True)
        gains = Walk(chain, lengths, chain.rates, bursts).choose(spectra, choice.chosen.copy(), choice)
        bursts = normalised(scores + gains) @ spectra
        proposal = Proposal(joint, values, lambda _, gains=gains: gains, width, width)  # type: ignore[misc]
        if proposal.is_cut:
            if (width := 2 * width) > WIDEST:
                raise InputError(
                    f"A branch would have over {WIDEST:,} s-jumps, too many to sum over. Lower qt.nu, or "
                    "check the unit of the branch lengths."
                )
            continue
        posterior = normalised(np.log(proposal.gradients()[1].clip(1e-300)))
        from_phenotype = np.log((posterior + 1e-9) / (proposal.laws + 1e-9))
        first, second = (posterior @ np.arange(width) ** power for power in (1, 2))
        if np.sum((first - previous) ** 2 / (second - first**2 + 0.02)) < 0.2 + len(means) / 1000:
            break
        previous, num_passes = first, num_passes + 1
    return proposal, Reference(chain, lengths, bursts)
