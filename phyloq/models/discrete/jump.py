"""A rate matrix as a Poisson stream of jumps, some of which change nothing."""

import numpy as np

from phyloq.core.arrays import Floats


def uniformise(matrix: Floats) -> tuple[float, Floats]:
    """The speed max|Q[i,i]|, which is the rate of jumps; and the transition matrix I + Q / speed of one."""
    speed = float(-matrix.diagonal().min()) or 1.0
    return speed, np.eye(len(matrix)) + matrix / speed


def jump_pull_back(matrix: Floats, for_jump: Floats, for_speed: float = 0.0) -> Floats:
    """The gradient for a rate matrix, from those for the speed and the jump that `uniformise` gives.

    States that tie for the fastest share the speed's gradient.
    """
    exits = -matrix.diagonal()
    speed = exits.max()
    fastest = exits > speed * (1 - 1e-12)
    for_speed -= np.vdot(for_jump, matrix) / speed**2
    return for_jump / speed - np.diag(fastest * (for_speed / fastest.sum()))
