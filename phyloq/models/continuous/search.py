"""Starts for the drift."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from phyloq.core.arrays import Values
from phyloq.models.model import Model
from phyloq.models.parts import Maximiser

if TYPE_CHECKING:
    from phyloq.models.continuous.component import Continuous


def search(
    component: "Continuous", model: Model, maximise: Maximiser, rng: np.random.Generator
) -> Iterator[Values]:
    for pull in 1e-9, 5.0:
        yield component.drift.nearest(-pull * np.eye(component.size))
