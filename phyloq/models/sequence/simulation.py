"""Alignments drawn down a tree, one tip at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats, Ints, Values
from phyloq.core.errors import InputError
from phyloq.core.tree import Tree
from phyloq.kernels.sequence.mutation import mutate
from phyloq.models.parts import Simulated
from phyloq.models.sequence.partition import PartitionLikelihood
from phyloq.models.sequence.transitions import Transitions

LEAST_VARIABLE = 1e-4
BATCH_BYTES = 1 << 26


def simulate_alignment(
    partitions: Sequence[PartitionLikelihood],
    speeds: Floats,
    values: Values,
    lengths: Floats,
    rng: np.random.Generator,
    history: bool,
) -> Simulated:
    walks = []
    for partition, speed, own_rng in zip(partitions, speeds, rng.spawn(len(partitions)), strict=True):
        walk = _variable_walk if partition.sites.model.variable_only else _walk
        walks.append(walk(partition, values, lengths * speed, len(partition.sites.columns), own_rng))
    order = np.argsort(np.concatenate([partition.sites.columns for partition in partitions]))

    def joined() -> Iterator[tuple[int, Any]]:
        for pieces in zip(*walks, strict=True):
            yield pieces[0][0], np.concatenate([states for _, states in pieces])[order]

    nodes = walks[0] if len(walks) == 1 else joined()
    return as_simulated(nodes, partitions[0].tree, partitions[0].sites.model.alphabet.states, history)


def as_simulated(nodes: Iterator[tuple[int, Any]], tree: Tree, states: str, history: bool) -> Simulated:
    """From each node's codes, parents first."""
    characters = states.encode().ljust(256)
    sequences: list[Any] = [None] * tree.num_nodes
    differences: list[Any] = [None] * tree.num_nodes

    def tips() -> Iterator[tuple[str, bytes]]:
        for node, codes in nodes:
            if history or node < tree.num_tips:
                text = codes.tobytes().translate(characters)
            if history:
                sequences[node] = text.decode()
            if history and node != tree.root:
                above = np.frombuffer(sequences[tree.parent[node]].encode(), np.uint8)
                differences[node] = int(np.count_nonzero(above != np.frombuffer(text, np.uint8)))
            if node < tree.num_tips:
                yield tree.names[node], text

    annotations: dict[str, Any] = {"sequence": sequences, "sequence.differences": differences}
    return Simulated(sequences=tips(), annotations=annotations if history else {})


def descend(
    tree: Tree, root: Any, matrix_of_site: Ints, matrices: Floats, rng: np.random.Generator
) -> Iterator[tuple[int, Any]]:
    """Each node's codes, parents first, given matrices[node, class, from, to]. It holds one path."""
    children, uniforms = tree.children_in_tip_order(), np.empty(len(root))
    matrix_of_site, stack = matrix_of_site.astype(np.uint8), [(tree.root, root)]
    while stack:
        node, states = stack.pop()
        if node != tree.root:
            above, states = states, np.empty_like(states)
            mutate(above, matrix_of_site, matrices[node], rng.random(out=uniforms), states)
        yield node, states
        stack += [(child, states) for child in reversed(children[node])]


def draw_sites(
    tree: Tree,
    matrices: Floats,
    frequencies: Floats,
    weights: Floats,
    num_sites: int,
    rng: np.random.Generator,
) -> Iterator[tuple[int, Any]]:
    """As `descend`, with each site's class drawn by `weights` and its first state by `frequencies`."""
    classes = rng.choice(len(weights), num_sites, p=weights)
    root = rng.choice(len(frequencies), num_sites, p=frequencies).astype(np.uint8)
    return descend(tree, root, classes, matrices, rng)


def class_matrices(q: Floats, lengths: Floats, rates: Floats) -> Floats:
    """[node, class, from, to]."""
    transitions = Transitions(len(q), len(rates), len(lengths))
    transitions.exponentiate(q, lengths, rates)
    return np.ascontiguousarray(transitions.unpack(transitions.matrices).swapaxes(0, 1))


def _walk(
    partition: PartitionLikelihood, values: Values, lengths: Floats, num_sites: int, rng: np.random.Generator
) -> Iterator[tuple[int, Any]]:
    matrix, classes = partition.substitution.matrix(values), partition.rates.classes(values)
    matrices = class_matrices(matrix.q, lengths, np.append(classes.rates, 0.0))
    weights = np.append(classes.weights, classes.invariant)
    return draw_sites(partition.tree, matrices, matrix.frequencies, weights, num_sites, rng)


def _variable_walk(
    partition: PartitionLikelihood, values: Values, lengths: Floats, num_sites: int, rng: np.random.Generator
) -> Iterator[tuple[int, Any]]:
    """Draw sites until enough of them vary among the tips."""
    tree, chance = partition.tree, np.exp(partition.unseen_columns(values, lengths)[0])
    if chance < LEAST_VARIABLE:
        raise InputError(f"On this tree only {chance:.1g} of the sites vary, too few for +ASC. Lengthen it.")
    batch = int(min(1.2 * num_sites / chance + 20, max(BATCH_BYTES // tree.num_nodes, 100)))
    kept = np.empty((tree.num_nodes, 0), np.uint8)
    while kept.shape[1] < num_sites:
        nodes, codes = map(np.array, zip(*_walk(partition, values, lengths, batch, rng), strict=True))
        kept = np.hstack([kept, codes[:, np.ptp(codes[nodes < tree.num_tips], axis=0) > 0]])
    return zip(nodes.tolist(), kept[:, :num_sites], strict=True)
