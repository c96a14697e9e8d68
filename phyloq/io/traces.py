"""A chain's draws, as Tracer and TreeAnnotator read them."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.tree import Tree
from phyloq.io.newick import layout
from phyloq.io.nexus import quote_word, trees_opening


def trace_lines(names: Sequence[str], rows: Floats, spacing: int) -> Iterator[str]:
    yield "\t".join(["state", *(re.sub(r"[\t\r\n]", " ", name) for name in names)]) + "\n"
    template = "%d" + "\t%.12g" * len(names) + "\n"
    for index, row in enumerate(rows):
        yield (template % (index * spacing, *row.tolist())).replace("inf", "Infinity").replace("nan", "NaN")


def tree_trace_lines(
    names: Sequence[str], trees: Iterable[Tree], spacing: int, rooted: bool
) -> Iterator[str]:
    words, numbers = [quote_word(name) for name in names], [str(tip + 1) for tip in range(len(names))]
    table = ",\n".join(f"\t\t{number} {word}" for number, word in zip(numbers, words, strict=True))
    yield f"{trees_opening(words)}\ttranslate\n{table}\n\t\t;\n"
    parent, template, order = None, "", np.empty(0, int)
    for index, tree in enumerate(trees):
        if tree.parent is not parent:
            nodes, punctuation = layout(tree)
            tips = numbers + [""] * (tree.num_nodes - tree.num_tips)
            template = "".join([f"{punctuation[node]}{tips[node]}:%.9g" for node in nodes[:-1]]) + ");"
            parent, order = tree.parent, np.array(nodes[:-1])
        newick = template % tuple(tree.lengths[order].tolist())
        yield f"tree STATE_{index * spacing} = [&{'R' if rooted else 'U'}] {newick}\n"
    yield "end;\n"
