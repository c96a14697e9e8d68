"""Tree files, in Newick or NEXUS."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from phyloq.core.errors import InputError
from phyloq.core.tree import Tree
from phyloq.io import nexus
from phyloq.io.annotations import parse_annotations
from phyloq.io.names import show
from phyloq.io.newick import COMMENT, ParsedTree, parse_at
from phyloq.io.text import PathLike, label, read_text

_NOTHING_MORE = re.compile(rf"(?:[\s;]++|{COMMENT})*+\Z")


def _parse(path: PathLike) -> Iterator[ParsedTree]:
    text, source = read_text(path), label(path)
    if nexus.is_nexus(text):
        yield from nexus.parse_trees(text, source)
        return
    counts = re.match(r"\s*+\d++([ \t]++\d++)?\s*+(?=\()", text)  # PAML and PHYLIP put counts first.
    position = counts.end() if counts else 0
    while not _NOTHING_MORE.match(text, position):
        parsed = parse_at(text, position, source)
        position = parsed.end
        yield parsed


def _parse_some(path: PathLike, limit: int | None) -> list[ParsedTree]:
    found = list(islice(_parse(path), limit))
    if not found:
        raise InputError(f"{label(path)} holds no tree. Give a Newick file, or NEXUS with a trees block.")
    return found


def _parse_one(path: PathLike) -> ParsedTree:
    first, *others = _parse_some(path, 2)
    if others:
        raise InputError(
            f"{label(path)} holds several trees, and one is needed. Put it in a file of its own."
        )
    return first


def read_trees(path: PathLike) -> list[Tree]:
    return [parsed.tree for parsed in _parse_some(path, None)]


def read_tree(path: PathLike) -> Tree:
    return _parse_one(path).tree


def read_annotated_tree(path: PathLike) -> tuple[Tree, dict[str, list[Any]]]:
    """A tree and its FigTree annotations, with None for the nodes that lack one."""
    parsed = _parse_one(path)
    annotations: dict[str, list[Any]] = {}
    for node, comment in parsed.comments.items():
        for key, value in parse_annotations(comment).items():
            if key not in annotations:
                annotations[key] = [None] * parsed.tree.num_nodes
            annotations[key][node] = value
    return parsed.tree, annotations


def read_simmap(path: PathLike) -> tuple[Tree, list[list[tuple[str, float]]]]:
    """A tree and, for each node, the states and durations along the branch above it, oldest first."""
    parsed = _parse_one(path)
    tree, histories = parsed.tree, []
    for node in range(tree.root):
        try:
            history = _history(parsed.comments.get(node, ""), float(tree.lengths[node]))
        except ValueError:
            history = []
        if not history or not all(state and duration >= 0 for state, duration in history):
            raise InputError(
                f"{label(path)}: {describe_branch(tree, node)} has no valid history such as "
                "{A,0.1:B,0.2}. Write the tree with write.simmap in phytools."
            )
        histories.append(history)
    # phytools writes either end of a branch first, so take the direction in which the states join up.
    turned = [history[::-1] for history in histories]
    return tree, [*min(histories, turned, key=lambda option: _num_breaks(tree, option)), []]


def _num_breaks(tree: Tree, histories: list[list[tuple[str, float]]]) -> int:
    ends = [history[-1][0] for history in histories] + [histories[-1][0][0]]
    return sum(history[0][0] != ends[above] for history, above in zip(histories, tree.parent, strict=False))


def _history(comment: str, length: float) -> list[tuple[str, float]]:
    if found := re.search(r"map=\{([^{}]*)\}", comment):  # SIMMAP 1.5 leaves the last duration out.
        items = found[1].split(",")
        durations = [float(item) for item in items[1::2]]
        rest = length - sum(durations)
        durations.append(0.0 if -1e-6 * length < rest < 0 else rest)
        return list(zip([item.strip() for item in items[::2]], durations, strict=True))
    if found := re.search(r"[\]\s:]\{([^{}]*)\}", comment):  # SIMMAP 1.0 starts at the young end.
        pieces = [piece.rpartition(",") for piece in reversed(found[1].split(":"))]
        return [(state.strip(), float(duration)) for state, _, duration in pieces]
    return []


def describe_branch(tree: Tree, node: int) -> str:
    """Name the branch above a node by its tips."""
    ends = []
    for tip in tree.children_of(node)[:2].tolist() or [node]:
        while tip >= tree.num_tips:
            tip = int(tree.children_of(tip)[0])
        ends.append(show(tree.names[tip]))
    return f"the branch to {'the ancestor of ' if node >= tree.num_tips else ''}{' and '.join(ends)}"


def require_lengths(tree: Tree, source: PathLike) -> None:
    """Refuse a tree whose lengths cannot be used as they are."""
    bad = np.flatnonzero(~(tree.lengths >= 0))
    if not len(bad):
        return
    length = tree.lengths[bad[0]]
    fault = "no length" if np.isnan(length) else f"the negative length {length:g}"
    others = f" (one of {len(bad):,} unusable branches)" if len(bad) > 1 else ""
    raise InputError(
        f"{label(source)}: {describe_branch(tree, int(bad[0]))} has {fault}{others}, but this run keeps the "
        "lengths fixed. Give each branch a length of zero or more, or first estimate them from an alignment."
    )
