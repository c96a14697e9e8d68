"""Every option of `fit` and `simulate`, declared once for the command line, the Python API and the manual."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

from phyloq.core.errors import InputError
from phyloq.core.spelling import did_you_mean


class Option(NamedTuple):
    kind: Any
    """bool, int, float, str, "path", "paths", "names" (separated by commas), or a tuple of choices."""
    help: str
    flags: tuple[str, ...]
    """Spellings besides the field's own name."""
    metavar: str | None
    least: float
    affects: str
    """A change to "fit" makes another run. One to "outputs" or "limits" continues an earlier run."""


def option(
    kind: Any,
    help: str,
    *flags: str,
    default: Any = None,
    metavar: str | None = None,
    least: float = 0,
    affects: str = "fit",
) -> Any:
    default = False if kind is bool else () if kind in ("paths", "names") else default
    return field(default=default, metadata={"option": Option(kind, help, flags, metavar, least, affects)})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `fit` and `simulate` share."""

    seed: int | None = option(int, "Random seed. Default: a fresh one, which is recorded.", affects="nothing")
    threads: int | None = option(
        int, "Cores to use. Default: as many as the job was allotted.", "-T", least=1, affects="nothing"
    )
    mpi: bool = option(bool, "Spread the work over MPI ranks.", affects="nothing")
    redo: bool = option(bool, "Start again, moving the old files to PREFIX.old/.", affects="nothing")
    quiet: bool = option(bool, "Print no log or progress, only warnings and errors.", affects="nothing")

    @classmethod
    def declared(cls) -> dict[str, Option]:
        """The command's own options, then the shared ones."""
        shared = len(fields(Options))
        return {item.name: item.metadata["option"] for item in fields(cls)[shared:] + fields(cls)[:shared]}

    @classmethod
    def checked(cls, keywords: Mapping[str, Any]) -> Self:
        declared = cls.declared()
        for name in keywords.keys() - declared.keys():
            raise InputError(f"There is no option {name!r}. {did_you_mean(name, declared)}")
        given = {name: value for name, value in keywords.items() if value is not None}
        return cls(**{name: _convert(name, declared[name], value) for name, value in given.items()})

    def command(self, name: str) -> list[str]:
        """The command line that has these options."""
        words = ["phyloq", name]
        for key, declared in self.declared().items():
            value = getattr(self, key)
            if value == getattr(type(self), key):
                continue
            if key == "alignment":
                words += value
            elif declared.kind == "paths":
                words += [word for path in value for word in (flag(key), path)]
            elif declared.kind is bool:
                words.append(flag(key))
            else:
                words += [flag(key), ",".join(value) if declared.kind == "names" else str(value)]
        return words


def _convert(name: str, declared: Option, value: Any) -> Any:
    kind = declared.kind
    if kind == "path" and isinstance(value, str) and not value:
        raise InputError(f"{flag(name)} is empty. Give it a value, or leave it out.")
    try:
        if kind == "paths":
            return tuple(map(os.fspath, [value] if isinstance(value, str | os.PathLike) else value))
        if kind == "names":
            names = value.split(",") if isinstance(value, str) else value
            return tuple(str(each).strip() for each in names if str(each).strip())
        if kind == "path":
            return value if name == "model" and isinstance(value, Mapping) else os.fspath(value)
        if kind is str:
            return str(value)
        if isinstance(kind, tuple):
            return kind[kind.index(value)]
        if kind(value) == value and declared.least <= value < 2**63:
            return kind(value)
    except (TypeError, ValueError, OverflowError):
        pass
    if kind in (int, float):
        wanted = f"{'a whole number' if kind is int else 'a number'} of at least {declared.least:g}"
    elif kind is bool:
        wanted = "True or False"
    else:
        wanted = "one of " + ", ".join(kind) if isinstance(kind, tuple) else f"given as {kind}"
    raise InputError(f"{flag(name)} must be {wanted}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class FitOptions(Options):
    alignment: tuple[str, ...] = option("paths", "FASTA, PHYLIP or NEXUS files; - is standard input.")
    concatenate: bool = option(bool, "Fit several alignments as partitions of one.")
    partitions: str | None = option(
        "path", "A NEXUS or RAxML file that divides the alignment into partitions.", "-p", metavar="FILE"
    )
    traits: tuple[str, ...] = option(
        "paths", "A table with tip names in its first column. Repeat it to join tables.", metavar="TABLE"
    )
    columns: tuple[str, ...] = option(
        "names", "The columns to model when -m is a string. Discrete ones are fitted separately."
    )
    tree: str | None = option(
        "path", "Newick or NEXUS. Its topology is kept. Without it a tree is inferred.", "-t", metavar="TREE"
    )
    model: str | Mapping[str, Any] | None = option(
        "path",
        "A model string (GTR+F+G4, ARD, OU) or a YAML spec. Default for sequences: auto, chosen by BIC.",
        "-m",
        metavar="MODEL",
    )
    free: bool = option(bool, "Treat the spec's fixed values as starts.")
    fix_lengths: bool = option(bool, "Keep the branch lengths. Implied by trait-only and qt models.")
    search: bool = option(bool, "Use -t only as the start of a tree search.")
    fast: bool = option(bool, "Search less than the default.")
    thorough: bool = option(bool, "Search more than the default.")
    root: str | None = option(
        ("keep", "best", "midpoint"), "Where to root the tree. Default: best for a clock, otherwise keep."
    )
    outgroup: tuple[str, ...] = option("names", "Root on whichever of these tips are present.")
    prune: bool = option(bool, "Drop tips that some input lacks.")
    method: str | None = option(("ml", "mcmc"), "Default: ml, or mcmc for a model that has no ML form.")
    chains: int | None = option(int, "Number of MCMC chains. Default: 4.", least=1)
    target_ess: float | None = option(
        float, "Effective sample size at which MCMC may stop. Default: 400.", least=1, affects="limits"
    )
    draws: int | None = option(int, "Kept draws for each chain.", least=1, affects="limits")
    max_time: str | None = option(
        str,
        "Time limit for MCMC in this invocation, such as 90m or 2d. Default: 12h.",
        metavar="TIME",
        affects="limits",
    )
    intervals: str | None = option(("laplace", "profile"), "95% intervals for an ML fit.", affects="outputs")
    bootstrap: int = option(int, "Fast bootstrap replicates.", "-B", default=0, affects="outputs")
    alrt: int = option(int, "SH-aLRT replicates.", default=0, affects="outputs")
    standard_bootstrap: int = option(
        int, "Bootstrap replicates that each get a search of their own.", default=0, affects="outputs"
    )
    bootstrap_trees: bool = option(bool, "Write each bootstrap replicate's tree.", affects="outputs")
    ancestral: bool = option(bool, "Write ancestral values with their uncertainty.", affects="outputs")
    maps: int = option(int, "Stochastic maps of a discrete trait to write.", default=0, affects="outputs")
    marginal_likelihood: bool = option(
        bool, "Estimate the marginal likelihood by stepping stones.", affects="outputs"
    )
    prefix: str | None = option(
        "path",
        "Start of each output file's name, or a folder if it ends in / or there are several fits. "
        "Default: the first input's stem plus .phyloq.",
        metavar="PREFIX",
        affects="nothing",
    )
    print: str = option(
        ("summary", "json", "tree"), "What goes to standard output.", default="summary", affects="nothing"
    )
    check: bool = option(bool, "Only validate the inputs and estimate memory.", affects="nothing")
    allow_unconverged: bool = option(bool, "Exit with 0 even if the fit did not converge.", affects="nothing")


@dataclass(frozen=True, kw_only=True)
class SimulateOptions(Options):
    model: str | Mapping[str, Any] | None = option(
        "path", "A model string or a YAML spec, with its values.", "-m", metavar="MODEL"
    )
    defaults: bool = option(bool, "Use default values for the parameters that the model leaves out.")
    tree: str | None = option("path", "The tree to simulate on, in Newick or NEXUS.", "-t", metavar="TREE")
    taxa: int | None = option(int, "Draw a random tree with this many tips.", least=2)
    tree_model: str = option(("birth-death", "coalescent"), "The random tree's law.", default="birth-death")
    birth_rate: float = option(float, "Splits per lineage and unit of time.", default=10.0, least=1e-12)
    death_rate: float = option(float, "Extinctions per lineage and unit of time.", default=0.0)
    population_size: float = option(
        float, "The coalescent's mean time for two lineages to meet.", default=0.2, least=1e-12
    )
    sampling_span: float = option(float, "Date the tips evenly at random over this much time.", default=0.0)
    height: float | None = option(float, "Rescale the random tree to this height.", least=1e-12)
    sites: int | None = option(int, "Length of the alignment. Default: 1000.", least=1)
    columns: tuple[str, ...] = option("names", "The traits' names when -m is a string.")
    states: tuple[str, ...] = option("names", "A discrete trait's states when -m is a string.")
    replicates: int | None = option(
        int, "Write this many data sets, as PREFIX.1.*, PREFIX.2.*, ...", least=1, affects="outputs"
    )
    history: bool = option(
        bool, "Write the true node states and jumps to PREFIX.true.nex.", affects="outputs"
    )
    prefix: str | None = option(
        "path", "Start of each output file's name. Without it the data are printed.", metavar="PREFIX"
    )
