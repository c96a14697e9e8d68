"""Draw each site's state at the bottom of a branch."""

from typing import Any

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.jit import kernel


@kernel
def mutate(above: Any, matrix_of_site: Ints, matrices: Floats, uniforms: Floats, below: Any) -> None:
    """Site i moves by row above[i] of matrices[matrix_of_site[i]]. Staying is tried first."""
    for site in range(len(above)):
        matrix, old = matrix_of_site[site], above[site]
        new, left = old, uniforms[site] - matrices[matrix, old, old]
        if left >= 0:
            for state in range(matrices.shape[2]):
                if left >= 0 and state != old and matrices[matrix, old, state] > 0:
                    new, left = state, left - matrices[matrix, old, state]
        below[site] = new
