"""The commands. Each makes one library call, and imports it only when it runs."""

import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from phyloq.core.options import FitOptions, Options, SimulateOptions, flag
from phyloq.core.version import __version__

UNCONVERGED, SOME_FAILED = 3, 4
_METAVARS = {int: "N", float: "X", "names": "A,B"}


def with_options(kind: type[Options]) -> Callable[[click.Command], click.Command]:
    def add(command: click.Command) -> click.Command:
        defaults = {item.name: item.default for item in fields(kind)}
        for name, declared in kind.declared().items():
            if name == "alignment":
                command.params.append(click.Argument([name], nargs=-1, type=click.Path(readable=False)))
                continue
            settings: dict[str, Any] = {"metavar": declared.metavar or _METAVARS.get(declared.kind)}
            if declared.kind is bool:
                settings["is_flag"] = True
            elif isinstance(declared.kind, tuple):
                settings["type"] = click.Choice(declared.kind, case_sensitive=False)
            elif declared.kind in ("path", "paths"):
                settings |= {"type": click.Path(readable=False), "multiple": declared.kind == "paths"}
            else:
                settings["type"] = str if declared.kind == "names" else declared.kind
            text = declared.help + (f" Default: {defaults[name]}." if defaults[name] else "")
            command.params.append(click.Option([*declared.flags, flag(name), name], help=text, **settings))
        return command

    return add


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(prog)s %(version)s")
def phyloq() -> None:
    """Fast phylogenetic inference for sequences, traits and dates.

    \b
    phyloq fit genes.fasta                    choose a model and infer a tree
    phyloq fit --traits t.csv -t t.nwk -m OU  fit a trait model on a tree
    """


@with_options(FitOptions)
@phyloq.command()
@click.pass_obj
def fit(command: list[str], **keywords: Any) -> int:
    """Fit a model to sequences, traits or dates.

    ALIGNMENT is FASTA, PHYLIP or NEXUS, plain or compressed; - is standard input. Several are fitted
    independently. The same command again resumes an interrupted run, or prints a finished one.
    """
    from phyloq.workflows import fit as workflow
    from phyloq.workflows.logs import logging_to_stderr
    from phyloq.workflows.outputs import to_json

    options = workflow.with_default_prefix(FitOptions.checked(keywords))
    with logging_to_stderr(options.quiet):
        outcome = workflow.fit(options, command)
    if outcome is None:
        return 0
    results = outcome if isinstance(outcome, list) else [outcome]
    if options.print == "json":
        sys.stdout.write(to_json(outcome))
    elif options.print == "tree" and not options.check:
        sys.stdout.writelines(f"{result.tree}\n" for result in results if result.tree)
    else:
        print(outcome.summary())
    if any(result.get("error") or result.get("errors") for result in results):
        return SOME_FAILED
    if all(result.get("converged", True) for result in results) or options.allow_unconverged:
        return 0
    click.echo("Warning: not converged, so treat the results with care.", err=True)
    return UNCONVERGED


@with_options(SimulateOptions)
@phyloq.command()
@click.pass_obj
def simulate(command: list[str], **keywords: Any) -> None:
    """Simulate data on a given or random tree.

    Without --prefix it prints the alignment, or the table for a trait-only model.
    """
    from phyloq.workflows import simulate as workflow
    from phyloq.workflows.logs import logging_to_stderr

    options = SimulateOptions.checked(keywords)
    with logging_to_stderr(options.quiet):
        workflow.simulate(options, command, sys.stdout.buffer)


@phyloq.command()
@click.argument("prefix", type=click.Path(readable=False))
def report(prefix: str) -> None:
    """Draw a run's results as one HTML page, PREFIX.html."""
    from phyloq.report import write_report

    print(write_report(Path(prefix)))


@phyloq.command()
def warmup() -> None:
    """Compile every kernel, before a job array starts."""
    from phyloq.workflows.logs import logging_to_stderr
    from phyloq.workflows.warmup import warm_up

    with logging_to_stderr(quiet=False):
        warm_up()


@phyloq.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's tab-completion script.

    In bash or zsh: eval "$(phyloq completion bash)". In fish: phyloq completion fish | source.
    """
    from click.shell_completion import shell_complete

    shell_complete(phyloq, {}, "phyloq", "_PHYLOQ_COMPLETE", f"{shell}_source")
