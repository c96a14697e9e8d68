"""What a model string means, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, permutations

import numpy as np

from phyloq.core import protein_matrices
from phyloq.core.alignment import Alphabet
from phyloq.core.arrays import Ints
from phyloq.core.settings import Setting

DNA_TIES = {
    "JC": "000000",
    "F81": "000000",
    "K80": "010010",
    "HKY": "010010",
    "TNe": "010020",
    "TN93": "010020",
    "K81": "012210",
    "TPM1": "012210",
    "TPM2": "010212",
    "TPM3": "012012",
    "TIMe": "012230",
    "TIM": "012230",
    "TIM2e": "010232",
    "TIM2": "010232",
    "TIM3e": "012032",
    "TIM3": "012032",
    "TVMe": "012314",
    "TVM": "012314",
    "SYM": "012345",
}
"""Which of AC, AG, AT, CG, CT and GT share a rate."""
EQUAL_FREQUENCIES = {"JC", "K80", "TNe", "K81", "TPM1", "TPM2", "TPM3", "SYM", "MK"} | {
    name for name in DNA_TIES if name.endswith("e")
}


@dataclass(frozen=True, eq=False)
class SiteModel:
    family: str
    """A key of DNA_TIES, a protein matrix, or GTR, MK or UNREST."""
    alphabet: Alphabet
    frequencies: str = ""
    """F (counted), FO (estimated), FQ (equal), or '' for the family's own."""
    invariant: bool = False
    rates: str = ""
    """G (gamma), R (free rates) or ''."""
    num_classes: int = 1
    variable_only: bool = False
    settings: Mapping[str, Setting] = field(default_factory=dict)
    """By key of the spec. Exchange rates have one entry for each tied group."""

    def __str__(self) -> str:
        rates = self.rates and f"{self.rates}{self.num_classes}"
        suffixes = [self.frequencies, "I" * self.invariant, rates, "ASC" * self.variable_only]
        return "+".join([self.family, *filter(None, suffixes)])

    def expanded(self) -> "SiteModel":
        """With the +FO that a bare family such as GTR implies."""
        return (
            replace(self, frequencies="FO")
            if self.frequency_source == "FO" and self.family != "auto"
            else self
        )

    @property
    def reversible(self) -> bool:
        return self.family != "UNREST"

    @property
    def empirical(self) -> bool:
        return self.family in protein_matrices.NAMES

    @property
    def frequency_source(self) -> str:
        """F, FO or FQ; or '' where they come with the matrix."""
        if self.frequencies or self.empirical or not self.reversible:
            return self.frequencies
        return "FQ" if self.family in EQUAL_FREQUENCIES else "FO"

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return list((combinations if self.reversible else permutations)(range(self.alphabet.num_states), 2))

    @cached_property
    def pair_labels(self) -> tuple[str, ...]:
        return tuple(self.alphabet.states[i] + self.alphabet.states[j] for i, j in self.pairs)

    @cached_property
    def ties(self) -> Ints:
        """For each pair of states, its group of equal exchange rates."""
        if self.family in DNA_TIES:
            return np.array([int(group) for group in DNA_TIES[self.family]])
        return np.arange(len(self.pairs)) * (self.family != "MK")

    @property
    def class_labels(self) -> tuple[str, ...]:
        return tuple(str(number + 1) for number in range(self.num_classes))

    def setting(self, key: str) -> Setting:
        return self.settings.get(key, Setting())
