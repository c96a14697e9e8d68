"""Whether the options of a fit agree with each other, with its inputs and with its model."""

from collections.abc import Collection, Sequence

from phyloq.core.errors import InputError
from phyloq.core.options import FitOptions, flag
from phyloq.core.rooting import looks_unrooted
from phyloq.io.matching import find_tips
from phyloq.io.names import listing
from phyloq.io.tables import Traits
from phyloq.io.text import label
from phyloq.io.trees import require_lengths
from phyloq.spec.model_spec import TRAIT_SECTIONS, ModelSpec
from phyloq.spec.section import Plan
from phyloq.workflows.job import Job

SUPPORT_OPTIONS = ("bootstrap", "alrt", "standard_bootstrap")
MCMC_OPTIONS = ("chains", "target_ess", "draws", "max_time")


def check_options(options: FitOptions) -> None:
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


def check_inputs_used(options: FitOptions, spec: ModelSpec, has_spec: bool) -> None:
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


def check_tables_used(tables: Sequence[Traits], columns: Collection[str]) -> None:
    for table in tables:
        if table.columns.keys().isdisjoint(columns):
            raise InputError(
                f"The model does not use {table.source}, which has {listing(list(table.columns))}. Name one "
                "of those columns, or leave the table out."
            )


def choose_method(options: FitOptions, spec: ModelSpec, plans: dict[str, Plan]) -> str:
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


def check_tree(options: FitOptions, job: Job) -> None:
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
