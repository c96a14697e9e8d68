"""An alignment's distinct columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from phyloq.core.alignment import Alphabet
from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.sequence import repeats


@dataclass(frozen=True, eq=False)
class Patterns:
    alphabet: Alphabet
    codes: Any
    """[sequence, pattern], with similar patterns side by side."""
    weights: Floats
    of_site: Ints
    """Each site's pattern."""
    counts: Ints
    """[code, pattern]: how many sequences have it."""

    @classmethod
    def find(cls, codes: Any, alphabet: Alphabet) -> "Patterns":
        codes = np.ascontiguousarray(codes)
        present = np.zeros(len(alphabet.profiles), np.uint8)
        repeats.mark_codes(codes, present)
        present = np.flatnonzero(present).astype(np.uint8)
        for attempt in count():  # A second attempt takes a collision of 64-bit hashes.
            hashes = np.zeros(codes.shape[1], np.uint64)
            found = np.zeros((len(present), codes.shape[1]), np.int32)
            repeats.hash_columns(codes, attempt, hashes, found, present)
            _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
            counts = np.zeros((len(alphabet.profiles), len(first)), np.int32)
            counts[present] = found[:, first]
            states = counts[: alphabet.num_states]
            order = np.lexsort((first, np.log2(1 + states.sum(0) - states.max(0)).round(), states.argmax(0)))
            of_site, distinct = np.argsort(order)[inverse], np.empty((len(codes), len(first)), np.uint8)
            if repeats.gather_columns(codes, first[order], of_site, distinct):
                break
        return cls(alphabet, distinct, np.bincount(of_site).astype(float), of_site, counts[:, order])

    @classmethod
    def constant(cls, num_sequences: int, alphabet: Alphabet) -> "Patterns":
        """One constant column for each state, in order."""
        return cls.find(np.tile(np.arange(alphabet.num_states, dtype=np.uint8), (num_sequences, 1)), alphabet)

    def with_rows(self, rows: Ints) -> "Patterns":
        """Without sequences that are copies of the others. The counts, and so +F, are still those of all."""
        return replace(self, codes=self.codes[rows])

    def reweighted(self, weights: Floats) -> "Patterns":
        kept = np.flatnonzero(weights)
        of_site = np.repeat(np.arange(len(kept)), weights[kept].astype(int))
        return Patterns(
            self.alphabet, self.codes.take(kept, axis=1), weights[kept], of_site, self.counts[:, kept]
        )

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def num_sites(self) -> int:
        return round(self.weights.sum())

    @cached_property
    def frequencies(self) -> Floats:
        """Counted over unambiguous characters. A state that never occurs is nearly impossible."""
        totals = self.counts[: self.alphabet.num_states] @ self.weights
        totals = totals + 1e-10 * max(totals.sum(), 1)
        return totals / totals.sum()

    @cached_property
    def constant_sets(self) -> tuple[Floats, Ints]:
        """The sets of states in which a pattern could be constant, as [set, state]; and each one's set."""
        allowed = (self.counts.T > 0) @ (self.alphabet.profiles == 0) == 0
        keys = np.packbits(allowed, axis=1).copy()
        keys = keys.view(f"V{keys.shape[1]}").ravel()
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        return allowed[first].astype(float), which.astype(np.int32)

    @cached_property
    def constant_share(self) -> float:
        sets, which = self.constant_sets
        return float(sets.max(axis=1)[which] @ self.weights) / self.num_sites

    @cached_property
    def num_changes(self) -> float:
        """A guess that needs no tree, between the fewest and the most that parsimony could count."""
        states = self.counts[: self.alphabet.num_states]
        fewest, most = (np.count_nonzero(states, axis=0) - 1).clip(0), states.sum(0) - states.max(0)
        return max(float(np.sqrt(fewest * most) @ self.weights), 1.0)
