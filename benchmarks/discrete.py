"""Discrete traits beside PhyloGrad and phytools."""

from collections import Counter
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.linalg import expm_frechet

import phyloq
from benchmarks.harness import DATA, best_time, fit, header, measure, part, row, write_spec
from phyloq.io.newick import parse_newick
from phyloq.io.tables import read_table
from phyloq.models.discrete.history import simulate_history
from phyloq.models.discrete.likelihood import Pruning

SIZES = 4, 8, 16, 32, 64, 128, 256
PHYLO_GRAD_SIZES = 4, 16, 64
FRECHET_BRANCHES = 20
FIT_MK = """
suppressMessages(library(phytools))
files <- commandArgs(TRUE)
table <- read.delim(files[2])
cat(fitMk(read.tree(files[1]), setNames(table[[2]], table[[1]]), model = files[3], pi = "equal")$logLik)
"""


@part()
def gradients() -> None:
    """One value and gradient, with the eigendecomposition, on 1,500 tips.

    Our Q is not reversible, as PhyloGrad's must be. The Frechet time is scaled up from a few branches.
    """
    has_peer = find_spec("phylo_grad") is not None
    tree = parse_newick(phyloq.simulate("ER", defaults=True, taxa=1500, seed=1, quiet=True).tree)
    rng, rows = np.random.default_rng(1), []
    header("States", "Exact, ms", "Approximate, ms", "Frechet, ms", "PhyloGrad, ms", "Ratio")
    for size in SIZES:
        matrix, root = rng.exponential(0.2 / tree.lengths.mean() / size, (size, size)), np.ones(size) / size
        matrix -= np.diag(matrix.sum(axis=1))
        tips = np.eye(size)[simulate_history(tree, matrix, root, rng).states[: tree.num_tips]]
        evaluate = partial(Pruning(tree, tips > 0).evaluate, matrix, root, tree.lengths)
        direction, lengths = np.outer(root, tips[0]), rng.choice(tree.lengths, FRECHET_BRANCHES)
        frechet = np.mean([best_time(partial(expm_frechet, t * matrix.T, direction), 2) for t in lengths])
        rows.append(
            1e3 * np.array([best_time(evaluate), best_time(partial(evaluate, False)), frechet * tree.root])
        )
        comparison = "", ""
        if has_peer and size in PHYLO_GRAD_SIZES:
            peer = import_module("phylo_grad").FelsensteinTree(tree.parent, tree.lengths, tips[None])
            arguments = np.abs(matrix)[None] * size, np.sqrt(root)[None]
            theirs = 1e3 * best_time(partial(peer.calculate_gradients, *arguments), 5)
            comparison = theirs, theirs / rows[-1][0]
        row(size, *rows[-1], *comparison)
    for first in (0, 3):
        row(
            f"Exponent from {SIZES[first]}",
            *np.polyfit(np.log(SIZES[first:]), np.log(rows[first:]), 1)[0],
            "",
            "",
        )


@part(DATA, "Rscript")
def phytools() -> None:
    tree, traits = DATA / "anolis/tree82.nwk", DATA / "anolis/ecomorph82.tsv"
    Path("fit.R").write_text(FIT_MK)
    header("Anolis ecomorphs", "lnL", "CPU s", "phytools lnL", "CPU s", "Ratio")
    for model in ("ER", "SYM", "ARD"):
        ours = fit("--traits", traits, "-t", tree, "-m", model, repeats=2)
        theirs = measure("Rscript", "fit.R", tree, traits, model)
        heights = f"{ours.result['log_likelihood']:.4f}", f"{float(theirs.output):.4f}"
        row(model, heights[0], ours.cpu, heights[1], theirs.cpu, theirs.cpu / ours.cpu)


def sample(name: str, column: str, predictor: Path) -> None:
    spec = {"discrete": {"column": column, "model": "gp", "predictors": {predictor.stem: str(predictor)}}}
    ours = fit(
        "--traits",
        DATA / name / "traits.tsv",
        "-t",
        DATA / name / "tree.nwk",
        "-m",
        write_spec(spec),
        threads=2,
    )
    mcmc, num_states = ours.result["mcmc"], len(ours.result["discrete"]["states"])
    header("GP, two cores", "States", "Wall s", "CPU s", "Least ESS", "Largest R-hat", "Gradients")
    row(
        name,
        num_states,
        ours.wall,
        ours.cpu,
        mcmc["least_ess"],
        f"{mcmc['largest_r_hat']:.4f}",
        mcmc["gradients"],
    )


@part(DATA)
def flu() -> None:
    sample("flu", "location", DATA / "flu/origin_density.csv")


@part(DATA)
def hiv() -> None:
    """The predictor is the log ratio of the numbers of samples at the destination and the origin."""
    counts = Counter(filter(None, read_table(DATA / "hiv/traits.tsv").cells("Country")))
    logs = np.log(list(counts.values()))
    rows = [[state, *map(str, logs - log)] for state, log in zip(counts, logs, strict=True)]
    Path("sample_ratio.tsv").write_text("\n".join(map("\t".join, [["", *counts], *rows])))
    sample("hiv", "Country", Path("sample_ratio.tsv"))
