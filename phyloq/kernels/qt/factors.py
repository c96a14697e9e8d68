"""Further factors on some branches' transition matrices, in the layout of the pruning kernel.

Branch branches[i] gets the matrix F = table[entries[i]], which commutes with its own matrix P.
"""

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.jit import kernel
from phyloq.kernels.products import Layout, add_outer, hold, put_back, transform_row
from phyloq.kernels.simd import load, store


@kernel
def multiply(
    layout: Layout,
    num_nodes: int,
    branches: Ints,
    entries: Ints,
    table: Floats,
    matrices: Floats,
    saved: Floats,
) -> None:
    """Replace P by F P. Unless `saved` is empty, P is kept there."""
    length = len(layout.length)
    size = length * len(layout.states)
    for plane in range(len(matrices) // (num_nodes * size)):
        for index in range(len(branches)):
            factor = hold(table, entries[index] * size, layout)
            place, kept = (plane * num_nodes + branches[index]) * size, (plane * len(branches) + index) * size
            for j in range(len(layout.states)):
                column = load(matrices, place + j * length, layout.row)
                if len(saved):
                    store(saved, kept + j * length, column)
                store(matrices, place + j * length, transform_row(factor, column, layout))


@kernel
def add_gradients(
    layout: Layout,
    num_nodes: int,
    branches: Ints,
    entries: Ints,
    saved: Floats,
    gradients: Floats,
    for_table: Floats,
) -> None:
    """Add G P' to the gradient for F, where G is that for F P."""
    length = len(layout.length)
    size = length * len(layout.states)
    for plane in range(len(gradients) // (num_nodes * size)):
        for index in range(len(branches)):
            total = hold(for_table, entries[index] * size, layout)
            place, kept = (plane * num_nodes + branches[index]) * size, (plane * len(branches) + index) * size
            for j in range(len(layout.states)):
                column = load(gradients, place + j * length, layout.row)
                total = add_outer(total, column, load(saved, kept + j * length, layout.row), layout)
            put_back(for_table, entries[index] * size, total)
