"""Aligned characters as a file gave them, and their coding in an alphabet."""

import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phyloq.core.alignment import DNA, INVALID, PROTEIN, Alignment, Alphabet
from phyloq.core.errors import InputError
from phyloq.io.names import require_distinct, show

WHITESPACE = string.whitespace.encode()
SYMBOLS = string.digits + string.ascii_uppercase + string.ascii_lowercase
_BLOCK = 1 << 18


@dataclass(frozen=True, eq=False)
class Sequences:
    source: str
    names: tuple[str, ...]
    characters: NDArray[np.uint8]
    """[sequence, site], as bytes."""
    headers: tuple[str, ...] | None = None
    declared: Alphabet | None = None
    """The alphabet that a NEXUS file stated."""

    def __post_init__(self) -> None:
        require_distinct(self.names, self.source, "sequence")
        if len(self.names) < 2 or not self.characters.size:
            fault = "only one sequence" if len(self.names) == 1 else "no sequence data"
            raise InputError(f"{self.source} holds {fault}. Give an alignment of two or more sequences.")

    def encode(self, alphabet: Alphabet | None = None) -> Alignment:
        """Code the characters in place, which saves a copy and uses this object up."""
        guessed = alphabet is None
        if alphabet is None or alphabet == self.declared:
            alphabet = self.declared or self.guess_alphabet()
        self._refuse_match_coding(alphabet)
        table = alphabet.code_of.tobytes()
        codes = self.characters
        for start, block in self._blocks():
            coded = block.translate(table)
            if (bad := coded.find(INVALID)) >= 0:
                raise self._stray(start + bad, block[bad : bad + 4], alphabet, guessed)
            codes.reshape(-1)[start : start + len(block)] = np.frombuffer(coded, np.uint8)
        return Alignment(self.names, codes, alphabet, self.headers)

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        flat = self.characters.reshape(-1)
        for start in range(0, len(flat), _BLOCK):
            yield start, flat[start : start + _BLOCK].tobytes()

    def guess_alphabet(self) -> Alphabet:
        """DNA, protein, or a run of the symbols 0-9, A-Z and a-z, by what most of the characters are."""
        sample = bytearray()
        for _, block in self._blocks():
            sample += block.translate(None, b"?-.~*NnXx")[: _BLOCK // 8].upper()
            if len(sample) > _BLOCK // 2:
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
        for _, block in self._blocks():
            seen |= set(block.translate(None, bytes(seen)))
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
        first, others = self.characters[0], self.characters[1 : 2 + (1 << 22) // self.characters.shape[1]]
        dots = others == ord(".")
        if not dots.any() or ord(".") in first:
            return
        dotted, reference = alphabet.code_of[others[dots.any(axis=1)]], alphabet.code_of[first]
        known = dotted < alphabet.num_states
        same, different = (known & (dotted == reference)).sum(), (known & (dotted != reference)).sum()
        if 20 * same < dots.sum() and (different > 4 * same or (len(dotted) == len(others) and not same)):
            raise InputError(
                f"{self.source}: '.' seems to mean 'the same as in {show(self.names[0])}'. Export the "
                "alignment with every character written out, or as NEXUS with 'matchchar=.'. If the dots are "
                "missing data, replace them with '-'."
            )

    def _stray(self, position: int, found: bytes, alphabet: Alphabet, guessed: bool) -> InputError:
        row, column = divmod(position, self.characters.shape[1])
        remedy = "Correct it, or replace it with '?'."
        if not guessed and alphabet == DNA and PROTEIN.code_of[found[0]] != INVALID:
            remedy += " If these are proteins, choose a protein model such as LG."
        elif guessed:
            remedy += " If these are data of another kind, name a model for them with -m."
        return InputError(
            f"{self.source}, sequence {show(self.names[row])}, column {column + 1}: "
            f"{found.decode(errors='replace')[0]!r} is not a {alphabet.name} character. {remedy}"
        )


def require_equal_lengths(source: str, names: Sequence[str], lengths: Sequence[int]) -> None:
    values, counts = np.unique(lengths, return_counts=True)
    if len(values) > 1:
        usual = lengths[0] if counts.max() == 1 else int(values[counts.argmax()])
        row = next(row for row, length in enumerate(lengths) if length != usual)
        raise InputError(
            f"{source}: sequence {show(names[row])} ends at column {lengths[row]:,}, but "
            f"{show(names[lengths.index(usual)])} has {usual:,} columns. Align the sequences first, or check "
            "that the file is complete."
        )


def from_rows(source: str, names: Sequence[str], rows: Sequence[str]) -> Sequences:
    for name, row in zip(names, rows, strict=True):
        require_ascii(source, name, row)
    require_equal_lengths(source, names, [len(row) for row in rows])
    characters = np.empty((len(rows), len(rows[0]) if rows else 0), np.uint8)
    for target, row in zip(characters, rows, strict=True):
        target[:] = np.frombuffer(row.encode(), np.uint8)
    return Sequences(source, tuple(names), characters)


def require_ascii(source: str, name: str, row: str) -> None:
    if not row.isascii():
        column = next(column for column, character in enumerate(row) if not character.isascii())
        raise InputError(
            f"{source}, sequence {show(name)}, column {column + 1}: {row[column]!r} is not a sequence "
            "character. Correct it; a word processor may have changed it."
        )
