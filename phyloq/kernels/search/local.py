"""The likelihood of an unrooted tree, kept up to date by local work as the tree is edited."""

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.jit import kernel, subroutine
from phyloq.kernels.search.columns import Columns, best_length, branch_likelihood, join, tabulate
from phyloq.kernels.search.unrooted import Unrooted, branches_behind, face, link
from phyloq.kernels.simd import unchecked


@subroutine
def focus(columns: Columns, tree: Unrooted, end: int) -> None:
    """Bring the partials at both ends of a branch up to date, and tabulate it."""
    for index in range(face(tree, tree.facing, end) - 1, -1, -1):
        first, second = branches_behind(tree, tree.queue[index])
        join(
            columns,
            tree.queue[index] // 3,
            first // 3,
            tree.lengths[first],
            second // 3,
            tree.lengths[second],
        )
    tabulate(columns, end // 3, tree.across[end] // 3)


@subroutine
def fit_branch(columns: Columns, tree: Unrooted, end: int, tolerance: float) -> float:
    focus(columns, tree, end)
    value, length = best_length(columns, tree.lengths[end], tolerance)
    link(tree, end, tree.across[end], length)
    return value


@kernel
def fit_branches(
    data: Columns, arrays: Unrooted, ends: Ints, floor: float, tolerance: float, passes: int
) -> float:
    """Fit the branches in turn until a pass gains little, or too little ever to reach `floor`.

    Return the log-likelihood, and leave each column's in `data.sites`. With no passes it only evaluates.
    """
    columns, tree = unchecked(data), unchecked(arrays)
    focus(columns, tree, ends[0])
    value = branch_likelihood(columns, tree.lengths[ends[0]])[0]
    for number in range(passes):
        before = value
        for end in ends:
            value = fit_branch(columns, tree, end, tolerance)
        if value - before < 10 * tolerance or value + 0.5 * (value - before) < floor or number == passes - 1:
            return branch_likelihood(columns, tree.lengths[ends[-1]])[0]
    return value


@kernel
def relink(arrays: Unrooted, ends: Ints, others: Ints, lengths: Floats, nodes: Ints) -> None:
    """Join ends to others. `nodes` are those that this changes: a connected set that the rest all face."""
    for index in range(len(ends)):
        link(unchecked(arrays), ends[index], others[index], lengths[index])
    for node in nodes:
        arrays.facing[node] = -1
