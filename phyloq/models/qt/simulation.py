"""Exact draws from the three forms.

The phenotype's own changes are also jumps by H, at rate lambda times its fastest exit rate. Jumps commute
with the gene's own changes, so they can all be applied at the bottom of their branch.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.core.errors import InputError
from phyloq.models.parts import Simulated
from phyloq.models.qt.component import JUMPS, LAMBDA, MU, NU, Joint, P, scalars
from phyloq.models.qt.jumps import powers_of
from phyloq.models.qt.phenotype import TraitChain
from phyloq.models.sequence.simulation import as_simulated, class_matrices, draw_sites

MOST_EVENTS = 1e7


def simulate(joint: Joint, values: Values, rng: np.random.Generator, history: bool) -> Simulated:
    (gene, trait), tree, process = joint.chains(values), joint.tree, joint.phenotype.process
    mu, own, nu = scalars(values, MU, LAMBDA, NU)
    own *= trait.speed
    if (own + nu) * joint.total_time > MOST_EVENTS:
        raise InputError(
            f"The phenotype jumps about {(own + nu) * joint.total_time:.2g} times over the tree, too often "
            "to draw each jump. Lower qt.lambda and qt.nu, or check the unit of the branch lengths."
        )
    jumps = rng.poisson(nu * joint.times)
    events = jumps + rng.poisson(own * joint.times)
    paths = _trait_paths(trait, events, rng)
    matrices = class_matrices(gene.q, mu * joint.times, gene.rates)
    if joint.algorithm != 1:
        # Under the product form, each site takes each of the phenotype's jumps for its own independently.
        share, counts = (values[P][0], jumps) if joint.algorithm == 2 else (nu / ((own + nu) or 1), events)
        matrices = matrices @ powers_of(gene.burst(share), counts.max() + 1)[counts, None]
        jumps = jumps if joint.algorithm == 2 else share * events
    nodes = draw_sites(tree, matrices, gene.frequencies, gene.weights, joint.gene.num_sites, rng)
    if joint.algorithm == 1:
        nodes = _with_single_jumps(nodes, gene.jump, jumps, rng)
    simulated = as_simulated(nodes, tree, joint.gene.sites.model.alphabet.states, history)
    simulated.traits = dict(process.columns_of([path[-1] for path in paths[: tree.num_tips]]))
    if history:
        rng = rng.spawn(1)[0]  # The sequences are still to be drawn, and must not depend on `history`.
        segments = [
            _segments(path, time, process.states, rng) for path, time in zip(paths, joint.times, strict=True)
        ]
        simulated.annotations |= {
            process.column: [process.states[path[-1]] for path in paths],
            f"{process.column}.history": [*segments[:-1], None],
            JUMPS: [*jumps[:-1].tolist(), None],
        }
    return simulated


def _step(jump: Floats, state: int, rng: np.random.Generator) -> int:
    reached = jump[state].cumsum()
    return int(reached.searchsorted(rng.random() * reached[-1], "right"))


def _trait_paths(trait: TraitChain, events: Ints, rng: np.random.Generator) -> list[list[int]]:
    """For each branch, the state at its top and after each event."""
    parents = trait.phenotype.tree.parent.tolist()
    paths: list[list[int]] = [[] for _ in parents]
    paths[-1].append(_step(trait.root[None], 0, rng))
    for node in range(len(parents) - 2, -1, -1):
        paths[node].append(paths[parents[node]][-1])
        for _ in range(events[node]):
            paths[node].append(_step(trait.jump, paths[node][-1], rng))
    return paths


def _segments(path: list[int], time: float, names: tuple[str, ...], rng: np.random.Generator) -> list[Any]:
    """State, duration, state, duration, ... from the old end of the branch."""
    flat: list[Any] = []
    for state, duration in zip(path, (time * rng.dirichlet(np.ones(len(path)))).tolist(), strict=True):
        if flat and flat[-2] == names[state]:
            flat[-1] += duration
        else:
            flat += names[state], duration
    return flat


def _with_single_jumps(
    nodes: Iterator[tuple[int, Any]], jump: Floats, counts: Ints, rng: np.random.Generator
) -> Iterator[tuple[int, Any]]:
    """Change each node's states in place, before `descend` hands them on to its children."""
    for node, states in nodes:
        for site in rng.integers(len(states), size=counts[node]).tolist():
            states[site] = _step(jump, states[site], rng)
        yield node, states
