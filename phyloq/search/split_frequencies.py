"""How often the chains visit each split, and how well they agree."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.inference.diagnostics import effective_size

RAREST = 0.005
"""Splits with a lower frequency are ignored."""
UNCERTAIN = 0.05
"""The mean standard error is taken over the splits whose frequency is this far from both 0 and 1."""
_BATCH_ENTRIES = 2_000_000


class SplitFrequencies:
    """From hashes[chain, draw, branch]. The splits, those of single tips too, are by falling frequency."""

    def __init__(self, hashes: Any) -> None:
        self._shape = hashes.shape
        order = np.argsort(hashes, axis=None, kind="stable")
        ordered = hashes.ravel()[order]
        starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
        counts, total = np.diff(starts, append=len(order)), hashes.shape[0] * hashes.shape[1]
        kept = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= RAREST * total)]
        self.frequencies: Floats = counts[kept] / total
        self.places: list[Ints] = [order[starts[split] : starts[split] + counts[split]] for split in kept]
        """For each split, its flat indices among the hashes."""

    def by_chain(self, split: int) -> Floats:
        num_chains, num_draws, num_branches = self._shape
        return np.bincount(self.places[split] // (num_draws * num_branches), minlength=num_chains) / num_draws

    @cached_property
    def errors(self) -> Floats:
        """Monte Carlo standard errors, which count the chains' disagreement as well as their memory."""
        num_chains, num_draws, num_branches = self._shape
        errors, varying = np.zeros(len(self.places)), np.flatnonzero(self.frequencies < 1)
        if num_draws < 4:
            return np.full(len(errors), 0.5)
        batch, half = max(1, _BATCH_ENTRIES // (num_chains * num_draws)), num_draws // 2
        for first in range(0, len(varying), batch):
            splits = varying[first : first + batch]
            present = np.zeros((len(splits), num_chains, num_draws))
            for row, split in zip(present, splits, strict=True):
                row.ravel()[self.places[split] // num_branches] = 1
            ess = effective_size(np.concatenate((present[:, :, :half], present[:, :, -half:]), axis=1))
            errors[splits] = np.sqrt(self.frequencies[splits] * (1 - self.frequencies[splits]) / ess)
        return errors

    @property
    def mean_error(self) -> float:
        uncertain = np.abs(self.frequencies - 0.5) < 0.5 - UNCERTAIN
        return float(self.errors[uncertain].mean()) if uncertain.any() else 0.0

    def shortfall(self, target_ess: float) -> float:
        """The factor by which the run must grow. ESS 400 asks for errors up to 0.01, and 0.005 on average."""
        return (max(self.errors.max(), 2 * self.mean_error) / (0.2 / math.sqrt(target_ess))) ** 2
