"""Algorithm 1: an s-jump moves the phenotype and one site of the gene.

Alone, the gene is an ordinary chain, in which each event is an s-jump with a small probability. To first
order the phenotype is then an ordinary chain too, sped up by each branch's expected number of s-jumps given
the gene. That approximation steers the optimiser and the sampler, and a particle filter corrects it.
"""

import math
from copy import copy
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.kernels.qt import particles as kernels
from phyloq.kernels.qt.trait import successes
from phyloq.models.qt.columns import Walk
from phyloq.models.qt.component import JUMPS, LAMBDA, MU, NU, BranchJumps, named, scalars
from phyloq.models.qt.draws import (
    FEWEST_DRAWS,
    MOST_SECONDS,
    Average,
    Estimated,
    Journal,
    JumpAverage,
    exactly,
    in_batches,
    is_degenerate,
    more_draws,
)
from phyloq.models.qt.gene import Factors, GeneGradient
from phyloq.models.qt.jumps import most_events, powers_of
from phyloq.models.qt.phenotype import Pruned
from phyloq.models.qt.sampled import Expansion, Sampled, in_tilt_units
from phyloq.models.threads import thread_map

HELD, EXCESS = "qt.held", "qt.excess"
"""Latent: the values that the filter last accepted, and its correction there."""
LONG_GENE = 200
MOST_PARTICLE_BYTES = 1 << 28


class FirstOrder:
    def __init__(self, joint: "SingleJumps", values: Values) -> None:
        self.joint, (self.gene, self.trait) = joint, joint.chains(values)
        self.mu, self.own_rate, self.nu = scalars(values, MU, LAMBDA, NU)
        self.events = joint.gene.num_sites * self.gene.speed
        """In the whole gene, for each unit of length."""
        self.rates = self.mu * self.gene.rates + self.nu / self.events
        self.log_gene, self._gradient = self._lengthened(np.zeros(len(joint.times)))
        slopes = np.einsum("bij,ij->b", self._gradient.table, self.gene.q)
        self.exposures = joint.times * np.maximum(1 + slopes / self.events, 1e-12)
        """Each branch's expected s-jumps given the gene, over nu."""
        self.lengths = self.own_rate * joint.times + self.nu / self.trait.speed * self.exposures
        self.pruned = self.trait.prune(self.trait.matrices(self.lengths))
        self.log_likelihood = (
            self.log_gene + self.pruned.log_likelihood if self.log_gene > -np.inf else -np.inf
        )

    def _lengthened(self, extra: Floats) -> tuple[float, GeneGradient]:
        """With a very little length added for every class."""
        branches, q = np.arange(len(extra)), self.gene.q
        table = np.eye(len(q)) + extra[:, None, None] * q
        value, gradient = self.gene.evaluate(self.joint.times, self.rates, Factors(branches, branches, table))
        return value, gradient._replace(q=gradient.q + np.tensordot(extra, gradient.table, 1))

    def gradients(self, exact: bool = True) -> Values:
        """Unless `exact`, they leave out how the gene's model moves the exposures."""
        times, speed, own = self.joint.times, self.trait.speed, self.pruned.gradient(self.lengths)
        for_exposures, gene = own.lengths * self.nu / speed, self._gradient
        for_events, direction = 0.0, for_exposures * times / self.events
        if exact and (largest := np.abs(for_exposures).max() / (self.events * self.rates.min() or 1)):
            # The exposures are slopes of the gene's log-likelihood, so their gradient is a difference.
            step = 1e-6 / largest
            moved = self._lengthened(step * direction)[1]
            gene = GeneGradient(*(old + (new - old) / step for old, new in zip(gene, moved, strict=True)))
            for_events = -for_exposures @ (self.exposures - times) / self.events
        for_extra, for_jumps = gene.rates.sum(), own.lengths @ self.exposures / speed
        for_events -= for_extra * self.nu / self.events**2
        rates = {
            MU: gene.rates @ self.gene.rates,
            LAMBDA: own.lengths @ times,
            NU: for_jumps + for_extra / self.events,
        }
        gene = gene._replace(rates=gene.rates * self.mu)
        gradients = named(rates) | self.gene.pull_back(gene, None, for_events * self.joint.gene.num_sites)
        return gradients | self.trait.pull_back(own.matrix, own.root, -for_jumps * self.nu / speed)


class Run(NamedTuple):
    excess: float
    """The log of an unbiased estimate of the likelihood over its approximation."""
    events: Ints
    """[branch, class], from their posterior if runs are weighted by their estimates."""


class Filter:
    def __init__(self, first: FirstOrder) -> None:
        self.first, joint, gene, trait = first, first.joint, first.gene, first.trait
        self._columns = columns = joint.gene.columns
        self._walk = Walk(gene, joint.times, first.rates)
        self._walk.climb()
        means = np.outer(joint.times, first.rates * gene.speed)
        powers, root = (
            powers_of(gene.jump, most_events(means.max())),
            np.outer(gene.weights, gene.frequencies),
        )
        self._gene = kernels.Events(means, powers, columns.offsets, root)
        chances, messages = first.nu / first.events / first.rates.clip(1e-300), first.pruned.messages
        matrices = trait.matrices(first.own_rate * joint.times)
        self._trait = kernels.Phenotype(
            chances, trait.jump, matrices, trait.root, messages.below, messages.top
        )
        self._num_slots = columns.num_slots + 1
        particle_bytes = self._num_slots * joint.gene.num_sites + 4 * len(columns.tour.slot) * (len(root) + 1)
        self.most_particles = max(MOST_PARTICLE_BYTES // particle_bytes, 2)

    def seconds(self, count: int) -> float:
        gene = self.first.joint.gene
        return 1e-4 + 1e-9 * count * gene.tree.num_nodes * (60 + gene.num_sites * (4 + gene.num_states))

    def runs(self, count: int, rng: np.random.Generator, number: int) -> list[Run]:
        """That `number` of runs, each with `count` particles."""
        threads = min(self.first.joint.gene.sequence.threads, self.most_particles // count)
        seeds = list(rng.integers(2**64, size=number, dtype=np.uint64))
        return list(thread_map(partial(self._run, count), seeds, threads))

    def _run(self, count: int, seed: np.uint64) -> Run:
        walk, tour, (num_nodes, num_classes) = self._walk, self._columns.tour, self._gene.means.shape
        particles = kernels.Particles(
            np.zeros((count, self._num_slots, len(self._gene.offsets)), np.uint8),
            np.zeros((count, self._num_slots), int),
            np.zeros((len(tour.left), count, num_classes), np.int32),
            np.empty((len(tour.left), count), np.int32),
        )
        messages, path = (
            (walk.form, tour, walk.gene, walk.workspace()),
            np.zeros((num_nodes, num_classes), int),
        )
        return Run(kernels.filter_tree(*messages, self._gene, self._trait, particles, seed, path), path)

    def given(self, events: Ints) -> Pruned:
        """The phenotype, with each of these events an s-jump or not."""
        chances, states = self._trait.chances, len(self._trait.root)
        weights = np.empty((len(events), most_events(float((events @ chances).max())) + states))
        successes(events, chances, weights)
        return self.first.trait.prune(self._trait.matrices, weights)

    def batch(self, count: int, rng: np.random.Generator, number: int) -> tuple[Floats, Floats]:
        """The log weights of that `number` of runs, and the weighted mean of their s-jumps."""
        runs = self.runs(count, rng, number)
        average, laws = (
            Average(np.array([run.excess for run in runs])),
            (self.given(run.events).posterior() for run in runs),
        )
        jumps = [(law @ np.arange(law.shape[1]), law[:, 1:].sum(axis=1)) for law in laws]
        return average.log_weights, np.tensordot(average.shares, jumps, 1)

    def enough(self, rng: np.random.Generator, seconds: float = 0.0) -> int:
        """A number of particles whose estimates have a small variance, and that take at least that long."""
        count = max(2, int(seconds / self.seconds(1000) * 1000))
        while count < self.most_particles and self.seconds(count) < MOST_SECONDS / 200:
            excesses = np.array([run.excess for run in self.runs(count, rng, FEWEST_DRAWS)])
            variance = excesses.var() if np.isfinite(excesses).all() else np.inf
            if variance < 0.5:
                break
            count = min(math.ceil(count * min(3 * variance, 10)), self.most_particles)
        return count


class SingleJumps(Sampled):
    algorithm = 1
    _exact = True

    def steering(self) -> Self:
        if self.gene.num_sites < LONG_GENE:
            return self
        other = copy(self)
        other._exact = False
        return other

    def approximate(self, values: Values) -> tuple[float, Values]:
        first = FirstOrder(self, values)
        return first.log_likelihood, first.gradients(self._exact)

    def conditional(self, values: Values) -> tuple[float, Values]:
        value, gradients = self.approximate(values)
        return value + float(values[EXCESS][0]), gradients

    def draw_estimate(
        self, values: Values, rng: np.random.Generator, journal: Journal
    ) -> tuple[Estimated, BranchJumps]:
        first = FirstOrder(self, values)
        if not first.nu or first.log_likelihood == -np.inf:
            return exactly(first.log_likelihood, len(self.times))
        particles, seconds = Filter(first), 0.0
        count = particles.enough(rng, 2e-3)
        while True:
            average, wanted = JumpAverage(), 2 * FEWEST_DRAWS
            while wanted:
                for number in in_batches(wanted, particles.seconds(count)):
                    average.add_batch(*journal(partial(particles.batch, count, rng.spawn(1)[0], number)))
                seconds += wanted * particles.seconds(count)
                degenerate = is_degenerate(average.log_weights)
                wanted = 0 if degenerate else more_draws(len(average), average.standard_error, seconds)
            if not degenerate or count >= particles.most_particles or seconds > MOST_SECONDS / 5:
                break
            count = min(4 * count, particles.most_particles)
        log_likelihood, method = first.log_likelihood + average.log_mean, f"a filter of {count:,} particles"
        counted = len(average), average.effective, not degenerate
        return Estimated(log_likelihood, average.standard_error, method, *counted), average.jumps

    def expand(self, values: Values, rng: np.random.Generator, seconds: float) -> Expansion:
        """The tilt is the slope of the filter's correction, by differences with common random numbers.

        The correction hardly depends on the gene's own parameters, so they get none.
        """
        tilted = [each for each in self.parameters if not (each.fixed or each.name.startswith("sequence."))]
        tilt, errors, step = {}, {}, 0.2
        if not seconds or not values[NU][0]:
            tilted = []
        if tilted:
            size = 2 * sum(len(each.value) for each in tilted) * FEWEST_DRAWS
            count, seed = Filter(FirstOrder(self, values)).enough(rng, seconds / size), rng.integers(2**63)

        def weights(changes: Values) -> Floats:
            particles, common = Filter(FirstOrder(self, values | changes)), np.random.default_rng(seed)
            return np.exp([run.excess for run in particles.runs(count, common, FEWEST_DRAWS)])

        for parameter in tilted:
            name, transform, centre = parameter.name, parameter.transform, values[parameter.name]
            x, slopes = transform.coordinates(centre), []
            for move in step * np.eye(len(x)):
                lower, upper = (weights({name: transform.value(x + sign * move)}) for sign in (-1, 1))
                gaps = upper / upper.mean() - lower / lower.mean() + np.log(upper.mean() / lower.mean())
                slopes.append(np.nan_to_num(gaps / (2 * step), posinf=0, neginf=0))
            jacobian = np.array([transform.pull_back(x, centre, row) for row in np.eye(len(centre))])
            gaps = in_tilt_units(parameter, centre, np.transpose(slopes) @ np.linalg.pinv(jacobian))
            tilt[name], errors[name] = gaps.mean(axis=0), gaps.std(axis=0) / math.sqrt(FEWEST_DRAWS - 1)
        return Expansion(values, self.approximate, self.parameters, tilt, errors)

    @cached_property
    def _num_particles(self) -> int:
        """Enough at the parameters' starts, even if half of the phenotype's changes were s-jumps."""
        own_rate, nu = scalars(self.values, LAMBDA, NU)
        linked = self.starting_at(named({NU: max(nu, own_rate)})).values
        return Filter(FirstOrder(self, linked)).enough(np.random.default_rng([self.seed, 3]), 1e-3)

    def _attempt(self, values: Values, rng: np.random.Generator) -> Values:
        count, particles = self._num_particles, Filter(FirstOrder(self, values))
        [run] = particles.runs(count, rng, 1)
        held = np.concatenate(
            [values[parameter.name] for parameter in self.parameters if not parameter.fixed] or [np.zeros(0)]
        )
        jumps = particles.given(run.events).sample(rng)[0][0]
        return {JUMPS: jumps.astype(float), HELD: held, EXCESS: np.array([run.excess])}

    def initial_latent(self, values: Values, lengths: Floats, rng: np.random.Generator) -> Values:
        attempts = [self._attempt(values, rng) for _ in range(3)]
        return max(attempts, key=lambda attempt: attempt[EXCESS][0])

    def update(self, values: Values, lengths: Floats, rng: np.random.Generator) -> Values:
        """The sampler's reversible step under the approximation was a proposal: accept it, or go back.

        The estimate that decides is unbiased, so the chain is exact (Andrieu and Roberts 2009).
        """
        attempt = self._attempt(values, rng)
        if attempt[EXCESS][0] - values[EXCESS][0] > -rng.exponential():
            return attempt
        free = [parameter for parameter in self.parameters if not parameter.fixed]
        held = np.split(values[HELD], np.cumsum([len(parameter.value) for parameter in free], dtype=int))
        return {parameter.name: value for parameter, value in zip(free, held, strict=False)}
