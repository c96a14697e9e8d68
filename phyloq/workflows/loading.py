"""From options to a checked job. Nothing here imports Numba or SciPy, so bad input is refused at once."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from phyloq.core import editing
from phyloq.core.alignment import Alignment, Partition
from phyloq.core.errors import InputError
from phyloq.core.options import FitOptions, flag
from phyloq.core.rooting import looks_unrooted
from phyloq.core.spelling import did_you_mean
from phyloq.core.tree import Tree
from phyloq.io.alignments import concatenate, read_alignment
from phyloq.io.matching import find_tips, match_inputs
from phyloq.io.names import listing
from phyloq.io.tables import Traits, read_table
from phyloq.io.text import label, recording
from phyloq.io.trees import read_trees, require_lengths
from phyloq.spec.model_spec import (
    TRAIT_MODELS,
    TRAIT_SECTIONS,
    ModelSpec,
    is_spec,
    read_spec,
    specs_from_string,
)
from phyloq.spec.place import Place
from phyloq.spec.section import Inputs, Plan
from phyloq.workflows.job import Job
from phyloq.workflows.naming import distinct_names

SUPPORT_OPTIONS = ("bootstrap", "alrt", "standard_bootstrap")
MCMC_OPTIONS = ("chains", "target_ess", "draws", "max_time")
BASE_MEMORY = 170 << 20
"""Python, NumPy and Numba."""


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
    _check_usage(options)
    with recording() as digests:
        has_spec = options.model is not None and is_spec(options.model)
        specs = [read_spec(options.model or {}, options.free)] if has_spec else []
        tables = [read_table(path) for path in options.traits]
        specs = specs or _specs_from_string(options, tables)
        _check_inputs_used(options, specs[0], has_spec)
        trees = [] if options.tree is None else read_trees(options.tree)
    limits = {name: getattr(options, name) for name in MCMC_OPTIONS}
    specs = [spec.with_limits(Place(), **limits) for spec in specs]
    return Shared(specs, trees, tables, digests)


def _check_usage(options: FitOptions) -> None:
    paths = [*options.alignment, *options.traits, options.tree, options.partitions]
    asks_for_search = options.fast or options.thorough
    for broken, message in (
        (
            not options.alignment and not options.traits,
            "There is nothing to fit. Give an alignment or --traits.",
        ),
        (paths.count("-") > 1, "Only one input can come from standard input. Put the others in files."),
        (
            not options.alignment and not options.tree,
            "A tree cannot be inferred from traits. Give one with -t.",
        ),
        (
            not options.alignment and not options.model,
            "Traits need a model. Give -m ER, ARD, BM, OU or a spec.",
        ),
        (options.fast and options.thorough, "--fast and --thorough contradict each other. Give one."),
        (
            options.fix_lengths and not options.tree,
            "--fix-lengths needs a tree with lengths. Give one with -t.",
        ),
        (options.fix_lengths and options.search, "--search changes the lengths. Drop it or --fix-lengths."),
        (
            asks_for_search and options.tree and not options.search,
            "-t keeps its topology, so there is no search to make --fast or --thorough. Add --search.",
        ),
        (options.partitions and options.concatenate, "--concatenate makes its own partitions. Drop -p."),
        (options.root and options.outgroup, "--root and --outgroup both place the root. Give one."),
        (
            options.root == "keep" and (options.search or not options.tree),
            "An inferred tree has no root to keep. Give --root best, --root midpoint or --outgroup.",
        ),
        (
            options.bootstrap and options.standard_bootstrap,
            "--bootstrap and --standard-bootstrap both label the branches. Give one.",
        ),
        (
            options.bootstrap_trees and not (options.bootstrap or options.standard_bootstrap),
            "--bootstrap-trees needs replicates. Add -B 1000.",
        ),
    ):
        if broken:
            raise InputError(message)
    for name in ("search", "concatenate", "partitions", *SUPPORT_OPTIONS):
        if getattr(options, name) and not options.alignment:
            raise InputError(f"{flag(name)} needs an alignment. Give one, or drop the option.")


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
    _refuse_unused(tables, columns)
    return specs_from_string(text, TRAIT_SECTIONS, columns, free=options.free)


def _refuse_unused(tables: Sequence[Traits], columns: Collection[str]) -> None:
    for table in tables:
        if table.columns.keys().isdisjoint(columns):
            raise InputError(
                f"The model does not use {table.source}, which has {listing(list(table.columns))}. Name one "
                "of those columns, or leave the table out."
            )


def _check_inputs_used(options: FitOptions, spec: ModelSpec, has_spec: bool) -> None:
    if options.alignment and not spec.uses("alignment"):
        raise InputError(
            f"The model does not use {label(options.alignment[0])}. Add a sequence section, or leave it out."
        )
    if options.traits and not spec.uses("traits"):
        raise InputError(
            f"The model does not use {label(options.traits[0])}. With an alignment, traits need a spec that "
            "has a discrete, continuous or clock section. Give one with -m, or leave --traits out."
        )
    if "sequence" in spec.sections and not options.alignment:
        raise spec.place["sequence"].error("needs an alignment. Give one, or remove the section.")
    for name in TRAIT_SECTIONS:
        if name in spec.sections and not options.traits:
            raise spec.place[name].error("needs a table. Give one with --traits, or remove the section.")
    if options.columns and (has_spec or options.alignment):
        raise InputError("--columns goes with a trait model given as a string. A spec names its own columns.")
    if options.maps and "discrete" not in spec.sections:
        raise InputError("--maps draws histories of a discrete trait, and the model has none. Drop it.")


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
        _refuse_unused(tables, traits.asked)
    job = Job(
        spec,
        inputs,
        plans,
        _choose_method(options, spec, plans),
        fix_lengths=options.fix_lengths or alignment is None or any(p.needs_lengths for p in plans.values()),
        infer_topology=options.search or not trees,
    )
    job.findings.notes += matched.notes
    if job.method == "ml" and "mcmc" in spec.raw and not (options.method or spec.method):
        job.findings.notes.append("The spec's mcmc section was not used. To sample, give --method mcmc.")
    if trees:
        job.tree = trees[0]
    _check_tree(options, job)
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


def _choose_method(options: FitOptions, spec: ModelSpec, plans: dict[str, Plan]) -> str:
    without_maximum = [plan.describe() for plan in plans.values() if not plan.has_maximum]
    method = options.method or spec.method or ("mcmc" if without_maximum else "ml")
    if method == "ml" and without_maximum:
        raise InputError(f"{without_maximum[0]} has no maximum-likelihood form. Give --method mcmc.")
    if method == "ml" and options.marginal_likelihood and "clock" in plans:
        raise InputError("The marginal likelihood of a clock needs its tree prior. Add --method mcmc.")
    for name in MCMC_OPTIONS if method == "ml" else ():
        if getattr(options, name):
            raise InputError(f"{flag(name)} is for MCMC. Add --method mcmc, or drop it.")
    for name in ("intervals", *SUPPORT_OPTIONS) if method == "mcmc" else ():
        if getattr(options, name):
            raise InputError(f"{flag(name)} is for ML; MCMC gives its own. Add --method ml, or drop it.")
    return method


def _check_tree(options: FitOptions, job: Job) -> None:
    trees, source = job.inputs.trees, label(options.tree or "")
    if job.fix_lengths and job.infer_topology:
        raise InputError("This model needs fixed branch lengths. Give a dated tree with -t, and no --search.")
    if len(trees) > 1 and not (job.method == "mcmc" and all(p.averages_trees for p in job.plans.values())):
        raise InputError(
            f"{source} holds {len(trees):,} trees, and this run needs one. Put it in a file of its own. "
            "Only a discrete trait under --method mcmc averages over trees."
        )
    if len(trees) > 1 and options.root == "best":
        raise InputError("--root best works on one tree. For several, give --outgroup or --root midpoint.")
    if job.fix_lengths:
        for tree in trees:
            require_lengths(tree, source)
    if options.outgroup:
        find_tips(job.inputs.names, options.outgroup, "--outgroup", skip_absent=True)
    if not (job.has_clock or options.root or options.outgroup):
        _check_root(options, job, source)


def _check_root(options: FitOptions, job: Job, source: str) -> None:
    """Ask for a root where the tree has none, and the likelihood or a requested output needs one."""
    lacks_root = any(map(looks_unrooted, job.inputs.trees)) and job.spec.tree.root != "keep"
    if not (job.infer_topology or lacks_root):
        return
    has_trait = "discrete" in job.plans
    if job.depends_on_root or (has_trait and (options.ancestral or options.maps)):
        what = "this model" if job.depends_on_root else "a trait's history"
        cause = "An inferred tree has no root" if job.infer_topology else f"{source} looks unrooted"
        keep = "" if job.infer_topology else ", or --root keep if the root is where it should be"
        raise InputError(
            f"{cause}, and {what} depends on the root. Give --outgroup, --root midpoint or --root best{keep}."
        )
    if has_trait:
        job.findings.notes.append(
            "The tree is unrooted. The rates do not depend on its root, but the state there and the "
            "direction of the jumps do. For those, give --outgroup or --root."
        )


def memory_of(job: Job, threads: int = 1) -> int:
    """The bytes that one process needs for this job, roughly."""
    alignment, num_tips = job.inputs.alignment, len(job.inputs.names)
    data = 0 if alignment is None else 3 * alignment.codes.nbytes
    data += 100 * num_tips * len(job.inputs.trees) + 1000 * num_tips
    return BASE_MEMORY + data + sum(plan.memory(num_tips, threads) for plan in job.plans.values())
