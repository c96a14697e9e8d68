"""From options to a checked job. Nothing here imports Numba or SciPy, so bad input is refused at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from phyloq.core import editing
from phyloq.core.alignment import Alignment, Partition
from phyloq.core.errors import InputError
from phyloq.core.options import FitOptions
from phyloq.core.spelling import did_you_mean
from phyloq.core.tree import Tree
from phyloq.io.alignments import concatenate, read_alignment
from phyloq.io.matching import match_inputs
from phyloq.io.tables import Traits, read_table
from phyloq.io.text import label, recording
from phyloq.io.trees import read_trees
from phyloq.spec.model_spec import (
    TRAIT_MODELS,
    TRAIT_SECTIONS,
    ModelSpec,
    is_spec,
    read_spec,
    specs_from_string,
)
from phyloq.spec.place import Place
from phyloq.spec.section import Inputs
from phyloq.workflows import usage
from phyloq.workflows.job import Job
from phyloq.workflows.naming import distinct_names


@dataclass(frozen=True, eq=False)
class Shared:
    """What all the fits of one command have in common."""

    specs: list[ModelSpec]
    trees: list[Tree]
    tables: list[Traits]
    digests: dict[str, str]


@dataclass(frozen=True, eq=False)
class _WatchedTraits(Traits):
    """A table that remembers which of its columns the model has asked for."""

    asked: set[str] = field(default_factory=set)

    def cells(self, column: str) -> tuple[str, ...]:
        self.asked.add(column)
        return super().cells(column)


def load_shared(options: FitOptions) -> Shared:
    usage.check_options(options)
    with recording() as digests:
        has_spec = options.model is not None and is_spec(options.model)
        specs = [read_spec(options.model or {}, options.free)] if has_spec else []
        tables = [read_table(path) for path in options.traits]
        specs = specs or _specs_from_string(options, tables)
        usage.check_inputs_used(options, specs[0], has_spec)
        trees = [] if options.tree is None else read_trees(options.tree)
    limits = {name: getattr(options, name) for name in usage.MCMC_OPTIONS}
    specs = [spec.with_limits(Place(), **limits) for spec in specs]
    return Shared(specs, trees, tables, digests)


def _specs_from_string(options: FitOptions, tables: Sequence[Traits]) -> list[ModelSpec]:
    text = str(options.model or "auto")
    if options.alignment:
        if text.upper() in TRAIT_MODELS:
            raise InputError(
                f"With an alignment, -m describes the sequences, and {text} is for traits. Leave the "
                "alignment out, or give a spec with a section for each."
            )
        return specs_from_string(text, ["sequence"], free=options.free)
    available = list(dict.fromkeys(column for table in tables for column in table.columns))
    columns = list(dict.fromkeys(options.columns)) or available
    if not options.columns and len(available) != 1:
        raise InputError(f"Say which traits to model with --columns. There are: {', '.join(available[:30])}.")
    for column in columns:
        if column not in available:
            raise InputError(
                f"--columns: the traits have no column {column!r}. {did_you_mean(column, available)}"
            )
    usage.check_tables_used(tables, columns)
    return specs_from_string(text, TRAIT_SECTIONS, columns, free=options.free)


def load_job(options: FitOptions, shared: Shared, spec: ModelSpec) -> tuple[Job, dict[str, str]]:
    """One fit, of all of `options.alignment`, and the digest of each file that it depends on."""
    with recording() as digests:
        alignment, partitions = _read_alignments(options, spec)
        sources = label(options.tree or "the tree"), label(" and ".join(options.alignment[:2]))
        # A column that is fitted by itself loses no tips to the other columns' tables.
        tables = [table for table in shared.tables if not spec.name or spec.name in table.columns]
        matched = match_inputs(next(iter(shared.trees), None), alignment, tables, options.prune, *sources)
        traits = None if matched.traits is None else _WatchedTraits(**vars(matched.traits))
        names = (matched.tree or matched.alignment).names  # type: ignore[union-attr]
        trees = [] if matched.tree is None else [matched.tree, *_like_first(shared.trees, names, sources[0])]
        inputs = Inputs(names, trees, matched.alignment, partitions, traits, options)
        plans = spec.plan(inputs)
    if traits is not None:
        usage.check_tables_used(tables, traits.asked)
    job = Job(
        spec,
        inputs,
        plans,
        usage.choose_method(options, spec, plans),
        fix_lengths=options.fix_lengths or alignment is None or any(p.needs_lengths for p in plans.values()),
        infer_topology=options.search or not trees,
    )
    job.findings.notes += matched.notes
    if job.method == "ml" and "mcmc" in spec.raw and not (options.method or spec.method):
        job.findings.notes.append("The spec's mcmc section was not used. To sample, give --method mcmc.")
    if trees:
        job.tree = trees[0]
    usage.check_tree(options, job)
    return job, shared.digests | digests


def _read_alignments(options: FitOptions, spec: ModelSpec) -> tuple[Alignment | None, Sequence[Partition]]:
    if not options.alignment:
        return None, ()
    alphabet = spec.sections["sequence"].alphabet(spec.place["sequence"])
    alignments = [read_alignment(path, alphabet) for path in options.alignment]
    if options.partitions is not None:
        from phyloq.io.partitions import read_partitions

        return alignments[0], read_partitions(options.partitions, alignments[0].num_sites)
    if len(alignments) == 1:
        return alignments[0], ()
    return concatenate(dict(zip(distinct_names(options.alignment), alignments, strict=True)))


def _like_first(trees: Sequence[Tree], names: tuple[str, ...], source: str) -> list[Tree]:
    """The trees after the first, with the tips that it kept and in its order."""
    others, tips = [], set(trees[0].names)
    for number, tree in enumerate(trees[1:], 2):
        if odd := tips.symmetric_difference(tree.names):
            raise InputError(
                f"{source}: trees 1 and {number} differ in the tip {min(odd)!r}. Use one set of tips."
            )
        others.append(
            editing.reorder_tips(editing.prune(tree, names) if len(names) < len(tips) else tree, names)
        )
    return others
