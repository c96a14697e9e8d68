"""A particle filter for the probability of a phenotype given a gene, any event of which may move it.

Particles go down the tree together. Each draws the gene's states and its events from their posterior given
the gene alone, and is weighted by what those events do for the phenotype. An approximate likelihood for the
branches still ahead guides them, so the weights are near 1 and errors add up rather than multiply.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.draws import choose, uniform_at
from phyloq.kernels.jit import kernel, subroutine
from phyloq.kernels.qt.messages import LANES, Gene, Tour, Workspace, find_bottom
from phyloq.kernels.simd import Shape, unchecked


class Events(NamedTuple):
    """The gene as a Poisson stream of jumps."""

    means: Floats
    """[branch, class]: the events expected at a site."""
    powers: Floats
    """[n, from, to]: of the jump matrix, as many as any branch could need."""
    below: Floats
    """Where `find_bottom` leaves a step's messages."""
    offsets: Ints
    """Of each site, among a step's messages for one class."""
    root: Floats
    """[class, state]."""


class Phenotype(NamedTuple):
    chances: Floats
    """For each class, that an event moves the phenotype."""
    jump: Floats
    matrices: Floats
    """[branch]: its change apart from the gene."""
    root: Floats
    below: Floats
    """[node, state]: the approximate messages at the bottom of each branch."""
    top: Floats


class Particles(NamedTuple):
    sites: Any
    """uint8 [particle, slot, site]. The last slot has the classes."""
    traits: Ints
    """[particle, slot]."""
    events: Ints
    """[step, particle, class]."""
    ancestors: Ints
    """[step, particle]: whose place it took after that step."""


@subroutine
def _start(gene: Events, stride: int, particles: Particles, seed: Any, chances: Floats) -> None:
    """Draw each site's class and its state at the root."""
    (classes, size), num_sites = gene.root.shape, len(gene.offsets)
    for site in range(num_sites):
        place, most = gene.offsets[site], -math.inf
        for c in range(classes):
            most = max(most, gene.below[place + c * stride + size * LANES])
        for c in range(classes):
            at = place + c * stride
            scale = 2.0 ** (gene.below[at + size * LANES] - most)
            for i in range(size):
                chances[c * size + i] = gene.root[c, i] * gene.below[at + i * LANES] * scale
        for particle in range(len(particles.sites)):
            cell = choose(chances, classes * size, uniform_at(seed, -1 - particle * num_sites - site))
            particles.sites[particle, -1, site], particles.sites[particle, 0, site] = divmod(cell, size)


@subroutine
def _tabulate(gene: Events, branch: int, poisson: Floats, matrices: Floats) -> None:
    size = gene.root.shape[1]
    for c in range(len(matrices)):
        mean = gene.means[branch, c]
        matrices[c] = 0.0
        for n in range(len(gene.powers)):
            if n == 0 or mean > 500:
                chance = math.exp(n * np.log(max(mean, 1.0)) - mean - math.lgamma(n + 1))
            else:
                chance = poisson[c, n - 1] * mean / n
            poisson[c, n] = chance
            if n > mean + 3 and chance < 1e-15 * mean:
                poisson[c, n] = -1.0
                break
            for i in range(size):
                for j in range(size):
                    matrices[c, i, j] += chance * gene.powers[n, i, j]


@subroutine
def _draw_sites(
    tour: Tour,
    gene: Events,
    step: int,
    stride: int,
    poisson: Floats,
    matrices: Floats,
    sites: Any,
    events: Ints,
    seed: Any,
    counter: int,
) -> None:
    """Move one particle's sites down the step's branch, and count their events."""
    below, offsets, powers, size = gene.below, gene.offsets, gene.powers, matrices.shape[1]
    source, target, last = tour.slot[tour.parent[step]], tour.slot[step], len(sites) - 1
    for site in range(len(offsets)):
        c, old = sites[last, site], sites[source, site]
        place, total = np.uint64(c * stride + offsets[site]), 0.0
        for j in range(size):
            total += matrices[c, old, j] * below[place + np.uint64(j * LANES)]
        left = total * uniform_at(seed, counter + site)
        left -= poisson[c, 0] * below[place + np.uint64(old * LANES)]
        new, count, n = int(old), 0, 1
        while left >= 0 and n < len(powers) and poisson[c, n] >= 0:
            for j in range(size):
                chance = poisson[c, n] * powers[n, old, j] * below[place + np.uint64(j * LANES)]
                if left >= 0 and chance > 0:
                    new, count, left = j, n, left - chance
            n += 1
        sites[target, site] = new
        events[c] += count


@subroutine
def _trait_chances(trait: Phenotype, branch: int, old: int, events: Ints, chances: Floats) -> float:
    """Fill in the chance of each state at the bottom with the data below; return the particle's weight."""
    size, total = len(trait.root), 0.0
    for j in range(size):
        chances[j] = trait.matrices[branch, old, j]
    for c in range(len(events)):
        for _ in range(events[c]):
            for j in range(size):
                moved = 0.0
                for i in range(size):
                    moved += chances[i] * trait.jump[i, j]
                chances[size + j] = moved
            for j in range(size):
                chances[j] += trait.chances[c] * (chances[size + j] - chances[j])
    for j in range(size):
        chances[j] *= trait.below[branch, j]
        total += chances[j]
    return total / trait.top[branch, old] if total > 0 else 0.0


@subroutine
def _resample(particles: Particles, step: int, weights: Floats, uniform: float, copies: Ints) -> None:
    """Systematic resampling in place, given weights whose mean is 1: a survivor stays where it is."""
    sites, traits, reached, given, vacant = particles.sites, particles.traits, uniform, 0, 0
    for particle in range(len(weights)):
        reached += weights[particle]
        copies[particle] = min(int(reached), len(weights)) - given
        given += copies[particle]
        weights[particle] = 1.0
    for particle in range(len(weights)):
        for _ in range(copies[particle] - 1):
            while copies[vacant]:
                vacant += 1
            copies[vacant], particles.ancestors[step, vacant] = 1, particle
            for slot in range(sites.shape[1]):
                traits[vacant, slot] = traits[particle, slot]
                for site in range(sites.shape[2]):
                    sites[vacant, slot, site] = sites[particle, slot, site]


@kernel
def filter_tree(
    form: Shape,
    tour: Tour,
    model: Gene,
    space: Workspace,
    gene: Events,
    trait: Phenotype,
    particles: Particles,
    seed: Any,
    path: Ints,
) -> float:
    """Return the log of an unbiased estimate of the probability, over the approximate one.

    path[branch, class] gets the events of one particle, drawn by its weight.
    """
    (classes, size), count, last = gene.root.shape, len(particles.sites), len(tour.left) - 1
    num_states, stretch, log_ratio = len(trait.root), len(gene.offsets) + 2, 0.0
    chances, weights, copies = (
        np.empty(classes * size + 2 * num_states),
        np.ones(count),
        np.empty(count, np.int64),
    )
    poisson, matrices = np.empty((classes, len(gene.powers))), np.empty((classes, size, size))
    walk = form, unchecked(tour), unchecked(model), unchecked(space)
    _start(gene, find_bottom(*walk, last), particles, seed, chances)
    for i in range(num_states):
        chances[i] = trait.root[i] * trait.below[-1, i]
    for particle in range(count):
        uniform = uniform_at(seed, (last * count + particle) * stretch)
        particles.traits[particle, 0] = choose(chances, num_states, uniform)
    for step in range(last - 1, -1, -1):
        branch, stride, total, squares = tour.branch[step], find_bottom(*walk, step), 0.0, 0.0
        _tabulate(gene, branch, poisson, matrices)
        for particle in range(count):
            counter, events = (step * count + particle) * stretch, particles.events[step, particle]
            _draw_sites(
                tour,
                gene,
                step,
                stride,
                poisson,
                matrices,
                particles.sites[particle],
                events,
                seed,
                counter + 2,
            )
            state = particles.traits[particle, tour.slot[tour.parent[step]]]
            if branch != len(path) - 1:
                weights[particle] *= _trait_chances(trait, branch, state, events, chances)
                state = choose(chances, num_states, uniform_at(seed, counter))
            particles.traits[particle, tour.slot[step]], particles.ancestors[step, particle] = state, particle
            total += weights[particle]
        if not total > 0:
            return -math.inf
        log_ratio += math.log(total / count)
        for particle in range(count):
            weights[particle] *= count / total
            squares += weights[particle] ** 2
        if squares > 2 * count:
            _resample(particles, step, weights, uniform_at(seed, step * count * stretch + 1), copies)
    particle = choose(weights, count, uniform_at(seed, last * count * stretch + 1))
    for step in range(last):
        particle = particles.ancestors[step, particle]
        for c in range(classes):
            path[tour.branch[step], c] = particles.events[step, particle, c]
    return log_ratio
