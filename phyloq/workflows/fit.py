"""`phyloq fit`: one fit, a batch, or only a check of the inputs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from phyloq.core.options import FitOptions
from phyloq.workflows.fitting import run_job
from phyloq.workflows.loading import load_job, load_shared
from phyloq.workflows.naming import base_name, is_stream, names_folder
from phyloq.workflows.outputs import Outputs, identify
from phyloq.workflows.results import Result
from phyloq.workflows.resume import Request
from phyloq.workflows.run import Run, open_run

if TYPE_CHECKING:
    from phyloq.workflows.batch import Batch
    from phyloq.workflows.check import Check


def with_default_prefix(options: FitOptions) -> FitOptions:
    first = next(iter(options.alignment or options.traits), "-")
    if options.prefix is not None or is_stream(first):
        return options
    return replace(options, prefix=f"{base_name(first)}.phyloq")


def fit(options: FitOptions, command: Sequence[str] = ()) -> "Result | Batch | Check | None":
    """The result, or None on an MPI rank that only served as a worker."""
    with open_run(options) as run:
        return None if run is None else _fit(replace(run, options=options), command)


def _fit(run: Run, command: Sequence[str]) -> "Result | Batch | Check":
    options = run.options
    shared = load_shared(options)
    if options.check:
        from phyloq.workflows.check import check

        return check(run, shared)
    prefix = None if options.prefix is None else Path(options.prefix)
    has_several = len(shared.specs) > 1 or (len(options.alignment) > 1 and not options.concatenate)
    if has_several or (options.prefix is not None and names_folder(options.prefix)):
        from phyloq.workflows.batch import run_batch

        return run_batch(run, shared, prefix, command)
    job, digests = load_job(options, shared, shared.specs[0])
    outputs = None if prefix is None else Outputs(prefix, identify(digests))
    return run_job(run, job, Request(options, job.spec, digests, command), outputs)
