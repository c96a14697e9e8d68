"""An alignment evolving down the tree, in partitions whose branch lengths are proportional."""

from collections.abc import Iterator, Sequence
from itertools import compress, zip_longest
from typing import Any, Self

import numpy as np

from phyloq.core.alignment import DNA, PROTEIN
from phyloq.core.arrays import Floats, Ints, Values
from phyloq.core.findings import Findings
from phyloq.core.settings import Setting
from phyloq.core.tree import Tree
from phyloq.models.branches import LENGTHS
from phyloq.models.model import Model
from phyloq.models.parameters import Parameter
from phyloq.models.parts import Branches, Component, Evaluation, Maximiser, Outcome, Simulated
from phyloq.models.sequence.free_rates import regroup
from phyloq.models.sequence.partition import PartitionLikelihood, Sites
from phyloq.models.sequence.pruner import LEAST_SHARE
from phyloq.models.sequence.substitution import FLAT
from phyloq.models.threads import thread_map
from phyloq.models.transforms import Simplex

PARTITION_RATES = "sequence.partition_rates"
SATURATED = 10.0
FEWEST_REPEATS = 0.1
"""Of sites expected to change again, on a tree whose scale +ASC can find."""
_ONE = np.ones(1)


class SequenceComponent(Component):
    section = "sequence"
    in_substitutions = True

    def __init__(
        self, sites: Sequence[Sites], tree: Tree, threads: int = 1, partition_rates: Setting | None = None
    ) -> None:
        self.sites, self.tree, self.threads = sites, tree, threads
        self.partition_rates = partition_rates or Setting()
        self.partitions = [PartitionLikelihood(each, tree, threads) for each in sites]
        self.parameters = [parameter for each in self.partitions for parameter in each.parameters]
        self.depends_on_root = not all(each.model.reversible for each in sites)
        self.num_observations = sum(len(each.columns) for each in sites)
        self._site_shares = np.array([len(each.columns) for each in sites]) / self.num_observations
        if len(sites) > 1:
            changes = np.array([each.patterns.num_changes if each.patterns else 0.0 for each in sites])
            start = changes / self._site_shares if changes.all() else np.ones(len(sites))
            names, shares = tuple(each.name for each in sites), Simplex(len(sites))
            rates = Parameter(PARTITION_RATES, shares, start / start.sum(), FLAT, names, 1 + changes / 3)
            self.parameters.append(rates.configured(self.partition_rates))

    def rebind(self, tree: Tree) -> Self:
        return type(self)(self.sites, tree, self.threads, self.partition_rates)

    def speeds(self, values: Values) -> Floats:
        """The factor on each partition's branch lengths. Its mean over the sites is 1."""
        if len(self.sites) == 1:
            return _ONE
        return values[PARTITION_RATES] / (values[PARTITION_RATES] @ self._site_shares)

    def log_likelihood(self, values: Values, lengths: Floats) -> float:
        return sum(each.log_likelihood for each in self.evaluate_each(values, lengths, False))

    def evaluate(self, values: Values, lengths: Floats) -> Evaluation:
        evaluations = self.evaluate_each(values, lengths, True)
        if len(evaluations) == 1:
            return evaluations[0]
        gradients = {name: x for each in evaluations for name, x in each.gradients.items()}
        speeds, by_partition = self.speeds(values), np.array([each.length_gradient for each in evaluations])
        for_speeds = by_partition @ lengths
        mean = values[PARTITION_RATES] @ self._site_shares
        gradients[PARTITION_RATES] = (for_speeds - (for_speeds @ speeds) * self._site_shares) / mean
        return Evaluation(sum(each.log_likelihood for each in evaluations), gradients, speeds @ by_partition)

    def evaluate_each(self, values: Values, lengths: Floats, differentiate: bool) -> list[Evaluation]:
        if len(self.partitions) == 1:
            return [self.partitions[0].evaluate(values, lengths, differentiate, self.threads)]
        work = [each.pruner.work for each in self.partitions]
        # Threads take whole partitions, unless one would keep them waiting or all are too small to pay.
        whole = max(work) * self.threads < sum(work) and sum(work) > len(work) * LEAST_SHARE / 4
        outer, inner = (self.threads, 1) if whole else (1, self.threads)

        def evaluate(task: tuple[PartitionLikelihood, float]) -> Evaluation:
            return task[0].evaluate(values, lengths * task[1], differentiate, inner)

        return list(thread_map(evaluate, list(zip(self.partitions, self.speeds(values), strict=True)), outer))

    def starts(self, model: Model, maximise: Maximiser, rng: np.random.Generator) -> Iterator[Values]:
        for starts in zip_longest(*(each.rates.starts() for each in self.partitions), fillvalue={}):
            yield {name: value for start in starts for name, value in start.items()}

    def hops(self, model: Model, values: Values) -> Iterator[Values]:
        if LENGTHS in values and len(values[LENGTHS]):
            yield from self._with_classes_shifted(values)
        yield from self.regrouped(model, values)

    def regrouped(self, model: Model, values: Values) -> Iterator[Values]:
        """The values with their free rate classes chosen afresh, if that changes any."""
        lengths = self.lengths(model.provider.branches(values))
        speeds = zip(self.partitions, self.speeds(values), strict=True)
        regrouped = [regroup(each, values, lengths * speed) for each, speed in speeds]
        if classes := {name: value for each in regrouped for name, value in each.values.items()}:
            changed, factor = self.sped_up(values, np.array([each.factor for each in regrouped]))
            yield changed | classes | ({LENGTHS: values[LENGTHS] * factor} if LENGTHS in values else {})

    def _with_classes_shifted(self, values: Values) -> Iterator[Values]:
        """Where rate classes lie far apart and the fastest nears saturation, a tree that is longer or shorter
        by their ratio is another optimum: each class then takes over its neighbour's sites."""
        typical = values[LENGTHS].mean() * self.speeds(values)
        ratios = np.array(
            [each.rates.gap(values, t) for each, t in zip(self.partitions, typical, strict=True)]
        )
        if ratios.max() == 1:
            return
        for factors in (ratios, 1 / ratios):
            changed, factor = self.sped_up(values, factors)
            for each in compress(self.partitions, factors < 1):
                changed |= each.rates.with_fewer_invariant(values)
            yield changed | {LENGTHS: values[LENGTHS] * factor}

    def sped_up(self, values: Values, factors: Floats) -> tuple[Values, float]:
        """Values and a factor on the tree, which together multiply each partition's lengths by its own."""
        speeds = self.speeds(values) * factors
        rates = {PARTITION_RATES: speeds / speeds.sum()} if len(speeds) > 1 else {}
        return values | rates, float(speeds @ self._site_shares)

    def summarise(self, values: Values, branches: Branches) -> dict[str, float]:
        summary: dict[str, float] = {}
        for each in self.partitions:
            named = each.named(values)
            if each.sites.model.family in ("K80", "HKY"):
                named["kappa"] = named["exchange_rates"]["AG"] / max(named["exchange_rates"]["AC"], 1e-300)
            for key, value in named.items():
                name = f"{each.sites.prefix}.{key}"
                summary |= (
                    {f"{name}[{k}]": x for k, x in value.items()} if type(value) is dict else {name: value}
                )
        if len(self.sites) > 1:
            for sites, speed in zip(self.sites, self.speeds(values).tolist(), strict=True):
                summary[f"{PARTITION_RATES}[{sites.name}]"] = speed
        return summary

    def spec(self, values: Values) -> dict[str, Any]:
        sections = []
        for each in self.partitions:
            model, named = each.sites.model, each.named(values)
            if not each.substitution.has_own_frequencies:
                del named["frequencies"]
            sections.append({"model": str(model), **named})
        alphabet = self.sites[0].model.alphabet
        common = {"states": alphabet.name if alphabet in (DNA, PROTEIN) else alphabet.states}
        if len(sections) == 1:
            return sections[0] | common
        partitions = [
            {"name": each.name, "sites": format_ranges(each.columns), **section}
            for each, section in zip(self.sites, sections, strict=True)
        ]
        speeds = dict(zip((each.name for each in self.sites), self.speeds(values).tolist(), strict=True))
        return common | {"partitions": partitions, "partition_rates": speeds}

    def simulate(self, values: Values, lengths: Floats, rng: np.random.Generator, history: bool) -> Simulated:
        from phyloq.models.sequence.simulation import simulate_alignment

        return simulate_alignment(self.partitions, self.speeds(values), values, lengths, rng, history)

    def findings(self, outcome: Outcome) -> Findings:
        lengths = self.lengths(outcome.model.provider.branches(outcome.values))
        findings = Findings(notes=list(self._cautions(outcome.values, lengths)))
        if outcome.ancestral:
            from phyloq.models.sequence.ancestral import ancestral_findings

            findings.add(ancestral_findings(self, outcome))
        return findings

    def variable_shares(self, values: Values, lengths: Floats) -> Floats:
        """For each partition, the share of all sites that it is taken to hold: below 1 only under +ASC."""
        return np.exp(
            [
                each.unseen_columns(values, lengths * speed)[0] if each.sites.model.variable_only else 0.0
                for each, speed in zip(self.partitions, self.speeds(values), strict=True)
            ]
        )

    def _cautions(self, values: Values, lengths: Floats) -> Iterator[str]:
        if count := np.count_nonzero(lengths > SATURATED):
            yield (
                f"{count:,} of the branches are longer than {SATURATED:g} substitutions per site, so the "
                "sequences say little about them. Check the alignment, and the unit of any fixed lengths."
            )
        if self.variable_shares(values, lengths).max() * self.num_observations < FEWEST_REPEATS:
            yield (
                "No site seems to have changed twice, so under +ASC the data do not set the tree's scale. "
                "Only the proportions of its branch lengths have meaning."
            )


def format_ranges(columns: Ints) -> str:
    r"""Columns as NEXUS writes them, such as `1-999\3 1002`."""
    sites, ranges, first = (np.sort(columns) + 1).tolist(), [], 0
    while first < len(sites):
        last, step = first, sites[min(first + 1, len(sites) - 1)] - sites[first]
        while last + 1 < len(sites) and sites[last + 1] - sites[last] == step:
            last += 1
        last = first if step > 1 and last - first < 2 else last
        ranges.append(
            f"{sites[first]}" + f"-{sites[last]}" * (last > first) + f"\\{step}" * (last > first and step > 1)
        )
        first = last + 1
    return " ".join(ranges)
