"""The fast bootstrap's calibration and cost, beside IQ-TREE's UFBoot."""

import numpy as np

from benchmarks.engine import IQTREE, TRUE_MODEL
from benchmarks.harness import (
    DATA,
    fit,
    header,
    measure,
    part,
    row,
    simulate,
)
from phyloq.core.editing import reorder_tips
from phyloq.core.splits import splits
from phyloq.io.trees import read_tree

# Taxa, sites and birth rate. The depth of the replicates was chosen on the first, and checked on the second.
FIRST = [(30, 200, 20), (50, 300, 80), (40, 150, 6)] * 5
SECOND = [(24, 100, 3), (20, 1000, 600), (60, 120, 12)] * 3


def judged(tree_file: str, true_file: str) -> list[tuple[float, bool]]:
    """Each inferred split's support, and whether it is true."""
    truth = read_tree(true_file)
    tree, true_splits = reorder_tips(read_tree(tree_file), truth.names), splits(truth)
    inner = {split: node for split, node in splits(tree).items() if node >= tree.num_tips}
    return [(float(tree.labels[node] or 0), split in true_splits) for split, node in inner.items()]


def tally(designs: list[tuple[int, int, int]]) -> None:
    found: dict[str, list[tuple[float, bool]]] = {"phyloq": [], "UFBoot": []}
    for seed, (taxa, sites, birth_rate) in enumerate(designs):
        design = "--taxa", taxa, "--sites", sites, "--birth-rate", birth_rate, "--death-rate", birth_rate / 2
        simulate(TRUE_MODEL, "data", *design, seed=seed)
        fit("data.fasta", "-m", "GTR+F+G4", "-B", 1000)
        found["phyloq"] += judged("ours.nwk", "data.true.nwk")
        measure(*IQTREE, "-s", "data.fasta", "-m", "GTR+F+G4", "-B", 1000)
        found["UFBoot"] += judged("iqtree.treefile", "data.true.nwk")
    bands = (0, 50), (50, 70), (70, 80), (80, 90), (90, 95), (95, 101)
    header("True of all splits with support", "any", *(f"{low} to {high - 1}" for low, high in bands))
    for program, pairs in found.items():
        support, true = np.array(pairs).T
        chosen = [support >= 0, *((support >= low) & (support < high) for low, high in bands)]
        row(program, *(f"{true[each].sum():.0f} of {each.sum()}" for each in chosen))


@part("iqtree2")
def calibration() -> None:
    tally(FIRST)
    tally(SECOND)


@part(DATA)
def cost() -> None:
    header("Data", "Search, CPU s", "With -B 1000", "Ratio")
    for name in ("dna_59", "dna_101", "dna_354", "dna_500"):
        arguments = DATA / name / "alignment.fasta", "-m", "GTR+F+G4"
        plain, supported = fit(*arguments).cpu, fit(*arguments, "-B", 1000).cpu
        row(name, plain, supported, supported / plain)
