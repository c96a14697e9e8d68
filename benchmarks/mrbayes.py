"""Run MrBayes under exponential(10) branch lengths, and read its samples."""

from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.harness import Measured, measure
from phyloq.core.editing import reorder_tips
from phyloq.core.splits import splits
from phyloq.core.tree import Tree
from phyloq.io.alignments import read_alignment
from phyloq.io.newick import format_newick
from phyloq.io.trees import read_trees

MODELS = {
    "JC": "lset nst=1; prset statefreqpr=fixed(equal);",
    "GTR+G4": "lset nst=6 rates=gamma ngammacat=4; prset shapepr=exponential(1);",
}


def run(alignment: Path, model: str, settings: str, tree: Tree | None = None) -> Measured:
    """Tip i is called ti. With a tree, which must be binary and unrooted, the topology is fixed."""
    data = read_alignment(alignment)
    tips = [f"t{tip}" for tip in range(len(data.names))]
    matrix = "".join(f"{tip} {row.decode()}\n" for tip, (_, row) in zip(tips, data.sequences(), strict=True))
    newick = tree and format_newick(reorder_tips(tree, data.names), tip_names=tips)
    Path("mb.nex").write_text(
        f"#NEXUS\nbegin data; dimensions ntax={len(tips)} nchar={data.num_sites};\n"
        f"format datatype=dna missing=? gap=-; matrix\n{matrix};\nend;\n"
        + (f"begin trees; tree given = [&U] {newick}\nend;\n" if tree else "")
        + f"begin mrbayes; set autoclose=yes nowarn=yes seed=1 swapseed=1; {MODELS[model]}\n"
        + "prset brlenspr=unconstrained:exponential(10);"
        + ("prset topologypr=fixed(given);" if tree else "")
        + f"mcmc printfreq=100000 checkpoint=no {settings};\nend;\n"
    )
    return measure("mb", "mb.nex")


def parameters(path: str, burn_in: float) -> dict[str, np.ndarray]:
    names, rows = Path(path).read_text().splitlines()[1].split(), np.loadtxt(path, skiprows=2)
    return dict(zip(names, rows[int(burn_in * len(rows)) :].T, strict=True))


def split_frequencies(path: str, names: tuple[str, ...], burn_in: float = 0.0) -> dict[int, float]:
    trees = read_trees(path)
    trees = trees[int(burn_in * len(trees)) :]
    counts = Counter(side for tree in trees for side in splits(reorder_tips(tree, names)))
    return {side: count / len(trees) for side, count in counts.items()}
