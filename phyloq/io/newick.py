"""Newick text to trees and back."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Bools, Floats, Ints
from phyloq.core.errors import InputError
from phyloq.core.tree import Tree
from phyloq.io.annotations import format_annotations
from phyloq.io.names import require_distinct, show
from phyloq.io.numbers import number_texts
from phyloq.io.text import find, place

COMMENT = r"\[(?:[^\[\]]++|\[[^\[\]]*+\])*+\]"
QUOTED = r"""'(?:[^'\n]++|'')*+'|"[^"\n]*+\""""
UP_TO_END = re.compile(rf"""(?:[^;\['"]++|{COMMENT}|(?<!\w)(?:{QUOTED})|['"])*+(?=;)""")
"""As far as a semicolon that is in no quote or comment."""
_WORD = rf"""[^(),:;\[\]'"\n][^(),:;\[\]\n]*+|{QUOTED}"""
_PADDING = rf"\s*+(?:{COMMENT}\s*+)*+"
# One match for each node, with the groups of `_Nodes`. The last takes the rest of the text with it.
_NODE = re.compile(
    rf"((?<=\)){_PADDING}|[\s(]*+(?:{COMMENT}[\s(]*+)*+)({_WORD}|)"
    rf"((?:{_PADDING}(:){_PADDING})?+)((?(4)(?:\{{[^{{}}]*+\}}|[^\s(),:;\[\]]*+)))"
    rf"({_PADDING})(.?)(?:(?<![,)]).*)?",
    re.DOTALL,
)
_PLAIN = re.compile(r"[^\s(),:;\[\]'\"={}\\]+")
_CORRECT, _QUOTE = "Correct the Newick text.", "put names that contain ':' in single quotes."
_STRAY = {
    "'": f"a quote is never closed. {_CORRECT}",
    '"': f"a quote is never closed. {_CORRECT}",
    "[": f"a comment is never closed, or is nested more than two deep. {_CORRECT}",
    "]": f"']' closes no comment. {_CORRECT}",
    "(": "'(' follows a name or a subtree. Add the ',' or ';', or quote the name.",
    ":": f"a branch has two lengths. {_QUOTE.capitalize()}",
}


@dataclass(frozen=True, eq=False)
class ParsedTree:
    tree: Tree
    comments: dict[int, str]
    """By node: its comments, and its SIMMAP history if it has one, with their brackets."""
    end: int
    """The position in the text just after the tree."""


class _Nodes(NamedTuple):
    """The pieces of text that end each node, in the order of the file. Together they are the whole tree."""

    leads: Sequence[str]
    """The parentheses that open before a tip, among spaces and comments."""
    words: Sequence[str]
    colons: Sequence[str]
    lengths: Sequence[str]
    trails: Sequence[str]
    marks: Sequence[str]
    """',' or ')', and for the last node whatever stopped the reading."""

    @classmethod
    def of(cls, text: str) -> "_Nodes":
        pieces = _NODE.split(text)
        if len(pieces) > 9 and pieces[-10] not in (",", ")"):  # An empty match follows the last node.
            del pieces[-8:]
        return cls(*(pieces[group::8] for group in (1, 2, 3, 5, 6, 7)))

    def size(self, num_nodes: int, num_pieces: int = 0) -> int:
        """The characters in the first nodes, and in the first pieces of the next."""
        return sum(len("".join(each[: num_nodes + (index < num_pieces)])) for index, each in enumerate(self))


def unquote(word: str) -> str:
    if word[:1] not in ("'", '"') or not re.fullmatch(QUOTED, word):
        return word
    return word[1:-1].replace("''", "'") if word[0] == "'" else word[1:-1]


def quote(name: str, plain: re.Pattern[str] = _PLAIN) -> str:
    return name if plain.fullmatch(name) else "'" + name.replace("'", "''") + "'"


def parse_newick(text: str, source: str = "the tree") -> Tree:
    return parse_at(text, 0, source).tree


def parse_at(text: str, start: int, source: str, translate: Mapping[str, str] | None = None) -> ParsedTree:
    """Read the tree that begins at `start`."""
    end = find(text, ";", start)
    if any(text.find(mark, start, end) >= 0 for mark in "['\"") and (whole := UP_TO_END.match(text, start)):
        end = whole.end()
    nodes = _Nodes.of(text[start : end + 1])
    if nodes.marks[-1] != ";":  # An apostrophe in a name can mislead that search.
        nodes = _Nodes.of(text[start:])
    is_inner = np.frombuffer("".join(["(", *nodes.marks[:-1]]).encode(), np.uint8) == ord(")")
    counts = {lead: re.sub(COMMENT, "", lead).count("(") for lead in set(nodes.leads)}
    opened = np.array([counts[lead] for lead in nodes.leads])
    depths, lengths = np.cumsum(opened - is_inner), _lengths(nodes.lengths)
    words = [word and unquote(word.rstrip()) for word in nodes.words]
    end = start + nodes.size(len(words))
    if fault := min(_faults(nodes, words, is_inner, depths, lengths, text[end - 1 : end + 200]), default=()):
        raise InputError(f"{place(source, text, start + nodes.size(*fault[:2]))}: {fault[2]}")

    names = tuple(compress(words, (~is_inner).tolist()))
    if translate:
        names = tuple(translate.get(name, name) for name in names)
    require_distinct(names, source, "tip")
    if len(names) < 2:
        raise InputError(f"{source}: the tree has one tip. Give a tree with at least two.")
    inner_labels = tuple(compress(words, is_inner.tolist()))
    labels = ("",) * len(names) + inner_labels if any(inner_labels) else None
    order = np.argsort(is_inner, kind="stable")
    number = np.full(len(order) + 1, -1, np.int32)
    number[order] = np.arange(len(order))
    lengths[-1] = 0.0
    declared = re.findall(r"\[&([RU])\]", re.findall(rf"^{_PADDING}", nodes.leads[0])[0].upper())
    rooted = declared[-1] == "R" if declared else None
    tree = Tree(names, number[_parents(depths)[order]], lengths[order], labels, rooted)
    has_comments = text.find("[", start, end) >= 0 or text.find("{", start, end) >= 0
    return ParsedTree(tree, _comments(nodes, number, tree.num_tips) if has_comments else {}, end)


def _parents(depths: Ints) -> Ints:
    """A node's parent is the next node to end that is one level higher."""
    size = len(depths)
    keys = np.sort(depths * size + np.arange(size))
    parents = keys[np.searchsorted(keys, (depths - 1) * size + np.arange(size))] % size
    parents[-1] = -1
    return parents


def _lengths(texts: Sequence[str]) -> Floats:
    """NaN where there is none, and infinite where it cannot be read."""
    try:
        return np.array([float(text or "nan") for text in texts])
    except ValueError:
        return np.array([_length(text) for text in texts])


def _length(text: str) -> float:
    try:
        if text.startswith("{"):
            return math.fsum(float(piece.rpartition(",")[2]) for piece in text[1:-1].split(":"))
        return math.nan if text in ("", "NA") else float(text)
    except (ValueError, OverflowError):
        return math.inf


def _comments(nodes: _Nodes, numbers: Ints, num_tips: int) -> dict[int, str]:
    return {
        number: comment
        for number, lead, _, colon, length, trail, _ in zip(numbers.tolist(), *nodes, strict=False)
        if len(comment := lead * (number >= num_tips) + colon + length * (length[:1] == "{") + trail) > 1
    }


def _faults(
    nodes: _Nodes, words: list[str], is_inner: Bools, depths: Ints, lengths: Floats, rest: str
) -> Iterator[tuple[int, int, str]]:
    """The first of each kind: its node, its piece of that node, and the cause with the remedy."""
    last, mark = len(words) - 1, nodes.marks[-1]
    if not depths[0] and (words[0] or mark in ("", ";")):
        found = f"expected a tree, starting with '(', but found {show(words[0])}" if words[0] else ""
        yield 0, 1, f"{found or 'there is no tree'}. Give Newick or NEXUS."
    for node in np.flatnonzero(~is_inner & ~np.fromiter(map(str.strip, words), bool))[:1]:
        if node < last or nodes.words[node] or nodes.colons[node]:
            yield node, 1, "a tip has no name. Name every tip, or remove the extra ','."
    for node in np.flatnonzero(abs(lengths) > 1e100)[:1]:
        yield node, 3, f"{show(nodes.lengths[node])} is not a branch length. Correct it, or {_QUOTE}"
    for node in np.flatnonzero(depths[:-1] <= 0)[:1]:
        yield node, 5, f"'{nodes.marks[node]}' is outside all parentheses. {_CORRECT}"
    if word := re.match(_WORD, rest) if mark else None:
        found = show(unquote(word[0].rstrip()))
        yield last, 5, f"{found} is out of place. Add the missing ',', or quote the whole name."
    elif mark in _STRAY:
        yield last, 5, _STRAY[mark]
    elif depths[-1] > 0:
        yield last, 5, f"the tree ends with {depths[-1]:,} '(' still open. Was the file cut short?"


def format_newick(
    tree: Tree,
    annotations: Mapping[str, Sequence[Any]] | None = None,
    tip_names: Sequence[str] | None = None,
    digits: int | None = None,
) -> str:
    """Write the tree, with lengths that read back exactly unless `digits` is given.

    `annotations` go in FigTree's comments. `tip_names` replace the names, and are written as they are.
    """
    words = _quote_all(tree.names) if tip_names is None else list(tip_names)
    labels = tree.labels[tree.num_tips :] if tree.labels else [""] * (tree.num_nodes - tree.num_tips)
    words += [text and quote(text) for text in labels]
    comments = format_annotations(annotations) if annotations else [""] * tree.num_nodes
    lengths = tree.lengths[:-1].tolist()
    if digits is not None:
        lengths = [float(f"{length:.{digits}g}") for length in lengths]
    return _join(tree, words, comments, [text and f":{text}" for text in number_texts(lengths)] + [""])


def format_simmap(tree: Tree, histories: Sequence[Sequence[tuple[str, float]]]) -> str:
    """SIMMAP 1.0, from each branch's states and durations, oldest first. '_' replaces punctuation."""
    states = {state for history in histories for state, _ in history}
    safe = {state: re.sub(r"[\s(),:;{}\[\]]", "_", state) for state in states}
    durations = iter(number_texts([duration for history in histories for _, duration in history[::-1]]))
    maps = [
        ":{" + ":".join([f"{safe[state]},{next(durations)}" for state, _ in history[::-1]]) + "}"
        for history in histories[: tree.root]
    ]
    return _join(tree, _quote_all(tree.names) + [""] * (tree.num_nodes - tree.num_tips), [*maps, ""])


def _quote_all(names: Sequence[str]) -> list[str]:
    return list(names if all(names) and _PLAIN.fullmatch("".join(names)) else map(quote, names))


def _join(tree: Tree, *columns: Sequence[str]) -> str:
    """Nest the nodes, each of which ends with its text from every column."""
    order, punctuation = layout(tree)
    pieces = list(map("".join, zip(punctuation, *columns, strict=True)))
    return "".join([pieces[node] for node in order]) + ";"


def layout(tree: Tree) -> tuple[list[int], list[str]]:
    """The order in which the nodes end, with children sorted by their lowest tips, and what precedes each."""
    parent, before = tree.parent.tolist(), [-1] * tree.num_nodes
    punctuation = [")"] * tree.num_nodes
    for tip in range(tree.num_tips):  # Each brings its new ancestors, and goes just before the first old one.
        node, opened = tip, 0
        while (above := parent[node]) >= 0 and before[above] < 0:
            before[above], node, opened = node, above, opened + 1
        if tip:
            before[tip], before[above] = before[above], node
        punctuation[tip] = "," * (tip > 0) + "(" * opened
    order = [tree.root]
    while (node := before[order[-1]]) >= 0:
        order.append(node)
    return order[::-1], punctuation
