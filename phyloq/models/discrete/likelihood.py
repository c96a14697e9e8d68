"""The likelihood of one discrete trait on one tree, as a function of Q, the root and the branch lengths."""

from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Bools, Floats, Ints
from phyloq.core.tree import Tree
from phyloq.kernels.discrete import series, spectral
from phyloq.kernels.discrete.eigenbasis import LANES, empty_basis
from phyloq.kernels.discrete.layout import BATCH, Layout, pair_up
from phyloq.models.discrete.uniformised import Uniformised

MOST_EVENTS = 1e18


class Gradient(NamedTuple):
    log_likelihood: float
    matrix: Floats
    """With all K x K entries free. Its diagonal is the expected time in each state given the data, and
    elsewhere its product with Q is the expected number of jumps."""
    root: Floats
    lengths: Floats


class Messages(NamedTuple):
    """A row for each node."""

    gradient: Gradient
    below: Floats
    """In proportion to the probability of the data below the node, given its state."""
    above: Floats
    """The same for the other data and the parent's state, scaled so that above' exp(tQ) below = 1."""
    posterior: Floats


class Pruning:
    """`allowed[tip, state]` says which states each tip may have.

    It works in the eigenbasis of Q, and starts again with uniformisation if that proves inaccurate.
    """

    def __init__(self, tree: Tree, allowed: Bools) -> None:
        self.tree, self.allowed = tree, allowed
        size = allowed.shape[1]
        # The last pattern, which allows everything, is for the tips that stand beside only children.
        rows = np.packbits(np.vstack([allowed, np.ones(size, bool)]), axis=1)
        _, examples, pattern = np.unique(rows.view(f"V{rows.shape[1]}").ravel(), True, True)
        self._patterns = np.unpackbits(rows[examples], axis=1, count=size).astype(float)
        self._layout, self._row_of = _lay_out(tree, pattern, len(examples))
        self._num_rows, self._num_slots = len(self._layout.slot), self._layout.slot[-1] + 1
        self._basis = empty_basis(size)
        self._work = spectral.workspace(self._num_rows, self._num_slots, self._basis.width)
        self._rows_of(self._work.below)[: len(examples)] = self._patterns

    def __reduce__(self) -> tuple[Any, ...]:
        return Pruning, (self.tree, self.allowed)

    def evaluate(self, matrix: Floats, root: Floats, lengths: Floats, exact: bool = True) -> Gradient:
        """Unless `exact`, the gradient for the matrix may be only the first-order one."""
        times = self._times(lengths)
        return (
            self._by_eigenbasis(matrix, root, times, exact, False) or self._by_series(matrix, root, times)[0]
        )

    def messages(self, matrix: Floats, root: Floats, lengths: Floats) -> Messages:
        times, work = self._times(lengths), self._work
        if gradient := self._by_eigenbasis(matrix, root, times, True, True):
            below, above, posterior = map(self._rows_of, (work.below, work.carried, work.posterior))
        else:
            gradient, below, above, posterior = self._by_series(matrix, root, times)
        rows = self._row_of
        return Messages(gradient, below[self._layout.slot[rows]], above[rows], posterior[rows])

    def _rows_of(self, flat: Floats) -> Floats:
        return flat.reshape(-1, self._basis.width)[:, : self.allowed.shape[1]]

    def _times(self, lengths: Floats) -> Floats:
        times = np.zeros(self._num_rows)
        times[self._row_of] = lengths
        times[-1] = 0.0
        return times

    def _by_eigenbasis(
        self, matrix: Floats, root: Floats, times: Floats, exact: bool, keep: bool
    ) -> Gradient | None:
        try:
            decomposition = _decompose(matrix)
        except np.linalg.LinAlgError:
            return None
        for_matrix, for_root, for_times = np.empty(matrix.shape), np.empty(len(root)), np.empty(len(times))
        log_likelihood = spectral.prune(
            *(
                self._layout,
                self._basis,
                self._work,
                times,
                np.ascontiguousarray(matrix),
                root,
                *decomposition,
            ),
            *(exact, keep, for_matrix, for_root, for_times),
        )
        if np.isnan(log_likelihood):
            return None
        return Gradient(log_likelihood, for_matrix, for_root, for_times.take(self._row_of))

    def _by_series(self, matrix: Floats, root: Floats, times: Floats) -> Messages:
        """The messages, by slot and by row."""
        size, longest = len(root), times.max()
        below = np.zeros((self._num_slots, size))
        below[: len(self._patterns)] = self._patterns
        above, carried, posterior = np.zeros((3, self._num_rows, size))
        gradient = Gradient(-np.inf, np.zeros((size, size)), np.zeros(size), np.zeros(len(self._row_of)))
        if np.abs(matrix).max() * longest < MOST_EVENTS:
            tables = Uniformised(matrix, longest)
            steps = tables.speed * times
            value = series.prune(self._layout, tables.series, steps, root, below, above, carried, posterior)
            if value > -np.inf:
                for_times = np.einsum("ri,ri->r", above @ matrix, carried)
                for_root = carried[-1] / max(carried[-1] @ root, 1e-300)
                gradient = Gradient(value, tables.gradient(), for_root, for_times[self._row_of])
        return Messages(gradient, below, above, posterior)


def _decompose(matrix: Floats) -> tuple[Any, Floats, Floats]:
    """Eigenvalues with the conjugate pairs first, a real basis, and its inverse."""
    if matrix[0, -1] == matrix[-1, 0] and (matrix == matrix.T).all():
        values, vectors = np.linalg.eigh(matrix)
        return values.astype(complex), np.ascontiguousarray(vectors), vectors.T.copy()
    # LAPACK would scale up the tiny row of a state that is hardly ever left, and lose digits by it.
    shift, shifted = max(matrix.diagonal().min() / 2, -1e300), matrix.copy()
    shifted.ravel()[:: len(matrix) + 1] -= shift
    values, vectors = np.linalg.eig(shifted)
    if vectors.dtype.kind == "c" or len(matrix) > LANES:  # Close eigenvalues then share few tiles.
        order = np.lexsort((values.real, values.imag == 0))
        vectors = np.where(values.imag < 0, vectors.imag, vectors.real).take(order, axis=1)
        values = values.take(order)
    return values + complex(shift), np.ascontiguousarray(vectors), np.linalg.inv(vectors)


def _lay_out(tree: Tree, pattern: Ints, num_patterns: int) -> tuple[Layout, Ints]:
    """The layout, and each node's row in it."""
    capacity = 2 * tree.num_nodes
    slot = np.full(capacity, pattern[-1], np.int32)
    slot[: tree.num_tips] = pattern[:-1]
    children = np.lexsort((slot[: tree.root], tree.parent[:-1])).astype(np.int32)
    left, right = np.full((2, capacity), -1, np.int32)
    height, row_of = np.zeros(capacity, np.int32), np.empty(tree.num_nodes, np.int32)
    num_rows = pair_up(tree.child_start, children, tree.num_tips, left, right, height, row_of)
    order = height[:num_rows].argsort(kind="stable")
    rows, height = np.arange(num_rows), height[order]
    rank = np.full(num_rows + 1, -1)
    rank[order] = rows
    slot = np.where(height == 0, slot[order], rows - np.count_nonzero(height == 0) + num_patterns)
    batches = np.append(np.flatnonzero((rows - height.searchsorted(height)) % BATCH == 0), num_rows)
    return Layout(rank[left[order]], rank[right[order]], slot, batches, num_patterns), rank[row_of]
