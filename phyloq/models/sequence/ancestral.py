"""Marginal ancestral sequences with their probabilities, and each site's posterior mean rate."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.findings import Findings, Table
from phyloq.models.parts import Outcome
from phyloq.models.sequence.partition import PartitionLikelihood, mixture_of
from phyloq.models.sequence.pruner import ColumnPruner

if TYPE_CHECKING:
    from phyloq.models.sequence.component import SequenceComponent

MOST_DRAWS = 50
DIGITS = 5


def add_posteriors(
    partition: PartitionLikelihood, values: Values, lengths: Floats, states: Any, rates: Floats
) -> None:
    """Add to states[inner node, pattern, state] and to rates[pattern]."""
    tree, patterns = partition.tree, partition.sites.patterns
    matrix, classes = partition.substitution.matrix(values), partition.rates.classes(values)
    pruner = ColumnPruner(patterns, tree, len(classes.rates))
    pruner.transitions.exponentiate(matrix.q, lengths, classes.rates)
    first_children = tree.children[tree.child_start[tree.num_tips : -1]]
    sets, which = patterns.constant_sets
    for part, below, above in pruner.messages(mixture_of(matrix, classes)):
        by_class = np.einsum("pck,pck->pc", below[-1], above[-1])
        rates[part] += by_class @ classes.rates
        constant = sets[which[part]] * matrix.frequencies
        constant *= ((1 - by_class.sum(axis=1)).clip(0) / constant.sum(axis=1).clip(1e-300))[:, None]
        states[:, part] += (
            np.einsum("npck,npck->npk", below[first_children], above[first_children]) + constant
        )


def ancestral_findings(component: "SequenceComponent", outcome: Outcome) -> Findings:
    """Under MCMC they are averaged over draws."""
    tree, alphabet = component.tree, component.sites[0].model.alphabet
    draws = outcome.draws[:: -(-len(outcome.draws) // MOST_DRAWS)] if outcome.draws else [outcome.values]
    edges = np.cumsum([0, *(len(sites.patterns) for sites in component.sites)])
    states = np.zeros((tree.num_nodes - tree.num_tips, edges[-1], alphabet.num_states), np.float32)
    rates, of_site = np.zeros(edges[-1]), np.empty(component.num_observations, int)
    for index, partition in enumerate(component.partitions):
        part = slice(edges[index], edges[index + 1])
        of_site[partition.sites.columns] = partition.sites.patterns.of_site + part.start
        for values in draws:
            lengths = component.lengths(outcome.model.provider.branches(values))
            speed, own_rates = component.speeds(values)[index], np.zeros(part.stop - part.start)
            add_posteriors(partition, values, lengths * speed, states[:, part], own_rates)
            rates[part] += own_rates * speed / len(draws)
    states /= len(draws)
    names = list(tree.node_names[tree.num_tips :])
    letters = np.frombuffer(alphabet.states.encode(), np.uint8)
    sequences = (letters[node.argmax(axis=1)][of_site].tobytes().decode() for node in states)
    return Findings(
        tables={"site_rates": Table(["site", "rate"], enumerate(rates[of_site].round(DIGITS).tolist(), 1))},
        files={
            "ancestral.fasta": (f">{name}\n{text}\n" for name, text in zip(names, sequences, strict=True)),
            "ancestral_sites.tsv": _probability_table(names, states, of_site, alphabet.states),
        },
        annotations={"node": [None] * tree.num_tips + names},
    )


def _probability_table(names: list[str], states: Any, of_site: Any, letters: str) -> Iterator[str]:
    """It runs to millions of rows, so their digits are laid out in arrays."""
    yield "\t".join(["node", "site", "state", *(f"p_{letter}" for letter in letters)]) + "\n"
    cells = np.array([f"\t{k / 10**DIGITS:.{DIGITS}f}" for k in range(10**DIGITS + 1)], "S")
    leads = np.array([f"\t{site}\t" for site in range(1, len(of_site) + 1)], "S")
    letter_cells = np.array(list(letters), "S")
    for name, node in zip(names, states, strict=True):
        fields = (
            np.full(len(of_site), name.encode()),
            leads,
            letter_cells[node.argmax(axis=1)][of_site],
            cells[np.rint(node.clip(0, 1) * 10**DIGITS).astype(int)][of_site],
            np.full(len(of_site), b"\n"),
        )
        rows = np.hstack([field.view(np.uint8).reshape(len(of_site), -1) for field in fields])
        yield rows.tobytes().replace(b"\0", b"").decode()
