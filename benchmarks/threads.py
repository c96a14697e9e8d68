"""How whole jobs scale with the number of cores, up to 16."""

import os

from benchmarks.engine import TRUE_MODEL
from benchmarks.harness import fit, header, part, row, simulate, write_spec
from benchmarks.sweep import BURSTS, QT

GTR = "-m", "GTR+F+G4"


@part()
def scaling() -> None:
    counts = [count for count in (1, 2, 4, 8, 16) if count <= len(os.sched_getaffinity(0))]
    simulate(TRUE_MODEL, "long", "--taxa", 1000, "--sites", 100_000)
    simulate("LG+G4{0.8}", "protein", "--taxa", 200, "--sites", 20_000)
    simulate(TRUE_MODEL, "gene", "--taxa", 30, "--height", 0.5, "--replicates", 200)
    simulate(TRUE_MODEL, "many", "--taxa", 400, "--sites", 2000)
    simulate(write_spec(BURSTS), "bursts", "--taxa", 1000, "--height", 40)
    bursts = "bursts.fasta", "--traits", "bursts.traits.tsv", "-t", "bursts.true.nwk", "-m", write_spec(QT)
    jobs = {
        "Given tree, 1,000 x 100,000 DNA": ("long.fasta", "-t", "long.true.nwk", *GTR),
        "Given tree, 200 x 20,000 protein": ("protein.fasta", "-t", "protein.true.nwk", "-m", "LG+G4"),
        "Search, 400 x 2,000": ("many.fasta", *GTR),
        "Four MCMC chains, 400 x 2,000": (
            "many.fasta",
            "-t",
            "many.true.nwk",
            *GTR,
            "--method",
            "mcmc",
            "--draws",
            100,
        ),
        "QT, 1,000 x 1,000": bursts,
        "A batch of 200 searches": (*(f"gene.{number}.fasta" for number in range(1, 201)), *GTR),
    }
    header("Job", "Wall s on one core", *(f"Speed-up on {count}" for count in counts[1:]), "Same likelihood")
    for name, arguments in jobs.items():
        runs = [fit(*arguments, threads=count) for count in counts]
        same = len({run.number('"log_likelihood":') for run in runs}) == 1
        row(name, runs[0].wall, *(runs[0].wall / run.wall for run in runs[1:]), "yes" if same else "no")
