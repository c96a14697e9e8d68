"""The factors of a drift R B R^-1 from their parameters: stable blocks, and a product of Givens rotations."""

import math

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels.jit import inline, kernel


@kernel
def stable_blocks(pull: Floats, tilt: Floats, spin: Floats, height: float) -> Floats:
    """Blocks [[r cos, r sin + w], [r sin - w, r cos]], for r = -pull height and w = spin."""
    size = len(pull) + len(tilt)
    drift = np.zeros((size, size))
    drift[size - 1, size - 1] = -pull[-1] * height
    for block in range(len(tilt)):
        i, radius, turn = 2 * block, -pull[block] * height, spin[block]
        drift[i, i] = drift[i + 1, i + 1] = radius * math.cos(tilt[block])
        drift[i, i + 1] = radius * math.sin(tilt[block]) + turn
        drift[i + 1, i] = radius * math.sin(tilt[block]) - turn
    return drift


@kernel
def pull_back_blocks(
    pull: Floats, tilt: Floats, height: float, gradient: Floats
) -> tuple[Floats, Floats, Floats]:
    for_pull, for_tilt, for_spin = np.empty(len(pull)), np.empty(len(tilt)), np.empty(len(tilt))
    for_pull[-1] = -height * gradient[-1, -1]
    for block in range(len(tilt)):
        i, cos, sin = 2 * block, math.cos(tilt[block]), math.sin(tilt[block])
        along, across = gradient[i, i] + gradient[i + 1, i + 1], gradient[i, i + 1] + gradient[i + 1, i]
        for_pull[block] = -height * (along * cos + across * sin)
        for_tilt[block] = height * pull[block] * (along * sin - across * cos)
        for_spin[block] = gradient[i, i + 1] - gradient[i + 1, i]
    return for_pull, for_tilt, for_spin


@inline
def _turn(matrix: Floats, i: int, j: int, cos: float, sin: float) -> None:
    for row in range(len(matrix)):
        first, second = matrix[row, i], matrix[row, j]
        matrix[row, i], matrix[row, j] = cos * first + sin * second, cos * second - sin * first


@kernel
def rotate(frame: Floats, angles: Floats) -> Floats:
    """frame G(0, 1) G(0, 2) ... G(K - 2, K - 1), where G(i, j) turns axis i towards axis j."""
    result, index = frame.copy(), 0
    for i in range(len(frame)):
        for j in range(i + 1, len(frame)):
            _turn(result, i, j, math.cos(angles[index]), math.sin(angles[index]))
            index += 1
    return result


@kernel
def pull_back_angles(rotated: Floats, angles: Floats, gradient: Floats) -> Floats:
    """Undo the rotations one by one, on the product and on its gradient."""
    rotated, gradient, result, index = rotated.copy(), gradient.copy(), np.zeros(len(angles)), len(angles)
    for i in range(len(rotated) - 2, -1, -1):
        for j in range(len(rotated) - 1, i, -1):
            index -= 1
            for row in range(len(rotated)):
                result[index] += gradient[row, i] * rotated[row, j] - gradient[row, j] * rotated[row, i]
            cos, sin = math.cos(angles[index]), -math.sin(angles[index])
            _turn(rotated, i, j, cos, sin)
            _turn(gradient, i, j, cos, sin)
    return result
