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
from phyloq.kernels.qt.messages import LANES, Gene, Tour, Workspace, find_bottom, find_top
from phyloq.kernels.simd import Shape, shifted, unchecked


class Events(NamedTuple):
    """The gene as a Poisson stream of jumps."""

    means: Floats
    """[branch, class]: the events expected at a site."""
    powers: Floats
    """[n, from, to]: of the jump matrix, as many as any branch could need."""
    offsets: Ints
    """Of each site, among a step's messages for one class."""
    root: Floats
    """[class, state]."""


class Branch(NamedTuple):
    """What a step's particles share."""

    poisson: Floats
    """[class, n]: the chance of n events, and then -1."""
    top: Any
    bottom: Any
    """The gene's messages at the two ends of the branch."""
    top_stride: int
    bottom_stride: int
    """From one class to the next."""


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
def _start(gene: Events, below: Any, stride: int, particles: Particles, seed: Any, chances: Floats) -> None:
    """Draw each site's class and its state at the root."""
    (classes, size), num_sites = gene.root.shape, len(gene.offsets)
    for site in range(num_sites):
        place, most = gene.offsets[site], -math.inf
        for c in range(classes):
            most = max(most, below[place + c * stride + size * LANES])
        for c in range(classes):
            at = place + c * stride
            scale = 2.0 ** (below[at + size * LANES] - most)
            for i in range(size):
                chances[c * size + i] = gene.root[c, i] * below[at + i * LANES] * scale
        for particle in range(len(particles.sites)):
            cell = choose(chances, classes * size, uniform_at(seed, -1 - particle * num_sites - site))
            particles.sites[particle, -1, site], particles.sites[particle, 0, site] = divmod(cell, size)


@subroutine
def _tabulate(means: Floats, poisson: Floats) -> None:
    for c in range(len(means)):
        mean = means[c]
        for n in range(poisson.shape[1]):
            if n == 0 or mean > 500:
                poisson[c, n] = math.exp(n * np.log(max(mean, 1.0)) - mean - math.lgamma(n + 1))
            else:
                poisson[c, n] = poisson[c, n - 1] * mean / n
            if n > mean + 3 and poisson[c, n] < 1e-15 * mean:
                poisson[c, n] = -1.0
                break


@subroutine
def _draw_sites(
    gene: Events, branch: Branch, sites: Any, slots: tuple[int, int], draws: Floats, events: Ints
) -> None:
    """Move one particle's sites between two slots by these uniform `draws`, and count their events."""
    (num_terms, size, _), num_sites = gene.powers.shape, len(draws)
    classes, source, target = unchecked(sites[-1]), unchecked(sites[slots[0]]), unchecked(sites[slots[1]])
    offsets, powers, rests, poisson = (
        unchecked(gene.offsets),
        unchecked(gene.powers),
        unchecked(draws),
        unchecked(branch.poisson),
    )
    # Find what is left of each draw after the chance of no event, which most sites take.
    for site in range(num_sites):
        c, place = classes[site], offsets[site] + source[site] * LANES
        none = poisson[c * num_terms] * branch.bottom[c * branch.bottom_stride + place]
        rests[site], target[site] = (
            rests[site] * branch.top[c * branch.top_stride + place] - none,
            source[site],
        )
    for site in range(num_sites):
        if rests[site] < 0:
            continue
        c, old, rest, count, n = classes[site], source[site], rests[site], 0, 1
        below, new = shifted(branch.bottom, c * branch.bottom_stride + offsets[site]), int(old)
        while rest >= 0 and n < num_terms and poisson[c * num_terms + n] >= 0:
            for j in range(size):
                chance = poisson[c * num_terms + n] * powers[(n * size + old) * size + j] * below[j * LANES]
                if rest >= 0 and chance > 0:
                    new, count, rest = j, n, rest - chance
            n += 1
        target[site] = new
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
    poisson, draws = np.empty((classes, len(gene.powers))), np.empty(len(gene.offsets))
    walk = form, unchecked(tour), unchecked(model), unchecked(space)
    plane = find_bottom(*walk, last)
    _start(gene, walk[3].bottom, plane, particles, seed, chances)
    for i in range(num_states):
        chances[i] = trait.root[i] * trait.below[-1, i]
    for particle in range(count):
        uniform = uniform_at(seed, (last * count + particle) * stretch)
        particles.traits[particle, 0] = choose(chances, num_states, uniform)
    for step in range(last - 1, -1, -1):
        branch, total, squares = tour.branch[step], 0.0, 0.0
        _tabulate(gene.means[branch], poisson)
        shared = Branch(poisson, find_top(*walk, step), walk[3].bottom, plane, find_bottom(*walk, step))
        slots = tour.slot[tour.parent[step]], tour.slot[step]
        for particle in range(count):
            counter, events = (step * count + particle) * stretch, particles.events[step, particle]
            for site in range(len(draws)):
                draws[site] = uniform_at(seed, counter + 2 + site)
            _draw_sites(gene, shared, particles.sites[particle], slots, draws, events)
            state = particles.traits[particle, slots[0]]
            if branch != len(path) - 1:
                weights[particle] *= _trait_chances(trait, branch, state, events, chances)
                state = choose(chances, num_states, uniform_at(seed, counter))
            particles.traits[particle, slots[1]], particles.ancestors[step, particle] = state, particle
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
