"""Every feature through the command and through Python, on small, usual and ten-times simulated inputs."""

import json
import sys
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.harness import (
    PHYLOQ,
    Measured,
    header,
    measure,
    part,
    row,
    write_spec,
)

Options = dict[str, Any]

DNA = {"sequence": {"model": "GTR{1,3,0.8,1.2,4}+F{0.3,0.2,0.2,0.3}+G4{0.6}"}}
PROTEIN = {"sequence": {"model": "LG+G4{0.8}"}}
HKY = {"sequence": {"model": "HKY"}}
STATES = {"discrete": {"column": "place", "model": "ER", "states": list("abcde"), "rate": 3}}
PAIR = {"column": ["x", "y"], "model": "ER"}
TWO_TRAITS = {"discrete": PAIR | {"states": {"x": ["a", "b"], "y": ["c", "d"]}, "rate": 3}}
DRIFT = [[-4, 1, 0], [-2, -6, 1], [0, 2, -3]]
DIFFUSION = [[1, 0.3, 0], [0.3, 2, 0.2], [0, 0.2, 1]]
OU = {"continuous": {"columns": list("xyz"), "model": "OU"}}
TRUE_OU = {"continuous": OU["continuous"] | {"drift": DRIFT, "optimum": [1, 2, 3], "diffusion": DIFFUSION}}
STRICT, RELAXED = (HKY | {"clock": {"model": name, "dates": "date"}} for name in ("strict", "relaxed"))
PLACES = {"discrete": {"column": "place", "model": "ER"}}
OUTBREAK = {
    "sequence": {"model": "HKY{4}+FQ"},
    "clock": {"model": "relaxed", "dates": "date", "rate": 0.003, "dispersion": 0.0003},
    "discrete": STATES["discrete"] | {"rate": 0.2},
    "tree": {"prior": {"model": "exponential", "population_size": 30, "growth_rate": 0.3}},
}
BURSTS = {
    "sequence": {"model": "HKY{4}+FQ"},
    "discrete": {"column": "place", "states": ["a", "b"]},
    "qt": {"algorithm": 2, "mu": 0.003, "lambda": 0.02, "nu": 0.03, "p": 0.05},
}
QT = HKY | {"discrete": BURSTS["discrete"], "qt": {"algorithm": 2}}
UNITS = {"replicates": "genes", "taxa": "tips", "sites": "sites"}
SHORT_CHAIN = {"method": "mcmc", "chains": 1, "draws": 200}

API_CALLS = """
import json, sys, time
import phyloq
calls = json.loads(sys.argv[2])
for index, options in enumerate([calls[0], *calls]):
    started = time.process_time()
    getattr(phyloq, sys.argv[1])(**options)
    if index:
        print(time.process_time() - started)
"""


@dataclass(frozen=True)
class Feature:
    name: str
    truth: Options
    usual: Options
    """Options of `simulate`. The small input has a tenth of the first, and the large one ten times it."""
    options: Options = field(default_factory=dict)
    """Of `fit`. With none, `simulate` is what is timed."""
    report: bool = False
    """Whether to time the report on the fit instead."""

    def sizes(self) -> list[Options]:
        key, usual = next(iter(self.usual.items()))
        small = max(usual // 10, 12 if key == "taxa" else 1)
        return [self.usual | {key: size} for size in (small, usual, 10 * usual)]


def taxa(count: int, sites: int | None = None, **others: object) -> Options:
    return {"taxa": count} | ({"sites": sites} if sites else {}) | others


GTR = {"model": "GTR+G4"}
SEARCH = GTR | {"tree": None}
DATED = {"sampling_span": 8}
FEATURES = [
    Feature("simulate DNA", DNA, taxa(1000, 2000)),
    Feature("simulate states with history", STATES, taxa(5000, history=True)),
    Feature("simulate OU", TRUE_OU, taxa(5000)),
    Feature("simulate an outbreak", OUTBREAK, taxa(1000, 2000, **DATED)),
    Feature("simulate QT", BURSTS, taxa(300, 1000, height=40)),
    Feature("DNA, by taxa", DNA, taxa(300, 2000), GTR),
    Feature("DNA, by sites", DNA, {"sites": 10_000, "taxa": 50}, GTR),
    Feature("protein", PROTEIN, taxa(100, 400), {"model": "LG+G4"}),
    Feature("partitions", DNA, {"replicates": 10, "taxa": 30, "sites": 500}, GTR | {"concatenate": True}),
    Feature("batch", DNA, {"replicates": 10, "taxa": 30, "sites": 500}, GTR),
    Feature("model choice", DNA, taxa(100, 1000), {"model": "auto"}),
    Feature("ancestral sequences", DNA, taxa(100, 1000), GTR | {"ancestral": True}),
    Feature("Laplace intervals", DNA, taxa(100, 1000), GTR | {"intervals": "laplace"}),
    Feature("profile intervals", DNA, taxa(100, 1000), GTR | {"intervals": "profile"}),
    Feature("search", DNA, taxa(60, 1000), SEARCH),
    Feature("fast search", DNA, taxa(200, 1000), SEARCH | {"fast": True}),
    Feature(
        "fast search, -B, --alrt",
        DNA,
        taxa(100, 1000),
        SEARCH | {"fast": True, "bootstrap": 1000, "alrt": 1000},
    ),
    Feature(
        "fast search, 10 standard bootstraps",
        DNA,
        taxa(40, 1000),
        SEARCH | {"fast": True, "standard_bootstrap": 10},
    ),
    Feature("sequence MCMC", DNA, taxa(40, 1000), GTR | SHORT_CHAIN),
    Feature("topology MCMC", DNA, taxa(15, 500), {"model": "HKY", "tree": None} | SHORT_CHAIN),
    Feature(
        "marginal likelihood",
        DNA,
        {"sites": 500, "taxa": 8},
        {"model": "HKY", "marginal_likelihood": True} | SHORT_CHAIN,
    ),
    Feature("ARD", STATES, taxa(1000), {"model": "ARD", "columns": "place"}),
    Feature(
        "ARD, Laplace intervals",
        STATES,
        taxa(1000),
        {"model": "ARD", "columns": "place", "intervals": "laplace"},
    ),
    Feature(
        "ancestral states, 10 maps", STATES, taxa(1000), {"model": PLACES, "ancestral": True, "maps": 10}
    ),
    Feature("a pair of traits", TWO_TRAITS, taxa(1000), {"model": {"discrete": PAIR}}),
    Feature("ARD MCMC", STATES, taxa(300), {"model": "ARD", "columns": "place"} | SHORT_CHAIN),
    Feature(
        "BM, ancestral values", TRUE_OU, taxa(1000), {"model": "BM", "columns": "x,y,z", "ancestral": True}
    ),
    Feature("OU", TRUE_OU, taxa(300), {"model": OU}),
    Feature("OU MCMC", TRUE_OU, taxa(100), {"model": OU} | SHORT_CHAIN),
    Feature("strict clock", OUTBREAK, taxa(300, 2000, **DATED), {"model": STRICT}),
    Feature("relaxed clock", OUTBREAK, taxa(300, 2000, **DATED), {"model": RELAXED}),
    Feature(
        "clock and states", OUTBREAK, taxa(300, 2000, **DATED), {"model": STRICT | PLACES, "ancestral": True}
    ),
    Feature("clock MCMC", OUTBREAK, taxa(30, 2000, **DATED), {"model": RELAXED} | SHORT_CHAIN),
    Feature("QT", BURSTS, taxa(50, 600, height=40), {"model": QT}),
    Feature(
        "QT scan",
        BURSTS,
        taxa(50, 600, height=40),
        {"model": QT | {"qt": {"algorithm": "product"}}},
    ),
    Feature(
        "QT MCMC",
        BURSTS,
        taxa(20, 300, height=40),
        {"model": QT} | SHORT_CHAIN,
    ),
    Feature("report", STATES, taxa(1000), {"model": PLACES, "ancestral": True}, report=True),
]


def command(verb: str, options: Options) -> Measured:
    """The command that does what the Python function does with these keywords."""
    words = list(options.get("alignment", ()))
    for key, value in options.items():
        if isinstance(value, dict):
            value = write_spec(value)
        if key != "alignment":
            words += ["--" + key.replace("_", "-")] + [value] * (value is not True)
    return measure(PHYLOQ, verb, *words)


def inputs(size: Options, truth: Options, prefix: str) -> Options:
    """Simulate, and return the options of `fit` that name the files."""
    options = {"model": truth, "defaults": True, "seed": 7, "prefix": prefix}
    if "replicates" in size:  # They share one tree.
        command("simulate", options | {"taxa": size["taxa"], "prefix": f"{prefix}-tree"})
        tree = f"{prefix}-tree.true.nwk"
        command(
            "simulate", options | {"tree": tree, "sites": size["sites"], "replicates": size["replicates"]}
        )
        return {"alignment": sorted(map(str, Path().glob(f"{prefix}.*fasta"))), "tree": tree}
    command("simulate", options | size)
    alignment = {"alignment": [f"{prefix}.fasta"]} if "sequence" in truth else {}
    traits = {"traits": f"{prefix}.traits.tsv"} if truth.keys() != {"sequence"} else {}
    return alignment | traits | {"tree": f"{prefix}.true.nwk"}


def time_feature(feature: Feature) -> tuple[list[Measured], list[float]]:
    """Whole commands, and the seconds of each Python call after a first one."""
    verb, calls = "fit" if feature.options else "simulate", []
    for index, size in enumerate(feature.sizes()):
        if feature.options:
            options = inputs(size, feature.truth, f"data{index}") | feature.options
        else:
            options = {"model": feature.truth} | size
        calls.append(
            {key: value for key, value in options.items() if value is not None} | {"seed": 1, "threads": 1}
        )
    # Python goes first, so that any compiling falls in its untimed call.
    printed = (
        "" if feature.report else measure(sys.executable, "-c", API_CALLS, verb, json.dumps(calls)).output
    )
    commands = [command(verb, call | {"prefix": f"out{index}"}) for index, call in enumerate(calls)]
    if feature.report:
        commands = [measure(PHYLOQ, "report", f"out{index}") for index in range(len(calls))]
    return commands, [float(line) for line in printed.split()]


@part()
def features() -> None:
    sizes = "small", "usual", "10x"
    columns = [f"{way}, {size}" for way in ("Command", "Python") for size in sizes]
    header("Feature", "Usual input", *columns, "MB at 10x")
    for feature in FEATURES:
        with TemporaryDirectory() as folder, chdir(folder):
            commands, calls = time_feature(feature)
        size = " x ".join(f"{number:,} {UNITS[key]}" for key, number in feature.usual.items() if key in UNITS)
        row(feature.name, size, *(run.cpu for run in commands), *calls or [""] * 3, commands[-1].megabytes)
