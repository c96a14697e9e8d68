"""The character matrix of a NEXUS file."""

import re
import string
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from phyloq.core.alignment import DNA, INVALID, PROTEIN, Alphabet
from phyloq.core.errors import InputError
from phyloq.io.names import require_distinct, show
from phyloq.io.newick import QUOTED, unquote
from phyloq.io.nexus import Command
from phyloq.io.sequences import SYMBOLS, Sequences
from phyloq.io.text import iterate_lines

_ALPHABETS = {"dna": DNA, "rna": DNA, "nucleotide": DNA, "protein": PROTEIN}
_SET = re.compile(r"[({][^(){}\n]*+[)}]")
_WORD = re.compile(rf"{QUOTED}|(?:{_SET.pattern}|\S)++")


def parse_matrix(commands: Iterable[Command], source: str) -> Sequences:
    settings: dict[str, str] = {}
    taxa: list[str] = []
    bodies = []
    for command in commands:
        if command.name == "taxlabels":
            taxa = command.words()
        elif command.name in ("dimensions", "format") and command.block in ("taxa", "data", "characters"):
            settings |= command.settings()
        elif command.name == "matrix" and command.block in ("data", "characters"):
            bodies.append(command.body)
    if len(bodies) != 1:
        raise InputError(f"{source} has {len(bodies)} character matrices. Give a file with exactly one.")
    kind = settings.get("datatype", "").lower()
    if kind not in (*_ALPHABETS, "standard", "restriction", "binary", "") or _is_on(settings, "transpose"):
        what = "a transposed matrix" if _is_on(settings, "transpose") else f"the datatype {show(kind)}"
        raise InputError(
            f"{source} has {what}. Export DNA, protein or standard characters with a row for each taxon, one "
            "kind to a file. Continuous traits go in a table, after --traits."
        )
    if not re.fullmatch(r"[1-9][0-9]{0,11}", settings.get("nchar", "")):
        raise InputError(f"{source} does not give its number of sites. Add 'dimensions nchar=N;'.")
    num_sites = int(settings["nchar"])
    unlabelled = _is_on(settings, "nolabels") or not _is_on({"labels": "yes"} | settings, "labels")
    names, rows = _rows(bodies[0], num_sites, _is_on(settings, "interleave"), taxa if unlabelled else [])
    require_distinct(names, source, "sequence")
    for name, row in zip(names, rows, strict=True):
        if _length(row) != num_sites:
            raise InputError(
                f"{source}: sequence {show(name)} ends at column {_length(row):,}, but nchar is "
                f"{num_sites:,}. Correct one of them, and put names that contain spaces in single quotes."
            )
    if settings.get("ntax", "").lstrip("0") not in ("", str(len(names))):
        raise InputError(f"{source}: ntax is {settings['ntax']}, but {len(names):,} rows follow. Correct it.")
    return _spell_out(source, names, rows, settings, _ALPHABETS.get(kind))


def _is_on(settings: dict[str, str], key: str) -> bool:
    return settings.get(key, "no").lower() not in ("no", "false")


def _length(characters: str) -> int:
    return len(_SET.sub("?", characters) if "(" in characters or "{" in characters else characters)


def _words(line: str, are_joined: bool) -> list[str]:
    """With `are_joined`, the words after the first may come as one."""
    if "'" in line or '"' in line or "(" in line or "{" in line:
        return _WORD.findall(line)
    words = line.rstrip().split(None, 1)
    if len(words) == 2 and (" " in words[1] or "\t" in words[1] or not line.isascii()):
        words[1:] = ["".join(words[1].split())] if are_joined else words[1].split()
    return words


def _rows(body: str, num_sites: int, interleaved: bool, taxa: list[str]) -> tuple[list[str], list[str]]:
    """Split the matrix into names and rows. `taxa` name the rows of a matrix that has no labels."""
    names: list[str] = []
    pieces: list[list[str]] = []
    lengths: list[int] = []
    row_of: dict[str, int] = {}
    row = -1
    for line in iterate_lines(body):
        if not (words := _words(line, interleaved)):
            continue
        if row < 0 or interleaved or lengths[row] >= num_sites:
            starts = True
        else:  # A row that is too short must not swallow the next.
            starts = not taxa and (
                words[0] in row_of or lengths[row] + _length("".join(words)) > num_sites + 2
            )
        for word in words:
            if starts:
                name = taxa[(row + 1) % len(taxa)] if taxa else unquote(word)
                row = row_of.get(name, -1)
                if row < 0 or lengths[row] >= num_sites:
                    row = row_of[name] = len(names)
                    names.append(name)
                    pieces.append([])
                    lengths.append(0)
            if taxa or not starts:
                pieces[row].append(word)
                lengths[row] += _length(word)
            starts = not interleaved and lengths[row] >= num_sites
    return names, ["".join(row) for row in pieces]


def _spell_out(
    source: str, names: list[str], rows: list[str], settings: dict[str, str], alphabet: Alphabet | None
) -> Sequences:
    """Replace the file's own symbols for missing data, matches and sets of states."""
    equates = re.findall(rf"(\S)\s*=\s*({_SET.pattern}|\S)", settings.get("equate", ""))
    own = {settings.get(key, "")[:1]: "?" for key in ("missing", "gap")} | dict(equates)
    table = {ord(case): meaning for symbol, meaning in own.items() for case in symbol + symbol.swapcase()}
    if table.keys() - set(b"?-"):
        rows = [row.translate(table) for row in rows]
    sets = sorted({found for row in rows if "(" in row or "{" in row for found in _SET.findall(row)})
    symbols = "".join(dict.fromkeys("".join(settings.get("symbols", "").upper().split())))
    if (
        alphabet is None
        and len(symbols) > 1
        and symbols.isascii()
        and symbols.isalnum()
        and symbols not in SYMBOLS
    ):
        alphabet = Alphabet.of_states(symbols)
    if sets:
        if alphabet is None:
            alphabet = Sequences(
                source, names, [re.sub(r"[(){},/]", "", row) for row in rows]
            ).guess_alphabet()
        alphabet, spelling = _with_sets(alphabet, sets, source)
        rows = [_SET.sub(lambda found: spelling[found[0]], row) for row in rows]
    if match := settings.get("matchchar", "")[:1]:
        first = np.array(rows[:1]).view("U1")
        for index, row in enumerate(rows):
            characters = np.array([row]).view("U1")
            rows[index] = "".join(np.where(characters == match, first, characters).view(f"U{len(row)}"))
    return Sequences(source, names, rows, declared=alphabet)


def _with_sets(alphabet: Alphabet, sets: list[str], source: str) -> tuple[Alphabet, dict[str, str]]:
    """Give each set of states, such as {01}, a character that the alphabet does not yet use."""
    spare = [
        c for c in "!#$%&+<=>@^_`|/:\\" + string.ascii_uppercase[::-1] if alphabet.code_of[ord(c)] == INVALID
    ]
    known = {allowed: character for character, allowed in alphabet.ambiguities.items()} | {
        alphabet.states: "?"
    }
    ambiguities, spelling = dict(alphabet.ambiguities), {}
    for text in sets:
        codes = alphabet.code_of[list(re.sub(r"[,/\s]", "", text[1:-1]).encode())]
        if not len(codes) or INVALID in codes:
            raise InputError(f"{source}: {show(text)} is not a set of {alphabet.name} states. Correct it.")
        allowed = "".join(np.array(list(alphabet.states))[alphabet.profiles[codes].any(axis=0)])
        if len(allowed) > 1 and allowed not in known:
            if not spare:
                raise InputError(
                    f"{source} has too many different sets of states. Replace rare ones with '?'."
                )
            known[allowed] = spare.pop(0)
            ambiguities[known[allowed]] = allowed
        spelling[text] = allowed if len(allowed) == 1 else known[allowed]
    return replace(alphabet, ambiguities=ambiguities), spelling
