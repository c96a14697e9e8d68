"""Transition matrices for each branch and rate class, in the layout that the pruning kernel reads."""

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels.products import row_layout
from phyloq.kernels.sequence import transitions as kernels
from phyloq.models.threads import scratch


class Transitions:
    """Its arrays are the calling thread's scratch space, so use the matrices before making any others."""

    def __init__(self, num_states: int, num_classes: int, num_nodes: int) -> None:
        self.layout = row_layout(num_states, num_classes)
        self.num_states, self.num_classes, self.lanes = num_states, num_classes, len(self.layout.lanes)
        self.num_lanes = -(-num_classes // self.lanes) * self.lanes
        """The classes, and copies of the last one to fill its plane."""
        self._shape = (self.num_lanes // self.lanes, num_nodes, num_states, len(self.layout.length))
        self._class_of_lane = np.arange(self.num_lanes).clip(max=num_classes - 1)
        size, kind = num_states * len(self.layout.length), (num_states, self.lanes)
        self.matrices = scratch(("matrices", kind), self._shape[0] * num_nodes * size)
        self.transposed = scratch(("transposed", kind), len(self.matrices))
        self._series = kernels.Series(
            scratch(("powers", kind), (kernels.MOST_TERMS + 1) * size),
            scratch(("power adjoints", kind), (kernels.MOST_TERMS + 3) * size),
            scratch(("squares", kind), (kernels.MOST_SQUARINGS + 1) * size),
            scratch(("poisson", kind), kernels.MOST_TERMS * 8),
        )

    def exponentiate(self, q: Floats, lengths: Floats, rates: Floats) -> None:
        """Set the matrices to exp(length rate q)."""
        rates = rates if self.num_lanes == self.num_classes else rates[self._class_of_lane]
        speed = kernels.exponentiate(
            self.layout, q, lengths, rates, self._series, self.matrices, self.transposed
        )
        self._latest = speed, lengths, rates

    def pull_back(self, gradients: Floats, q_is_free: bool = True) -> tuple[Floats, Floats, Floats]:
        """The gradients for the q, lengths and rates last exponentiated. It overwrites `gradients`.

        That for q is left as zeros unless `q_is_free`.
        """
        for_q, for_rates = np.zeros((self.num_states, self.num_states)), np.empty(self.num_lanes)
        for_lengths = np.zeros(self._shape[1])
        wanted = for_q if q_is_free else for_q[:0]
        kernels.pull_back(self.layout, *self._latest, self._series, gradients, wanted, for_lengths, for_rates)
        return for_q, for_lengths, for_rates[: self.num_classes]

    def unpack(self, packed: Floats) -> Floats:
        """Matrices or their gradients as [class, branch, from, to]."""
        cells = self._cells(packed).transpose(0, 4, 1, 3, 2)
        return cells.reshape(self.num_lanes, *cells.shape[2:])[: self.num_classes].copy()

    def assign(self, matrices: Floats) -> None:
        """Set the matrices from [class, branch, from, to]."""
        planes = matrices[self._class_of_lane].reshape(-1, self.lanes, *matrices.shape[1:])
        self._cells(self.matrices)[...] = planes.transpose(0, 2, 4, 3, 1)
        self._cells(self.transposed)[...] = planes.transpose(0, 2, 3, 4, 1)

    def _cells(self, packed: Floats) -> Floats:
        """A view as [plane, branch, to, from, lane]."""
        rows = packed.reshape(self._shape)[..., : self.num_states * self.lanes]
        return rows.reshape(*self._shape[:3], self.num_states, self.lanes)
