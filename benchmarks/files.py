"""Reading large files, as whole processes, beside Biopython and DendroPy."""

import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    header,
    measure,
    part,
    row,
)
from phyloq.core.tree import Tree
from phyloq.io.newick import format_newick

NUM_SEQUENCES, NUM_SITES, NUM_TIPS = 3300, 30_000, 100_000
OUR_ALIGNMENT = "from phyloq.io.alignments import read_alignment; read_alignment({!r})"
OUR_TREE = "from phyloq.io.trees import read_tree; read_tree({!r})"
BIOPYTHON = "from Bio import AlignIO; AlignIO.read({!r}, {!r})"
DENDROPY = "import dendropy; dendropy.Tree.get(path={!r}, schema='newick')"


def write_alignments(rng: np.random.Generator) -> None:
    sites = rng.choice(np.frombuffer(b"ACGT", np.uint8), NUM_SITES).tobytes()
    wrapped = b"\n".join(sites[start : start + 60] for start in range(0, NUM_SITES, 60))
    nexus = b"#NEXUS\nbegin data;\ndimensions ntax=%d nchar=%d;\nformat datatype=dna;\nmatrix\n"
    for name, start, separator, characters, end in (
        ("fasta", b"", b">s%d\n%s\n", wrapped, b""),
        ("phylip-relaxed", b"%d %d\n" % (NUM_SEQUENCES, NUM_SITES), b"s%d %s\n", sites, b""),
        ("nexus", nexus % (NUM_SEQUENCES, NUM_SITES), b"s%d %s\n", sites, b";\nend;\n"),
    ):
        with Path(name).open("wb") as stream:
            stream.write(start)
            stream.writelines(separator % (number, characters) for number in range(NUM_SEQUENCES))
            stream.write(end)


def write_trees(rng: np.random.Generator) -> None:
    names, nodes = tuple(f"t{tip}" for tip in range(NUM_TIPS)), np.arange(2 * NUM_TIPS - 2)
    ladder = np.where(nodes < NUM_TIPS, NUM_TIPS + (nodes - 1).clip(0), nodes + 1)
    for name, parent in (("balanced", NUM_TIPS + nodes // 2), ("ladder", ladder)):
        lengths = np.append(rng.exponential(0.1, len(nodes)), 0)
        Path(name).write_text(format_newick(Tree(names, np.append(parent, -1), lengths)))


@part()
def reading() -> None:
    write_alignments(np.random.default_rng(1))
    write_trees(np.random.default_rng(1))
    header("File", "phyloq CPU s", "MB", "Peer", "CPU s", "MB", "Ratio")
    for title, ours, peer, theirs in (
        ("FASTA, 100 MB", OUR_ALIGNMENT.format("fasta"), "Biopython", BIOPYTHON.format("fasta", "fasta")),
        (
            "PHYLIP, 100 MB",
            OUR_ALIGNMENT.format("phylip-relaxed"),
            "Biopython",
            BIOPYTHON.format(*["phylip-relaxed"] * 2),
        ),
        ("NEXUS, 100 MB", OUR_ALIGNMENT.format("nexus"), "", ""),
        ("Newick, 100,000 tips", OUR_TREE.format("balanced"), "DendroPy", DENDROPY.format("balanced")),
        ("Newick, a ladder of 100,000", OUR_TREE.format("ladder"), "", ""),
    ):
        runs = [measure(sys.executable, "-c", code, repeats=3) for code in (ours, theirs) if code]
        first, second = [(run.cpu, round(run.megabytes)) for run in runs] + [("", "")] * (not theirs)
        row(title, *first, peer, *second, runs[1].cpu / runs[0].cpu if theirs else "")
