"""The `sequence` section."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Annotated, Any, Self

import msgspec
import numpy as np

from phyloq.core.alignment import DNA, PROTEIN, Alignment, Alphabet, Partition
from phyloq.core.errors import InputError
from phyloq.core.settings import Setting
from phyloq.core.site_model import SiteModel
from phyloq.core.tree import Tree
from phyloq.io.names import listing
from phyloq.spec.model_string import (
    alphabet_of,
    family_of,
    parameter_keys,
    read_model,
    relative,
    with_setting,
)
from phyloq.spec.place import Place
from phyloq.spec.section import Given, Inputs, Plan, Section, Struct, doc

if TYPE_CHECKING:
    from phyloq.models.sequence.component import SequenceComponent
    from phyloq.models.sequence.partition import Sites
    from phyloq.spec.model_spec import ModelSpec

DEFAULT_SITES = 1000


class Parameters(Struct):
    model: Annotated[str | None, doc("A model string such as GTR+F+G4. Default: auto, chosen by BIC.")] = None
    exchange_rates: Annotated[Given, doc("Relative rates for each pair of states: AC, AG, AT, ...")] = None
    frequencies: Annotated[Given, doc("For each state, summing to 1.")] = None
    gamma_shape: Annotated[Given, doc("The shape of +G.")] = None
    invariant_proportion: Annotated[Given, doc("The share of sites under +I that cannot change.")] = None
    class_rates: Annotated[Given, doc("The relative rates of +R.")] = None
    class_weights: Annotated[Given, doc("The weights of +R, summing to 1.")] = None


class PartitionSpec(Parameters, kw_only=True):
    name: str
    sites: str


class Spec(Section, Parameters):
    """An alignment of DNA, protein or any other states."""

    uses = ("alignment",)

    states: Annotated[
        str | None, doc("DNA, protein, or one character for each state. Default: from the model or the data.")
    ] = None
    partitions: Annotated[
        Given, doc("A NEXUS or RAxML file, or a list of `{name, sites}` with any of the keys above.")
    ] = None
    partition_rates: Annotated[Given, doc("Each partition's relative rate, by name.")] = None

    @classmethod
    def from_string(cls, text: str, columns: Sequence[str], states: Sequence[str]) -> list[dict[str, Any]]:
        if family_of(text) is None and "+" not in text:
            return []
        return [{"model": text} | ({"states": "".join(states)} if states else {})]

    def alphabet(self, place: Place) -> Alphabet | None:
        if self.states is None:
            return alphabet_of(self.model or "auto")
        with place["states"].blamed():
            named = {"dna": DNA, "protein": PROTEIN}
            return named.get(self.states.lower()) or Alphabet.of_states(self.states)

    def canonical(self, place: Place) -> Self:
        try:
            model = read_model(self.model or "auto", self.alphabet(place) or DNA, place)
        except InputError:  # Its values suit another alphabet, or `plan` will say what is wrong.
            return self
        values = {key: np.asarray(setting.value).tolist() for key, setting in sorted(model.settings.items())}
        return msgspec.structs.replace(self, model=f"{model.expanded()} {values}")

    def plan(self, place: Place, inputs: Inputs, spec: "ModelSpec") -> "SequencePlan":
        alignment = inputs.alignment
        listed = self._partitions(place, inputs)
        partitions = [partition for partition, _, _ in listed]
        if inputs.partitions and _site_sets(partitions) != _site_sets(inputs.partitions):
            raise place["partitions"].error("the command gives other partitions. Keep one of the two.")
        texts = [partition.model or self.model or "auto" for partition, _, _ in listed]
        alphabet = alignment.alphabet if alignment else self.alphabet(place) or alphabet_of(texts[0]) or DNA
        models, shared = [], None
        for text, (partition, own, own_place) in zip(texts, listed, strict=True):
            model_place = own_place["model"] if own or not partition.model else place["partitions"]
            model = read_model(text, alphabet, model_place)
            if model.family == "auto":
                _check_auto(model, model_place, self, inputs)
            for key, lacking in parameter_keys(model).items():
                if getattr(own, key, None) is not None:
                    model = with_setting(model, key, getattr(own, key), own_place[key])
                elif getattr(self, key) is not None and not (lacking and len(set(texts)) > 1):
                    model = with_setting(model, key, getattr(self, key), place[key])
            if model.variable_only and alignment:
                shared = _shared_states(alignment, range(len(inputs.names))) if shared is None else shared
                _require_variable(shared, partition, model_place)
            if "class_rates" in model.settings and "class_weights" in model.settings:
                _require_some_change(model, model_place)
            models.append(model)
        names = [partition.name for partition in partitions]
        if self.partition_rates is not None and len(names) == 1:
            raise place["partition_rates"].error("needs several partitions. Add them, or remove this key.")
        rates = place["partition_rates"].setting(self.partition_rates, names, domain="positive")
        plan = SequencePlan(alignment, partitions, models, relative(rates, place))
        options = inputs.options
        if options.fix_lengths and alignment and inputs.tree:
            _require_no_change_at_no_distance(alignment, inputs.tree, place)
        wanted = options.search or options.bootstrap or options.alrt or options.standard_bootstrap
        if plan.chooses_model or inputs.tree is None or wanted:
            plan.workflow = "search"
        return plan

    def _partitions(
        self, place: Place, inputs: Inputs
    ) -> list[tuple[Partition, PartitionSpec | None, Place]]:
        """Each partition, with its own keys if it has any, and their place."""
        num_sites = inputs.alignment.num_sites if inputs.alignment else None
        num_sites = inputs.simulation.sites if inputs.simulation else num_sites
        here = place["partitions"]
        if self.partitions is None:
            whole = [Partition("", np.arange(num_sites or DEFAULT_SITES))]
            return [(partition, None, place) for partition in inputs.partitions or whole]
        from phyloq.io.partitions import partitions_from_ranges, read_partitions

        if isinstance(self.partitions, str):
            path = here.file(self.partitions)
            return [(partition, None, place) for partition in read_partitions(path, num_sites)]
        listed = here.convert(self.partitions, list[PartitionSpec])
        with here.blamed():
            partitions = partitions_from_ranges(
                [(own.name, own.sites, own.model) for own in listed], num_sites
            )
        return [(partitions[index], own, here[index]) for index, own in enumerate(listed)]


def _site_sets(partitions: Sequence[Partition]) -> set[bytes]:
    return {np.sort(partition.sites).astype(np.int64).tobytes() for partition in partitions}


def _check_auto(model: SiteModel, place: Place, section: Spec, inputs: Inputs) -> None:
    if inputs.simulation:
        raise place.error("there are no data to choose a model from. Name one, such as GTR+G4.")
    if model.settings or any(getattr(section, key) is not None for key in parameter_keys(model)):
        raise place.error("parameters can be set only for a named model. Name one, such as GTR+G4.")


def _require_some_change(model: SiteModel, place: Place) -> None:
    rates, weights = model.setting("class_rates"), model.setting("class_weights")
    if rates.fixed and weights.fixed and not np.any(rates.value * weights.value):  # type: ignore[operator]
        raise place.error("every class of +R has a rate or a weight of 0. Give one of them both.")


def _shared_states(alignment: Alignment, tips: Iterable[int]) -> Any:
    """For each site, a bit for each state that all of these tips could have."""
    bits = 2 ** np.arange(alignment.alphabet.num_states, dtype=np.uint64)
    masks = alignment.alphabet.profiles.astype(np.uint64) @ bits
    return reduce(np.bitwise_and, (masks[alignment.codes[tip]] for tip in tips))


def _require_no_change_at_no_distance(alignment: Alignment, tree: Tree, place: Place) -> None:
    top = list(range(tree.num_nodes))
    for node in np.flatnonzero(tree.lengths[:-1] == 0)[::-1].tolist():
        top[node] = top[tree.parent[node]]
    groups: dict[int, list[int]] = {}
    for tip in range(tree.num_tips):
        groups.setdefault(top[tip], []).append(tip)
    for tips in (tips for tips in groups.values() if len(tips) > 1):
        for site in np.flatnonzero(_shared_states(alignment, tips) == 0)[:1]:
            by_code = {alignment.codes[tip, site]: tree.names[tip] for tip in reversed(tips)}
            by_code.pop(alignment.alphabet.missing_code, None)
            raise place.error(
                f"{listing(sorted(by_code.values()))} differ at site {site + 1} but are joined by branches "
                "of length 0. Give those branches a small length, or let the lengths be fitted."
            )


def _require_variable(shared: Any, partition: Partition, place: Place) -> None:
    if len(constant := partition.sites[shared[partition.sites] > 0]):
        raise place.error(
            f"+ASC is for alignments without constant sites, but this one has {len(constant):,}, the first "
            f"being site {constant[0] + 1}. Remove them, or leave out +ASC."
        )


@dataclass(eq=False)
class SequencePlan(Plan):
    alignment: Alignment | None
    partitions: Sequence[Partition]
    models: Sequence[SiteModel]
    partition_rates: Setting

    def __post_init__(self) -> None:
        self.depends_on_root = not all(model.reversible for model in self.models)

    @property
    def chooses_model(self) -> bool:
        return any(model.family == "auto" for model in self.models)

    @cached_property
    def _patterns(self) -> list[Any]:
        from phyloq.models.sequence.patterns import Patterns

        if (alignment := self.alignment) is None:
            return [None] * len(self.partitions)
        parts = (
            [alignment.columns(part.sites) for part in self.partitions]
            if self.partitions[1:]
            else [alignment]
        )
        return [Patterns.find(part.codes, part.alphabet) for part in parts]

    @property
    def sites(self) -> list["Sites"]:
        from phyloq.models.sequence.partition import Sites

        return [
            Sites(partition.name if self.partitions[1:] else "", model, partition.sites, patterns)
            for partition, model, patterns in zip(self.partitions, self.models, self._patterns, strict=True)
        ]

    def with_models(self, models: Sequence[SiteModel]) -> "SequencePlan":
        plan = replace(self, models=models)
        plan.workflow, plan.__dict__["_patterns"] = self.workflow, self._patterns
        return plan

    def build(self, tree: Tree, threads: int = 1) -> "SequenceComponent":
        from phyloq.models.sequence.component import SequenceComponent

        if self.chooses_model:
            raise Place()["sequence"].error("this needs a named model, such as GTR+G4, rather than auto.")
        return SequenceComponent(self.sites, tree, threads, self.partition_rates)

    def describe(self) -> str:
        names = list(dict.fromkeys(str(model.expanded()) for model in self.models))
        listed = ", ".join(names) if len(names) <= 3 else f"{len(names)} models"
        return listed + f" in {len(self.models)} partitions" * (len(self.models) > 1)

    def memory(self, num_tips: int, threads: int) -> int:
        num_sites, states = (
            sum(len(part.sites) for part in self.partitions),
            self.models[0].alphabet.num_states,
        )
        row = 8 * states * max(-(-model.num_classes // 4) * 4 for model in self.models)
        block = min(num_tips * num_sites * row, max(1 << 28, 128 * num_tips * row))
        searching = threads * num_tips * num_sites * row * (self.workflow == "search")
        return (
            5 * num_tips * num_sites
            + threads * block
            + (2 + threads) * 2 * num_tips * states * row
            + searching
        )
