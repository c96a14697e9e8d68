"""`phyloq simulate`: data from the same models that `fit` uses."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from phyloq.core.errors import InputError
from phyloq.core.findings import Table
from phyloq.core.options import SimulateOptions
from phyloq.core.random_trees import LATEST_DATE, random_tree
from phyloq.core.tree import Tree
from phyloq.io.fasta import fasta_pieces
from phyloq.io.newick import format_newick
from phyloq.io.nexus import format_nexus
from phyloq.io.tables import table_lines, write_table
from phyloq.io.text import recording, replacing, write_pieces
from phyloq.io.trees import read_tree, require_lengths
from phyloq.spec.model_spec import (
    TRAIT_MODELS,
    TRAIT_SECTIONS,
    ModelSpec,
    is_spec,
    read_spec,
    specs_from_string,
)
from phyloq.spec.section import Inputs, Plan
from phyloq.spec.yaml_writer import format_spec, merge_sections, plain
from phyloq.workflows.allotment import allotted_memory
from phyloq.workflows.logs import log
from phyloq.workflows.naming import names_folder
from phyloq.workflows.outputs import FORMAT, Outputs, identify
from phyloq.workflows.resume import Request, opened
from phyloq.workflows.run import Run, open_run
from phyloq.workflows.summary import format_bytes

BYTES_PER_TIP, BYTES_PER_SITE = 1000, 50
_RANDOM_TREE_OPTIONS = (
    "tree_model",
    "birth_rate",
    "death_rate",
    "population_size",
    "sampling_span",
    "height",
)


@dataclass
class Simulation:
    """One simulated data set."""

    seed: int
    names: tuple[str, ...]
    tree: str
    """In Newick."""
    model: dict[str, Any]
    """The spec with the true values."""
    sequences: dict[str, str] = field(default_factory=dict)
    traits: dict[str, Sequence[Any]] = field(default_factory=dict)
    """Columns, in the order of `names`."""
    history: str | None = None
    """The annotated tree in NEXUS, if it was asked for."""


@dataclass(frozen=True, eq=False)
class _Design:
    options: SimulateOptions
    spec: ModelSpec
    tree: Tree | None
    keep: bool
    """Whether to return the data, or only stream them."""

    def plan(self, rng: np.random.Generator) -> tuple[Tree, dict[str, Plan]]:
        own = (section.random_tree(self.spec, self.options, rng) for section in self.spec.sections.values())
        tree = (
            self.tree
            or next(filter(None, own), None)
            or random_tree(self.options, self.options.taxa or 0, rng)
        )
        return tree, self.spec.plan(Inputs(tree.names, [tree], simulation=self.options))


def simulate(
    options: SimulateOptions, command: Sequence[str] = (), stream: IO[bytes] | None = None
) -> Simulation | list[Simulation] | None:
    """Return the data; or given a stream, pass them to the files, or else to it, as they are drawn."""
    with open_run(options) as run:
        if run is None:
            return None
        _check_usage(options, stream is not None)
        with recording() as digests:
            spec, tree = _read_model(options), None if options.tree is None else read_tree(options.tree)
            if tree is not None:
                require_lengths(tree, options.tree or "")
            design = _Design(options, spec, tree, keep=stream is None)
            # A small trial finds the spec's faults, and the files that it names, before anything is written.
            small = replace(options, taxa=options.taxa and min(options.taxa, 100))
            replace(design, options=small).plan(np.random.default_rng(0))
        outputs = (
            None if options.prefix is None else Outputs(Path(options.prefix), identify(digests), "true.")
        )
        labels = [f"{number}." for number in range(1, options.replicates + 1)] if options.replicates else [""]
        with opened(
            Request(options, spec, digests, command), outputs, _all_suffixes(design, labels)
        ) as state:
            run = replace(run, seed=state.seed, outputs=None if state.finished else outputs)
            if state.finished and not design.keep:
                return None
            if run.outputs is not None and state.options.history and not options.history:
                design = replace(design, options=state.options)  # The earlier replicates have theirs.
                run.outputs.begin(state.provenance, _all_suffixes(design, labels))
            log.info("Simulating with seed %d.", run.seed)
            if outputs is None and stream is not None:
                _replicate(design, run, "", stream)
                return None
            results = list(run.map(partial(_replicate, design), labels))
            if run.outputs is not None:
                run.outputs.finish({"format": FORMAT, "provenance": state.provenance})
                log.info(
                    "Wrote %s.%s{%s}", options.prefix, "N." * (labels != [""]), ", ".join(_suffixes(design))
                )
            return results if options.replicates else results[0]


def _check_usage(options: SimulateOptions, streaming: bool) -> None:
    if options.model is None:
        raise InputError("Say what to simulate with -m: a model string with its values, or a spec.")
    if (options.tree is None) == (options.taxa is None):
        raise InputError("Give either a tree with -t, or the size of a random one with --taxa.")
    if options.tree and any(
        getattr(options, name) != getattr(SimulateOptions, name) for name in _RANDOM_TREE_OPTIONS
    ):
        raise InputError(
            "The options for a random tree do not apply to -t. Drop them, or give --taxa instead."
        )
    if streaming and options.prefix is None and (options.replicates or options.history):
        raise InputError("--replicates and --history write several files. Add --prefix.")
    if options.prefix is not None and names_folder(options.prefix):
        raise InputError(f"--prefix must end in a name, as in {Path(options.prefix) / 'simulated'}.")
    needed = BYTES_PER_TIP * (options.taxa or 0) + BYTES_PER_SITE * (options.sites or 0)
    if needed > allotted_memory():
        raise InputError(
            f"This needs about {format_bytes(needed)} of memory. Ask for fewer --taxa or --sites."
        )


def _read_model(options: SimulateOptions) -> ModelSpec:
    model = options.model or {}
    if is_spec(model):
        if options.columns or options.states:
            raise InputError("--columns and --states go with a model string. A spec names its own.")
        spec = read_spec(model)
    else:
        # SYM names a model of either kind.
        for_traits = options.columns or (options.states and str(model).upper() == "SYM")
        for_traits = for_traits or str(model).upper() in TRAIT_MODELS
        sections = TRAIT_SECTIONS if for_traits else ["sequence"]
        spec, *others = specs_from_string(str(model), sections, options.columns, options.states)
        if others:
            raise InputError("A discrete model simulates one trait at a time. Give --columns one name.")
    if options.states and "continuous" in spec.sections:
        raise InputError("--states lists categories, and this model is for continuous traits. Drop it.")
    if options.sites and "sequence" not in spec.sections:
        raise InputError("--sites is the length of an alignment, and this model has no sequences. Drop it.")
    return spec


def _suffixes(design: _Design) -> list[str]:
    has_table = design.spec.uses("traits") or design.options.sampling_span > 0
    optional = {
        "fasta": design.spec.uses("alignment"),
        "traits.tsv": has_table,
        "true.nex": design.options.history,
    }
    return [*(suffix for suffix, wanted in optional.items() if wanted), "true.nwk", "true.model.yaml"]


def _all_suffixes(design: _Design, labels: Sequence[str]) -> list[str]:
    return ["true.json", *(label + suffix for label in labels for suffix in _suffixes(design))]


def _replicate(design: _Design, run: Run, label: str, stream: IO[bytes] | None = None) -> Simulation:
    """Draw the data set whose files start with `label`, from the seed and its number alone."""
    options, number = design.options, int(label[:-1] or 1)
    tree, plans = design.plan(run.rng("tree", number))
    draws, sections = _draw(tree, plans, options, run, number)
    folder = Path(options.prefix or "").parent
    simulation = Simulation(run.seed, tree.names, format_newick(tree), plain(sections, folder))
    simulation.traits = {name: column for draw in draws for name, column in draw.traits.items()}
    if options.sampling_span and "clock" not in plans:
        depths = tree.depths()[: tree.num_tips]
        simulation.traits.setdefault("date", (LATEST_DATE + depths - depths.max()).tolist())
    table = Table(["name", *simulation.traits], zip(tree.names, *simulation.traits.values(), strict=True))
    sequences = next((draw.sequences for draw in draws if draw.sequences is not None), None)
    if sequences is not None and design.keep:
        drawn = dict(sequences)
        simulation.sequences = {name: drawn[name].decode() for name in tree.names}
        sequences = iter(drawn.items())
    if stream is not None:
        stream.writelines(
            map(str.encode, table_lines(table)) if sequences is None else fasta_pieces(sequences)
        )
        return simulation
    outputs = run.outputs
    if outputs is not None and sequences is not None:
        with replacing(outputs.path(f"{label}fasta"), "wb") as fasta:
            fasta.writelines(fasta_pieces(sequences))
    if options.history:
        simulation.history = format_nexus(tree, {k: x for draw in draws for k, x in draw.annotations.items()})
    if outputs is not None:
        if simulation.traits:
            write_table(outputs.path(f"{label}traits.tsv"), table)
        if simulation.history:
            write_pieces(outputs.path(f"{label}true.nex"), [simulation.history])
        write_pieces(outputs.path(f"{label}true.nwk"), [simulation.tree, "\n"])
        write_pieces(outputs.path(f"{label}true.model.yaml"), [format_spec(sections, folder)])
    return simulation if design.keep else Simulation(run.seed, (), "", {})


def _draw(
    tree: Tree, plans: dict[str, Plan], options: SimulateOptions, run: Run, number: int
) -> tuple[list[Any], dict[str, Any]]:
    """Each section's draw, and the spec of the true values."""
    from phyloq.models.parts import Branches

    branches, draws, sections = Branches(tree.lengths, tree.lengths), [], {}
    for name, plan in sorted(plans.items(), key=lambda item: not item[1].provides_lengths):
        if plan.provides_lengths:
            branches, draw, sections[name] = plan.simulate_branches(tree, run.rng(name, number))
        else:
            component, drawn = plan.build(tree, run.threads), plan.draw_effects(run.rng("effects", number))
            free = (p for p in component.parameters if p.transform.size and p.name not in drawn)
            # A root is an option with a default, even where a fit would estimate it.
            unset = [p.name for p in free if not (p.given or p.fixed or p.name.endswith(".root"))]
            if unset and not options.defaults:
                raise InputError(
                    f"The model gives no value for {', '.join(unset)}. Give values in a spec or in braces, "
                    "or accept the default ones with --defaults."
                )
            values = {parameter.name: parameter.value for parameter in component.parameters} | drawn
            draw = component.simulate(
                values, component.lengths(branches), run.rng(name, number), options.history
            )
            sections[name] = component.spec(values)
        draws.append(draw)
    return draws, merge_sections(sections, tree, any(plan.depends_on_root for plan in plans.values()))
