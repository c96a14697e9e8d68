"""Tree search and model choice beside IQ-TREE, RAxML-NG and FastTree. Every tree is rescored by IQ-TREE.

On the two largest sets only RAxML-NG searches, as it is several times quicker than IQ-TREE's default.
"""

import shutil
from pathlib import Path
from statistics import median

from benchmarks.engine import IQTREE, RAXML, TRUE_MODEL, model_for
from benchmarks.harness import DATA, available, fit, header, measure, part, row, simulate

SEEDS = (1, 2, 3)
LARGEST = ["aa_140", "dna_1288"]


def rescore(alignment: Path, tree: str, model: str) -> float:
    command = "iqtree2", "-T", 1, "--prefix", "rescored", "-redo", "-s", alignment, "-te", tree, "-m", model
    return measure(*command).number("BEST SCORE FOUND :")


def ours(alignment: Path, model: str, *options: str) -> tuple[float, float]:
    """The medians of the score and of the CPU time."""
    scores, times = [], []
    for seed in SEEDS:
        times.append(fit(alignment, "-m", model, *options, seed=seed).cpu)
        scores.append(rescore(alignment, "ours.nwk", model))
    return median(scores), median(times)


def fasttree(alignment: Path) -> float:
    return measure("FastTree", "-nt", "-gtr", "-gamma", "-nosupport", "-out", "fasttree.nwk", alignment).cpu


def compare(name: str, alignment: Path, model: str, fast: bool) -> None:
    score, seconds = ours(alignment, model, *["--fast"] * fast)
    row(name, "phyloq", f"{score:.1f}", seconds, 1)
    peers = {}
    if fast or name not in LARGEST:
        run = measure(*IQTREE, "-s", alignment, "-m", model, *["--fast"] * fast)
        peers["IQ-TREE"] = run.cpu, "iqtree.treefile"
    if fast and shutil.which("FastTree"):
        peers["FastTree"] = fasttree(alignment), "fasttree.nwk"
    if not fast and shutil.which("raxml-ng"):
        run = measure(*RAXML, "--search", "--tree", "pars{1}", "--msa", alignment, "--model", model)
        peers["RAxML-NG, one start"] = run.cpu, "raxml.raxml.bestTree"
    for program, (cpu, tree) in peers.items():
        row(name, program, f"{rescore(alignment, tree, model):.1f}", cpu, cpu / seconds)


def searches(names: list[str], fast: bool) -> None:
    header("Data", "Fast search" if fast else "Default search", "Log-likelihood", "CPU s", "Ratio to phyloq")
    for name in names:
        compare(name, DATA / name / "alignment.fasta", model_for(name), fast)


@part(DATA, "iqtree2")
def default() -> None:
    searches(["ds2", "turtle", "dna_59", "dna_101", "dna_354", "dna_500"], fast=False)


@part(DATA, "iqtree2")
def largest() -> None:
    searches(LARGEST, fast=False)


@part(DATA, "iqtree2")
def fast() -> None:
    searches(["dna_500", "dna_1288"], fast=True)


@part(DATA, "iqtree2")
def model_choice() -> None:
    header("Data", "Program", "Model", "BIC", "CPU s")
    for alignment in (DATA / "vertebrate_mt" / "alignment.phy", DATA / "dna_101" / "alignment.fasta"):
        run, peer = fit(alignment, "--fast"), measure(*IQTREE, "-s", alignment, "-m", "MF")
        best = run.result["model_ranking"][0]
        row(alignment.parent.name, "phyloq", best["model"], f"{best['bic']:.1f}", run.cpu)
        report = (
            Path("iqtree.iqtree")
            .read_text()
            .partition("List of models sorted by BIC")[2]
            .splitlines()[3]
            .split()
        )
        row(alignment.parent.name, "ModelFinder", report[0], f"{float(report[-3]):.1f}", peer.cpu)


@part()
def many_taxa() -> None:
    header("10,000 simulated taxa x 1,000 sites", "CPU s", "Peak MB", "Log-likelihood by phyloq")
    simulate(TRUE_MODEL, "many", "--taxa", 10_000)
    run = fit("many.fasta", "-m", "GTR+F+G4", "--fast")
    row("phyloq --fast", run.cpu, run.megabytes, f"{run.result['log_likelihood']:.1f}")
    if available("FastTree"):
        seconds = fasttree(Path("many.fasta"))
        score = fit("many.fasta", "-m", "GTR+F+G4", "-t", "fasttree.nwk").result["log_likelihood"]
        row("FastTree", seconds, "", f"{score:.1f}")
