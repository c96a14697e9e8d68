"""An alignment and its fitted model, laid out for the kernels that work on plain columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.kernels.search.columns import Columns
from phyloq.kernels.simd import aligned_zeros, shape
from phyloq.models.sequence.component import SequenceComponent
from phyloq.models.sequence.partition import Sites
from phyloq.models.sequence.patterns import Patterns

LEAST_VARIABLE = 0.02
"""The least share of variable sites under +ASC that a search works with. Below it, the rounding error of
the unseen columns swamps single precision."""


class ColumnData:
    """Each partition's patterns, padded to whole bundles. Call `set_model` before using `arrays`.

    Under +ASC each partition also has its constant columns, weighted by how many were not seen. What raises
    the likelihood of those completed data also raises the corrected likelihood, as in the EM algorithm.
    """

    def __init__(self, sites: Sequence[Sites], spare_slots: int, dtype: Any = np.float32) -> None:
        alphabet, num_tips = sites[0].model.alphabet, len(sites[0].patterns.codes)
        states, self.width = alphabet.num_states, 64 // np.dtype(dtype).itemsize
        constant = Patterns.constant(num_tips, alphabet).codes
        blocks = [
            np.hstack([each.patterns.codes, constant[:, : states * each.model.variable_only]])
            for each in sites
        ]
        first_bundle = np.cumsum([0, *(-(-block.shape[1] // self.width) for block in blocks)])
        num_bundles, num_classes = int(first_bundle[-1]), max(each.model.num_classes for each in sites)
        num_columns = num_bundles * self.width
        self.alphabet, self.codes = (
            alphabet,
            np.full((num_tips, num_columns), alphabet.missing_code, np.uint8),
        )
        self.counts = np.zeros(num_columns)
        """How many sites each column stands for."""
        self.parts = []
        for each, block, first in zip(sites, blocks, first_bundle * self.width, strict=False):
            self.parts.append(slice(first, first + len(each.patterns)))
            self.codes[:, first : first + block.shape[1]], self.counts[self.parts[-1]] = (
                block,
                each.patterns.weights,
            )
        self.unseen = np.zeros(num_columns)
        self.num_sites = float(self.counts.sum())
        """With the unseen ones, once there is a model."""
        most_sites = self.num_sites / (
            LEAST_VARIABLE if any(each.model.variable_only for each in sites) else 1
        )
        num_slots = num_tips + (num_tips - 2 + spare_slots) * num_classes
        partials = aligned_zeros(num_slots * num_columns * (states + 1), dtype)
        tips = partials.reshape(num_slots, num_bundles, states + 1, self.width)[:num_tips]
        for state, allowed in enumerate(alphabet.profiles.T.astype(dtype)):
            tips[:, :, state] = allowed[self.codes].reshape(num_tips, num_bundles, self.width)
        square, spectrum = self._whole(states * states), self._whole(num_classes * states)
        self.arrays = Columns(
            shape(states, self.width),
            shape(1, self.width),
            num_tips,
            len(sites),
            num_classes,
            min(1e-6, 1e-3 / most_sites),
            1e-12 if dtype == np.float32 else 1e-100,
            first_bundle,
            partials,
            aligned_zeros(num_columns, dtype),
            aligned_zeros(num_columns, dtype),
            aligned_zeros(
                len(sites) * (spectrum + (states + 1) * square + (states + num_classes) * self.width), dtype
            ),
            aligned_zeros(3 * spectrum + 2 * num_classes * square, dtype),
            aligned_zeros(num_columns * (2 + num_classes * states), dtype),
            aligned_zeros(num_columns),
        )

    def _whole(self, length: int) -> int:
        return -(-length // self.width) * self.width

    def set_weights(self, counts: Floats) -> None:
        self.arrays.weights[:] = counts + self.unseen

    def set_model(self, component: SequenceComponent, values: Values, lengths: Floats) -> None:
        """`lengths` are those of the component's tree, and matter only under +ASC."""
        models, states = self.arrays.models.reshape(len(self.parts), -1), self.alphabet.num_states
        speeds = component.speeds(values)
        for partition, speed, part, target in zip(
            component.partitions, speeds, self.parts, models, strict=True
        ):
            matrix, classes = partition.substitution.matrix(values), partition.rates.classes(values)
            root = np.sqrt(matrix.frequencies.clip(1e-12))
            eigenvalues, vectors = np.linalg.eigh(matrix.q * root[:, None] / root, UPLO="L")
            spare = (0, self.arrays.num_classes - len(classes.rates))
            rates = np.pad(classes.rates * speed, spare, "edge")
            # A kernel's matrix lists its columns.
            projections = np.einsum("ik,jk->kji", vectors / root[:, None], vectors * root[:, None])
            pieces = [np.outer(rates, eigenvalues.clip(max=0)), np.eye(states), *projections[:-1]]
            shares = np.concatenate([matrix.frequencies, np.pad(classes.weights, spare)])
            first = 0
            for piece in (*pieces, vectors * root[:, None], shares.repeat(self.width)):
                target[first : first + piece.size] = piece.ravel()
                first += self._whole(piece.size)
            sets, which = partition.sites.patterns.constant_sets
            invariant = classes.invariant * (sets @ matrix.frequencies)[which]
            self.arrays.invariant[part] = invariant * (invariant > 1e-15)
            if partition.sites.model.variable_only:
                self.unseen[part.stop : part.stop + states] = partition.unseen_columns(
                    values, lengths * speed
                )[1]
        self.num_sites = float(self.counts.sum() + self.unseen.sum())
        self.set_weights(self.counts)
