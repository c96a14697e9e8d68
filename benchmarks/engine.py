"""Fits on a given topology beside IQ-TREE and RAxML-NG, one gradient beside PhyloGrad, and scaling."""

import importlib.util
import shutil
from pathlib import Path

from benchmarks.harness import (
    DATA,
    PHYLOQ,
    best_time,
    fit,
    header,
    measure,
    part,
    row,
    simulate,
)

SETS = ("ds1", "dna_59", "dna_354", "dna_500", "dna_1288", "aa_140")
IQTREE = "iqtree2", "-T", 1, "-seed", 1, "--prefix", "iqtree", "-redo"
RAXML = "raxml-ng", "--threads", 1, "--seed", 1, "--prefix", "raxml", "--redo", "--force"
TRUE_MODEL = "GTR{1,3,0.8,1.2,4}+F{0.3,0.2,0.24,0.26}+G4{0.5}"


def model_for(name: str) -> str:
    return "LG+G4" if name.startswith("aa") else "GTR+F+G4"


@part(DATA)
def given_topology() -> None:
    header("Data", "Program", "Log-likelihood", "CPU s", "Ratio to phyloq", "Peak MB")
    for name in SETS:
        alignment, tree, model = DATA / name / "alignment.fasta", DATA / name / "tree.nwk", model_for(name)
        ours = fit(alignment, "-t", tree, "-m", model, repeats=3)
        runs = {"phyloq": (ours, ours.result["log_likelihood"])}
        if shutil.which("iqtree2"):
            peer = measure(*IQTREE, "-s", alignment, "-te", tree, "-m", model)
            runs["IQ-TREE"] = peer, peer.number("BEST SCORE FOUND :")
        if shutil.which("raxml-ng"):
            peer = measure(*RAXML, "--evaluate", "--msa", alignment, "--tree", tree, "--model", model)
            runs["RAxML-NG"] = peer, peer.number("Final LogLikelihood:")
        for program, (run, score) in runs.items():
            row(name, program, f"{score:.3f}", run.cpu, run.cpu / ours.cpu, run.megabytes)


@part(DATA)
def start_up() -> None:
    header("Start-up", "Wall s", "CPU s")
    brown = DATA / "brown" / "alignment.fasta", "-t", DATA / "brown" / "tree.nwk", "-m", "GTR+G4"
    runs = {
        "--help": measure(PHYLOQ, "--help", repeats=5),
        "brown, GTR+G4": fit(*brown, repeats=5),
        "the same with no kernels cached": measure(
            PHYLOQ, "fit", *brown, environment={"PHYLOQ_CACHE": "cache"}
        ),
    }
    for name, run in runs.items():
        row(name, run.wall, run.cpu)


@part()
def long_alignment() -> None:
    header("1,000 taxa x 100,000 sites", "Wall s", "CPU s", "Peak MB")
    run = simulate(TRUE_MODEL, "long", "--taxa", 1000, "--sites", 100_000)
    row("simulate", run.wall, run.cpu, run.megabytes)
    run = fit("long.fasta", "-t", "long.true.nwk", "-m", "GTR+F+G4")
    row("fit", run.wall, run.cpu, run.megabytes)


def phylograd_seconds(alignment: Path, tree: Path) -> float:
    """One gradient under one rate class, on the distinct columns."""
    import numpy as np
    import phylo_grad

    from phyloq.io.alignments import read_alignment
    from phyloq.io.trees import read_tree

    nodes = read_tree(tree)
    data = read_alignment(alignment).rows(nodes.names)
    tips = data.alphabet.profiles[np.unique(data.codes, axis=1).T]
    peer = phylo_grad.FelsensteinTree(nodes.parent, nodes.lengths.clip(1e-8), tips, 1e-8)
    exchange = np.array([[[0, 1, 3, 0.8], [0, 0, 1.2, 4], [0, 0, 0, 1], [0, 0, 0, 0]]])
    return best_time(lambda: peer.calculate_gradients(exchange, np.sqrt([[0.3, 0.2, 0.24, 0.26]])), 5)


@part(DATA)
def gradients() -> None:
    import phyloq

    header("Data", "value_and_gradient under GTR+G4, ms", "PhyloGrad with one class, ms", "Ratio")
    for name in ("dna_354", "dna_500", "dna_1288"):
        alignment, tree = DATA / name / "alignment.fasta", DATA / name / "tree.nwk"
        objective = phyloq.objective(alignment=alignment, tree=tree, model="GTR+G4")
        ours = best_time(lambda objective=objective: objective.value_and_gradient(objective.start), 30)
        peer = phylograd_seconds(alignment, tree) if importlib.util.find_spec("phylo_grad") else float("nan")
        row(name, 1e3 * ours, 1e3 * peer, peer / ours)
