"""Algorithm 2: an s-jump moves the phenotype, and each site of the gene with probability p."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.models.discrete.component import DiscreteTrait
from phyloq.models.priors import log_density
from phyloq.models.qt.component import JUMPS, LAMBDA, MU, NU, BranchJumps, P, counts_of, named, scalars
from phyloq.models.qt.counts import Counts, Exchange
from phyloq.models.qt.draws import FEWEST_DRAWS, Average, Estimated, Journal
from phyloq.models.qt.estimation import Estimator
from phyloq.models.qt.gene import GeneChain
from phyloq.models.qt.jumps import log_poisson
from phyloq.models.qt.phenotype import Phenotype, TraitChain, certain
from phyloq.models.qt.proposal import Proposal
from phyloq.models.qt.sampled import Expansion, Sampled, in_tilt_units
from phyloq.models.qt.series import Series
from phyloq.models.qt.surface import Smooth, Surface
from phyloq.models.transforms import Positive

SURFACE_STEPS = 6
"""Metropolis steps on the surface for each joint proposal of the rates and the counts."""
MOST_BURSTS_ALONE = 4.0
"""On the mean branch. With no phenotype to limit them, ever more and smaller bursts fit about as well."""
_RATIOS = np.log([2, 2, 3, 1.5])


class Bursts(Sampled):
    algorithm = 2

    @cached_property
    def series(self) -> Series:
        patterns = self.gene.sites.patterns
        return Series(self.tree, (patterns.codes != patterns.alphabet.missing_code).any(axis=1))

    @property
    def least_width(self) -> int:
        """A table of counts allows at least enough jumps to pass through every state."""
        return 8 * -(-(self.phenotype.num_states + 4) // 8)

    def without_phenotype(self) -> Self:
        """The gene alone, with mu, nu and p all free."""
        trait = self.phenotype.trait
        mu, own_rate, nu, p = self.default_rates()
        nu = replace(nu, transform=Positive(1, 1e-6 / self.total_time, MOST_BURSTS_ALONE * self.unit))
        held = (replace(each, fixed=True) for each in (own_rate, *trait.process.parameters))
        other = self.with_parameters(mu, nu, p, *held)
        other.phenotype = Phenotype(DiscreteTrait(self.tree, np.ones_like(trait.allowed), trait.process))
        return other

    def conditional(self, values: Values) -> tuple[float, Values]:
        """The probability of the data and the counts."""
        counts, (own_rate, nu) = counts_of(values), scalars(values, LAMBDA, NU)
        log_likelihood, gradients = self.gene_given(values, self.series.totals(counts))
        trait = TraitChain(self.phenotype, values)
        pruned = trait.prune(trait.matrices(own_rate * self.times), certain(counts))
        gradient = pruned.gradient(own_rate * self.times)
        log_likelihood += pruned.log_likelihood + log_poisson(counts, nu * self.times).sum()
        gradients |= named(
            {LAMBDA: gradient.lengths @ self.times, NU: counts.sum() / (nu or 1) - self.total_time}
        )
        return log_likelihood, gradients | trait.pull_back(gradient.matrix, gradient.root)

    def gene_given(self, values: Values, totals: Ints) -> tuple[float, Values]:
        mu, p = scalars(values, MU, P)
        chain, lengths = GeneChain(self.gene, values), mu * self.series.times
        log_likelihood, gradients, for_scale, for_p = chain.with_bursts(lengths, p, totals)
        return log_likelihood, gradients | named({MU: for_scale / (mu or 1), P: for_p})

    def draw_estimate(
        self, values: Values, rng: np.random.Generator, journal: Journal
    ) -> tuple[Estimated, BranchJumps]:
        return Estimator(self, values, rng).estimate(journal)

    def expand(self, values: Values, rng: np.random.Generator, seconds: float) -> Expansion:
        estimator = Estimator(self, values, rng)
        surface, parameters = Surface(self, values, estimator.reference), self.parameters
        mu, *others = parameters
        if len(surface.clocks) > 1:
            limits = np.exp(np.array([mu.transform.lower, mu.transform.upper]))
            parameters = [replace(mu, transform=Positive(1, *surface.clocks[[0, -1]].clip(*limits))), *others]
        counts, log_weights = estimator.starts(1)
        smooth = Smooth(self, values, surface, counts[log_weights.argmax()])
        tilt, errors = self._tilt(values, estimator, smooth, seconds) if seconds else ({}, {})
        return Expansion(values, smooth, parameters, tilt, errors)

    def _tilt(
        self, values: Values, estimator: Estimator, smooth: Smooth, seconds: float
    ) -> tuple[Values, Values]:
        """By Fisher's identity, the gradient is the posterior mean of that given the counts.

        Where that mean is noisy, the same gradient under the product over branches is a control variate.
        """
        count = int(np.clip(seconds / (3 * self.gene.seconds + 3e-4), 2 * FEWEST_DRAWS, 2000))
        proposal, draws = estimator.proposal, estimator.posterior_draws(count, 2 * seconds)
        shares, before = Average(draws.log_weights).shares[:, None], Average(draws.log_starts).shares[:, None]
        counts, which = np.unique(draws.counts, axis=0, return_inverse=True)
        given = [self.conditional(values | {JUMPS: each})[1] for each in counts]
        exact = {name: np.array([each[name] for each in given])[which] for name in given[0]}
        controls: Values = {}
        if before.any():
            expected, posterior = proposal.gradients()
            controls = {name: exact[name] - mean for name, mean in expected.items()}
            cells = np.arange(self.tree.num_nodes), self.series.totals(draws.counts)
            for name, slopes in smooth.surface.slopes(values, proposal.width).items():
                controls[name] = slopes[cells].sum(axis=1, keepdims=True) - np.vdot(posterior, slopes)
        approximate, tilt, errors = smooth(values)[1], {}, {}
        for parameter in (each for each in self.parameters if not each.fixed):
            name = parameter.name
            gaps = in_tilt_units(parameter, values[name], exact[name] - approximate[name])
            tilt[name] = (shares * gaps).sum(axis=0)
            terms = shares * (gaps - tilt[name])
            if name in controls and np.linalg.norm(terms) > 0.1:
                control = in_tilt_units(parameter, values[name], controls[name])
                tilt[name] -= (mean := (before * control).sum(axis=0))
                terms -= before * (control - mean)
            errors[name] = np.linalg.norm(terms, axis=0)
            # Outside the gene's own model the surface is nearly right, so noise is best ignored.
            if not name.startswith("sequence."):
                kept = 1 - (4 * errors[name] ** 2 / (tilt[name] ** 2).clip(1e-300)).clip(max=1)
                tilt[name], errors[name] = tilt[name] * kept, errors[name] * (kept > 0)
        return tilt, errors

    @cached_property
    def _guide(self) -> tuple[Surface, list[Exchange]]:
        """The surface and the exchanges at the parameters' starts. They only make proposals."""
        estimator = Estimator(self, self.values, np.random.default_rng([self.seed, 3]))
        estimator.warm_up()
        return Surface(self, self.values, estimator.reference), estimator.space.exchanges

    def initial_latent(self, values: Values, lengths: Floats, rng: np.random.Generator) -> Values:
        counts, log_weights = Estimator(self, values, rng).starts(1)
        return {JUMPS: counts[log_weights.argmax()].astype(float)}

    def update(self, values: Values, lengths: Floats, rng: np.random.Generator) -> Values:
        """New rates and counts together, if the exact likelihood accepts them; then the counts' moves."""
        surface, exchanges = self._guide
        space = Counts(surface.proposal(self, values), values, exchanges)
        state = space.state(counts_of(values))
        changes, proposal = self._wander(values, space.proposal, rng)
        if changes:
            other = Counts(proposal, values | changes, exchanges)
            new = other.state(proposal.pruned.sample(rng)[0][0])
            if other.log_weight(new) - space.log_weight(state) > -rng.exponential():
                return changes | {JUMPS: other.step(new, rng)[0].counts.astype(float)}
        return {JUMPS: space.step(state, rng)[0].counts.astype(float)}

    def _wander(
        self, values: Values, proposal: Proposal, rng: np.random.Generator
    ) -> tuple[Values, Proposal]:
        """Reversible steps of the rates under the surface, with the counts summed out.

        They follow the ridges on which s-jumps stand in for the clock or for the phenotype's own changes,
        and leap between modes such as (p, n) and (p / 2, 2n).
        """
        free = {parameter.name: parameter.prior for parameter in self.rates if not parameter.fixed}
        changes: Values = {}
        surface = self._guide[0]

        def log_prior(values: Values) -> float:
            """For mu, lambda, log nu and log p, in which every step is symmetric."""
            total = sum(log_density(prior, values[name])[0] for name, prior in free.items() if prior)
            return total + sum(math.log(values[name][0]) for name in free.keys() & {NU, P})

        density = log_prior(values) + proposal.log_sum
        for _ in range(SURFACE_STEPS if free.keys() & {NU, P} else 0):
            mu, own_rate, nu, p = scalars(values | changes, MU, LAMBDA, NU, P)
            size = rng.choice(_RATIOS) if rng.random() < 0.2 else math.exp(rng.uniform(-2.5, 1.2))
            of_nu, of_p = ((1, 0), (0, 1), (1, -1), (1, -0.5))[rng.integers(4)]
            size *= rng.choice((-1, 1))
            new_nu = nu * math.exp(size * of_nu * (NU in free))
            new_p = p * math.exp(size * of_p * (P in free))
            mu += (nu * p - new_nu * new_p) / surface.speed * (rng.random() < 0.7)
            own_rate += (nu - new_nu) / proposal.trait.speed * (rng.random() < 0.7)
            moved = {MU: mu, LAMBDA: own_rate, NU: new_nu, P: new_p}
            trial = named({name: moved[name] for name in free})
            is_inside = min(moved[name] for name in free) > 0 and (new_p < 1 or P not in free)
            if not is_inside or (prior := log_prior(trial)) == -np.inf:
                continue
            other = surface.proposal(self, values | trial)
            if prior + other.log_sum - density > -rng.exponential():
                changes, proposal, density = trial, other, prior + other.log_sum
        return changes, proposal
