"""Names for the array types that every layer passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]

Values: TypeAlias = dict[str, Floats]
"""Natural parameter values, or their gradients, by parameter name. Each is flat, even a scalar."""
