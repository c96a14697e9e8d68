"""The commands of a NEXUS file, and trees in and out of it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from phyloq.core.errors import InputError
from phyloq.core.rooting import looks_unrooted
from phyloq.core.tree import Tree
from phyloq.io.newick import COMMENT, QUOTED, UP_TO_END, ParsedTree, format_newick, parse_at, quote, unquote
from phyloq.io.text import find, place

_NAME = re.compile(r"""\s*+([^\s;\['"]*+)\s*+""")
_BRACKET = re.compile(r"[\[\]]")
_QUOTED = re.compile(QUOTED)
_WORD = re.compile(rf"{QUOTED}|[=,]|[^\s=,]+")
_PLAIN = re.compile(r"(?![0-9.eE]+$)[A-Za-z0-9_.]+")
_TREE_NAME = re.compile(rf"(?:{QUOTED}|{COMMENT}|[^=(\[]++)*+=")


@dataclass(frozen=True)
class Command:
    block: str
    name: str
    """In lower case, as is the block."""
    body: str
    """What follows the name, without comments."""
    start: int
    """Where the command begins in the file."""

    def words(self) -> list[str]:
        return [unquote(word) if _QUOTED.fullmatch(word) else word for word in _WORD.findall(self.body)]

    def settings(self) -> dict[str, str]:
        """KEY=VALUE pairs by lower-case key. A key alone has the value 'yes'."""
        pairs = re.findall(r"""(\w++)(?:\s*=\s*("[^"]*"|'[^']*'|\S+))?""", self.body)
        return {key.lower(): value.strip("'\"") or "yes" for key, value in pairs}


def is_nexus(start: str) -> bool:
    return start.lstrip()[:6].upper() == "#NEXUS" or bool(re.match(r"\s*begin\s+\w+\s*;", start, re.I))


def commands(text: str, source: str) -> Iterator[Command]:
    header = re.match(r"\s*#NEXUS", text, re.I)
    start = position = header.end() if header else 0
    block, name, pieces = "", "", []
    ahead = dict.fromkeys(";['\"", -1)  # Looking for each by itself is ten times as fast as for any.
    while True:
        if not name and (word := _NAME.match(text, position)):
            name, position = word[1].lower(), word.end()
            if name in ("tree", "utree") and (tree := UP_TO_END.match(text, position)):
                position = tree.end()  # Its reader goes back to the text, so it need not be taken apart.
        ahead = {mark: at if at >= position else find(text, mark, position) for mark, at in ahead.items()}
        end = min(ahead.values())
        pieces.append(text[position:end])
        mark, position = text[end : end + 1], end + 1
        if mark == "[":
            position = _skip_comment(text, end, source)
        elif mark in ("'", '"'):
            # An apostrophe inside a word, as in 5'UTR, opens no quote.
            quoted = None if text[end - 1].isalnum() else _QUOTED.match(text, end)
            position = quoted.end() if quoted else position
            pieces.append(text[end:position])
        else:
            if name in ("begin", "end", "endblock"):
                block = "".join(pieces).strip().lower() if name == "begin" else ""
            elif name:
                yield Command(block, name, "".join(pieces), start)
            if not mark:
                return
            start, name, pieces = position, "", []


def _skip_comment(text: str, start: int, source: str) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] == "[" else -1
        if not depth:
            return bracket.end()
    raise InputError(f"{place(source, text, start)}: a comment is never closed. Add the ']'.")


def parse_trees(text: str, source: str) -> Iterator[ParsedTree]:
    taxa: list[str] = []
    translate: dict[str, str] = {}
    for command in commands(text, source):
        if command.name == "taxlabels":
            taxa = command.words()
            # Without a Translate table, a tree may give a taxon's number in place of its name.
            translate = {str(number): name for number, name in enumerate(taxa, 1)}
            translate |= {name: name for name in taxa}
        elif command.block == "trees" and command.name == "translate":
            words = [word for word in command.words() if word != ","]
            if len(words) % 2 or len(set(words[::2])) < len(words) // 2:
                raise InputError(
                    f"{source}: the Translate table is not a list of distinct keys, each with one name. "
                    "Put names that contain spaces in single quotes."
                )
            translate = dict(zip(words[::2], words[1::2], strict=True))
        elif command.block in ("trees", "smptrees") and command.name in ("tree", "utree"):
            name = _TREE_NAME.match(text, command.start)
            if not name:
                raise InputError(f"{place(source, text, command.start)}: expected 'tree NAME = (...);'.")
            yield parse_at(text, name.end(), source, translate)


def quote_word(name: str) -> str:
    """NEXUS has more punctuation than Newick. Underscores stay bare, as R's ape keeps quotes."""
    return quote(name, _PLAIN)


def format_nexus(tree: Tree, annotations: Mapping[str, Sequence[Any]] | None = None) -> str:
    """A file for FigTree. Each annotation has text, a number, a list of either, or None for each node."""
    names = [quote_word(name) for name in tree.names]
    values = dict(annotations or {})
    if tree.labels:  # FigTree would stop to ask what bare labels mean.
        values = {"label": [_number_or_text(text) for text in tree.labels]} | values
    bare = Tree(tree.names, tree.parent, tree.lengths)
    rooting = "[&U]" if looks_unrooted(tree) else "[&R]"
    return f"{trees_opening(names)}\ttree phyloq = {rooting} {format_newick(bare, values, names)}\nend;\n"


def trees_opening(words: Sequence[str]) -> str:
    """A file as far as the inside of its trees block."""
    taxa = "".join(f"\t\t{word}\n" for word in words)
    return (
        f"#NEXUS\nbegin taxa;\n\tdimensions ntax={len(words)};\n\ttaxlabels\n{taxa}\t;\nend;\nbegin trees;\n"
    )


def _number_or_text(text: str) -> float | str | None:
    return float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else text or None
