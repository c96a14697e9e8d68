"""`phyloq warmup`: small runs of every kind, which leave every kernel in the cache."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from phyloq.core.errors import InputError
from phyloq.core.options import FitOptions, SimulateOptions
from phyloq.kernels.jit import cache_folder
from phyloq.workflows.fit import fit
from phyloq.workflows.logs import log, own_log
from phyloq.workflows.simulate import simulate

Keywords = dict[str, Any]

COMMON = {"seed": 1, "threads": 1, "quiet": True}
MCMC = {"method": "mcmc", "chains": 2, "draws": 5}
DISCRETE = {"column": "place", "states": ["A", "B", "C"]}
BINARY = {"column": "place", "states": ["A", "B"]}
CONTINUOUS = {"columns": ["x", "y"], "model": "OU"}
CLOCK = {"dates": "date"}
# Sequence kernels are specialised on the number of states, and on whether there are several rate classes.
ALPHABETS = {"DNA": ("GTR", "DNA"), "protein": ("LG", "protein"), "binary characters": ("MK", "01")}


def warm_up() -> None:
    if not os.access(cache_folder(), os.W_OK):
        raise InputError(f"Cannot write to the kernel cache, {cache_folder()}. Set PHYLOQ_CACHE to a folder.")
    with TemporaryDirectory(prefix="phyloq-") as folder:
        for number, (name, truth, requests) in enumerate(_exercises(Path(folder))):
            started, prefix = time.monotonic(), f"{folder}/{number}"
            with own_log():
                drawn: Keywords = {"sites": 60 if "sequence" in truth else None, "prefix": prefix}
                drawn |= {"taxa": 8, "sampling_span": 0.3, "defaults": True, "history": True}
                simulate(SimulateOptions.checked(COMMON | drawn | {"model": truth}))
                for request in requests:
                    fit(FitOptions.checked(COMMON | _inputs(prefix, request["model"]) | request))
            log.info("Ready for %s (%.1f s)", name, time.monotonic() - started)
    log.info("The kernels are in %s.", cache_folder())


def _inputs(prefix: str, model: Keywords) -> Keywords:
    return {
        "alignment": f"{prefix}.fasta" if "sequence" in model else None,
        "traits": f"{prefix}.traits.tsv" if model.keys() - {"sequence", "tree"} else None,
        "tree": f"{prefix}.true.nwk",
    }


def _exercises(folder: Path) -> Iterator[tuple[str, Keywords, list[Keywords]]]:
    """A name, a model to simulate from, and the fits to make of its data."""
    for name, (family, states) in ALPHABETS.items():
        models = [{"sequence": {"model": family + rates, "states": states}} for rates in ("", "+I+G4")]
        asked: list[Keywords] = [{"tree": None, "bootstrap": 10, "alrt": 10, "ancestral": True}]
        asked += [MCMC | {"tree": None}]
        plain: list[Keywords] = [{"intervals": "profile"}, MCMC] if name == "DNA" else []
        automatic = {"model": {"sequence": {"states": states}}, "tree": None}
        requests = [automatic, *(each | {"model": model} for model in models for each in asked)]
        yield name, models[1], requests + [each | {"model": models[0]} for each in plain]

    (folder / "sizes.csv").write_text("state,size\nA,1\nB,2\nC,4\n")
    predictors = {"size": {"file": str(folder / "sizes.csv"), "as": "origin"}}
    mapped = {"ancestral": True, "maps": 1}
    yield (
        "discrete traits",
        {"discrete": DISCRETE | {"rate": 10}},
        [
            {"model": {"discrete": DISCRETE | {"model": "ARD"}}} | mapped,
            {"model": {"discrete": DISCRETE | {"model": "ARD", "rate": 10_000}}} | mapped,
            {"model": {"discrete": DISCRETE | {"model": "gp", "predictors": predictors}}} | MCMC,
            {"model": {"discrete": DISCRETE | {"model": "ARD", "gradient": "approximate"}}} | MCMC,
        ],
    )
    forms = [CONTINUOUS | {"drift_form": form} for form in ("general", "orthogonal")]
    yield (
        "continuous traits",
        {"continuous": CONTINUOUS},
        [{"model": {"continuous": form}, "ancestral": True} | how for form in forms for how in ({}, MCMC)],
    )
    sequence = {"sequence": {"model": "HKY+G4"}}
    priors = [{"tree": {"prior": {"model": law}}} for law in ("coalescent", "exponential", "birth-death")]
    clocks = [sequence | {"clock": CLOCK | {"model": kind}} for kind in ("strict", "relaxed")]
    yield (
        "clocks",
        sequence | {"clock": CLOCK | {"rate": 0.5}},
        [{"model": model, "intervals": "laplace"} for model in clocks]
        + [{"model": clocks[index % 2] | prior} | MCMC for index, prior in enumerate(priors)],
    )
    for name, family in (("DNA", "HKY"), ("protein", "LG")):
        genes = [{"sequence": {"model": family + rates}, "discrete": BINARY} for rates in ("", "+G4")]
        linked = [gene | {"qt": {"algorithm": form}} for gene in genes for form in (1, 2, "product")]
        asked = [{"model": model} for model in linked]
        asked += [{"model": model} | MCMC for model in linked[:2] if name == "DNA"]
        yield f"QT on {name}", genes[1] | {"qt": {"algorithm": 2}}, asked
