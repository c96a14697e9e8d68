"""The tables for the series kernels, which take any rate matrix and never subtract."""

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels.discrete import series
from phyloq.models.discrete.jump import uniformise

LONG_SPAN = 64.0


class Uniformised:
    """For branches up to `longest`."""

    def __init__(self, matrix: Floats, longest: float, span: float = 1.0) -> None:
        self.speed, jump = uniformise(matrix)
        size, num_squares = len(matrix), int(self.speed * longest / span).bit_length()
        matrices, adjoints = np.zeros((2, 1 + num_squares, size, size))
        matrices[0] = jump
        trail = np.empty((num_squares + size + 40 + int(4 * span), size))
        self.series = series.Series(span, matrices, adjoints, trail)
        if num_squares:
            series.first_square(self.series)
        for level in range(2, 1 + num_squares):
            square = matrices[level - 1] @ matrices[level - 1]
            # Rows are made to sum to 1, or each squaring would double their error.
            matrices[level] = square / square.sum(axis=1, keepdims=True)

    def gradient(self) -> Floats:
        """The gradient for Q, from what the kernels have added to the adjoints."""
        _, matrices, adjoints, _ = self.series
        for level in range(len(matrices) - 1, 1, -1):
            half = matrices[level - 1].T
            adjoints[level - 1] += adjoints[level] @ half + half @ adjoints[level]
        if len(matrices) > 1:
            series.first_square_back(self.series)
        return adjoints[0] / self.speed


def branch_gradients(matrix: Floats, lengths: Floats, above: Floats, below: Floats) -> Floats:
    """For each branch, the gradient of u' exp(tQ) p for Q."""
    tables = Uniformised(matrix, 0.0, LONG_SPAN)
    steps = tables.speed * lengths
    gradients = np.empty((len(lengths), *matrix.shape))
    series.branch_gradients(tables.series, np.where(steps < LONG_SPAN, steps, 0.0), above, below, gradients)
    gradients /= tables.speed
    for branch in np.flatnonzero(steps >= LONG_SPAN):
        num_squares = int(steps[branch]).bit_length()
        tables = Uniformised(matrix, lengths[branch] * 1.5, steps[branch] / 2**num_squares)
        tables.series.adjoints[-1] = np.outer(above[branch], below[branch])
        gradients[branch] = tables.gradient()
    return gradients
