"""Discrete traits beside PhyloGrad and phytools. Times are CPU seconds on one thread unless marked.

python -m benchmarks.discrete [gradients] [phytools] [flu] [hiv]
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import expm_frechet
from threadpoolctl import threadpool_limits

import phyloq
from phyloq.io.newick import parse_newick
from phyloq.io.tables import read_table
from phyloq.models.discrete.history import simulate_history
from phyloq.models.discrete.likelihood import Pruning

DATA = Path(os.environ.get("PHYLOQ_DATA", "../shared/data")).resolve()
PHYLOQ = str(Path(sys.executable).with_name("phyloq"))
SIZES = 4, 8, 16, 32, 64, 128, 256
PHYLO_GRAD_SIZES = 4, 16, 64
FRECHET_BRANCHES = 20
FIT_MK = """
suppressMessages(library(phytools))
files <- commandArgs(TRUE)
table <- read.delim(files[2])
cat(fitMk(read.tree(files[1]), setNames(table[[2]], table[[1]]), model = files[3], pi = "equal")$logLik)
"""


def run(*command: Any) -> tuple[str, float, float]:
    """A whole process's output, CPU time and wall time."""
    before, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    output = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout
    return (
        output,
        sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before,
        time.perf_counter() - started,
    )


def fit(folder: Path, *options: Any) -> tuple[dict[str, Any], float, float]:
    prefix = ["--prefix", folder / "fit", "--redo", "--allow-unconverged"]
    output, cpu, wall = run(PHYLOQ, "fit", *options, *prefix, "--seed", 1, "--print", "json")
    return json.loads(output), cpu, wall


def seconds(function: Callable[[], Any]) -> float:
    """The median of at least three calls."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.3:
        started = time.process_time()
        function()
        times.append(time.process_time() - started)
    return float(np.median(times))


def gradients(folder: Path) -> None:
    """One value and gradient, with the eigendecomposition, on 1,500 tips.

    Our Q is not reversible, as PhyloGrad's must be. The Frechet time is scaled up from a few branches.
    """
    os.environ["RAYON_NUM_THREADS"] = "1"
    from phylo_grad import FelsensteinTree

    tree = parse_newick(phyloq.simulate("ER", defaults=True, taxa=1500, seed=1, quiet=True).tree)
    rng, rows = np.random.default_rng(1), []
    print("   K  exact ms  approximate ms  Frechet ms  PhyloGrad ms")
    for size in SIZES:
        matrix, root = rng.exponential(0.2 / tree.lengths.mean() / size, (size, size)), np.ones(size) / size
        matrix -= np.diag(matrix.sum(axis=1))
        tips = np.eye(size)[simulate_history(tree, matrix, root, rng).states[: tree.num_tips]]
        evaluate = partial(Pruning(tree, tips > 0).evaluate, matrix, root, tree.lengths)
        direction, lengths = np.outer(root, tips[0]), rng.choice(tree.lengths, FRECHET_BRANCHES)
        frechet = seconds(lambda: [expm_frechet(t * matrix.T, direction) for t in lengths])  # noqa: B023
        rows.append(
            [seconds(evaluate), seconds(partial(evaluate, False)), frechet * tree.root / len(lengths)]
        )
        line = "{:4d}{:10.3f}{:16.3f}{:12.0f}".format(size, *1e3 * np.array(rows[-1]))
        if size in PHYLO_GRAD_SIZES:
            peer = FelsensteinTree(tree.parent, tree.lengths, tips[None])
            theirs = seconds(
                partial(peer.calculate_gradients, np.abs(matrix)[None] * size, np.sqrt(root)[None])
            )
            line += f"{1e3 * theirs:14.1f}  ({theirs / rows[-1][0]:.0f}x)"
        print(line, flush=True)
    for first in (0, 3):
        slopes = np.polyfit(np.log(SIZES[first:]), np.log(rows[first:]), 1)[0]
        print(
            "Exponents for K >= {}: exact {:.2f}, approximate {:.2f}, Frechet {:.2f}".format(
                SIZES[first], *slopes
            )
        )


def phytools(folder: Path) -> None:
    tree, traits = DATA / "anolis/tree82.nwk", DATA / "anolis/ecomorph82.tsv"
    (folder / "fit.R").write_text(FIT_MK)
    for model in ("ER", "SYM", "ARD"):
        result, ours, _ = fit(folder, "--traits", traits, "-t", tree, "-m", model, "-T", 1)
        output, theirs, _ = run("Rscript", folder / "fit.R", tree, traits, model)
        print(
            f"anolis {model}: {result['log_likelihood']:.4f} in {ours:.2f} s; "
            f"phytools {float(output):.4f} in {theirs:.1f} s ({theirs / ours:.1f}x)"
        )


def sample(folder: Path, name: str, column: str, predictor: Path) -> None:
    spec = {"discrete": {"column": column, "model": "gp", "predictors": {predictor.stem: str(predictor)}}}
    (folder / "gp.json").write_text(json.dumps(spec))
    inputs = "--traits", DATA / name / "traits.tsv", "-t", DATA / name / "tree.nwk"
    result, cpu, wall = fit(folder, *inputs, "-m", folder / "gp.json", "-T", 2)
    print(
        f"{name} gp, {len(result['discrete']['states'])} states, 2 cores: {wall:.1f} s wall, {cpu:.1f} s CPU; "
        "least ESS {least_ess:.0f}, largest R-hat {largest_r_hat:.3f}, {gradients} gradients, "
        "{divergences} divergences".format_map(result["mcmc"])
    )


def flu(folder: Path) -> None:
    sample(folder, "flu", "location", DATA / "flu/origin_density.csv")


def hiv(folder: Path) -> None:
    """The predictor is the log ratio of the numbers of samples at the destination and the origin."""
    counts = Counter(filter(None, read_table(DATA / "hiv/traits.tsv").cells("Country")))
    logs = np.log(list(counts.values()))
    rows = [["", *counts], *([state, *map(str, logs - log)] for state, log in zip(counts, logs, strict=True))]
    (folder / "sample_ratio.tsv").write_text("\n".join(map("\t".join, rows)))
    sample(folder, "hiv", "Country", folder / "sample_ratio.tsv")


def main() -> None:
    parts = {part.__name__: part for part in (gradients, phytools, flu, hiv)}
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        for name in sys.argv[1:] or parts:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
