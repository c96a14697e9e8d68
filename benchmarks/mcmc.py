"""MCMC on a fixed topology beside MrBayes, and the cost of intervals."""

from pathlib import Path

import numpy as np

from benchmarks import mrbayes
from benchmarks.harness import DATA, fit, header, part, row, write_spec
from phyloq.core.editing import resolve
from phyloq.core.rooting import unroot
from phyloq.core.tree import Tree
from phyloq.inference.diagnostics import diagnose
from phyloq.io.newick import format_newick
from phyloq.io.trees import read_tree

LENGTHS = {"branch_lengths": {"prior": {"distribution": "exponential", "rate": 10}}}
FLAT = {"prior": {"distribution": "dirichlet", "concentration": 1}}
GTR = {
    "model": "GTR+G4",
    "exchange_rates": FLAT,
    "frequencies": FLAT,
    "gamma_shape": {"prior": {"distribution": "exponential", "rate": 1}},
}
NAMES = {"TL": "tree.length", "alpha": "sequence.gamma_shape"}
NAMES |= {f"pi({x})": f"sequence.frequencies[{x}]" for x in "ACGT"}
NAMES |= {
    f"r({x}<->{y})": f"sequence.exchange_rates[{x}{y}]" for x, y in ("AC", "AG", "AT", "CG", "CT", "GT")
}


def bayesian(sequence: dict) -> str:
    return write_spec({"sequence": sequence, "tree": LENGTHS, "method": "mcmc"})


def compare(name: str, generations: int) -> None:
    """MrBayes runs one unheated chain and drops its first tenth, which is its best case."""
    alignment, tree = DATA / name / "alignment.fasta", resolve(unroot(read_tree(DATA / name / "tree.nwk")), 3)
    tree = Tree(tree.names, tree.parent, tree.lengths.clip(1e-6))
    Path("tree.nwk").write_text(format_newick(tree))
    runs = [fit(alignment, "-t", "tree.nwk", "-m", bayesian(GTR), seed=seed) for seed in (1, 2, 3)]
    peer = mrbayes.run(alignment, "GTR+G4", f"nruns=1 nchains=1 ngen={generations} samplefreq=20", tree)
    draws = mrbayes.parameters("mb.nex.p", 0.1)
    ess = {key: diagnose(draws[key][None, :, None]).ess[0] for key in ("LnL", *NAMES)}
    rate = min(ess.values()) / peer.cpu
    row(name, "MrBayes", min(ess.values()), peer.cpu, rate, 1, "")
    for run in runs:
        least, ours = run.result["mcmc"]["least_ess"], run.result["parameters"]
        gaps = [
            abs(ours[own]["mean"] - draws[key].mean())
            / ours[own]["sd"]
            / np.sqrt(1 / ess[key] + 1 / ours[own]["ess"])
            for key, own in NAMES.items()
        ]
        row(name, "phyloq", least, run.cpu, least / run.cpu, least / run.cpu / rate, max(gaps))


@part(DATA, "mb")
def fixed_topology() -> None:
    header("Data", "Program", "Least ESS", "CPU s", "ESS a second", "Ratio", "Largest gap in means, in s.e.")
    compare("ds1", 200_000)
    compare("dna_101", 100_000)


@part(DATA)
def intervals() -> None:
    header("Data, GTR+G4", "Fit, CPU s", "With Laplace intervals", "With profile intervals")
    for name in ("ds1", "dna_101", "dna_500", "dna_1288"):
        command = DATA / name / "alignment.fasta", "-t", DATA / name / "tree.nwk", "-m", "GTR+G4"
        row(
            name,
            *(
                fit(*command, *more).cpu
                for more in ((), ("--intervals", "laplace"), ("--intervals", "profile"))
            ),
        )
