"""Random draws inside kernels."""

from typing import Any

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.kernels.jit import inline, subroutine

_STRIDE = np.uint64(0x9E3779B97F4A7C15)


@inline
def _scramble(bits: Any) -> Any:
    """The multiplying rounds of SplitMix64."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)


@inline
def uniform(state: Any) -> float:
    """The next number in (0, 1) from a generator whose state is one unsigned integer."""
    state[0] += _STRIDE
    return ((_scramble(state[0]) >> np.uint64(12)) + 0.5) * 2.0**-52


@inline
def uniform_at(seed: Any, counter: int) -> float:
    """A number in [0, 1) that depends on its counter alone, so nearby models get nearly the same draws."""
    bits = _scramble(seed + np.uint64(counter) * _STRIDE)
    return np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@subroutine
def choose(chances: Floats, count: int, share: float) -> int:
    """An index below `count`, in proportion to `chances`, given a uniform `share`."""
    total, chosen = 0.0, 0
    for index in range(count):
        total += chances[index]
    left = share * total
    for index in range(count):
        if chances[index] > 0:
            chosen, left = index, left - chances[index]
            if left < 0:
                break
    return chosen
