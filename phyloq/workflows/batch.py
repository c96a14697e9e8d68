"""Many independent fits in one command: one for each alignment, or for each discrete column."""

import hashlib
import traceback
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from phyloq.core.errors import InputError
from phyloq.core.findings import Table
from phyloq.core.options import FitOptions
from phyloq.core.version import __version__
from phyloq.io.tables import table_lines
from phyloq.io.text import write_pieces
from phyloq.spec.model_spec import TRAIT_SECTIONS, ModelSpec, specs_from_string
from phyloq.workflows import stopping
from phyloq.workflows.allotment import allotted_memory
from phyloq.workflows.fitting import run_job
from phyloq.workflows.job import BASE_MEMORY, hooks
from phyloq.workflows.loading import Shared, load_job
from phyloq.workflows.logs import log, own_log
from phyloq.workflows.naming import base_name, distinct_names, file_safe, is_stream, numbered_apart
from phyloq.workflows.outputs import FORMAT, Outputs, identify
from phyloq.workflows.results import SUFFIXES, Result
from phyloq.workflows.resume import Request, opened
from phyloq.workflows.run import Run
from phyloq.workflows.summary import format_batch

OWN_SUFFIXES = ("json", "tsv", "log")
RESERVED = ("summary", "trees")
_HEADLINE = ("log_likelihood", "num_parameters", "aic", "bic")
MOST_PARAMETER_COLUMNS = 200


class Batch(list[Result]):
    """A result for each job, with its `name`. A job that failed has only that and `error`."""

    rows: list[dict[str, Any]]
    """The content of summary.tsv."""
    folder: str | None

    def summary(self) -> str:
        return format_batch(self.rows, self.folder)


class Task(NamedTuple):
    name: str
    alignment: tuple[str, ...]
    spec: ModelSpec
    key: str
    """What the job's seed is made from: its own stem or column, whatever other jobs there are."""


def list_tasks(options: FitOptions, shared: Shared) -> list[Task]:
    paths, specs = options.alignment, shared.specs
    if len(specs) > 1:
        names = numbered_apart([file_safe(spec.name) for spec in specs], RESERVED)
        return [Task(name, (), spec, spec.name) for name, spec in zip(names, specs, strict=True)]
    if options.concatenate or not paths:
        name = base_name((paths or options.traits)[0])
        return [Task(numbered_apart([name], RESERVED)[0], paths, specs[0], name)]
    names = distinct_names(paths, RESERVED)
    return [Task(name, (path,), specs[0], base_name(path)) for name, path in zip(names, paths, strict=True)]


def run_batch(run: Run, shared: Shared, folder: Path | None, command: Sequence[str]) -> Batch:
    options, tasks = run.options, list_tasks(run.options, shared)
    if len(tasks) > 1:
        if any(map(is_stream, options.alignment)):
            raise InputError("A batch reads its alignments from files, not pipes. Save them first.")
        run.workers.limit(allotted_memory() // _memory_of_largest(options, shared, tasks))
    outputs = None
    if folder is not None:
        outputs = Outputs(folder / "summary", identify([*shared.digests, *options.alignment]))
        _clear_the_way(outputs, tasks, options.redo)
    # Alignments and columns may be added to a batch: each job compares its own with its last run.
    spec = shared.specs[0]
    if options.columns:
        spec = specs_from_string(str(options.model), TRAIT_SECTIONS, ["any column"], free=options.free)[0]
    request = Request(replace(options, redo=False, columns=()), spec, shared.digests, command)
    with opened(request, outputs, OWN_SUFFIXES, rerun=True) as state:
        log.info("phyloq %s, seed %d", __version__, state.seed)
        log.info("Fits: %d, %d at a time", len(tasks), min(len(tasks), run.workers.count))
        import_module("phyloq.inference.maximum")  # Once, rather than in each worker that forks from here.
        # Every task carries these, so they must not grow with the number of tasks.
        each = replace(state.options, alignment=(), columns=options.columns, quiet=True)
        perform = partial(_fit_task, replace(shared, specs=[]), folder)
        batch, workflows = Batch(), []
        with run.progress("Fits", len(tasks)) as progress:
            for result, its_workflows in replace(run, options=each, seed=state.seed).map(perform, tasks):
                batch.append(result)
                workflows += its_workflows
                if "error" in result:
                    log.warning("%s failed: %s", result.name, result.error)
                progress.update()
        batch.rows, batch.folder = _rows(batch, tasks), None if folder is None else str(folder)
        rows = batch.rows if outputs is None else [*_earlier_rows(outputs, tasks), *batch.rows]
        for hook in hooks(workflows, "extend_batch"):
            hook(rows)
        if outputs is not None:
            _write(rows, outputs, state.provenance)
        return batch


def _memory_of_largest(options: FitOptions, shared: Shared, tasks: Sequence[Task]) -> int:
    """If every job has the same fault, it is the command's, and is raised before anything is written."""

    def size(task: Task) -> int:
        return sum(path.stat().st_size for path in map(Path, task.alignment) if path.exists())

    faults = set()
    for task in sorted(tasks, key=size, reverse=True):
        try:
            return load_job(replace(options, alignment=task.alignment), shared, task.spec)[0].memory()
        except InputError as error:
            faults.add(str(error))
    if len(faults) == 1:
        raise InputError(faults.pop())
    return BASE_MEMORY


def _clear_the_way(outputs: Outputs, tasks: Sequence[Task], redo: bool) -> None:
    """Under --redo, move every job's files aside before any starts, so that the new run can be resumed."""
    folder = outputs.prefix.parent
    trees = replace(outputs, prefix=folder / "trees")
    trees.refuse_input("nwk")
    if not redo and trees.path("nwk").exists() and not outputs.path("log").exists():
        raise InputError(f"{trees.path('nwk')} exists, and is not from this run. Choose another --prefix.")
    is_named = folder.name not in ("", "..")
    old = folder.with_name(f"{folder.name}.old") if is_named else folder / "phyloq.old"
    with outputs.locked():
        earlier = (outputs.result() or {}).get("jobs", [])
        if redo:
            for name in dict.fromkeys([*(job["name"] for job in earlier), *(task.name for task in tasks)]):
                replace(outputs, prefix=folder / name).set_aside(old, SUFFIXES)
        # A batch in which nothing worked does not stand in the way of a corrected command.
        if redo or (earlier and not any((folder / f"{job['name']}.log").exists() for job in earlier)):
            trees.set_aside(old, ["nwk"])
            outputs.set_aside(old, OWN_SUFFIXES)


def _fit_task(shared: Shared, folder: Path | None, run: Run, task: Task) -> tuple[Result, list[str]]:
    """Each job records the command that would fit it alone."""
    seed = int.from_bytes(hashlib.sha256(f"{run.seed}/{task.key!a}".encode()).digest()[:4]) >> 1
    columns = (task.spec.name,) if task.spec.name else run.options.columns
    prefix = None if folder is None else str(folder / task.name)
    options = replace(run.options, alignment=task.alignment, columns=columns, seed=seed, prefix=prefix)
    try:
        with own_log():
            job, digests = load_job(options, shared, task.spec)
            outputs = None if prefix is None else Outputs(Path(prefix), identify(digests))
            tables = zip(options.traits, shared.tables, strict=True)
            traits = tuple(path for path, table in tables if table.columns.keys() & columns or not columns)
            command = replace(options, traits=traits, quiet=False, mpi=False).command("fit")
            result = run_job(run, job, Request(options, task.spec, digests, command), outputs)
    except InputError as error:
        return Result(name=task.name, error=str(error)), []
    except MemoryError:
        return Result(name=task.name, error="Out of memory. Ask for more, or give a lower --threads."), []
    except Exception as error:  # One job's bug must not cost the others.
        stopping.check()
        log.error("%s", traceback.format_exc())
        return Result(name=task.name, error=f"A bug in phyloq: {error!r}"), []
    result["name"] = task.name
    return result, job.workflows


def _rows(batch: Batch, tasks: Sequence[Task]) -> list[dict[str, Any]]:
    rows = []
    for result, task in zip(batch, tasks, strict=True):
        row: dict[str, Any] = {"name": task.name, "input": ",".join(task.alignment) or task.key}
        rows.append(row)
        if "error" in result:
            row |= {"status": "failed", "error": result.error}
            continue
        row |= {"status": "ok" if result.converged else "unconverged", "error": None, "tree_line": None}
        row |= {"model": "; ".join(result.model.values()), **result.data}
        row |= {key: result[key] for key in _HEADLINE} | {"seed": result.provenance["seed"]}
        for name, test in result.tests.items():
            row |= {
                f"{name}.{key}": value for key, value in test.items() if not isinstance(value, list | dict)
            }
        for name, entry in result.parameters.items():
            if "[" not in name or len(result.parameters) <= MOST_PARAMETER_COLUMNS:
                row[name] = entry["estimate"]
    return rows


def _earlier_rows(outputs: Outputs, tasks: Sequence[Task]) -> list[dict[str, Any]]:
    """The jobs that other commands finished in this folder stay in its table."""
    current = {task.name for task in tasks}
    return [
        row
        for row in (outputs.result() or {}).get("jobs", [])
        if row["name"] not in current and row["status"] != "failed" and _tree_file(outputs, row).exists()
    ]


def _tree_file(outputs: Outputs, row: dict[str, Any]) -> Path:
    return outputs.prefix.with_name(f"{row['name']}.nwk")


def _write(rows: list[dict[str, Any]], outputs: Outputs, provenance: dict[str, Any]) -> None:
    finished = [row for row in rows if row["status"] != "failed"]
    for line, row in enumerate(finished, 1):
        row["tree_line"] = line
    trees = (_tree_file(outputs, row).read_text(encoding="utf-8") for row in finished)
    write_pieces(outputs.prefix.with_name("trees.nwk"), trees)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    outputs.write("tsv", table_lines(Table(columns, ([row.get(key) for key in columns] for row in rows))))
    outputs.finish({"format": FORMAT, "jobs": rows, "provenance": provenance})
