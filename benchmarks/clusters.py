"""A batch beside a loop over IQ-TREE, a very deep tree, and kernels compiled for other processors."""

import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.engine import IQTREE, TRUE_MODEL
from benchmarks.harness import (
    best_time,
    fit,
    header,
    measure,
    part,
    row,
    simulate,
    write_spec,
)

TARGETS = {
    "this processor": {},
    "AVX2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
    "generic": {"NUMBA_CPU_NAME": "generic"},
}
KERNELS = {
    "DNA": {"sequence": {"model": "GTR+G4"}},
    "protein": {"sequence": {"model": "LG+G4"}},
    "20 states": {"discrete": {"column": "x", "model": "ARD", "states": list("ABCDEFGHIJKLMNOPQRST")}},
    "OU on 6 traits": {"continuous": {"columns": list("abcdef"), "model": "OU"}},
}


@part("iqtree2")
def batch(num_alignments: int = 200, num_compared: int = 20, model: str = "GTR+F+G4") -> None:
    """IQ-TREE searches the first few alignments, and rescores our trees for them."""
    size = "--taxa", 30, "--sites", 1000, "--height", 0.5, "--replicates", num_alignments
    simulate(TRUE_MODEL, "gene", *size)
    genes = [f"gene.{number}" for number in range(1, num_alignments + 1)]
    ours = fit(*(f"{gene}.fasta" for gene in genes), "-m", model)
    seconds, gains = [], []
    for gene in genes[:num_compared]:
        data = "-s", f"{gene}.fasta", "-m"
        peer = measure(*IQTREE, *data, model)
        rescored = measure(*IQTREE, *data, model, "-te", f"ours/{gene}.nwk")
        seconds.append(peer.cpu)
        gains.append(rescored.number("BEST SCORE FOUND :") - peer.number("BEST SCORE FOUND :"))
    header(f"30 taxa x 1,000 sites, {model}", "Alignments", "CPU s each", "Ratio to phyloq", "Peak MB")
    each = ours.cpu / num_alignments
    row("phyloq, one command", num_alignments, each, 1.0, ours.megabytes)
    row("IQ-TREE, a loop", len(seconds), np.mean(seconds), np.mean(seconds) / each, peer.megabytes)
    print(f"\nOur log-likelihood less IQ-TREE's: from {min(gains):.3f} to {max(gains):.3f}.")


@part()
def ladder(num_tips: int = 100_000) -> None:
    lengths = np.random.default_rng(1).exponential(0.1, (num_tips, 2))
    rungs = "".join(f",t{tip}:{own:.5f}):{above:.5f}" for tip, (own, above) in enumerate(lengths[1:], 1))
    Path("ladder.nwk").write_text("(" * (num_tips - 1) + f"t0:0.1{rungs};\n")
    simulate("ER", "ladder", "--states", "A,B,C,D", "--defaults", "-t", "ladder.nwk")
    header(f"A ladder of {num_tips:,} tips, 4 states", "Wall s", "CPU s", "Peak MB")
    for request in ("ER", "ER --ancestral", "ARD"):
        run = fit("--traits", "ladder.traits.tsv", "-t", "ladder.nwk", "-m", *request.split())
        row(request, run.wall, run.cpu, run.megabytes)


def _data(name: str) -> dict[str, str]:
    kind, suffix = ("alignment", "fasta") if "sequence" in KERNELS[name] else ("traits", "traits.tsv")
    return {kind: f"{name}.{suffix}", "tree": f"{name}.true.nwk"}


def time_gradients() -> None:
    """Print each model's log-likelihood and the seconds for its gradient, for this process's target."""
    import phyloq

    results = {}
    for name, model in KERNELS.items():
        objective = phyloq.objective(model=model, **_data(name))
        x = objective.start + 0.1 * np.sin(np.arange(len(objective.start)))
        results[name] = objective.value(x), best_time(lambda: objective.value_and_gradient(x))  # noqa: B023
    print(json.dumps(results))


@part()
def targets() -> None:
    for name, model in KERNELS.items():
        simulate(write_spec(model), name, "--defaults", "--taxa", 500)
    script = "from benchmarks.clusters import time_gradients; time_gradients()"
    importable = {"PYTHONPATH": str(Path(__file__).parents[1])}
    runs = {
        target: measure(sys.executable, "-c", script, environment=importable | variables).result
        for target, variables in TARGETS.items()
    }
    header(
        "One gradient on 500 tips", *(f"ms, {target}" for target in runs), "Relative spread of likelihoods"
    )
    for name in KERNELS:
        values, seconds = np.array([run[name] for run in runs.values()]).T
        row(name, *(1000 * seconds), np.ptp(values) / abs(values[0]))
