"""Alphabets, and sequences coded in them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from phyloq.core.arrays import Floats, Ints
from phyloq.core.errors import InputError

INVALID = 255


@dataclass(frozen=True)
class Alphabet:
    """K states with codes 0 to K - 1, then the code for missing data, then the ambiguity codes."""

    name: str
    states: str
    missing: str = "?-.~"
    ambiguities: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Each further character and the states that it stands for."""

    @classmethod
    def of_states(cls, states: str) -> "Alphabet":
        """Plain states, such as '01' or '012345'. Case matters only where both cases are states."""
        if not (states.isascii() and states.isalnum() and 2 <= len(set(states)) == len(states)):
            raise InputError(f"{states!r} is not a list of states. Give 2 to 62 distinct digits or letters.")
        return cls("binary" if len(states) == 2 else f"{len(states)}-state", states)

    @property
    def num_states(self) -> int:
        return len(self.states)

    @property
    def missing_code(self) -> int:
        return len(self.states)

    @cached_property
    def _sets(self) -> list[str]:
        return list(dict.fromkeys([*self.states, self.states + "?", *self.ambiguities.values()]))

    @cached_property
    def profiles(self) -> Floats:
        """[code, state] is 1 where the code allows the state."""
        return np.array([[state in allowed for state in self.states] for allowed in self._sets], np.float64)

    @cached_property
    def code_of(self) -> NDArray[np.uint8]:
        """The code for each byte in either case, or INVALID."""
        codes = dict.fromkeys(self.missing, self.missing_code)
        codes |= {character: self._sets.index(allowed) for character, allowed in self.ambiguities.items()}
        codes |= {state: code for code, state in enumerate(self.states)}
        table = np.full(256, INVALID, np.uint8)
        for character, code in codes.items():
            table[[ord(character.upper()), ord(character.lower())]] = code
        table[list(self.states.encode())] = range(self.num_states)
        return table

    @cached_property
    def characters(self) -> NDArray[np.uint8]:
        """A byte for each code."""
        spelling = {allowed: character for character, allowed in self.ambiguities.items()}
        text = self.states + "-" + "".join(spelling[allowed] for allowed in self._sets[self.num_states + 1 :])
        return np.frombuffer(text.encode(), np.uint8)


DNA = Alphabet(
    "DNA",
    "ACGT",
    "NX?-*~.",
    {"U": "T", "R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC"}
    | {"B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG"},
)
PROTEIN = Alphabet("protein", "ARNDCQEGHILKMFPSTWYV", "XUO?-*~.", {"B": "ND", "Z": "QE", "J": "IL"})


@dataclass(frozen=True, eq=False)
class Alignment:
    names: tuple[str, ...]
    codes: NDArray[np.uint8]
    """[sequence, site], as codes of the alphabet."""
    alphabet: Alphabet
    headers: tuple[str, ...] | None = None
    """The whole FASTA headers, where some are longer than the names. Only matching names uses them."""

    @property
    def num_sites(self) -> int:
        return self.codes.shape[1]

    def sequences(self) -> Iterator[tuple[str, bytes]]:
        for name, row in zip(self.names, self.codes, strict=True):
            yield name, self.alphabet.characters[row].tobytes()

    def columns(self, sites: Ints) -> "Alignment":
        return Alignment(self.names, self.codes.take(sites, axis=1), self.alphabet)

    def rows(self, names: tuple[str, ...]) -> "Alignment":
        """The named sequences, in that order."""
        if names == self.names:
            return self
        index = {name: row for row, name in enumerate(self.names)}
        return Alignment(names, self.codes[[index[name] for name in names]], self.alphabet)


@dataclass(frozen=True, eq=False)
class Partition:
    name: str
    sites: Ints
    """Columns of the alignment, counted from 0."""
    model: str | None = None
    """The model string that the partition file gave it."""
