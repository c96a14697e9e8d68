"""MCMC over topologies beside MrBayes, against the split frequencies of very long runs."""

import csv
from itertools import combinations
from pathlib import Path

import numpy as np

from benchmarks import mrbayes
from benchmarks.harness import (
    DATA,
    PHYLOQ,
    fit,
    header,
    measure,
    part,
    row,
)
from benchmarks.mcmc import GTR, bayesian
from phyloq.io.alignments import read_alignment

PUBLISHED = {"ds1": -7108.42, "ds2": -26367.57}


def read_splits(path: Path, column: str, names: tuple[str, ...]) -> dict[int, float]:
    everyone, found = (1 << len(names)) - 1, {}
    for line in csv.DictReader(path.read_text().splitlines(), delimiter="\t"):
        side = sum(1 << names.index(name) for name in line["taxa"].split(","))
        found[side ^ everyone if side & 1 else side] = float(line[column])
    return found


def largest_gap(first: dict[int, float], second: dict[int, float]) -> float:
    return max(abs(first.get(side, 0) - second.get(side, 0)) for side in first | second)


def peer_splits(num_tips: int) -> list[dict[int, float]]:
    tips = tuple(f"t{tip}" for tip in range(num_tips))
    return [mrbayes.split_frequencies(f"mb.nex.run{number}.t", tips, 0.25) for number in (1, 2)]


@part(DATA, "mb")
def golden_runs(generations: int = 500_000) -> None:
    header("Data", "Run", "Largest split error", "CPU s")
    for name in PUBLISHED:
        alignment = DATA / name / "alignment.fasta"
        names = read_alignment(alignment).names
        golden = read_splits(DATA / name / "golden_splits.tsv", "mean", names)
        for seed in (1, 2, 3):
            run = fit(alignment, "-m", bayesian({"model": "JC"}), seed=seed)
            error = largest_gap(golden, read_splits(Path("ours.splits.tsv"), "frequency", names))
            row(name, f"phyloq, seed {seed}", error, run.cpu)
        peer = mrbayes.run(alignment, "JC", f"nruns=2 nchains=4 ngen={generations} samplefreq=100")
        first, second = peer_splits(len(names))
        pooled = {side: (first.get(side, 0) + second.get(side, 0)) / 2 for side in first | second}
        row(name, f"MrBayes, 2 x 4 chains of {generations:,}", largest_gap(golden, pooled), peer.cpu)


@part(DATA)
def marginal_likelihood() -> None:
    header("Data", "Log marginal likelihood", "Standard error", "Published", "CPU s")
    for name, published in PUBLISHED.items():
        options = "-m", bayesian({"model": "JC"}), "--marginal-likelihood", "--draws", 10
        run = fit(DATA / name / "alignment.fasta", *options)
        estimate = run.result["marginal_likelihood"]
        row(name, f"{estimate['log_value']:.2f}", estimate["standard_error"], str(published), run.cpu)


@part(DATA, "mb")
def equal_time(generations: int = 40_000) -> None:
    """Each program's independent runs or chains, compared in pairs."""
    header(
        "dna_101, GTR+G4", "CPU s", "Mean log-likelihood of each run", "Largest split gap", "Mean split gap"
    )
    alignment = DATA / "dna_101" / "alignment.fasta"
    names = read_alignment(alignment).names

    def report(program: str, cpu: float, traces: list[np.ndarray], runs: list[dict[int, float]]) -> None:
        sides = {side for each in runs for side, frequency in each.items() if frequency > 0.1}
        gaps = [[abs(a.get(side, 0) - b.get(side, 0)) for side in sides] for a, b in combinations(runs, 2)]
        means = ", ".join(f"{trace.mean():.1f}" for trace in traces)
        row(program, cpu, means, np.max(gaps, axis=1).mean(), np.mean(gaps))

    peer = mrbayes.run(alignment, "GTR+G4", f"nruns=2 nchains=4 ngen={generations} samplefreq=100")
    traces = [mrbayes.parameters(f"mb.nex.run{number}.p", 0.25)["LnL"] for number in (1, 2)]
    report("MrBayes", peer.cpu, traces, peer_splits(len(names)))
    cpu, command = (
        0.0,
        (PHYLOQ, "fit", alignment, "-m", bayesian(GTR), "-T", 1, "--seed", 1, "--prefix", "equal"),
    )
    while cpu < 0.9 * peer.cpu:  # The limit is on wall time, so a busy machine needs several invocations.
        cpu += measure(*command, "--max-time", f"{peer.cpu - cpu:.0f}s").cpu
    traces = [np.loadtxt(f"equal.trace{chain}.log", skiprows=1)[:, 2] for chain in range(1, 5)]
    report(
        "phyloq",
        cpu,
        traces,
        [mrbayes.split_frequencies(f"equal.trace{chain}.trees", names) for chain in range(1, 5)],
    )
