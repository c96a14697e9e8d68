"""Aligned characters as a file gave them, and their coding in an alphabet."""

import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phyloq.core.alignment import DNA, INVALID, PROTEIN, Alignment, Alphabet
from phyloq.core.errors import InputError
from phyloq.io.names import require_distinct, show

SYMBOLS = string.digits + string.ascii_uppercase + string.ascii_lowercase
_WHITESPACE = string.whitespace.encode()
_SAMPLE = 1 << 17


@dataclass(frozen=True, eq=False)
class Sequences:
    source: str
    names: Sequence[str]
    rows: Sequence[str | memoryview]
    """Each sequence's text, which may still hold spaces and line ends."""
    buffer: bytearray | None = None
    """What the rows are views of, in order. Their codes overwrite it, which saves a copy."""
    headers: tuple[str, ...] | None = None
    declared: Alphabet | None = None
    """The alphabet that a NEXUS file stated."""

    def __post_init__(self) -> None:
        require_distinct(self.names, self.source, "sequence")
        if len(self.names) < 2:
            raise self._too_little("only one sequence" if self.names else "no sequence data")

    def encode(self, alphabet: Alphabet | None = None) -> Alignment:
        """Code the characters, which uses this object up."""
        guessed = alphabet is None
        if alphabet is None or alphabet == self.declared:
            alphabet = self.declared or self.guess_alphabet()
        self._refuse_match_coding(alphabet)
        table, codes = alphabet.code_of.tobytes(), self.buffer or bytearray()
        filled, lengths, stray = 0, [], None
        for row in range(len(self.rows)):
            coded = self._text(row).translate(table, _WHITESPACE)
            if INVALID in coded:  # A wide space is no fault.
                coded = self._characters(row).translate(table)
                if stray is None and INVALID in coded:
                    stray = self._stray(row, coded.index(INVALID), alphabet, guessed)
            codes[filled : filled + len(coded)] = coded
            filled += len(coded)
            lengths.append(len(coded))
        self._require_equal(lengths)
        if stray:
            raise stray
        matrix = np.frombuffer(codes, np.uint8, filled).reshape(len(lengths), -1)
        return Alignment(tuple(self.names), matrix, alphabet, self.headers)

    def _text(self, row: int) -> bytearray:
        text = self.rows[row]
        return bytearray(text, "utf-8") if isinstance(text, str) else bytearray(text)

    def _characters(self, row: int) -> bytearray:
        """A byte for each site."""
        characters = self._text(row).translate(None, _WHITESPACE)
        if characters.isascii():
            return characters
        text = "".join(characters.decode().split())
        if not text.isascii():
            column = next(column for column, character in enumerate(text) if not character.isascii())
            raise InputError(
                f"{self._place(row, column)}: {text[column]!r} is not a sequence character. Correct it; a "
                "word processor may have changed it."
            )
        return bytearray(text, "ascii")

    def guess_alphabet(self) -> Alphabet:
        """DNA, protein, or a run of the symbols 0-9, A-Z and a-z, by what most of the characters are."""
        sample = bytearray()
        for row in range(len(self.rows)):
            sample += self._characters(row).translate(None, b"?-.~*NnXx")[: _SAMPLE // 4].upper()
            if len(sample) > _SAMPLE:
                break
        counts = np.bincount(np.frombuffer(sample, np.uint8), minlength=256)

        def share(characters: str) -> float:
            return counts[list(characters.encode())].sum() / len(sample)

        if not sample or share("ACGTU") >= 0.8 or share("RY") == 1:
            return DNA
        if share(string.digits) > 0.1:
            return self._symbols()
        return DNA if share("ACGTU") >= 0.4 and share("EFIJLOPQZ") < 0.02 else PROTEIN

    def _symbols(self) -> Alphabet:
        seen: set[int] = set()
        for row in range(len(self.rows)):
            seen |= set(self._text(row).translate(None, bytes(seen)))
        # A letter is a state only once the digits have run out, and case matters only after the capitals.
        if set(SYMBOLS[:36].encode()) <= seen:
            symbols = SYMBOLS
        else:
            seen = set(bytes(seen).upper())
            symbols = SYMBOLS[:36] if set(SYMBOLS[:11].encode()) <= seen else string.digits
        present = [index for index, symbol in enumerate(symbols) if ord(symbol) in seen]
        first = present[0] if len(present) > 1 else 0
        return Alphabet.of_states(SYMBOLS[first : max(present[-1], 1) + 1])

    def _refuse_match_coding(self, alphabet: Alphabet) -> None:
        """Where dots mean 'as in the first sequence', no sequence spells out a state of the first."""
        num_rows = min(len(self.rows), 2 + 32 * _SAMPLE // (1 + len(self.rows[0])))
        if not any(b"." in self._text(row) for row in range(1, num_rows)):
            return
        rows = [self._characters(row) for row in range(num_rows)]
        if b"." in rows[0] or len(set(map(len, rows))) > 1:
            return
        characters = np.frombuffer(b"".join(rows), np.uint8).reshape(num_rows, -1)
        first, others, dots = characters[0], characters[1:], characters[1:] == ord(".")
        dotted, reference = alphabet.code_of[others[dots.any(axis=1)]], alphabet.code_of[first]
        known = dotted < alphabet.num_states
        same, different = (known & (dotted == reference)).sum(), (known & (dotted != reference)).sum()
        if 20 * same < dots.sum() and (different > 4 * same or (len(dotted) == len(others) and not same)):
            raise InputError(
                f"{self.source}: '.' seems to mean 'the same as in {show(self.names[0])}'. Export the "
                "alignment with every character written out, or as NEXUS with 'matchchar=.'. If the dots are "
                "missing data, replace them with '-'."
            )

    def _place(self, row: int, column: int) -> str:
        return f"{self.source}, sequence {show(self.names[row])}, column {column + 1}"

    def _stray(self, row: int, column: int, alphabet: Alphabet, guessed: bool) -> InputError:
        found, remedy = self._characters(row)[column], "Correct it, or replace it with '?'."
        if not guessed and alphabet == DNA and PROTEIN.code_of[found] != INVALID:
            remedy += " If these are proteins, choose a protein model such as LG."
        elif guessed:
            remedy += " If these are data of another kind, name a model for them with -m."
        return InputError(
            f"{self._place(row, column)}: {chr(found)!r} is not a {alphabet.name} character. {remedy}"
        )

    def _too_little(self, fault: str) -> InputError:
        return InputError(f"{self.source} holds {fault}. Give an alignment of two or more sequences.")

    def _require_equal(self, lengths: list[int]) -> None:
        if not any(lengths):
            raise self._too_little("no sequence data")
        if len(set(lengths)) > 1:
            usual = Counter(lengths).most_common(1)[0][0]
            row = next(row for row, length in enumerate(lengths) if length != usual)
            raise InputError(
                f"{self.source}: sequence {show(self.names[row])} ends at column {lengths[row]:,}, but "
                f"{show(self.names[lengths.index(usual)])} has {usual:,} columns. Align the sequences first, "
                "or check that the file is complete."
            )
