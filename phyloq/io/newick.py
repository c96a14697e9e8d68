"""Newick text to trees and back."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from phyloq.core.errors import InputError
from phyloq.core.tree import Tree
from phyloq.io.names import require_distinct, show
from phyloq.io.text import place

COMMENT = r"\[(?:[^\[\]]++|\[[^\[\]]*+\])*+\]"
QUOTED = r"""'(?:[^'\n]++|'')*+'|"[^"\n]*+\""""
_TOKEN = re.compile(
    rf"""\s*+(?:(?P<open>\()|(?P<comma>,)|(?P<close>\))|(?P<end>;|\Z)
    |:(?P<length>(?:\s++|{COMMENT})*+(?:\{{[^{{}}]*+\}}|[^\s(),:;\[\]]*+))
    |(?P<quoted>{QUOTED})|(?P<comment>{COMMENT})|(?P<word>[^(),:;\[\]'"\n][^(),:;\[\]\n]*+)|(?P<stray>.))""",
    re.VERBOSE,
)
_PLAIN = re.compile(r"[^\s(),:;\[\]'\"={}\\]+")
_STRAY = {
    "'": "a quote is never closed",
    '"': "a quote is never closed",
    "[": "a comment is never closed, or is nested more than two deep",
    "]": "']' closes no comment",
}


@dataclass(frozen=True, eq=False)
class ParsedTree:
    tree: Tree
    comments: dict[int, str]
    """By node: its comments, and its SIMMAP history if it has one, with their brackets."""
    end: int
    """The position in the text just after the tree."""


def unquote(word: str) -> str:
    if word[0] == "'":
        return word[1:-1].replace("''", "'")
    return word[1:-1] if word[0] == '"' else word


def quote(name: str) -> str:
    return name if _PLAIN.fullmatch(name) else "'" + name.replace("'", "''") + "'"


def parse_newick(text: str, source: str = "the tree") -> Tree:
    return parse_at(text, 0, source).tree


def parse_at(text: str, start: int, source: str, translate: Mapping[str, str] | None = None) -> ParsedTree:
    """Read the tree that begins at `start`."""
    # Nodes are numbered as they end, which puts children before parents.
    parent: list[int] = []
    lengths: list[float] = []
    words: list[str] = []
    tips: list[int] = []
    comments: dict[int, str] = {}
    groups: list[list[int]] = []
    node, rooted, has_length = -1, None, False

    def fault(cause: str, remedy: str = "Correct the Newick text.") -> InputError:
        return InputError(f"{place(source, text, token.start(kind))}: {cause}. {remedy}")

    for token in _TOKEN.finditer(text, start):
        kind = str(token.lastgroup)
        if kind == "comment":
            if node >= 0:
                comments[node] = comments.get(node, "") + token[kind]
            elif not parent and not groups:
                rooted = {"[&R]": True, "[&U]": False}.get(token[kind].upper(), rooted)
        elif kind == "open":
            if node >= 0:
                raise fault("'(' follows a name or a subtree", "Add the ',' or ';', or quote the name.")
            groups.append([])
        elif kind in ("word", "quoted"):
            word = token[kind].rstrip() if kind == "word" else unquote(token[kind])
            if node >= 0 and (words[node] or has_length):
                raise fault(f"{show(word)} is out of place", "Add the missing ',', or quote the whole name.")
            if node >= 0:
                words[node] = word
                continue
            if not groups:
                raise fault(
                    f"expected a tree, starting with '(', but found {show(word)}", "Give Newick or NEXUS."
                )
            if not word.strip():
                raise fault("a tip has no name", "Name every tip.")
            node, has_length = len(parent), False
            tips.append(node)
            parent.append(-1)
            lengths.append(math.nan)
            words.append(word)
        elif kind == "stray":
            raise fault(_STRAY[token[kind]])
        elif kind == "end":
            if groups:
                raise fault(f"the tree ends with {len(groups):,} '(' still open", "Was the file cut short?")
            if node < 0:
                raise fault("there is no tree", "Give Newick or NEXUS.")
            break
        elif node < 0:
            raise fault("a tip has no name", "Name every tip, or remove the extra ','.")
        elif kind == "length":
            if has_length:
                raise fault("a branch has two lengths", "Put names that contain ':' in single quotes.")
            has_length, value = True, token[kind]
            if "[" in value or "{" in value:
                comments[node] = comments.get(node, "") + value
            try:
                lengths[node] = _length(value)
            except ValueError:
                remedy = "Correct it, or put names that contain ':' in single quotes."
                raise fault(f"{show(value.strip())} is not a branch length", remedy) from None
        elif not groups:
            raise fault(f"'{token[kind]}' is outside all parentheses")
        else:
            groups[-1].append(node)
            node = -1
            if kind == "close":
                node, has_length = len(parent), False
                for child in groups.pop():
                    parent[child] = node
                parent.append(-1)
                lengths.append(math.nan)
                words.append("")

    names = tuple(translate.get(words[tip], words[tip]) if translate else words[tip] for tip in tips)
    require_distinct(names, source, "tip")
    if len(names) < 2:
        raise InputError(f"{source}: the tree has one tip. Give a tree with at least two.")
    is_inner = np.ones(len(parent), bool)
    is_inner[tips] = False
    order = np.argsort(is_inner, kind="stable")
    number = np.full(len(order) + 1, -1, np.int32)
    number[order] = np.arange(len(order))
    lengths[-1] = 0.0
    inner_labels = [words[inner] for inner in order[len(tips) :].tolist()]
    labels = ("",) * len(tips) + tuple(inner_labels) if any(inner_labels) else None
    tree = Tree(names, number[np.array(parent)[order]], np.array(lengths)[order], labels, rooted)
    return ParsedTree(tree, {int(number[old]): note for old, note in comments.items()}, token.end())


def _length(text: str) -> float:
    value = text[text.rfind("]") + 1 :].strip()
    if value.startswith("{"):
        length = math.fsum(float(piece.rpartition(",")[2]) for piece in value[1:-1].split(":"))
    else:
        length = math.nan if value in ("", "NA") else float(value)
    if abs(length) > 1e100:
        raise ValueError(value)
    return length


def format_newick(
    tree: Tree,
    annotations: Mapping[str, Sequence[Any]] | None = None,
    tip_names: Sequence[str] | None = None,
    digits: int | None = None,
) -> str:
    """Write the tree, with lengths that read back exactly unless `digits` is given.

    `annotations` go in FigTree's comments. `tip_names` replace the names, and are written as they are.
    """
    ends = [quote(name) for name in tree.names] if tip_names is None else list(tip_names)
    inner_labels = tree.labels[tree.num_tips :] if tree.labels else [""] * (tree.num_nodes - tree.num_tips)
    ends += [")" + (text and quote(text)) for text in inner_labels]
    if annotations:
        ends = [end + comment for end, comment in zip(ends, _comments(annotations), strict=True)]
    form = "" if digits is None else f".{digits}g"
    for node, length in enumerate(tree.lengths[:-1].tolist()):
        if length == length:
            ends[node] += f":{length:{form}}"
    return _nest(tree, ends)


def format_simmap(tree: Tree, histories: Sequence[Sequence[tuple[str, float]]]) -> str:
    """SIMMAP 1.0, from each branch's states and durations, oldest first. '_' replaces punctuation."""
    ends = [quote(name) for name in tree.names] + [")"] * (tree.num_nodes - tree.num_tips)
    states = {state for history in histories for state, _ in history}
    safe = {state: re.sub(r"[\s(),:;{}\[\]]", "_", state) for state in states}
    for node, history in enumerate(histories[: tree.root]):
        ends[node] += ":{" + ":".join(f"{safe[state]},{duration}" for state, duration in history[::-1]) + "}"
    return _nest(tree, ends)


def _nest(tree: Tree, ends: list[str]) -> str:
    """Join the text that ends each node."""
    children = tree.children_in_tip_order()
    pieces: list[str] = []
    stack: list[int | str] = [";", tree.root]
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            pieces.append(item)
            continue
        stack.append(ends[item])
        for child in reversed(children[item]):
            stack += (child, ",")
        if children[item]:
            stack[-1] = "("
    return "".join(pieces)


_UNSAFE_IN_COMMENT = str.maketrans('[]"\n', "()' ")


def _comments(annotations: Mapping[str, Sequence[Any]]) -> Iterator[str]:
    keys = [key if re.fullmatch(r"[\w.%+-]+", key) else _value(key) for key in annotations]
    for values in zip(*annotations.values(), strict=True):
        pairs = [
            f"{key}={_value(value)}" for key, value in zip(keys, values, strict=True) if value is not None
        ]
        yield f"[&{','.join(pairs)}]" if pairs else ""


def _value(value: Any) -> str:
    if isinstance(value, str):
        return f'"{value.translate(_UNSAFE_IN_COMMENT)}"'
    if isinstance(value, list | tuple | np.ndarray):
        return "{" + ",".join(map(_value, value)) + "}"
    return format(value, ".10g")


_ANNOTATION = re.compile(
    r'("[^"]*+"|[^,=&\[\]"]++)=(\{(?:"[^"]*+"|[^{}"]++|\{[^{}]*+\})*+\}|"[^"]*+"|[^,\]]*+)'
)


def parse_annotations(comment: str) -> dict[str, Any]:
    """The values in one node's FigTree comments. Nested lists are flattened."""
    return {
        key.strip('"'): [_scalar(item) for item in re.findall(r'"[^"]*"|[^,{}]+', value)]
        if value.startswith("{")
        else _scalar(value)
        for key, value in _ANNOTATION.findall(comment)
    }


def _scalar(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text.strip('"')
