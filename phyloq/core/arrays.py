"""Names for the array types that every layer passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from phyloq.core.errors import InputError

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]

Values: TypeAlias = dict[str, Floats]
"""Natural parameter values, or their gradients, by parameter name. Each is flat, even a scalar."""


def as_numbers(given: ArrayLike, what: str) -> Floats:
    """A copy of what a caller of the Python API passed."""
    try:
        return np.array(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers: {error}.") from None
